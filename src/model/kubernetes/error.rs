//! Why a call to the API server failed.

use crate::model::condition::{Condition, Reason};
use crate::util::text::excerpt;

pub type Result<T, E = KubeError> = std::result::Result<T, E>;

/// What this node's Services, and its pods that are not small, may take in memory together.
pub const MAX_KEPT: usize = 9 << 20;
pub const NO_ROOM: &str = "the pods and Services that this node follows take over 9 MiB";

/// A verb on a resource, as RBAC names them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    pub verb: &'static str,
    pub resource: &'static str,
}

/// The API group of one of the resources that we use.
pub fn api_group(resource: &str) -> &'static str {
    if resource == "daemonsets" { "apps" } else { "" }
}

/// What has answered 403.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// RBAC, or another authorizer.
    Permission,
    Quota,
    NamespaceTerminating,
    /// A policy, a webhook or another admission plugin.
    Admission,
}

impl Refusal {
    /// All of these have the reason `Forbidden`, so the text decides. It is as Kubernetes 1.34 writes it.
    fn of(Access { verb, resource }: Access, message: &str) -> Self {
        let says = |text: &str| message.contains(text);
        // Admission sees only writes.
        if matches!(verb, "get" | "list" | "watch")
            || says(&format!("\" cannot {verb} resource \"{resource}\""))
        {
            Self::Permission
        } else if says("exceeded quota: ") || says("status unknown for quota: ") {
            Self::Quota
        } else if says("because it is being terminated") {
            Self::NamespaceTerminating
        } else {
            Self::Admission
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::Permission => Reason::Forbidden.hint(),
            Self::Quota => "Raise the ResourceQuota that the message names. Each node needs one Secret.",
            Self::NamespaceTerminating => {
                "Let the namespace's deletion finish, and create it again with its Role."
            }
            Self::Admission => {
                "Exempt the sidecar from the admission policy or webhook that the message names."
            }
        }
    }
}

/// A call to the API server that failed.
#[derive(Clone, Debug, PartialEq)]
pub struct KubeError {
    pub access: Access,
    /// The HTTP status, if the server answered with one.
    pub code: Option<u16>,
    pub refusal: Option<Refusal>,
    pub detail: String,
}

impl KubeError {
    pub fn new(access: Access, detail: impl Into<String>) -> Self {
        Self { access, code: None, refusal: None, detail: detail.into() }
    }

    pub fn no_room(access: Access) -> Self {
        Self::new(access, NO_ROOM)
    }

    pub fn is_about_room(&self) -> bool {
        self.detail == NO_ROOM
    }

    pub fn answered(access: Access, code: u16, message: &str) -> Self {
        let refusal = (code == 403).then(|| Refusal::of(access, message));
        Self { access, code: Some(code), refusal, detail: format!("HTTP {code}: {}", excerpt(message, 300)) }
    }

    /// Whether a permission is missing, which not every 403 means.
    pub fn is_forbidden(&self) -> bool {
        self.refusal == Some(Refusal::Permission)
    }

    pub fn is_throttled(&self) -> bool {
        matches!(self.code, Some(429 | 503))
    }

    pub fn condition(&self) -> Condition {
        let Access { verb, resource } = self.access;
        if self.is_forbidden() {
            let message = format!("Kubernetes does not let us {verb} {resource} ({})", self.detail);
            Condition::new(Reason::Forbidden, message).about(format!("{verb} {resource}"))
        } else {
            let message = format!("cannot {verb} {resource}: {}", self.detail);
            let reason =
                if self.refusal.is_some() { Reason::Forbidden } else { Reason::KubernetesUnreachable };
            let condition = Condition::new(reason, message).about(resource);
            match self.code {
                Some(401) => condition.next("The API server does not take the pod's service account token. Delete this pod, to get a new one."),
                Some(429) => condition.next("The API server is shedding load. Wait, or give the sidecars a larger share in its flow control."),
                _ => condition.next(self.refusal.map(Refusal::hint)),
            }
        }
    }
}
