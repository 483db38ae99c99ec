//! Each parser, the input that it starts from, and what must hold of its result.

use std::fs;
use std::path::Path;

use clap::{Args, FromArgMatches};
use serde_json::{Value, json};

use super::fuzz;
use crate::disk::{LEDGER_FILE, NodeIdFile, Snapshot, StateDir, take_restores};
use crate::journal::{import, survey};
use crate::model::consul::{CONTROLLER, CheckKind, Registrations, is_addressable, meta_key};
use crate::model::kubernetes::{Change, Pod, Pods, Watched};
use crate::model::{Action, Allow, Features};
use crate::plan::services::Sources;
use crate::plan::services::inputs::Observed;
use crate::plan::{Mesh, MeshSettings, Policy, ServiceSettings};
use crate::util::clock::Moment;
use crate::util::json::{Item, Splitter};
use crate::util::sieve::{Sieve, reads};

const IP: &str = "192.0.2.1";

fn fixture(path: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)).unwrap()
}

/// As Consul 1.16 wrote them, each with its path.
fn agents_files() -> Vec<(String, Vec<u8>)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/consul-1.16/registered");
    let files = ["services", "checks"].into_iter().flat_map(|folder| root.join(folder).read_dir().unwrap());
    let read =
        |path: &Path| (path.strip_prefix(&root).unwrap().display().to_string(), fs::read(path).unwrap());
    let mut files: Vec<_> = files.map(|file| read(&file.unwrap().path())).collect();
    files.sort();
    files
}

fn archive(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, &content[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

fn pod(annotations: Value) -> Value {
    let ports = json!([{"name": "http", "containerPort": 8080, "hostPort": 80}, {"name": "admin", "containerPort": 9090}]);
    let labels = json!({"app": "web", "consul.hashicorp.com/connect-inject-managed-by": CONTROLLER});
    json!({"metadata": {"name": "web", "namespace": "shop", "uid": "uid-web", "labels": labels, "annotations": annotations},
        "spec": {"containers": [{"name": "app", "ports": ports, "readinessProbe": {"httpGet": {"port": 20400}}}]},
        "status": {"podIP": IP, "hostIP": "198.51.100.1", "conditions": [{"type": "Ready", "status": "True"}]}})
}

fn pods() -> Pods {
    Pods::listing([serde_json::from_value::<Pod>(pod(json!({}))).unwrap()])
}

/// Whatever is written must open again, and have the same services come back.
fn import_twice(archive: &[u8], stored: Option<&[u8]>) -> String {
    let snapshot = match Snapshot::of_archive(archive) {
        Ok(snapshot) => snapshot,
        Err(error) => return error.to_string(),
    };
    match import(&snapshot, stored, &pods(), &Allow::default()) {
        Err(error) => error,
        Ok(first) => {
            let second =
                import(&snapshot, first.journal.as_deref().or(stored), &pods(), &Allow::default()).unwrap();
            assert_eq!(first.fates, second.fates);
            assert!(second.journal.is_none(), "a second import changes the journal");
            first.fates.into_values().map(|fate| fate.err().unwrap_or("lives".into())).collect()
        }
    }
}

#[test]
fn the_agents_files() {
    let files = agents_files();
    fuzz(files.iter().map(|(_, content)| content.clone()).collect(), |input| {
        let folder = if input.windows(8).any(|word| word == b"\"Check\":") { "checks" } else { "services" };
        let newest = (format!("{folder}/{}", "f".repeat(64)), input.into());
        import_twice(&archive(&[&files[..], &[newest]].concat()), None)
    });
}

#[test]
fn our_own_files() {
    let (directory, id) = (tempfile::tempdir().unwrap(), "0d5a2a6e-62f1-4c1b-8f0e-3f7c1b2a9d10");
    let root = directory.path();
    for (path, content) in agents_files() {
        fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        fs::write(root.join(path), content).unwrap();
    }
    let ledger = String::from_utf8(fixture("first-release/upgraded/ledger.json")).unwrap();
    let owner = json!({"version": 1, "node_id": id, "node_name": "node-1"});
    let restores =
        r#"{"Begun":["web",{"secs_since_epoch":1,"nanos_since_epoch":2}]}{"Ended":"2026-01-02T03:04:05Z"}"#;
    let seeds = [
        ledger.into(),
        fixture("first-release/upgraded/state.json"),
        owner.to_string().into(),
        restores.into(),
        id.into(),
    ];
    fuzz(seeds.into(), |input| {
        for name in [LEDGER_FILE, "tender.state", "node-id", "node-id.tender", "consul-tender.restores"] {
            fs::write(root.join(name), input).unwrap();
        }
        let (file, state) = (NodeIdFile::new(root), StateDir::open(Some(root.into())));
        let known = crate::model::IdFile::Valid(id.parse().unwrap());
        assert!(state.pod_token().is_some());
        let read =
            (file.read().unwrap() == known, file.owner_of(known).is_some(), take_restores(root).is_empty());
        format!(
            "{read:?} {:?}",
            survey(root, &pods(), &Allow::default()).unwrap().into_values().collect::<Vec<_>>()
        )
    });
}

#[test]
fn the_journal() {
    let empty = archive(&[("serf/local.snapshot".into(), Vec::new())]);
    let seeds =
        ["journal-v1.json", "first-release/written/journal.json", "first-release/upgraded/journal.json"];
    fuzz(seeds.map(fixture).into(), |input| import_twice(&empty, Some(input)));
}

#[test]
fn the_archive() {
    let long_name = (format!("{}/services/{}", "data/".repeat(30), "a".repeat(32)), b"{}".to_vec());
    fuzz(vec![archive(&agents_files()[3..5]), archive(&[long_name])], |input| {
        // A wrong checksum would end nearly every input at its first header.
        let mut input = input.to_vec();
        for block in input.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
            block[148..156].fill(b' ');
            let sum: u32 = block.iter().map(|byte| u32::from(*byte)).sum();
            block[148..156].copy_from_slice(format!("{sum:07o}\0").as_bytes());
        }
        import_twice(&input, None)
    });
}

/// From a pod's and its Service's annotations, with every source on. What is planned must be fit for Consul.
fn plan_for(of_pod: Value, of_service: Value) -> String {
    let ports = json!([{"name": "web", "port": 80, "targetPort": "http"}]);
    let service = json!({"metadata": {"name": "web", "annotations": of_service},
        "spec": {"selector": {"app": "web"}, "clusterIP": "198.18.0.1", "ports": ports}});
    let (Ok(pod), Ok(service)) =
        (serde_json::from_value::<Pod>(pod(of_pod)), serde_json::from_value(service))
    else {
        return "the API server would refuse it".into();
    };
    let mut services = Watched::default();
    services.apply(Change::Listed(vec![service]));
    services.apply(Change::Watching);
    let command = MeshSettings::augment_args(ServiceSettings::augment_args(clap::Command::new("")));
    let matches = command.get_matches_from([""]);
    let mut mesh = Mesh::new(MeshSettings::from_arg_matches(&matches).unwrap());
    mesh.view.namespaces.apply(Change::Listed(Vec::new()));
    mesh.view.has_gateway_mode = Some(true);
    let endpoints = ServiceSettings::from_arg_matches(&matches).unwrap().with(&Features::default());
    let observed = Observed {
        endpoints: Some(endpoints),
        services: [("shop".into(), services)].into(),
        ..Observed::default()
    };
    let mut sources = Sources { mesh: Some(mesh), observed };
    let (pods, mut on_agent) = (Pods::listing([pod]), Registrations::default());
    let plan = sources.plan(&pods, &on_agent, &Policy::default(), Moment::ZERO);
    for step in &plan.steps {
        let Action::Register(service) = &step.action else { continue };
        assert!(is_addressable(&service.id) && !service.name.eq_ignore_ascii_case("consul"));
        assert!(service.meta.len() <= 64);
        assert!(
            service
                .meta
                .iter()
                .all(|(key, value)| meta_key(key).is_ok() && key.len() <= 128 && value.len() <= 512)
        );
        for check in &service.checks {
            if let CheckKind::Http { http, .. } = &check.kind {
                assert_eq!(
                    reqwest::Url::parse(http).unwrap().host_str(),
                    Some(IP),
                    "the agent would call another host"
                );
            }
        }
        on_agent.simulate(&step.action);
    }
    let again = sources.plan(&pods, &on_agent, &Policy::default(), Moment::ZERO).steps;
    assert!(
        !again.iter().any(|step| matches!(step.action, Action::Register(_))),
        "it would be registered for ever"
    );
    let causes = plan.findings.conditions.iter().map(|one| one.message.rsplit(": ").next().unwrap());
    plan.steps.iter().map(|step| step.action.name()).chain(causes).collect()
}

#[test]
fn annotations() {
    let ours = json!({"consul-tender/service": "web, admin", "consul-tender/port": "http,9090", "consul-tender/tags": "a\\,b,$POD_NAME",
        "consul-tender/meta-team": "shop", "consul-tender/weight": "3", "consul-tender/check": "https:admin/ok?a=b",
        "consul-tender/check-interval.web": "2s", "consul-tender/address.web": "node"});
    let syncs = json!({"consul.hashicorp.com/service-sync": "true", "consul.hashicorp.com/service-name": "other",
        "consul.hashicorp.com/service-port": "0x50", "consul.hashicorp.com/service-tags": "a,b",
        "consul.hashicorp.com/service-meta-team": "shop", "consul-tender/check": "/ok"});
    fuzz(vec![ours.to_string().into(), syncs.to_string().into()], |input| {
        let annotations: Value = serde_json::from_slice(input).unwrap_or_default();
        plan_for(annotations.clone(), annotations)
    });
}

#[test]
fn mesh_annotations_and_upstreams() {
    let original = json!({"spec": pod(json!({}))["spec"]}).to_string();
    let seed = |upstreams| {
        let all = [
            ("connect-inject-status", "injected"),
            ("connect-service", "web,admin"),
            ("connect-service-port", "http,0120"),
            ("connect-service-upstreams", upstreams),
            ("service-tags", "a\\,b,$POD_NAME"),
            ("enable-metrics", "true"),
            ("prometheus-scrape-port", "admin"),
            ("original-pod", &original),
        ];
        Value::from_iter(all.map(|(key, value)| (format!("consul.hashicorp.com/{key}"), value)))
            .to_string()
            .into()
    };
    let upstreams =
        ["db:1234, cache:admin:dc2", "prepared_query:q:1235,db.svc:1,db.svc.p.peer:2,db.svc.dc2.dc:3"];
    fuzz(upstreams.map(seed).into(), |input| {
        plan_for(serde_json::from_slice(input).unwrap_or_default(), json!({}))
    });
}

#[test]
fn the_splitter_agrees_with_serde() {
    let list =
        json!({"kind": "List", "items": [{"a": "]\\\"},", "items": [1]}, [], "x", null], "z": {"items": 1}});
    let seeds = [list.to_string(), format!("{list:#}"), json!({"items": {"a\"": 1, "b": [2]}}).to_string()];
    fuzz(seeds.map(Into::into).into(), |input| {
        let (mut splitter, mut items) = (Splitter::new(Some("items"), 1 << 16), Vec::new());
        let mut each =
            |item: Item| item.decode::<Value>().map(|value| items.push((item.key, value.unwrap())));
        let fed = input.chunks(1 + input.len() % 7).try_for_each(|chunk| splitter.feed(chunk, &mut each));
        let outline = fed.ok().and_then(|()| serde_json::from_slice::<Value>(&splitter.finish()).ok());
        // It forgives a spare comma, and takes the field only as Go spells it. So only serde's own text must agree.
        let whole =
            serde_json::from_slice::<Value>(input).ok().filter(|whole| whole.to_string().as_bytes() == input);
        let Some(whole) = whole else { return format!("{}", outline.is_some()) };
        let mut rebuilt = outline.unwrap();
        match rebuilt.get_mut("items") {
            Some(Value::Array(all)) => all.extend(items.drain(..).map(|(_, value)| value)),
            Some(Value::Object(all)) => all.extend(items.drain(..)),
            _ => {}
        }
        assert_eq!((&rebuilt, items), (&whole, Vec::new()));
        "agrees".into()
    });
}

#[test]
fn the_sieve_agrees_with_serde() {
    let mut whole = pod(json!({"consul-tender/service": "web", "note": "a:{\"}],\\"}));
    whole["spec"]["volumes"] = json!([{"name": "\"}", "emptyDir": {}}, [], null]);
    fuzz(vec![whole.to_string().into(), format!("{whole:#}").into()], |input| {
        let mut sieve = Sieve::new(reads::<Pod>, 2);
        let fed = input.chunks(1 + input.len() % 7).try_for_each(|chunk| sieve.feed(chunk));
        let sifted = fed.and_then(|()| sieve.decode::<Pod>());
        // The sieve does not validate what it drops, so it may take a text that serde refuses.
        let Ok(pod) = serde_json::from_slice::<Pod>(input) else {
            return format!("{} {}", sifted.is_ok(), sieve.is_partial());
        };
        assert_eq!((sifted, sieve.is_partial()), (Ok(pod), false));
        "agrees".into()
    });
}
