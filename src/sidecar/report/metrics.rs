//! Prometheus metrics. The only label values from the cluster are the names of services, which the library escapes.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    public: Registry,
    /// Only for callers who may see names.
    private: Registry,
    redacted: Gauge,
    pub ready: Gauge,
    pub conditions: Family<Labels<1>, Gauge>,
    pub severities: Family<Labels<2>, Gauge>,
    pub services: Family<Labels<1>, Gauge>,
    pub instances: Family<[(&'static str, String); 1], Gauge>,
    pub read_ages: Family<Labels<1>, Gauge>,
    pub restart: Family<Labels<2>, Gauge<f64, AtomicU64>>,
    pub actions: Family<Labels<3>, Counter>,
    pub events: Family<Labels<1>, Counter>,
    pub passes: Histogram,
    /// A family with one member at most, so that there is no sample without TLS.
    pub certificate_expiry: Family<Labels<1>, Gauge>,
}

/// A metric whose labels are constants of this program, so that it cannot name anything in the cluster.
trait Nameless: Metric + Clone + Default {}
impl Nameless for Gauge {}
impl<const N: usize, M> Nameless for Family<Labels<N>, M> where Self: Metric + Clone + Default {}

fn add<M: Nameless>(to: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    to.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let [mut public, mut private] = [(); 2].map(|()| Registry::with_prefix("consul_tender"));
        let (instances, passes) = (Family::default(), Histogram::new([0.01, 0.1, 1.0, 10.0]));
        private.register(
            "passing_instances",
            "This node's instances that callers find in the catalog, by service",
            instances.clone(),
        );
        let to = &mut public;
        to.register("build", "The running version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        to.register("pass_duration_seconds", "How long passes take", passes.clone());
        Self {
            ready: add(to, "ready", "1 while this node is ready or degraded"),
            conditions: add(to, "conditions", "Current conditions, by reason"),
            services: add(to, "services", "Services that are wanted, on the agent and in the catalog"),
            severities: add(to, "severities", "Current conditions, by severity and reason"),
            redacted: add(to, "redacted", "1 if this scrape lacks the metrics that name services"),
            read_ages: add(
                to,
                "read_age_seconds",
                "How old the status of the agent, the catalog and the pods is",
            ),
            restart: add(to, "restart_missing_seconds", "How long services were missing at the last restart"),
            actions: add(to, "actions", "Writes to Consul, by the reason repaired and result"),
            events: add(to, "events", "Writes of Kubernetes Events, by result"),
            certificate_expiry: add(
                to,
                "certificate_expiry_timestamp_seconds",
                "The earliest expiry in the chain",
            ),
            instances,
            passes,
            public,
            private,
        }
    }

    pub fn encode(&self, with_names: bool) -> String {
        self.redacted.set((!with_names).into());
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode_registry(&mut text, &self.public);
        if with_names {
            let _ = encode_registry(&mut text, &self.private);
        }
        let _ = encode_eof(&mut text);
        text
    }
}
