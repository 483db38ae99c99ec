//! Real applications that register themselves, beside the built binary. See docs/contributing/testing.md.
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a failed test panics")]

mod node;
mod patroni;
mod spring;
#[path = "../it/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;

use std::path::PathBuf;

/// A path that `tests/clients/run` has filled.
fn installed(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: use tests/clients/run"))
        .into()
}
