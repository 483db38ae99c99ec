//! What one of the sidecar's requests to Consul does.

use serde_json::Value;

#[derive(Default)]
pub struct Effect<'a> {
    pub nodes: Vec<&'a Value>,
    pub removes_node: bool,
    /// Services' IDs.
    pub removed: Vec<&'a str>,
    /// The services that it registers with no check but passing ones.
    pub passing: Vec<&'a str>,
}

pub fn effect<'a>(request: &'a str, body: &'a Value) -> Effect<'a> {
    let mut effect = Effect::default();
    let path = request.split('?').next().unwrap();
    assert!(!path.contains("force-leave") && !path.contains("catalog/deregister"), "{request}");
    effect.removed.extend(path.strip_prefix("PUT /v1/agent/service/deregister/"));
    let mut checks = body["Checks"].as_array().into_iter().flatten().chain(body.get("Check"));
    let passes = checks.all(|check| check["Status"] == "passing");
    match path {
        "PUT /v1/agent/service/register" => effect.passing.extend(body["ID"].as_str().filter(|_| passes)),
        "PUT /v1/catalog/register" => {
            effect.nodes.push(&body["Node"]);
            effect.passing.extend(body["Service"]["ID"].as_str().filter(|_| passes));
        }
        _ => {}
    }
    let transaction = body.as_array().filter(|_| path == "PUT /v1/txn").into_iter().flatten();
    for (kind, operation) in transaction.flat_map(|each| each.as_object().unwrap()) {
        effect.nodes.push(if kind == "Service" { &operation["Node"] } else { &operation[kind]["Node"] });
        let is_removal = operation["Verb"].as_str().unwrap().starts_with("delete");
        effect.removes_node |= is_removal && kind == "Node";
        let services = if is_removal { &mut effect.removed } else { &mut effect.passing };
        services.extend(operation["Service"]["ID"].as_str());
    }
    effect
}
