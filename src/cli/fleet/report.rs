//! Groups the nodes' answers by reason, and tells one node's fault from a shared outage. Pure.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::answer::{Answer, Finding};
use super::rollout::Rollout;
use crate::cli::clients::Client;
use crate::cli::layout::{GOOD, HEADING, PLAIN, Page, Palette, age, row, style_of};
use crate::cli::status::summary::meaning;
use crate::cli::verdict::FailOn;
use crate::model::{Reason, Severity};
use crate::util::text::{count, excerpt, some_of};

const UNREACHABLE: &str = "Unreachable";
const NO_SIDECAR: &str = "NoSidecar";
const STATES: [&str; 7] = ["ready", "degraded", "starting", "leaving", "unready", "unreachable", "absent"];
const NAMES_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Node {
    name: String,
    pod: String,
    state: String,
    version: Option<String>,
    conditions: Vec<Finding>,
    /// Why its sidecar has shown no messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    redacted: Option<String>,
    #[serde(skip)]
    pub failed_clients: Vec<String>,
}

impl Node {
    pub fn answered(client: &Client, answer: Answer) -> Self {
        let Answer { state, conditions, version, mut failed_clients, node, .. } = answer;
        // Only where agents are named after their Nodes does a missing Node say anything.
        failed_clients.retain(|_| node.name.as_ref() == Some(&node.kubernetes_name));
        Self {
            name: client.node.clone(),
            pod: client.pod.to_string(),
            state,
            version,
            conditions,
            redacted: None,
            failed_clients,
        }
    }

    pub fn redacted(client: &Client, answer: Answer, why: String) -> Self {
        Self { redacted: Some(why), ..Self::answered(client, answer) }
    }

    pub fn unreachable(client: &Client, cause: &str) -> Self {
        let hint = match client.obstacle {
            Some(_) => {
                "If the pod is new, wait for it with `fleet --wait 5m`. Otherwise run `kubectl describe pod`."
            }
            None => "Check the node and the pod, and that the API server may reach the sidecar's port.",
        };
        Self::silent(client, "unreachable", UNREACHABLE, cause, hint)
    }

    pub fn without_sidecar(client: &Client) -> Self {
        let hint = "Let the rollout finish. If it has stopped, mend the node that it stopped at.";
        Self::silent(client, "absent", NO_SIDECAR, "its pod has no sidecar", hint)
    }

    fn silent(client: &Client, state: &str, reason: &str, message: &str, hint: &str) -> Self {
        let severity = if reason == NO_SIDECAR { Severity::Info } else { Severity::Warning };
        let finding = Finding {
            reason: reason.into(),
            severity,
            message: Some(message.into()),
            hint: hint.into(),
            since: None,
        };
        Self::answered(client, Answer { state: state.into(), conditions: vec![finding], ..Answer::default() })
    }
}

#[derive(Serialize)]
struct Group {
    reason: String,
    /// The gravest of its conditions'.
    severity: Severity,
    nodes: Vec<String>,
    oldest: Option<Timestamp>,
    shared: bool,
}

#[derive(Serialize)]
pub struct FleetReport {
    severity: Option<Severity>,
    shared_outage: bool,
    states: BTreeMap<String, usize>,
    /// Gravest first.
    reasons: Vec<Group>,
    nodes: Vec<Node>,
    /// Failed Consul nodes of this DaemonSet whose Kubernetes Node is gone. `None` if that cannot be told.
    orphans: Option<Vec<String>>,
    /// With `--wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

impl FleetReport {
    pub fn of(mut nodes: Vec<Node>, orphans: Option<Vec<String>>) -> Self {
        nodes.sort_by(|a, b| (a.name.len(), &a.name, &a.pod).cmp(&(b.name.len(), &b.name, &b.pod)));
        let mut states = BTreeMap::from(STATES.map(|state| (state.to_owned(), 0)));
        let mut groups = BTreeMap::new();
        for node in &nodes {
            *states.entry(node.state.clone()).or_default() += 1;
            for Finding { reason, severity, since, .. } in &node.conditions {
                let known = Reason::named(reason);
                let group = groups.entry((known.is_none(), known, reason)).or_insert_with(|| Group {
                    reason: reason.clone(),
                    severity: Severity::Info,
                    nodes: Vec::new(),
                    oldest: None,
                    shared: false,
                });
                group.severity = group.severity.min(*severity);
                group.oldest = group.oldest.into_iter().chain(*since).min();
                if group.nodes.last() != Some(&node.name) {
                    group.nodes.push(node.name.clone());
                }
            }
        }
        let mut reasons: Vec<_> = groups.into_values().collect();
        reasons.sort_by_key(|group| group.severity);
        let asked = nodes.iter().filter(|node| node.state != "absent").count();
        let answered = asked - nodes.iter().filter(|node| node.state == "unreachable").count();
        for group in reasons.iter_mut().filter(|group| can_be_an_outage(&group.reason)) {
            let out_of = if group.reason == UNREACHABLE { asked } else { answered };
            group.shared = group.nodes.len() > 1 && group.nodes.len() * 2 > out_of;
        }
        let (severity, shared_outage) =
            (reasons.first().map(|group| group.severity), reasons.iter().any(|group| group.shared));
        let orphans = orphans.filter(|found| !found.is_empty() || nodes.iter().all(|n| n.redacted.is_none()));
        Self { severity, shared_outage, states, reasons, nodes, orphans, rollout: None }
    }

    pub fn passes(&self, fail_on: FailOn) -> bool {
        let passes = |node: &Node| fail_on.passes(&node.state, node.conditions.iter().map(|it| it.severity));
        self.rollout.as_ref().is_none_or(Rollout::is_done) && self.nodes.iter().all(passes)
    }

    fn all_ready(&self) -> bool {
        self.nodes.iter().all(|node| node.state == "ready")
    }

    pub fn render(&self, now: Timestamp, palette: Palette) -> String {
        let mut page = Page::new(palette);
        self.rollout.iter().for_each(|rollout| rollout.render(&mut page));
        page.line(if self.all_ready() { GOOD } else { HEADING }, &self.headline());
        self.severity.inspect(|severity| page.line(style_of(*severity), meaning(*severity)));
        page.table(self.reasons.iter().map(|group| {
            let mut names = group.nodes.iter().take(NAMES_SHOWN).cloned().collect::<Vec<_>>().join(" ");
            if let more @ 1.. = group.nodes.len().saturating_sub(NAMES_SHOWN) {
                names += &format!(" and {more} more");
            }
            let oldest = group.oldest.map(|since| format!(" oldest {}", age(since, now))).unwrap_or_default();
            row(
                style_of(group.severity),
                [&group.reason, group.severity.name(), &group.nodes.len().to_string(), &names, &oldest],
            )
        }));
        for group in &self.reasons {
            let all =
                self.nodes.iter().flat_map(|node| node.conditions.iter().map(move |found| (node, found)));
            let oldest = all
                .filter(|(_, found)| found.reason == group.reason)
                .min_by_key(|(_, found)| (found.severity, found.since));
            if let Some((node, found)) = oldest {
                page.gap();
                page.line(HEADING, &format!("{} on {} (pod {})", group.reason, node.name, node.pod));
                found.message.iter().for_each(|message| page.line(PLAIN, &excerpt(message, 500)));
                page.line(PLAIN, &format!("Next: {}", excerpt(&found.hint, 500)));
            }
        }
        self.show_orphans(&mut page);
        for why in BTreeSet::from_iter(self.nodes.iter().filter_map(|node| node.redacted.as_ref())) {
            let nodes = self.nodes.iter().filter(|node| node.redacted.as_ref() == Some(why)).count();
            page.gap();
            page.line(
                PLAIN,
                &format!("No messages or failed Consul nodes from {}: {why}.", count(nodes, "node")),
            );
        }
        page.finish()
    }

    fn show_orphans(&self, page: &mut Page) {
        match self.orphans.as_deref() {
            Some([]) => {}
            None if self.nodes.iter().all(|node| node.failed_clients.is_empty()) => {}
            Some(names) => {
                page.gap();
                page.line(
                    HEADING,
                    &format!("Failed Consul nodes whose Kubernetes Node is gone: {}", some_of(names)),
                );
                page.line(PLAIN, "Next: Unless another cluster has a DaemonSet of this name, run `consul force-leave -prune NAME` for each. Consul does so after 72 hours.");
            }
            None => {
                page.gap();
                page.line(PLAIN, "Some Consul nodes have failed. To see whether their Nodes are gone you need `get` on nodes.");
            }
        }
    }

    fn headline(&self) -> String {
        let mut states: Vec<_> = self.states.iter().filter(|(_, nodes)| **nodes > 0).collect();
        states.sort_by_key(|(state, _)| STATES.iter().position(|known| known == state));
        let states: Vec<_> = states.iter().map(|(state, nodes)| format!("{nodes} {state}")).collect();
        let shared: Vec<_> =
            self.reasons.iter().filter(|group| group.shared).map(|group| &*group.reason).collect();
        let verdict = match &*shared {
            [] if self.all_ready() || self.nodes.len() == 1 => String::new(),
            [] => " Not a shared outage.".into(),
            shared => format!(" A shared outage: {}.", shared.join(", ")),
        };
        format!("{}: {}.{verdict}", count(self.nodes.len(), "node"), states.join(", "))
    }
}

/// One bad Deployment, or an upgrade under way, touches every node and stops none.
fn can_be_an_outage(reason: &str) -> bool {
    let harmless = |reason: Reason| reason.is_about_one_service() || reason == Reason::VersionSkew;
    reason != NO_SIDECAR && !Reason::named(reason).is_some_and(harmless)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kubernetes::PodName;

    /// Each of `nodes` has the state and reason that `trouble` gives for its number.
    fn render(nodes: usize, error: impl Fn(usize) -> Option<(&'static str, &'static str)>) -> String {
        let node = |n: usize| {
            let pod = PodName { namespace: "consul".into(), name: format!("client-{n}") };
            let client = Client { node: format!("node-{n}"), pod, ..Client::default() };
            let (state, reason) = error(n).map_or(("ready", None), |(state, reason)| (state, Some(reason)));
            let finding = |reason: &str| Finding {
                reason: reason.into(),
                severity: Reason::named(reason).map_or(Severity::Warning, Reason::severity),
                message: Some("what\u{1b}[2J".into()),
                hint: "Wait.".into(),
                since: Timestamp::from_second(n as i64).ok(),
            };
            let conditions = reason.into_iter().chain(reason).map(finding).collect();
            match state {
                "unreachable" => Node::unreachable(&client, "no answer in 5s"),
                _ => Node::answered(&client, Answer { state: state.into(), conditions, ..Answer::default() }),
            }
        };
        FleetReport::of((1..=nodes).rev().map(node).collect(), Some(Vec::new()))
            .render(Timestamp::from_second(860).unwrap(), Palette::Plain)
    }

    #[test]
    fn a_few_broken_nodes() {
        let text = render(412, |n| match n {
            17 | 52 | 90 => Some(("unready", "NameReserved")),
            9 | 100 => Some(("unreachable", "")),
            _ => None,
        });
        let expected = r"412 nodes: 407 ready, 3 unready, 2 unreachable. Not a shared outage.
Critical: services are missing from Consul, or wrong there.
NameReserved  critical  3  node-17 node-52 node-90   oldest 14m
Unreachable   warning   2  node-9 node-100

NameReserved on node-17 (pod consul/client-17)
what\u{1b}[2J
Next: Wait.

Unreachable on node-9 (pod consul/client-9)
no answer in 5s
Next: Check the node and the pod, and that the API server may reach the sidecar's port.
";
        assert_eq!(text, expected);
    }

    #[test]
    fn a_pod_that_is_starting_is_not_blamed_on_the_network() {
        let client = Client { obstacle: Some("PodInitializing".into()), ..Client::default() };
        assert!(Node::unreachable(&client, "").conditions[0].hint.contains("fleet --wait"));
    }

    #[test]
    fn a_ghost_on_each_node_does_not_look_like_an_empty_catalog() {
        let second_line =
            |reason| render(3, |_| Some(("degraded", reason))).lines().nth(1).unwrap().to_owned();
        assert!(second_line("Ghost").starts_with("Nothing is lost"));
        assert!(second_line("ServicesMissing").starts_with("Critical"));
    }

    #[test]
    fn an_outage_is_one_reason_on_most_nodes() {
        let text = render(12, |n| (n <= 7).then_some(("degraded", "NoLeader")));
        let expected = "12 nodes: 5 ready, 7 degraded. A shared outage: NoLeader.
Critical: services are missing from Consul, or wrong there.
NoLeader  critical  7  node-1 node-2 node-3 node-4 node-5 and 2 more   oldest 14m\n";
        assert!(text.starts_with(expected), "{text}");
        assert!(render(12, |n| (n <= 6).then_some(("degraded", "NoLeader"))).contains("Not a shared"));
        assert!(render(12, |_| Some(("degraded", "InvalidPod"))).contains("Not a shared"));
        assert!(
            render(3, |_| Some(("newer", "Newer"))).starts_with("3 nodes: 3 newer. A shared outage: Newer.")
        );
        assert_eq!(render(3, |_| None), "3 nodes: 3 ready.\n");
    }
}
