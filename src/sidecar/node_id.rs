//! The node-ID step, which runs before the agent may start: read the disk, decide, write.

use std::fs;
use std::io::{self, ErrorKind as IoErrorKind};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tracing::{info, warn};
use uuid::Uuid;

use super::config::Config;
use crate::consul::Consul;
use crate::disk::{StateDir, read_gate};
use crate::model::consul::ErrorKind;
use crate::model::{IdFile, Owner};
use crate::plan::{Agent, Decision, Facts, NodeIdMode, node_id};
use crate::util::clock::secs;
use crate::util::files;

const MAX_FILE: u64 = 4 << 10;

/// Kept beside `node-id`.
#[derive(Clone, Serialize, Deserialize, PartialEq)]
struct Record {
    version: u32,
    node_id: Uuid,
    #[serde(flatten)]
    owner: Owner,
}

#[derive(Clone)]
pub struct Identity {
    id_path: PathBuf,
    mode: NodeIdMode,
    us: Owner,
    candidate: Uuid,
    /// What we wrote, and for whom the ID that it replaced was made, until an agent is seen.
    unconfirmed: Option<(Uuid, Option<Record>)>,
}

impl Identity {
    /// `None` when the ID is left to the agent.
    pub fn new(config: &Config, state: &StateDir) -> Option<Self> {
        let candidate = match config.node_id {
            NodeIdMode::Reuse => node_id::derive(&config.node_name, config.host_ip?),
            NodeIdMode::Clear => Uuid::new_v4(),
            NodeIdMode::Off => return None,
        };
        let us = Owner {
            node_name: config.node_name.clone(),
            pod_name: config.pod_name.clone(),
            pod_token: state.pod_token(),
        };
        let id_path = config.data_dir.as_ref()?.join("node-id");
        Some(Self { id_path, mode: config.node_id, us, candidate, unconfirmed: None })
    }

    pub async fn prepare(&mut self, consul: &Consul, first_start: bool) -> Result<(), String> {
        let agent = self.find_agent(consul, first_start).await;
        // On another thread, so that a slow disk does not stall the probes.
        let mut identity = self.clone();
        let settled = tokio::task::spawn_blocking(move || identity.settle(agent).map(|()| identity)).await;
        *self = settled.unwrap_or_else(|error| Err(error.into())).map_err(|error| self.describe(&error))?;
        Ok(())
    }

    /// An agent that no gate held may have read the file just before we replaced it. Then its ID goes
    /// back, or the next restart of its container would change it.
    pub fn confirm(&mut self, running: &str) -> Result<(), String> {
        let (Some((written, replaced)), Ok(running)) = (self.unconfirmed.take(), Uuid::try_parse(running))
        else {
            return Ok(());
        };
        if written == running || !matches!(self.read_id(), Ok(IdFile::Valid(id)) if id == written) {
            return Ok(());
        }
        warn!("the agent started with node ID {running} before ours was in place; keeping that one");
        let owner = replaced.filter(|old| old.node_id == running).map_or(self.us.clone(), |old| old.owner);
        files::replace(&self.id_path, running.to_string().as_bytes(), files::DURABLE)
            .and_then(|()| self.record(running, owner))
            .map_err(|error| self.describe(&error))
    }

    async fn find_agent(&self, consul: &Consul, first_start: bool) -> Agent {
        // Only an agent that has started can be slow to answer, so this never delays one.
        let answer = tokio::time::timeout(secs(10), consul.agent_self()).await;
        // Read last, since the gate may run out at any moment.
        let gate = self.id_path.parent().map(read_gate).unwrap_or_default();
        match (answer, gate.as_str()) {
            (Ok(Ok(agent)), _) => Agent::Started(agent.id.parse().ok()),
            (_, "held") if first_start => Agent::Held,
            (_, "passed") => Agent::Started(None),
            (Ok(Err(error)), _) if error.kind == ErrorKind::Unreachable => Agent::Absent,
            _ => Agent::Started(None),
        }
    }

    fn settle(&mut self, agent: Agent) -> io::Result<()> {
        let file = self.read_id()?;
        let record = self.read_record().filter(|record| file == IdFile::Valid(record.node_id));
        let made_for = record.as_ref().map(|record| record.owner.clone());
        let facts =
            Facts { mode: self.mode, us: self.us.clone(), candidate: self.candidate, file, made_for, agent };
        match node_id::decide(&facts) {
            Decision::Adopt(id) => {
                info!("keeping node ID {id}");
                self.record(id, facts.us)
            }
            Decision::Postpone(id) => {
                warn!("node ID {id} is not this pod's, but the agent has started; the next pod replaces it");
                Ok(())
            }
            Decision::Write { id, why } => {
                match self.write_id(id, file) {
                    Err(error) if error.kind() == IoErrorKind::AlreadyExists && self.id_path.exists() => {
                        info!("the agent has just made its own node ID; keeping that one");
                        return Ok(());
                    }
                    result => result?,
                }
                info!("wrote node ID {id}: {why}");
                self.unconfirmed = Some((id, record));
                self.record(id, facts.us)
            }
        }
    }

    fn read_id(&self) -> io::Result<IdFile> {
        match files::read(&self.id_path, MAX_FILE) {
            Ok(content) => Ok(IdFile::parse(&content)),
            Err(error) => match error.kind() {
                IoErrorKind::NotFound => Ok(IdFile::Missing),
                IoErrorKind::FileTooLarge | IoErrorKind::InvalidData => Ok(IdFile::Damaged),
                // The agent may be able to read what we cannot.
                _ => Err(error),
            },
        }
    }

    fn write_id(&self, id: Uuid, found: IdFile) -> io::Result<()> {
        if found == IdFile::Damaged {
            let aside = files::sibling(&self.id_path, ".damaged");
            if fs::rename(&self.id_path, &aside).is_err() {
                // An earlier one of another type is in the way.
                fs::rename(&self.id_path, files::sibling(&aside, &format!(".{}", Uuid::new_v4())))?;
            }
            warn!("set the damaged {} aside", self.id_path.display());
        }
        let write = if matches!(found, IdFile::Valid(_)) { files::replace } else { files::create };
        write(&self.id_path, id.to_string().as_bytes(), files::DURABLE)
    }

    fn record_path(&self) -> PathBuf {
        files::sibling(&self.id_path, ".tender")
    }

    fn read_record(&self) -> Option<Record> {
        serde_json::from_slice(&files::read(&self.record_path(), MAX_FILE).ok()?).ok()
    }

    fn record(&self, node_id: Uuid, owner: Owner) -> io::Result<()> {
        let record = Record { version: 1, node_id, owner };
        if self.read_record().as_ref() == Some(&record) {
            return Ok(());
        }
        files::replace(&self.record_path(), &serde_json::to_vec(&record)?, files::DURABLE)
    }

    fn describe(&self, error: &io::Error) -> String {
        format!("cannot keep the node ID in {}: {error}", self.id_path.display())
    }
}
