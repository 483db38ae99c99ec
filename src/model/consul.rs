//! What Consul tells us and what we tell it. Unknown fields are ignored, and `null` counts as empty, because
//! both vary between versions.

mod agent;
mod catalog;
mod definition;
mod error;
mod fields;
mod instances;
mod interval;
mod listing;
mod marks;
mod seed;
mod service;
mod token;

pub use self::agent::{Agent, Gossip, Member, Members, Tls, host_and_port};
pub use self::catalog::{CatalogNode, Claim, Node, SERF_HEALTH, SerfHealth};
pub use self::definition::{Definition, NODE_MAINTENANCE, TtlCheck, maintained_by, maintenance_check};
pub use self::error::{
    ConsulError, ErrorKind, Purpose, READ_CATALOG, READ_MEMBERS, READ_SERVICES, Result, forbidden,
};
pub use self::fields::{CHECK_FIELDS, Fields, Json, SERVICE_FIELDS, is_default, is_self_registered, text};
pub use self::instances::Instances;
pub use self::interval::{hurry, unhurry};
pub use self::listing::{MAX_CHECKS, MAX_SERVICES, Quota, Registrations, Seeds};
pub use self::marks::{
    ALWAYS_PASSING_MARK, BRIDGE_MARK, CONTROLLER, HIDE_CHECK, MANAGER, OWN_META, POD_MARK, SEED_CHECK,
    SEED_MARK, SERVICE_MARK, SERVICE_META, STAND_IN, hide_check, is_addressable, is_managed, is_selectable,
    meta_key, own_check, probe_prefix, readiness_check,
};
pub use self::seed::Seed;
pub use self::service::{
    Check, CheckDefinition, CheckKind, CheckReport, Health, Meta, Registration, Service, Weights,
};
pub use self::token::Token;
