//! Reads the owners that versions 0.1 and 0.2 stored as `pod`: one pod, at the service's own address.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::owner::{Endpoint, Owner, PodRef};

/// How much longer a stored entry can be once its `pod` is written as an `owner`.
pub const GROWTH_PER_ENTRY: usize = 128;

/// Of a journal's entry or of a ledger's.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OldEntry {
    pod: Option<PodRef>,
    /// In a ledger.
    address: String,
    /// In a journal.
    service: Option<OldService>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct OldService {
    address: String,
}

impl OldEntry {
    pub fn owner(self) -> Option<Owner> {
        let address = self.service.map_or(self.address, |service| service.address);
        Some(Owner { at: Endpoint::address(&address), pods: vec![self.pod?] })
    }
}

#[derive(Default, Deserialize)]
pub struct OldLedger {
    pub sightings: BTreeMap<String, OldEntry>,
}
