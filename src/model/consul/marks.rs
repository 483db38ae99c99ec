//! The meta keys and names by which we know whose an entry is.

/// Consul numbers a registration's unnamed checks after the same ID.
pub fn readiness_check(service_id: &str) -> String {
    format!("service:{service_id}")
}

/// Begins the IDs of a service's probes. A hash follows, since the agent does not show how a check is defined.
pub fn probe_prefix(service_id: &str) -> String {
    format!("tender-check:{service_id}:")
}

/// Begins the ID of the check that marks a service whose pod is ending. It is critical while it hides that service.
pub const HIDE_CHECK: &str = "tender-hide:";
pub fn hide_check(service_id: &str) -> String {
    check_of(HIDE_CHECK, service_id)
}

/// Begins the ID of the check that fails a service whose placeholders have not been replaced in time.
pub const GATE_CHECK: &str = "tender-gate:";
pub fn gate_check(service_id: &str) -> String {
    check_of(GATE_CHECK, service_id)
}

fn check_of(prefix: &str, service_id: &str) -> String {
    match is_addressable(service_id) {
        true => format!("{prefix}{service_id}"),
        // We could never remove a check with that in its ID.
        false => format!("{prefix}{:x}", md5::compute(service_id)),
    }
}

/// Whether a check of a managed service is one that we or the controller derive from its pod.
pub fn is_pods_check(check_id: &str, service_id: &str) -> bool {
    !service_id.is_empty()
        && (check_id.starts_with(&readiness_check(service_id))
            || check_id.starts_with(&probe_prefix(service_id))
            || check_id.ends_with("/kubernetes-health-check"))
}

/// Whether an ID can end one of the agent's routes. The agent redirects a path that is not clean, even if
/// it is escaped, and refuses one that does not print.
pub fn is_addressable(id: &str) -> bool {
    !id.starts_with('/')
        && !id.contains("//")
        && !id.split('/').any(|segment| matches!(segment, "." | ".."))
        && !id.chars().any(|c| c.is_control() || c.is_whitespace() && c != ' ')
}

/// In the node's meta while its entry is a bridge. The next agent's first sync replaces that.
pub const BRIDGE_MARK: &str = "tender-bridge";

/// The `managed-by` of the controller's entries.
pub const CONTROLLER: &str = "consul-k8s-endpoints-controller";
/// And of ours. The controller deletes any entry of its own that its last look at the Endpoints did not show,
/// and the pod's ACL token with it. So a pod that we are first to see must not look like one of its own.
pub const STAND_IN: &str = "consul-tender-mesh";

pub const MANAGER: &str = "consul-tender";

/// The meta keys by which we know our entries and their pods.
pub const OWN_META: [&str; 4] = ["managed-by", "pod-name", "pod-namespace", "pod-uid"];

/// The same for a Kubernetes Service's endpoints, whose other meta is all the user's: that Service's name...
pub const SERVICE_MARK: &str = "tender-service";
/// ...and `NAMESPACE/POD/UID`.
pub const POD_MARK: &str = "tender-pod";
/// Its Service has `publishNotReadyAddresses`, which we must know even while we cannot read that Service.
pub const ALWAYS_PASSING_MARK: &str = "tender-always-passing";
pub const SERVICE_META: [&str; 3] = [SERVICE_MARK, POD_MARK, ALWAYS_PASSING_MARK];

/// All the meta that is ever read of a service: the keys above, the mesh's, and catalog sync's.
#[rustfmt::skip]
pub const MARKS: &[&str] = &[
    "managed-by", "pod-name", "pod-namespace", "pod-uid", SERVICE_MARK, POD_MARK, ALWAYS_PASSING_MARK,
    "k8s-namespace", "k8s-service-name", "external-k8s-ns", "external-k8s-node-name",
];

/// Whether a service's meta says that its writer, we or the controller, brings it back by itself.
pub fn is_managed<'a>(meta: impl Fn(&'static str) -> Option<&'a str>) -> bool {
    meta("managed-by").is_some_and(|writer| [MANAGER, CONTROLLER, STAND_IN].contains(&writer))
        || meta(SERVICE_MARK).and(meta(POD_MARK)).is_some()
}

/// Whether Consul takes it.
pub fn meta_key(name: &str) -> Result<(), String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        Err("Consul takes only letters, digits, '-' and '_' in a meta key".into())
    } else if name.len() > 128 {
        Err("Consul takes at most 128 bytes in a meta key".into())
    } else if name.starts_with("consul-") {
        Err("Consul reserves meta keys that begin with \"consul-\"".into())
    } else {
        Ok(())
    }
}
