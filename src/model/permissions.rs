//! The one table of what each feature needs of Kubernetes and Consul. `policy` prints it, and the chart
//! and the docs are tested against it.

use std::path::PathBuf;

use clap::{ArgAction, ValueEnum};

use super::label::Label;
use crate::util::parse;

// The flags of `run` that decide its permissions. Not a doc comment, which clap would show as help.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Features {
    /// Write nothing to Consul, report what would be done, and always be Ready
    #[arg(long, env = "TENDER_OBSERVE", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub observe: bool,

    /// Keep the agent's registrations in this directory of the node, which its container mounts at the same path
    #[arg(long, env = "TENDER_REGISTRATIONS_DIR", value_name = "DIR", value_parser = parse::path)]
    pub registrations_dir: Option<PathBuf>,

    /// Where the node's disk does not have them, carry registrations to the next pod in a Secret in this namespace
    #[arg(long, env = "TENDER_JOURNAL_NAMESPACE", value_name = "NAME", value_parser = parse::name)]
    pub journal_namespace: Option<String>,

    /// Register the pods that agent-based consul-k8s has injected, as its endpoints controller would
    #[arg(long, env = "TENDER_MESH", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub mesh: bool,

    /// Register this node's pods of each Service that has consul.hashicorp.com/service-sync, as catalog sync would
    #[arg(long, env = "TENDER_SERVICES", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    services: bool,

    /// The same for each Service that does not opt out. Implies --services
    #[arg(long, env = "TENDER_SERVICES_DEFAULT", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub services_default: bool,

    /// Copy these labels of the Node to the meta of annotated pods and of Services' pods, such as topology.kubernetes.io/zone
    #[arg(long, env = "TENDER_NODE_LABELS", value_name = "[KEY=]LABEL,...", value_parser = parse::list(Label::parse))]
    pub node_labels: Vec<parse::List<Label>>,

    /// Keep this node's services in the catalog while its client pod is replaced [default: true, if they outlive it]
    #[arg(long, env = "TENDER_BRIDGE", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    pub bridge: Option<bool>,

    /// When to make an agent leave that does not by itself
    #[arg(long, env = "TENDER_LEAVE", value_name = "MODE", value_parser = parse::choice::<LeaveMode>())]
    #[arg(default_value = "auto")]
    pub leave: LeaveMode,

    /// Keep the Node's condition ConsulReady, with the reason and the next step
    #[arg(long, env = "TENDER_NODE_CONDITION", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub node_condition: bool,

    /// Remove the Node's taint consul-tender/not-ready once this node is Ready
    #[arg(long, env = "TENDER_STARTUP_TAINT", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub startup_taint: bool,

    /// Open a pod's readiness gate consul-tender/registered once its services pass in the catalog
    #[arg(long, env = "TENDER_READINESS_GATE", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub readiness_gate: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum LeaveMode {
    /// When this pod is being deleted, unless the next one can take its place at once
    #[default]
    Auto,
    /// On every SIGTERM
    Always,
    /// Never, and do not wait for the agent's own leave
    Never,
    /// As auto, but also stay for a next pod that is slow to start. The agent must keep its address
    WithNode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    Always,
    /// Everything but `--observe`.
    Writing,
    Journal,
    /// A journal that the node's disk takes over from.
    JournalAndDisk,
    ReadingTheDaemonSet,
    ReadingTheNode,
    MeshOrServices,
    /// Always asked for, and never needed.
    Events,
    Mesh,
    NodeCondition,
    StartupTaint,
    ReadinessGate,
}

impl Features {
    /// Whether the next agent gets this one's registrations.
    pub fn keeps_registrations(&self) -> bool {
        self.registrations_dir.is_some() || self.journal_namespace.is_some()
    }

    /// Whether flags ask that the catalog keep this node's services between two client pods.
    pub fn asks_for_handover(&self) -> bool {
        (self.bridge == Some(true) || self.leave == LeaveMode::WithNode) && !self.observe
    }

    pub fn has_services(&self) -> bool {
        self.services || self.services_default
    }

    /// Whether a registration may have the Node's address or labels in it.
    pub fn registers_node_facts(&self) -> bool {
        self.has_services() || parse::all(&self.node_labels).next().is_some()
    }

    pub fn has(&self, feature: Feature) -> bool {
        match feature {
            Feature::Always | Feature::Events => true,
            Feature::Writing => !self.observe,
            Feature::Journal => self.journal_namespace.is_some(),
            Feature::JournalAndDisk => self.journal_namespace.is_some() && self.registrations_dir.is_some(),
            Feature::ReadingTheDaemonSet => self.keeps_registrations() || self.leave == LeaveMode::WithNode,
            Feature::ReadingTheNode => {
                self.keeps_registrations()
                    || self.asks_for_handover()
                    || self.registers_node_facts()
                    || self.node_condition
                    || self.startup_taint
            }
            Feature::MeshOrServices => self.mesh || self.has_services(),
            Feature::Mesh => self.mesh,
            Feature::NodeCondition => self.node_condition,
            Feature::StartupTaint => self.startup_taint,
            Feature::ReadinessGate => self.readiness_gate,
        }
    }

    pub fn kubernetes(&self) -> impl Iterator<Item = &'static KubernetesRule> {
        KUBERNETES.iter().filter(|rule| self.has(rule.feature))
    }

    pub fn consul(&self) -> impl Iterator<Item = &'static ConsulRule> {
        CONSUL.iter().filter(|rule| self.has(rule.feature))
    }
}

/// Where a Kubernetes rule must hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Cluster,
    JournalNamespace,
}

#[derive(Debug)]
pub struct KubernetesRule {
    pub feature: Feature,
    pub scope: Scope,
    pub resource: &'static str,
    pub verbs: &'static [&'static str],
    pub why: &'static str,
}

#[rustfmt::skip]
const KUBERNETES: &[KubernetesRule] = &[
    KubernetesRule { feature: Feature::Always, scope: Scope::Cluster, resource: "pods", verbs: &["list", "watch"],
        why: "Follow this node's pods. RBAC cannot limit that to one node" },
    KubernetesRule { feature: Feature::Events, scope: Scope::Cluster, resource: "events", verbs: &["create", "patch"],
        why: "Show conditions and repairs on the pods that they concern. Optional" },
    KubernetesRule { feature: Feature::ReadingTheNode, scope: Scope::Cluster, resource: "nodes", verbs: &["get"],
        why: "Make the Node own its journal; see that it stays, when the client pod ends; read its addresses, labels, taints and condition" },
    KubernetesRule { feature: Feature::Journal, scope: Scope::JournalNamespace, resource: "secrets", verbs: &["list", "watch", "create", "update"],
        why: "Keep this node's journal" },
    KubernetesRule { feature: Feature::JournalAndDisk, scope: Scope::JournalNamespace, resource: "secrets", verbs: &["delete"],
        why: "Remove the journal once the node's disk has taken over" },
    KubernetesRule { feature: Feature::ReadingTheDaemonSet, scope: Scope::Cluster, resource: "daemonsets", verbs: &["get"],
        why: "See what the next client pod will be, when this one ends" },
    KubernetesRule { feature: Feature::MeshOrServices, scope: Scope::Cluster, resource: "services", verbs: &["list", "watch"],
        why: "Find the Services that select this node's pods" },
    KubernetesRule { feature: Feature::Mesh, scope: Scope::Cluster, resource: "namespaces", verbs: &["list", "watch"],
        why: "Read the label that turns transparent proxy on or off" },
    KubernetesRule { feature: Feature::NodeCondition, scope: Scope::Cluster, resource: "nodes/status", verbs: &["patch"],
        why: "Keep the Node's condition ConsulReady" },
    KubernetesRule { feature: Feature::StartupTaint, scope: Scope::Cluster, resource: "nodes", verbs: &["patch"],
        why: "Remove the Node's start-up taint" },
    KubernetesRule { feature: Feature::ReadinessGate, scope: Scope::Cluster, resource: "pods/status", verbs: &["patch"],
        why: "Open the readiness gates of this node's pods" },
];

/// How far a Consul rule can be narrowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Not at all: absence can be trusted only by a token that sees everything.
    Everything,
    OwnNode,
    OwnServices,
}

#[derive(Debug)]
pub struct ConsulRule {
    pub feature: Feature,
    pub resource: &'static str,
    pub access: &'static str,
    pub reach: Reach,
    pub why: &'static str,
}

#[rustfmt::skip]
const CONSUL: &[ConsulRule] = &[
    ConsulRule { feature: Feature::Always, resource: "agent", access: "read", reach: Reach::OwnNode,
        why: "Read the agent's name, ID and state" },
    ConsulRule { feature: Feature::Writing, resource: "agent", access: "write", reach: Reach::OwnNode,
        why: "Probe the agent's gossip, and make it join, reload or leave" },
    ConsulRule { feature: Feature::Always, resource: "node", access: "read", reach: Reach::Everything,
        why: "Read this node's entry; see the servers and any rival" },
    ConsulRule { feature: Feature::Writing, resource: "node", access: "write", reach: Reach::OwnNode,
        why: "Take over, restore or remove this node's entry" },
    ConsulRule { feature: Feature::Always, resource: "service", access: "read", reach: Reach::Everything,
        why: "See every service on this node" },
    ConsulRule { feature: Feature::Writing, resource: "service", access: "write", reach: Reach::OwnServices,
        why: "Register services, and mend them in the catalog" },
];
