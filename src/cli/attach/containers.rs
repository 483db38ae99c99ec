//! The two containers that a stock pod gets, and what their states say of that pod. Pure.

use serde_json::{Map, Value, json};

use super::manifests::{Manifests, list, named, setting, text};
use crate::cli::client_pod::{ClientPod, Mount};
use crate::cli::clients::ATTACHED;

/// Every container of a pod shares this memory, which ends with the pod.
const SHARED_MEMORY: &str = "/dev/shm";
/// The API server refuses ports, probes, resources and hooks in an ephemeral container.
const FIELDS: [&str; 5] = ["image", "imagePullPolicy", "command", "envFrom", "securityContext"];

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Untried,
    Saved,
    /// Each of these has its cause.
    Pending(String),
    Lost(String),
}

pub struct Attachment<'a> {
    manifests: &'a Manifests,
    pub observe: bool,
    /// The names of the two containers. Each run has its own, and its sidecar ends that of the last run.
    pub sidecar: String,
    check: String,
}

impl<'a> Attachment<'a> {
    pub fn new(manifests: &'a Manifests, observe: bool) -> Self {
        let run = String::from_iter(std::iter::repeat_with(fastrand::lowercase).take(5));
        Self {
            manifests,
            observe,
            sidecar: format!("{ATTACHED}{run}"),
            check: format!("consul-tender-check-{run}"),
        }
    }

    pub fn containers(&self, pod: &ClientPod) -> [Value; 2] {
        let Manifests { sidecar: template, rules, .. } = self.manifests;
        let ours = [
            json!({"name": "TENDER_ATTACHED", "value": self.sidecar}),
            json!({"name": "TENDER_STATE_DIR", "value": format!("{SHARED_MEMORY}/{}/{}", pod.metadata.name, self.sidecar)}),
        ];
        let is_dropped = |name: &str| {
            ours.iter().any(|variable| text(variable, "/name") == name)
                || name == "TENDER_ALLOW_FILE"
                || name == "TENDER_REGISTRATIONS_DIR" && !self.has_the_same_disk(pod)
        };
        let env = list(template, "env").filter(|variable| !is_dropped(text(variable, "/name"))).chain(&ours);

        // The sidecar must be done within this pod's grace period, which may be shorter than the next one's.
        let leave_timeout = pod.spec.termination_grace_period_seconds.saturating_sub(2).clamp(1, 60);
        let mut args = template.get("args").and_then(Value::as_array).cloned().unwrap_or(vec!["run".into()]);
        args.push(format!("--leave-timeout={leave_timeout}s").into());
        args.extend(rules.iter().map(|rules| format!("--allow={rules}").into()));
        args.extend(self.observe.then_some("--observe".into()));

        let mut check = vec!["attach-check".to_owned()];
        check.extend(setting(template, "listen").map(|address| format!("--listen={address}")));
        check.extend(self.observe.then_some("--observe".into()));
        [
            self.container(json!({"name": self.sidecar, "args": args, "env": Vec::from_iter(env), "volumeMounts": self.mounts(pod)})),
            self.container(json!({"name": self.check, "args": check, "env": ours})),
        ]
    }

    fn container(&self, own: Value) -> Value {
        let copied = FIELDS
            .iter()
            .filter_map(|field| Some(((*field).into(), self.manifests.sidecar.get(field)?.clone())));
        let mut container = Map::from_iter(copied);
        container.extend(own.as_object().cloned().unwrap_or_default());
        container.insert("terminationMessagePolicy".into(), "FallbackToLogsOnError".into());
        container.into()
    }

    /// Whether the pod has each directory of the node that the next pod's sidecar will mount.
    fn has_the_same_disk(&self, pod: &ClientPod) -> bool {
        let Manifests { sidecar, pod: next, .. } = self.manifests;
        let volumes =
            list(sidecar, "volumeMounts").filter_map(|mount| named(next, "volumes", text(mount, "/name")));
        let has = |path: &str| pod.spec.volumes.iter().flat_map(|it| &it.host_path).any(|it| it.path == path);
        volumes.filter_map(|volume| volume.pointer("/hostPath/path")?.as_str()).all(has)
    }

    /// The sidecar's mounts of volumes that this pod has, and those that admission gives every container but an
    /// ephemeral one: the service account's token, and what Vault's injector writes.
    fn mounts(&self, pod: &ClientPod) -> Vec<Value> {
        let Manifests { sidecar, pod: next, .. } = self.manifests;
        let has_volume =
            |mount: &&Value| pod.spec.volumes.iter().any(|volume| volume.name == text(mount, "/name"));
        let own = Vec::from_iter(list(sidecar, "volumeMounts").filter(has_volume).cloned());
        let of_agent = pod.spec.containers.first().into_iter().flat_map(|agent| &agent.volume_mounts);
        let is_injected = |Mount { name, mount_path }: &&Mount| {
            named(next, "volumes", name).is_none()
                && own.iter().all(|mount| text(mount, "/mountPath") != mount_path)
        };
        let mount = |Mount { name, mount_path }: &Mount| json!({"name": name, "mountPath": mount_path, "readOnly": true});
        Vec::from_iter(of_agent.filter(is_injected).map(mount)).into_iter().chain(own).collect()
    }

    pub fn fate(&self, pod: &ClientPod) -> Fate {
        if pod.spec.ephemeral_containers.iter().all(|container| container.name != self.sidecar) {
            return Fate::Untried;
        }
        let (Some(sidecar), Some(check)) = (pod.state_of(&self.sidecar), pod.state_of(&self.check)) else {
            return Fate::Pending("the kubelet has not started the sidecar: check that the node runs".into());
        };
        match (&sidecar.terminated, sidecar.waiting.as_ref().or(check.waiting.as_ref()), &check.terminated) {
            (Some(end), ..) => Fate::Lost(format!("the sidecar has exited: {}", end.describe())),
            (_, Some(cause), _) if cause.lasts() => {
                Fate::Lost(format!("the sidecar does not start: {}", cause.describe()))
            }
            (_, Some(cause), _) => {
                Fate::Pending(format!("the sidecar has not started: {}", cause.describe()))
            }
            (.., None) => Fate::Pending("the sidecar has not said yet whether the node is saved".into()),
            (.., Some(end)) if end.exit_code == 0 => Fate::Saved,
            (.., Some(end)) if end.message.is_empty() => {
                Fate::Lost(format!("the check has ended: {}", end.reason))
            }
            (.., Some(end)) => Fate::Lost(end.message.trim().into()),
        }
    }
}
