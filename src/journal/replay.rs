//! Vets an entry of the journal before it is written into the agent's files. Pure.
//!
//! Only listed fields pass, by their exact spelling: the journal is untrusted, and Consul ignores the case
//! of keys and has several names for a script.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::format::Entry;
use crate::model::Allow;
use crate::model::consul::{
    CHECK_FIELDS, Fields, Health, Json, SERVICE_FIELDS, is_default, is_self_registered, maintained_by, text,
};
use crate::model::kubernetes::Pod;
use crate::plan::{WithheldCause, served_name};
use crate::util::text::quoted;

const COMMAND_FIELDS: &[&str] = &["Args", "DockerContainerID", "OSService", "Script", "ScriptArgs", "Shell"];

/// What Consul 1.16 has in a proxy and in an upstream, in lower case. A later field may stop the agent: Consul 2.0
/// does not start on a file with `DestinationPort` or `LocalServicePorts`, which need its Enterprise edition.
#[rustfmt::skip]
const PROXY_FIELDS: &[&str] = &[
    "accesslogs", "config", "destinationserviceid", "destinationservicename", "envoyextensions", "expose",
    "localserviceaddress", "localserviceport", "localservicesocketpath", "meshgateway", "mode", "mutualtlsmode",
    "transparentproxy", "upstreams",
];
#[rustfmt::skip]
const UPSTREAM_FIELDS: &[&str] = &[
    "centrallyconfigured", "config", "datacenter", "destinationname", "destinationnamespace", "destinationpartition",
    "destinationpeer", "destinationtype", "ingresshosts", "localbindaddress", "localbindport", "localbindsocketmode",
    "localbindsocketpath", "meshgateway",
];

/// A service of the journal that is safe to give to the agent.
pub struct Replay {
    pub service: Fields,
    pub checks: Vec<Fields>,
}

pub struct Refusal {
    pub why: String,
    /// Its name for the brake, if `--allow` is all that is in the way.
    pub forbidden_name: Option<String>,
    pub cause: WithheldCause,
}

impl Refusal {
    pub fn new(why: impl Into<String>, cause: WithheldCause) -> Self {
        Self { why: why.into(), forbidden_name: None, cause }
    }
}

/// Whether the journal may bring back a service that lives, with the fittest of its owner's pods.
pub fn approve(entry: &Entry, pod: Option<&Pod>, allow: &Allow) -> Result<Replay, Refusal> {
    let refusal = |why: String| Refusal::new(why, WithheldCause::Definition);
    let replay = Replay::of(entry).map_err(refusal)?;
    // No sidecar has watched over a stock agent, so this may be all that is left of a pod.
    if entry.imported && pod.is_none() && !replay.has_check_of_its_own() {
        return Err(refusal("it has no pod on this node, and no check of its own".into()));
    }
    // With no pod there is no namespace, and only a rule for every namespace matches.
    let namespace = pod.map_or("", |pod| &pod.name.namespace);
    match replay.claimed_names().into_iter().try_for_each(|name| allow.check(namespace, name)) {
        Ok(()) => Ok(replay),
        Err(denial) => Err(Refusal {
            forbidden_name: Some(served_name(namespace, replay.text("Name"))),
            ..Refusal::new(denial.to_string(), WithheldCause::Denied(denial))
        }),
    }
}

impl Replay {
    /// The error says why it is withheld.
    pub fn of(entry: &Entry) -> Result<Self, String> {
        let mut service =
            entry.service.as_ref().and_then(Json::fields).ok_or("its definition is unreadable")?;
        let checks: Option<Vec<_>> = entry.checks.iter().map(Json::fields).collect();
        let checks = checks.ok_or("one of its checks is unreadable")?;
        only(SERVICE_FIELDS, &service)?;
        match service.get("Connect") {
            Some(Value::Object(connect)) => only(&["Native"], connect)?,
            Some(_) => return Err("its definition is unreadable".into()),
            None => {}
        }
        service.get("Proxy").into_iter().try_for_each(|proxy| vet_proxy(proxy, PROXY_FIELDS))?;
        checks.iter().try_for_each(vet_check)?;
        if !is_self_registered(&service) {
            return Err("it claims to be consul-tender's or the controller's".into());
        }
        if !loads(&service) {
            return Err("Consul would not take its name, destination, ports or tagged addresses".into());
        }
        service.insert("ID".into(), entry.id.clone().into());
        service.extend(entry.tags.clone().map(|tags| ("Tags".into(), tags.into())));
        Ok(Self { service, checks })
    }

    pub fn text(&self, key: &str) -> &str {
        text(&self.service, key)
    }

    /// An alias says nothing about this address.
    fn has_check_of_its_own(&self) -> bool {
        self.checks
            .iter()
            .any(|check| !check.contains_key("AliasService") && !check.contains_key("AliasNode"))
    }

    /// The names under which it would get traffic. A proxy's usual name comes with its destination's.
    pub fn claimed_names(&self) -> Vec<&str> {
        let name = self.text("Name");
        // Under every spelling that Consul accepts.
        let proxy = self.service.get("Proxy").and_then(Value::as_object).into_iter().flatten();
        let destinations =
            proxy.filter(|(key, _)| key.replace('_', "").eq_ignore_ascii_case("DestinationServiceName"));
        let destinations = Vec::from_iter(destinations.filter_map(|(_, name)| name.as_str()));
        let implied = name.strip_suffix("-sidecar-proxy").is_some_and(|stem| destinations.contains(&stem));
        destinations.into_iter().chain((!implied).then_some(name)).collect()
    }

    /// The body of its registration.
    pub fn body(mut self, status_of: impl Fn(&str) -> Health) -> Fields {
        for check in &mut self.checks {
            check.insert("Status".into(), json!(status_of(text(check, "CheckID"))));
        }
        self.service.insert("Checks".into(), self.checks.into());
        self.service
    }
}

/// For an entry with no service: the ID of the service that its check is for, and that check's definition.
pub fn loose_check(entry: &Entry) -> Result<(String, Fields), String> {
    if let Some((reason, service)) = entry.maintenance.as_ref().zip(maintained_by(&entry.id)) {
        let name = if service.is_empty() { "Node Maintenance Mode" } else { "Service Maintenance Mode" };
        let fields = [("CheckID", &*entry.id), ("Name", name), ("Notes", reason), ("Status", "critical")];
        return Ok((
            service.into(),
            fields.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        ));
    }
    let mut check = entry.checks.first().and_then(Json::fields).ok_or("its definition is unreadable")?;
    let service = check.remove("ServiceID").and_then(|id| id.as_str().map(String::from)).unwrap_or_default();
    vet_check(&check)?;
    let status = entry.health.get(text(&check, "CheckID")).copied().unwrap_or_default();
    check.insert("Status".into(), json!(status));
    Ok((service, check))
}

fn vet_check(check: &Fields) -> Result<(), String> {
    let id = text(check, "CheckID");
    if COMMAND_FIELDS.iter().any(|key| check.contains_key(*key)) {
        return Err(format!("its check {} is a script, Docker or OS service check", quoted(id)));
    }
    only(CHECK_FIELDS, check)?;
    // Consul skips a check that has no type, which would leave the service passing.
    let kinds = ["AliasNode", "AliasService", "GRPC", "H2PING", "HTTP", "TCP", "TTL", "UDP"];
    let has_bad_duration =
        ["Interval", "TTL"].iter().any(|key| check.get(*key).is_some_and(|it| !it.is_number()));
    if id.is_empty() || has_bad_duration || kinds.iter().all(|key| check.get(*key).is_none_or(is_default)) {
        return Err(format!("its check {} is incomplete", quoted(id)));
    }
    Ok(())
}

/// Checks a proxy, or one of its upstreams, under every spelling that Consul accepts.
fn vet_proxy(part: &Value, known: &[&str]) -> Result<(), String> {
    for (key, value) in part.as_object().into_iter().flatten() {
        match &*key.replace('_', "").to_ascii_lowercase() {
            field if !known.contains(&field) => return Err(never_carried(key)),
            "upstreams" => {
                value.as_array().into_iter().flatten().try_for_each(|one| vet_proxy(one, UPSTREAM_FIELDS))?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn only(known: &[&str], fields: &Fields) -> Result<(), String> {
    fields.keys().find(|key| !known.contains(&key.as_str())).map_or(Ok(()), |key| Err(never_carried(key)))
}

fn never_carried(key: &str) -> String {
    format!("it has the field {}, which the journal never carries", quoted(key))
}

/// Passes the agent's own validation of a saved service. A file that fails it stops the agent.
fn loads(service: &Fields) -> bool {
    // Consul ignores the case of a key, so a second one could override what is looked at here.
    let plain = |value: &'_ Value, keys: &[&str]| {
        value.as_object().filter(|fields| only(keys, fields).is_ok()).cloned()
    };
    let has_its_family = |(tag, tagged): (&String, &Value)| {
        let ip =
            plain(tagged, &["Address", "Port"]).and_then(|it| text(&it, "Address").parse::<IpAddr>().ok());
        match tag.as_str() {
            "lan_ipv4" | "wan_ipv4" => ip.is_some_and(|ip| ip.is_ipv4()),
            "lan_ipv6" | "wan_ipv6" => ip.is_some_and(|ip| ip.to_canonical().is_ipv6()),
            _ => true,
        }
    };
    let ports_load = |all: &Vec<Value>| {
        let ports = Vec::from_iter(all.iter().filter_map(|port| plain(port, &["Default", "Name", "Port"])));
        let names = BTreeSet::from_iter(
            ports.iter().map(|port| text(port, "Name").trim()).filter(|name| !name.is_empty()),
        );
        let numbers = BTreeSet::from_iter(
            ports.iter().filter_map(|port| port.get("Port")?.as_u64().filter(|n| *n > 0)),
        );
        let defaults = ports.iter().filter(|port| port.get("Default") == Some(&true.into())).count();
        (names.len(), numbers.len(), defaults) == (all.len(), all.len(), 1)
            && text(service, "Kind").is_empty()
    };
    // The catalog would refuse such a proxy at every sync, and hold up the other services.
    let has_destination =
        service.get("Proxy").is_some_and(|proxy| proxy.get("DestinationServiceName").is_some());
    !text(service, "Name").is_empty()
        && (has_destination || text(service, "Kind") != "connect-proxy")
        && service.get("TaggedAddresses").and_then(Value::as_object).into_iter().flatten().all(has_its_family)
        && service.get("Ports").and_then(Value::as_array).is_none_or(ports_load)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{portable_check, portable_service};

    fn fields(value: Value) -> Fields {
        serde_json::from_value(value).unwrap()
    }

    fn replay(service: Value, check: Value) -> Result<Replay, String> {
        let (service, checks) = (Some(Json::of(&fields(service))), vec![Json::of(&fields(check))]);
        Replay::of(&Entry { id: "a".into(), service, checks, ..Entry::default() })
    }

    #[test]
    fn defaults_go_but_what_is_opaque_stays() {
        let service = portable_service(fields(json!({
            "ID": "a", "Service": "web", "Port": 0, "Meta": {"empty": ""}, "Connect": {}, "ModifyIndex": 3,
            "Proxy": {"Mode": "", "Expose": {}, "Config": {"n": 0}, "Upstreams": [{"Datacenter": "", "LocalBindPort": 1}]}})));
        let proxy = json!({"Config": {"n": 0}, "Upstreams": [{"LocalBindPort": 1}]});
        assert_eq!(
            service.fields().unwrap(),
            fields(json!({"Name": "web", "Meta": {"empty": ""}, "Proxy": proxy}))
        );
    }

    #[test]
    fn a_scripts_arguments_are_not_kept() {
        let definition = fields(json!({"CheckID": "c", "ScriptArgs": ["probe", "hunter2"], "Interval": 5}));
        let check = portable_check(definition).fields().unwrap();
        assert_eq!(check, fields(json!({"CheckID": "c", "Interval": 5, "ScriptArgs": true})));
    }

    #[test]
    fn no_spelling_gets_a_command_through() {
        let (web, ttl) = (json!({"Name": "web"}), json!({"CheckID": "c", "TTL": 1}));
        assert!(replay(web.clone(), ttl.clone()).is_ok());
        for key in ["Args", "args", "ScriptArgs", "script_args", "DockerContainerID", "docker_container_id"] {
            assert!(replay(web.clone(), json!({"CheckID": "c", "TTL": 1, key: ["x"]})).is_err(), "{key}");
        }
        let script = json!({"Args": ["x"]});
        for (key, value) in [
            ("Check", script.clone()),
            ("checks", json!([script])),
            ("Connect", json!({"SidecarService": {"Check": script}})),
            ("Token", json!("t")),
            ("Meta", json!({"managed-by": "consul-tender"})),
        ] {
            assert!(replay(json!({"Name": "web", key: value}), ttl.clone()).is_err(), "{key}");
        }
        assert!(replay(web, json!({"CheckID": "c"})).is_err());
    }

    #[test]
    fn nothing_passes_that_would_stop_the_agent() {
        let loads = |key: &str, value| {
            replay(json!({"Name": "web", key: value}), json!({"CheckID": "c", "TTL": 1})).is_ok()
        };
        let port = |name, number, is_default| json!({"Name": name, "Port": number, "Default": is_default});
        assert!(loads("Ports", json!([port("a", 1, true), port("b", 2, false)])));
        assert!(loads("TaggedAddresses", json!({"lan_ipv6": {"Address": "::1"}, "own": {"Address": "a"}})));
        assert!(loads("Proxy", json!({"Upstreams": [{"DestinationName": "db", "Config": {"any": 1}}]})));
        for (key, value) in [
            ("Name", json!("")),
            ("Kind", json!("connect-proxy")),
            ("Proxy", json!({"Upstreams": [{"DestinationName": "db", "DestinationPort": "admin"}]})),
            ("Proxy", json!({"upstreams": [{"destination_port": "admin"}]})),
            ("Proxy", json!({"LocalServicePorts": [port("a", 1, true)]})),
            ("Ports", json!([port("a", 1, false)])),
            ("Ports", json!([port("a", 1, true), port("a", 2, false)])),
            ("TaggedAddresses", json!({"lan_ipv4": {"Address": "::1"}})),
            ("TaggedAddresses", json!({"lan_ipv6": {"Address": "::ffff:1.2.3.4"}})),
            ("TaggedAddresses", json!({"lan_ipv4": {"Address": "1.2.3.4", "address": "x"}})),
        ] {
            assert!(!loads(key, value.clone()), "{value}");
        }
    }

    #[test]
    fn a_proxy_claims_its_destination() {
        let names = |name: &str, key: &str| {
            let proxy =
                replay(json!({"Name": name, "Proxy": {key: "db"}}), json!({"CheckID": "c", "TTL": 1}));
            proxy.unwrap().claimed_names().join(" ")
        };
        assert_eq!(names("db-sidecar-proxy", "DestinationServiceName"), "db");
        assert_eq!(names("web", "destination_service_name"), "db web");
    }
}
