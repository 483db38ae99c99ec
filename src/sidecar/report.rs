//! What the sidecar tells the outside, always from memory.

mod access;
pub mod board;
pub mod events;
pub mod faults;
pub mod freshness;
pub mod http;
mod metrics;
pub mod node;
mod outbox;
pub mod readiness_gates;
