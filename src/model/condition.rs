//! Everything that can be wrong, in the words that probes, logs and metrics use.

use serde::{Deserialize, Serialize};

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Services that should get traffic are missing from Consul, or wrong there.
    Critical,
    /// They may come to be, or one that was asked for is not registered.
    Warning,
    /// Untidy or routine.
    #[serde(other)]
    Info,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Critical, Self::Warning, Self::Info];

    pub fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Warning => "warning",
            Self::Info => "info",
        }
    }
}

macro_rules! reasons {
    ($($name:ident, $severity:ident: $hint:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Reason { $($name),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name)),* }
            }

            /// Unless a condition says otherwise.
            pub fn severity(self) -> Severity {
                match self { $(Self::$name => Severity::$severity),* }
            }

            /// The operator's next step, for the usual cause.
            pub fn hint(self) -> &'static str {
                match self { $(Self::$name => $hint),* }
            }
        }
    };
}

// Conditions are shown in this order: a cause before what follows from it.
reasons! {
    Leaving, Info: "None: this is how a client pod ends.",
    AgentDown, Critical: "Read the agent container's log. If the agent runs, check CONSUL_HTTP_ADDR; if it hangs, delete this pod.",
    DuplicateNode, Critical: "Stop one of the two agents, or give it a name and a node ID of its own.",
    GossipDown, Critical: "Wait: the agent is restarted 30 s after its old address has failed. Or delete this pod then.",
    NameReserved, Critical: "Wait: the entry is taken over once that is safe. If it lasts, mend what the message names.",
    ServicesDropped, Critical: "Correct the setting that the message names, or roll back. If the loss is meant, set --accept-loss.",
    TwoClusters, Critical: "Give each Consul cluster a gossip key of its own, correct this client's join addresses, and `consul force-leave` the other cluster's servers.",
    Forbidden, Warning: "Grant what the message names. No restart is needed.",
    TlsError, Warning: "Check the CA and the certificates. If they have just been replaced, roll the client pods.",
    LoginFailed, Warning: "Check the auth method, its binding rule for this service account, and its reviewer's permissions.",
    AgentTokenDead, Warning: "Delete this pod, so that the agent gets a new token. Until then its own syncs fail.",
    NoServers, Critical: "Check the Consul servers. Set --consul-servers so that the agent finds them at new addresses.",
    NoLeader, Critical: "Check the Consul servers' quorum. Nothing is wrong with this node.",
    KubernetesUnreachable, Warning: "Check the API server and the path to it. Services keep their last health.",
    WrongNode, Warning: "Set --node-name, --pod-name and --pod-namespace from the downward API.",
    ConsulError, Warning: "Read the agent's log. The call is retried.",
    AwaitingRejoin, Critical: "Wait up to a minute. If it lasts, check that gossip (TCP and UDP) reaches this agent.",
    CatalogDrift, Warning: "Wait: it is mended. If it returns, find what else writes to this node's catalog entry.",
    SyncConflict, Warning: "Give each cluster a tag of its own, with syncCatalog.k8sTag or --services-tag, or give the services other names.",
    CannotStay, Warning: "Correct the agent's settings, or use --leave auto.",
    VersionSkew, Info: "Finish or roll back the servers' upgrade.",
    StorageError, Warning: "Free space on that volume if it is full, or make it writable for the sidecar's user.",
    JournalError, Warning: "Save a copy of that Secret and delete it. The journal is then written afresh from the agent.",
    InvalidAllowFile, Warning: "Correct that file, or its mount. No restart is needed.",
    NoLongerAllowed, Warning: "Put the rule back (tender.allow in the chart), or remove those pods or what asks for their names.",
    LimitExceeded, Warning: "Make what the message names smaller or fewer. Everything else on this node is still tended.",
    NodeMaintenance, Warning: "When the node should serve again, run `consul maint -disable` in its agent's container.",
    ServiceRefused, Warning: "Correct what Consul objects to, where the service is defined: its annotations, or its application.",
    InvalidPod, Warning: "Correct the pod's annotations.",
    InvalidService, Warning: "Correct the Kubernetes Service before the next rollout of the clients, which loses what it has registered.",
    InvalidRegistration, Warning: "Change how the application registers, as the message says.",
    AwaitingRegistration, Warning: "Mend what the message names. The pod turns Ready once its services pass in the catalog.",
    Ghost, Info: "Deregister it, or set --follow-pods.",
    Withheld, Warning: "Change how the application registers: with its pod's IP, and no script check or unknown field.",
    ServicesMissing, Critical: "Mend the other conditions of this node, which name the cause. If there is none, read the agent's log.",
    Starting, Info: "Wait. The message says for what. If it lasts, mend the other conditions of this node.",
}

impl Reason {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.name() == name)
    }

    /// Whether this reason concerns one service, as opposed to the whole node.
    pub fn is_about_one_service(self) -> bool {
        matches!(
            self,
            Self::ServiceRefused
                | Self::InvalidPod
                | Self::InvalidService
                | Self::InvalidRegistration
                | Self::AwaitingRegistration
                | Self::Ghost
                | Self::NoLongerAllowed
                | Self::Withheld
        )
    }
}

/// What a condition is about. It tells the conditions of one reason apart, and says which object gets the Event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Node,
    /// An application's pod as `NAMESPACE/NAME`. One pod can have a condition for each `aspect`.
    Pod {
        name: String,
        aspect: String,
    },
    /// As `NAMESPACE/NAME`.
    KubernetesService(String),
    /// Anything that Kubernetes has no object for, such as a service's ID or a permission.
    Other(String),
}

impl<T: AsRef<str>> From<T> for Subject {
    fn from(name: T) -> Self {
        Self::Other(name.as_ref().into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub reason: Reason,
    pub subject: Subject,
    pub message: String,
    pub severity: Severity,
    /// The next step, if the reason's usual one does not cure this cause.
    pub hint: Option<&'static str>,
    /// A confirmed fault of this node, as opposed to shared trouble or one bad pod.
    pub clears_ready: bool,
}

impl Condition {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let clears_ready = matches!(
            reason,
            Reason::Leaving
                | Reason::AgentDown
                | Reason::GossipDown
                | Reason::NameReserved
                | Reason::ServicesDropped
        );
        let (severity, hint) = (reason.severity(), None);
        Self { reason, subject: Subject::Node, message: message.into(), severity, hint, clears_ready }
    }

    pub fn next(self, hint: impl Into<Option<&'static str>>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    /// The operator's next step.
    pub fn hint(&self) -> &'static str {
        self.hint.unwrap_or(self.reason.hint())
    }

    pub fn rated(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn about(self, subject: impl Into<Subject>) -> Self {
        Self { subject: subject.into(), ..self }
    }
}
