//! `scripts/build-image` makes the image that the Dockerfile describes. A tiny program stands for the release build.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use e2e::ServingCert;
use serde_json::Value;
use sha2::{Digest, Sha256};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn compile(folder: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let (source, program) = (folder.join("main.c"), folder.join(name));
    fs::write(&source, "int main(void) { return 0; }").unwrap();
    assert!(Command::new("cc").args(flags).arg(source).arg("-o").arg(&program).status().unwrap().success());
    program
}

fn static_program(folder: &Path) -> PathBuf {
    fs::write(folder.join("ca.crt"), ServingCert::issue("example.com").unwrap().ca).unwrap();
    compile(folder, "static", &["-static", "-nostdlib", "-e", "main"])
}

fn build(program: &Path, archive: &Path, umask: &str) -> Output {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"umask "$0" && exec "$@""#, umask, &format!("{CHECKOUT}/scripts/build-image")]);
    shell.args([program, archive]).env("CA_BUNDLE", program.with_file_name("ca.crt")).env_remove("IMAGE");
    shell.output().unwrap()
}

/// Each regular file's mode and content.
fn files(archive: &[u8]) -> BTreeMap<String, (u32, Vec<u8>)> {
    let mut files = BTreeMap::new();
    for mut entry in tar::Archive::new(archive).entries().unwrap().map(Result::unwrap) {
        let mut content = Vec::new();
        entry.read_to_end(&mut content).unwrap();
        if !entry.header().entry_type().is_dir() {
            files.insert(entry.path().unwrap().display().to_string(), (entry.header().mode().unwrap(), content));
        }
    }
    files
}

fn digest(content: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(content))
}

#[test]
fn the_image_holds_the_binary_and_the_cas_alone_and_is_reproducible() {
    let folder = tempfile::tempdir().unwrap();
    let program = static_program(folder.path());
    let [archive, again] = ["022", "077"].map(|umask| {
        let archive = folder.path().join(format!("image {umask}.tar"));
        let output = build(&program, &archive, umask);
        assert!(output.status.success(), "{output:?}");
        fs::File::open(&program).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        fs::read(archive).unwrap()
    });
    assert!(archive == again, "two builds differ");

    let layout = files(&archive);
    let blob = |descriptor: &Value| {
        let (_, content) = &layout[&format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))];
        assert!(descriptor["digest"] == digest(content) && descriptor["size"] == content.len(), "{descriptor}");
        content.as_slice()
    };
    let json = |content: &[u8]| serde_json::from_slice::<Value>(content).unwrap();
    let manifest = json(blob(&json(&layout["index.json"].1)["manifests"][0]));
    let (config, mut layer) = (json(blob(&manifest["config"])), Vec::new());
    flate2::read::GzDecoder::new(blob(&manifest["layers"][0])).read_to_end(&mut layer).unwrap();
    assert_eq!(config["rootfs"]["diff_ids"], serde_json::json!([digest(&layer)]));
    let expected = BTreeMap::from([
        ("etc/ssl/certs/ca-certificates.crt".to_owned(), (0o644, fs::read(folder.path().join("ca.crt")).unwrap())),
        ("marline".to_owned(), (0o755, fs::read(&program).unwrap())),
    ]);
    assert!(files(&layer) == expected, "the layer holds {:?}", files(&layer).keys());

    let settings = &config["config"];
    assert_eq!(settings["User"], "65532:65532");
    let labels = settings["Labels"].as_object().unwrap().iter();
    let mut lines: Vec<_> = labels.map(|(name, value)| format!("LABEL {name}={}", value.as_str().unwrap())).collect();
    lines.extend(expected.keys().map(|file| format!("COPY --from=build /{file} /{file}")));
    lines.push(format!("USER {}", settings["User"].as_str().unwrap()));
    lines.extend([format!("ENTRYPOINT {}", settings["Entrypoint"]), format!("CMD {}", settings["Cmd"])]);
    let dockerfile = fs::read_to_string(format!("{CHECKOUT}/Dockerfile")).unwrap();
    let mut last_stage: Vec<_> = dockerfile.split_once("FROM scratch\n").unwrap().1.lines().collect();
    lines.sort();
    last_stage.sort_unstable();
    assert_eq!(lines, last_stage);
}

#[test]
fn a_binary_that_would_not_run_or_is_too_large_makes_no_image() {
    let folder = tempfile::tempdir().unwrap();
    let large = static_program(folder.path());
    let mut noise = vec![0; 15 << 20];
    fastrand::Rng::with_seed(0).fill(&mut noise);
    fs::write(&large, [fs::read(&large).unwrap(), noise].concat()).unwrap();

    let archive = folder.path().join("image.tar");
    let cases = [
        (large, "must be under 15 MiB"),
        (compile(folder.path(), "dynamic", &[]), "needs shared libraries"),
        (folder.path().join("main.c"), "is no Linux program"),
    ];
    for (program, cause) in cases {
        let output = build(&program, &archive, "022");
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert!(!archive.exists());
    }
}

#[test]
fn by_default_the_image_trusts_public_roots_alone() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("image.tar");
    let mut script = Command::new(format!("{CHECKOUT}/scripts/build-image"));
    let output = script.args([&static_program(folder.path()), &archive]).env_remove("CA_BUNDLE").output().unwrap();
    let Ok(public) = fs::read_dir("/usr/share/ca-certificates/mozilla") else {
        // A machine without them must not fall back on its own bundle.
        return assert!(String::from_utf8_lossy(&output.stderr).contains("CA_BUNDLE") && !archive.exists());
    };

    let certificates = |text: &[u8]| pem::parse_many(text).unwrap().into_iter().map(pem::Pem::into_contents);
    let public: BTreeSet<_> = public.flat_map(|file| certificates(&fs::read(file.unwrap().path()).unwrap())).collect();
    let blobs = files(&fs::read(archive).unwrap());
    let (_, compressed) = blobs.values().find(|(_, content)| content.starts_with(&[0x1f, 0x8b])).unwrap();
    let mut layer = Vec::new();
    flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut layer).unwrap();
    let trusted: BTreeSet<_> = certificates(&files(&layer)["etc/ssl/certs/ca-certificates.crt"].1).collect();
    assert!(trusted == public, "{} CAs are trusted, and {} are public", trusted.len(), public.len());
}
