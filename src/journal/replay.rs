//! Definitions on their way from the agent's files into the journal, and from there to the agent's API. Pure.
//!
//! Only listed fields pass, by their exact spelling: the journal is untrusted, and Consul ignores the case
//! of keys and has several names for a script.

use serde_json::{Value, json};

use std::time::Duration;

use super::format::Entry;
use crate::model::consul::{
    CHECK_FIELDS, Fields, Health, Json, SERVICE_FIELDS, hurry, is_default, is_self_registered, text,
};
use crate::util::text::quoted;

const COMMAND_FIELDS: &[&str] = &["Args", "DockerContainerID", "OSService", "Script", "ScriptArgs", "Shell"];

/// A service of the journal that is safe to send to the agent.
pub struct Replay {
    service: Fields,
    checks: Vec<Fields>,
}

impl Replay {
    /// The error says why it is withheld.
    pub fn of(entry: &Entry) -> Result<Self, String> {
        let replay = Self::of_any_writer(entry)?;
        match replay.is_self_registered() {
            true => Ok(replay),
            false => Err("it is a gateway, or claims to be consul-tender's or the controller's".into()),
        }
    }

    fn is_self_registered(&self) -> bool {
        is_self_registered(&self.service)
    }

    pub fn of_any_writer(entry: &Entry) -> Result<Self, String> {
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
        for check in &checks {
            let id = text(check, "CheckID");
            if COMMAND_FIELDS.iter().any(|key| check.contains_key(*key)) {
                return Err(format!("its check {} is a script, Docker or OS service check", quoted(id)));
            }
            only(CHECK_FIELDS, check)?;
            // Consul skips a check that has no type, which would leave the service passing.
            let kinds = ["AliasNode", "AliasService", "GRPC", "H2PING", "HTTP", "TCP", "TTL", "UDP"];
            if id.is_empty() || kinds.iter().all(|key| check.get(*key).is_none_or(is_default)) {
                return Err(format!("its check {} is incomplete", quoted(id)));
            }
        }
        service.insert("ID".into(), entry.id.clone().into());
        service.extend(entry.tags.clone().map(|tags| ("Tags".into(), tags.into())));
        Ok(Self { service, checks })
    }

    pub fn text(&self, key: &str) -> &str {
        text(&self.service, key)
    }

    /// A service that speaks the mesh's protocol by itself takes no sidecar.
    pub fn takes_a_sidecar(&self) -> bool {
        self.is_self_registered() && !self.service.contains_key("Connect")
    }

    /// With `EnableTagOverride` its tags can move, as a database's `primary` does.
    pub fn has_role(&self) -> bool {
        self.service.contains_key("EnableTagOverride")
    }

    /// What tells it from another service of the same pod, apart from its ID.
    pub fn identity(&self) -> String {
        json!(["Name", "Address", "Port", "Tags"].map(|key| self.service.get(key))).to_string()
    }

    /// The longest that one of its checks may wait for a heartbeat.
    pub fn longest_ttl(&self) -> Duration {
        Duration::from_nanos(
            self.checks.iter().filter_map(|check| check.get("TTL")?.as_u64()).max().unwrap_or(0),
        )
    }

    pub fn port(&self) -> i64 {
        self.service.get("Port").and_then(Value::as_i64).unwrap_or_default()
    }

    pub fn check_ids(&self) -> impl Iterator<Item = &str> {
        self.checks.iter().map(|check| text(check, "CheckID"))
    }

    /// An alias says nothing about this address.
    pub fn has_check_of_its_own(&self) -> bool {
        self.checks
            .iter()
            .any(|check| !check.contains_key("AliasService") && !check.contains_key("AliasNode"))
    }

    /// The names under which it would get traffic. A proxy's usual name comes with its destination's.
    pub fn claimed_names(&self) -> Vec<&str> {
        let name = self.text("Name");
        let destinations: Vec<_> = self.proxy_fields("DestinationServiceName").collect();
        let implied = name.strip_suffix("-sidecar-proxy").is_some_and(|stem| destinations.contains(&stem));
        destinations.into_iter().chain((!implied).then_some(name)).collect()
    }

    /// The service whose `SidecarService` this is, going by the ID and the checks that Consul gives one.
    pub fn parent(&self) -> Option<&str> {
        let parent = self.text("ID").strip_suffix("-sidecar-proxy")?;
        (!self.checks.is_empty() && self.proxy_fields("DestinationServiceID").eq([parent])).then_some(parent)
    }

    /// Under every spelling that Consul accepts.
    fn proxy_fields(&self, key: &'static str) -> impl Iterator<Item = &str> {
        let proxy = self.service.get("Proxy").and_then(Value::as_object).into_iter().flatten();
        proxy
            .filter(move |(k, _)| k.replace('_', "").eq_ignore_ascii_case(key))
            .filter_map(|(_, v)| v.as_str())
    }

    /// The body that registers one check by itself, as critical if it is new.
    pub fn check_body(&self, id: &str) -> Option<Fields> {
        let mut check = self.checks.iter().find(|check| text(check, "CheckID") == id)?.clone();
        check.remove("CheckID");
        check.extend([("ID".into(), id.into()), ("ServiceID".into(), self.text("ID").into())]);
        Some(check)
    }

    pub fn hurried(&self) -> Self {
        let mut checks = self.checks.clone();
        checks.iter_mut().for_each(|check| _ = hurry(check));
        Self { service: self.service.clone(), checks }
    }

    /// The body of its registration.
    pub fn body(&self, status_of: impl Fn(&str) -> Health) -> Fields {
        let mut checks = self.checks.clone();
        for check in &mut checks {
            check.insert("Status".into(), json!(status_of(text(check, "CheckID"))));
        }
        let mut body = self.service.clone();
        body.insert("Checks".into(), checks.into());
        body
    }
}

fn only(known: &[&str], fields: &Fields) -> Result<(), String> {
    match fields.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(format!("it has the field {}, which is never replayed", quoted(key))),
        None => Ok(()),
    }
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
        let definition = fields(json!({"ScriptArgs": ["probe", "hunter2"], "Interval": 5, "HTTP": ""}));
        let check = portable_check(&fields(json!({"CheckID": "c"})), definition).fields().unwrap();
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
            ("Kind", json!("mesh-gateway")),
            ("Meta", json!({"managed-by": "consul-tender"})),
        ] {
            assert!(replay(json!({"Name": "web", key: value}), ttl.clone()).is_err(), "{key}");
        }
        assert!(replay(web, json!({"CheckID": "c"})).is_err());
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
