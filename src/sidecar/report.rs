//! What the sidecar tells the outside, always from memory.

mod access;
pub mod board;
pub mod events;
pub mod freshness;
pub mod http;
mod metrics;
mod outbox;
