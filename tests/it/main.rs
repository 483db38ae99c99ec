//! The built binary against real Consul and a real Kubernetes API server. One file for each user's story.
#![allow(clippy::unwrap_used, clippy::panic, clippy::indexing_slicing, reason = "a failed test panics")]

mod bridge;
mod chart;
mod differential;
mod doctor;
mod drift;
mod duplicates;
mod endpoints;
mod events;
mod fleet;
mod health_token;
mod identity;
mod journal;
mod kubernetes_outage;
mod kubernetes_services;
mod large_node;
mod large_objects;
mod least_privilege;
mod leave;
mod limits;
mod login;
mod manifests;
mod mesh;
mod monitoring;
mod newer_consul;
mod readiness;
mod repair;
mod services;
mod settings;
mod status;
mod storage;
mod support;
mod throttling;
mod tls;
mod truth;
mod with_node;
