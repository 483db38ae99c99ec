//! Which pods are in which Service, and how healthy: what Kubernetes would put in the Endpoints. Pure.

use super::settings::MeshSettings;
use crate::model::consul::{CONTROLLER, Health, TtlCheck};
use crate::model::kubernetes::{Injected, Pod, PodName, Service};
use crate::plan::services::syntax;

/// A pod that an agent-based injector has changed, in a namespace that it covers.
pub fn injected<'a>(pod: &'a Pod, settings: &MeshSettings) -> Option<&'a Injected> {
    let injected = pod.injected.as_deref().filter(|_| settings.covers(&pod.name.namespace))?;
    let mut versions = ["connect-k8s-version", "consul-k8s-version"]
        .into_iter()
        .filter_map(|key| injected.annotations.get(key));
    (versions.all(syntax::is_agent_based) && injected.annotations.get("gateway-kind").is_none())
        .then_some(injected)
}

/// One pod as an endpoint of one Service.
pub struct Member<'a> {
    pub pod: &'a Pod,
    pub injected: &'a Injected,
    pub service: &'a Service,
    pub ip: &'a str,
    /// In Consul.
    pub name: &'a str,
    pub id: String,
}

impl<'a> Member<'a> {
    pub fn of(pod: &'a Pod, injected: &'a Injected, service: &'a Service) -> Option<Self> {
        let (ip, spec) = (pod.ip.as_deref()?, &service.spec);
        let is_endpoint = service.selects(pod)
            && (spec.publish_not_ready_addresses || service.tolerates_unready || !pod.terminating);
        let is_meant = is_endpoint
            && service.ignore.as_deref().is_none_or(|ignore| syntax::boolean(ignore) != Ok(true))
            && injected.annotations.get("kubernetes-service").is_none_or(|only| only == service.name);
        let named = injected
            .annotations
            .get("connect-service")
            .filter(|name| !name.is_empty() && !name.contains(','));
        let name = named.unwrap_or(&service.name);
        is_meant.then(|| Self { pod, injected, service, ip, name, id: format!("{}-{name}", pod.name.name) })
    }

    /// Pods from before the endpoints controller register themselves, and get only its check.
    pub fn is_legacy(&self) -> bool {
        self.pod.labels.mesh_label("connect-inject-managed-by") != Some(CONTROLLER)
    }

    pub fn proxy_id(&self) -> String {
        format!("{}-sidecar-proxy", self.id)
    }

    pub fn health(&self) -> Health {
        if self.pod.ready || self.service.spec.publish_not_ready_addresses {
            Health::Passing
        } else {
            Health::Critical
        }
    }

    /// Whether the Endpoints list it as ready depends on the version of Kubernetes, so the controller decides.
    pub fn health_is_unknown(&self) -> bool {
        self.service.tolerates_unready && !self.pod.serves()
    }

    pub fn check(&self) -> TtlCheck {
        kubernetes_check(&self.pod.name, &self.id, self.health())
    }
}

pub fn kubernetes_check(pod: &PodName, service_id: &str, status: Health) -> TtlCheck {
    TtlCheck {
        id: format!("{}/{service_id}/kubernetes-health-check", pod.namespace),
        name: "Kubernetes Health Check",
        service_id: service_id.into(),
        ttl: "100000h".into(),
        status,
        output: match status {
            Health::Passing => "Kubernetes health checks passing".into(),
            _ => format!("Pod \"{pod}\" is not ready"),
        },
    }
}
