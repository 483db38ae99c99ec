//! What a rollout of the clients would do to the services that applications have registered by themselves.

use std::collections::BTreeMap;

use super::args::Args;
use super::findings::Finding;
use super::node::AgentFacts;
use crate::cli::vetting::vet;
use crate::consul::Consul;
use crate::disk::Home;
use crate::journal::{Fates, survey};
use crate::kubernetes::Kubernetes;
use crate::model::consul::Service;
use crate::model::kubernetes::Pods;
use crate::model::{Allow, Reason};
use crate::util::text::{count, excerpt};

pub const CHECK: &str = "self-registered";

pub async fn check(consul: &Consul, facts: &AgentFacts, args: &Args, allow: &Allow) -> Finding {
    let Some(on_agent) = facts.all_registrations() else {
        return Finding::skipped(CHECK, "needs the whole list of the agent's services");
    };
    let own = on_agent.services.iter().filter(|(_, service)| !service.is_managed());
    let describe = |(id, service): (_, &Service)| {
        let host = if service.address.is_empty() { "this node" } else { &service.address };
        (id, excerpt(&format!("{id} ({}, on {host} port {})", service.name, service.port), 400))
    };
    let services: BTreeMap<&String, _> = own.map(describe).collect();
    let (what, has_journal) = (count(services.len(), "service"), args.features.journal_namespace.is_some());
    let loses = |rollout, hint| {
        let message = format!("{rollout} loses what the agent's disk or configuration does not keep: {what}");
        Finding::warning(CHECK, message, hint).listing(services.values().cloned())
    };
    if services.is_empty() {
        return Finding::ok(CHECK, "none, so a rollout loses nothing");
    } else if args
        .pod
        .data_dir
        .as_ref()
        .is_some_and(|dir| Home::of(dir, args.features.registrations_dir.as_deref()).is_kept)
    {
        return Finding::ok(CHECK, format!("{what}, kept on the node's disk"))
            .listing(services.into_values());
    } else if !has_journal {
        let hint = "Annotate their pods. Or set --registrations-dir and --journal-namespace, and run `consul-tender attach` first.";
        return loses("every rollout of the clients", hint);
    } else if !args.is_beside_a_sidecar() {
        let hint = "Run `consul-tender attach` first, as the chart does. `consul-tender survey` shows what that saves.";
        return loses("the rollout that adds the sidecar", hint);
    }
    let fates = match fates(consul, args, allow).await {
        Ok(fates) => fates,
        Err(cause) => {
            return Finding::skipped(CHECK, format!("cannot tell which of {what} would come back: {cause}"));
        }
    };
    let lost: Vec<_> = (services.iter())
        .filter_map(|(id, service)| Some(format!("{service}: {}", fates.get(*id)?.as_ref().err()?)))
        .collect();
    match lost.len() {
        0 => Finding::ok(CHECK, format!("{what}, left to the journal")).listing(services.into_values()),
        n => Finding::warning(
            CHECK,
            format!("{n} of {what} would not come back after a rollout"),
            "Add an --allow rule, or widen the token, where that is the cause. Otherwise change the registration, unless its pod has ended.",
        )
        .because(Reason::Withheld)
        .listing(lost),
    }
}

async fn fates(consul: &Consul, args: &Args, allow: &Allow) -> Result<Fates, String> {
    let (node, data_dir) = args
        .node_name
        .as_ref()
        .zip(args.pod.data_dir.as_ref())
        .ok_or("that needs --node-name and --data-dir")?;
    let pods = Kubernetes::for_operator(None, None).await?.pods_on(node).await;
    let pods = Pods::listing(pods.map_err(|error| error.condition().message)?);
    let mut fates =
        survey(data_dir, &pods, allow).map_err(|error| format!("{}: {error}", data_dir.display()))?;
    vet(&mut fates, consul).await.map_err(|error| error.to_string())?;
    Ok(fates)
}
