//! What goes wrong. Each fault is over when its function returns.

use crate::lane::Lane;
use crate::support::*;

/// What a fault does to the client pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Ends {
    Nothing,
    Sidecar,
    /// With a leave, which removes the node from the catalog.
    Membership,
}

pub struct Fault {
    pub name: &'static str,
    pub ends: Ends,
    pub inflict: fn(&mut Lane),
}

const fn fault(name: &'static str, ends: Ends, inflict: fn(&mut Lane)) -> Fault {
    Fault { name, ends, inflict }
}

pub const FAULTS: &[Fault] = &[
    fault("pods come and go", Ends::Nothing, |lane| {
        (0..8).for_each(|_| lane.churn(true));
        lane.register_outside_service();
    }),
    fault("application deployed", Ends::Nothing, |lane| lane.deploy(|lane| lane.linger(2))),
    fault("agent killed", Ends::Nothing, |lane| kill_agent(lane, |_| ())),
    fault("agent killed, data wiped", Ends::Nothing, |lane| kill_agent(lane, wipe)),
    fault("agent killed, new address", Ends::Nothing, |lane| kill_agent(lane, Lane::move_agent)),
    fault("leader killed", Ends::Nothing, kill_leader),
    fault("agent frozen", Ends::Nothing, |lane| freeze(lane, |lane| vec![&lane.agent, &lane.stock.agent])),
    fault("sidecar frozen", Ends::Nothing, |lane| freeze(lane, |lane| vec![&lane.sidecar])),
    fault("leader frozen", Ends::Nothing, |lane| {
        let leader = lane.leader();
        freeze(lane, move |lane| vec![&lane.world.servers[leader]]);
    }),
    fault("API server unreachable", Ends::Nothing, cut_off_api),
    fault("API server killed", Ends::Nothing, |lane| {
        lane.world.pods.plane.kill_api_server();
        lane.world.pods.plane.restart_api_server();
        lane.churn(false);
    }),
    fault("watches stalled", Ends::Nothing, stall_watches),
    fault("token revoked", Ends::Nothing, revoke_token),
    fault("disk full", Ends::Nothing, |lane| {
        lane.disk.fill();
        lane.linger(8);
        if lane.rng.bool() { kill_agent(lane, |lane| lane.disk.free()) } else { lane.disk.free() }
    }),
    fault("sidecar killed or stopped", Ends::Sidecar, stop_sidecar),
    fault("client pod killed", Ends::Sidecar, |lane| {
        kill_pod(lane);
        if lane.rng.usize(..3) == 0 {
            lane.move_agent();
        }
        lane.linger(4);
        lane.start_next_pod();
    }),
    fault("sidecar killed at the gate", Ends::Sidecar, kill_sidecar_at_the_gate),
    fault("agent killed as it starts", Ends::Nothing, kill_agent_as_it_starts),
    fault("name reserved", Ends::Sidecar, reserve_name),
    fault("node rebooted", Ends::Sidecar, reboot),
    fault("client pod replaced", Ends::Membership, |lane| replace_pod(lane, |lane| lane.linger(4))),
    fault("client pod replaced, slow successor", Ends::Membership, |lane| {
        replace_pod(lane, |lane| (0..3).for_each(|_| lane.linger(20)));
    }),
    fault("client pod replaced in a deploy", Ends::Membership, |lane| {
        lane.deploy(|lane| replace_pod(lane, |lane| lane.linger(2)));
    }),
    fault("client pod replaced, addresses reused", Ends::Membership, |lane| {
        replace_pod(lane, |lane| {
            (0..4).for_each(|_| lane.delete_a_pod());
            (0..4).for_each(|_| lane.add_pod(false));
            lane.linger(2);
        });
    }),
    fault("client pod replaced, no leader", Ends::Membership, |lane| {
        lane.world.lose_quorum();
        replace_pod(lane, |lane| lane.linger(4));
        lane.linger(4);
        lane.world.regain_quorum();
    }),
    fault("client pod replaced, disk full", Ends::Membership, replace_pod_on_full_disk),
];

fn kill_agent(lane: &mut Lane, meanwhile: fn(&mut Lane)) {
    lane.stop_agents(Signal::SIGKILL);
    meanwhile(lane);
    lane.linger(4);
    lane.start_agent();
}

/// The directory itself is a mount, and stays.
fn wipe(lane: &mut Lane) {
    lane.stock.agent.spec.data_dir = lane.world.new_path("data");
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

fn freeze(lane: &mut Lane, victims: impl Fn(&Lane) -> Vec<&Process>) {
    victims(lane).iter().for_each(|victim| victim.signal(Signal::SIGSTOP));
    lane.linger(12);
    victims(lane).iter().for_each(|victim| victim.signal(Signal::SIGCONT));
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
    lane.restore_began = None;
    lane.to_api.heal();
}

/// They stay open and bring nothing, while applications register from pods that the sidecar has not seen.
fn stall_watches(lane: &mut Lane) {
    let is_watch = |request: &str| request.contains("watch=true");
    lane.to_api.treat(move |request| if is_watch(request) { Treatment::Mute } else { Treatment::Pass });
    let watches =
        |lane: &Lane| lane.to_api.requests("GET /api/v1/pods").iter().filter(|r| is_watch(r)).count();
    let before = watches(lane);
    lane.to_api.cut();
    eventually("a new watch of the pods", || watches(lane) > before);
    (0..6).for_each(|_| lane.churn(true));
    lane.linger(8);
    lane.to_api.heal();
    // Otherwise the sidecar must notice the silence, which takes it a minute and a half.
    if lane.rng.usize(..8) > 0 {
        lane.to_api.cut();
    }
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
    lane.start_sidecar();
}

fn kill_pod(lane: &mut Lane) {
    lane.sidecar.stop(Signal::SIGKILL);
    lane.stop_agents(Signal::SIGKILL);
}

/// While it prepares the files, or while it replaces the placeholders.
fn kill_sidecar_at_the_gate(lane: &mut Lane) {
    kill_pod(lane);
    lane.renew_pod();
    lane.set_gate("held");
    lane.start_sidecar();
    let is_past_the_gate = lane.rng.bool();
    if is_past_the_gate {
        lane.start_agent();
    }
    pause_briefly(lane);
    lane.sidecar.stop(Signal::SIGKILL);
    lane.start_sidecar();
    if !is_past_the_gate {
        lane.start_agent();
    }
}

fn kill_agent_as_it_starts(lane: &mut Lane) {
    kill_agent(lane, |_| ());
    pause_briefly(lane);
    lane.stop_agents(Signal::SIGKILL);
    lane.start_agent();
}

fn pause_briefly(lane: &mut Lane) {
    std::thread::sleep(secs(1).mul_f64(lane.rng.f64().powi(3) / 2.0));
}

/// The next agent comes at once and before its sidecar, so it has an ID of its own choice.
fn reserve_name(lane: &mut Lane) {
    kill_pod(lane);
    lane.renew_pod();
    lane.start_agent_at_once();
    lane.linger(4);
    lane.restore_began = None;
    lane.start_sidecar();
}

/// The client pod keeps its volumes, and the other pods come up at each other's addresses.
fn reboot(lane: &mut Lane) {
    kill_pod(lane);
    let (data, node) = (&lane.agent.spec.data_dir, lane.world.path("disk/node/uid-0"));
    let notes = [data, &node].map(|folder| folder.join("consul-tender.notes"));
    for file in notes.into_iter().chain([lane.sidecar.spec.state_dir.join("tender.state")]) {
        if let Ok(text) = std::fs::read_to_string(&file) {
            let this_boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
            std::fs::write(file, text.replace(this_boot.trim(), "an earlier boot")).unwrap();
        }
    }
    let applications = lane.rotate_addresses();
    lane.move_agent();
    lane.set_gate("held");
    lane.start_sidecar();
    lane.start_agent();
    for pod in applications {
        assert!(!lane.started_passing.contains(&pod.name), "{} passes at its old address", pod.name);
        eventually("the agent to know the application's token", || {
            lane.agent.try_get("agent/self").is_some()
        });
        if let Some(service) = lane.population.registered.get_mut(&pod.name) {
            service["Address"] = pod.ip.into();
            lane.agent.put("agent/service/register", service.clone());
        }
    }
}

fn end_pod(lane: &mut Lane) {
    lane.world.pods.begin_deleting(OWN_POD);
    lane.sidecar.signal(Signal::SIGTERM);
    lane.stop_agents(Signal::SIGTERM);
    assert!(lane.sidecar.wait().success());
    lane.move_agent();
}

fn replace_pod(lane: &mut Lane, meanwhile: fn(&mut Lane)) {
    end_pod(lane);
    meanwhile(lane);
    lane.start_next_pod();
}

/// An agent cannot start on a full disk, but its sidecar does.
fn replace_pod_on_full_disk(lane: &mut Lane) {
    lane.disk.fill();
    end_pod(lane);
    lane.renew_pod();
    lane.disk.fill();
    lane.start_sidecar();
    lane.linger(4);
    lane.disk.free();
    lane.restore_began = None;
    lane.start_agent();
}
