//! Small files, written so that a reader sees all of the old content or all of the new.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use nix::fcntl::OFlag;
use serde::de::DeserializeOwned;
use tempfile::TempPath;

#[derive(Clone, Copy)]
pub struct FileOptions {
    mode: u32,
    /// Waiting for a busy disk can take seconds, so only what must survive a power cut does.
    durable: bool,
    modified: Option<SystemTime>,
}

/// For the data directory. The agent may run under another UID.
pub const DURABLE: FileOptions = FileOptions { mode: 0o644, durable: true, modified: None };
pub const PUBLIC: FileOptions = FileOptions { mode: 0o644, durable: false, modified: None };
pub const PRIVATE: FileOptions = FileOptions { mode: 0o600, durable: false, modified: None };

/// Reads a regular file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // Opening a pipe would otherwise block the only thread.
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "not a regular file"));
    }
    let mut content = Vec::new();
    file.take(limit + 1).read_to_end(&mut content)?;
    if content.len() as u64 > limit {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("larger than {limit} bytes")));
    }
    Ok(content)
}

/// Of a file that we wrote. One that is missing or unreadable gives the default.
pub fn read_json<T: DeserializeOwned + Default>(path: &Path, limit: u64) -> T {
    read(path, limit).and_then(|json| Ok(serde_json::from_slice(&json)?)).unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            tracing::warn!("starting without {}: {error}", path.display());
        }
        T::default()
    })
}

/// Creates or replaces `path`.
pub fn replace(path: &Path, content: &[u8], options: FileOptions) -> io::Result<()> {
    replace_from(&path.with_added_extension("draft"), path, content, options)
}

/// The same, with the draft at a place of the caller's choice on that file system.
pub fn replace_from(draft: &Path, path: &Path, content: &[u8], options: FileOptions) -> io::Result<()> {
    write_draft(draft, content, options)?.persist(path)?;
    options.sync_folder_of(path)
}

/// Creates `path`, or fails with `AlreadyExists` if someone else was first.
pub fn create(path: &Path, content: &[u8], options: FileOptions) -> io::Result<()> {
    write_draft(&path.with_added_extension("draft"), content, options)?.persist_noclobber(path)?;
    options.sync_folder_of(path)
}

/// Under a fixed name, so that kills leave one draft at most.
fn write_draft(path: &Path, content: &[u8], options: FileOptions) -> io::Result<TempPath> {
    let _ = fs::remove_file(path);
    let mut file = File::options().write(true).create_new(true).mode(options.mode).open(path)?;
    let draft = TempPath::try_from_path(path)?;
    file.set_permissions(Permissions::from_mode(options.mode))?; // whatever the umask
    file.write_all(content)?;
    options.modified.map_or(Ok(()), |time| file.set_modified(time))?;
    if options.durable {
        file.sync_all()?;
    }
    Ok(draft)
}

impl FileOptions {
    pub fn modified_at(self, time: Option<SystemTime>) -> Self {
        Self { modified: time, ..self }
    }

    fn sync_folder_of(self, path: &Path) -> io::Result<()> {
        path.parent().filter(|_| self.durable).map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn create_yields_to_an_earlier_writer_and_leaves_no_draft() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("id");
        create(&path, b"first", PUBLIC).unwrap();
        assert_eq!(create(&path, b"second", PUBLIC).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(read(&path, 5).unwrap(), b"first");
        assert_eq!(read(&path, 4).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }
}
