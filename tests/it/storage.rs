//! A volume that cannot be written at the start, and is then mended.

use std::fs;

use crate::support::*;

#[test]
fn what_could_not_be_written_at_the_start_is_written_once_it_can_be() {
    let world = World::new(1);
    let client = world.client(10);
    let spec = world.sidecar(&client);
    // A directory in a draft's place makes the write fail, for root too.
    let drafts = [client.data_dir.join("node-id.draft"), spec.state_dir.join("go.draft")];
    drafts.iter().for_each(|draft| fs::create_dir_all(draft).unwrap());
    let sidecar = spec.start(&world);
    sidecar.await_condition("StorageError", "node-id");
    sidecar.await_condition("StorageError", "/go");

    drafts.iter().for_each(|draft| fs::remove_dir(draft).unwrap());
    eventually("the errors to end", || sidecar.condition("StorageError").is_empty());
    sidecar.await_gate();
    let written = fs::read_to_string(client.data_dir.join("node-id")).unwrap();
    let agent = client.start(&world);
    sidecar.await_state("ready");
    assert_eq!(agent.node_id(), written);
}

#[test]
fn an_id_that_the_agent_has_made_meanwhile_is_kept() {
    let world = World::new(1);
    let client = world.client(10);
    let draft = client.data_dir.join("node-id.draft");
    fs::create_dir_all(&draft).unwrap();
    let (agent, sidecar) = world.start_pod(&client, &world.sidecar(&client));
    let id = agent.node_id();
    fs::remove_dir(draft).unwrap();
    sidecar.await_state("ready");
    assert!(sidecar.log().contains("over: cannot keep the node ID"));
    assert_eq!(fs::read_to_string(client.data_dir.join("node-id")).unwrap(), id);
}
