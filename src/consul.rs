//! HTTP to Consul: the few calls that we make, nearly all through the local agent.

mod acl;
mod agent;
mod authorize;
mod bulk;
mod catalog;
mod client;
mod grant;
mod register;
mod reply;
mod session;
mod settings;
mod siblings;
mod tls;
mod transport;
mod trial;
mod verifier;

pub use self::agent::CheckReports;
pub use self::bulk::BridgedService;
pub use self::catalog::{Author, Feed, Fingerprint, NodeServices};
pub use self::client::Consul;
pub use self::session::Session;
pub use self::settings::{ServerApi, read_token};
