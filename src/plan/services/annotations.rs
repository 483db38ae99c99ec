//! A pod's annotations as the services that they ask for. Pure.

use std::collections::BTreeSet;

use crate::model::consul::{Meta, OWN_META};
use crate::model::kubernetes::Pod;
use crate::util::text::{excerpt, items, quoted, some_of};

const PREFIX: &str = "consul-tender/";
pub const SERVICE: &str = "consul-tender/service";
const PORT: &str = "consul-tender/port";

const MAX_VALUE: usize = 4096;
const MAX_SERVICES: usize = 16;
const MAX_NAME: usize = 128;
const MAX_TAGS: usize = 64;
// Consul's limits on meta.
const MAX_META: usize = 64;
const MAX_META_VALUE: usize = 512;

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub services: Vec<(String, u16)>,
    pub tags: Vec<String>,
    pub meta: Meta,
    pub weight: Option<u16>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct Unusable {
    key: String,
    cause: String,
}

impl Unusable {
    pub fn new(key: &str, cause: impl Into<String>) -> Self {
        Self { key: excerpt(key, 100), cause: cause.into() }
    }
}

/// A pod that has not opted in asks for no services.
pub fn read(pod: &Pod) -> Result<Request, Unusable> {
    let mut request = Request::default();
    let (mut names, mut ports, mut annotated) = (None, Vec::new(), false);
    for (key, value) in &pod.annotations {
        let Some(setting) = key.strip_prefix(PREFIX) else { continue };
        let value = value.trim();
        annotated = true;
        match setting {
            _ if value.len() > MAX_VALUE => Err(format!("is longer than {MAX_VALUE} bytes")),
            "service" => service_names(value).map(|parsed| names = Some(parsed)),
            "port" => {
                items(value).map(|item| port(item, pod)).collect::<Result<_, _>>().map(|all| ports = all)
            }
            "tags" => tags(value).map(|parsed| request.tags = parsed),
            "weight" => weight(value).map(|parsed| request.weight = parsed),
            _ => match setting.strip_prefix("meta-") {
                Some(name) => add_meta(&mut request.meta, name, value),
                None => Err("is not one of service, port, tags, weight and meta-KEY".into()),
            },
        }
        .map_err(|cause| Unusable::new(key, cause))?;
    }
    let names = match names {
        Some(names) => names,
        None if annotated => {
            return Err(Unusable::new(SERVICE, "is missing, but other annotations of ours are set"));
        }
        None => return Ok(request),
    };
    if ports.is_empty() {
        let first =
            pod.ports.first().ok_or_else(|| Unusable::new(PORT, "is needed: the pod declares no port"))?;
        ports.push(first.1);
    }
    if ports.len() != 1 && ports.len() != names.len() {
        return Err(Unusable::new(
            PORT,
            format!("has {} ports for {} service names", ports.len(), names.len()),
        ));
    }
    request.services = names.into_iter().zip(ports.into_iter().cycle()).collect();
    Ok(request)
}

fn service_names(value: &str) -> Result<Vec<String>, String> {
    let names: Vec<_> = items(value).map(str::to_owned).collect();
    if names.is_empty() || names.len() > MAX_SERVICES {
        return Err(format!("must have 1 to {MAX_SERVICES} names, and has {}", names.len()));
    }
    let mut seen = BTreeSet::new();
    for name in &names {
        let usable = name.len() <= MAX_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !usable {
            return Err(format!(
                "{} is not up to {MAX_NAME} letters, digits, '-', '_' and '.'",
                quoted(name)
            ));
        }
        // The catalog ignores case, so these would be one entry.
        if !seen.insert(name.to_ascii_lowercase()) {
            return Err(format!("has {} twice", quoted(name)));
        }
    }
    Ok(names)
}

fn port(text: &str, pod: &Pod) -> Result<u16, String> {
    if text.trim_start_matches(['-', '+']).chars().all(|c| c.is_ascii_digit()) {
        return text
            .parse()
            .ok()
            .filter(|n| *n > 0)
            .ok_or_else(|| format!("{} is not from 1 to 65535", quoted(text)));
    }
    let named = || pod.ports.iter().filter(|(name, _)| !name.is_empty());
    named().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, number)| *number).ok_or_else(|| {
        format!(
            "the pod has no port named {} (it has [{}])",
            quoted(text),
            some_of(named().map(|(name, _)| name))
        )
    })
}

fn tags(value: &str) -> Result<Vec<String>, String> {
    if value.contains(|c: char| c.is_control() && !c.is_whitespace()) {
        return Err("has a control character".into());
    }
    let tags: Vec<_> = items(&value.replace("\\,", "\0")).map(|tag| tag.replace('\0', ",")).collect();
    if tags.len() > MAX_TAGS { Err(format!("has more than {MAX_TAGS} tags")) } else { Ok(tags) }
}

fn weight(value: &str) -> Result<Option<u16>, String> {
    match value.trim_end_matches(',') {
        "" => Ok(None),
        text => match text.parse() {
            Ok(weight @ 1..) => Ok(Some(weight)),
            _ => Err(format!("{} is not a whole number from 1 to 65535", quoted(value))),
        },
    }
}

fn add_meta(meta: &mut Meta, name: &str, value: &str) -> Result<(), String> {
    let room = MAX_META - OWN_META.len();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        Err("Consul takes only letters, digits, '-' and '_' in a meta key".into())
    } else if name.starts_with("consul-") {
        Err("Consul reserves meta keys that begin with \"consul-\"".into())
    } else if OWN_META.contains(&name) {
        Err("that meta key is set by consul-tender".into())
    } else if name == "k8s-namespace" {
        Err("that meta key would keep consul-k8s from starting the pod's proxy".into())
    } else if value.len() > MAX_META_VALUE {
        Err(format!("Consul takes at most {MAX_META_VALUE} bytes in a meta value"))
    } else if meta.len() == room {
        Err(format!("is more than the {room} meta keys that a service has room for"))
    } else {
        meta.insert(name.into(), value.into());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ask(annotations: &[(&str, &str)]) -> Result<Request, Unusable> {
        let annotations =
            annotations.iter().map(|(key, value)| (format!("{PREFIX}{key}"), value.to_string()));
        let ports = vec![("http".into(), 8080), ("admin".into(), 9090)];
        read(&Pod { annotations: annotations.collect(), ports, ..Pod::default() })
    }

    #[test]
    fn the_first_declared_port_is_the_default() {
        assert_eq!(ask(&[("service", "a,b")]).unwrap().services, [("a".into(), 8080), ("b".into(), 8080)]);
        assert_eq!(ask(&[]).unwrap().services, []);
    }

    #[test]
    fn what_people_type_gives_the_clean_result() {
        let clean = ask(&[
            ("service", "a,b"),
            ("port", "9090,80"),
            ("tags", r"x,y\,z"),
            ("weight", "3"),
            ("meta-k", "v"),
        ]);
        let typed = ask(&[
            ("service", " a,\n b, \n"),
            ("port", "Admin , 80,"),
            ("tags", "x\r\n, y\\,z ,\n"),
            ("weight", " 3\n"),
            ("meta-k", "v\n"),
        ]);
        assert_eq!(clean.as_ref().unwrap().tags, ["x", "y,z"]);
        assert_eq!(typed, clean);
    }

    #[test]
    fn an_unusable_annotation_names_its_key_and_cause() {
        let (long, many) = ("x".repeat(5000), (0..17).map(|n| format!("s{n},")).collect::<String>());
        for (key, value, cause) in [
            ("port", "grpc", "no port named \"grpc\" (it has [http, admin])"),
            ("port", "70000", "not from 1 to 65535"),
            ("port", "0", "not from 1 to 65535"),
            ("port", "1,2", "2 ports for 1 service names"),
            ("service", " ,", "must have 1 to 16 names"),
            ("service", &many, "must have 1 to 16 names"),
            ("service", "a b", "letters, digits"),
            ("service", "web,WEB", "twice"),
            ("prot", "80", "is not one of"),
            ("weight", "0", "from 1 to 65535"),
            ("meta-a.b", "v", "only letters"),
            ("meta-consul-x", "v", "reserves"),
            ("meta-pod-uid", "v", "set by consul-tender"),
            ("meta-k", &"x".repeat(513), "at most 512 bytes"),
            ("tags", &long, "longer than 4096 bytes"),
        ] {
            let error = ask(&[("service", "web"), (key, value)]).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{PREFIX}{key}: ")) && error.contains(cause), "{error}");
        }
        assert!(ask(&[("port", "80")]).unwrap_err().to_string().starts_with(SERVICE));
    }

    proptest! {
        #[test]
        fn any_text_gives_a_request_or_an_inert_error(key in "service|port|tags|weight|meta-.{0,3}", value in "(?s).{0,30}") {
            if let Err(error) = ask(&[("service", "web"), (&key, &value)]) {
                prop_assert!(!error.to_string().contains(char::is_control));
            }
        }
    }
}
