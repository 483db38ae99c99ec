//! Whether the sidecar can use the agent's data directory.

use std::io::ErrorKind;
use std::path::Path;

use nix::unistd::{AccessFlags, access};
use uuid::Uuid;

use super::args::Args;
use super::findings::Finding;
use crate::util::files;

const CHECK: &str = "data-dir";
const MOUNT_IT: &str = "Mount the agent's data volume there, and run the sidecar as the agent's user.";

pub fn check(args: &Args, agent_id: Option<&str>) -> Finding {
    let Some(directory) = &args.data_dir else { return Finding::skipped(CHECK, "needs --data-dir") };
    if let Err(cause) = usable(directory, args.features.journal_namespace.is_some()) {
        return Finding::failed(CHECK, cause, MOUNT_IT);
    }
    let path = directory.join("node-id");
    let (directory, file) = (directory.display(), path.display());
    let id = files::read(&path, 4 << 10).map(|text| Uuid::try_parse_ascii(text.trim_ascii()));
    match (id, agent_id.and_then(|id| Uuid::try_parse(id).ok())) {
        (Ok(Ok(id)), Some(running)) if id != running => Finding::warning(
            CHECK,
            format!("{file} has the ID {id}, and the agent has {running}"),
            "Check that this is the agent's directory. If its configuration sets node_id, use --node-id off.",
        ),
        (Ok(Ok(id)), _) => Finding::ok(CHECK, format!("{directory} is writable, and has the ID {id}")),
        (Ok(Err(_)), _) => Finding::failed(
            CHECK,
            format!("{file} is damaged, which keeps an agent from starting"),
            "Remove it. The sidecar does so when it starts.",
        ),
        (Err(error), _) if error.kind() != ErrorKind::NotFound => {
            Finding::failed(CHECK, format!("cannot read {file}: {error}"), MOUNT_IT)
        }
        (Err(_), Some(_)) => {
            Finding::warning(CHECK, format!("the agent runs, and {file} does not exist"), MOUNT_IT)
        }
        (Err(_), None) => Finding::ok(CHECK, format!("{directory} is writable, and has no ID yet")),
    }
}

fn usable(directory: &Path, journal: bool) -> Result<(), String> {
    let list =
        |path: &Path| path.read_dir().map_err(|error| format!("cannot read {}: {error}", path.display()));
    list(directory)?;
    access(directory, AccessFlags::W_OK)
        .map_err(|error| format!("cannot write to {}: {}", directory.display(), error.desc()))?;
    let copied = ["services", "checks"].map(|folder| directory.join(folder));
    copied.iter().filter(|folder| journal && folder.exists()).try_for_each(|folder| list(folder).map(drop))
}
