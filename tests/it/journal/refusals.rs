//! A 403 is named by its true cause, and only a missing permission holds first Ready.

use super::*;

/// Starts a pod whose saves are refused, once the API server does refuse a Secret.
#[track_caller]
fn refused_pod(world: &World, saying: &str, hint: &str) -> (Agent, Sidecar) {
    eventually("the refusal", || {
        let secret = json!({"metadata": {"name": "trial"}});
        let (code, reply) =
            world.pods.plane.call(Method::POST, &world.pods.path("secrets?dryRun=All"), &secret);
        code == 403 && reply["message"].as_str().unwrap().contains(saying)
    });
    let (agent, sidecar) = new_pod(world, &[]);
    sidecar.await_condition("JournalError", saying);
    sidecar.await_state("degraded");
    let conditions = sidecar.status()["conditions"].take();
    assert!(conditions[0]["hint"].as_str().unwrap().contains(hint), "{conditions}");
    assert_eq!(sidecar.condition("Forbidden"), "");
    (agent, sidecar)
}

#[test]
fn by_a_quota() {
    let world = world();
    let (plane, none) = (&world.pods.plane, json!({"secrets": "0"}));
    let quota = json!({"metadata": {"name": "few"}, "spec": {"hard": none}});
    plane.must(Method::POST, &world.pods.path("resourcequotas"), quota);
    // There is no controller to count what is used.
    let status = json!({"status": {"hard": none, "used": none}});
    plane.must(Method::PATCH, &world.pods.path("resourcequotas/few/status"), status);
    let (_agent, sidecar) = refused_pod(&world, "exceeded quota: few", "Raise the ResourceQuota");

    plane.must(Method::DELETE, &world.pods.path("resourcequotas/few"), Value::Null);
    sidecar.await_state("ready");
}

#[test]
fn by_an_admission_policy() {
    let world = world();
    let (name, api) = (&world.pods.name, "/apis/admissionregistration.k8s.io/v1");
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
    let policy = json!({"matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "reason": "Forbidden", "message": "use the vault"}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (kind, spec) in
        [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
    {
        let object = json!({"metadata": {"name": name}, "spec": spec});
        world.pods.plane.must(Method::POST, &format!("{api}/{kind}"), object);
    }
    refused_pod(&world, "use the vault", "admission policy");
}

#[test]
fn by_a_namespace_that_is_being_deleted() {
    let world = world();
    // There is no controller to finish that.
    world.pods.plane.must(Method::DELETE, &format!("/api/v1/namespaces/{}", world.pods.name), Value::Null);
    refused_pod(&world, "is being terminated", "namespace's deletion");
}
