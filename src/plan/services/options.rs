//! What an annotation may say of one service, whether it is on a pod or on a Kubernetes Service. Pure.

use std::time::Duration;

use crate::model::Denial;
use crate::model::consul::{Meta, meta_key};
use crate::model::kubernetes::Pod;
use crate::util::clock::secs;
use crate::util::parse;
use crate::util::text::{excerpt, quoted, some_of};

pub const PREFIX: &str = "consul-tender/";
pub const CHECK: &str = "consul-tender/check";
pub const ADDRESS: &str = "consul-tender/address";

const MAX_VALUE: usize = 4096;
const MAX_NAME: usize = 128;
const MAX_TAGS: usize = 64;
// Consul's limits on meta.
pub const MAX_META: usize = 64;
pub const MAX_META_VALUE: usize = 512;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct Unusable {
    key: String,
    cause: String,
    /// The operator's next step, if that is not to correct the annotation.
    pub hint: Option<&'static str>,
}

impl Unusable {
    pub fn new(key: &str, cause: impl Into<String>) -> Self {
        Self { key: excerpt(key, 100), cause: cause.into(), hint: None }
    }

    pub fn denied(key: &str, denial: &Denial) -> Self {
        Self { hint: denial.hint(), ..Self::new(key, denial.to_string()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub tags: Vec<String>,
    pub meta: Meta,
    pub weight: Option<u16>,
    pub check: Option<Probe>,
    pub check_interval: Option<Duration>,
    /// It is reached at the node's address, through a `hostPort`.
    pub on_node: bool,
}

/// A check that the agent runs. It has no host: that is always the pod's own.
#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub scheme: &'static str,
    /// A number or a name. Empty for the service's own.
    pub port: String,
    pub path: String,
}

impl Options {
    /// Takes one of the annotations that pods and Services share. `None` if it is another.
    pub fn set(&mut self, setting: &str, value: &str) -> Option<Result<(), String>> {
        Some(match setting {
            "check" => probe(value).map(|parsed| self.check = parsed),
            "check-interval" => interval(value).map(|parsed| self.check_interval = parsed),
            "address" => address(value).map(|on_node| self.on_node = on_node),
            _ => return None,
        })
    }

    /// Leaves room for the keys in `own`, which are set later.
    pub fn add_meta(&mut self, name: &str, value: &str, own: &[&str]) -> Result<(), String> {
        let room = MAX_META - own.len();
        meta_key(name)?;
        if own.contains(&name) {
            Err("that meta key is set by consul-tender".into())
        } else if name == "k8s-namespace" {
            Err("that meta key could keep consul-k8s from starting a pod's proxy".into())
        } else if value.len() > MAX_META_VALUE {
            Err(format!("Consul takes at most {MAX_META_VALUE} bytes in a meta value"))
        } else if self.meta.len() >= room && !self.meta.contains_key(name) {
            Err(format!("is more than the {room} meta keys that a service has room for"))
        } else {
            self.meta.insert(name.into(), value.into());
            Ok(())
        }
    }
}

pub fn within_limit(value: &str) -> Result<&str, String> {
    if value.len() > MAX_VALUE { Err(format!("is longer than {MAX_VALUE} bytes")) } else { Ok(value) }
}

pub fn service_name(name: &str) -> Result<String, String> {
    let usable = name.len() <= MAX_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let refusal = || format!("{} is not up to {MAX_NAME} letters, digits, '-', '_' and '.'", quoted(name));
    usable.then(|| name.into()).ok_or_else(refusal)
}

pub fn checked_tags(tags: Vec<String>) -> Result<Vec<String>, String> {
    if tags.iter().any(|tag| tag.contains(|c: char| c.is_control() && !c.is_whitespace())) {
        Err("has a control character".into())
    } else if tags.len() > MAX_TAGS {
        Err(format!("has more than {MAX_TAGS} tags"))
    } else {
        Ok(tags)
    }
}

/// A number, or the name of one of the pod's ports.
pub fn port(text: &str, pod: &Pod) -> Result<u16, String> {
    if text.trim_start_matches(['-', '+']).chars().all(|c| c.is_ascii_digit()) {
        return parse::port(text).map_err(|_| format!("{} is not from 1 to 65535", quoted(text)));
    }
    let found = pod.ports.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found
        .map(|(_, number)| *number)
        .ok_or_else(|| no_port("pod", text, pod.ports.iter().map(|(name, _)| &**name)))
}

pub fn no_port<'a>(owner: &str, wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    match some_of(names.filter(|name| !name.is_empty())) {
        names if names.is_empty() => {
            format!("the {owner} has no port named {}, nor any with a name", quoted(wanted))
        }
        names => format!("the {owner} has no port named {} (it has [{names}])", quoted(wanted)),
    }
}

/// `tcp`, `tcp:9090`, `/healthz`, `http:admin/healthz` or `https://:8443/healthz`.
fn probe(text: &str) -> Result<Option<Probe>, String> {
    // As a URL it has an empty host. Any later `://` belongs to the path.
    let short = match text.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') && rest.starts_with([':', '/']) => {
            [scheme, rest].concat()
        }
        _ => text.into(),
    };
    let (head, path) = short.find('/').and_then(|at| short.split_at_checked(at)).unwrap_or((&short, ""));
    let (scheme, port) = head.split_once(':').unwrap_or((head, ""));
    let scheme = match scheme.trim().to_ascii_lowercase().as_str() {
        "" | "none" if path.is_empty() && port.is_empty() => return Ok(None),
        _ if path.starts_with("//") || !path.chars().all(|c| c.is_ascii_graphic()) => None,
        "tcp" if path.is_empty() => Some("tcp"),
        "http" | "" => Some("http"),
        "https" => Some("https"),
        _ => None,
    };
    let refusal =
        || format!("{} is not tcp[:PORT], http[:PORT]/PATH or https[:PORT]/PATH, with no host", quoted(text));
    Ok(Some(Probe { scheme: scheme.ok_or_else(refusal)?, port: port.trim().into(), path: path.into() }))
}

/// Consul runs no check more often than once a second.
fn interval(text: &str) -> Result<Option<Duration>, String> {
    match parse::duration(text) {
        _ if text.is_empty() => Ok(None),
        Ok(interval) if (secs(1)..=secs(60)).contains(&interval) => Ok(Some(interval)),
        _ => Err(format!("{} is not a duration of 1s to 1m", quoted(text))),
    }
}

fn address(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "node" | "host" => Ok(true),
        "pod" | "" => Ok(false),
        _ => Err(format!("{} is neither pod nor node", quoted(text))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_has_a_scheme_a_port_and_a_path_but_never_a_host() {
        for (text, clean) in [
            ("TCP", "tcp  "),
            ("tcp://:admin", "tcp admin "),
            ("/ok?full=1", "http  /ok?full=1"),
            (":81/ok", "http 81 /ok"),
            ("http:/ok", "http  /ok"),
            ("http:///ok", "http  /ok"),
            ("https://:8443/a/b", "https 8443 /a/b"),
            ("/go?to=file:///x", "http  /go?to=file:///x"),
            ("http:81/go?to=tcp://:9", "http 81 /go?to=tcp://:9"),
            ("http://:81/go?to=file:///x", "http 81 /go?to=file:///x"),
        ] {
            let Probe { scheme, port, path } = probe(text).unwrap().unwrap();
            assert_eq!(format!("{scheme} {port} {path}"), clean);
        }
        assert_eq!((probe(""), probe("none")), (Ok(None), Ok(None)));
        for text in
            ["http://example.com/ok", "//example.com", "example.com:80", "tcp/ok", "grpc", "/a b", "true"]
        {
            assert!(probe(text).unwrap_err().contains("with no host"), "{text}");
        }
    }
}
