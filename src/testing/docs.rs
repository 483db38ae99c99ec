//! Keeps the reference pages in step with the code.

use std::path::{Path, PathBuf};

use crate::model::{Reason, Status};

/// The rows whose first cell is a name in backquotes: that name, and the other cells.
fn rows(page: &str) -> impl Iterator<Item = (&str, Vec<&str>)> {
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    rows.map(|(name, rest)| (name, rest.split('|').map(str::trim).filter(|cell| !cell.is_empty()).collect()))
}

#[test]
fn troubleshooting_has_every_reason_and_no_other() {
    let (page, _repairs) = include_str!("../../docs/troubleshooting.md").split_once("## Repairs").unwrap();
    for reason in Reason::ALL.iter().map(|reason| reason.name()) {
        assert!(
            rows(page).any(|(name, cells)| name == reason && cells.len() == 2),
            "add to docs/troubleshooting.md: | `{reason}` | what it means | what you do |"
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
fn the_reference_has_every_field_of_the_status() {
    let status = serde_json::to_value(Status::default()).unwrap();
    for field in status.as_object().unwrap().keys() {
        let documented =
            rows(include_str!("../../docs/reference/health-port.md")).any(|(name, _)| name == field);
        assert!(
            documented,
            "add to docs/reference/health-port.md, under Status: | `{field}` | what it means |"
        );
    }
}

fn pages(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let pages = paths.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    pages.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let anchor = |heading: &str| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in
        pages(&root.join("docs")).into_iter().chain(["README.md", "CHANGELOG.md"].map(|it| root.join(it)))
    {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let leads_there = std::fs::read_to_string(target).is_ok_and(|target| {
                let mut headings = target.lines().filter_map(|line| line.strip_prefix('#'));
                heading.is_empty() || headings.any(|it| anchor(it.trim_start_matches(['#', ' '])) == heading)
            });
            assert!(leads_there, "{} links to {link}", page.display());
        }
    }
}
