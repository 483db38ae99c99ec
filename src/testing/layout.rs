//! Holds `src/` to the layout in docs/contributing/architecture.md.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Lowest first. Rooms on one floor do not import each other.
const FLOORS: [&[&str]; 6] =
    [&["util"], &["model"], &["plan", "consul", "kubernetes", "disk"], &["journal"], &["sidecar"], &["cli"]];

/// The shipped code of each module, by its path.
fn modules(folder: &Path, prefix: &str) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        if path.is_dir() && !["testing", "simulation"].contains(&name) {
            found.extend(modules(&path, &format!("{prefix}{name}::")));
        } else if !["lib", "main", "testing", "tests", "properties", "scenarios", "simulation", "example"]
            .contains(&name)
        {
            let text = fs::read_to_string(&path).unwrap();
            found.insert(
                format!("{prefix}{name}"),
                text.split("#[cfg(test)]\nmod tests {").next().unwrap().into(),
            );
        }
    }
    found
}

/// The modules that `module` takes a name from.
fn imports<'a>(module: &str, all: &'a BTreeMap<String, String>) -> Vec<&'a String> {
    let parent = module.rsplit_once("::").map_or("", |(parent, _)| parent);
    let mut paths = Vec::new();
    for (start, base) in
        [("crate::", String::new()), ("super::", format!("{parent}::")), ("self::", format!("{module}::"))]
    {
        for rest in all[module].split(start).skip(1) {
            let path = rest.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).next().unwrap();
            let names = rest
                .strip_prefix(path)
                .unwrap()
                .strip_prefix('{')
                .map_or("", |list| list.split('}').next().unwrap());
            paths.extend(names.split(',').map(|name| format!("{base}{path}{}::", name.trim())));
        }
    }
    let owner = |path: &String| all.keys().filter(|module| path.starts_with(&format!("{module}::"))).max();
    paths.iter().filter_map(owner).filter(|other| *other != module).collect()
}

fn shipped() -> BTreeMap<String, String> {
    modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "")
}

fn room(module: &str) -> &str {
    module.split("::").next().unwrap()
}

#[test]
fn imports_only_go_down() {
    let floor = |module| FLOORS.iter().position(|rooms| rooms.contains(&room(module))).expect(module);
    let all = shipped();
    for module in all.keys() {
        for other in imports(module, &all) {
            assert!(room(other) == room(module) || floor(other) < floor(module), "{module} imports {other}");
        }
    }
}

#[test]
fn no_imports_go_in_a_circle() {
    let all = shipped();
    let mut left: BTreeMap<_, _> = all.keys().map(|module| (module, imports(module, &all))).collect();
    while let Some((&free, _)) =
        left.iter().find(|(_, imports)| imports.iter().all(|other| !left.contains_key(other)))
    {
        left.remove(free);
    }
    assert!(left.is_empty(), "in a circle, or above one: {:?}", left.keys());
}

#[test]
fn values_and_decisions_do_no_io() {
    for (module, code) in shipped().iter().filter(|(module, _)| ["model", "plan"].contains(&room(module))) {
        for io in ["tokio::", "reqwest::", "hyper::", "kube::", "std::fs", "files::", "::now()"] {
            assert!(!code.contains(io), "{module} uses {io}");
        }
    }
}
