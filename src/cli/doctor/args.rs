//! The flags of `doctor`.

use std::net::SocketAddr;

use crate::cli::output::Output;
use crate::consul::ServerApi;
use crate::disk::gate_was_reached;
use crate::model::{AllowFlags, Features};
use crate::plan::ServiceSettings;
use crate::sidecar::config::PodFlags;
use crate::util::parse;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Run it in the sidecar's container, where it needs no flags, or anywhere that reaches an agent. \
    The agent is found through Consul's own variables (CONSUL_HTTP_ADDR, CONSUL_HTTP_TOKEN, CONSUL_CACERT...), \
    and Kubernetes as kubectl finds it. Give the feature flags that you give to `run`.\n\n\
    Exit codes: 0 no check failed, 1 a check failed, 2 bad input."
)]
pub struct Args {
    #[command(flatten)]
    pub features: Features,

    /// Check this service account's Kubernetes permissions [default: the caller's]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = account)]
    pub service_account: Option<(String, String)>,

    /// The token need only register names that begin so; repeatable [default: any name]
    #[arg(long, value_name = "PREFIX,...", value_parser = parse::prefixes)]
    pub service_prefix: Vec<parse::List<String>>,

    /// The Kubernetes node, to judge its self-registered services by its pods
    #[arg(long, env = "TENDER_NODE_NAME", value_name = "NAME", value_parser = parse::name)]
    pub node_name: Option<String>,

    #[command(flatten)]
    pub pod: PodFlags,

    #[command(flatten)]
    pub allow: AllowFlags,

    /// Where the sidecar listens, if this runs in its container
    #[arg(long, env = "TENDER_LISTEN", value_name = "[IP:]PORT", value_parser = parse::listen)]
    #[arg(default_value = "8590")]
    pub listen: SocketAddr,

    #[command(flatten)]
    pub server_api: ServerApi,

    #[command(flatten)]
    pub output: Output,

    /// With --services, compare with what catalog sync has on this Consul node: its syncCatalog.consulNodeName
    #[arg(long, value_name = "NAME", value_parser = parse::word, default_value = "k8s-sync")]
    pub sync_node: String,

    #[command(flatten)]
    pub services: ServiceSettings,
}

impl Args {
    /// If not, this is before the install, or on the operator's own machine.
    pub fn is_beside_a_sidecar(&self) -> bool {
        self.pod.state_dir.as_deref().is_some_and(gate_was_reached)
    }
}

/// Also as `NAMESPACE:NAME`, and as the user name that Kubernetes shows.
fn account(text: &str) -> Result<(String, String), String> {
    let (namespace, name) = (text.trim().trim_start_matches("system:serviceaccount:").split_once(['/', ':']))
        .ok_or("expected NAMESPACE/NAME")?;
    Ok((parse::name(namespace)?, parse::name(name)?))
}
