//! Finds the sidecar in the manifests that are about to be applied.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::Path;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use crate::model::Rules;
use crate::model::kubernetes::CONTAINER_NAME;
use crate::util::parse;
use crate::util::text::some_of;

/// Several times HashiCorp's whole chart, with its resource types.
const MAX_MANIFESTS: u64 = 16 << 20;

pub struct Manifests {
    /// The client DaemonSet's.
    pub name: String,
    pub namespace: Option<String>,
    pub selector: String,
    /// The spec of its pods.
    pub pod: Value,
    pub sidecar: Value,
    /// What `--allow-file` will hold.
    pub rules: Option<Rules>,
}

pub fn list<'a>(object: &'a Value, field: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object.get(field).and_then(Value::as_array).into_iter().flatten()
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub fn named<'a>(object: &'a Value, field: &str, name: &str) -> Option<&'a Value> {
    list(object, field).find(|item| text(item, "/name") == name)
}

impl Manifests {
    pub fn read(path: &Path) -> Result<Self, String> {
        let input: Box<dyn Read> = match (path.to_str(), std::io::stdin()) {
            (Some("-"), stdin) if stdin.is_terminal() => {
                return Err(
                    "give the manifests with the sidecar on standard input, or with --filename".into()
                );
            }
            (Some("-"), stdin) => Box::new(stdin),
            _ => {
                Box::new(File::open(path).map_err(|error| format!("--filename {}: {error}", path.display()))?)
            }
        };
        match std::io::read_to_string(input.take(MAX_MANIFESTS + 1)) {
            Ok(yaml) if yaml.len() as u64 > MAX_MANIFESTS => {
                Err(format!("the manifests are over {} MiB", MAX_MANIFESTS >> 20))
            }
            Ok(yaml) => Self::parse(&yaml),
            Err(error) => Err(format!("cannot read the manifests: {error}")),
        }
    }

    pub fn parse(yaml: &str) -> Result<Self, String> {
        // As in Helm and kubectl. HashiCorp's older charts can render a key twice.
        let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, budget: None };
        // The library's own message quotes the input, which may hold Secrets.
        let documents: Vec<Value> =
            serde_saphyr::from_multiple_with_options(yaml, options).map_err(|error| {
                let place =
                    error.location().map(|at| format!(": see line {}", at.line())).unwrap_or_default();
                format!("the manifests are not YAML{place}")
            })?;
        let objects =
            Vec::from_iter(documents.iter().flat_map(|document| list(document, "items").chain([document])));
        let clients =
            objects.iter().filter(|object| text(object, "/kind") == "DaemonSet").filter_map(|set| {
                let pod = set.pointer("/spec/template/spec")?;
                Some((*set, pod, named(pod, "containers", CONTAINER_NAME)?))
            });
        let (set, pod, sidecar) = match Vec::from_iter(clients).as_slice() {
            [] => {
                return Err(format!(
                    "the manifests have no DaemonSet with a container named {CONTAINER_NAME}"
                ));
            }
            [one] => *one,
            all => {
                let names = some_of(all.iter().map(|(set, ..)| text(set, "/metadata/name")));
                return Err(format!(
                    "the manifests have several DaemonSets with the sidecar; give one: {names}"
                ));
            }
        };
        let labels =
            set.pointer("/spec/selector/matchLabels").and_then(Value::as_object).into_iter().flatten();
        Ok(Self {
            name: text(set, "/metadata/name").into(),
            namespace: parse::name(text(set, "/metadata/namespace")).ok(),
            selector: Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value, ""))))
                .join(","),
            rules: setting(sidecar, "allow-file")
                .map(|path| rules(Path::new(path), pod, sidecar, &objects))
                .transpose()?,
            pod: pod.clone(),
            sidecar: sidecar.clone(),
        })
    }
}

/// The value of one of the sidecar's flags, or else of its variable.
pub fn setting<'a>(sidecar: &'a Value, name: &str) -> Option<&'a str> {
    let (flag, args) = (format!("--{name}"), Vec::from_iter(list(sidecar, "args").filter_map(Value::as_str)));
    let value = |(at, arg): (usize, &&'a str)| match arg.strip_prefix(&flag)? {
        "" => args.get(at + 1).copied(),
        rest => rest.strip_prefix('='),
    };
    let variable = format!("TENDER_{}", name.replace('-', "_").to_uppercase());
    args.iter()
        .enumerate()
        .rev()
        .find_map(value)
        .or_else(|| named(sidecar, "env", &variable)?.get("value")?.as_str())
}

/// A running pod cannot get another volume, so the rules are taken from the ConfigMap that the next pod will mount.
fn rules(path: &Path, pod: &Value, sidecar: &Value, objects: &[&Value]) -> Result<Rules, String> {
    let content = || {
        let mount = list(sidecar, "volumeMounts")
            .find(|it| Some(Path::new(text(it, "/mountPath"))) == path.parent())?;
        let name = text(named(pod, "volumes", text(mount, "/name"))?, "/configMap/name");
        let map = objects
            .iter()
            .find(|it| text(it, "/kind") == "ConfigMap" && text(it, "/metadata/name") == name)?;
        map.get("data")?.get(path.file_name()?.to_str()?)?.as_str()
    };
    let rules =
        content().ok_or("the manifests have no ConfigMap with that file".into()).and_then(Rules::of_file);
    rules.map_err(|cause| format!("--allow-file {}: {cause}", path.display()))
}
