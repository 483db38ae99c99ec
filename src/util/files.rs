//! Small files, written so that a reader sees all of the old content or all of the new.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

const DRAFT: &str = ".draft";

#[derive(Clone, Copy)]
pub struct FileOptions {
    mode: u32,
    /// Waiting for a busy disk can take seconds, so only what must survive a power cut does.
    durable: bool,
}

/// For the data directory. The agent may run under another UID.
pub const DURABLE: FileOptions = FileOptions { mode: 0o644, durable: true };
pub const PUBLIC: FileOptions = FileOptions { mode: 0o644, durable: false };
pub const PRIVATE: FileOptions = FileOptions { mode: 0o600, durable: false };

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

/// Creates or replaces `path`.
pub fn replace(path: &Path, content: &[u8], options: FileOptions) -> io::Result<()> {
    replace_from(&sibling(path, DRAFT), path, content, options)
}

/// The same, with the draft at a place of the caller's choice on that file system.
pub fn replace_from(draft: &Path, path: &Path, content: &[u8], options: FileOptions) -> io::Result<()> {
    publish(draft, content, options, || fs::rename(draft, path))
}

/// Creates `path`, or fails with `AlreadyExists` if someone else was first.
pub fn create(path: &Path, content: &[u8], options: FileOptions) -> io::Result<()> {
    let draft = sibling(path, DRAFT);
    publish(&draft, content, options, || fs::hard_link(&draft, path))
}

/// `path` with `suffix` added to its name.
pub fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn publish(
    draft: &Path,
    content: &[u8],
    options: FileOptions,
    place: impl Fn() -> io::Result<()>,
) -> io::Result<()> {
    let FileOptions { mode, durable } = options;
    let _ = fs::remove_file(draft);
    let placed = File::options().write(true).create_new(true).mode(mode).open(draft).and_then(|mut file| {
        file.set_permissions(Permissions::from_mode(mode))?; // whatever the umask
        file.write_all(content)?;
        if durable {
            file.sync_all()?;
        }
        place()
    });
    let _ = fs::remove_file(draft);
    placed?;
    draft.parent().filter(|_| durable).map_or(Ok(()), |directory| File::open(directory)?.sync_all())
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
