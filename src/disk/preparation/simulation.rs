//! Kills the sidecar between any two writes at the gate, and the agent between any two of our calls to it.
//!
//! The files are real. The agent is a model that loads and saves them as Consul does.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::disk::{Naming, Placeholder, Real, placeholder_files};
use crate::testing::simulation::setting;

/// What an application last registered, and what its check last said.
type Truth = BTreeMap<String, (Fields, Health)>;

fn fields(value: Value) -> Fields {
    serde_json::from_value(value).unwrap()
}

/// The agent replaces the check's whole file.
fn save_check(files: SavedFiles, service: &str, check: Fields) {
    let saved = Persisted::of_check(service, check, None);
    files.write(&files.find("checks", saved.text("CheckID")).0, &saved, None).unwrap();
}

fn register(files: SavedFiles, truth: &mut Truth, rng: &mut Rng) {
    let (service, status) =
        (format!("s{}", rng.u8(..3)), [Health::Passing, Health::Warning, Health::Critical][rng.usize(..3)]);
    let id = format!("{service}:{}", rng.u8(..2));
    let check =
        fields(json!({"CheckID": id, "HTTP": format!("http://a/{}", rng.u32(..)), "Interval": rng.u64(1..)}));
    files
        .add_service(fields(json!({"ID": service, "Name": "web"})), None, None, &mut BTreeMap::new())
        .unwrap();
    save_check(files, &service, check.clone());
    truth.insert(id, (check, status));
}

/// Returns whether it got to the end before it was killed.
fn prepare(data_dir: &Path, truth: &Truth, writes: u32) -> bool {
    let left = Cell::new(writes);
    let is_alive = || left.replace(left.get().saturating_sub(1)) > 0;
    let preparation = Preparation {
        files: SavedFiles::new(data_dir).for_writing(Naming::Md5, &is_alive),
        disk: &Contents::default(),
        loaded: &Registrations::default(),
        start_of: &|_| Start::AsLastKnown,
        health: &truth.iter().map(|(id, (_, status))| (id.clone(), *status)).collect(),
        tags: &BTreeMap::new(),
        tokens: None,
        last_pod_ended: None,
    };
    preparation.run().is_ok()
}

/// Checks what an agent would make of the files as they are.
fn load(files: SavedFiles, truth: &Truth, is_prepared: bool) -> Result<(), String> {
    for (id, (definition, status)) in truth {
        let (file, _) = files.find("checks", id);
        let saved: Persisted = files.read(&file).ok_or("a check is lost")?;
        let is_placeholder = saved.chk_type.as_ref().is_some_and(|check| check.contains_key("TTL"));
        let state = files.read::<CheckState>(&state_of(&file)).filter(|_| is_placeholder);
        let loaded = state.map_or(Health::Critical, |state| state.status);
        if saved.check_definition().as_ref() != Some(definition) {
            return Err(format!("{id} has lost its definition"));
        } else if is_placeholder && !files.find("checks", &gate_check(saved.text("ServiceID"))).1 {
            return Err(format!("{id} is a placeholder that would pass for ever"));
        } else if loaded < *status || is_prepared && loaded != *status {
            return Err(format!("{id} was {status}, and starts {loaded}"));
        }
    }
    Ok(())
}

fn replace_placeholders(data_dir: &Path, truth: &mut Truth, calls: usize, rng: &mut Rng) {
    let files = SavedFiles::new(data_dir);
    for file in placeholder_files(data_dir).into_iter().take(calls) {
        if rng.u8(..4) == 0 {
            register(files, truth, rng);
        }
        match Placeholder::read(data_dir, &file) {
            Some(Placeholder { id, service_id, real: Real::Check(real), .. }) => {
                let mut body = real.fields().unwrap();
                assert_eq!(body.remove("Status"), Some(json!(truth[&id].1)));
                body.retain(|key, _| key != "ID" && key != "ServiceID");
                body.insert("CheckID".into(), id.into());
                save_check(files, &service_id, body);
            }
            Some(_) => files.remove(&file).unwrap(),
            None => {}
        }
    }
}

#[test]
fn no_kill_loses_a_check_or_leaves_a_placeholder_without_its_guard() {
    let first = setting("SIMULATION_SEED", 0);
    for seed in first..first + setting("SIMULATION_STEPS", 10_000) / 500 {
        let (directory, rng, truth) =
            (tempfile::tempdir().unwrap(), &mut Rng::with_seed(seed), &mut Truth::new());
        let (data_dir, files) = (directory.path(), SavedFiles::new(directory.path()));
        let check = |truth: &Truth, is_prepared| {
            load(files, truth, is_prepared)
                .unwrap_or_else(|broken| panic!("SIMULATION_SEED={seed}: {broken}"));
        };
        for _ in 0..40 {
            register(files, truth, rng);
            check(truth, prepare(data_dir, truth, rng.u32(..30)));
            replace_placeholders(data_dir, truth, rng.usize(..10), rng);
            check(truth, false);
        }
        check(truth, prepare(data_dir, truth, u32::MAX));
        replace_placeholders(data_dir, truth, usize::MAX, rng);
        check(truth, false);
        assert_eq!(placeholder_files(data_dir), [""; 0]);
    }
}
