//! Prometheus metrics. Label values come from the code, never from the cluster.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    pub ready: Gauge,
    pub conditions: Family<Labels<1>, Gauge>,
    pub services: Family<Labels<1>, Gauge>,
    pub actions: Family<Labels<3>, Counter>,
    pub events: Family<Labels<1>, Counter>,
    pub passes: Histogram,
    /// A family with one member at most, so that there is no sample without TLS.
    pub certificate_expiry: Family<Labels<1>, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("consul_tender"),
            ready: Gauge::default(),
            conditions: Family::default(),
            services: Family::default(),
            actions: Family::default(),
            events: Family::default(),
            certificate_expiry: Family::default(),
            passes: Histogram::new([0.01, 0.1, 1.0, 10.0]),
        };
        let Self { registry, ready, conditions, services, actions, events, passes, certificate_expiry } =
            &mut metrics;
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "The earliest expiry in the chain",
            certificate_expiry.clone(),
        );
        registry.register(
            "build",
            "The running version",
            Info::new([("version", env!("CARGO_PKG_VERSION"))]),
        );
        registry.register("ready", "1 while this node is ready or degraded", ready.clone());
        registry.register("conditions", "Current conditions, by reason", conditions.clone());
        registry.register(
            "services",
            "Services that are wanted, on the agent and in the catalog",
            services.clone(),
        );
        registry.register("actions", "Writes to Consul, by the reason repaired and result", actions.clone());
        registry.register("events", "Writes of Kubernetes Events, by result", events.clone());
        registry.register("pass_duration_seconds", "How long passes take", passes.clone());
        metrics
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
