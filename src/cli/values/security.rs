//! Pure: what the sidecar needs where the official chart has TLS or ACLs on.
//!
//! A mount of a volume that the chart does not render makes the whole pod invalid, so each follows the
//! chart's own condition.

use serde_json::{Value, json};

use super::chart::{Values, host_names};

const CA_DIR: &str = "/consul/tls/ca";
/// Vault's injector mounts this in every container of the pod.
const VAULT_CA: &str = "/vault/secrets/serverca.crt";
const LOGIN_DIR: &str = "/consul/login";

fn auth_method(values: &Values, release: &str) -> String {
    format!("{}-k8s-component-auth-method", values.full_name(release))
}

/// Auto-encrypt needs nothing more: the sidecar asks the servers when it meets the Connect CA.
pub fn environment(values: &Values, release: &str) -> Vec<(&'static str, String)> {
    let mut environment = Vec::new();
    if values.uses_tls() {
        let ca = if values.uses_vault() { VAULT_CA.into() } else { format!("{CA_DIR}/tls.crt") };
        environment.extend([("CONSUL_HTTP_ADDR", "https://127.0.0.1:8501".into()), ("CONSUL_CACERT", ca)]);
    }
    if let Some(servers) = values.external_servers() {
        // The chart uses this one port for both schemes.
        let port = if values.uses_tls() {
            "TENDER_CONSUL_SERVERS_HTTPS_PORT"
        } else {
            "TENDER_CONSUL_SERVERS_HTTP_PORT"
        };
        environment.push((port, servers.port().to_string()));
        let name = servers.tls_server_name.clone().filter(|name| !name.is_empty());
        environment.extend(name.map(|name| ("TENDER_CONSUL_SERVERS_TLS_NAME", name)));
        // `client.join` is for gossip, and may name other hosts.
        environment.extend(host_names(&servers.hosts).map(|hosts| ("TENDER_CONSUL_SERVERS_API", hosts)));
        if values.uses_tls() && servers.use_system_roots() {
            environment.push(("TENDER_CONSUL_SERVERS_SYSTEM_ROOTS", "true".into()));
        }
    }
    if values.manages_acls() {
        environment.push(("TENDER_LOGIN_AUTH_METHOD", auth_method(values, release)));
        environment.push(("TENDER_AGENT_TOKEN_FILE", format!("{LOGIN_DIR}/acl-token")));
    }
    environment
}

pub fn mounts(values: &Values) -> impl Iterator<Item = Value> {
    [
        (values.uses_tls() && !values.uses_vault(), "consul-ca-cert", CA_DIR),
        (values.manages_acls(), "consul-data", LOGIN_DIR),
    ]
    .into_iter()
    .filter(|(needed, ..)| *needed)
    .map(|(_, name, path)| json!({"name": name, "mountPath": path, "readOnly": true}))
}

pub fn warning(values: &Values, release: &str) -> Option<String> {
    values.manages_acls().then(|| {
        let (method, name) = (auth_method(values, release), values.full_name(release));
        format!(
            "the sidecar needs a policy: see docs/security.md, with METHOD={method} and ACCOUNT={name}-client"
        )
    })
}
