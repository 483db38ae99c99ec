//! The servers, and this node's standing with them.

use std::collections::BTreeSet;

use super::args::Args;
use super::findings::Finding;
use crate::consul::Consul;
use crate::model::consul::{Agent, ConsulError, ErrorKind, Members, Registrations, Result};
use crate::model::{Condition, Reason};
use crate::plan::{SERVERS_ARE_SET, diagnose as classify};
use crate::util::clock::secs;
use crate::util::parse;
use crate::util::text::some_of;

/// What several checks share, so that each thing is asked once.
pub struct AgentFacts {
    pub agent: Result<Agent>,
    pub leader: Result<()>,
    /// Fails unless the token sees every service.
    pub on_agent: Result<Registrations>,
    /// The servers, and any rival. `None` inside if ACLs hide some members.
    pub members: Result<Option<Members>>,
}

impl AgentFacts {
    pub async fn take(consul: &Consul) -> Self {
        // With no token at all, a filtered list looks whole.
        let on_agent =
            async { consul.try_reading_any_service().await.and(consul.agent_registrations().await) };
        let (agent, leader, on_agent, peers) =
            tokio::join!(consul.agent_self(), consul.require_leader(), on_agent, consul.count_peers());
        let us = agent.clone().unwrap_or_default();
        let members = consul.members(|member| member.concerns(&us, None)).await;
        let known = agent.as_ref().map_or(1, |agent| agent.members);
        let members = members.map(|seen| {
            (!seen.filtered && seen.total >= known).then(|| Members { peers: peers.unwrap_or(0), ..seen })
        });
        Self { agent, leader, on_agent, members }
    }

    pub fn all_registrations(&self) -> Option<&Registrations> {
        self.on_agent.as_ref().ok().filter(|on_agent| !on_agent.filtered)
    }

    pub fn reaches_servers(&self) -> bool {
        self.leader.is_ok()
    }

    pub fn leader(&self, args: &Args) -> Finding {
        match &self.leader {
            Ok(()) => Finding::ok("leader", "the servers have a leader"),
            Err(error) => failure("leader", error.condition(), args),
        }
    }

    pub fn servers(&self, args: &Args) -> Finding {
        let Ok(Some(members)) = &self.members else {
            return Finding::skipped("servers", "needs the whole list of members");
        };
        if let Some(condition) = members.two_clusters() {
            return failure("servers", condition, args);
        }
        let servers: BTreeSet<_> =
            members.live_servers().filter_map(|m| Some((&m.name, m.server_version.as_ref()?))).collect();
        let versions: BTreeSet<_> = servers.iter().map(|(_, version)| version).collect();
        match versions.len() {
            0 => {
                failure("servers", Condition::new(Reason::NoServers, "the agent knows no live server"), args)
            }
            1 => Finding::ok("servers", format!("{} alive, on Consul {}", servers.len(), some_of(versions))),
            _ => Finding::warning("servers", "they run different versions", Reason::VersionSkew.hint())
                .because(Reason::VersionSkew)
                .listing(servers.iter().map(|(name, version)| format!("{name} {version}"))),
        }
    }
}

/// The sidecar's own hints say to wait for it, and there may be none.
fn failure(check: &'static str, Condition { reason, message, hint, .. }: Condition, args: &Args) -> Finding {
    let hint = match reason {
        Reason::NameReserved => {
            "While the old entry passes, this does not heal by itself. The sidecar takes the entry over; if it runs, `consul-tender status` \
             says what it waits for."
        }
        Reason::AwaitingRejoin => {
            "If it lasts a minute, read the agent's log. After \"Node name conflicts\" its gossip has shut down: restart \
             it, as the sidecar would. Otherwise check that gossip (TCP and UDP) reaches it."
        }
        Reason::CatalogDrift => {
            "The sidecar mends this at once, and the agent mostly within two minutes. If it lasts, check the \
             agent's ACL tokens."
        }
        Reason::NoServers if !args.is_beside_a_sidecar() => {
            "Check that the Consul servers run, and the agent's retry_join addresses."
        }
        Reason::NoServers if parse::all(&args.server_api.consul_servers).next().is_some() => SERVERS_ARE_SET,
        _ => hint.unwrap_or(reason.hint()),
    };
    Finding::failed(check, message, hint).because(reason)
}

pub async fn diagnose(consul: &Consul, facts: &AgentFacts, args: &Args) -> Vec<Finding> {
    let (Ok(agent), Ok(Some(_)), Ok(())) = (&facts.agent, &facts.members, &facts.leader) else {
        return vec![Finding::skipped("node", "needs a leader, agent:read and node:read")];
    };
    let look = async || {
        let (on_agent, entry) = (consul.agent_registrations().await?, consul.catalog_entry(agent).await?);
        let entry_id = entry.node.as_ref().map(|node| &*node.id);
        let members = consul.members(|member| member.concerns(agent, entry_id)).await?.kept;
        Ok::<_, ConsulError>(classify(agent, &members, &on_agent, &entry))
    };
    let mut conditions = look().await;
    // A difference that is seen once may be a change in flight.
    if let Ok(first) = &conditions
        && first.iter().any(|condition| condition.reason == Reason::CatalogDrift)
    {
        tokio::time::sleep(secs(1)).await;
        let lasts = |now: &Condition| now.reason != Reason::CatalogDrift || first.contains(now);
        conditions = look().await.map(|second| second.into_iter().filter(lasts).collect());
    }
    match conditions {
        Ok(conditions) if conditions.is_empty() && facts.all_registrations().is_none() => {
            vec![Finding::skipped("node", "the ID and address agree; comparing services needs service:read")]
        }
        Ok(conditions) if conditions.is_empty() => {
            let Agent { name, id, address, .. } = agent;
            vec![Finding::ok(
                "node",
                format!("the catalog agrees with the agent: {name} (ID {id}) at {address}"),
            )]
        }
        Ok(conditions) => conditions.into_iter().map(|condition| failure("node", condition, args)).collect(),
        Err(error) if error.kind == ErrorKind::Forbidden => vec![Finding::skipped("node", error.to_string())],
        Err(error) => vec![failure("node", error.condition(), args)],
    }
}
