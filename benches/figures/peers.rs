//! The sidecar beside the real programs that do part of its job, each in turn on a node of its own.

mod programs;

use std::net::TcpListener;
use std::thread::sleep;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use crate::node::{metered, server_requests};
use crate::support::*;
use crate::{report, service_of, time_until, usage};

const PODS: usize = 110;
const REPLACEMENTS: u8 = 5;
const CHANGES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Registrar {
    TenderOfMeshPods,
    EndpointsController,
    TenderOfAnnotatedPods,
    KatalogSync,
    ConsulSidecar,
}
use Registrar::*;

struct Node {
    /// They outlive the client pod.
    peers: Vec<Process>,
    sidecar: Option<Sidecar>,
    agent: Agent,
    lab: SyncWorld,
    registrar: Registrar,
}

/// Those that `chosen` names, or all.
pub fn peers(chosen: &[&str]) {
    // The proxies' checks find this in place of each Envoy's port.
    let listener = TcpListener::bind("0.0.0.0:20000").unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let all = [TenderOfMeshPods, EndpointsController, TenderOfAnnotatedPods, KatalogSync, ConsulSidecar];
    for registrar in all.into_iter().filter(|it| chosen.is_empty() || chosen.contains(&&*format!("{it:?}"))) {
        println!("\n== {registrar:?}");
        let mut node = Node::new(registrar);
        node.rest();
        // It does not follow its pod.
        if registrar != ConsulSidecar {
            node.change_pods();
        }
        node.replace_client();
    }
}

/// In seconds, since their start.
fn cpu<'a>(processes: impl IntoIterator<Item = &'a Process>) -> f64 {
    processes.into_iter().map(|process| usage::cpu_with_children(process).unwrap().as_secs_f64()).sum()
}

fn name(pod: usize) -> String {
    format!("pod-{pod}")
}

fn ip(pod: usize) -> String {
    format!("192.0.2.{}", pod + 1)
}

/// As a kubelet would write it.
fn status(world: &World, address: &str, ready: bool) -> Value {
    let container = json!({"name": "app", "ready": ready, "image": "app", "imageID": "", "restartCount": 0});
    json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "hostIP": world.ip(10), "containerStatuses": [container],
        "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]})
}

impl Node {
    fn new(registrar: Registrar) -> Self {
        let lab = SyncWorld::new();
        let (world, pods) = (&lab.world, &lab.world.pods);
        let is_mesh = matches!(registrar, TenderOfMeshPods | EndpointsController);
        for pod in 0..PODS {
            let service = service_of(pod, PODS);
            if is_mesh {
                (pod < PODS.div_ceil(22)).then(|| pods.expose(&service, json!({})));
                pods.inject(&name(pod), &service, json!({}));
            } else {
                let asks = json!({"consul-tender/service": service, "katalog-sync.wish.com/service-names": service,
                    "katalog-sync.wish.com/service-port": "8080"});
                pods.create(&name(pod), json!({"metadata": {"annotations": asks}}));
            }
            pods.patch_status(&name(pod), status(world, &ip(pod), true));
        }
        let (agent, sidecar, _) = start_client_pod(world, registrar, 10);
        let in_pod = |pod| {
            // Spread over its period, as pods that started at different times are.
            sleep(secs(10) / PODS as u32);
            programs::consul_sidecar(world, &name(pod), &service_of(pod, PODS), &ip(pod))
        };
        let peers = match registrar {
            EndpointsController => vec![programs::endpoints_controller(world)],
            KatalogSync => vec![programs::katalog_sync(world)],
            ConsulSidecar => (0..PODS).map(in_pod).collect(),
            TenderOfMeshPods | TenderOfAnnotatedPods => Vec::new(),
        };
        let node = Self { peers, sidecar, agent, lab, registrar };
        node.await_whole();
        node
    }

    /// The moments at which the catalog first lists every instance, has them all passing, and has no placeholder.
    fn await_whole(&self) -> [Instant; 3] {
        let world = &self.lab.world;
        let each = if matches!(self.registrar, TenderOfMeshPods | EndpointsController) { 3 } else { 1 };
        let (path, mut moments) = (format!("health/node/{}", world.node), [None; 3]);
        time_until(50, || {
            // The text is searched and not parsed, so that looking costs little.
            let checks = world.server().call(Method::GET, &path, &Value::Null).1;
            let [all, ours, of_node, critical] =
                ["\"CheckID\"", "\"tender-gate:", "\"ServiceID\":\"\"", "\"critical\""]
                    .map(|it| checks.matches(it).count());
            let is_listed = all - ours - of_node == each * PODS;
            let reached = [is_listed, is_listed && critical == 0, is_listed && critical + ours == 0];
            for (moment, _) in moments.iter_mut().zip(reached).filter(|(_, is_reached)| *is_reached) {
                moment.get_or_insert_with(Instant::now);
            }
            reached[2]
        });
        moments.map(Option::unwrap)
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.peers.iter().chain(self.sidecar.as_deref())
    }

    fn rest(&self) {
        sleep(secs(15));
        let used = || [cpu(self.processes()), cpu([&*self.agent]), server_requests(&self.agent)];
        let before = used();
        for _ in 0..12 {
            sleep(secs(5));
            self.sidecar.iter().for_each(|sidecar| drop([sidecar.get("/livez"), sidecar.get("/readyz")]));
        }
        let after = used();
        let [own, agent, requests] = [0, 1, 2].map(|at| after[at] - before[at]);
        let memory: f64 =
            self.processes().map(|process| usage::proportional_mebibytes(process).unwrap()).sum();
        println!(
            "a minute at rest: {memory:.1} MiB, {:.1} millicores, the agent {:.1}; {requests} requests to the servers",
            own / 0.06,
            agent / 0.06
        );
    }

    /// Each from the request to the API server until a blocking query of `?passing` shows it.
    fn change_pods(&self) {
        let (world, client, before) =
            (&self.lab.world, http().build().unwrap(), server_requests(&self.agent));
        let change = |run: usize| {
            let (pod, ready) = (run / 2, run % 2 == 1);
            sleep(Duration::from_millis(fastrand::u64(300..1300)));
            let url = format!(
                "http://{}/v1/health/service/{}?passing",
                world.server().address(),
                service_of(pod, PODS)
            );
            let (began, mut index) = (Instant::now(), "0".to_owned());
            world.pods.patch_status(&name(pod), status(world, &ip(pod), ready));
            loop {
                let reply = client.get(format!("{url}&wait=20s&index={index}")).send().unwrap();
                index = reply.headers()["x-consul-index"].to_str().unwrap().into();
                if reply.text().unwrap().contains(&format!("\"{}\"", ip(pod))) == ready {
                    return began.elapsed();
                }
                assert!(began.elapsed() < PATIENCE, "it never happened");
            }
        };
        report("a change of readiness", (0..CHANGES).map(change).collect());
        println!(
            "requests to the servers for each: {:.1}",
            (server_requests(&self.agent) - before) / CHANGES as f64
        );
    }

    /// Each from the new pod's start until the catalog has every service.
    fn replace_client(&mut self) {
        let (mut times, mut totals) = (<[Vec<_>; 5]>::default(), [0.0; 4]);
        for run in 0..REPLACEMENTS {
            let world = &self.lab.world;
            world.pods.begin_deleting(OWN_POD);
            self.sidecar.iter().for_each(|sidecar| sidecar.signal(Signal::SIGTERM));
            self.agent.stop(Signal::SIGTERM);
            self.sidecar.take().map(|mut sidecar| sidecar.wait());
            // A bridge is whole from the first moment. So it goes, as it would in the leader's round.
            world.server().put("catalog/deregister", json!({"Node": world.node}));
            // A peer that polls is met at any point of its period.
            sleep(Duration::from_millis(fastrand::u64(1000..3000)));
            let server: &Process = world.server();
            let (began, peers_before, server_before) = (Instant::now(), cpu(&self.peers), cpu([server]));
            let gate;
            (self.agent, self.sidecar, gate) = start_client_pod(world, self.registrar, 11 + run);
            let started = began.elapsed();
            let whole = self.await_whole().map(|moment| moment - began);
            times
                .iter_mut()
                .zip([gate, started].into_iter().chain(whole))
                .for_each(|(all, one)| all.push(one));
            let used =
                [cpu(self.processes()) - peers_before, cpu([&*self.agent]), cpu([server]) - server_before];
            sleep(secs(5));
            let used = used.into_iter().chain([server_requests(&self.agent)]);
            totals.iter_mut().zip(used).for_each(|(total, used)| *total += used);
        }
        let stages =
            ["the agent starts", "it answers", "all are listed", "all pass", "all have their real checks"];
        for (stage, times) in stages.iter().zip(times) {
            report(&format!("until {stage}"), times);
        }
        let [own, agent, server, requests] = totals.map(|total| total / f64::from(REPLACEMENTS));
        println!("seconds of CPU for each: {own:.2}, the agent {agent:.2}, the server {server:.2}");
        println!("requests to the servers for each, and for 5 s more: {requests:.0}");
    }
}

/// With the time for which the gate has held the agent.
/// The controller waits for the pod to be Ready, and here that is as soon as the chart's probe could pass.
fn start_client_pod(world: &World, registrar: Registrar, host: u8) -> (Agent, Option<Sidecar>, Duration) {
    let began = Instant::now();
    let labels = json!({"app": "consul", "component": "client", "release": "consul"});
    world.pods.delete(OWN_POD);
    world.pods.create(OWN_POD, json!({"metadata": {"labels": labels}}));
    let client = metered(world.client(10).with(json!({"bind_addr": world.ip(host)})));
    let disk = world.path("disk");
    std::fs::create_dir_all(&disk).unwrap();
    let spec = world.sidecar_with_every_feature(&client).env("TENDER_REGISTRATIONS_DIR", disk.display());
    let is_tended = matches!(registrar, TenderOfMeshPods | TenderOfAnnotatedPods);
    let sidecar = is_tended.then(|| world.start_at_gate(&client, &spec));
    let gate = began.elapsed();
    let agent = client.spawn(world);
    time_until(10, || agent.try_get("status/leader").is_some());
    world.pods.patch_status(OWN_POD, status(world, &world.ip(10), true));
    (agent, sidecar, gate)
}
