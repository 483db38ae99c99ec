//! Keeps the reference pages in step with the code.

use crate::model::{Reason, Status};

/// The rows whose first cell is a name in backquotes: that name, and the other cells.
fn rows(page: &str) -> impl Iterator<Item = (&str, Vec<&str>)> {
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    rows.map(|(name, rest)| (name, rest.split('|').map(str::trim).filter(|cell| !cell.is_empty()).collect()))
}

#[test]
fn troubleshooting_has_every_reason_and_no_other() {
    let page = include_str!("../../docs/troubleshooting.md");
    for reason in Reason::ALL.iter().map(|reason| reason.name()) {
        assert!(
            rows(page).any(|(name, cells)| name == reason && cells.len() == 3),
            "add to docs/troubleshooting.md: | `{reason}` | what it means | what the sidecar does | what you do |"
        );
    }
    for (name, _) in rows(page) {
        assert!(
            Reason::named(name).is_some(),
            "remove {name}, which is no reason, from docs/troubleshooting.md"
        );
    }
}

#[test]
fn monitoring_has_every_field_of_the_status() {
    let status = serde_json::to_value(Status::default()).unwrap();
    for field in status.as_object().unwrap().keys() {
        let documented = rows(include_str!("../../docs/monitoring.md")).any(|(name, _)| name == field);
        assert!(documented, "add to docs/monitoring.md, under Status: | `{field}` | what it means |");
    }
}
