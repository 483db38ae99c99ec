//! `scripts/chart`: what it takes, and what its package holds.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::support::*;

#[test]
fn the_package_has_both_licences_and_names_what_was_changed() {
    let charts = Charts::of(&skeleton_chart());
    assert!(charts.ours.ends_with(concat!("/consul-0.49.0-tender.", env!("CARGO_PKG_VERSION"), ".tgz")));
    for (file, text) in [
        ("LICENSE-APACHE", "Apache License"),
        ("LICENSE-MPL", "Mozilla Public License Version 2.0"),
        ("NOTICE", "templates/server-statefulset.yaml: has HashiCorp's version"),
    ] {
        Ran::of(Command::new("tar").args(["-xzOf", &charts.ours, &format!("consul/{file}")]))
            .shows(0, &[text]);
    }
}

#[test]
fn the_package_passes_lint() {
    let charts = Charts::of(&skeleton_chart());
    for name in HELMS {
        with_values(helm(name).args(["lint", "--strict", &charts.ours]), &[ON]).shows(0, &[]);
    }
}

#[test]
fn the_script_refuses_a_vague_version_and_a_chart_that_it_does_not_know() {
    for vague in ["0.49", "latest", "^1.0.0"] {
        Ran::of(chart_script().arg(vague)).shows(1, &["whole version"]);
    }
    Ran::of(chart_script().arg("")).shows(1, &["VERSION is empty"]);
    for (change, cause) in [
        ("sed -i 's/^name: .*/name: vault/' Chart.yaml", "not HashiCorp's chart"),
        ("rm templates/client-daemonset.yaml", "has no templates/client-daemonset.yaml"),
        ("echo {} >values.schema.json", "has a values.schema.json of its own"),
    ] {
        Ran::of(chart_script().arg(changed_skeleton(change).path())).shows(1, &[cause]);
    }
    Ran::of(chart_script().arg(&Charts::shared().ours)).shows(1, &["already has consul-tender"]);
}

#[test]
fn the_script_pulls_the_version_that_is_named() {
    let site = Site::new();
    let (folder, url) = (site.path("repository"), format!("http://{}:8080", site.ip(1)));
    for version in ["0.49.0", "0.49.1", "1.0.0"] {
        let mut package = helm("helm");
        package.args(["package", "--version", version, "-d"]).arg(&folder).arg(skeleton_chart());
        Ran::of(&mut package).shows(0, &[]);
    }
    Ran::of(helm("helm").args(["repo", "index"]).arg(&folder)).shows(0, &[]);
    let listener = TcpListener::bind((site.ip(1), 8080)).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let file = fs::read(folder.join(head[0].split([' ', '/']).nth(2).unwrap())).unwrap();
            stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &*file].concat()).unwrap();
        }
    });
    for typed in [
        "0.49.1",
        "consul-0.49.1",
        "v0.49.1",
        "consul-0.49.1-tender.0.3.0",
        "consul-with-tender-0.49.1-tender.0.2.0",
    ] {
        let mut script = chart_script();
        script.env("CONSUL_CHART_REPOSITORY", &url);
        script.arg("--output").arg(site.path("out")).arg(typed);
        Ran::of(&mut script).shows(0, &["/consul-0.49.1-tender."]);
    }
}
