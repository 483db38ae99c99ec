//! The settings of `consul-tender run`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, ValueEnum};

use crate::consul::ServerApi;
use crate::journal;
use crate::model::kubernetes::PodName;
use crate::model::{AllowFlags, Features, Label, LeaveMode};
use crate::plan::{Following, Hide, MeshSettings, NodeIdMode, Policy, RepairKind, ServiceSettings};
use crate::util::setting::BadSetting;
use crate::util::{logging, parse};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ReadinessMode {
    /// /readyz answers 503 while this node has a fault
    Strict,
    /// /readyz reports the same findings, and always answers 200
    Advisory,
}

// The flags that `doctor` takes too. Not a doc comment, which clap would show as help.
#[derive(Debug, clap::Args)]
pub struct PodFlags {
    /// The node's IP address. The node ID is derived from it, and an agent that advertises it need not leave
    #[arg(long, env = "TENDER_HOST_IP", value_name = "IP", value_parser = parse::ip)]
    pub host_ip: Option<IpAddr>,

    /// The agent's data directory. Without it the node ID is left to the agent
    #[arg(long, env = "TENDER_DATA_DIR", value_name = "DIR", value_parser = parse::path)]
    pub data_dir: Option<PathBuf>,

    /// A directory that lives as long as the pod, for the start gate and the sidecar's login
    #[arg(long, env = "TENDER_STATE_DIR", value_name = "DIR", value_parser = parse::path)]
    pub state_dir: Option<PathBuf>,

    /// The auth method that the sidecar logs in through. `doctor` uses that login, and makes none
    #[arg(long, env = "TENDER_LOGIN_AUTH_METHOD", value_name = "NAME", value_parser = parse::word)]
    #[arg(requires = "state_dir")]
    pub login_auth_method: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "The agent is found through Consul's own variables (CONSUL_HTTP_ADDR, \
    CONSUL_HTTP_TOKEN_FILE, CONSUL_CACERT...), and Kubernetes through KUBECONFIG or else in-cluster.")]
pub struct Config {
    /// The Kubernetes node that this pod runs on
    #[arg(long, env = "TENDER_NODE_NAME", value_name = "NAME", value_parser = parse::name)]
    pub node_name: String,

    /// This pod's name, from the downward API
    #[arg(long, env = "TENDER_POD_NAME", value_name = "NAME", value_parser = parse::name)]
    #[arg(requires = "pod_namespace")]
    pub pod_name: Option<String>,

    /// This pod's namespace
    #[arg(long, env = "TENDER_POD_NAMESPACE", value_name = "NAME", value_parser = parse::name)]
    pub pod_namespace: Option<String>,

    #[command(flatten)]
    pub pod: PodFlags,

    /// Where to serve /livez, /readyz, /status and /metrics
    #[arg(long, env = "TENDER_LISTEN", value_name = "[IP:]PORT", value_parser = parse::listen)]
    #[arg(default_value = "8590")]
    pub listen: SocketAddr,

    /// With ACLs, only a caller with the token in this file sees names and addresses there. It need not exist
    #[arg(long, env = "TENDER_HEALTH_TOKEN_FILE", value_name = "FILE", value_parser = parse::path)]
    pub health_token_file: Option<PathBuf>,

    #[command(flatten)]
    pub allow: AllowFlags,

    /// The name of this container, which `attach` has added to a running pod
    #[arg(long, env = "TENDER_ATTACHED", hide = true, requires = "state_dir")]
    pub attached: Option<String>,

    /// An attached sidecar observes while its pod runs, and still writes the bridge when that ends.
    #[arg(skip)]
    hands_over: bool,

    /// Copy these labels of a pod to its services' meta, under KEY or else under the label's last part
    #[arg(long, env = "TENDER_POD_LABELS", value_name = "[KEY=]LABEL,...", value_parser = parse::list(Label::parse))]
    pod_labels: Vec<parse::List<Label>>,

    /// Hide an application's own service when its pod terminates, and deregister it once that is gone
    #[arg(long, env = "TENDER_FOLLOW_PODS", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub follow_pods: bool,

    /// How to keep callers from a pod that should get no traffic
    #[arg(long, env = "TENDER_HIDE", value_name = "MODE", value_parser = parse::choice::<Hide>())]
    #[arg(default_value = "critical")]
    hide: Hide,

    /// Turn Ready even if these settings drop services that the node was serving
    #[arg(long, env = "TENDER_ACCEPT_LOSS", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    accept_loss: bool,

    /// Deregister what an application has left behind, once its pod is gone
    #[arg(long, env = "TENDER_PRUNE_GHOSTS", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    prune_ghosts: bool,

    /// The servers' gossip port
    #[arg(long, env = "TENDER_CONSUL_SERVERS_GOSSIP_PORT", value_name = "PORT", value_parser = parse::port)]
    #[arg(default_value = "8301")]
    consul_servers_gossip_port: u16,

    #[command(flatten)]
    pub server_api: ServerApi,

    /// The service account token to log in with
    #[arg(long, env = "TENDER_LOGIN_TOKEN_FILE", value_name = "FILE", value_parser = parse::path)]
    #[arg(default_value = "/var/run/secrets/kubernetes.io/serviceaccount/token")]
    pub login_token_file: PathBuf,

    /// The agent's own ACL token. It is only looked up, to report it when it is dead
    #[arg(long, env = "TENDER_AGENT_TOKEN_FILE", value_name = "FILE", value_parser = parse::path)]
    pub agent_token_file: Option<PathBuf>,

    /// What to do about the agent's node ID
    #[arg(long, env = "TENDER_NODE_ID", value_name = "MODE", value_parser = parse::choice::<NodeIdMode>())]
    #[arg(default_value = "reuse")]
    pub node_id: NodeIdMode,

    /// How long the agent has to begin its own leave; make it longer than its preStop hook [default: 3s]
    #[arg(long, env = "TENDER_LEAVE_AFTER", value_name = "DURATION", value_parser = parse::duration)]
    leave_after: Option<Duration>,

    /// The longest time from SIGTERM to exit
    #[arg(long, env = "TENDER_LEAVE_TIMEOUT", value_name = "DURATION", value_parser = parse::duration)]
    #[arg(default_value = "8s")]
    pub leave_timeout: Duration,

    /// Whether findings may turn the pod unready
    #[arg(long, env = "TENDER_READINESS", value_name = "MODE", value_parser = parse::choice::<ReadinessMode>())]
    #[arg(default_value = "strict")]
    pub readiness: ReadinessMode,

    /// After this time, a new pod's wait for its services is critical. With --accept-loss, the wait ends
    #[arg(long, env = "TENDER_READY_TIMEOUT", value_name = "DURATION", value_parser = parse::duration)]
    #[arg(default_value = "60s")]
    pub ready_timeout: Duration,

    /// Report but never make these repairs: takeover, restart-agent, rejoin, catalog
    #[arg(long, env = "TENDER_NO_REPAIR", value_name = "REPAIR,...", value_parser = parse::list(parse::keyword::<RepairKind>))]
    no_repair: Vec<parse::List<RepairKind>>,

    #[command(flatten)]
    pub features: Features,

    /// The form of log lines
    #[arg(long, env = "TENDER_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(value_parser = parse::choice::<logging::Format>(), default_value = "text")]
    pub log_format: logging::Format,

    /// error, warn, info or debug
    #[arg(long, env = "TENDER_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = |text: &str| text.trim().parse::<tracing::Level>())]
    pub log_level: tracing::Level,

    #[command(flatten)]
    services: ServiceSettings,

    #[command(flatten)]
    pub mesh: MeshSettings,
}

impl Config {
    /// An attached sidecar has the next pod's flags, and must leave this pod's agent as it is.
    pub fn adapted_to_its_pod(mut self) -> Self {
        if self.attached.is_some() {
            let Features { observe, registrations_dir, journal_namespace, leave, .. } = &mut self.features;
            self.hands_over = !std::mem::replace(observe, true);
            registrations_dir.take_if(|kept| !self.hands_over || self.pod.data_dir.as_ref() != Some(kept));
            journal_namespace.take_if(|_| !self.hands_over);
            *leave = if *leave == LeaveMode::Never { *leave } else { LeaveMode::Auto };
            (self.node_id, self.leave_after, self.allow.allow_file) = (NodeIdMode::Off, None, None);
            self.prune_ghosts = false;
        }
        self
    }

    fn never_writes(&self) -> bool {
        self.features.observe && !self.hands_over
    }

    /// Checks what no single flag's parser can.
    pub fn validate(&self) -> Result<(), BadSetting> {
        if self.pod.data_dir.is_some() && self.node_id == NodeIdMode::Reuse && self.pod.host_ip.is_none() {
            let cause = "is needed to derive the node ID (set it from status.hostIP, or pass --node-id off)";
            return Err(BadSetting::new("--host-ip", cause));
        }
        if self.features.keeps_registrations() && self.pod.data_dir.is_none() {
            let cause =
                "is needed with --registrations-dir and --journal-namespace, which keep what is in it";
            return Err(BadSetting::new("--data-dir", cause));
        }
        if self.features.registrations_dir.is_some() && self.pod.state_dir.is_none() {
            return Err(BadSetting::new(
                "--state-dir",
                "is needed with --registrations-dir, for the start gate",
            ));
        }
        if self.prune_ghosts && !self.features.keeps_registrations() {
            let cause =
                "needs --registrations-dir or --journal-namespace, with which a service is tied to its pod";
            return Err(BadSetting::new("--prune-ghosts", cause));
        }
        if self.leave_after.is_some_and(|after| after >= self.leave_timeout) {
            let cause = format!("must be shorter than --leave-timeout, which is {:?}", self.leave_timeout);
            return Err(BadSetting::new("--leave-after", cause));
        }
        let with_node = self.features.leave == LeaveMode::WithNode && !self.features.observe;
        if with_node && (self.node_id == NodeIdMode::Clear || self.pod.host_ip.is_none()) {
            let cause =
                "needs --host-ip and a node ID that is kept, since the next agent must be the same node";
            return Err(BadSetting::new("--leave with-node", cause));
        }
        match self.lack_for_handover().filter(|_| self.features.asks_for_handover()) {
            Some(cause) => {
                Err(BadSetting::new(if with_node { "--leave with-node" } else { "--bridge" }, cause))
            }
            None => Ok(()),
        }
    }

    fn lack_for_handover(&self) -> Option<&'static str> {
        let needs = [
            (self.pod_name.is_some(), "needs --pod-name, to know that this pod is being replaced"),
            (
                self.pod.data_dir.is_some() && self.pod.state_dir.is_some(),
                "needs --data-dir and --state-dir, to hand the next agent its services",
            ),
            (
                self.features.leave != LeaveMode::Never,
                "is written during the leave, which --leave never does not wait for",
            ),
        ];
        needs.into_iter().find(|(holds, _)| !holds).map(|(_, cause)| cause)
    }

    pub fn bridges(&self) -> bool {
        let by_default = self.features.keeps_registrations() && self.lack_for_handover().is_none();
        self.features.bridge.unwrap_or(by_default) && !self.never_writes()
    }

    /// `None` if nothing needs the agent's files.
    pub fn journal(&self) -> Option<journal::Settings<'_>> {
        let Features { registrations_dir, journal_namespace, .. } = &self.features;
        let is_needed = self.features.keeps_registrations()
            || self.features.asks_for_handover()
            || self.attached.is_some();
        Some(journal::Settings {
            node_name: &self.node_name,
            data_dir: self.pod.data_dir.as_deref().filter(|_| is_needed)?,
            // The agent would load what is there, and an observer changes nothing in Consul.
            registrations_dir: registrations_dir.as_deref().filter(|_| !self.never_writes()),
            journal_namespace: journal_namespace.as_deref(),
        })
    }

    pub fn create_directories(&self) -> Result<(), BadSetting> {
        for (setting, directory) in [("--data-dir", &self.pod.data_dir), ("--state-dir", &self.pod.state_dir)]
        {
            if let Some(directory) = directory {
                std::fs::create_dir_all(directory).map_err(|error| {
                    BadSetting::new(setting, format!("{} is not a directory: {error}", directory.display()))
                })?;
            }
        }
        Ok(())
    }

    pub fn own_pod(&self) -> Option<PodName> {
        Some(PodName { namespace: self.pod_namespace.clone()?, name: self.pod_name.clone()? })
    }

    /// The mode in force: with no pod to ask about, `auto` cannot tell, and means `always`.
    pub fn leave_mode(&self) -> LeaveMode {
        match self.features.leave {
            _ if self.never_writes() => LeaveMode::Never,
            LeaveMode::Auto if self.pod_name.is_none() => LeaveMode::Always,
            mode => mode,
        }
    }

    pub fn leave_summary(&self) -> &'static str {
        match self.leave_mode() {
            LeaveMode::Always if self.features.leave == LeaveMode::Auto => {
                "always (auto means always without --pod-name)"
            }
            LeaveMode::Always => "always",
            LeaveMode::Auto => "auto",
            LeaveMode::Never => "never",
            LeaveMode::WithNode => "with-node",
        }
    }

    /// How long the agent has to begin its own leave. Its preStop hook runs before it gets its SIGTERM.
    pub fn leave_after(&self) -> Duration {
        self.leave_after.unwrap_or(Duration::from_secs(3).min(self.leave_timeout / 2))
    }

    /// `None` without `--services`.
    pub fn services(&self) -> Option<ServiceSettings> {
        self.features.has_services().then(|| self.services.with(&self.features))
    }

    pub fn policy(&self) -> Policy {
        Policy {
            node_name: self.node_name.clone(),
            allow: self.allow.with(None),
            allow_can_change: self.allow.allow_file.is_some(),
            pod_labels: parse::all(&self.pod_labels).cloned().collect(),
            node_labels: parse::all(&self.features.node_labels).cloned().collect(),
            accept_loss: self.accept_loss,
            readiness_gate: self.features.readiness_gate,
            keeps_registrations: self.features.keeps_registrations(),
            stays_at: self.pod.host_ip.filter(|_| self.features.leave == LeaveMode::WithNode),
            following: Following {
                prune_ghosts: self.prune_ghosts,
                follow_pods: self.follow_pods,
                hide: self.hide,
            },
            servers: parse::all(&self.server_api.consul_servers)
                .map(|host| format!("{host}:{}", self.consul_servers_gossip_port))
                .collect(),
            disabled: parse::all(&self.no_repair).cloned().collect(),
            ready_timeout: self.ready_timeout,
            observe: self.features.observe,
        }
    }
}
