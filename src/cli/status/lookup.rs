//! Why one service, pod or address is or is not registered. Pure.

use jiff::Timestamp;
use serde::Serialize;

use super::summary::{dated, difference, show_actions, show_conditions};
use crate::cli::layout::{BAD, GOOD, PLAIN, Page, Palette};
use crate::model::consul::{FailingCheck, Health, host_and_port};
use crate::model::kubernetes::Pod;
use crate::model::{ActionStatus, ConditionStatus, LeftOut, Readings, Reason, ServiceStatus, Source, Status};
use crate::util::parse;
use crate::util::text::{excerpt, items, quoted};

const MAX_QUERY: usize = 1024;

/// Takes `pod/NAME` and `service/NAME` as kubectl prints them, and an address in any spelling.
pub fn parse_query(text: &str) -> Result<String, String> {
    let text = text.trim();
    match ["pod/", "service/", "svc/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text) {
        query if query.is_empty() || query.len() > MAX_QUERY => {
            Err(format!("expected a name or an address of 1 to {MAX_QUERY} bytes"))
        }
        query => Ok(parse::ip(query).map_or(query.into(), |ip| ip.to_string())),
    }
}

#[derive(Serialize)]
pub struct Lookup<'a> {
    query: &'a str,
    node: &'a str,
    /// Something matches, and all that matches is on the agent and in the catalog.
    pub registered: bool,
    /// How many of `services` callers find passing.
    pub passing: usize,
    explanations: Vec<String>,
    read: &'a Readings,
    pub services: Vec<&'a ServiceStatus>,
    conditions: Vec<&'a ConditionStatus>,
    actions: Vec<&'a ActionStatus>,
}

impl<'a> Lookup<'a> {
    pub fn new(query: &'a str, status: &'a Status) -> Self {
        let matches = |s: &&ServiceStatus| {
            [&s.id, &s.name, &s.address]
                .into_iter()
                .chain(&s.pod)
                .chain(&s.kubernetes_service)
                .any(|name| is_named(name, query))
        };
        let services: Vec<_> = status.services.iter().filter(matches).collect();
        let names = || {
            services
                .iter()
                .flat_map(|s| s.pod.iter().chain(&s.kubernetes_service).chain([&s.id]))
                .map(String::as_str)
                .chain([query])
        };
        let concerns = |text: &str| names().any(|name| mentions(text, name));
        let registered = !services.is_empty() && services.iter().all(|service| is_registered(service));
        // What ails the whole node explains a missing service too.
        let explains = |c: &&ConditionStatus| match Reason::named(&c.reason) {
            Some(reason) if reason.is_about_one_service() => concerns(&c.message),
            _ => !registered,
        };
        let left_out =
            status.left_out.iter().filter(|one| is_named(&one.service, query) || is_named(&one.pod, query));
        let left_out = left_out.map(|LeftOut { service, pod, why }| {
            format!("Pod {pod} is not registered for the Service {service}, which {why}.")
        });
        let passes = |service: &&&ServiceStatus| {
            let mut healths = service.health.into_iter().chain(status.node.serf_health);
            service.in_catalog == Some(true)
                && service.failing_check.is_none()
                && healths.all(|it| it == Health::Passing)
        };
        Self {
            query,
            passing: services.iter().filter(passes).count(),
            node: &status.node.kubernetes_name,
            registered,
            read: &status.read,
            explanations: services
                .iter()
                .map(|service| explain(service, status.observe))
                .chain(left_out)
                .collect(),
            conditions: status.conditions.iter().filter(explains).collect(),
            actions: status.actions.iter().filter(|action| concerns(&action.target)).collect(),
            services,
        }
    }

    pub fn found_nothing(&self) -> bool {
        self.explanations.is_empty() && !self.conditions.iter().any(|c| mentions(&c.message, self.query))
    }

    /// `pods` are this node's, if they could be listed.
    pub fn consider_pods(&mut self, pods: Option<&[Pod]>) {
        let Some(pods) = pods else {
            let advice = "No service here has that name, ID, pod or address. \
                          A pod needs an IP address and the annotation consul-tender/service, or a Service and --services.";
            return self.explanations.push(advice.into());
        };
        for pod in pods {
            let asked_for = pod.annotations.iter().find(|(key, _)| key == "consul-tender/service");
            let asks_for_it =
                asked_for.is_some_and(|(_, names)| items(names).any(|n| is_named(n, self.query)));
            if !(is_named(&pod.name.to_string(), self.query) || pod.answers_to(self.query) || asks_for_it) {
                continue;
            }
            let why = match (asked_for, &pod.ip) {
                _ if pod.finished => "has finished",
                (None, _) if pod.injected.is_some() => {
                    "is a mesh pod: it needs an IP address, a Service that selects it, and --mesh or its controller"
                }
                (None, _) => "has no annotation consul-tender/service, and no Service that --services takes",
                (_, None) => "has no IP address yet",
                _ => "is annotated, but the sidecar has not accepted it: `consul-tender status` shows why",
            };
            self.explanations.push(format!("Pod {} {why}.", pod.name));
        }
        if self.explanations.is_empty() {
            let advice = "No service or pod here has that name or address. \
                          Each sidecar knows only its own node: see `kubectl get pods -o wide`.";
            self.explanations.push(advice.into());
        }
    }

    pub fn render(&self, now: Timestamp, palette: Palette) -> String {
        let mut page = Page::new(palette);
        let unknown = |s: &&ServiceStatus| s.on_agent.and(s.in_catalog).is_none();
        let (style, verdict) = match self.registered {
            true => (GOOD, "is registered"),
            false if self.services.iter().any(|s| is_registered(s)) => (BAD, "is partly registered"),
            false if self.services.iter().any(unknown) => (BAD, "is not known to be registered"),
            false => (BAD, "is not registered"),
        };
        page.line(style, &format!("{} {verdict} on {}", self.query, self.node));
        page.gap();
        self.explanations.iter().for_each(|explanation| page.line(PLAIN, explanation));
        if self.read.agent.is_some() && !self.services.is_empty() {
            let (agent, catalog) =
                (dated("the agent", self.read.agent), dated("the catalog", self.read.catalog));
            page.line(PLAIN, &format!("This is from {agent} and {catalog}."));
        }
        show_actions(&mut page, &self.actions, now);
        show_conditions(&mut page, &self.conditions, now);
        page.finish()
    }
}

fn is_registered(service: &ServiceStatus) -> bool {
    service.on_agent == Some(true) && service.in_catalog == Some(true)
}

/// A pod may be given without its namespace.
fn is_named(name: &str, query: &str) -> bool {
    name.eq_ignore_ascii_case(query)
        || name.split_once('/').is_some_and(|(_, pod)| pod.eq_ignore_ascii_case(query))
}

/// Whether `text` has `name` as a word, or as a part of an ID such as `NAMESPACE_POD_SERVICE`.
fn mentions(text: &str, name: &str) -> bool {
    let start_of_id = format!("{}_", name.replace('/', "_"));
    let words = text.split_whitespace().map(|word| word.trim_matches(['"', ',', ':', ';', '(', ')']));
    words.map(|word| word.trim_start_matches("service:")).any(|word| {
        is_named(word, name)
            || word.starts_with(&start_of_id)
            || word.split('_').any(|part| is_named(part, name))
    })
}

fn explain(service: &ServiceStatus, observe: bool) -> String {
    let origin = match (&service.source, &service.pod) {
        (_, Some(pod)) if let Some(name) = &service.kubernetes_service => {
            format!("pod {pod}, by the Service {name}")
        }
        (Some(source), pod) if source == Source::SelfRegistered.name() => {
            pod.as_ref().map_or("self-registered".into(), |pod| format!("pod {pod}, self-registered"))
        }
        (Some(source), Some(pod)) => format!("pod {pod}, by {source}"),
        (Some(source), None) => format!("by {source}"),
        (None, _) => "by another writer".into(),
    };
    let state = match (difference(service), service.on_agent, service.health) {
        (Some(what), Some(false), _) if observe => format!("{what}; --observe registers nothing"),
        (Some(what), ..) => what.into(),
        (_, None, _) => "unknown, since the agent cannot be read".into(),
        _ if service.in_catalog.is_none() => "on the agent; the catalog cannot be read".into(),
        (.., Some(Health::Critical)) => "in the catalog but critical, so it gets no traffic".into(),
        (.., Some(health)) => format!("on the agent and in the catalog, {health}"),
        (.., None) => "on the agent and in the catalog, with no check".into(),
    };
    let check =
        service.failing_check.as_ref().map(|FailingCheck { name, output }| match excerpt(output, 300) {
            output if output.is_empty() => {
                format!(" The check {} does not pass, and has no output.", quoted(name))
            }
            output => format!(" The check {} says: {output}", quoted(name)),
        });
    let place = host_and_port(&service.address, service.port);
    format!("{} at {place} ({origin}) is {state}.{}", service.id, check.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::status::example;

    fn ask(text: &str) -> String {
        let (query, status) = (parse_query(text).unwrap(), example::status());
        Lookup::new(&query, &status).render(example::now(), Palette::Plain)
    }

    #[test]
    fn one_service_is_found_by_any_of_its_names() {
        for query in ["db", " DB ", "shop_db-0_db", "db-0", "shop/db-0", "pod/db-0", "[2001:DB8:0::2]"] {
            let expected = " is registered on node-17\n\nshop_db-0_db at [2001:db8::2]:80 (pod shop/db-0, by \
                            annotation) is on the agent and in the catalog, passing.\nThis is from";
            assert!(ask(query).contains(expected), "{}", ask(query));
        }
    }

    #[test]
    fn a_fault_of_the_node_explains_a_missing_service_and_another_pods_does_not() {
        let expected = "web is not registered on node-17

shop_web-0_web at 192.0.2.1:80 (pod shop/web-0, by annotation) is on the agent, but not in the catalog.
This is from the agent (as of 3s ago) and the catalog (STALE: last read 4m ago).

Last actions
12m ago  ok  register shop_web-0_web: the agent lacks it

NameReserved  critical  14m  the catalog has another ID
Next: Wait.
";
        assert_eq!(ask("web"), expected);
    }

    #[test]
    fn a_pod_with_no_service_is_explained_by_its_condition_or_its_past() {
        assert!(ask("cart-0").contains("no port is named") && !ask("cart").contains("no port is named"));
        assert!(ask("shop/job-1").contains("deregister shop_job-1_job: its pod is gone"));
    }
}
