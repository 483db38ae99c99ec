//! Real Consul, a real API server and the built binary, on loopback addresses that each test has to itself.

#[allow(dead_code, clippy::expect_used, reason = "for tests/sync and the benchmarks")]
mod catalog_sync;
mod command;
mod consul;
mod daemon_set;
mod helm;
mod kube;
mod process;
mod proxy;
mod security;
mod sidecar;
mod world;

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
    let deadline = Instant::now() + limit;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up after {limit:?} waiting for {what}");
        std::thread::sleep(Duration::from_millis(100));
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

pub fn http() -> reqwest::blocking::ClientBuilder {
    // Every peer is a process of ours on loopback, with a certificate that it made itself.
    reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .tls_danger_accept_invalid_certs(true)
        .timeout(secs(30))
}
