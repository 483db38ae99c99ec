//! The settings of catalog sync that decide what a Service registers. The defaults are its chart's.

use clap::{ArgAction, ValueEnum};

use crate::model::Features;
use crate::util::parse;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum NodePortAddress {
    /// The node's external IP, or else its internal one
    #[value(alias = "externalfirst")]
    ExternalFirst,
    #[value(alias = "externalonly")]
    ExternalOnly,
    #[value(alias = "internalonly")]
    InternalOnly,
    /// Register no NodePort Service
    None,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Kubernetes Services")]
pub struct ServiceSettings {
    /// The chart's syncCatalog.consulPrefix
    #[arg(long = "services-prefix", env = "TENDER_SERVICES_PREFIX", value_name = "TEXT", value_parser = prefix)]
    #[arg(default_value = "", hide_default_value = true)]
    prefix: String,

    /// The chart's syncCatalog.addK8SNamespaceSuffix
    #[arg(long = "services-namespace-suffix", env = "TENDER_SERVICES_NAMESPACE_SUFFIX")]
    #[arg(value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true")]
    namespace_suffix: bool,

    /// The chart's syncCatalog.k8sTag
    #[arg(long = "services-tag", env = "TENDER_SERVICES_TAG", value_name = "TAG", value_parser = tag)]
    #[arg(default_value = "k8s")]
    pub tag: String,

    /// The chart's syncCatalog.k8sAllowNamespaces
    #[arg(
        id = "services_allow",
        long = "services-allow-namespaces",
        env = "TENDER_SERVICES_ALLOW_NAMESPACES"
    )]
    #[arg(value_name = "NAME,...", value_parser = parse::list(parse::namespace_or_all), default_value = "*")]
    allow_namespaces: Vec<parse::List<String>>,

    /// The chart's syncCatalog.k8sDenyNamespaces. A lone comma denies none
    #[arg(id = "services_deny", long = "services-deny-namespaces", env = "TENDER_SERVICES_DENY_NAMESPACES")]
    #[arg(value_name = "NAME,...", value_parser = parse::list(parse::namespace_or_all))]
    #[arg(default_value = "kube-system,kube-public")]
    deny_namespaces: Vec<parse::List<String>>,

    /// The chart's syncCatalog.syncClusterIPServices
    #[arg(long = "services-cluster-ip", env = "TENDER_SERVICES_CLUSTER_IP")]
    #[arg(value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "true", default_missing_value = "true")]
    pub cluster_ip: bool,

    /// The chart's syncCatalog.nodePortSyncType
    #[arg(long = "services-node-port", env = "TENDER_SERVICES_NODE_PORT", value_name = "ADDRESS")]
    #[arg(value_parser = parse::choice::<NodePortAddress>(), default_value = "external-first")]
    pub node_port: NodePortAddress,

    /// The chart's syncCatalog.syncLoadBalancerEndpoints: register the pods of LoadBalancer Services
    #[arg(long = "services-load-balancer", env = "TENDER_SERVICES_LOAD_BALANCER")]
    #[arg(value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub load_balancer: bool,

    /// Whether a Service with no `service-sync` annotation is taken.
    #[arg(skip)]
    pub by_default: bool,
}

fn prefix(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Ok(String::new()) } else { parse::word(text) }
}

fn tag(text: &str) -> Result<String, String> {
    let usable = (1..=256).contains(&text.trim().len()) && !text.trim().contains(char::is_control);
    usable.then(|| text.trim().into()).ok_or_else(|| "expected a tag of 1 to 256 bytes".into())
}

impl ServiceSettings {
    pub fn with(&self, features: &Features) -> Self {
        Self { by_default: features.services_default, ..self.clone() }
    }

    pub fn covers(&self, namespace: &str) -> bool {
        parse::lists_cover(&self.allow_namespaces, &self.deny_namespaces, namespace)
    }

    /// Of a Service with no `service-name` annotation.
    pub fn name(&self, namespace: &str, service: &str) -> String {
        let suffix = if self.namespace_suffix { format!("-{namespace}") } else { String::new() };
        format!("{}{service}{suffix}", self.prefix)
    }

    /// All that can keep a Service of a covered namespace out, or change its name, as one word for the journal.
    pub fn note(&self) -> String {
        let Self { prefix, namespace_suffix, cluster_ip, node_port, by_default, load_balancer, .. } = self;
        let node_port = node_port.to_possible_value().unwrap_or_default();
        format!(
            "{prefix},{namespace_suffix},{cluster_ip},{},{by_default},{load_balancer}",
            node_port.get_name()
        )
    }

    /// The settings of the sidecar that wrote that word.
    pub fn as_noted(&self, note: &str) -> Option<Self> {
        let mut words = note.split(',');
        Some(Self {
            prefix: words.next()?.into(),
            namespace_suffix: words.next()?.parse().ok()?,
            cluster_ip: words.next()?.parse().ok()?,
            node_port: parse::keyword(words.next()?).ok()?,
            by_default: words.next()?.parse().ok()?,
            load_balancer: words.next() == Some("true"),
            ..self.clone()
        })
    }
}
