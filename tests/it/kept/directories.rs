//! A directory that is old, damaged or unusable harms nothing, and the journal fills one that is new.

use super::*;
use crate::journal::journal;

/// The client pod has ended, and the disk has the service `app`.
fn after_a_pod() -> Node {
    let node = Node::new();
    let pod = node.start_ready(10);
    node.application(&pod.0, "app", 21, ttl_check());
    node.await_owner("app");
    node.await_noted("service:app", "passing");
    node.end(pod);
    node
}

fn amend_notes(node: &Node, change: Value) {
    let mut notes = node.notes();
    json_merge(&mut notes, change);
    fs::write(node.home().join("consul-tender.notes"), notes.to_string()).unwrap();
}

#[test]
fn only_registrations_outlive_the_pod_and_only_its_user_can_read_them() {
    use std::os::unix::fs::PermissionsExt;
    let node = after_a_pod();
    let names =
        fs::read_dir(node.home()).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let others = BTreeSet::from_iter(names.filter(|name| !name.starts_with("consul-tender.")));
    assert_eq!(others, ["checks", "services"].map(String::from).into());
    assert_eq!(node.home().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_cloned_or_long_unused_directory_brings_nothing() {
    for (change, why) in [
        (json!({"node_name": "the-original"}), "they are another node's"),
        (json!({"seen_at": "2020-01-01T00:00:00Z"}), "for over a day"),
    ] {
        let node = after_a_pod();
        amend_notes(&node, change);
        let (agent, sidecar) = node.start_ready(11);
        assert!(agent.services().is_empty() && sidecar.log().contains(why), "{}", sidecar.log());
    }
}

#[test]
fn after_a_reboot_nothing_passes_at_an_old_address_while_the_pods_are_unknown() {
    let node = after_a_pod();
    amend_notes(&node, json!({"boot_id": "an earlier one"}));
    let client = node.client(11);
    let (api, spec) = node.proxy_api(node.spec(&client));
    api.treat(|_| Treatment::Close);
    let _pod = node.start_gated_pod(&client, &spec);
    node.await_health("tender-hide:app", "critical");
    api.heal();
    eventually("the service, since its pod has its address still", || node.is_listed("app"));
}

#[test]
fn a_service_from_just_before_a_reboot_does_not_pass_to_the_pod_that_gets_its_address() {
    let node = after_a_pod();
    amend_notes(&node, json!({"boot_id": "an earlier one"}));
    node.pods.set_status("app", &node.ip(22), true);
    node.pods.run("younger", &node.ip(21), json!({}));
    node.pods.patch_status("younger", json!({"startTime": "2021-01-01T00:00:00Z"}));
    assert!(node.start(11).0.services().is_empty());
}

#[test]
fn a_data_directory_that_is_emptied_is_linked_again() {
    let node = Node::new();
    let pod = node.start_ready(10);
    node.application(&pod.0, "before", 21, ttl_check());
    let links = ["services", "checks"].map(|folder| pod.0.spec.data_dir.join(folder));
    links.iter().for_each(|link| fs::remove_file(link).unwrap());
    eventually("the links", || links.iter().all(|link| link.is_symlink()));
    node.application(&pod.0, "after", 22, ttl_check());
    let (agent, _sidecar) = node.crash(pod, || ());
    assert_eq!(agent.services(), ["after", "before"]);
}

#[test]
fn a_torn_file_costs_only_itself_and_its_service_does_not_pass_unchecked() {
    let node = Node::new();
    let pod = node.start_ready(10);
    for (name, host) in [("lost", 21), ("unchecked", 22), ("whole", 23)] {
        node.application(&pod.0, name, host, ttl_check());
        node.await_owner(name);
        node.await_noted(&format!("service:{name}"), "passing");
    }
    let tear = |folder: &str, id: &str| {
        let files = fs::read_dir(node.home().join(folder)).unwrap().map(|file| file.unwrap().path());
        let mut its = files.filter(|file| fs::read_to_string(file).is_ok_and(|json| json.contains(id)));
        fs::write(its.next().unwrap(), "{\"Tok").unwrap();
    };
    let (agent, sidecar) =
        node.crash(pod, || (tear("services", "\"lost\""), tear("checks", "service:unchecked")).1);
    node.await_catalog(&["unchecked", "whole"]);
    node.await_health("service:unchecked", "critical");
    assert!(node.is_listed("whole"));
    agent.put("agent/check/pass/service:unchecked", Value::Null);
    sidecar.await_state("ready");
}

#[test]
fn a_directory_that_cannot_be_written_is_named_and_the_journal_takes_over() {
    let node = Node::new();
    // A file in its place is unusable for root too.
    fs::write(&node.disk, "").unwrap();
    let pod = node.start_ready(10);
    pod.1.await_condition("StorageError", "the journal keeps them");
    node.application(&pod.0, "app", 21, ttl_check());
    node.end(pod);

    fs::remove_file(&node.disk).unwrap();
    let (agent, sidecar) = node.start_ready(11);
    assert_eq!((agent.services(), sidecar.count("restore")), (vec!["app".into()], 1));
    sidecar.await_state("ready");
    eventually("the Secret to go", || journal(&node).is_empty());
}

#[test]
fn the_way_to_the_journal_and_back_to_an_older_directory_loses_and_revives_nothing() {
    let node = Node::new();
    let pod = node.start_ready(10);
    ["stays", "leaves"]
        .iter()
        .zip(21..)
        .for_each(|(name, host)| node.application(&pod.0, name, host, ttl_check()));
    node.roll_out(json!({"volumes": null}));
    node.end(pod);

    let client = node.client(11);
    let pod = node.start_gated_pod(&client, &node.spec(&client).without("TENDER_REGISTRATIONS_DIR"));
    pod.1.await_state("ready");
    assert_eq!(pod.0.services(), ["leaves", "stays"]);
    pod.0.put("agent/service/deregister/leaves", Value::Null);
    node.end(pod);

    let (agent, sidecar) = node.start_ready(12);
    assert!(
        agent.services() == ["stays"] && sidecar.log().contains("the journal is newer"),
        "{}",
        sidecar.log()
    );
}

#[test]
fn a_disk_that_is_full_while_its_pod_ends_is_not_taken_for_older_than_that_pods_journal() {
    let node = Node::new();
    let pod = node.start_ready(10);
    node.application(&pod.0, "app", 21, ttl_check());
    node.await_noted("service:app", "passing");
    // A folder in the draft's place fails each write of the notes, for root too.
    let draft = node.home().join("consul-tender.notes.draft");
    eventually("no write to be under way", || fs::create_dir(&draft).is_ok());
    node.roll_out(json!({"volumes": null}));
    node.end(pod);
    assert!(!journal(&node).is_empty());
    fs::remove_dir(draft).unwrap();
    let (agent, sidecar) = node.start_ready(11);
    assert_eq!((agent.services(), sidecar.count("restore")), (vec!["app".into()], 0));
}

#[test]
fn an_agent_that_reaches_the_gate_long_after_its_sidecar_starts_on_files_that_are_prepared_then() {
    let node = after_a_pod();
    node.pods.delete("app");
    let client = node.client(11);
    fs::create_dir_all(&client.data_dir).unwrap();
    let sidecar = node.spec(&client).start(&node);
    sidecar.await_condition("AgentDown", "");
    fs::write(client.data_dir.join("tender-gate"), "held\n").unwrap();
    eventually("the gate", || sidecar.spec.state_dir.join("go").exists());
    assert_eq!(fs::read_dir(node.home().join("services")).unwrap().count(), 0);
}

#[test]
fn a_sidecar_that_comes_after_the_gate_has_run_out_joins_both_sets_of_files() {
    let node = after_a_pod();
    let client = node.client(11);
    let agent = client.start(&node);
    fs::write(client.data_dir.join("tender-gate"), "passed\n").unwrap();
    node.application(&agent, "meanwhile", 22, ttl_check());
    let sidecar = node.spec(&client).start(&node);
    eventually("Ready", || sidecar.is_ready());
    assert_eq!(node.catalog(), ["app", "meanwhile"]);
    eventually("both to pass", || node.is_listed("app") && node.is_listed("meanwhile"));
    node.end((agent, sidecar));
    assert_eq!(node.start_ready(12).0.services(), ["app", "meanwhile"]);
}

#[test]
fn a_data_directory_on_the_nodes_disk_works_in_the_same_way() {
    let node = Node::new();
    let client = node.client(10);
    let start = || {
        let spec = node.spec(&client).env("TENDER_REGISTRATIONS_DIR", client.data_dir.display());
        let pod = node.start_gated_pod(&client, &spec);
        pod.1.await_state("ready");
        pod
    };
    let (pod, (_server, check)) = (start(), http_check(&node.ip(21), "20h"));
    node.application(&pod.0, "app", 21, check);
    node.application(&pod.0, "dies", 22, ttl_check());
    eventually("both to be known", || pod.1.metric("services", "wanted") == 2.0);
    node.end(pod);
    node.pods.delete("dies");
    let (agent, _sidecar) = start();
    await_real_checks(&agent);
    assert!(node.catalog() == ["app"] && node.is_listed("app") && journal(&node).is_empty());
}

#[test]
fn a_role_that_may_not_save_the_journal_loses_nothing_or_stops_the_rollout() {
    let node = Node::new();
    node.pods.grant(json!([
        {"apiGroups": ["", "apps"], "resources": ["pods", "nodes", "daemonsets"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["list", "watch", "create"]}]));
    let pod = node.start_ready(10);
    node.application(&pod.0, "app", 21, ttl_check());
    node.roll_out(json!({"volumes": null}));
    node.end(pod);
    let client = node.client(11);
    let (agent, sidecar) =
        node.start_gated_pod(&client, &node.spec(&client).without("TENDER_REGISTRATIONS_DIR"));
    sidecar.await_condition("Forbidden", "update secrets");
    sidecar.await_condition("Starting", "a missing permission");
    assert_eq!(agent.services(), ["app"]);
}
