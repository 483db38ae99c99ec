//! What catalog sync has registered that `--services` would not take over.

use std::collections::{BTreeMap, BTreeSet};

use super::args::Args;
use super::findings::Finding;
use super::node::AgentFacts;
use crate::consul::Consul;
use crate::kubernetes::{Kubernetes, Selection};
use crate::model::Allow;
use crate::model::consul::Service as Entry;
use crate::model::kubernetes::{KubeError, Pod, Service};
use crate::plan::Policy;
use crate::plan::services::endpoints::takeover::{difference, is_named};
use crate::util::parse;
use crate::util::text::{count, excerpt};

const CHECK: &str = "catalog-sync";

/// How many instances of each name have each difference.
type Differences = BTreeMap<(String, String), usize>;

pub async fn check(consul: &Consul, facts: &AgentFacts, args: &Args, allow: &Allow) -> Finding {
    let entries = match consul.services_of_other_node(&args.sync_node).await {
        Ok((_, true)) => return Finding::skipped(CHECK, "ACLs hide some of its entries"),
        Ok((entries, _)) if entries.is_empty() => {
            return Finding::ok(CHECK, format!("the Consul node {} has no services", args.sync_node));
        }
        Ok((entries, _)) => entries,
        Err(error) => return Finding::skipped(CHECK, error.to_string()),
    };
    let api = match Kubernetes::for_operator(None, None).await {
        Ok(api) => api,
        Err(cause) => return Finding::skipped(CHECK, cause),
    };
    let nodes: BTreeSet<_> = entries.values().map(|entry| entry.mark("external-k8s-node-name")).collect();
    let members = consul.members(|member| member.alive && nodes.contains(&*member.name)).await;
    let members = members.ok().filter(|_| matches!(facts.members, Ok(Some(_))));
    let agents = members.map(|members| members.kept.into_iter().map(|member| member.name).collect());
    let differences = match compare(&api, &entries, agents.as_ref(), args, allow).await {
        Ok(differences) => differences,
        Err(error) => return Finding::skipped(CHECK, error.condition().message),
    };
    let all = count(entries.len(), "instance");
    match differences.values().sum::<usize>() {
        0 => Finding::ok(CHECK, format!("the sidecars would register what sync has: {all}")),
        n => Finding::warning(
            CHECK,
            format!("the sidecars would not register {n} of sync's {all} as they are"),
            "Correct each cause, or keep catalog sync for those Services.",
        )
        .listing(differences.iter().map(|((name, why), n)| excerpt(&format!("{name} ({n}): {why}"), 400))),
    }
}

/// One namespace and one Service's pods at a time, since this may run in the sidecar's small container.
async fn compare(
    api: &Kubernetes,
    entries: &BTreeMap<String, Entry>,
    agents: Option<&BTreeSet<String>>,
    args: &Args,
    allow: &Allow,
) -> Result<Differences, KubeError> {
    let (settings, policy) =
        (args.services.with(&args.features), Policy { allow: allow.clone(), ..Policy::default() });
    let mut grouped: BTreeMap<&str, BTreeMap<&str, Vec<_>>> = BTreeMap::new();
    for (id, entry) in entries {
        grouped
            .entry(entry.mark("external-k8s-ns"))
            .or_default()
            .entry(&entry.name)
            .or_default()
            .push((id.as_str(), entry));
    }
    let mut differences = Differences::new();
    for (namespace, names) in grouped {
        let services: Vec<Service> = match parse::name(namespace) {
            Ok(namespace) => api.list(&Selection::services_in(&namespace)).await?.0,
            Err(_) => Vec::new(),
        };
        for (name, instances) in names {
            let mut candidates = Vec::new();
            for service in services.iter().filter(|service| is_named(&settings, namespace, service, name)) {
                candidates.push((service, selected_by(api, namespace, service).await?));
            }
            for instance in instances {
                let of_each = candidates
                    .iter()
                    .map(|(service, pods)| difference(&settings, &policy, instance, service, pods));
                let unnamed = || Some("no Service has this name with these --services-* settings".into());
                let node = instance.1.mark("external-k8s-node-name");
                let has_no_agent = !node.is_empty() && agents.is_some_and(|agents| !agents.contains(node));
                let why = of_each.min().unwrap_or_else(unnamed);
                if let Some(why) =
                    why.or_else(|| has_no_agent.then(|| format!("no agent is named after its node, {node}")))
                {
                    *differences.entry((name.into(), why)).or_default() += 1;
                }
            }
        }
    }
    Ok(differences)
}

async fn selected_by(api: &Kubernetes, namespace: &str, service: &Service) -> Result<Vec<Pod>, KubeError> {
    let selector: Vec<_> =
        service.spec.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    if selector.is_empty() {
        return Ok(Vec::new());
    }
    let pods: Vec<Pod> = api.pods_labelled(Some(namespace), &selector.join(",")).await?;
    Ok(pods.into_iter().filter(|pod| !pod.finished && service.selects(pod)).collect())
}
