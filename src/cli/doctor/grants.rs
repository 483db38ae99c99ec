//! Tries each row of the permission table, and gives the rule to add for each that is missing.

use std::collections::BTreeSet;

use super::args::Args;
use super::findings::Finding;
use super::node::AgentFacts;
use crate::consul::Consul;
use crate::kubernetes::Kubernetes;
use crate::model::consul::{ErrorKind, MANAGER, POD_MARK, Result};
use crate::model::kubernetes::{Access, KubeError, api_group};
use crate::model::{ConsulRule, Feature, KubernetesRule, Reach, Scope};
use crate::util::parse;
use crate::util::text::some_of;

const CONSUL: &str = "consul-acl";
pub const KUBERNETES: &str = "kubernetes-rbac";
/// Only a rule for every name covers it.
const ANY_SERVICE: &str = "0-any-service";

enum Grant {
    Given,
    /// For the services that are here, and not for every name.
    Narrow,
    Missing,
    Unknown(String),
}

impl Grant {
    fn shown_by<T>(result: &Result<T>, whole: impl FnOnce(&T) -> bool) -> Self {
        match result {
            Ok(answer) if whole(answer) => Self::Given,
            Err(error) if error.kind != ErrorKind::Forbidden => Self::Unknown(error.to_string()),
            _ => Self::Missing,
        }
    }
}

pub async fn in_consul(consul: &Consul, facts: &AgentFacts, args: &Args) -> Vec<Finding> {
    match &facts.agent {
        Err(error) if error.is_unknown_token() => {
            let hint = "Check CONSUL_HTTP_TOKEN and CONSUL_HTTP_TOKEN_FILE.";
            return vec![Finding::failed(CONSUL, error.condition().message, hint)];
        }
        // An agent holds its state locked while its sync waits for a leader, which is reported already.
        Err(error) if error.kind == ErrorKind::TimedOut && !facts.reaches_servers() => {}
        Err(error) if error.kind != ErrorKind::Forbidden => {
            let hint = match error.kind {
                ErrorKind::TimedOut => "Read the agent's log, and check its CPU limit.",
                _ => "Check that CONSUL_HTTP_ADDR names a Consul agent, with the right scheme.",
            };
            return vec![Finding::failed("agent", error.to_string(), hint)];
        }
        _ => {}
    }
    let prefixes: Vec<_> = parse::all(&args.service_prefix).map(String::as_str).collect();
    let mut findings = Vec::new();
    for rule in args.features.consul() {
        let ConsulRule { resource, access, why, .. } = rule;
        findings.push(match try_in_consul(rule, consul, facts, &prefixes).await {
            Grant::Given => Finding::ok(CONSUL, format!("{resource}:{access}")),
            Grant::Narrow => Finding::ok(CONSUL, format!("{resource}:{access}, for some names only")),
            Grant::Unknown(cause) => Finding::skipped(CONSUL, format!("{resource}:{access}: {cause}")),
            Grant::Missing => {
                let narrowed = rule.reach == Reach::OwnServices && !prefixes.is_empty();
                let rules = if narrowed { &prefixes[..] } else { &[""] }.iter();
                let message = format!("{resource}:{access} is missing ({why})");
                Finding::failed(CONSUL, message, "Add to the token's policy:").listing(
                    rules.map(|prefix| format!("{resource}_prefix \"{prefix}\" {{ policy = \"{access}\" }}")),
                )
            }
        });
    }
    findings
}

async fn try_in_consul(rule: &ConsulRule, consul: &Consul, facts: &AgentFacts, prefixes: &[&str]) -> Grant {
    let allows = async |names: &[&str]| {
        Grant::shown_by(&consul.denied(rule.resource, rule.access, names).await, BTreeSet::is_empty)
    };
    match (rule.resource, rule.access, &facts.agent) {
        ("agent", "read", agent) => Grant::shown_by(agent, |_| true),
        ("node", "read", _) => Grant::shown_by(&facts.members, Option::is_some),
        ("service", "read", _) => Grant::shown_by(&facts.on_agent, |on_agent| !on_agent.filtered),
        ("service", "write", _) => {
            let names = if prefixes.is_empty() { &[ANY_SERVICE] } else { prefixes };
            let on_agent = facts.on_agent.iter().flat_map(|on_agent| on_agent.services.values());
            let ours = on_agent.filter(|service| {
                service.mark("managed-by") == MANAGER || !service.mark(POD_MARK).is_empty()
            });
            let one_of_ours: Vec<_> = ours.take(1).map(|service| &*service.name).collect();
            match allows(names).await {
                Grant::Missing if prefixes.is_empty() && !one_of_ours.is_empty() => {
                    match allows(&one_of_ours).await {
                        Grant::Given => Grant::Narrow,
                        grant => grant,
                    }
                }
                grant => grant,
            }
        }
        (.., Ok(agent)) => allows(&[&agent.name]).await,
        // Write includes read, so a token that may not read may not write.
        ("agent", _, agent) => Grant::shown_by(agent, |_| true),
        (.., Err(_)) => Grant::Unknown("needs the node's name, and so agent:read".into()),
    }
}

pub async fn in_kubernetes(args: &Args) -> Vec<Finding> {
    let api = match Kubernetes::for_operator(None, None).await {
        Ok(api) => api,
        Err(cause) => {
            return vec![Finding::failed(KUBERNETES, cause, "Set KUBECONFIG, or run this in the pod.")];
        }
    };
    let mut findings = Vec::new();
    for rule in args.features.kubernetes() {
        match try_in_kubernetes(rule, &api, args).await {
            Ok(finding) => findings.push(finding),
            Err(error) => {
                let hint = match error.is_forbidden() {
                    true => "Ask as someone who may, or leave out --service-account.",
                    false => "Check the API server, the path to it, and the credentials.",
                };
                findings.push(Finding::failed(KUBERNETES, error.condition().message, hint));
                break;
            }
        }
    }
    findings
}

async fn try_in_kubernetes(
    rule: &KubernetesRule,
    api: &Kubernetes,
    args: &Args,
) -> Result<Finding, KubeError> {
    let KubernetesRule { resource, why, .. } = *rule;
    let namespace = match rule.scope {
        Scope::Cluster => None,
        Scope::JournalNamespace => args.features.journal_namespace.as_deref(),
    };
    let mut missing = Vec::new();
    for &verb in rule.verbs {
        if !api.allows(args.service_account.as_ref(), Access { verb, resource }, namespace).await? {
            missing.push(verb);
        }
    }
    let who =
        args.service_account.as_ref().map_or("the caller".into(), |(home, name)| format!("{home}/{name}"));
    let place = namespace.map(|name| format!(" in {name}")).unwrap_or_default();
    if missing.is_empty() {
        return Ok(Finding::ok(KUBERNETES, format!("{who} may {} {resource}{place}", some_of(rule.verbs))));
    }
    let verbs = missing.join(", ");
    let message = format!("{who} may not {verbs} {resource}{place} ({why})");
    let role = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let hint = match &args.service_account {
        _ if args.is_beside_a_sidecar() => format!("Add to its {role}{place}:"),
        Some(_) => format!("Install the chart, which grants this. Or add to its {role}{place}:"),
        None => format!(
            "Give --service-account to ask about the sidecar's, to which the chart grants this. Or add to the caller's {role}{place}:"
        ),
    };
    let finding = match rule.feature {
        Feature::Events => Finding::warning(KUBERNETES, message, hint),
        _ => Finding::failed(KUBERNETES, message, hint),
    };
    Ok(finding.listing([format!(
        "- {{apiGroups: [\"{}\"], resources: [{resource}], verbs: [{verbs}]}}",
        api_group(resource)
    )]))
}
