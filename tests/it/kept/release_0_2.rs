//! What version 0.2 has stored opens whole.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;

use super::*;
use crate::journal::journal;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/release-0.2.json");
const PODS: [(&str, &str); 3] = [("web", "192.0.2.1"), ("drained", "192.0.2.2"), ("dies", "192.0.2.3")];

/// The journal and the data directory's files, by name.
type Stored = BTreeMap<String, String>;

/// Runs the pods, and returns what differs from run to run, each with its stand-in in the fixture.
fn run_pods(node: &Node) -> Vec<(String, String)> {
    let run = |(name, ip)| {
        let uid = node.pods.run_old(name, ip);
        (uid, format!("UID-OF-{name}"))
    };
    let names = [(node.pods.name.clone(), "NAMESPACE".into()), (node.node.clone(), "NODE-NAME".into())];
    PODS.into_iter().map(run).chain(names).collect()
}

/// Makes the fixture, with the program of version 0.2.0.
fn record(program: String) {
    let node = Node::new();
    let (stand_ins, client) = (run_pods(&node), node.client(10));
    let spec =
        SidecarSpec { program: Some(program), ..node.spec(&client).without("TENDER_REGISTRATIONS_DIR") };
    let (agent, sidecar) = node.start_gated_pod(&client, &spec);
    for (name, ip) in PODS {
        let check = json!({"TCP": format!("{ip}:80"), "Interval": "20h", "Status": "passing"});
        let service = json!({"Name": name, "Address": ip, "Port": 80, "Tags": ["a"], "Check": check});
        assert_eq!(agent.call(Method::PUT, "agent/service/register", &service).0, 200);
    }
    agent.put("agent/service/maintenance/drained?enable=true&reason=deploying", Value::Null);
    sidecar.await_state("ready");
    node.end((agent, sidecar));
    let mut stored = Stored::from([("journal.json".into(), journal(&node))]);
    for folder in ["", "services", "checks"] {
        for file in fs::read_dir(client.data_dir.join(folder)).unwrap().map(|file| file.unwrap().path()) {
            let name = file.strip_prefix(&client.data_dir).unwrap().to_str().unwrap().to_owned();
            stored.extend(fs::read_to_string(file).ok().map(|content| (name, content)));
        }
    }
    let json = serde_json::to_string_pretty(&stored).unwrap().replace(ROOT_TOKEN, "");
    fs::write(FIXTURE, stand_ins.iter().fold(json, |json, (own, stand_in)| json.replace(own, stand_in)))
        .unwrap();
}

/// With `RECORD_WITH`, the path of that version's program, the fixture is made anew first.
#[test]
fn its_journal_and_its_data_directory_each_bring_everything_that_lives() {
    std::env::var("RECORD_WITH").into_iter().for_each(record);
    for is_on_a_host_path in [false, true] {
        // The files have no tokens.
        let node = Node::of(World::build(&ControlPlane::shared(), 1, None));
        let json = fs::read_to_string(FIXTURE).unwrap();
        let json = run_pods(&node).iter().fold(json, |json, (own, stand_in)| json.replace(stand_in, own));
        let mut stored: Stored = serde_json::from_str(&json).unwrap();
        let data = json!({"journal.json": ByteString(stored.remove("journal.json").unwrap().into())});
        let secret = json!({"metadata": {"name": node.node}, "type": "consul-tender/journal", "data": data});
        node.pods.plane.must(Method::POST, &node.pods.path("secrets"), secret);
        node.pods.delete("dies");

        let client = node.client(10);
        let mut spec = node.spec(&client);
        if is_on_a_host_path {
            spec = spec.env("TENDER_REGISTRATIONS_DIR", client.data_dir.display());
            for (name, content) in &stored {
                fs::create_dir_all(client.data_dir.join(name).parent().unwrap()).unwrap();
                fs::write(client.data_dir.join(name), content).unwrap();
            }
        }
        let ((agent, sidecar), seen) = node.passing_during(["drained", "dies"], || {
            let pod = node.start_gated_pod(&client, &spec);
            eventually("Ready", || pod.1.is_ready());
            pod
        });
        await_real_checks(&agent);
        assert_eq!((node.catalog(), seen), (["drained", "web"].map(String::from).into(), counts([0, 0])));
        assert!(node.is_listed("web") && !sidecar.log().contains("starting without"), "{}", sidecar.log());
        assert_eq!(agent.get("agent/checks")["_service_maintenance:drained"]["Notes"], "deploying");
        assert_eq!(agent.node_id() == stored["node-id"], is_on_a_host_path);
        eventually("the Secret to go", || journal(&node).is_empty());
    }
}
