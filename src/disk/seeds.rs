//! Puts seeds into the data directory of an agent that the gate is holding.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::agent_files::{decode_file, list};
use super::gate::Gate;
use super::persisted::Persisted;
use crate::model::consul::{
    Fields, SEED_CHECK, SEED_MARK, Seed, is_default, is_managed, probe_prefix, readiness_check, text,
};
use crate::util::clock::secs;
use crate::util::files;
use crate::util::text::count;

const FOLDERS: [&str; 3] = ["services", "checks", "checks/state"];
const OPEN_TO_ALL: u32 = 0o777;

/// A failure costs a gap in discovery, and nothing else.
pub async fn write_seeds(data_dir: &Path, seeds: impl Iterator<Item = Seed>) {
    let mut written = 0;
    let write_all = async {
        let mut saved =
            data_dir.join("services").exists().then(|| would_start_critical(data_dir)).transpose()?;
        for seed in seeds {
            let replaces = match &mut saved {
                Some(saved) => saved.remove(&seed.id),
                None if written == 0 => make_folders(data_dir).map(|()| Some(Vec::new()))?,
                None => Some(Vec::new()),
            };
            if let Some(replaces) = replaces {
                write(data_dir, &seed, &replaces)?;
                written += 1;
                tokio::task::yield_now().await;
            }
        }
        io::Result::Ok(())
    };
    match write_all.await {
        Ok(()) => info!("handed the agent {} before its start", count(written, "service")),
        Err(error) => warn!("handed the agent only {} before its start: {error}", count(written, "service")),
    }
}

/// On a host path the agent loads its own files, and starts each check that it runs as critical. Returns the files
/// of each such service, by ID, if it comes from a pod and has no check but its own, such as a maintenance mode.
fn would_start_critical(data_dir: &Path) -> io::Result<BTreeMap<String, Vec<String>>> {
    let decoded = |folder| {
        let decode = |file: String| Some((decode_file::<Persisted>(&data_dir.join(&file))?, file));
        list(data_dir, folder).map(|files| files.into_iter().filter_map(decode))
    };
    let mut files = BTreeMap::new();
    for (service, file) in decoded("services")?.filter_map(|(saved, file)| Some((saved.service?, file))) {
        if is_managed(|key| service.get("Meta")?.get(key)?.as_str()) {
            files.insert(text(&service, "ID").to_owned(), vec![file]);
        }
    }
    let mut critical = BTreeSet::new();
    for (saved, file) in decoded("checks")? {
        let (check, definition) = (saved.check.unwrap_or_default(), saved.chk_type.unwrap_or_default());
        let (id, service) = (text(&check, "CheckID"), text(&check, "ServiceID"));
        if !id.starts_with(&readiness_check(service)) && !id.starts_with(&probe_prefix(service)) {
            files.remove(service);
        } else if let Some(files) = files.get_mut(service) {
            files.push(file);
            critical.extend(definition.get("TTL").is_none_or(is_default).then(|| service.to_owned()));
        }
    }
    files.retain(|id, _| critical.contains(id));
    Ok(files)
}

fn require_gate(data_dir: &Path) -> io::Result<()> {
    (Gate::read(data_dir) == Some(Gate::Held))
        .then_some(())
        .ok_or(io::Error::other("the start gate is not holding it"))
}

/// An agent that cannot use them does not start, and its user is unknown. So they are made only where they
/// can be open to all without giving anything away: in a directory that is so already, as an emptyDir is.
fn make_folders(data_dir: &Path) -> io::Result<()> {
    require_gate(data_dir)?;
    if fs::metadata(data_dir)?.permissions().mode() & OPEN_TO_ALL != OPEN_TO_ALL {
        return Err(io::Error::other("its data directory is not an emptyDir"));
    }
    // None is ever in place with another mode, wherever we are killed.
    let draft = data_dir.join("seeds.draft");
    for folder in FOLDERS.map(|folder| draft.join(folder)) {
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(OPEN_TO_ALL))?;
    }
    ["checks", "services"]
        .iter()
        .try_for_each(|folder| fs::rename(draft.join(folder), data_dir.join(folder)))?;
    fs::remove_dir(draft)
}

fn write(data_dir: &Path, seed: &Seed, replaces: &[String]) -> io::Result<()> {
    require_gate(data_dir)?;
    // The agent loads every file in its folders, so the draft lies outside them.
    let draft = data_dir.join("seed.draft");
    let new = seed_files(seed, Timestamp::now());
    new.iter().try_for_each(|(file, content)| {
        files::replace_from(&draft, &data_dir.join(file), content.to_string().as_bytes(), files::PUBLIC)
    })?;
    let mut old = replaces.iter().filter(|old| new.iter().all(|(file, _)| file != *old));
    old.try_for_each(|file| fs::remove_file(data_dir.join(file)))
}

/// In the order of writing, so that the service is never there without its check.
fn seed_files(seed: &Seed, now: Timestamp) -> [(String, Value); 3] {
    let Seed { id, check_id, service } = seed;
    let expires = now.as_second().saturating_add_unsigned(SEED_LASTS.as_secs());
    let state = json!({"CheckID": check_id, "Status": "passing", "Expires": expires,
            "Output": "Its pod was Ready when this agent started"});
    let check = json!({"Source": "remote", "ChkType": {"TTL": SEED_LASTS.as_nanos()},
            "Check": {"CheckID": check_id, "Name": SEED_CHECK, "ServiceID": id, "Type": "ttl"}});
    [
        (file("checks/state", check_id), state),
        (file("checks", check_id), check),
        (file("services", id), json!({"Source": "remote", "Service": service})),
    ]
}

/// As long as the check that follows a pod's readiness, so that a sidecar that stops harms a seed no more than that.
const SEED_LASTS: Duration = secs(12 * 3600);

/// The agent then forgets them when it reloads, and their checks with them.
pub fn remove_seeds(data_dir: &Path, ids: &BTreeSet<String>) -> io::Result<()> {
    for path in list(data_dir, "services")?.iter().map(|file| data_dir.join(file)) {
        let service = decode_file::<Persisted>(&path).and_then(|file| file.service);
        let is_seed =
            |service: &Fields| service.get("Meta").is_some_and(|meta| meta.get(SEED_MARK).is_some());
        if service.is_some_and(|service| is_seed(&service) && ids.contains(text(&service, "ID"))) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Consul 1.11 and later name files by SHA-256, and rename these as they load them.
fn file(folder: &str, id: &str) -> String {
    format!("{folder}/{:x}", md5::compute(id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::records::{Contents, Record};

    fn files_of_a_seed() -> [(String, Value); 3] {
        let seed = Seed::of(json!({"ID": "a", "Name": "web"}).as_object().unwrap().clone(), None).unwrap();
        seed_files(&seed, Timestamp::UNIX_EPOCH)
    }

    /// The journal would take the next reading, which lacks it, for its deregistration.
    #[test]
    fn a_seed_whose_check_a_reading_has_missed_is_no_registration() {
        let [.., (file, mut service)] = files_of_a_seed();
        let found = |service: &Value| {
            let record = Record::decode(service.to_string().as_bytes());
            Contents::of([(&file, Timestamp::UNIX_EPOCH, &record)].into_iter()).found.len()
        };
        assert_eq!(found(&service), 0);
        service["Token"] = "".into();
        assert_eq!(found(&service), 1, "the agent has saved it");
    }

    #[test]
    fn a_seed_outlasts_a_sidecar_that_is_down_for_hours() {
        let [(_, state), (_, check), _] = files_of_a_seed();
        // The agent takes a saved status only until it expires, and then starts the TTL anew.
        assert!(state["Expires"].as_u64() >= Some(12 * 3600));
        assert!(check["ChkType"]["TTL"].as_u64() >= Some(12 * 3600 * 1_000_000_000));
    }
}
