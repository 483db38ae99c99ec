//! Pure: the user's values into the overlay. `manifests/daemonset/sidecar.yaml` has the same shape.

use serde::Serialize;
use serde_json::{Value, json};

use super::args::{Args, DEFAULT_IMAGE};
use super::chart::{Item, Servers, Values, host_names};
use super::mesh::{self, Choice};
use super::security;
use crate::util::parse;

/// Of our container and our volume, by which an earlier overlay is recognised.
const NAME: &str = "consul-tender";
const DATA_DIR: &str = "/consul/data";
const STATE_DIR: &str = "/consul/tender";
const PORT: u16 = 8590;
const PORT_NAME: &str = "tender-health";

/// Our chart derives the same name.
const JOURNAL_NAMESPACE: &str = "$(TENDER_POD_NAMESPACE)-tender";

/// The probes, the mounts and the gate all count on these.
const FIXED_FLAGS: [&str; 3] = ["--listen", "--data-dir", "--state-dir"];

/// Holds the agent until the sidecar has settled its node ID, for 20 s at most.
///
/// No value adds an init container, but the chart pastes node meta, unquoted, into the shell
/// command that starts the agent, so this substitution runs first. It must print one word.
const GATE: &str = "`echo held >/consul/data/tender-gate || true; i=0; \
    until [ -e /consul/userconfig/consul-tender/go ] || [ $i -ge 200 ]; do i=$((i+1)); sleep 0.1; done; \
    echo passed >/consul/data/tender-gate || true; [ $i -lt 200 ] && echo opened || echo timed-out`";

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("these values run no client agents for the sidecar to attend; set client.enabled to true")]
    NoClients,
    #[error(
        "with ACLs, say who may register which names, such as: -- --allow shop=web-*. Otherwise anyone who \
         can create a pod could claim any service name"
    )]
    AllowNeeded,
    #[error("global.adminPartitions: the sidecar supports only Consul's default partition")]
    Partition,
    #[error("{0:?} cannot name Kubernetes objects; check --release, global.name and the name overrides")]
    Name(String),
    #[error("{0} cannot be changed: the overlay's probes and volumes depend on it")]
    FixedFlag(&'static str),
    #[error("connectInject: {0}")]
    Injector(String),
    #[error("--no-journal contradicts the sidecar's {0}")]
    NeedsJournal(&'static str),
}

#[derive(Serialize)]
pub struct Overlay<'a> {
    /// For our chart. The official one ignores it, as ours ignores `client`.
    tender: Value,
    client: Client<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Client<'a> {
    node_meta: Value,
    extra_volumes: Vec<Entry<'a, Value>>,
    extra_containers: Vec<Entry<'a, Container>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Entry<'a, T> {
    Theirs(&'a Item),
    Ours(T),
}

/// A struct, where a map would print its keys in alphabetical order.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    name: &'static str,
    image: String,
    args: Vec<String>,
    env: Vec<Value>,
    ports: [Value; 1],
    liveness_probe: Value,
    readiness_probe: Value,
    resources: Value,
    security_context: Value,
    volume_mounts: Vec<Value>,
}

pub fn fit<'a>(values: &'a Values, args: &Args) -> Result<Overlay<'a>, Unfit> {
    if let Some(flag) = FIXED_FLAGS.into_iter().find(|flag| gives(args, flag)) {
        return Err(Unfit::FixedFlag(flag));
    }
    if !values.has_clients() {
        return Err(Unfit::NoClients);
    }
    if values.in_another_partition() {
        return Err(Unfit::Partition);
    }
    if (values.manages_acls() || gives(args, "--login-auth-method")) && !gives(args, "--allow") {
        return Err(Unfit::AllowNeeded);
    }
    if let Some(flag) = ["--journal-namespace", "--prune-ghosts", "--follow-pods"]
        .into_iter()
        .find(|flag| args.no_journal && gives(args, flag))
    {
        return Err(Unfit::NeedsJournal(flag));
    }
    let serves_mesh = matches!(mesh::choose(values, args), Choice::On);
    if serves_mesh {
        mesh::check(values).map_err(Unfit::Injector)?;
    }
    let name = values.full_name(&args.release);
    if !name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.')) {
        return Err(Unfit::Name(name));
    }
    // The chart knows only `configMap` and `secret`. Any other type renders with no fields,
    // which is all that an emptyDir needs.
    let volume = json!({"name": NAME, "type": "emptyDir"});
    Ok(Overlay {
        tender: without_nulls(json!({
            "serviceAccount": format!("{name}-client"),
            "journal": !args.no_journal,
            "journalNamespace": args.sidecar_value("--journal-namespace").flatten().and_then(|name| parse::name(name).ok()),
            "mesh": serves_mesh,
            "bridge": args.bridges(),
        })),
        client: Client {
            // Consul reserves meta keys that begin with "consul-".
            node_meta: json!({"tender-gate": GATE}),
            extra_volumes: append(&values.client.extra_volumes, volume),
            extra_containers: append(&values.client.extra_containers, container(values, args)),
        },
    })
}

/// What the overlay does that its user may not expect.
pub fn warnings(values: &Values, args: &Args) -> Vec<String> {
    let mut warnings: Vec<String> = values
        .quoted_falses()
        .map(|key| {
            format!("{key} is read here as false, but the chart takes quoted text as true; remove the quotes")
        })
        .collect();
    if args.image == DEFAULT_IMAGE {
        warnings.push(format!("no registry has {DEFAULT_IMAGE}; name your own copy with --image"));
    }
    let earlier = values.client.extra_containers.iter().find(|item| is_ours(item));
    let earlier_args = earlier.and_then(|container| container.get("args"));
    if let Some(earlier_args) = earlier_args.filter(|earlier| **earlier != json!(sidecar_args(args))) {
        warnings.push(format!(
            "this replaces the sidecar's arguments {earlier_args}; to keep a flag, repeat it after --"
        ));
    }
    let unknown_servers =
        matches!(values.servers(), Servers::Joined(targets) if joined_hosts(values, targets).is_none());
    if unknown_servers && !gives(args, "--consul-servers") {
        warnings.push(
            "client.join is not a list of host names, so the sidecar cannot rejoin servers that have all moved; \
             name them with -- --consul-servers HOST"
                .to_owned(),
        );
    }
    warnings.extend(mesh::warning(values, args));
    warnings.extend(security::warning(values, &args.release));
    warnings
}

fn gives(args: &Args, flag: &str) -> bool {
    args.sidecar_value(flag).is_some()
}

fn is_ours(item: &Item) -> bool {
    item.get("name").is_some_and(|name| name == NAME)
}

fn append<T>(theirs: &[Item], ours: T) -> Vec<Entry<'_, T>> {
    theirs.iter().filter(|item| !is_ours(item)).map(Entry::Theirs).chain([Entry::Ours(ours)]).collect()
}

fn sidecar_args(args: &Args) -> Vec<String> {
    ["run".to_owned()].into_iter().chain(args.sidecar_flags.iter().cloned()).collect()
}

fn container(values: &Values, args: &Args) -> Container {
    // Equal, as the agent's are by default, so that the pod stays in the Guaranteed class.
    // A bridge is written in one burst, and a pause for lack of CPU would be part of the gap.
    let resources = json!({"cpu": if args.bridges() { "100m" } else { "50m" }, "memory": "32Mi"});
    Container {
        name: NAME,
        image: args.image.clone(),
        args: sidecar_args(args),
        env: environment(values, args),
        ports: [without_nulls(json!({
            "name": PORT_NAME,
            "containerPort": PORT,
            "hostPort": args.host_port.then_some(PORT),
        }))],
        liveness_probe: json!({
            "httpGet": {"path": "/livez", "port": PORT_NAME},
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        }),
        readiness_probe: json!({
            "httpGet": {"path": "/readyz", "port": PORT_NAME},
            "periodSeconds": 2,
            "timeoutSeconds": 2,
        }),
        resources: json!({"requests": resources, "limits": resources}),
        security_context: security_context(values),
        volume_mounts: [
            json!({"name": "data", "mountPath": DATA_DIR}),
            json!({"name": format!("userconfig-{NAME}"), "mountPath": STATE_DIR}),
        ]
        .into_iter()
        .chain(security::mounts(values))
        .collect(),
    }
}

/// Our settings are variables, so that `args` holds only the user's flags, which override them.
fn environment(values: &Values, args: &Args) -> Vec<Value> {
    let release = &args.release;
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let text = |name, value: &str| json!({"name": name, "value": value});
    let mut environment = vec![
        field("TENDER_NODE_NAME", "spec.nodeName"),
        field("TENDER_POD_NAME", "metadata.name"),
        field("TENDER_POD_NAMESPACE", "metadata.namespace"),
        field("TENDER_HOST_IP", "status.hostIP"),
        text("TENDER_DATA_DIR", DATA_DIR),
        text("TENDER_STATE_DIR", STATE_DIR),
    ];
    environment.extend((!args.no_journal).then(|| text("TENDER_JOURNAL_NAMESPACE", JOURNAL_NAMESPACE)));
    environment.extend((!args.no_journal).then(|| text("TENDER_FOLLOW_PODS", "true")));
    if matches!(mesh::choose(values, args), Choice::On) {
        environment.extend(mesh::environment(values).iter().map(|(name, value)| text(name, value)));
    }
    let (hosts, port) = match values.servers() {
        Servers::InChart { port } => {
            (Some(format!("{}-server.$(TENDER_POD_NAMESPACE).svc", values.full_name(release))), port)
        }
        Servers::Joined(targets) => (joined_hosts(values, targets), None),
    };
    environment.extend(hosts.map(|hosts| text("TENDER_CONSUL_SERVERS", &hosts)));
    environment.extend(port.map(|port| text("TENDER_CONSUL_SERVERS_GOSSIP_PORT", &port.to_string())));
    environment.extend(security::environment(values, release).iter().map(|(name, value)| text(name, value)));
    environment
}

fn joined_hosts(values: &Values, targets: &[String]) -> Option<String> {
    host_names(targets).or_else(|| host_names(&values.external_servers()?.hosts))
}

/// The agent's user, because each reads files that the other writes.
fn security_context(values: &Values) -> Value {
    let (user, group) = values.agent_user();
    without_nulls(json!({
        "runAsUser": user,
        "runAsGroup": group,
        "runAsNonRoot": user != Some(0),
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        // The chart's own OpenShift constraints and PodSecurityPolicy allow no seccomp profile.
        "seccompProfile": values.allows_seccomp().then(|| json!({"type": "RuntimeDefault"})),
    }))
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
