//! What to do with the agent's `node-id` file. Pure.

use std::net::IpAddr;

use clap::ValueEnum;
use uuid::Uuid;

use crate::model::{IdFile, Owner};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentStage {
    /// The gate says that it is waiting, and this is the sidecar's first start in the pod.
    Held,
    /// It does not answer, and there is no word from a gate.
    Absent,
    /// It has passed the gate or opened its port; with its ID, if it tells.
    Started(Option<Uuid>),
}

pub struct Facts {
    pub mode: NodeIdMode,
    pub us: Owner,
    /// The ID that this mode would give the node.
    pub candidate: Uuid,
    pub file: IdFile,
    /// From our record, if that is about the ID in the file.
    pub made_for: Option<Owner>,
    pub agent: AgentStage,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// Keep the file, and record it as ours.
    Adopt(Uuid),
    /// The file should go, but an agent may be using it. The record stays, so the next pod replaces it.
    Postpone(Uuid),
    Write {
        id: Uuid,
        why: &'static str,
    },
}

pub fn decide(facts: &Facts) -> Decision {
    let id = match (facts.file, facts.agent) {
        (IdFile::Valid(id), _) => id,
        (_, AgentStage::Started(Some(id))) => {
            return Decision::Write { id, why: "it is the running agent's" };
        }
        (IdFile::Missing, _) => return Decision::Write { id: facts.candidate, why: "there was none" },
        (IdFile::Damaged, _) => return Decision::Write { id: facts.candidate, why: "the file was damaged" },
    };
    let objection = match (facts.mode, &facts.made_for) {
        (NodeIdMode::Reuse, Some(owner)) if owner.node_name != facts.us.node_name => {
            "the old one was made for another node"
        }
        (NodeIdMode::Clear, Some(owner)) if owner.is_other_pod_than(&facts.us) => {
            "the old one was an earlier pod's"
        }
        (NodeIdMode::Clear, None) if facts.agent == AgentStage::Held => "the old one was an earlier pod's",
        _ => return Decision::Adopt(id),
    };
    match facts.agent {
        AgentStage::Started(_) => Decision::Postpone(id),
        AgentStage::Held | AgentStage::Absent => Decision::Write { id: facts.candidate, why: objection },
    }
}

/// The host IP keeps equal node names in two clusters apart.
pub fn derive(node_name: &str, host_ip: IpAddr) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("consul-tender/{node_name}/{host_ip}").as_bytes())
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum NodeIdMode {
    /// Keep the ID on disk, or derive the same one for this node every time
    Reuse,
    /// Give each new pod a fresh ID
    Clear,
    /// Leave the ID to the agent
    Off,
}

#[cfg(test)]
mod tests {
    use NodeIdMode::{Clear, Reuse};

    use super::*;

    const OLD: Uuid = Uuid::from_u128(1);
    const NEW: Uuid = Uuid::from_u128(2);
    const RUNNING: Uuid = Uuid::from_u128(3);

    fn owner(node: &str, pod: &str) -> Owner {
        Owner { node_name: node.into(), pod_name: Some(pod.into()), pod_token: None }
    }

    fn written(mode: NodeIdMode, file: IdFile, made_for: Option<Owner>, agent: AgentStage) -> Option<Uuid> {
        match decide(&Facts { mode, us: owner("n", "p"), candidate: NEW, file, made_for, agent }) {
            Decision::Write { id, .. } => Some(id),
            Decision::Adopt(_) | Decision::Postpone(_) => None,
        }
    }

    #[test]
    fn the_derived_id_is_the_documented_one() {
        let id = derive("node-1", "192.0.2.10".parse().unwrap());
        assert_eq!(id.to_string(), "daa75272-4162-5e7e-84ed-088ff1f13948");
    }

    #[test]
    fn only_forms_that_the_agent_reads_are_valid() {
        let id = "DAA75272-4162-5E7E-84ED-088FF1F13948";
        assert_eq!(IdFile::parse(format!(" {id}\r\n").as_bytes()), IdFile::Valid(id.parse().unwrap()));
        for text in [String::new(), id.replace('-', ""), format!("{{{id}}}"), format!("\u{feff}{id}")] {
            assert_eq!(IdFile::parse(text.as_bytes()), IdFile::Damaged, "{text}");
        }
    }

    #[test]
    fn reuse_replaces_only_another_nodes_id() {
        let file = IdFile::Valid(OLD);
        assert_eq!(written(Reuse, file, None, AgentStage::Held), None);
        assert_eq!(written(Reuse, file, Some(owner("n", "earlier")), AgentStage::Held), None);
        assert_eq!(written(Reuse, file, Some(owner("other", "p")), AgentStage::Held), Some(NEW));
    }

    #[test]
    fn clear_needs_proof_of_an_earlier_pod() {
        let file = IdFile::Valid(OLD);
        assert_eq!(written(Clear, file, Some(owner("n", "earlier")), AgentStage::Absent), Some(NEW));
        assert_eq!(written(Clear, file, None, AgentStage::Held), Some(NEW));
        assert_eq!(written(Clear, file, None, AgentStage::Absent), None);
        assert_eq!(written(Clear, file, Some(owner("n", "p")), AgentStage::Held), None);
    }

    #[test]
    fn a_running_agent_keeps_its_id() {
        for mode in [Reuse, Clear] {
            let stranger = Some(owner("other", "earlier"));
            assert_eq!(written(mode, IdFile::Valid(OLD), stranger, AgentStage::Started(None)), None);
            for file in [IdFile::Missing, IdFile::Damaged] {
                assert_eq!(written(mode, file, None, AgentStage::Started(Some(RUNNING))), Some(RUNNING));
            }
        }
    }
}
