//! What goes wrong with a real control plane.

use std::fs;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::time::Instant;

use crate::control_plane::etcd;
use crate::programs::run;
use crate::{Cluster, PATIENCE, probe, wait_for};

const BACKUP: &str = "etcd-backup";

/// From the kill until `/readyz` passed again, which is when a load balancer would send requests.
pub struct Outage {
    /// The one API server that was affected, or `None` for all.
    server: Option<usize>,
    during: Range<Instant>,
}

impl Outage {
    pub(crate) fn hits(&self, server: usize, during: &Range<Instant>) -> bool {
        self.server.is_none_or(|down| down == server)
            && during.start < self.during.end
            && self.during.start < during.end
    }
}

impl Cluster {
    /// Kills the first API server, which marline uses. Returns when it is ready again, after at least `downtime`.
    pub async fn restart_api_server(&self, downtime: Duration) -> Result<Outage> {
        let (server, began) = (&self.control_plane.api_servers[0], Instant::now());
        server.daemon.restart(downtime, async || server.admin.readiness().await).await?;
        Ok(Outage { server: Some(0), during: began..Instant::now() })
    }

    /// Kills etcd. Returns when every API server reaches it again, after at least `downtime`.
    pub async fn restart_etcd(&self, downtime: Duration) -> Result<Outage> {
        let (plane, began) = (&self.control_plane, Instant::now());
        plane.etcd.restart(downtime, async || probe::http_get(plane.etcd_port, "/health").await).await?;
        for server in &plane.api_servers {
            wait_for("an API server to reach etcd", PATIENCE, async || server.admin.readiness().await).await?;
        }
        Ok(Outage { server: None, during: began..Instant::now() })
    }

    /// Copies etcd's files, for [`Self::restore_etcd`].
    pub fn back_up_etcd(&self) -> Result<()> {
        let (data, backup) = (self.folder().join("etcd/member"), self.folder().join(BACKUP).join("member"));
        fs::create_dir_all(&backup)?;
        // The log comes second, so that it holds whatever the database lacks.
        run(Command::new("cp").arg("-a").args([data.join("snap"), data.join("wal"), backup])).map(drop)
    }

    /// With the API servers stopped, as Kubernetes advises. The node and the controller manager do not get over it.
    pub async fn restore_etcd(&self) -> Result<()> {
        let plane = &self.control_plane;
        for daemon in plane.api_servers.iter().map(|server| &server.daemon).chain([&plane.etcd]) {
            daemon.kill().await;
        }
        fs::remove_dir_all(self.folder().join("etcd"))?;
        fs::rename(self.folder().join(BACKUP), self.folder().join("etcd"))?;
        plane.etcd.restart(Duration::ZERO, async || probe::http_get(plane.etcd_port, "/health").await).await?;
        for server in &plane.api_servers {
            server.daemon.restart(Duration::ZERO, async || server.admin.readiness().await).await?;
        }
        Ok(())
    }

    /// Makes etcd forget its history before a `resourceVersion`.
    pub async fn compact_etcd(&self, revision: &str) -> Result<()> {
        let body = json!({ "revision": revision, "physical": true });
        etcd::call(self.control_plane.etcd_port, "kv/compaction", &body).await.map(drop)
    }
}
