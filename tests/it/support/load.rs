//! Starts fewer tests on a busy machine, as `make -l` does, since Consul and the sidecar have deadlines to meet.

use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{available_parallelism, sleep};
use std::time::Instant;

use super::{PATIENCE, secs};

/// So many run whatever the load.
const AT_LEAST: usize = 6;
/// With so many threads waiting for each core, one more test would only slow the others.
const RUNNABLE_PER_CORE: usize = 8;

/// Held for as long as a test's processes run.
pub struct Turn(#[allow(dead_code, reason = "only counted")] Arc<()>);

impl Turn {
    pub fn await_room() -> Self {
        static HELD: LazyLock<Mutex<Arc<()>>> = LazyLock::new(Mutex::default);
        // A test may hold one turn while it waits for another, so no wait is for ever.
        let (began, held) = (Instant::now(), HELD.lock().unwrap());
        while Arc::strong_count(&held) > AT_LEAST && began.elapsed() < 2 * PATIENCE && is_overloaded() {}
        Self(held.clone())
    }
}

/// The load average lags by a minute, so this counts the threads that can run, three times in 0.3 s.
fn is_overloaded() -> bool {
    let runnable = |_| -> usize {
        sleep(secs(1) / 10);
        let load = std::fs::read_to_string("/proc/loadavg").unwrap();
        load.split([' ', '/']).nth(3).unwrap().parse().unwrap()
    };
    (0..3).map(runnable).sum::<usize>() > 3 * RUNNABLE_PER_CORE * available_parallelism().unwrap().get()
}
