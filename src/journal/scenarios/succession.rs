//! What outlasts a pod: a static pod's identity, and an address that the next pod takes over.

use serde_json::json;

use super::{IP, Node, node};
use crate::model::consul::Health;
use crate::model::kubernetes::{Pod, Pods};
use crate::plan::PodStage;

const DB: &str = "db-0.db.shop.svc";

impl Node {
    fn start_db(&mut self, uid: &str) -> &mut Pod {
        let pod = self.start("db-0", Some(IP));
        (pod.uid, pod.host_name) = (uid.into(), Some(DB.into()));
        pod
    }

    /// The IDs whose pods are gone, each with whether it waits for another.
    fn gone(&self) -> Vec<(&str, bool)> {
        let gone = self.review.view.ended.iter().filter(|ended| ended.stage == PodStage::Gone);
        gone.map(|ended| (ended.id.as_str(), ended.may_return)).collect()
    }

    fn look_up(&mut self, pod: &Pod) {
        let pods = Pods::listing(self.pods.clone());
        assert!(self.history.pods_to_look_up(&pods).contains(&pod.name));
        self.history.note_pod(pod, self.time(), &pods);
    }
}

/// `a` was registered at the name of a StatefulSet's pod, which is gone.
fn vacant() -> Node {
    let mut node = Node::default();
    node.start_db("first");
    node.register("a", DB);
    node.after(1);
    node.pods.clear();
    node.after(1);
    node
}

#[test]
fn a_lasting_address_waits_a_day_for_the_next_pod_of_its_namespace() {
    let mut node = vacant();
    node.start_db("stranger").name.namespace = "bank".into();
    node.after(23 * 3600);
    assert_eq!(node.gone(), [("a", true)]);
    node.start_db("second");
    node.after(1);
    assert_eq!(node.gone(), []);
    node.pods.clear();
    node.after(1);
    node.after(24 * 3600);
    assert_eq!(node.gone(), [("a", false)]);
}

#[test]
fn a_new_agent_gets_a_service_once_a_pod_has_its_address_again() {
    let mut node = vacant();
    node.replace_agent();
    node.after(3600);
    assert!(node.to_restore().is_empty());
    node.start_db("second");
    node.after(1);
    assert_eq!(node.to_restore(), ["a"]);
}

#[test]
fn a_service_that_was_registered_before_its_pod_is_that_pods() {
    let mut node = Node::default();
    node.register("a", DB);
    node.after(1);
    node.start_db("first");
    node.replace_agent();
    assert_eq!(node.review.view.to_restore[0].pod.as_deref(), Some("shop/db-0"));
}

#[test]
fn a_service_whose_pod_has_moved_to_another_node_is_left_to_its_checks() {
    for (status, gone) in [(Health::Passing, vec![]), (Health::Critical, vec![("a", false)])] {
        let mut node = vacant();
        node.notes.health.insert("a".into(), status);
        node.look_up(Node::default().start_db("elsewhere"));
        node.after(1);
        assert_eq!(node.gone(), []);
        node.after(600);
        assert_eq!(node.gone(), gone);
    }
}

#[test]
fn an_inherited_service_goes_once_the_next_pods_own_passes() {
    let mut node = vacant();
    node.start_db("second");
    node.register("b", DB);
    node.after(1);
    assert_eq!(node.gone(), []);
    node.notes.health.insert("b".into(), Health::Passing);
    node.after(1);
    assert_eq!(node.gone(), [("a", false)]);
}

#[test]
fn a_name_does_not_last_if_a_check_has_the_pods_ip_or_the_name_is_generated() {
    for (pod, address, check) in
        [("db-0", DB, json!({"TCP": format!("{IP}:1")})), ("web-x7k2p", "web-x7k2p", json!({}))]
    {
        let mut node = Node::default();
        node.start(pod, Some(IP)).host_name = (address == DB).then(|| DB.into());
        node.register_as("a", json!({"Name": "db", "Address": address}), check);
        node.after(1);
        node.pods.clear();
        node.after(1);
        assert_eq!(node.gone(), [("a", false)], "{pod}");
    }
}

#[test]
fn replicas_at_one_address_are_told_apart_by_their_names_in_the_ids() {
    for address in ["web.shop.svc", "web"] {
        let mut node = Node::default();
        for (pod, ip) in [("web-0", IP), ("web-x7k2p", "192.0.2.2"), ("web-1", "192.0.2.3")] {
            node.start(pod, Some(ip)).host_name = Some("web".into());
        }
        ["web-0", "api-web-x7k2p", "web-1"].into_iter().for_each(|id| node.register(id, address));
        node.after(1);
        node.pods.drain(..2);
        node.after(1);
        assert_eq!(node.gone(), [("api-web-x7k2p", false), ("web-0", true)], "{address}");
        node.replace_agent();
        assert_eq!(node.to_restore(), ["web-1"]);
    }
}

#[test]
fn an_id_that_only_resembles_a_pods_name_has_no_owner() {
    for (pod, id) in [("db-0", "billing-db-0"), ("web", "web")] {
        let mut node = Node::default();
        node.start(pod, Some(IP));
        node.register(id, "db.example.com");
        node.after(1);
        assert!(node.stored.entries[id].owner.is_none(), "{id}");
    }
}

#[test]
fn a_static_pod_outlasts_its_mirror_pod_and_ends_with_its_hash() {
    for (next_hash, is_gone) in [(Some("same"), false), (Some("edited"), true), (None, true)] {
        let mut node = node();
        // As a release that knew only the UID has bound it.
        node.pods[0].static_hash = Some("same".into());
        node.after(1);
        let mirror = node.pods.remove(0);
        node.after(1);
        node.after(100);
        assert_eq!(node.gone(), []);
        node.pods.extend(next_hash.map(|hash| Pod {
            uid: "next".into(),
            static_hash: Some(hash.into()),
            ..mirror
        }));
        node.after(30);
        assert_eq!(node.gone().len(), usize::from(is_gone), "{next_hash:?}");
    }
}

#[test]
fn an_owner_that_is_seen_to_outlive_its_registration_is_not_replaced_by_a_waiting_pod() {
    let mut node = Node::default();
    let owner = node.start("a", Some(IP)).clone();
    node.after(1);
    node.start("b", None);
    node.register("a", IP);
    node.after(1);
    node.look_up(&owner);
    node.pods.remove(0);
    node.pods[0].ip = Some(IP.into());
    node.after(1);
    assert_eq!(node.gone(), [("a", false)]);
}
