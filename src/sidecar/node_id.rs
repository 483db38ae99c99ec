//! Settles the node ID before the agent may start: read the disk, decide, write.

use std::io;
use std::path::PathBuf;

use tracing::{info, warn};
use uuid::Uuid;

use super::config::Config;
use crate::consul::Consul;
use crate::disk::{Gate, NodeIdFile, StateDir, set_registrations_aside};
use crate::model::consul::ErrorKind;
use crate::model::{IdFile, Owner};
use crate::plan::{AgentStage, Decision, Facts, NodeIdMode, node_id};
use crate::util::clock::secs;

#[derive(Clone)]
pub struct Identity {
    data_dir: PathBuf,
    file: NodeIdFile,
    mode: NodeIdMode,
    us: Owner,
    candidate: Uuid,
    /// Until an agent is seen: the ID that we wrote, what it replaced, and whose that was.
    unconfirmed: Option<(Uuid, IdFile, Option<Owner>)>,
    /// Why the ID is not yet on disk as it should be. `prepare` is then called again.
    pub error: Option<String>,
}

impl Identity {
    /// `None` when the ID is left to the agent.
    pub fn new(config: &Config, state: &StateDir) -> Option<Self> {
        let candidate = match config.node_id {
            NodeIdMode::Reuse => node_id::derive(&config.node_name, config.pod.host_ip?),
            NodeIdMode::Clear => Uuid::new_v4(),
            NodeIdMode::Off => return None,
        };
        let (node_name, pod_name, data_dir) =
            (config.node_name.clone(), config.pod_name.clone(), config.pod.data_dir.clone()?);
        let (us, file) =
            (Owner { node_name, pod_name, pod_token: state.pod_token() }, NodeIdFile::new(&data_dir));
        Some(Self { data_dir, file, mode: config.node_id, us, candidate, unconfirmed: None, error: None })
    }

    pub async fn prepare(&mut self, consul: &Consul, first_start: bool) {
        let agent = self.find_agent(consul, first_start).await;
        // On another thread, so that a slow disk does not stall the probes.
        let mut identity = self.clone();
        let settled = tokio::task::spawn_blocking(move || identity.settle(agent).map(|()| identity)).await;
        match settled.unwrap_or_else(|error| Err(error.into())) {
            Ok(settled) => *self = Self { error: None, ..settled },
            Err(error) => self.fail(&error),
        }
    }

    /// An agent that no gate held may have read the file just before we replaced it. Then its ID goes
    /// back, or the next restart of its container would change it.
    pub fn confirm(&mut self, running: &str) {
        match Uuid::try_parse(running).map_or(Ok(()), |running| self.put_back(running)) {
            Ok(()) => self.unconfirmed = None,
            Err(error) => self.fail(&error),
        }
    }

    fn put_back(&self, running: Uuid) -> io::Result<()> {
        let Some((written, replaced, owner)) = self.unconfirmed.clone() else { return Ok(()) };
        if written == running || self.file.read().ok() != Some(IdFile::Valid(written)) {
            return Ok(());
        }
        self.file.write(running, IdFile::Valid(written))?;
        warn!("the agent started with node ID {running} before ours was in place; keeping that one");
        let owner = owner.filter(|_| replaced == IdFile::Valid(running)).unwrap_or(self.us.clone());
        self.file.record_owner(running, owner)
    }

    async fn find_agent(&self, consul: &Consul, first_start: bool) -> AgentStage {
        // Only an agent that has started can be slow to answer, so this never delays one.
        let answer = tokio::time::timeout(secs(10), consul.agent_self()).await;
        // The gate is read last, since it may run out at any moment.
        match (answer, Gate::read(&self.data_dir)) {
            (Ok(Ok(agent)), _) => AgentStage::Started(agent.id.parse().ok()),
            (_, Some(Gate::Held)) if first_start => AgentStage::Held,
            (_, Some(Gate::Passed | Gate::Stopping)) => AgentStage::Started(None),
            (Ok(Err(error)), _) if error.kind == ErrorKind::Unreachable => AgentStage::Absent,
            _ => AgentStage::Started(None),
        }
    }

    fn settle(&mut self, agent: AgentStage) -> io::Result<()> {
        let file = self.file.read()?;
        let (us, made_for) = (self.us.clone(), self.file.owner_of(file));
        let facts = Facts { mode: self.mode, us, candidate: self.candidate, file, made_for, agent };
        match node_id::decide(&facts) {
            Decision::Adopt(id) => {
                self.file.record_owner(id, facts.us).inspect(|()| info!("keeping node ID {id}"))
            }
            Decision::Postpone(id) => {
                warn!("node ID {id} is not this pod's, but the agent has started; the next pod replaces it");
                Ok(())
            }
            Decision::Write { id, why } => {
                // First, since the old ID is what tells a later start that they are not ours.
                if facts.made_for.as_ref().is_some_and(|owner| owner.node_name != facts.us.node_name) {
                    set_registrations_aside(&self.data_dir)?;
                    warn!("set aside the services in the data directory, which were another node's");
                }
                match self.file.write(id, file) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists && self.file.path.exists() => {
                        info!("the agent has just made its own node ID; keeping that one");
                        return Ok(());
                    }
                    result => result?,
                }
                info!("wrote node ID {id}: {why}");
                self.unconfirmed = Some((id, file, facts.made_for));
                self.file.record_owner(id, facts.us)
            }
        }
    }

    fn fail(&mut self, error: &io::Error) {
        self.error = Some(format!("cannot keep the node ID in {}: {error}", self.file.path.display()));
    }
}
