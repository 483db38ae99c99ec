//! What goes wrong. Each fault is over when its function returns.

use crate::lane::Lane;
use crate::support::*;

pub struct Fault {
    pub name: &'static str,
    pub inflict: fn(&mut Lane),
    pub ends_sidecar: bool,
}

const fn fault(name: &'static str, inflict: fn(&mut Lane)) -> Fault {
    Fault { name, inflict, ends_sidecar: false }
}

const fn fatal(name: &'static str, inflict: fn(&mut Lane)) -> Fault {
    Fault { name, inflict, ends_sidecar: true }
}

pub const ROLLOUT: &str = "client pod replaced";

pub const FAULTS: &[Fault] = &[
    fault("pods come and go", |lane| (0..6).for_each(|_| lane.churn(true))),
    fault("agent killed", |lane| kill_agent(lane, |_| ())),
    fault("agent killed, data wiped", |lane| kill_agent(lane, wipe)),
    fault("agent killed, new address", |lane| kill_agent(lane, Lane::move_agent)),
    fault("leader killed", kill_leader),
    fault("agent frozen", |lane| freeze(lane, |lane| &lane.agent)),
    fault("sidecar frozen", |lane| freeze(lane, |lane| &lane.sidecar)),
    fault("leader frozen", |lane| {
        let leader = lane.leader();
        freeze(lane, move |lane| &lane.world.servers[leader]);
    }),
    fault("API server unreachable", cut_off_api),
    fault("API server killed", |lane| {
        lane.world.pods.plane.kill_api_server();
        lane.world.pods.plane.restart_api_server();
        lane.churn(false);
    }),
    fault("token revoked", revoke_token),
    fatal("sidecar killed or stopped", stop_sidecar),
    fatal("client pod killed", kill_pod),
    fatal(ROLLOUT, replace_pod),
];

fn kill_agent(lane: &mut Lane, meanwhile: fn(&mut Lane)) {
    lane.agent.stop(Signal::SIGKILL);
    meanwhile(lane);
    lane.linger(4);
    lane.start_agent();
}

/// The directory itself is a mount, and stays.
fn wipe(lane: &mut Lane) {
    for entry in std::fs::read_dir(&lane.agent.spec.data_dir).unwrap() {
        let path = entry.unwrap().path();
        let _ = std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_file(&path));
    }
}

fn kill_leader(lane: &mut Lane) {
    let leader = lane.leader();
    lane.world.servers[leader].stop(Signal::SIGKILL);
    lane.linger(6);
    lane.world.servers[leader] = lane.world.servers[leader].spec.start(&lane.world);
}

fn freeze(lane: &mut Lane, victim: impl Fn(&Lane) -> &Process) {
    victim(lane).signal(Signal::SIGSTOP);
    lane.linger(12);
    victim(lane).signal(Signal::SIGCONT);
}

fn cut_off_api(lane: &mut Lane) {
    let status = *lane.rng.choice(&[0, 403, 500, 503]).unwrap();
    lane.to_api
        .treat(move |_| if status == 0 { Treatment::Close } else { Treatment::Reply(status, "{}".into()) });
    lane.to_api.cut();
    if lane.rng.bool() {
        kill_agent(lane, |_| ())
    } else {
        lane.linger(8)
    }
    lane.to_api.heal();
}

fn revoke_token(lane: &mut Lane) {
    lane.world.server().revoke(&lane.token);
    lane.linger(6);
    lane.token = format!("{SECRET}-0000-4000-8000-{:012x}", lane.rng.u64(4..1 << 48));
    lane.world.server().create_token(&lane.token, "tender");
    lane.world.file("token", &lane.token);
}

fn stop_sidecar(lane: &mut Lane) {
    match lane.rng.bool() {
        true => assert!(lane.sidecar.stop(Signal::SIGTERM).success()),
        false => drop(lane.sidecar.stop(Signal::SIGKILL)),
    }
    lane.linger(4);
    lane.sidecar = lane.sidecar.spec.start(&lane.world);
}

fn kill_pod(lane: &mut Lane) {
    lane.sidecar.stop(Signal::SIGKILL);
    lane.agent.stop(Signal::SIGKILL);
    if lane.rng.usize(..3) == 0 {
        lane.move_agent();
    }
    lane.linger(4);
    lane.start_next_pod();
}

fn replace_pod(lane: &mut Lane) {
    lane.world.pods.begin_deleting(OWN_POD);
    lane.sidecar.signal(Signal::SIGTERM);
    lane.agent.stop(Signal::SIGTERM);
    assert!(lane.sidecar.wait().success());
    lane.move_agent();
    lane.linger(4);
    lane.start_next_pod();
}
