//! A rollout that would lose serving instances stops at its first node.

use super::*;

#[test]
fn a_typo_in_allow_holds_the_pod_unready_until_the_loss_is_accepted() {
    let world = world();
    let annotated = world.pods.serve("p", "annotated", &world.ip(22));
    let pod = new_pod(&world, &["--allow=ns-*=*"]);
    application(&world, &pod.0, "own", 21);
    eventually("both to be noted", || {
        journal(&world).contains("/annotated") && journal(&world).contains("/own\"]")
    });

    let typo = ["--allow=sn-*=*", "--ready-timeout=0"];
    let mut pod = replace(&world, pod, &typo);
    for _ in 0..2 {
        pod.1.await_condition(
            "ServicesDropped",
            &format!("--allow drops {0}/annotated, {0}/own", world.pods.name),
        );
        eventually("the node to be sound", || pod.1.status()["node"]["serf_health"] == "passing");
        throughout(secs(6), "it is not Ready, past the vote on its name", || !pod.1.is_ready());
        pod = replace(&world, pod, &typo);
    }
    let pod = replace(&world, pod, &["--allow=ns-*=*"]);
    pod.1.await_state("ready");
    world.await_catalog(&[&annotated, "own"]);

    let pod = replace(&world, pod, &["--allow=*=own", "--accept-loss"]);
    pod.1.await_state("degraded");
    eventually("the loss to be noted", || !journal(&world).contains("/annotated"));
    replace(&world, pod, &["--allow=*=own"]).1.await_state("degraded");
}

#[test]
fn a_narrower_token_holds_the_pod_unready_until_it_is_widened() {
    let world = World::secured(1, json!({}));
    grant(&world, &VERBS);
    let pod = new_pod(&world, &[]);
    application(&world, &pod.0, "own", 21);
    world.pods.serve("p", "web", &world.ip(22));
    eventually("both to be noted", || {
        journal(&world).contains("/own\",") && journal(&world).contains("/web\"]")
    });
    kill(pod);

    world.server().set_rules("tender", &printed_policy(&["--service-prefix", "web"]));
    let (agent, sidecar) = new_pod(&world, &["--ready-timeout=0"]);
    sidecar.await_condition("ServicesDropped", &format!("token drops {}/own,", world.pods.name));
    throughout(secs(6), "it is not Ready, past the vote on its name", || !sidecar.is_ready());
    world.server().set_rules("tender", &printed_policy(&[]));
    within(2 * PATIENCE, "Ready", || sidecar.is_ready() && agent.services().len() == 2);
}
