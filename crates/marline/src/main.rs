fn main() -> std::process::ExitCode {
    marline::run(std::env::args_os())
}
