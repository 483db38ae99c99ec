//! The journal brings a service back under our token. This finds those that the token could not bring back.

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::consul::Consul;
use crate::model::{Condition, Reason, Source, Wanted};
use crate::util::clock::{self, Moment, secs};
use crate::util::text::quoted;

/// A policy can change at any time.
const ASK_EVERY: Moment = secs(300);
const ASK_AGAIN_IF_DENIED: Moment = secs(5);

#[derive(Default)]
pub struct Vetting {
    /// The token's fingerprint and the names that Consul has answered for, and when.
    asked: (Option<Uuid>, BTreeSet<String>, Moment),
    denied: BTreeSet<String>,
    /// Consul has answered for every name that is at stake.
    pub is_current: bool,
}

fn self_registered(wanted: &[Wanted]) -> impl Iterator<Item = &Wanted> {
    wanted.iter().filter(|one| one.source == Source::SelfRegistered)
}

impl Vetting {
    /// `wanted` is empty where no token will have to bring anything back.
    pub async fn update(&mut self, consul: &Consul, wanted: &[Wanted]) {
        let (token, names) = (
            consul.token_fingerprint(),
            BTreeSet::from_iter(self_registered(wanted).map(|one| one.name.clone())),
        );
        let (last_token, last_names, at) = &self.asked;
        let lasts = if self.denied.is_empty() { ASK_EVERY } else { ASK_AGAIN_IF_DENIED };
        self.is_current = (last_token, last_names) == (&token, &names);
        if !(self.is_current && clock::now() < *at + lasts)
            && let Ok(denied) =
                consul.denied("service", "write", &Vec::from_iter(names.iter().map(|it| &**it))).await
        {
            *self = Self { asked: (token, names, clock::now()), denied, is_current: true };
        }
    }

    pub fn conditions(&self, wanted: &[Wanted]) -> impl Iterator<Item = Condition> {
        // What we have brought back already is the brake's to report.
        let at_risk = self_registered(wanted).filter(|one| !one.awaited && self.denied.contains(&one.name));
        at_risk.map(|Wanted { id, name, .. }| {
            let cause = format!("the sidecar's Consul token may not register {}", quoted(name));
            Condition::new(
                Reason::Withheld,
                format!("{} would not come back after a rollout: {cause}", quoted(id)),
            )
            .about(id)
            .next(
                "Give that token service:write for the name (tender.policyJob.servicePrefixes in the chart).",
            )
        })
    }
}
