//! Works out from the API server's pods what must be registered, and compares. It shares no code with the
//! sidecar, and takes its word only for being Ready.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::ByteString;
use reqwest::Method;
use serde_json::{Value, json};

use crate::faults::{Fault, ROLLOUT};
use crate::lane::Lane;
use crate::support::*;
use crate::usage;

const HEALS_WITHIN: Duration = Duration::from_secs(180);
const MOST_GROWTH: Usage = Usage { mebibytes: 2.0, descriptors: 6 };

/// By ID: the address, and whether it is passing. A proxy's health is not ours: there is no Envoy.
type View = BTreeMap<String, (String, Option<bool>)>;

#[derive(Clone, Copy, Debug)]
struct Usage {
    mebibytes: f64,
    descriptors: usize,
}

pub struct Checker {
    neighbour: Value,
    writes_seen: usize,
    live: View,
    /// For each sidecar, what it used after each fault.
    lives: Vec<Vec<Usage>>,
}

impl Checker {
    pub fn new(lane: &mut Lane) -> Self {
        let live = await_agreement(lane);
        eventually("the neighbour's service", || neighbour(lane).is_object());
        Self { neighbour: neighbour(lane), writes_seen: 0, live, lives: vec![Vec::new()] }
    }

    pub fn after(&mut self, fault: &Fault, lane: &mut Lane) {
        let before = std::mem::replace(&mut self.live, await_agreement(lane));
        let mut live = self.live.clone();
        if fault.name == ROLLOUT {
            // The leave removes everything, and a bridge rightly keeps only what passes.
            live.retain(|id, (_, passing)| *passing == Some(true) && before.get(id) == self.live.get(id));
        }
        let writes = lane.to_agent.writes().split_off(self.writes_seen);
        self.writes_seen += writes.len();
        for (request, body) in &writes {
            check_write(request, body, &live, &lane.world.node, fault);
        }
        assert_eq!(neighbour(lane), self.neighbour, "another node's service was written");
        assert!(lane.neighbour.is_running());
        self.check_usage(fault, &lane.sidecar);
    }

    fn check_usage(&mut self, fault: &Fault, sidecar: &Sidecar) {
        self.lives.extend(fault.ends_sidecar.then(Vec::new));
        let life = self.lives.last_mut().unwrap();
        let (mebibytes, descriptors) =
            usage::mebibytes(sidecar, "VmRSS").zip(usage::descriptors(sidecar)).unwrap();
        life.push(Usage { mebibytes, descriptors });
        let first = life[0];
        assert!(
            mebibytes <= first.mebibytes + MOST_GROWTH.mebibytes
                && descriptors <= first.descriptors + MOST_GROWTH.descriptors,
            "it grows: {life:?}"
        );
    }

    pub fn longest_life(&self) -> String {
        let life = self.lives.iter().max_by_key(|life| life.len()).unwrap();
        let [first, middle, last] = [0, life.len() / 2, life.len() - 1].map(|at| life[at]);
        format!(
            "one sidecar saw {} faults: at first {first:.1?}, halfway {middle:.1?}, at last {last:.1?}",
            life.len()
        )
    }
}

fn neighbour(lane: &Lane) -> Value {
    lane.world.server().get("catalog/node/neighbour?consistent")["Services"]["theirs"].take()
}

/// Names are never used twice, so what is live now was live, or unborn, at any earlier write.
fn check_write(request: &str, body: &Value, live: &View, node: &str, fault: &Fault) {
    let mut removed: Vec<_> = request.strip_prefix("PUT /v1/agent/service/deregister/").into_iter().collect();
    assert!(!request.contains("force-leave") && !request.contains("catalog/deregister"), "{request}");
    if request == "PUT /v1/catalog/register" {
        assert_eq!(body["Node"], node);
    }
    for (kind, operation) in body.as_array().into_iter().flatten().flat_map(|each| each.as_object().unwrap())
    {
        let target = if kind == "Service" { &operation["Node"] } else { &operation[kind]["Node"] };
        assert_eq!(target, node, "a write to another node");
        if operation["Verb"].as_str().unwrap().starts_with("delete") {
            assert!(kind != "Node" || fault.name == ROLLOUT, "it removed a node that was not leaving");
            removed.extend(operation["Service"]["ID"].as_str());
        }
    }
    assert!(removed.iter().all(|id| !live.contains_key(*id)), "it removed a live service: {request} {body}");
}

/// Plays the kubelet and the applications meanwhile. Returns what is live.
fn await_agreement(lane: &mut Lane) -> View {
    let (began, (expected, applications)) = (Instant::now(), expected(&lane.world.pods));
    loop {
        assert!(lane.sidecar.is_running(), "the sidecar exited");
        if !lane.agent.is_running() {
            lane.start_agent();
        }
        for id in &applications {
            lane.agent.call(Method::PUT, &format!("agent/check/pass/service:{id}"), &Value::Null);
        }
        match compare(lane, &expected, &applications) {
            Ok(()) => return expected,
            Err(difference) => {
                assert!(began.elapsed() < HEALS_WITHIN, "{difference}\n{}", lane.sidecar.get("/readyz").1);
            }
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// Also the IDs that applications have registered.
fn expected(pods: &Namespace) -> (View, Vec<String>) {
    let (mut view, mut applications) = (View::new(), Vec::new());
    for pod in pods.plane.must(Method::GET, &pods.path("pods"), Value::Null)["items"].as_array().unwrap() {
        let name = pod["metadata"]["name"].as_str().unwrap();
        let ready = pod["status"]["conditions"][0]["status"] == "True";
        let mut expect =
            |id, passing| view.insert(id, (pod["status"]["podIP"].as_str().unwrap().into(), passing));
        if let Some(service) = pod["metadata"]["annotations"]["consul-tender/service"].as_str() {
            expect(pods.id(name, service), Some(ready));
        } else if pod["metadata"]["labels"]["app"] == "mesh" {
            expect(format!("{name}-mesh"), Some(ready));
            expect(format!("{name}-mesh-sidecar-proxy"), None);
        } else if pod["metadata"]["labels"]["app"] == "registers-itself" {
            expect(name.into(), Some(true));
            applications.push(name.to_owned());
        }
    }
    (view, applications)
}

fn compare(lane: &Lane, expected: &View, applications: &[String]) -> Result<(), String> {
    let (server, node) = (lane.world.server(), &lane.world.node);
    let read = |from: &Agent, path: &str| from.try_get(path).ok_or(format!("no answer to {path}"));
    let own = read(&lane.agent, "agent/self")?;
    let entry = read(server, &format!("catalog/node/{node}?consistent"))?;
    let checks = read(server, &format!("health/node/{node}?consistent"))?;
    let agent_checks =
        Value::from_iter(read(&lane.agent, "agent/checks")?.as_object().unwrap().values().cloned());
    for (whose, seen) in [
        ("agent", view(&read(&lane.agent, "agent/services")?, &agent_checks)),
        ("catalog", view(&entry["Services"], &checks)),
    ] {
        if let Some(id) = expected.keys().chain(seen.keys()).find(|id| expected.get(*id) != seen.get(*id)) {
            return Err(format!(
                "{id}: the {whose} has {:?}, the pods say {:?}",
                seen.get(id),
                expected.get(id)
            ));
        }
    }
    let is_alive =
        checks.as_array().unwrap().iter().any(|c| c["CheckID"] == "serfHealth" && c["Status"] == "passing");
    let found = json!([entry["Node"]["ID"], entry["Node"]["Address"], is_alive]);
    let journal = journal(&lane.world);
    if found != json!([own["Config"]["NodeID"], own["Member"]["Addr"], true]) {
        Err(format!("the catalog has the node as {found}"))
    } else if json!([entry, checks]).to_string().contains("tender-seed")
        || entry["Node"]["Meta"]["tender-bridge"].is_string()
    {
        Err("a seed or the bridge is left".into())
    } else if let Some(id) = applications.iter().find(|id| !journal.contains(&format!("\"id\":\"{id}\""))) {
        Err(format!("the journal lacks {id}"))
    } else if lane.agent_started.elapsed() < secs(7) {
        Err("gossip may still be voting on the agent's name".into())
    } else if !lane.sidecar.is_ready() {
        Err("the sidecar is not Ready".into())
    } else {
        Ok(())
    }
}

fn view(services: &Value, checks: &Value) -> View {
    let describe = |(id, service): (&String, &Value)| {
        let own: Vec<_> =
            checks.as_array().unwrap().iter().filter(|check| check["ServiceID"] == *id).collect();
        let passing = !own.is_empty() && own.iter().all(|check| check["Status"] == "passing");
        let address = service["Address"].as_str().unwrap().into();
        (id.clone(), (address, (service["Kind"] != "connect-proxy").then_some(passing)))
    };
    services.as_object().into_iter().flatten().map(describe).collect()
}

fn journal(world: &World) -> String {
    let mut secret = world
        .pods
        .plane
        .call(Method::GET, &world.pods.path(&format!("secrets/{}", world.node)), &Value::Null)
        .1;
    let content: ByteString =
        serde_json::from_value(secret["data"]["journal.json"].take()).unwrap_or_default();
    String::from_utf8(content.0).unwrap()
}
