//! `consul-tender run`: the tasks that watch, the one that writes, and the order of start and end.

pub mod config;
mod credentials;
mod gate;
mod node_id;
pub mod pass;
mod placeholders;
mod reconciler;
mod report;
mod restarts;
pub mod run;
mod shutdown;
mod watchers;
mod writer;
