//! Asks many sidecars for their status, side by side.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;

use super::tokens::HealthTokens;
use crate::cli::clients::{AT_ONCE, Client};
use crate::cli::output::Failure;
use crate::cli::progress::Progress;
use crate::kubernetes::{Kubernetes, PodPort};
use crate::model::HEALTH_TOKEN_HEADER;

pub enum Silence {
    NoSidecar,
    Unreachable(String),
}

pub struct Asker<'a> {
    pub api: &'a Kubernetes,
    pub tokens: HealthTokens,
    /// For each sidecar.
    pub deadline: Duration,
}

impl Asker<'_> {
    /// Fails only if we may not ask, which says nothing about the node.
    pub async fn ask<T: DeserializeOwned>(&self, client: &Client) -> Result<Result<T, Silence>, Failure> {
        let port = match (client.port, &client.obstacle) {
            (None, _) => return Ok(Err(Silence::NoSidecar)),
            (_, Some(obstacle)) => return Ok(Err(Silence::Unreachable(obstacle.clone()))),
            (Some(port), None) => PodPort { pod: client.pod.clone(), port, is_https: false },
        };
        let token = self.tokens.of(client).map(|token| (HEALTH_TOKEN_HEADER, token));
        match self.api.ask_pod(&port, "status", token, self.deadline).await {
            Err(error) if error.is_forbidden() && error.detail.contains("pods/proxy") => Err(error.into()),
            answer => Ok(answer.map_err(|error| Silence::Unreachable(error.detail))),
        }
    }

    pub async fn ask_each<T: DeserializeOwned>(
        &self,
        clients: &[Client],
        mut take: impl FnMut(&Client, Result<T, Silence>),
    ) -> Result<(), Failure> {
        let answers = stream::iter(clients).map(async |client| (client, self.ask(client).await));
        let (mut answers, mut progress) = (answers.buffer_unordered(AT_ONCE).enumerate(), Progress::brief());
        while let Some((done, (client, answer))) = answers.next().await {
            take(client, answer?);
            progress.show(&format!("asked {} of {} sidecars", done + 1, clients.len()));
        }
        Ok(())
    }
}
