//! Calls that the local agent answers by itself.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Consul;
use super::reply::Reply;
use super::transport::Call;
use crate::model::consul::{
    Agent, Check, CheckReport, ConsulError, ErrorKind, Gossip, Health, Json, MAX_CHECKS, MAX_SERVICES,
    Member, Members, Meta, Phrase, Purpose, Quota, READ_MEMBERS, READ_SERVICES, Registration, Registrations,
    Result, Service, host_and_port, is_addressable,
};
use crate::util::clock::secs;
use crate::util::json::Item;
use crate::util::text::or_default;

const MAX_CHECK_ID: usize = 1024;
const MAX_FAILED_KEPT: usize = 200;
const MAX_MEMBERS_KEPT: usize = 10_000;

const PING: Purpose = Purpose { what: "reach the agent", needs: "nothing" };
const READ_SELF: Purpose = Purpose { what: "read the agent's identity", needs: "agent:read" };
pub const REGISTER: Purpose = Purpose { what: "register a service", needs: "service:write" };
const DEREGISTER: Purpose = Purpose { what: "deregister a service", needs: "service:write" };
const UPDATE_CHECK: Purpose = Purpose { what: "update a check", needs: "service:write" };
const JOIN: Purpose = Purpose { what: "make the agent join", needs: "agent:write" };
const RELOAD: Purpose = Purpose { what: "make the agent reload", needs: "agent:write" };
const LEAVE: Purpose = Purpose { what: "make the agent leave", needs: "agent:write" };

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SelfReply {
    config: SelfConfig,
    member: MemberReply,
    #[serde(default, deserialize_with = "or_default")]
    meta: Meta,
    #[serde(default)]
    stats: Stats,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SelfConfig {
    #[serde(rename = "NodeID")]
    node_id: String,
    node_name: String,
    datacenter: String,
    #[serde(default)]
    version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stats {
    serf_lan: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MemberReply {
    name: String,
    addr: String,
    port: u16,
    status: u8,
    #[serde(default, deserialize_with = "or_default")]
    tags: MemberTags,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MemberTags {
    id: String,
    role: String,
    build: String,
}

impl From<MemberReply> for Member {
    fn from(MemberReply { name, addr, port, status, tags }: MemberReply) -> Self {
        let version = tags.build.split(':').next().unwrap_or_default();
        let server_version = (tags.role == "consul").then(|| version.to_owned());
        // Serf's statuses: 1 alive, 2 leaving, 3 left, 4 failed.
        Self {
            name,
            id: tags.id,
            address: addr,
            port,
            alive: status == 1,
            leaving: matches!(status, 2 | 3),
            server_version,
        }
    }
}

pub struct CheckReports {
    pub by_id: BTreeMap<String, CheckReport>,
    /// None was left out for its size. Such a check may be any service's, and failing.
    pub all_fit: bool,
    /// ACLs have hidden some.
    pub filtered: bool,
}

impl Consul {
    /// Any HTTP answer will do. This path takes no lock and needs no server, so it is quick without a leader.
    pub async fn ping(&self) -> Result<()> {
        match self.transport.send(Call::get(PING, "").token(None).within(secs(2))).await {
            Err(error) if matches!(error.kind, ErrorKind::Unreachable | ErrorKind::TimedOut) => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn agent_self(&self) -> Result<Agent> {
        // It has every service of the agent's configuration files. Consul promises nothing about its shape.
        let add = |agent: &mut Agent, item: Item| {
            match &*item.key {
                "TaggedAddresses" => {
                    agent.tagged_addresses = item.decode().ok().flatten().unwrap_or_default()
                }
                "LeaveOnTerm" => agent.leaves_on_terminate = item.decode() == Ok(Some(true)),
                "ACLsEnabled" => agent.acls_are_off = item.decode() == Ok(Some(false)),
                _ => {}
            }
            Ok(())
        };
        let call = Call::get(READ_SELF, "v1/agent/self");
        let (configured, reply) = self.fold(call, Some("DebugConfig"), Agent::default, add).await?;
        let reply: SelfReply = reply.json()?;
        let member = Member::from(reply.member);
        let members =
            reply.stats.serf_lan.get("members").and_then(Value::as_str).and_then(|n| n.parse().ok());
        Ok(Agent {
            id: reply.config.node_id,
            name: reply.config.node_name,
            datacenter: reply.config.datacenter,
            version: reply.config.version,
            address: member.address,
            gossip_port: member.port,
            leaving: member.leaving,
            meta: reply.meta,
            members: members.unwrap_or(1),
            ..configured
        })
    }

    pub async fn agent_registrations(&self) -> Result<Registrations> {
        let (services, first) =
            self.read_services(Call::get(READ_SERVICES, "v1/agent/services"), None).await?;
        let (checks, second) =
            self.read_checks(Call::get(READ_SERVICES, "v1/agent/checks"), &services).await?;
        let filtered = first.filtered || second.filtered || self.hides_services().await?;
        Ok(Registrations::of(services, checks, filtered))
    }

    pub(super) async fn read_services(
        &self,
        call: Call,
        field: Option<&str>,
    ) -> Result<(Quota<Service>, Reply)> {
        let add =
            |all: &mut Quota<Service>, item: Item| item.decode().map(|service| all.add(item.key, service));
        self.fold(call, field, || Quota::new(MAX_SERVICES), add).await
    }

    pub(super) async fn read_checks(&self, call: Call, of: &Quota<Service>) -> Result<(Quota<Check>, Reply)> {
        let add = |all: &mut Quota<Check>, item: Item| item.decode().map(|check| all.add(check, of));
        self.fold(call, None, || Quota::new(MAX_CHECKS), add).await
    }

    /// Before Consul 1.11 a list that ACLs have filtered looks whole.
    async fn hides_services(&self) -> Result<bool> {
        if self.transport.token().is_none() {
            return Ok(false);
        }
        match self.try_reading_any_service().await {
            Err(error) if error.kind == ErrorKind::Forbidden && !error.is_unknown_token() => Ok(true),
            read => read.map(|()| false),
        }
    }

    /// One service with every field, or `None` if the agent does not have it.
    pub async fn agent_service(&self, id: &str) -> Result<Option<Value>> {
        let json: Option<Json> = if is_addressable(id) {
            match self.transport.send(Call::get(READ_SERVICES, "v1/agent/service").of(id)).await {
                Err(error) if error.kind == ErrorKind::NotFound => None,
                reply => Some(reply?.json()?),
            }
        } else {
            self.agent_services(|other| other == id).await?.remove(id)
        };
        let too_large = || ConsulError::new(ErrorKind::Refused, READ_SERVICES, "the service is too large");
        json.map(|json| json.fields().map(Value::from).ok_or_else(too_large)).transpose()
    }

    /// The checks that are `needed`, with the fields that the catalog holds.
    pub async fn agent_checks(&self, needed: impl Fn(&CheckReport) -> bool) -> Result<CheckReports> {
        let add = |(checks, is_whole): &mut (BTreeMap<_, _>, bool), item: Item| {
            match item.decode()? {
                Some(check) if !needed(&check) => {}
                Some(check) if checks.len() < MAX_CHECKS && item.key.len() <= MAX_CHECK_ID => {
                    checks.insert(item.key, check);
                }
                _ => *is_whole = false,
            }
            Ok(())
        };
        let call = Call::get(READ_SERVICES, "v1/agent/checks");
        let ((by_id, all_fit), reply) = self.fold(call, None, || (BTreeMap::new(), true), add).await?;
        Ok(CheckReports { by_id, all_fit, filtered: reply.filtered })
    }

    pub async fn members(&self, needed: impl Fn(&Member) -> bool) -> Result<Members> {
        let add = |members: &mut Members, item: Item| {
            let member = item.decode::<MemberReply>()?.map(Member::from);
            let is_failed_client = |one: &&Member| !one.alive && !one.leaving && one.server_version.is_none();
            let failed = member.iter().filter(is_failed_client).take(MAX_FAILED_KEPT - members.failed.len());
            members.failed.extend(failed.map(|member| member.name.clone()));
            members
                .kept
                .extend(member.filter(|member| needed(member) && members.kept.len() < MAX_MEMBERS_KEPT));
            members.total += 1;
            Ok(())
        };
        let (members, reply) =
            self.fold(Call::get(READ_MEMBERS, "v1/agent/members"), None, Members::default, add).await?;
        Ok(Members { filtered: reply.filtered, ..members })
    }

    /// Checks that others have added to the service stay, maintenance mode among them.
    pub async fn register(&self, registration: &Registration) -> Result<()> {
        self.write(Call::put(REGISTER, "v1/agent/service/register").repeatable().json(registration)).await
    }

    pub async fn deregister(&self, id: &str) -> Result<()> {
        self.write_if_found(Call::put(DEREGISTER, "v1/agent/service/deregister").repeatable().of(id)).await
    }

    pub async fn update_check(&self, id: &str, status: Health, output: &str) -> Result<()> {
        let body = json!({"Status": status, "Output": output});
        self.write(Call::put(UPDATE_CHECK, "v1/agent/check/update").repeatable().of(id).json(&body)).await
    }

    pub async fn join(&self, address: &str) -> Result<()> {
        self.write(Call::put(JOIN, "v1/agent/join").of(address).within(secs(5))).await
    }

    /// Has the agent join itself, which changes nothing. Serf refuses any join once it has shut down.
    pub async fn probe_gossip(&self, agent: &Agent) -> Result<Gossip> {
        match self.join(&host_and_port(&agent.address, agent.gossip_port)).await {
            Ok(()) => Ok(Gossip::Running),
            Err(error) if error.says(Phrase::GossipShutDown) => Ok(Gossip::ShutDown),
            Err(error) if error.kind == ErrorKind::Forbidden || error.is_conflict_over(&agent.id) => {
                Err(error)
            }
            // Without hairpin NAT the agent cannot dial a host port of its own. That it tries to dial at all
            // is proof enough, and this address fails at once.
            Err(error) => match self.join("127.0.0.1:0").await {
                Err(tried) if tried.says(Phrase::GossipShutDown) => Ok(Gossip::ShutDown),
                Err(tried) if tried.says(Phrase::JoinFailed) => Ok(Gossip::Running),
                _ => Err(error),
            },
        }
    }

    /// The agent reads its configuration and its saved services again.
    pub async fn reload_agent(&self) -> Result<()> {
        self.write(Call::put(RELOAD, "v1/agent/reload")).await
    }

    /// The agent leaves and exits. Hanging up does not cancel that.
    pub async fn leave(&self) -> Result<()> {
        self.write(Call::put(LEAVE, "v1/agent/leave")).await
    }
}
