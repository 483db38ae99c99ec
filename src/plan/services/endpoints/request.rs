//! What one Kubernetes Service asks for, by the rules of catalog sync in consul-k8s 0.49. Pure.

use super::settings::{NodePortAddress, ServiceSettings};
use crate::model::consul::SERVICE_META;
use crate::model::kubernetes::{
    MAX_ANNOTATIONS, MESH_PREFIX, Node, Pod, SERVICE_SYNC as SYNC, Service, ServicePort, ServiceType,
};
use crate::plan::services::instance::Obstacle;
use crate::plan::services::options::{self, Options, Unusable, checked_tags, no_port, within_limit};
use crate::plan::services::syntax;
use crate::plan::services::table::MAX_SERVICES_PER_POD;
use crate::util::parse;
use crate::util::text::quoted;

pub const NAME: &str = "consul.hashicorp.com/service-name";
const ALL_PORTS: &str = "consul-tender/all-ports";

/// The meta of a pod's instance, for which the Service's own must leave room.
pub const POD_META: [&str; 3] = ["external-k8s-ref-kind", "external-k8s-ref-name", "external-k8s-node-name"];

pub struct Request<'a> {
    /// The one service that sync would register.
    pub main: Listing<'a>,
    /// With `all-ports`, one more for each port that has a name.
    by_port: Vec<Listing<'a>>,
    /// Without sync's own tag.
    pub options: Options,
    /// Of a NodePort Service.
    pub node_address: Option<&'a str>,
}

/// One name in Consul, and the port behind it.
pub struct Listing<'a> {
    pub name: String,
    port: Port<'a>,
}

#[derive(Clone, Copy)]
enum Port<'a> {
    First,
    Named(&'a ServicePort),
    Number(u16),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// It is not meant for us. The words follow "the Service".
    LeftOut(&'static str),
    Obstacle(Obstacle),
}

impl From<Unusable> for Refusal {
    fn from(unusable: Unusable) -> Self {
        Self::Obstacle(unusable.into())
    }
}

pub fn read<'a>(
    settings: &ServiceSettings,
    namespace: &str,
    service: &'a Service,
    node: Option<&'a Node>,
) -> Result<Request<'a>, Refusal> {
    let spec = &service.spec;
    let left_out = match spec.r#type {
        _ if !settings.covers(namespace) => {
            Some("is in a namespace that --services-allow-namespaces or -deny-namespaces leaves out")
        }
        _ if service.is_partial => return Err(Unusable::new("its definition", "is too large to read").into()),
        ServiceType::Other => Some("is not of type ClusterIP, NodePort or LoadBalancer"),
        ServiceType::LoadBalancer if !settings.load_balancer => {
            Some("is of type LoadBalancer, and --services-load-balancer is false")
        }
        _ if !spec.external_ips.is_empty() => Some("has external IPs"),
        _ if spec.selector.is_empty() => Some("has no selector"),
        ServiceType::ClusterIP if !settings.cluster_ip => {
            Some("is of type ClusterIP, and --services-cluster-ip is false")
        }
        ServiceType::NodePort if settings.node_port == NodePortAddress::None => {
            Some("is of type NodePort, and --services-node-port is none")
        }
        _ => opt_out(settings, service)?,
    };
    if let Some(why) = left_out {
        return Err(Refusal::LeftOut(why));
    }
    if service.is_oversized {
        let cause = format!("have more than {MAX_ANNOTATIONS} bytes together");
        return Err(Unusable::new("its annotations for Consul", cause).into());
    }
    let node_address =
        (spec.r#type == ServiceType::NodePort).then(|| node_address(settings, node)).transpose()?;

    let meta =
        [("external-source".into(), "kubernetes".into()), ("external-k8s-ns".into(), namespace.into())];
    let ports = spec.ports.iter().map(|port| (format!("port-{}", port.name), port.port.to_string()));
    let options = Options { meta: meta.into_iter().chain(ports).collect(), ..Options::default() };
    let main = Listing { name: settings.name(namespace, &service.name), port: Port::First };
    let mut request = Request { main, by_port: Vec::new(), options, node_address };
    for (key, value) in service.annotations.iter().filter(|(key, _)| *key != ALL_PORTS) {
        within_limit(value)
            .and_then(|value| request.set(service, key, value))
            .map_err(|cause| Unusable::new(key, cause))?;
    }
    request.options.on_node &= node_address.is_none();
    request.by_port =
        by_port(service, &request.main.name).map_err(|cause| Unusable::new(ALL_PORTS, cause))?;
    Ok(request)
}

fn by_port<'a>(service: &'a Service, name: &str) -> Result<Vec<Listing<'a>>, String> {
    let (asked, ports) = (service.annotations.get(ALL_PORTS).unwrap_or_default(), &service.spec.ports);
    if asked.trim().is_empty() || !boolean(asked)? {
        return Ok(Vec::new());
    }
    if ports.len() >= MAX_SERVICES_PER_POD {
        return Err(format!(
            "takes at most {} ports, and the Service has {}",
            MAX_SERVICES_PER_POD - 1,
            ports.len()
        ));
    }
    let listing = |port: &'a ServicePort| {
        Ok(Listing {
            name: options::service_name(&format!("{name}-{}", port.name))?,
            port: Port::Named(port),
        })
    };
    ports.iter().filter(|port| !port.name.is_empty()).map(listing).collect()
}

fn boolean(text: &str) -> Result<bool, String> {
    parse::boolean(text).map_err(|_| format!("{} is neither true nor false", quoted(text)))
}

fn opt_out(settings: &ServiceSettings, service: &Service) -> Result<Option<&'static str>, Unusable> {
    Ok(match service.annotations.get(SYNC).filter(|text| !text.trim().is_empty()) {
        None => (!settings.by_default).then_some("lacks the annotation consul.hashicorp.com/service-sync"),
        Some(text) => {
            let is_wanted = boolean(text).map_err(|cause| Unusable::new(SYNC, cause))?;
            (!is_wanted).then_some("has consul.hashicorp.com/service-sync set to false")
        }
    })
}

fn node_address<'a>(settings: &ServiceSettings, node: Option<&'a Node>) -> Result<&'a str, Refusal> {
    let node = node.ok_or(Refusal::Obstacle(Obstacle::NodeUnknown))?;
    let (external, internal) = (node.external_ip.as_deref(), node.internal_ip.as_deref());
    let address = match settings.node_port {
        NodePortAddress::ExternalOnly => external,
        NodePortAddress::InternalOnly => internal,
        _ => external.or(internal),
    };
    address.ok_or(Refusal::LeftOut(
        "is of type NodePort, and this node lacks the address that --services-node-port asks for",
    ))
}

impl<'a> Request<'a> {
    fn set(&mut self, service: &'a Service, key: &str, value: &str) -> Result<(), String> {
        if let Some(ours) = key.strip_prefix(options::PREFIX) {
            let unknown = || {
                Err("is not one of address, all-ports, check and check-interval, which a Service may have"
                    .into())
            };
            return self.options.set(ours, value.trim()).unwrap_or_else(unknown);
        }
        let setting = key.strip_prefix(MESH_PREFIX).unwrap_or_default();
        match (setting, setting.strip_prefix("service-meta-")) {
            ("service-name", _) => options::service_name(value.trim()).map(|name| self.main.name = name),
            ("service-port", _) => port(service, value.trim()).map(|port| self.main.port = port),
            ("service-tags", _) => checked_tags(syntax::tags(value)).map(|tags| self.options.tags = tags),
            // Sync writes the pod's own over these.
            (_, Some(name)) if POD_META.contains(&name) => Ok(()),
            (_, Some(name)) => self.options.add_meta(name, value, &[&SERVICE_META[..], &POD_META].concat()),
            // Such as `service-weight`, which sync does not apply to pods.
            _ => Ok(()),
        }
    }

    pub fn listings(&self) -> impl Iterator<Item = &Listing<'a>> {
        [&self.main].into_iter().chain(&self.by_port)
    }

    /// The meta that gives each port as it is at the instance's address. Sync's `port-NAME` is the Service's own
    /// number, which only the cluster IP serves.
    pub fn port_meta(&self, service: &Service, pod: &Pod) -> impl Iterator<Item = (String, String)> {
        let ports = &service.spec.ports;
        ports.iter().filter(|_| ports.len() > 1).filter_map(move |port| {
            let number = match port.on(pod)? {
                _ if self.node_address.is_some() => port.node_port,
                inside if self.options.on_node && !pod.host_network => pod.host_port(inside)?,
                inside => inside,
            };
            Some((format!("tender-port-{}", port.name), number.to_string()))
        })
    }

    /// Where the pod listens, and the node port that leads there. `None` if the pod lacks the chosen port.
    pub fn ports(&self, listing: &Listing, service: &Service, pod: &Pod) -> Option<(u16, u16)> {
        let of = |port: &ServicePort| Some((port.on(pod)?, port.node_port));
        let ports = &service.spec.ports;
        let first = ports.iter().find_map(of).unwrap_or_default();
        match listing.port {
            Port::First => Some(first),
            Port::Named(port) => of(port),
            Port::Number(number) if self.node_address.is_some() => {
                let behind = ports.iter().find(|port| port.node_port == number).and_then(of);
                Some((behind.unwrap_or(first).0, number))
            }
            Port::Number(number) => Some((number, 0)),
        }
    }
}

fn port<'a>(service: &'a Service, text: &str) -> Result<Port<'a>, String> {
    let ports = &service.spec.ports;
    match syntax::integer(text) {
        // Sync does not read the annotation of a Service that has no ports.
        _ if text.is_empty() || ports.is_empty() => Ok(Port::First),
        Some(0) => Ok(Port::First),
        Some(number) => number
            .try_into()
            .map(Port::Number)
            .map_err(|_| format!("{} is not from 1 to 65535", quoted(text))),
        None => (ports.iter().find(|port| port.name.eq_ignore_ascii_case(text)).map(Port::Named))
            .ok_or_else(|| no_port("Service", text, ports.iter().map(|port| &*port.name))),
    }
}
