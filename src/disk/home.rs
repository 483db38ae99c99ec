//! Where the agent's registrations live: in its data directory, or on the node's disk with links to them.
//!
//! ```text
//! DATA DIR/services --> REGISTRATIONS DIR/uid-100/services
//! DATA DIR/checks   --> REGISTRATIONS DIR/uid-100/checks      our ledger and notes lie beside these
//! ```
//!
//! Nothing else of the agent's outlives its pod. An old keyring would win over a new gossip key.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access, geteuid};

use super::saved::{FOLDERS, MAX_FILE, if_present, make_private_folder};
use crate::util::files;

pub const LEDGER_FILE: &str = "consul-tender.ledger";
pub const NOTES_FILE: &str = "consul-tender.notes";

/// The directory that really holds the agent's folders `services` and `checks`.
#[derive(Clone, Default)]
pub struct Home {
    pub path: PathBuf,
    /// It outlives the pod.
    pub is_kept: bool,
}

impl Home {
    pub fn of(data_dir: &Path, registrations_dir: Option<&Path>) -> Self {
        match fs::read_link(data_dir.join("services")).ok().as_deref().and_then(Path::parent) {
            Some(path) => Self { path: path.into(), is_kept: true },
            None => Self { path: data_dir.into(), is_kept: registrations_dir == Some(data_dir) },
        }
    }

    /// Makes the links again if someone has emptied the data directory. The agent would otherwise save into its pod.
    pub fn restore_links(&self, data_dir: &Path) -> io::Result<()> {
        let is_linked = || FOLDERS.iter().all(|folder| data_dir.join(folder).is_symlink());
        if !self.is_kept || self.path == data_dir || is_linked() {
            return Ok(());
        }
        KeptDir { path: self.path.clone() }.link_into(data_dir)
    }

    /// An agent does not start with a file that it cannot read, and ours are private, since they hold tokens.
    pub fn require_agents_user(data_dir: &Path) -> io::Result<()> {
        let of_agent = ["tender-gate", "serf"].iter().find_map(|name| data_dir.join(name).metadata().ok());
        match of_agent.map(|file| file.uid()).filter(|uid| ![0, geteuid().as_raw()].contains(uid)) {
            Some(uid) => {
                Err(io::Error::other(format!("the agent's user is {uid}, and ours is {}", geteuid())))
            }
            None => Ok(()),
        }
    }
}

/// Our user's folder on the node's disk. Another user could neither read nor remove it.
pub struct KeptDir {
    pub path: PathBuf,
}

impl KeptDir {
    pub fn new(registrations_dir: &Path) -> Self {
        Self { path: registrations_dir.join(format!("uid-{}", geteuid())) }
    }

    pub fn clear(&self) -> io::Result<()> {
        if_present(fs::remove_dir_all(&self.path)).map(drop)
    }

    /// Makes the agent save its registrations here. If it cannot, the agent gets a copy of what is here.
    pub fn link_into(&self, data_dir: &Path) -> io::Result<()> {
        make_private_folder(&self.path)?;
        if self.path.symlink_metadata()?.uid() != geteuid().as_raw() {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "another user owns it"));
        }
        let writable = |folder: &&str| {
            make_private_folder(&self.path.join(folder))?;
            io::Result::Ok(access(&self.path.join(folder), AccessFlags::W_OK)?)
        };
        if let Err(error) = FOLDERS.iter().try_for_each(writable) {
            return copy_newer(&self.path, data_dir).and(Err(error));
        }
        // `services` goes last, since its link says where the home is.
        for folder in FOLDERS.into_iter().rev().filter(|folder| !data_dir.join(folder).is_symlink()) {
            // An agent that has stopped waiting for us may have made a folder of its own.
            let (link, own) = (data_dir.join(folder), data_dir.join(folder).with_extension("unlinked"));
            let had_own = if_present(fs::rename(&link, &own))?.is_some();
            symlink(self.path.join(folder), &link)?;
            if had_own {
                copy_newer(&own, &link).and_then(|()| fs::remove_dir_all(&own))?;
            }
        }
        Ok(())
    }
}

/// Keeps each file's time, which is that of its registration.
fn copy_newer(from: &Path, to: &Path) -> io::Result<()> {
    make_private_folder(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (metadata, target) = (entry.metadata()?, to.join(entry.file_name()));
        let modified = metadata.modified().ok();
        if metadata.is_dir() {
            copy_newer(&entry.path(), &target)?;
        } else if target.metadata().and_then(|target| target.modified()).ok() < modified {
            let content = files::read(&entry.path(), 16 * MAX_FILE)?;
            files::replace(&target, &content, files::PRIVATE.modified_at(modified))?;
        }
    }
    Ok(())
}

/// Moves what the agent would load, and our records of it, into a folder that nothing reads.
pub fn set_registrations_aside(data_dir: &Path) -> io::Result<()> {
    let aside = tempfile::Builder::new().prefix("other-node.").tempdir_in(data_dir)?.keep();
    for name in FOLDERS.into_iter().chain([LEDGER_FILE, NOTES_FILE]) {
        if_present(fs::rename(data_dir.join(name), aside.join(name)))?;
    }
    Ok(())
}
