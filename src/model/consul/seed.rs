//! A seed stands in for a service on an agent that has just started, until its registration arrives.
//!
//! It is written as the agent would have persisted it. In a configuration file one bad key would stop the
//! agent, a reload would bring it back, and it would stay in every reply of `/v1/agent/self`.

use std::net::IpAddr;

use serde_json::{Map, Value, json};

use super::marks::{SEED_MARK, own_check};

const MAX_META: usize = 64;
/// The fields that no agent validates as it loads a file, when an error would stop it. `Ports` is not one.
#[rustfmt::skip]
const SAFE_FIELDS: &[&str] = &[
    "Address", "Connect", "EnableTagOverride", "ID", "Kind", "Locality", "Meta", "Port", "Proxy", "SocketPath",
    "TaggedAddresses", "Tags", "Weights",
];

#[derive(Debug, PartialEq)]
pub struct Seed {
    pub id: String,
    pub check_id: String,
    pub service: Map<String, Value>,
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
        if meta.len() > MAX_META || !body.get("TaggedAddresses").is_none_or(loads) {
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
