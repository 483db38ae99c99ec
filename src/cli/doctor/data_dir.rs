//! Whether the sidecar can use the agent's data directory.

use std::path::Path;

use nix::unistd::{AccessFlags, access};
use uuid::Uuid;

use super::args::Args;
use super::findings::Finding;
use crate::disk::{FOLDERS, NodeIdFile};
use crate::model::IdFile;

const CHECK: &str = "data-dir";
const MOUNT_IT: &str = "Mount the agent's data volume there, and run the sidecar as the agent's user.";

pub fn check(args: &Args, agent_id: Option<&str>) -> Finding {
    let Some(directory) = &args.pod.data_dir else { return Finding::skipped(CHECK, "needs --data-dir") };
    if let Err(cause) = usable(directory, args.features.keeps_registrations()) {
        return Finding::failed(CHECK, cause, MOUNT_IT);
    }
    let id_file = NodeIdFile::new(directory);
    let (directory, file, id) = (directory.display(), id_file.path.display(), id_file.read());
    match (id, agent_id.and_then(|id| Uuid::try_parse(id).ok())) {
        (Ok(IdFile::Valid(id)), Some(running)) if id != running => Finding::warning(
            CHECK,
            format!("{file} has the ID {id}, and the agent has {running}"),
            "Check that this is the agent's directory. If its configuration sets node_id, use --node-id off.",
        ),
        (Ok(IdFile::Valid(id)), _) => {
            Finding::ok(CHECK, format!("{directory} is writable, and has the ID {id}"))
        }
        (Ok(IdFile::Damaged), _) => Finding::failed(
            CHECK,
            format!("{file} is damaged or unreadable, which keeps an agent from starting"),
            "Remove it. The sidecar does so when it starts.",
        ),
        (Err(error), _) => Finding::failed(CHECK, format!("cannot read {file}: {error}"), MOUNT_IT),
        (Ok(IdFile::Missing), Some(_)) => {
            Finding::warning(CHECK, format!("the agent runs, and {file} does not exist"), MOUNT_IT)
        }
        (Ok(IdFile::Missing), None) => {
            Finding::ok(CHECK, format!("{directory} is writable, and has no ID yet"))
        }
    }
}

fn usable(directory: &Path, journal: bool) -> Result<(), String> {
    let list =
        |path: &Path| path.read_dir().map_err(|error| format!("cannot read {}: {error}", path.display()));
    list(directory)?;
    access(directory, AccessFlags::W_OK)
        .map_err(|error| format!("cannot write to {}: {}", directory.display(), error.desc()))?;
    let copied = FOLDERS.map(|folder| directory.join(folder));
    copied.iter().filter(|folder| journal && folder.exists()).try_for_each(|folder| list(folder).map(drop))
}
