//! Real Consul, a real API server and the built binary, on loopback addresses that each test has to itself.

#[allow(dead_code, clippy::expect_used, reason = "for tests/sync and the benchmarks")]
mod catalog_sync;
mod command;
mod consul;
mod daemon_set;
mod helm;
mod kube;
mod load;
mod process;
mod proxy;
mod security;
mod sidecar;
mod world;

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

#[allow(unused_imports, reason = "for tests/sync and the benchmarks")]
pub use self::catalog_sync::*;
pub use self::command::*;
pub use self::consul::*;
pub use self::helm::*;
pub use self::kube::*;
pub use self::process::*;
pub use self::proxy::*;
pub use self::security::*;
pub use self::sidecar::*;
pub use self::world::*;

/// Generous, because it is not a measurement: it only ends a test that has failed.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(PATIENCE, what, holds);
}

#[track_caller]
pub fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < limit, "gave up after {limit:?} waiting for {what}");
        // Each look costs the cores that the other tests need, so a long wait looks less often.
        std::thread::sleep((began.elapsed() / 10).clamp(secs(1) / 10, secs(1) / 2));
    }
}

/// For what must not happen, where no event marks the end of the danger.
#[track_caller]
pub fn throughout(span: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while began.elapsed() < span {
        assert!(holds(), "after {:?} it was no longer true that {what}", began.elapsed());
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// One value for all the tests that run at a time. Unlike a static, it is dropped after the last of them.
struct Shared<T>(Mutex<Weak<T>>);

impl<T> Shared<T> {
    const fn new() -> Self {
        Self(Mutex::new(Weak::new()))
    }

    fn get_or(&self, make: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let value = shared.upgrade().unwrap_or_else(make);
        *shared = Arc::downgrade(&value);
        value
    }
}

pub fn http() -> reqwest::blocking::ClientBuilder {
    // Every peer is a process of ours on loopback, with a certificate that it made itself.
    reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .tls_danger_accept_invalid_certs(true)
        .timeout(secs(30))
}
