//! A sidecar that `attach` has put into a stock client pod. Kubernetes cannot remove such a container, so it ends
//! by itself when it is not wanted any more.

use std::path::PathBuf;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::config::Config;
use super::credentials::Credentials;
use super::report::http;
use crate::disk::ATTACHED_FILE;
use crate::model::kubernetes::{KubeError, Pods};
use crate::util::clock::{millis, secs};
use crate::util::files;
use crate::util::setting::BadSetting;

const LOOK_EVERY: Duration = millis(500);

pub struct Attached<'a> {
    config: &'a Config,
    name: &'a str,
    /// Names the one sidecar that should run in this pod. It lies beside the state directories of them all.
    file: PathBuf,
}

impl<'a> Attached<'a> {
    pub fn of(config: &'a Config) -> Option<Self> {
        let (name, state_dir) = config.attached.as_deref().zip(config.pod.state_dir.as_deref())?;
        Some(Self { config, name, file: state_dir.with_file_name(ATTACHED_FILE) })
    }

    /// Ends the sidecar that was attached before us, if there is one, and takes its port.
    pub async fn take_over(&self) -> Result<TcpListener, BadSetting> {
        // We have no memory limit but the pod's, and at that limit the kernel must kill us and not the agent.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        files::replace(&self.file, self.name.as_bytes(), files::PRIVATE)
            .map_err(|error| BadSetting::new("--state-dir", error))?;
        let deadline = Instant::now() + secs(10);
        loop {
            match http::bind(self.config.listen).await {
                Err(_) if Instant::now() < deadline => sleep(millis(100)).await,
                bound => return bound,
            }
        }
    }

    /// Returns when a later sidecar has taken over, or our role has been gone for `--ready-timeout`.
    pub async fn until_unwanted(&self, pods: watch::Receiver<Pods>, credentials: &Credentials<'_>) {
        let mut allowed_at = Instant::now();
        let why = loop {
            if files::read(&self.file, 256).is_ok_and(|name| name != self.name.as_bytes()) {
                break "another sidecar has been attached";
            } else if !pods.borrow().list.error.as_ref().is_some_and(KubeError::is_forbidden) {
                allowed_at = Instant::now();
            } else if allowed_at.elapsed() > self.config.ready_timeout {
                break "Kubernetes no longer lets us follow the pods";
            }
            sleep(LOOK_EVERY).await;
        };
        info!("exiting: {why}");
        let _ = timeout(secs(3), credentials.log_out()).await;
    }
}
