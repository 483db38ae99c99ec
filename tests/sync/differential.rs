//! Callers get the same from the sidecar as from catalog sync, for every Service in `services.yaml`.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

type Cases = BTreeMap<String, Value>;

fn create(world: &World, cases: &Cases) {
    let ports = json!([{"name": "http", "containerPort": 8080}, {"name": "admin", "containerPort": 9090},
        {"name": "dns", "containerPort": 5353, "protocol": "UDP"}]);
    for (n, (name, case)) in cases.iter().enumerate() {
        let part = |key: &str| case.get(key).cloned().unwrap_or(json!({}));
        world.pods.expose(name, part("spec"));
        let annotations = part("with").as_object().unwrap().clone().into_iter();
        world.pods.annotate_service(
            name,
            annotations.map(|(key, value)| (format!("consul.hashicorp.com/service-{key}"), value)).collect(),
        );
        if let Some(ip) = case.get("ingress") {
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": ip}]}}});
            world.pods.plane.must(
                Method::PATCH,
                &world.pods.path(&format!("services/{name}/status")),
                status,
            );
        }
        for replica in 1..=2 {
            let mut manifest = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "a", "image": "a", "ports": ports}]}});
            json_merge(&mut manifest, part("pod"));
            let pod = format!("{name}-{replica}");
            world.pods.create(&pod, manifest);
            world.pods.set_status(&pod, &format!("192.0.2.{}", 2 * n + replica), case["ready"] != false);
        }
    }
}

/// What a caller sees of each instance, by ID.
fn seen<'a>(entries: impl Iterator<Item = (&'a String, &'a Value)>) -> BTreeMap<String, Value> {
    let fields = |entry: &Value| {
        let mut meta = entry["Meta"].clone();
        meta.as_object_mut().unwrap().retain(|key, _| !key.starts_with("tender-"));
        json!([entry["Service"], entry["Address"], entry["Port"], entry["Tags"], meta, entry["Weights"]])
    };
    entries.map(|(id, entry)| (id.clone(), fields(entry))).collect()
}

fn compare(of_sync: &[&str], ours: &[&str]) {
    let cases: Cases = serde_saphyr::from_str(include_str!("services.yaml")).unwrap();
    let lab = SyncWorld::new();
    let world = &lab.world;
    create(world, &cases);
    let _sync =
        lab.start_sync(&world.server().address(), &[of_sync, &["-consul-write-interval=1s"]].concat());
    let client = world.client(10);
    let (_agent, sidecar) = world.start_pod(&client, &world.sidecar(&client).args(ours));
    eventually("the sidecar", || sidecar.is_ready());

    let explained = |entry: &Value, key: &str| {
        let name = entry[0].as_str().unwrap().trim_start_matches("pre-");
        let name = name.strip_suffix(&format!("-{}", world.pods.name)).unwrap_or(name);
        cases.get(name).and_then(|case| case[key].as_str())
    };
    let both = || {
        let (entry, checks, synced) = (world.entry(), world.checks(), lab.synced());
        let passes =
            |id: &str| checks.iter().all(|check| check["ServiceID"] != id || check["Status"] == "passing");
        let ours = seen(entry["Services"].as_object().unwrap().iter().filter(|(id, _)| passes(id)));
        (ours, seen(synced.as_object().into_iter().flatten()))
    };
    // Sync reads the Services one by one, and has settled when it has all that we have, and then nothing changes.
    let mut last = (std::time::Instant::now(), both());
    eventually("sync to settle", || {
        let now = both();
        if now != last.1 {
            last = (std::time::Instant::now(), now);
        }
        last.0.elapsed() > secs(8)
    });
    let (mine, theirs) = last.1;
    assert!(!mine.is_empty());
    assert_eq!(mine.keys().find(|id| !theirs.contains_key(*id)), None, "sync lacks it");

    let doctor = sidecar.spec.exec(&[&["doctor", "--json"], ours].concat()).json();
    let finding =
        doctor["checks"].as_array().unwrap().iter().find(|check| check["check"] == "catalog-sync").unwrap();
    let (mut listed, mut differing) = (finding["items"].as_array().unwrap().clone(), BTreeMap::new());
    for (id, entry) in theirs.iter().filter(|(id, entry)| mine.get(*id) != Some(entry)) {
        let why = explained(entry, "differs").or(explained(entry, "mayDiffer"));
        differing.insert(
            entry[0].as_str().unwrap(),
            why.unwrap_or_else(|| panic!("sync has {entry}, and we {:?}", mine.get(id))),
        );
    }
    for (name, why) in &differing {
        let says = |item: &Value| {
            item.as_str().is_some_and(|item| item.starts_with(&format!("{name} (")) && item.contains(why))
        };
        listed.remove(
            listed.iter().position(says).unwrap_or_else(|| panic!("no {name}: {why} in {finding:#}")),
        );
    }
    assert_eq!(listed, [Value::Null; 0], "doctor lists what does not differ");
    println!(
        "{} Services: {} of sync's {} instances are the same; doctor names {differing:?}",
        cases.len(),
        theirs.iter().filter(|(id, entry)| mine.get(*id) == Some(entry)).count(),
        theirs.len()
    );
}

#[test]
fn with_the_defaults() {
    compare(&[], &["--services-default"]);
}

#[test]
fn with_other_names_tag_and_address() {
    compare(
        &[
            "-consul-service-prefix=pre-",
            "-add-k8s-namespace-suffix=false",
            "-consul-k8s-tag=kube",
            "-node-port-sync-type=InternalOnly",
        ],
        &[
            "--services-default",
            "--services-prefix=pre-",
            "--services-namespace-suffix=false",
            "--services-tag=kube",
            "--services-node-port=InternalOnly",
        ],
    );
}

#[test]
fn with_only_those_that_opt_in() {
    compare(&["-k8s-default-sync=false"], &["--services"]);
}

#[test]
fn without_cluster_ip_services() {
    compare(&["-sync-clusterip-services=false"], &["--services-default", "--services-cluster-ip=false"]);
}

#[test]
fn with_the_pods_of_load_balancers() {
    compare(&["-sync-lb-services-endpoints"], &["--services-default", "--services-load-balancer"]);
}
