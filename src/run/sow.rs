//! Puts seeds into the data directory of an agent that the gate is holding.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use jiff::Timestamp;
use tracing::{info, warn};

use crate::consul::Seed;
use crate::files;
use crate::identity::{GATE_FILE, read_gate};

/// A failure costs a gap in discovery, and nothing else.
pub async fn sow(data_dir: &Path, seeds: impl Iterator<Item = Seed>) {
    // As on a host path. Files of ours would replace the agent's own.
    if fs::read_dir(data_dir.join("services"))
        .is_ok_and(|mut files| files.any(|f| f.is_ok_and(|f| f.path().is_file())))
    {
        return info!("the agent has its services in its data directory already");
    }
    let mut sown = 0;
    for seed in seeds {
        if let Err(error) = write(data_dir, &seed) {
            return warn!("handed the agent only {sown} services before its start: {error}");
        }
        sown += 1;
        tokio::task::yield_now().await;
    }
    info!("handed the agent {sown} services before its start");
}

fn write(data_dir: &Path, seed: &Seed) -> io::Result<()> {
    if read_gate(data_dir) != "held" {
        return Err(io::Error::other("the start gate is not holding it"));
    }
    // An agent does not start if it cannot read these files. The gate runs as the agent does.
    if fs::metadata(data_dir.join(GATE_FILE))?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::other("it runs as another user"));
    }
    for (file, content) in seed.files(Timestamp::now()) {
        let path = data_dir.join(file);
        path.parent()
            .map_or(Ok(()), |folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
        // The agent loads every file in its folders, so the draft lies outside them.
        files::replace_from(
            &data_dir.join("seed.draft"),
            &path,
            content.to_string().as_bytes(),
            files::PRIVATE,
        )?;
    }
    Ok(())
}
