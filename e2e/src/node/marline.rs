//! A container of marline's image. It has no network or file system of its own, so its arguments are translated.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;

use super::environment::KUBECONFIG;
use crate::marline_process;
use crate::sample_operator::PortMap;

/// An address of all interfaces becomes a free loopback port, and a path in a mount one under `root`.
pub(super) fn command(
    pod: &Pod,
    container: &Container,
    arguments: &[String],
    root: &Path,
) -> Result<(Command, PortMap)> {
    let mounts: Vec<_> = container.volume_mounts.iter().flatten().map(|mount| Path::new(&mount.mount_path)).collect();
    let outside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    for mount in mounts.iter().filter(|mount| !outside(mount).exists()) {
        fs::create_dir_all(outside(mount))?;
    }

    let mut command = marline_process::command(&root.join(KUBECONFIG))?;
    // Where /tmp is not mounted it does not exist, and so cannot be written, as in a read-only root.
    command.env_clear().env("HOSTNAME", pod.name_any()).env("TMPDIR", outside(Path::new("/tmp")));
    // Each port stays taken until all are chosen, so that no two are the same.
    let (mut ports, mut taken) = (PortMap::new(), Vec::new());
    for argument in arguments {
        let (flag, value) = argument.split_at(argument.find('=').map_or(0, |at| at + 1));
        match value.parse::<SocketAddr>() {
            Ok(address) if address.ip().is_unspecified() => {
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                ports.insert(address.port(), listener.local_addr()?.port());
                command.arg(format!("{flag}{}", listener.local_addr()?));
                taken.push(listener);
            }
            _ if mounts.iter().any(|mount| Path::new(value).starts_with(mount)) => {
                command.arg(format!("{flag}{}", outside(Path::new(value)).display()));
            }
            _ => {
                command.arg(argument);
            }
        }
    }
    Ok((command, ports))
}
