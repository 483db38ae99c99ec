//! Real Helm, and `manifests/chart` packaged with the chart that `CONSUL_CHART` names.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{Ran, Shared, tool};

pub const HELMS: [&str; 2] = ["helm3", "helm"];
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Values that give every version of HashiCorp's chart clients, and no mesh.
pub const CLIENTS: &str = "{client: {enabled: true}, connectInject: {enabled: false}}";
pub const ON: &str = "tender: {enabled: true}";

pub fn helm(name: &str) -> Command {
    let mut command = Command::new(tool(name));
    command.current_dir(ROOT).env("KUBECONFIG", "/dev/null");
    command
}

/// Of a key that stands twice the last one counts, as in Helm. HashiCorp's older charts can render one.
pub fn objects(yaml: &str) -> Vec<Value> {
    let options = serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(yaml, options).unwrap();
    documents.into_iter().filter(Value::is_object).collect()
}

pub fn one(objects: &[Value], kind: &str, name_part: &str) -> Value {
    let is_it = |o: &&Value| o["kind"] == kind && o["metadata"]["name"].as_str().unwrap().contains(name_part);
    objects.iter().find(is_it).unwrap_or_else(|| panic!("no {kind} {name_part}")).clone()
}

pub fn skeleton_chart() -> PathBuf {
    Path::new(ROOT).join("tests/fixtures/skeleton-chart")
}

pub struct Charts {
    /// HashiCorp's, or else the skeleton.
    pub official: String,
    pub version: String,
    /// The same, with our part added.
    pub ours: String,
    _folder: TempDir,
}

impl Charts {
    pub fn shared() -> Arc<Self> {
        static SHARED: Shared<Charts> = Shared::new();
        let official = std::env::var_os("CONSUL_CHART").map_or_else(skeleton_chart, PathBuf::from);
        SHARED.get_or(|| Arc::new(Self::of(&official)))
    }

    pub fn of(official: &Path) -> Self {
        let folder = TempDir::new().unwrap();
        let mut script = chart_script();
        script.args(["--image", "tender:1", "--output"]).args([folder.path(), official]);
        let ours = Ran::of(&mut script).shows(0, &[]).out.trim().to_owned();
        let version = ours.rsplit("/consul-").next().unwrap().split('-').next().unwrap().to_owned();
        Self { official: official.display().to_string(), version, ours, _folder: folder }
    }

    /// The objects with clients and the sidecar on, and then `more`.
    pub fn rendered(&self, more: &[&str]) -> Vec<Value> {
        objects(&render("helm", &self.ours, &[&[CLIENTS, ON], more].concat()).shows(0, &[]).out)
    }

    pub fn client_pod(&self, more: &[&str]) -> Value {
        one(&self.rendered(more), "DaemonSet", "-client")["spec"]["template"].take()
    }

    pub fn agent(&self, more: &[&str]) -> Value {
        self.client_pod(more)["spec"]["containers"][0].take()
    }

    pub fn sidecar(&self, more: &[&str]) -> Value {
        self.client_pod(more)["spec"]["containers"][1].take()
    }
}

pub fn chart_script() -> Command {
    let mut script = Command::new(format!("{ROOT}/scripts/chart"));
    let folders = format!("{}:{}", tool("helm").parent().unwrap().display(), std::env::var("PATH").unwrap());
    script.env("PATH", folders);
    script
}

/// Runs a Helm command with each text as a values file.
pub fn with_values(command: &mut Command, texts: &[&str]) -> Ran {
    let files: Vec<_> = texts.iter().map(|_| NamedTempFile::new().unwrap()).collect();
    for (file, text) in files.iter().zip(texts) {
        std::fs::write(file, text).unwrap();
        command.arg("--values").arg(file.path());
    }
    Ran::of(command)
}

/// As the release `prod` in the namespace `ns`.
pub fn render(name: &str, chart: &str, values: &[&str]) -> Ran {
    with_values(helm(name).args(["template", "prod", chart, "-n", "ns", "--kube-version", "1.30.0"]), values)
}

/// A copy of the skeleton, after a shell command has changed it.
pub fn changed_skeleton(change: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    let script = format!("cp -R '{}'/. . && {change}", skeleton_chart().display());
    Ran::of(Command::new("sh").args(["-c", &script]).current_dir(&copy)).shows(0, &[]);
    copy
}
