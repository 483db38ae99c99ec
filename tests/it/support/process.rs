//! Child processes that end with the test, and a block of addresses for them.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tempfile::TempDir;

use super::eventually;

/// Fails, saying what to install, if a program cannot be had.
pub fn tool(name: &str) -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let names = ["consul", "etcd", "kube-apiserver", "kubectl", "helm", "helm3", "prometheus"];
    FOLDER.get_or_init(|| tools(&names)).join(name)
}

/// Their folder.
pub fn tools(names: &[&str]) -> PathBuf {
    let found =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tools")).args(names).output().unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim().into()
}

/// A /24 of loopback and a scratch folder.
pub struct Site {
    prefix: String,
    folder: TempDir,
    _claim: TcpListener,
}

impl Site {
    pub fn new() -> Self {
        loop {
            let prefix = format!("127.{}.{}", fastrand::u8(100..250), fastrand::u8(..));
            if let Ok(claim) = TcpListener::bind(format!("{prefix}.254:8000")) {
                return Self {
                    prefix,
                    folder: TempDir::with_prefix("consul-tender-").unwrap(),
                    _claim: claim,
                };
            }
        }
    }

    pub fn ip(&self, host: u8) -> String {
        format!("{}.{host}", self.prefix)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name).display().to_string()
    }

    pub fn new_path(&self, stem: &str) -> PathBuf {
        self.path(&format!("{stem}-{:08x}", fastrand::u32(..)))
    }
}

pub fn send(child: &Child, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(child.id().try_into().unwrap()), signal).unwrap();
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")),
            log: log.into(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        send(&self.child, signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("a process to exit", || !self.is_running());
        self.child.wait().unwrap()
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.wait()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let shown = if log.contains("consul-tender ") { 40 } else { 6 };
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(shown)..].join("\n")
            );
        }
    }
}
