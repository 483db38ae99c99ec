//! Works out from the pods and the applications what must be registered, and waits until it is.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::ByteString;
use reqwest::Method;
use serde_json::{Value, json};

use crate::lane::Lane;
use crate::pods::{Kind, Population};
use crate::support::*;

const HEALS_WITHIN: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    Passing,
    Critical,
    /// A proxy's health is not ours: there is no Envoy.
    Listed,
    /// Critical or absent.
    Hidden,
    /// The last instance of a service, on a terminating pod. A new agent need not get it back, but it is not hidden.
    Spared,
}

impl Expect {
    pub fn is_ending(self) -> bool {
        matches!(self, Self::Hidden | Self::Spared)
    }
}

/// By ID, each with its address.
pub type Expected = BTreeMap<String, (String, Expect)>;

fn expected(population: &Population) -> Expected {
    let address = |service: &Value| service["Address"].as_str().unwrap().to_owned();
    let mut expected: Expected = population
        .registered
        .iter()
        .map(|(id, service)| (id.clone(), (address(service), Expect::Passing)))
        .collect();
    for pod in &population.pods {
        for (id, is_proxy) in pod.ids.iter().zip([false, true]) {
            let expect = match pod.kind {
                _ if pod.terminating => Expect::Hidden,
                Kind::RegistersItself => continue,
                _ if is_proxy => Expect::Listed,
                _ if pod.ready => Expect::Passing,
                _ => Expect::Critical,
            };
            expected.insert(id.clone(), (pod.ip.clone(), expect));
        }
    }
    expected
}

/// The instances of one kind of pod have one name and the same tags.
fn spare_the_last(expected: &mut Expected, population: &Population) {
    let kind_of = |id| {
        population.pods.iter().find(|pod| pod.ids.contains(id)).map_or(Kind::RegistersItself, |pod| pod.kind)
    };
    let passing = expected.iter().filter(|(_, (_, expect))| *expect == Expect::Passing);
    let passing: Vec<_> = passing.map(|(id, _)| kind_of(id)).collect();
    let last = population.pods.iter().filter(|pod| pod.may_be_spared() && !passing.contains(&pod.kind));
    for id in last.flat_map(|pod| &pod.ids) {
        expected.entry(id.clone()).and_modify(|(_, expect)| *expect = Expect::Spared);
    }
}

/// Plays the kubelet and the applications meanwhile. Only a service in `may_be_lost` may be missing at the end, and
/// its application then gives it up. Returns what is registered.
pub fn await_agreement(lane: &mut Lane, may_be_lost: &[String]) -> Expected {
    let began = Instant::now();
    loop {
        assert!(lane.sidecar.is_running(), "the sidecar exited");
        if !lane.agent.is_running() {
            lane.start_agent();
        }
        match compare(lane, may_be_lost) {
            Ok(agreed) => {
                lane.population.registered.retain(|id, _| agreed.contains_key(id));
                lane.population.unseen.clear();
                return agreed;
            }
            Err(difference) => {
                assert!(began.elapsed() < HEALS_WITHIN, "{difference}\n{}", lane.sidecar.get("/readyz").1);
            }
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// The cheap looks come first.
fn compare(lane: &Lane, may_be_lost: &[String]) -> Result<Expected, String> {
    require(lane.agent_started.elapsed() > secs(7), "gossip may still be voting on the agent's name")?;
    require(lane.sidecar.is_ready(), "the sidecar is not Ready")?;
    // A watch may pause for 15 s after an outage, and the next fault expects news of the pods to travel.
    let trouble = ["KubernetesUnreachable", "Forbidden"].map(|reason| lane.sidecar.condition(reason));
    require(!trouble.concat().contains(" pods"), "the sidecar does not follow the pods yet")?;
    let (server, node) = (lane.world.server(), &lane.world.node);
    let read = |from: &Agent, path: &str| from.try_get(path).ok_or(format!("no answer to {path}"));
    let (services, checks) = (read(&lane.agent, "agent/services")?, read(&lane.agent, "agent/checks")?);
    for id in lane.population.registered.keys().map(|id| format!("service:{id}")) {
        if checks[&id]["Status"] == "critical" {
            lane.agent.call(Method::PUT, &format!("agent/check/pass/{id}"), &Value::Null);
        }
    }
    for (id, service) in &lane.population.registered {
        let is_placeholder =
            service["Check"]["TTL"].is_null() && checks[format!("service:{id}")]["Type"] == "ttl";
        require(!is_placeholder, &format!("the check of {id} is still a placeholder"))?;
    }
    let mut expected = expected(&lane.population);
    expected.retain(|id, _| services.get(id).is_some() || !may_be_lost.contains(id));
    spare_the_last(&mut expected, &lane.population);
    matches("agent", &services, checks.as_object().unwrap().values(), &expected)?;

    let entry = read(server, &format!("catalog/node/{node}?consistent"))?;
    let checks = read(server, &format!("health/node/{node}?consistent"))?;
    let checks = checks.as_array().unwrap();
    matches("catalog", &entry["Services"], checks, &expected)?;
    let is_alive = checks.iter().any(|c| c["CheckID"] == "serfHealth" && c["Status"] == "passing");
    let (found, own) =
        (json!([entry["Node"]["ID"], entry["Node"]["Address"], is_alive]), read(&lane.agent, "agent/self")?);
    require(
        found == json!([own["Config"]["NodeID"], own["Member"]["Addr"], true]),
        &format!("the catalog has the node as {found}"),
    )?;
    let all = json!([entry, checks]).to_string();
    require(!all.contains("tender-gate") && !all.contains("tender-bridge"), "a guard or the bridge is left")?;
    if lane.has_host_path {
        return Ok(expected);
    }

    // The next fault may kill the pod, which loses what is not saved yet.
    let journal = journal(&lane.world);
    let registered = lane.population.registered.keys().filter(|id| services.get(id).is_some());
    for id in registered.filter(|id| !expected[*id].1.is_ending()) {
        require(journal.contains(&format!("\"id\":\"{id}\"")), &format!("the journal lacks {id}"))?;
    }
    Ok(expected)
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

fn matches<'a>(
    whose: &str,
    services: &Value,
    checks: impl IntoIterator<Item = &'a Value>,
    expected: &Expected,
) -> Result<(), String> {
    let checks: Vec<_> = checks.into_iter().collect();
    for id in expected.keys().chain(&keys(services)) {
        let mut own = checks.iter().filter(|check| check["ServiceID"] == *id);
        let seen =
            services[id]["Address"].as_str().map(|at| (at, own.all(|check| check["Status"] == "passing")));
        let fits = match (expected.get(id), seen) {
            (Some((_, Expect::Hidden)), None | Some((_, false))) => true,
            (Some((_, Expect::Spared)), _) => {
                let hide = format!("tender-hide:{id}");
                checks.iter().all(|check| check["CheckID"] != hide || check["Status"] == "passing")
            }
            (Some((address, expect)), Some((at, passing))) if address == at => {
                [Expect::Listed, if passing { Expect::Passing } else { Expect::Critical }].contains(expect)
            }
            _ => false,
        };
        require(fits, &format!("{id}: the {whose} has {seen:?}, the pods say {:?}", expected.get(id)))?;
    }
    Ok(())
}

fn journal(world: &World) -> String {
    let path = world.pods.path(&format!("secrets/{}", world.node));
    let mut secret = world.pods.plane.call(Method::GET, &path, &Value::Null).1;
    let content: ByteString =
        serde_json::from_value(secret["data"]["journal.json"].take()).unwrap_or_default();
    String::from_utf8(content.0).unwrap()
}
