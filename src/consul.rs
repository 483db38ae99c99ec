//! The Consul edge: a client for the few calls that we make, all through the local agent.

mod agent;
mod catalog;
mod definition;
mod fault;
mod model;
mod settings;
mod tls;
mod transport;

pub use self::agent::{CheckReport, READ_MEMBERS, READ_SERVICES};
pub use self::catalog::{Claim, Feed, READ_CATALOG, SerfHealth};
pub use self::definition::{Definition, maintained_by, maintenance_check};
pub use self::fault::{Fault, FaultKind, Purpose, forbidden};
pub use self::model::*;
use self::settings::Settings;
use self::transport::Transport;
use crate::config::{BadSetting, variable};

pub struct Consul {
    transport: Transport,
}

impl Consul {
    /// Makes no network call.
    pub fn from_environment() -> Result<Self, BadSetting> {
        Ok(Self { transport: Transport::new(Settings::read(variable)?)? })
    }

    /// Reads the token and certificate files again.
    pub fn reload(&self) -> Result<(), BadSetting> {
        self.transport.reload()
    }

    pub fn address(&self) -> String {
        let settings = self.transport.settings();
        match &settings.socket {
            Some(socket) => format!("unix://{}", socket.display()),
            None => settings.url.as_str().trim_end_matches('/').into(),
        }
    }
}
