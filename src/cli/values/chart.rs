//! The few values of the official chart that the overlay depends on, and what the chart makes of them.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::injector::Injector;
use super::scalars::{Number, Switch};
use crate::util::text::or_default;

/// An entry of a list that the overlay must repeat unchanged.
pub type Item = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Values {
    fullname_override: Option<String>,
    name_override: Option<String>,
    #[serde(deserialize_with = "or_default")]
    global: Global,
    #[serde(deserialize_with = "or_default")]
    pub client: Client,
    #[serde(deserialize_with = "or_default")]
    server: Server,
    #[serde(rename = "connectInject", deserialize_with = "or_default")]
    pub injector: Injector,
    #[serde(deserialize_with = "or_default")]
    external_servers: ExternalServers,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Global {
    enabled: Switch,
    name: Option<String>,
    #[serde(rename = "enablePodSecurityPolicies")]
    pod_security_policies: Switch,
    #[serde(deserialize_with = "or_default")]
    tls: Tls,
    #[serde(deserialize_with = "or_default")]
    acls: Acls,
    #[serde(deserialize_with = "or_default")]
    openshift: Optional,
    #[serde(deserialize_with = "or_default")]
    metrics: Optional,
    #[serde(rename = "enableConsulNamespaces")]
    consul_namespaces: Switch,
    #[serde(rename = "secretsBackend", deserialize_with = "or_default")]
    secrets_backend: SecretsBackend,
    #[serde(rename = "adminPartitions", deserialize_with = "or_default")]
    partitions: Partitions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SecretsBackend {
    #[serde(deserialize_with = "or_default")]
    vault: Optional,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Partitions {
    enabled: Switch,
    name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExternalServers {
    enabled: Switch,
    #[serde(deserialize_with = "or_default")]
    pub hosts: Vec<String>,
    https_port: Option<Number>,
    pub tls_server_name: Option<String>,
    use_system_roots: Switch,
}

impl ExternalServers {
    pub fn port(&self) -> u32 {
        self.https_port.map_or(8501, |port| port.0)
    }

    pub fn use_system_roots(&self) -> bool {
        self.use_system_roots.or(false)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tls {
    enabled: Switch,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Acls {
    #[serde(rename = "manageSystemACLs")]
    managed: Switch,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Optional {
    enabled: Switch,
}

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Client {
    enabled: Switch,
    #[serde(deserialize_with = "or_default")]
    join: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub extra_containers: Vec<Item>,
    #[serde(deserialize_with = "or_default")]
    pub extra_volumes: Vec<Item>,
    /// Left out, it has the chart's default; a null removes that default.
    security_context: Option<PodUser>,
    #[serde(deserialize_with = "or_default")]
    container_security_context: Containers,
}

impl Default for Client {
    fn default() -> Self {
        Self {
            enabled: Switch::default(),
            join: Vec::new(),
            extra_containers: Vec::new(),
            extra_volumes: Vec::new(),
            security_context: Some(PodUser::default()),
            container_security_context: Containers::default(),
        }
    }
}

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodUser {
    run_as_user: Option<Number>,
    run_as_group: Option<Number>,
}

impl Default for PodUser {
    fn default() -> Self {
        Self { run_as_user: Some(Number(100)), run_as_group: Some(Number(1000)) }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Containers {
    #[serde(deserialize_with = "or_default")]
    client: ContainerUser,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerUser {
    run_as_user: Option<Number>,
    run_as_group: Option<Number>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    enabled: Switch,
    #[serde(deserialize_with = "or_default")]
    ports: ServerPorts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerPorts {
    #[serde(deserialize_with = "or_default")]
    serflan: Port,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    port: Option<Number>,
}

/// Where the agents find their servers.
pub enum Servers<'a> {
    /// The chart's own, behind a headless Service; with their gossip port if it was changed.
    InChart { port: Option<u32> },
    /// Whatever `client.join` holds.
    Joined(&'a [String]),
}

impl Values {
    /// The prefix of every object's name: the chart's `consul.fullname` template.
    pub fn full_name(&self, release: &str) -> String {
        let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
        let name = given(&self.fullname_override).or_else(|| given(&self.global.name)).unwrap_or_else(|| {
            format!("{release}-{}", given(&self.name_override).as_deref().unwrap_or("consul"))
        });
        let name: String = name.chars().take(63).collect();
        name.strip_suffix('-').unwrap_or(&name).to_owned()
    }

    /// True if left out, although chart 1.0 changed that default: we cannot know the version.
    pub fn has_clients(&self) -> bool {
        self.client.enabled.or(self.global.enabled.or(true))
    }

    pub fn uses_tls(&self) -> bool {
        self.global.tls.enabled.or(false)
    }

    pub fn uses_vault(&self) -> bool {
        self.global.secrets_backend.vault.enabled.or(false)
    }

    pub fn in_another_partition(&self) -> bool {
        let partitions = &self.global.partitions;
        partitions.enabled.or(false) && partitions.name.as_ref().is_some_and(|name| name != "default")
    }

    pub fn external_servers(&self) -> Option<&ExternalServers> {
        self.external_servers.enabled.or(false).then_some(&self.external_servers)
    }

    pub fn has_injector(&self) -> bool {
        self.injector.enabled.as_rendered(self.global.enabled.or(true))
    }

    pub fn mesh_metrics(&self) -> bool {
        self.injector.metrics.default_enabled.as_rendered(self.global.metrics.enabled.as_rendered(false))
    }

    pub fn uses_consul_namespaces(&self) -> bool {
        self.global.consul_namespaces.as_rendered(false)
    }

    pub fn manages_acls(&self) -> bool {
        self.global.acls.managed.or(false)
    }

    pub fn allows_seccomp(&self) -> bool {
        !self.global.openshift.enabled.or(false) && !self.global.pod_security_policies.or(false)
    }

    pub fn servers(&self) -> Servers<'_> {
        if self.client.join.is_empty() && self.server.enabled.or(self.global.enabled.or(true)) {
            Servers::InChart { port: self.server.ports.serflan.port.map(|port| port.0) }
        } else {
            Servers::Joined(&self.client.join)
        }
    }

    /// The agent's UID and GID, each unless the platform or the image chooses it.
    pub fn agent_user(&self) -> (Option<u32>, Option<u32>) {
        if self.global.openshift.enabled.or(false) {
            return (None, None);
        }
        let pod = self.client.security_context.as_ref();
        let container = &self.client.container_security_context.client;
        let user = container.run_as_user.or(pod.and_then(|pod| pod.run_as_user));
        let group = container.run_as_group.or(pod.and_then(|pod| pod.run_as_group));
        (user.map(|id| id.0), group.map(|id| id.0))
    }

    /// The keys set to `"false"` in quotes. We read what was meant, but a template takes any text as true.
    pub fn quoted_falses(&self) -> impl Iterator<Item = &'static str> {
        [
            ("global.enabled", self.global.enabled),
            ("global.enablePodSecurityPolicies", self.global.pod_security_policies),
            ("global.tls.enabled", self.global.tls.enabled),
            ("global.secretsBackend.vault.enabled", self.global.secrets_backend.vault.enabled),
            ("externalServers.enabled", self.external_servers.enabled),
            ("global.acls.manageSystemACLs", self.global.acls.managed),
            ("global.openshift.enabled", self.global.openshift.enabled),
            ("server.enabled", self.server.enabled),
        ]
        .into_iter()
        .filter_map(|(key, switch)| (switch == Switch::QuotedOff).then_some(key))
    }
}

/// The targets as a comma list, unless one is more than a host: a port, or a cloud query.
pub fn host_names(targets: &[String]) -> Option<String> {
    let is_host = |target: &String| target.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (!targets.is_empty() && targets.iter().all(is_host)).then(|| targets.join(","))
}
