//! Downloads the official Kubernetes and etcd releases, and checks them against their published checksums.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::tools::run;

const KUBERNETES_PATCH: u32 = 3;
const ETCD_VERSION: &str = "v3.6.5";

pub(super) struct Releases {
    /// The URL under which each Kubernetes program and its `.sha256` file lie.
    kubernetes: String,
    /// The URL under which etcd's archives and their `SHA256SUMS` lie.
    etcd: String,
    /// The name of etcd's archive without its extension, which is also the folder inside.
    etcd_build: String,
}

impl Releases {
    pub fn official(minor: &str) -> Result<Self> {
        let arch = match (env::consts::OS, env::consts::ARCH) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, arch) => bail!("no release of kube-apiserver is known for {os} on {arch}"),
        };
        Ok(Self {
            kubernetes: format!("https://dl.k8s.io/release/v{minor}.{KUBERNETES_PATCH}/bin/linux/{arch}"),
            etcd: format!("https://github.com/etcd-io/etcd/releases/download/{ETCD_VERSION}"),
            etcd_build: format!("etcd-{ETCD_VERSION}-linux-{arch}"),
        })
    }

    /// Puts the three programs into the folder `bin`.
    pub fn download(&self, bin: &Path) -> Result<()> {
        fs::create_dir_all(bin)?;
        self.download_kubernetes("kube-apiserver", bin)?;
        self.download_kubernetes("kube-controller-manager", bin)?;
        self.download_etcd(bin)
    }

    fn download_kubernetes(&self, name: &str, bin: &Path) -> Result<()> {
        let url = format!("{}/{name}", self.kubernetes);
        let program = bin.join(name);
        download_checked(&url, fetch_text(&format!("{url}.sha256"))?.trim(), &program)?;
        Ok(fs::set_permissions(program, Permissions::from_mode(0o755))?)
    }

    fn download_etcd(&self, bin: &Path) -> Result<()> {
        let name = format!("{}.tar.gz", self.etcd_build);
        let checksums = fetch_text(&format!("{}/SHA256SUMS", self.etcd))?;
        let checksum = checksums.lines().find_map(|line| line.strip_suffix(&name));
        let checksum = checksum.with_context(|| format!("etcd publishes no checksum for {name}"))?;

        let archive = bin.join(&name);
        download_checked(&format!("{}/{name}", self.etcd), checksum.trim(), &archive)?;
        let member = format!("{}/etcd", self.etcd_build);
        run(Command::new("tar").arg("-xzf").arg(&archive).arg("-C").arg(bin).args(["--strip-components=1", &member]))?;
        Ok(fs::remove_file(archive)?)
    }
}

fn curl(url: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"]);
    command.args(["--connect-timeout", "20", "--retry", "2", url]);
    command
}

fn fetch_text(url: &str) -> Result<String> {
    String::from_utf8(run(&mut curl(url))?).with_context(|| format!("{url} is not text"))
}

fn download_checked(url: &str, published: &str, file: &Path) -> Result<()> {
    run(curl(url).arg("--output").arg(file))?;
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(file)?, &mut hasher)?;
    let actual = format!("{:x}", hasher.finalize());
    ensure!(actual == published, "{url} has the SHA-256 {actual}, but {published} is published");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    type Files = HashMap<String, Vec<u8>>;

    fn published_files() -> Files {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("etcd-test")).unwrap();
        fs::write(folder.path().join("etcd-test/etcd"), "etcd").unwrap();
        let archive = run(Command::new("tar").args(["-czf", "-", "etcd-test"]).current_dir(&folder)).unwrap();
        let checksums = format!("0000  etcd-other.zip\n{:x}  etcd-test.tar.gz\n", Sha256::digest(&archive));

        let mut files = Files::from([("/etcd-test.tar.gz".into(), archive), ("/SHA256SUMS".into(), checksums.into())]);
        for name in ["kube-apiserver", "kube-controller-manager"] {
            files.insert(format!("/{name}"), name.into());
            files.insert(format!("/{name}.sha256"), format!("{:x}", Sha256::digest(name)).into());
        }
        files
    }

    fn serve_on_loopback(files: Files) -> Releases {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let body = &files[head[0].split(' ').nth(1).unwrap()];
                write!(stream, "HTTP/1.0 200 OK\r\n\r\n").unwrap();
                stream.write_all(body).unwrap();
            }
        });
        Releases { kubernetes: url.clone(), etcd: url, etcd_build: "etcd-test".into() }
    }

    #[test]
    fn programs_that_match_their_checksums_are_installed() {
        let bin = tempfile::tempdir().unwrap();

        serve_on_loopback(published_files()).download(bin.path()).unwrap();

        for name in ["etcd", "kube-apiserver", "kube-controller-manager"] {
            assert_eq!(fs::read_to_string(bin.path().join(name)).unwrap(), name);
        }
        let mode = fs::metadata(bin.path().join("kube-apiserver")).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o755);
    }

    #[test]
    fn a_download_that_differs_from_its_checksum_is_refused() {
        for damaged in ["/kube-controller-manager", "/etcd-test.tar.gz"] {
            let mut files = published_files();
            files.get_mut(damaged).unwrap().push(0);
            let bin = tempfile::tempdir().unwrap();

            let error = serve_on_loopback(files).download(bin.path()).unwrap_err().to_string();

            assert!(error.contains(&format!("{damaged} has the SHA-256")), "{error}");
        }
    }
}
