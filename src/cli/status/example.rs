//! A status for the tests of its rendering.

use jiff::Timestamp;
use serde_json::json;

use crate::model::Status;

pub fn now() -> Timestamp {
    "2026-01-01T12:14:00Z".parse().unwrap()
}

/// A node whose name is reserved, and which has one pod with a bad annotation.
pub fn status() -> Status {
    let service = |id, name, pod: Option<&str>, address, [wanted, on_agent, in_catalog]: [bool; 3]| {
        json!({"id": id, "name": name, "pod": pod, "source": pod.map(|_| "annotation"), "address": address,
            "port": 80, "health": on_agent.then_some("passing"), "wanted": wanted, "on_agent": on_agent,
            "in_catalog": in_catalog})
    };
    serde_json::from_value(json!({
        "ready": false, "state": "unready", "observe": false, "tls": "off", "version": "1.2.3",
        "left_out": [], "failed_clients": [],
        "node": {"kubernetes_name": "node-17", "name": "node-17", "id": "new-id", "address": "192.0.2.17",
            "catalog_id": "old-id", "catalog_address": "192.0.2.9", "serf_health": "passing"},
        "read": {"agent": {"age_seconds": 3, "stale": false}, "catalog": {"age_seconds": 240, "stale": true},
            "pods": {"age_seconds": 20, "stale": false}},
        "restart": {"of": "pod", "ended": "left", "ended_at": "2026-01-01T11:58:00Z", "at": "2026-01-01T11:59:00Z",
            "is_upper_bound": false},
        "conditions": [
            {"reason": "NameReserved", "severity": "critical", "message": "the catalog has another ID", "hint": "Wait.",
                "since": "2026-01-01T12:00:00Z"},
            {"reason": "InvalidPod", "severity": "warning", "message": "pod shop/cart-0: no port is named \"htp\"",
                "hint": "Correct it.", "since": "2026-01-01T12:13:30Z"}],
        "services": [
            service("old\u{1b}[2J", "old", None, "192.0.2.3", [false, false, true]),
            service("shop_db-0_db", "db", Some("shop/db-0"), "2001:db8::2", [true, true, true]),
            service("shop_web-0_web", "web", Some("shop/web-0"), "192.0.2.1", [true, true, false])],
        "actions": [
            {"at": "2026-01-01T12:01:00Z", "action": "deregister", "target": "shop_job-1_job",
                "evidence": "its pod is gone", "result": "ok"},
            {"at": "2026-01-01T12:02:00Z", "action": "register", "target": "shop_web-0_web",
                "evidence": "the agent lacks it", "result": "ok"}]}))
    .unwrap()
}
