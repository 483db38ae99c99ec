//! `consul-tender fleet NAME`: finds a service, a pod or an address on whichever nodes have it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::ask::Asker;
use crate::cli::client_pod::ClientPod;
use crate::cli::clients::Client;
use crate::cli::layout::{BAD, GOOD, PLAIN, Page, Palette};
use crate::cli::output::{Failure, Output, Report};
use crate::cli::status::lookup::Lookup;
use crate::kubernetes::Kubernetes;
use crate::model::StatusReply;
use crate::util::parse;
use crate::util::text::{count, some_of};

const NODES_SHOWN: usize = 10;

#[derive(Serialize)]
struct Found<'a> {
    query: &'a str,
    /// Some node has it, and all that matches is registered.
    registered: bool,
    /// How many instances match, and how many of those callers find passing.
    instances: usize,
    passing: usize,
    /// Those where it is not registered come first.
    nodes: Vec<Lookup<'a>>,
    /// The nodes whose sidecar is absent or did not answer.
    unanswered: BTreeSet<String>,
    /// The nodes whose sidecar has shown no names, each with the cause.
    redacted: BTreeMap<String, String>,
}

pub async fn run(
    asker: &Asker<'_>,
    clients: &[Client],
    query: &str,
    output: &Output,
) -> Result<Report, Failure> {
    let Asker { api, tokens, .. } = asker;
    // A sidecar says nothing of a pod that asks for nothing, so the API server must say where that is.
    let homes = nodes_with_pod(api, query).await;
    let (mut statuses, mut unanswered, mut redacted) = (Vec::new(), BTreeSet::new(), BTreeMap::new());
    let take = |client: &Client, answer| match answer {
        Ok(StatusReply::Whole(status))
            if homes.contains(&client.node) || !Lookup::new(query, &status).found_nothing() =>
        {
            statuses.push(status)
        }
        Ok(StatusReply::Whole(_)) => {}
        Ok(StatusReply::Public(_)) => redacted.extend([(client.node.clone(), tokens.why_redacted(client))]),
        Err(_) => unanswered.extend([client.node.clone()]),
    };
    asker.ask_each(clients, take).await?;
    if statuses.is_empty() && !redacted.is_empty() {
        return Err(Failure::NoAnswer(format!("cannot tell where {query} is. {}", unsearched(&redacted))));
    }
    statuses.sort_by(|a, b| a.node.kubernetes_name.cmp(&b.node.kubernetes_name));

    let mut nodes = Vec::new();
    for status in &statuses {
        let lookup = nodes.push_mut(Lookup::new(query, status));
        if lookup.found_nothing()
            && let Ok(node) = parse::name(&status.node.kubernetes_name)
        {
            lookup.consider_pods(api.pods_on(&node).await.ok().as_deref());
        }
    }
    nodes.sort_by_key(|lookup| lookup.registered);
    let registered = nodes.first().is_some_and(|lookup| lookup.registered);
    let (instances, passing) =
        (nodes.iter().map(|it| it.services.len()).sum(), nodes.iter().map(|it| it.passing).sum());
    let found = Found { query, registered, instances, passing, nodes, unanswered, redacted };
    Ok(output.report(registered, &found, |palette| found.render(Timestamp::now(), palette)))
}

/// Empty if the query can name no pod, or pods may not be listed there.
async fn nodes_with_pod(api: &Kubernetes, query: &str) -> BTreeSet<String> {
    let (namespace, name) =
        query.split_once('/').map_or((None, query), |(namespace, name)| (Some(namespace), name));
    let (namespace, field) =
        match (namespace.map(parse::name).transpose(), parse::ip(name), parse::name(name)) {
            (Ok(namespace), Ok(ip), _) => (namespace, format!("status.podIP={ip}")),
            (Ok(namespace), _, Ok(name)) => (namespace, format!("metadata.name={name}")),
            _ => return BTreeSet::new(),
        };
    let pods = api.pods_with_field::<ClientPod>(namespace, field).await.unwrap_or_default();
    pods.into_iter().filter_map(|pod| pod.spec.node_name).collect()
}

fn unsearched(redacted: &BTreeMap<String, String>) -> String {
    let causes = Vec::from_iter(BTreeSet::from_iter(redacted.values().map(String::as_str)));
    format!("No names were shown on {}: {}.", some_of(redacted.keys()), causes.join("; "))
}

impl Found<'_> {
    fn render(&self, now: Timestamp, palette: Palette) -> String {
        let Self { query, registered, instances, passing, nodes, unanswered, redacted } = self;
        let sound = nodes.iter().filter(|lookup| lookup.registered).count();
        let headline = match nodes.len() {
            0 => format!("No sidecar that answered has a service, a pod or an address {query}."),
            _ if *registered => format!("{query} is registered on {}.", count(sound, "node")),
            all => format!("{query} is on {}, and registered on {sound}.", count(all, "node")),
        };
        let mut page = Page::new(palette);
        let health =
            (*instances > 0).then(|| format!("Passing: {passing} of {}. ", count(*instances, "instance")));
        let style = if *registered && *passing > 0 { GOOD } else { BAD };
        page.line(style, &(health.unwrap_or_default() + &headline));
        if !unanswered.is_empty() {
            page.line(PLAIN, &format!("It may also be where no sidecar answered: {}.", some_of(unanswered)));
        }
        if !redacted.is_empty() {
            page.line(PLAIN, &unsearched(redacted));
        }
        if nodes.len() > NODES_SHOWN {
            page.line(PLAIN, &format!("The first {NODES_SHOWN} follow; --json has them all."));
        }
        let pages = nodes.iter().take(NODES_SHOWN).map(|lookup| lookup.render(now, palette));
        Vec::from_iter([page.finish()].into_iter().chain(pages)).join("\n")
    }
}
