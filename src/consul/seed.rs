//! A seed stands in for a service on an agent that has just started, until its registration arrives.
//!
//! It is written as the agent would have persisted it. In a configuration file one bad key would stop the
//! agent, a reload would bring it back, and it would stay in every reply of `/v1/agent/self`.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use super::transport::Call;
use super::{Consul, Fault, FaultKind, Holdings, Purpose};
use crate::clock::secs;

/// In a seed's meta. Whoever registers the service replaces that.
pub const SEED_MARK: &str = "tender-seed";
pub const SEED_CHECK: &str = "consul-tender seed";
/// Then it turns critical, should nobody have replaced it. A busy agent has taken 100 s over 1,100.
const SEED_LASTS: Duration = secs(300);
const MOST_META: usize = 64;
/// The fields that no agent validates as it loads a file, when an error would stop it. `Ports` is not one.
#[rustfmt::skip]
const SAFE_FIELDS: &[&str] = &[
    "Address", "Connect", "EnableTagOverride", "ID", "Kind", "Locality", "Meta", "Port", "Proxy", "SocketPath",
    "TaggedAddresses", "Tags", "Weights",
];

const DROP_CHECK: Purpose = Purpose { what: "remove a seed's check", needs: "service:write" };

#[derive(Debug, PartialEq)]
pub struct Seed {
    pub id: String,
    check_id: String,
    service: Map<String, Value>,
}

impl Seed {
    /// From the body of a registration. `None` if the agent might not start with it.
    /// Only a TTL check can start as passing, so it has one of its own, unless `check_id` names the service's.
    pub fn of(mut body: Map<String, Value>, check_id: Option<&str>) -> Option<Self> {
        let id = body.get("ID")?.as_str().filter(|id| !id.is_empty())?.to_owned();
        let name = body.remove("Name").filter(|name| name.as_str().is_some_and(|name| !name.is_empty()))?;
        body.remove("Checks");
        if !body.keys().all(|key| SAFE_FIELDS.contains(&key.as_str())) {
            return None;
        }
        let meta = body.entry("Meta").or_insert_with(|| json!({})).as_object_mut()?;
        meta.insert(SEED_MARK.into(), "true".into());
        if meta.len() > MOST_META || !body.get("TaggedAddresses").is_none_or(loads) {
            return None;
        }
        body.get_mut("Connect")
            .and_then(Value::as_object_mut)
            .map(|connect| connect.remove("SidecarService"));
        body.insert("Service".into(), name);
        Some(Self { check_id: check_id.map_or_else(|| own_check(&id), str::to_owned), id, service: body })
    }

    /// The service that this is the proxy of.
    pub fn destination(&self) -> Option<&str> {
        self.service.get("Proxy")?.get("DestinationServiceID")?.as_str()
    }

    /// For a cluster with ACLs. A seed has no token, and the agent would ask for a proxy's certificate and
    /// intentions without one, many times a second and long after the seed has gone.
    pub fn into_plain_service(mut self) -> Self {
        self.service.retain(|key, _| key != "Kind" && key != "Proxy");
        self
    }

    /// In the order of writing, so that the service is never there without its check.
    pub fn files(&self, now: Timestamp) -> [(String, Value); 3] {
        let Self { id, check_id, service } = self;
        let expires = now.as_second().saturating_add_unsigned(SEED_LASTS.as_secs());
        let state = json!({"CheckID": check_id, "Status": "passing", "Expires": expires,
            "Output": "Its pod was Ready when this agent started"});
        let check = json!({"Source": "remote", "ChkType": {"TTL": SEED_LASTS.as_nanos()},
            "Check": {"CheckID": check_id, "Name": SEED_CHECK, "ServiceID": id, "Type": "ttl"}});
        [
            (file("checks/state", check_id), state),
            (file("checks", check_id), check),
            (file("services", id), json!({"Source": "remote", "Service": service})),
        ]
    }
}

pub fn own_check(service_id: &str) -> String {
    format!("{SEED_MARK}:{service_id}")
}

/// Consul 1.11 and later name files by SHA-256, and rename these as they load them.
fn file(folder: &str, id: &str) -> String {
    format!("{folder}/{:x}", md5::compute(id))
}

/// An address of the wrong family under one of Consul's own tags stops an agent that loads it.
fn loads(tagged_addresses: &Value) -> bool {
    tagged_addresses.as_object().into_iter().flatten().all(|(tag, tagged)| {
        // Consul ignores the case of a key, so a second one could override the address.
        let plain =
            tagged.as_object().filter(|fields| fields.keys().all(|key| key == "Address" || key == "Port"));
        let ip = plain.and_then(|fields| fields.get("Address")?.as_str()?.parse::<IpAddr>().ok());
        match tag.as_str() {
            "lan_ipv4" | "wan_ipv4" => ip.is_some_and(|ip| ip.is_ipv4()),
            "lan_ipv6" | "wan_ipv6" => ip.is_some_and(|ip| ip.to_canonical().is_ipv6()),
            _ => true,
        }
    })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seeds {
    pub services: BTreeSet<String>,
    /// The services that have been registered since, and still have their seed's check.
    pub replaced: BTreeSet<String>,
}

impl Holdings {
    /// A seed has both the mark and the check, since anyone can give a service the one or a check the other.
    pub fn set_seeds_apart(mut self) -> Self {
        let mut seeds = Seeds::default();
        self.checks.retain(|id, check| {
            let is_marked =
                self.services.get(&check.service_id).is_some_and(|s| s.meta.contains_key(SEED_MARK));
            let kind = match check.is_seed {
                true if is_marked => &mut seeds.services,
                true if *id == own_check(&check.service_id) => &mut seeds.replaced,
                _ => return true,
            };
            kind.insert(check.service_id.clone());
            false
        });
        self.services.retain(|id, _| !seeds.services.contains(id));
        Self { seeds, ..self }
    }
}

/// Of a service as the agent's API has it. For the last look before a write: the plan has seen its check.
pub(super) fn is_seed(service: &Value) -> bool {
    service.get("Meta").is_some_and(|meta| meta.get(SEED_MARK).is_some())
}

pub(super) fn names_seed_check<'de, D: Deserializer<'de>>(name: D) -> Result<bool, D::Error> {
    Ok(Option::<String>::deserialize(name)?.is_some_and(|name| name == SEED_CHECK))
}

impl Consul {
    /// Leaves alone what its owner has registered since the plan was made.
    pub async fn drop_seed(&self, id: &str) -> Result<(), Fault> {
        match self.agent_service(id).await? {
            Some(service) if is_seed(&service) => self.deregister(id).await,
            _ => Ok(()),
        }
    }

    pub async fn drop_check(&self, id: &str) -> Result<(), Fault> {
        match self.transport.send(Call::put(DROP_CHECK, "v1/agent/check/deregister").of(id)).await {
            Err(fault) if fault.kind == FaultKind::NotFound => Ok(()),
            reply => reply.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seed(more: Value) -> Option<Seed> {
        let mut body = json!({"ID": "a", "Name": "web"}).as_object().unwrap().clone();
        body.extend(more.as_object().unwrap().clone());
        Seed::of(body, None)
    }

    #[test]
    fn what_could_stop_the_agent_is_no_seed() {
        let tagged = |tag: &str, address| json!({"TaggedAddresses": {tag: address}});
        assert!(seed(tagged("lan_ipv4", json!({"Address": "192.0.2.1", "Port": 1}))).is_some());
        assert!(seed(tagged("virtual", json!({"Address": "a name"}))).is_some());
        for bad in [
            json!({"Name": ""}),
            json!({"Meta": []}),
            json!({"Ports": [{"Name": "http", "Port": 80}]}),
            json!({"Meta": Value::from_iter((0..64).map(|n| (n.to_string(), "")))}),
            tagged("lan_ipv4", json!({"Address": "2001:db8::1"})),
            tagged("wan_ipv6", json!({"Address": "::ffff:192.0.2.1"})),
            tagged("wan_ipv4", json!({"Address": "192.0.2.1", "address": "x"})),
        ] {
            assert_eq!(seed(bad.clone()), None, "{bad}");
        }
    }
}
