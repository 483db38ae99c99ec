//! What the next client pod on this node will be, and so whether the agent may stay. Pure.

use std::path::Path;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Toleration};

use crate::model::LeaveMode;
use crate::model::kubernetes::{DaemonSet, Node, PodSpec, Taint};
use crate::util::text::quoted;

/// How Kubernetes, the autoscalers and the clouds mark a node that is about to go. Each is a prefix.
const REMOVAL_TAINTS: &[&str] = &[
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/shutdown",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Successor {
    /// None comes, or the Node cannot be read. The text says why.
    Absent(String),
    /// The Node stays, and no DaemonSet says more. The text says why.
    Unknown(String),
    Comes {
        has_sidecar: bool,
        keeps_address: bool,
        /// Its sidecar has no flag that could give the node another ID than ours does.
        keeps_id: bool,
        /// One of its images is not one of ours.
        needs_pull: bool,
        /// It mounts the same directories of the node, as the same user. Without a sidecar: it mounts one of
        /// them, or a folder in one.
        shares_disk: bool,
    },
}

/// What is known when the client pod ends. Each error says why not.
pub struct Facts<'a> {
    pub node_name: &'a str,
    pub node: Result<Node, String>,
    /// Our own pod, and its DaemonSet unless that is gone.
    pub clients: Result<(&'a PodSpec, Option<DaemonSet>), String>,
    /// The agent's gossip port, if it advertises the node's IP.
    pub port_on_node: Option<u16>,
}

impl Successor {
    pub fn of(Facts { node_name, node, clients, port_on_node }: Facts) -> Self {
        let node = match node.and_then(|node| node_stays(&node).map(|()| node)) {
            Ok(node) => node,
            Err(why) => return Self::Absent(why),
        };
        let (own, next) = match clients {
            Ok((own, Some(set))) if set.metadata.deletion_timestamp.is_none() => {
                (own, set.spec.template.spec)
            }
            Ok(_) => return Self::Absent("the DaemonSet is deleted".into()),
            Err(why) => return Self::Unknown(why),
        };
        if !selects(&next, node_name, &node) {
            return Self::Absent("the DaemonSet no longer selects this node".into());
        }
        let mut ports = next.containers.iter().flat_map(|container| &container.ports);
        let has_sidecar = next.sidecar().is_some();
        Self::Comes {
            has_sidecar,
            keeps_address: port_on_node
                .is_some_and(|ours| next.host_network || ports.any(|port| port.host_port == ours)),
            keeps_id: node_id_flags(&next).all(|flag| node_id_flags(own).any(|ours| ours == flag)),
            needs_pull: images(&next).any(|image| images(own).all(|ours| ours != image)),
            shares_disk: match has_sidecar {
                true => {
                    own.sidecars_user() == next.sidecars_user()
                        && own.host_paths().all(|ours| next.host_paths().any(|path| path == ours))
                }
                false => own
                    .host_paths()
                    .any(|ours| next.host_paths().any(|path| Path::new(path).starts_with(ours))),
            },
        }
    }

    /// The error says why the agent must leave. In doubt it does, as stock Consul would.
    pub fn lets_the_agent_stay(&self, mode: LeaveMode) -> Result<(), &str> {
        match self {
            Self::Absent(why) => Err(why),
            // It would have another ID, and find its name reserved for good.
            Self::Comes { has_sidecar: false, .. } => Err("the next pod has no sidecar"),
            Self::Comes { keeps_address: false, .. } => Err("the next pod has another address"),
            Self::Comes { keeps_id: false, .. } => Err("the next pod may have another node ID"),
            _ if mode == LeaveMode::WithNode => Ok(()),
            Self::Unknown(why) => Err(why),
            // Gossip would fail the node meanwhile, which ends its sessions and its services too.
            Self::Comes { needs_pull: true, .. } => Err("the next pod has an image to pull"),
            Self::Comes { .. } => Ok(()),
        }
    }

    /// Whether a stock agent will start on our files.
    pub fn is_stock_on_our_files(&self) -> bool {
        matches!(self, Self::Comes { has_sidecar: false, shares_disk: true, .. })
    }

    /// Whether the node's disk may not reach it.
    pub fn needs_the_journal(&self) -> bool {
        matches!(self, Self::Unknown(_) | Self::Comes { shares_disk: false, .. })
    }
}

/// On a node that is going, the pods go too, and no successor comes to say so.
fn node_stays(node: &Node) -> Result<(), String> {
    let taint =
        node.taints.iter().find(|taint| REMOVAL_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix)));
    match taint {
        _ if node.deleted => Err("the node is being deleted".into()),
        _ if node.cordoned => Err("the node is cordoned".into()),
        _ if !node.ready => Err("the node is not Ready".into()),
        Some(taint) => Err(format!("the node has the taint {}", quoted(&taint.key))),
        None => Ok(()),
    }
}

fn node_id_flags(spec: &PodSpec) -> impl Iterator<Item = &String> {
    let flags = spec.sidecar().into_iter().flat_map(|sidecar| &sidecar.args);
    flags.filter(|flag| flag.starts_with("--node-id") && *flag != "--node-id=reuse")
}

/// Without the registry and its path, which an admission webhook may have rewritten in our own pod.
fn images(spec: &PodSpec) -> impl Iterator<Item = &str> {
    spec.containers
        .iter()
        .chain(&spec.init_containers)
        .filter_map(|container| container.image.rsplit('/').next())
}

/// As the DaemonSet controller decides it.
fn selects(spec: &PodSpec, node_name: &str, node: &Node) -> bool {
    let matches = |term: &NodeSelectorTerm| {
        term.match_expressions.iter().flatten().all(|rule| holds(rule, node.labels.get(&rule.key)))
            && term.match_fields.iter().flatten().all(|rule| holds(rule, Some(node_name)))
    };
    // It tolerates Kubernetes' own taints by itself.
    let repels =
        |taint: &&Taint| taint.effect != "PreferNoSchedule" && !taint.key.starts_with("node.kubernetes.io/");
    spec.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && spec
            .affinity
            .node_affinity
            .required
            .as_ref()
            .is_none_or(|it| it.node_selector_terms.iter().any(matches))
        && node
            .taints
            .iter()
            .filter(repels)
            .all(|taint| spec.tolerations.iter().any(|it| tolerates(it, taint)))
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let is_listed = values.iter().any(|listed| Some(&**listed) == value);
    let numbers =
        value.and_then(|it| it.parse::<i64>().ok()).zip(values.first().and_then(|it| it.parse().ok()));
    match &*rule.operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, limit)| value > limit),
        "Lt" => numbers.is_some_and(|(value, limit)| value < limit),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let fits = |field: &Option<String>, of_taint: &str| {
        field.as_deref().is_none_or(|it| it.is_empty() || it == of_taint)
    };
    fits(&toleration.key, &taint.key)
        && fits(&toleration.effect, &taint.effect)
        && (toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == taint.value)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `node` and `next` replace fields of the Node's spec and of the next pod's.
    fn successor(node: Value, next: Value) -> Successor {
        let own = json!({"hostNetwork": true, "volumes": [{"hostPath": {"path": "/kept"}}], "containers": [
            {"name": "consul", "image": "mirror.example/consul:1"}, {"name": "consul-tender", "image": "tender:1"}]});
        let mut spec = own.clone();
        spec.as_object_mut().unwrap().extend(next.as_object().unwrap().clone());
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"labels": {"pool": "a", "size": "4"}}, "spec": node, "status": ready});
        let set = serde_json::from_value(json!({"spec": {"template": {"spec": spec}}})).unwrap();
        let (own, node) = (serde_json::from_value(own).unwrap(), serde_json::from_value(node).unwrap());
        Successor::of(Facts {
            node_name: "n",
            node: Ok(node),
            clients: Ok((&own, Some(set))),
            port_on_node: Some(8301),
        })
    }

    #[test]
    fn the_agent_stays_only_for_a_pod_that_takes_its_place_at_once() {
        let (consul, tender) =
            (json!({"image": "consul:1"}), json!({"name": "consul-tender", "image": "tender:1"}));
        let exposed = json!({"image": "consul:1", "ports": [{"hostPort": 8301}]});
        let with_flag =
            |flag| json!({"containers": [{"name": "consul-tender", "image": "tender:1", "args": [flag]}]});
        for (next, by_auto, by_with_node) in [
            (json!({}), "", ""),
            (json!({"containers": [consul, tender]}), "", ""),
            (json!({"hostNetwork": false, "containers": [exposed, tender]}), "", ""),
            (json!({"hostNetwork": false}), "another address", "another address"),
            (json!({"containers": [consul]}), "no sidecar", "no sidecar"),
            (with_flag("--node-id=reuse"), "", ""),
            (with_flag("--node-id=clear"), "another node ID", "another node ID"),
            (json!({"initContainers": [{"image": "consul:2"}]}), "image to pull", ""),
            (json!({"nodeSelector": {"pool": "b"}}), "no longer selects", "no longer selects"),
        ] {
            let successor = successor(json!({}), next.clone());
            for (mode, why) in [(LeaveMode::Auto, by_auto), (LeaveMode::WithNode, by_with_node)] {
                let said = successor.lets_the_agent_stay(mode).err().unwrap_or_default();
                assert!(said.contains(why) && said.is_empty() == why.is_empty(), "{next} {mode:?}: {said}");
            }
        }
    }

    #[test]
    fn none_comes_to_a_node_that_is_going_or_that_the_template_does_not_fit() {
        let taint =
            |key: &str, effect: &str| json!({"taints": [{"key": key, "value": "x", "effect": effect}]});
        let tolerating = |toleration| json!({"tolerations": [toleration]});
        let requiring = |key: &str, operator: &str, value: &str| {
            let terms =
                json!([{"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]}]);
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
        };
        let (any, all) = (json!({}), tolerating(json!({"operator": "Exists"})));
        for (node, next, comes) in [
            (json!({"unschedulable": true}), all.clone(), false),
            (taint("ToBeDeletedByClusterAutoscaler", "NoSchedule"), all.clone(), false),
            (taint("karpenter.sh/disrupted", "NoSchedule"), all.clone(), false),
            (taint("aws-node-termination-handler/spot-itn", "NoSchedule"), all.clone(), false),
            (taint("gpu", "NoSchedule"), all, true),
            (taint("gpu", "NoSchedule"), any.clone(), false),
            (taint("gpu", "PreferNoSchedule"), any.clone(), true),
            (taint("node.kubernetes.io/disk-pressure", "NoSchedule"), any.clone(), true),
            (taint("gpu", "NoExecute"), tolerating(json!({"key": "gpu", "value": "x"})), true),
            (taint("gpu", "NoExecute"), tolerating(json!({"key": "gpu", "value": "y"})), false),
            (any.clone(), requiring("pool", "In", "a"), true),
            (any.clone(), requiring("pool", "NotIn", "a"), false),
            (any.clone(), requiring("zone", "NotIn", "a"), true),
            (any.clone(), requiring("size", "Gt", "3"), true),
            (any.clone(), requiring("size", "Lt", "3"), false),
        ] {
            let successor = successor(node.clone(), next.clone());
            assert_eq!(matches!(successor, Successor::Comes { .. }), comes, "{node} {next}");
        }
    }

    #[test]
    fn another_directory_or_user_needs_the_journal() {
        let needs = |next| successor(json!({}), next).needs_the_journal();
        assert!(!needs(json!({})));
        assert!(
            needs(json!({"volumes": []})) && needs(json!({"volumes": [{"hostPath": {"path": "/other"}}]}))
        );
        assert!(needs(json!({"securityContext": {"runAsUser": 7}})));
    }
}
