//! `consul-tender policy`: the permission table as a Consul policy or as Kubernetes roles.

use std::fmt::Write;

use crate::model::{ConsulRule, Features, Reach, Scope};
use crate::util::parse;

#[derive(Debug, clap::Args)]
#[command(after_help = "Give the feature flags that you give to `run`.\n\n\
    Exit codes: 0 printed, 2 bad input.")]
pub struct Args {
    /// Print Kubernetes roles and bindings, in place of the Consul policy
    #[arg(long)]
    kubernetes: bool,

    /// Allow registering only names that begin so; repeatable [default: any name]
    #[arg(long, value_name = "PREFIX,...", value_parser = parse::prefixes, conflicts_with = "kubernetes")]
    service_prefix: Vec<parse::List<String>>,

    /// Allow changing only this Consul node, where each has a token of its own [default: any node]
    #[arg(long, value_name = "NAME", value_parser = parse::word, conflicts_with = "kubernetes")]
    node: Option<String>,

    /// The namespace of the Consul client pods
    #[arg(long, short, value_name = "NAME", value_parser = parse::name, default_value = "consul")]
    #[arg(requires = "kubernetes")]
    namespace: String,

    /// Their service account
    #[arg(long, value_name = "NAME", value_parser = parse::name, default_value = "consul-client")]
    #[arg(requires = "kubernetes")]
    service_account: String,

    #[command(flatten)]
    features: Features,
}

pub fn render(args: &Args) -> String {
    if args.kubernetes { kubernetes_roles(args) } else { consul_policy(args) }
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
            let (why, resource, verbs) = (rule.why, rule.resource, rule.verbs.join(", "));
            let _ = writeln!(
                rules,
                "  # {why}\n  - apiGroups: [\"\"]\n    resources: [{resource}]\n    verbs: [{verbs}]"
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
