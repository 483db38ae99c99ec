//! The journal's verdicts for `doctor`, `import` and `survey`, which have no running sidecar to ask.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::format::{Document, Entry, MAX_ENTRY, MAX_JOURNAL, limits};
use super::history::DataDirHistory;
use super::judge::{End, Verdict, judge};
use super::merge::{Facts, entry};
use super::notes::Notes;
use super::replay::approve;
use super::state::read_history;
use crate::disk::{Contents, Snapshot, portable_service, unknown_fields};
use crate::model::Allow;
use crate::model::consul::Fields;
use crate::model::kubernetes::{PodName, Pods};
use crate::plan::{PodStage, served_name};
use crate::util::text::{quoted, some_of};

/// What a rollout would do to each self-registered service, by ID. The error says why it is lost.
pub type Fates = BTreeMap<String, Result<Carried, String>>;

/// A service that the journal would bring back.
#[derive(Clone, Debug, PartialEq)]
pub struct Carried {
    pub name: String,
    pub pod: Option<PodName>,
    /// The names that `--allow` must permit.
    pub claims: Vec<String>,
}

/// The fate of a service as the catalog shows it, which names the types of its checks and not their definitions.
pub fn forecast(
    id: &str,
    service: Fields,
    check_types: &[&str],
    pods: &Pods,
    allow: &Allow,
) -> Result<Carried, String> {
    if let Some(field) = unknown_fields(&service).first() {
        return Err(format!("it has the field {}, which the journal never carries", quoted(field)));
    } else if let Some(kind) =
        check_types.iter().find(|kind| matches!(**kind, "script" | "docker" | "os_service"))
    {
        return Err(format!("it has a {kind} check, which the journal never carries"));
    }
    let (service, registered) = (Some(portable_service(service)), Some(Timestamp::MAX));
    fate(&Entry { id: id.into(), service, registered, ..Entry::default() }, pods, allow)
}

pub fn survey(data_dir: &Path, pods: &Pods, allow: &Allow) -> std::io::Result<Fates> {
    let snapshot = Snapshot::of_directory(data_dir)?;
    let disk = snapshot.contents();
    let entries = entries(&snapshot, &disk, read_history(data_dir), pods, allow);
    Ok(entries.iter().filter(|e| e.service.is_some()).map(|e| (e.id.clone(), fate(e, pods, allow))).collect())
}

fn entries(
    snapshot: &Snapshot,
    disk: &Contents,
    history: DataDirHistory,
    pods: &Pods,
    allow: &Allow,
) -> Vec<Entry> {
    let (stored, time) = (&Document::default(), Timestamp::now());
    let (history, notes) = (
        &history.after(disk, pods, None, time),
        &Notes { health: snapshot.health.clone(), ..Notes::default() },
    );
    let facts = Facts { stored, disk, history, notes, pods, allow, is_saving: true, own_token: None, time };
    disk.found.iter().map(|(id, found)| entry(id, found, None, &facts)).collect()
}

fn fate(entry: &Entry, pods: &Pods, allow: &Allow) -> Result<Carried, String> {
    match judge(entry, pods) {
        _ if entry.size() > MAX_ENTRY => Err(format!("it is over {}", limits())),
        Verdict::Lives(pod) => match approve(entry, pod, allow) {
            Ok(replay) => Ok(Carried {
                name: replay.text("Name").into(),
                pod: pod.map(|pod| pod.name.clone()),
                claims: replay.claimed_names().into_iter().map(String::from).collect(),
            }),
            Err(refusal) => Err(refusal.why),
        },
        Verdict::Ended(End { why, .. }) | Verdict::Taken(why) => Err(why),
    }
}

pub struct Imported {
    /// The journal to write, unless it is as it was.
    pub journal: Option<Vec<u8>>,
    pub fates: Fates,
    /// The IDs whose entries stay as the journal had them: they are newer, or the agent lacks the service.
    pub kept: Vec<String>,
}

/// `stored` is the node's journal, if it has one. The error is a whole sentence.
pub fn import(
    snapshot: &Snapshot,
    stored: Option<&[u8]>,
    pods: &Pods,
    allow: &Allow,
) -> Result<Imported, String> {
    let stored = stored.map(Document::decode).transpose().map_err(|cause| format!("the journal {cause}"))?;
    let (mut document, disk) = (stored.clone().unwrap_or_default(), snapshot.contents());
    // An archive's times are whole seconds.
    let second = |time: Option<Timestamp>| time.map(Timestamp::as_second);
    // What an earlier import wrote, and has been deregistered since.
    document.entries.retain(|id, entry| {
        !entry.imported
            || disk.found.contains_key(id)
            || second(entry.registered) > second(Some(snapshot.changed_at))
    });
    // A sidecar saved these, and may have yet to restore them.
    let absent = document.entries.values().filter(|entry| !disk.found.contains_key(&entry.id));
    let mut fates: Fates = absent.map(|entry| (entry.id.clone(), fate(entry, pods, allow))).collect();
    fates.retain(|_, fate| fate.is_ok());
    let mut kept: Vec<_> = fates.keys().cloned().collect();
    for new in entries(snapshot, &disk, DataDirHistory::default(), pods, allow) {
        let is_newer = |old: &&Arc<Entry>| match old.registered {
            Some(_) if old.imported => second(old.registered) > second(new.registered),
            Some(_) => old.registered >= new.registered,
            // The first release does not say when. What a sidecar saved for a pod that runs is the better guess.
            None => {
                !old.imported
                    && !matches!(judge(old, pods), Verdict::Ended(End { stage: PodStage::Gone, .. }))
            }
        };
        let id = new.id.clone();
        let entry = match document.entries.get(&id).filter(is_newer) {
            Some(old) => (kept.push(id.clone()), old.clone()).1,
            None => Arc::new(Entry { imported: true, ..new }),
        };
        if entry.service.is_some() {
            fates.insert(id.clone(), fate(&entry, pods, allow));
        }
        if let Verdict::Lives(pod) = judge(&entry, pods)
            && let Ok(replay) = approve(&entry, pod, allow)
        {
            let namespace = pod.map_or("", |pod| &pod.name.namespace);
            document.served.insert(served_name(namespace, replay.text("Name")));
        }
        document.entries.insert(id, entry);
    }
    let (journal, too_large) =
        (document.encode(), document.entries.values().filter(|e| e.size() > MAX_ENTRY));
    match some_of(too_large.map(|entry| &entry.id)) {
        ids if !ids.is_empty() => Err(format!("{ids} would be over {}", limits())),
        _ if journal.len() > MAX_JOURNAL => {
            Err(format!("{} KiB would be over {}", journal.len() >> 10, limits()))
        }
        _ => Ok(Imported { journal: (stored != Some(document)).then_some(journal), fates, kept }),
    }
}
