//! Asks many sidecars for their status, side by side.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;

use super::clients::Client;
use super::tokens::HealthTokens;
use crate::cli::output::Failure;
use crate::kubernetes::Kubernetes;

/// Enough that a rack of dead nodes waits side by side, and few enough to be kind to the API server.
pub const AT_ONCE: usize = 64;

pub enum Silence {
    NoSidecar,
    Unreachable(String),
}

/// Fails only if we may not ask, which says nothing about the nodes.
pub async fn ask_each<T: DeserializeOwned>(
    api: &Kubernetes,
    clients: &[Client],
    tokens: &HealthTokens,
    deadline: Duration,
    mut take: impl FnMut(&Client, Result<T, Silence>),
) -> Result<(), Failure> {
    let ask = async |client: &Client| match (client.port, &client.obstacle) {
        (None, _) => Ok(Err(Silence::NoSidecar)),
        (_, Some(obstacle)) => Ok(Err(Silence::Unreachable(obstacle.clone()))),
        (Some(port), None) => match api.status_of(&client.pod, port, tokens.of(client), deadline).await {
            Err(error) if error.is_forbidden() && error.detail.contains("pods/proxy") => {
                Err(Failure::NoAnswer(error.condition().message))
            }
            answer => Ok(answer.map_err(|error| Silence::Unreachable(error.detail))),
        },
    };
    let progress = Progress { total: clients.len(), on_terminal: std::io::stderr().is_terminal() };
    let answers =
        stream::iter(clients).map(async |client| (client, ask(client).await)).buffer_unordered(AT_ONCE);
    let mut answers = answers.enumerate();
    progress.show(0);
    while let Some((done, (client, answer))) = answers.next().await {
        take(client, answer?);
        progress.show(done + 1);
    }
    Ok(())
}

/// A line on a terminal, wiped at the end.
struct Progress {
    total: usize,
    on_terminal: bool,
}

impl Progress {
    fn show(&self, done: usize) {
        self.replace_line(&format!("asked {done} of {} sidecars", self.total));
    }

    fn replace_line(&self, text: &str) {
        if self.on_terminal {
            let _ = std::io::stderr().write_all(format!("\r{text:40}\r").as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.replace_line("");
    }
}
