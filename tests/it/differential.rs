//! Plays one seeded story of deploys, restarts, scale-downs and drains against stock Consul and against the
//! shipped defaults, and compares what callers get after every step. `STORY_SEED` chooses another story.

mod callers;
mod cluster;
mod stage;

use fastrand::Rng;

use self::stage::{App, Stage};

type Chapter = fn(&mut Stage, &mut Rng);

/// The new pod is Ready before the agent has run its check, so Kubernetes may end the old one first.
fn deploy(stage: &mut Stage, rng: &mut Rng) {
    for old in stage.pods_of("web") {
        stage.start(App::Web, rng.usize(..2));
        if rng.u8(..4) == 0 {
            stage.run_checks();
        }
        stage.terminate(std::slice::from_ref(&old));
        stage.run_checks();
        end(stage, rng, &old);
    }
}

/// An application may deregister as it stops, and its check may or may not run before its pod is gone.
fn end(stage: &mut Stage, rng: &mut Rng, pod: &str) {
    stage.set_serving(pod, false);
    match rng.u8(..3) {
        0 => stage.deregister(pod),
        1 => stage.run_checks(),
        _ => {}
    }
    stage.remove(pod);
    stage.run_checks();
}

fn scale_up_and_down(stage: &mut Stage, rng: &mut Rng) {
    (0..2).for_each(|node| stage.start(App::Web, node));
    stage.run_checks();
    let mut surplus = stage.pods_of("web");
    rng.shuffle(&mut surplus);
    surplus.truncate(rng.usize(1..surplus.len()));
    stage.terminate(&surplus);
    surplus.iter().for_each(|pod| end(stage, rng, pod));
}

fn recreate_every_replica(stage: &mut Stage, rng: &mut Rng) {
    (0..2).for_each(|node| stage.start(App::Web, node));
    stage.run_checks();
    let mut all = stage.pods_of("web");
    stage.terminate(&all);
    rng.shuffle(&mut all);
    all.iter().for_each(|pod| end(stage, rng, pod));
    stage.start(App::Web, rng.usize(..2));
    stage.run_checks();
}

fn deploy_a_version_that_crashes(stage: &mut Stage, rng: &mut Rng) {
    let old = stage.pods_of("web");
    stage.start(App::Web, rng.usize(..2));
    stage.run_checks();
    stage.terminate(&old);
    let new = stage.pods_of("web").into_iter().find(|pod| !old.contains(pod)).unwrap();
    for serves in [false, true] {
        stage.set_serving(&new, serves);
        stage.run_checks();
    }
    old.iter().for_each(|pod| end(stage, rng, pod));
}

/// The pod may be deleted because it has stopped serving.
fn replace(stage: &mut Stage, rng: &mut Rng, app: App, node: usize) {
    let old = stage.pods_of(app.service());
    if rng.bool() {
        stage.set_serving(&old[0], false);
    }
    stage.terminate(&old);
    end(stage, rng, &old[0]);
    stage.start(app, node);
    stage.run_checks();
}

fn restart_the_statefulset(stage: &mut Stage, rng: &mut Rng) {
    let node = rng.usize(..2);
    replace(stage, rng, App::Database, node);
}

fn restart_the_daemon(stage: &mut Stage, rng: &mut Rng) {
    replace(stage, rng, App::Daemon, 0);
}

/// The leader leads through its preStop hook.
fn delete_the_leader(stage: &mut Stage, rng: &mut Rng) {
    stage.start(App::Vault, rng.usize(..2));
    stage.run_checks();
    let pods = stage.pods_of("vault");
    stage.terminate(&pods[..1]);
    stage.elect(&pods[1]);
    end(stage, rng, &pods[0]);
}

/// Every pod but the DaemonSet's is evicted at once, and starts again on the other node.
fn drain(stage: &mut Stage, rng: &mut Rng) {
    let node = rng.usize(..2);
    let (pods, apps): (Vec<_>, Vec<_>) = stage.pods_on(node).filter(|(_, app)| *app != App::Daemon).unzip();
    stage.terminate(&pods);
    pods.iter().for_each(|pod| end(stage, rng, pod));
    apps.into_iter().for_each(|app| stage.start(app, 1 - node));
    stage.elect(&stage.pods_of("vault")[0]);
    stage.run_checks();
}

fn restart_a_container_of_a_client(stage: &mut Stage, rng: &mut Rng) {
    stage.restart_agent(rng.usize(..2));
    stage.restart_sidecar(rng.usize(..2));
}

#[test]
fn callers_are_never_worse_off_than_with_stock() {
    let seed = std::env::var("STORY_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (rng, stage) = (&mut Rng::with_seed(seed), &mut Stage::new());
    [App::Web, App::Database, App::Daemon, App::Vault].into_iter().for_each(|app| stage.start(app, 0));
    stage.elect(&stage.pods_of("vault")[0]);
    stage.run_checks();

    macro_rules! named {
        ($($chapter:ident),*) => { [$((stringify!($chapter), $chapter as Chapter)),*] };
    }
    let chapters = named![
        deploy,
        scale_up_and_down,
        recreate_every_replica,
        deploy_a_version_that_crashes,
        restart_the_statefulset,
        restart_the_daemon,
        delete_the_leader,
        drain,
        restart_a_container_of_a_client
    ];
    let mut story = chapters.repeat(2);
    rng.shuffle(&mut story);
    for (name, chapter) in story {
        println!("STORY_SEED={seed}: {name}");
        chapter(stage, rng);
    }
    assert!(stage.spared > 0, "the sidecar never spared callers a dead instance, so it was not at work");
}
