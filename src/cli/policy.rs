//! `consul-tender policy`: the permission table as a Consul policy or as Kubernetes roles.

use std::fmt::Write;

use super::output::{Failure, Report};
use crate::consul::Consul;
use crate::model::consul::ConsulError;
use crate::model::kubernetes::api_group;
use crate::model::{ConsulRule, Features, Reach, Scope};
use crate::util::parse;
use crate::util::text::{count, some_of};

#[derive(Debug, clap::Args)]
#[command(after_help = "Give the feature flags that you give to `run`.\n\n\
    Exit codes: 0 done, 2 bad input, 3 Consul did not answer or refused.")]
#[command(group(clap::ArgGroup::new("for_account").args(["kubernetes", "grant"])))]
#[command(group(clap::ArgGroup::new("in_consul").args(["grant", "revoke"])))]
pub struct Args {
    /// Print Kubernetes roles and bindings, in place of the Consul policy
    #[arg(long)]
    kubernetes: bool,

    /// Write the policy to Consul, and bind it to the client pods' logins through this auth method.
    /// CONSUL_HTTP_TOKEN needs acl:write
    #[arg(long, value_name = "AUTH_METHOD", value_parser = parse::word)]
    grant: Option<String>,

    /// Bind it to a copy of that auth method, called NAME, so that the agents' tokens do not gain the policy and
    /// logins expire. The sidecars must log in through the copy
    #[arg(long, requires = "grant")]
    own_auth_method: bool,

    /// Remove from Consul what --grant has made, and the sidecars' logins. CONSUL_HTTP_TOKEN needs acl:write
    #[arg(long, conflicts_with = "kubernetes")]
    revoke: bool,

    /// The name of the policy and of its role. A policy of that name is replaced
    #[arg(long, value_parser = parse::word, default_value = "consul-tender", requires = "in_consul")]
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
        None if args.revoke => revoke(&args.name).await?,
        None if args.kubernetes => kubernetes_roles(args),
        None => consul_policy(args),
    }))
}

fn connect() -> Result<Consul, Failure> {
    Consul::from_environment().map_err(|bad| Failure::BadInput(bad.to_string()))
}

fn failure(consul: &Consul) -> impl Fn(ConsulError) -> Failure {
    |error| Failure::NoAnswer(format!("{} (from {})", error.condition().message, consul.address()))
}

/// Writes only what differs, so it can run at every upgrade, and again after a failure.
async fn grant(args: &Args, theirs: &str) -> Result<String, Failure> {
    let (Args { name, namespace, service_account, .. }, consul) = (args, connect()?);
    let (failed, mut text) = (failure(&consul), String::new());
    if !consul.has_auth_method(theirs).await.map_err(&failed)? {
        return Err(Failure::NoAnswer(format!(
            "Consul has no auth method {theirs} (from {})",
            consul.address()
        )));
    }
    let method = if args.own_auth_method { name } else { theirs };
    if args.own_auth_method {
        let copied = consul.copy_auth_method(theirs, name).await.map_err(&failed)?;
        let taken = || Failure::BadInput(format!("--name: another auth method is called {name}"));
        let _ = writeln!(text, "auth method {name}: {}", copied.ok_or_else(taken)?);
    }
    let selector =
        format!("serviceaccount.namespace==\"{namespace}\" and serviceaccount.name==\"{service_account}\"");
    let policy = consul.put_policy(name, &consul_policy(args)).await.map_err(&failed)?;
    let role = consul.put_role(name).await.map_err(&failed)?;
    let rule = consul.put_binding_rule(method, &selector, name).await.map_err(&failed)?;
    let _ = writeln!(text, "policy {name}: {policy}\nrole {name}: {role}\nbinding rule of {method}: {rule}");
    // Tokens keep the roles that they have, so sidecars that have logged in there lose nothing.
    if method != theirs && consul.remove_binding_rules(theirs, name).await.map_err(&failed)? > 0 {
        let _ = writeln!(text, "binding rule of {theirs}: removed");
    }
    Ok(text)
}

async fn revoke(name: &str) -> Result<String, Failure> {
    let consul = connect()?;
    let removed = consul.revoke(name).await.map_err(failure(&consul))?;
    let lines =
        removed.iter().filter(|(_, n)| *n > 0).map(|(kind, n)| format!("removed {}\n", count(*n, kind)));
    match (String::from_iter(lines), some_of(consul.grants().await.map_err(failure(&consul))?)) {
        (text, _) if !text.is_empty() => Ok(text),
        (_, others) if others.is_empty() => Ok("Consul has nothing of consul-tender's.\n".into()),
        (_, others) => {
            Err(Failure::BadInput(format!("--name: nothing is called {name}; there are: {others}")))
        }
    }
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
