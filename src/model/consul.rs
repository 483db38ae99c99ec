//! What Consul tells us and what we tell it. Unknown fields are ignored, and `null` counts as empty, because
//! both vary between versions.

mod agent;
mod catalog;
mod definition;
mod error;
mod fields;
mod instances;
mod listing;
mod marks;
mod service;
mod token;

pub use self::agent::{Agent, Gossip, Member, Members, Tls, host_and_port};
pub use self::catalog::{CatalogNode, Claim, Node, SERF_HEALTH, SerfHealth};
pub use self::definition::{Definition, NODE_MAINTENANCE, TtlCheck, maintained_by};
pub use self::error::{
    ConnectionFault, ConsulError, ErrorKind, LOG_IN, Phrase, Purpose, READ_CATALOG, READ_MEMBERS,
    READ_SERVICES, Result, forbidden,
};
pub use self::fields::{CHECK_FIELDS, Fields, Json, SERVICE_FIELDS, is_default, is_self_registered, text};
pub use self::instances::Instances;
pub use self::listing::{MAX_CHECKS, MAX_SERVICES, Quota, Registrations};
pub use self::marks::{
    ALWAYS_PASSING_MARK, BRIDGE_MARK, CONTROLLER, GATE_CHECK, HIDE_CHECK, MANAGER, OWN_META, POD_MARK,
    SERVICE_MARK, SERVICE_META, STAND_IN, gate_check, hide_check, is_addressable, is_pods_check, meta_key,
    probe_prefix, readiness_check,
};
pub use self::service::{
    Check, CheckDefinition, CheckKind, CheckReport, FailingCheck, Health, Meta, Registration, Service,
    Weights,
};
pub use self::token::Token;
