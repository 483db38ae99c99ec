//! `consul-tender policy`: the permission table as a Consul policy or as Kubernetes roles.

use std::fmt::Write;

use super::output::{Failure, Report};
use crate::consul::Consul;
use crate::model::consul::ConsulError;
use crate::model::kubernetes::api_group;
use crate::model::{ConsulRule, Features, Reach, Scope};
use crate::util::parse;

#[derive(Debug, clap::Args)]
#[command(after_help = "Give the feature flags that you give to `run`.\n\n\
    Exit codes: 0 printed or granted, 2 bad input, 3 Consul did not answer or refused.")]
#[command(group(clap::ArgGroup::new("for_account").args(["kubernetes", "grant"])))]
pub struct Args {
    /// Print Kubernetes roles and bindings, in place of the Consul policy
    #[arg(long)]
    kubernetes: bool,

    /// Write the policy to Consul, and bind it to the client pods' logins through this auth method.
    /// CONSUL_HTTP_TOKEN needs acl:write
    #[arg(long, value_name = "AUTH_METHOD", value_parser = parse::word)]
    grant: Option<String>,

    /// The name of the policy and of its role. A policy of that name is replaced
    #[arg(long, value_parser = parse::word, default_value = "consul-tender", requires = "grant")]
    name: String,

    /// Allow registering only names that begin so; repeatable [default: any name]
    #[arg(long, value_name = "PREFIX,...", value_parser = parse::prefixes, conflicts_with = "kubernetes")]
    service_prefix: Vec<parse::List<String>>,

    /// Allow changing only this Consul node, where each has a token of its own [default: any node]
    #[arg(long, value_name = "NAME", value_parser = parse::word, conflicts_with = "for_account")]
    node: Option<String>,

    /// The namespace of the Consul client pods
    #[arg(long, short, value_name = "NAME", value_parser = parse::name, default_value = "consul")]
    #[arg(requires = "for_account")]
    namespace: String,

    /// Their service account
    #[arg(long, value_name = "NAME", value_parser = parse::name, default_value = "consul-client")]
    #[arg(requires = "for_account")]
    service_account: String,

    #[command(flatten)]
    features: Features,
}

pub async fn run(args: &Args) -> Result<Report, Failure> {
    Ok(Report::plain(match &args.grant {
        Some(method) => grant(args, method).await?,
        None if args.kubernetes => kubernetes_roles(args),
        None => consul_policy(args),
    }))
}

/// Writes only what differs, so it can run at every upgrade, and again after a failure.
async fn grant(args: &Args, method: &str) -> Result<String, Failure> {
    let Args { name, namespace, service_account, .. } = args;
    let consul = Consul::from_environment().map_err(|bad| Failure::BadInput(bad.to_string()))?;
    let selector =
        format!("serviceaccount.namespace==\"{namespace}\" and serviceaccount.name==\"{service_account}\"");
    let granted = async {
        if !consul.has_auth_method(method).await? {
            return Ok(None);
        }
        let policy = consul.put_policy(name, &consul_policy(args)).await?;
        let role = consul.put_role(name).await?;
        let rule = consul.put_binding_rule(method, &selector, name).await?;
        Ok(Some(format!("policy {name}: {policy}\nrole {name}: {role}\nbinding rule of {method}: {rule}\n")))
    };
    let failure = |cause| Failure::NoAnswer(format!("{cause} (from {})", consul.address()));
    let granted = granted.await.map_err(|error: ConsulError| failure(error.condition().message))?;
    granted.ok_or_else(|| failure(format!("Consul has no auth method {method}")))
}

/// The heads of the HCL blocks that grant a rule.
fn blocks(rule: &ConsulRule, args: &Args) -> Vec<String> {
    let resource = rule.resource;
    let mut prefixes: Vec<_> = parse::all(&args.service_prefix).collect();
    prefixes.sort();
    prefixes.dedup();
    match (rule.reach, &args.node) {
        (Reach::OwnNode, Some(node)) => vec![format!("{resource} \"{node}\"")],
        (Reach::OwnServices, _) if !prefixes.is_empty() => {
            prefixes.iter().map(|prefix| format!("{resource}_prefix \"{prefix}\"")).collect()
        }
        _ => vec![format!("{resource}_prefix \"\"")],
    }
}

fn consul_policy(args: &Args) -> String {
    let grants: Vec<_> = args
        .features
        .consul()
        .flat_map(|rule| blocks(rule, args).into_iter().map(move |block| (block, rule)))
        .collect();
    let mut text = String::new();
    for (block, rule) in &grants {
        let _ = writeln!(text, "# {}", rule.why);
        // Write includes read, so the read rule leaves only its comment.
        if rule.access == "write"
            || !grants.iter().any(|(other, rule)| other == block && rule.access == "write")
        {
            let _ = writeln!(text, "{block} {{ policy = \"{}\" }}\n", rule.access);
        }
    }
    format!("{}\n", text.trim_end())
}

fn kubernetes_roles(args: &Args) -> String {
    let Args { namespace, service_account, features, .. } = args;
    let mut text = String::new();
    for (scope, place) in
        [(Scope::Cluster, None), (Scope::JournalNamespace, features.journal_namespace.as_ref())]
    {
        let mut rules = String::new();
        for rule in features.kubernetes().filter(|rule| rule.scope == scope) {
            let (why, resource, verbs, group) =
                (rule.why, rule.resource, rule.verbs.join(", "), api_group(rule.resource));
            let _ = writeln!(
                rules,
                "  # {why}\n  - apiGroups: [\"{group}\"]\n    resources: [{resource}]\n    verbs: [{verbs}]"
            );
        }
        if rules.is_empty() {
            continue;
        }
        let kind = if place.is_some() { "Role" } else { "ClusterRole" };
        let name = format!("consul-tender-{namespace}");
        let place = place.map(|namespace| format!(", namespace: \"{namespace}\"")).unwrap_or_default();
        let head = |kind: &str| {
            format!("---\napiVersion: {RBAC}/v1\nkind: {kind}\nmetadata: {{name: {name}{place}}}\n")
        };
        let _ = write!(
            text,
            "{}rules:\n{rules}{}roleRef: {{apiGroup: {RBAC}, kind: {kind}, name: {name}}}\n\
             subjects:\n  - {{kind: ServiceAccount, name: \"{service_account}\", namespace: \"{namespace}\"}}\n",
            head(kind),
            head(&format!("{kind}Binding")),
        );
    }
    text
}

const RBAC: &str = "rbac.authorization.k8s.io";
