//! Rewrites the saved files before the agent loads them, so that each service starts as it should.
//!
//! Every file is replaced at once, in an order that is sound wherever we are killed.

#[cfg(test)]
mod simulation;

use std::collections::BTreeMap;
use std::io;

use jiff::Timestamp;
use serde_json::json;
use tracing::info;
use uuid::Uuid;

use super::migration::is_seed;
use super::persisted::{CheckState, Persisted};
use super::placeholders::{guard_life, make_placeholder, mark_proxy};
use super::records::Contents;
use super::saved::{SavedFiles, state_of};
use crate::model::Start;
use crate::model::consul::{
    Fields, GATE_CHECK, Health, Json, NODE_MAINTENANCE, Registrations, Token, TtlCheck, gate_check,
};
use crate::util::text::{escape_control, excerpt};

/// How long a saved status waits for the agent to load it, in seconds.
const LOADED_WITHIN: i64 = 60;

pub struct Preparation<'a> {
    pub files: SavedFiles<'a>,
    pub disk: &'a Contents,
    /// What a running agent has. Those files are its own to write.
    pub loaded: &'a Registrations,
    /// For a service's saved fields. `None` stands for the node, and for a service that has no file.
    pub start_of: &'a dyn Fn(Option<&Fields>) -> Start,
    /// The last status of each check, by ID.
    pub health: &'a BTreeMap<String, Health>,
    /// The tags to give a service in place of its own, by ID.
    pub tags: &'a BTreeMap<String, Vec<String>>,
    /// The fingerprint of the last pod's token, which has ended with that pod, and ours to put in its place.
    pub tokens: Option<(Uuid, Token)>,
    /// A maintenance mode of the node from this time on is a preStop hook's, and was meant for the last pod.
    pub last_pod_ended: Option<Timestamp>,
}

impl Preparation<'_> {
    /// A file that cannot be written stays as it is, and the others are still prepared. Returns the first error.
    pub fn run(&self) -> io::Result<()> {
        let (mut starts, mut outcome) = (BTreeMap::new(), Ok(()));
        for (file, saved) in self.files.read_all("services") {
            let id = saved.text("ID").to_owned();
            if !self.loaded.services.contains_key(&id) {
                let start = match is_seed(&saved) {
                    true => Start::Removed("it is only a seed".into()),
                    false => (self.start_of)(saved.service.as_ref()),
                };
                outcome = outcome.and(self.service(&file, &id, saved, &start));
                starts.insert(id, start);
            }
        }
        let otherwise = (self.start_of)(None);
        for (file, saved) in self.files.read_all("checks") {
            if !self.loaded.checks.contains_key(saved.text("CheckID")) {
                let start = starts.get(saved.text("ServiceID")).unwrap_or(&otherwise);
                outcome = outcome.and(self.check(&file, saved, start));
            }
        }
        outcome
    }

    fn service(&self, file: &str, id: &str, as_read: Persisted, start: &Start) -> io::Result<()> {
        let mut saved = self.refreshed(as_read.clone());
        match start {
            Start::Removed(why) => {
                info!("removing {}: {}", excerpt(id, 200), escape_control(why));
                return self.files.remove(file);
            }
            Start::Hidden(why) => self.put_ttl_check(TtlCheck::ending(id, true, why), &saved)?,
            Start::AsLastKnown | Start::Critical => saved.service.iter_mut().for_each(mark_proxy),
            // Its pod may be gone, and a new registration would pass to the next pod at that address.
            Start::AsSaved => {}
        }
        // For a `SidecarService` the agent would make the checks anew, as critical, and delete their files.
        if std::mem::take(&mut saved.locally_registered_as_sidecar) {
            let checks = self.disk.found.get(id).into_iter().flat_map(|found| found.checks.values());
            for check in checks.filter_map(Json::fields) {
                self.files.add_check(id, check, saved.token().as_ref(), &mut BTreeMap::new())?;
            }
        }
        if let Some((service, tags)) = saved.service.as_mut().zip(self.tags.get(id)) {
            service.insert("Tags".into(), json!(tags));
        }
        if saved == as_read { Ok(()) } else { self.files.write(file, &saved, self.files.modified(file)) }
    }

    fn check(&self, file: &str, as_read: Persisted, start: &Start) -> io::Result<()> {
        let (id, state_file, modified) = (as_read.text("CheckID"), state_of(file), self.files.modified(file));
        let is_hooks =
            id == NODE_MAINTENANCE && self.last_pod_ended.is_some_and(|ended| modified >= Some(ended.into()));
        if is_hooks || matches!(start, Start::Removed(_)) {
            return self.files.remove(file).and(self.files.remove(&state_file));
        }
        let mut saved = self.refreshed(as_read.clone());
        if id.starts_with(GATE_CHECK) {
            return self.put_guard(&saved);
        }
        let has = |key| saved.chk_type.as_ref().is_some_and(|definition| definition.contains_key(key));
        let known = self.health.get(id).copied().unwrap_or(Health::Critical);
        // The agent syncs a service together with the checks that have its token, and any other only afterwards.
        let (service_id, is_alias) = (as_read.text("ServiceID"), has("AliasNode") || has("AliasService"));
        let service =
            (known == Health::Critical && !is_alias).then(|| self.files.service(service_id)).flatten();
        let is_trusted = matches!(start, Start::AsLastKnown | Start::Hidden(_));
        match (has("TTL"), self.files.read::<CheckState>(&state_file)) {
            (true, _) if *start == Start::Critical => self.files.remove(&state_file)?,
            // A heartbeat may have come after our last look, and the TTL may have run out while no agent ran.
            (true, Some(state)) if is_trusted => {
                let is_live = state.expires > Timestamp::now().as_second();
                let status = if is_live { state.status } else { state.status.max(known) };
                self.put_state(file, CheckState { status, ..state })?;
            }
            (true, None) if is_trusted => self.put_state(file, as_it_was(id, known))?,
            // The agent can lose an alias's first result, and then leaves that check critical for up to a minute.
            (false, _) if is_trusted && known != Health::Critical && (has("Interval") || is_alias) => {
                self.put_guard(&saved)?;
                self.put_state(file, as_it_was(id, known))?;
                make_placeholder(&mut saved);
            }
            _ => {}
        }
        saved.token = service.and_then(|service| service.token).or(saved.token);
        if saved == as_read { Ok(()) } else { self.files.write(file, &saved, modified) }
    }

    /// With our token in place of the last pod's, and without a placeholder of an earlier start.
    fn refreshed(&self, mut saved: Persisted) -> Persisted {
        if let Some((former, ours)) = &self.tokens
            && saved.token().is_some_and(|token| token.fingerprint() == *former)
        {
            saved.token = Some(ours.expose().into());
        }
        saved.chk_type = saved.real_chk_type.take().or(saved.chk_type);
        saved.drop_defaults();
        saved
    }

    fn put_guard(&self, of: &Persisted) -> io::Result<()> {
        let service_id = of.text("ServiceID");
        let guard = TtlCheck {
            id: gate_check(service_id),
            name: "Checks are running",
            service_id: service_id.into(),
            ttl: guard_life(self.health.len()),
            status: Health::Passing,
            output: "The agent has just started, and waits for consul-tender to start this service's checks"
                .into(),
        };
        self.put_ttl_check(guard, of)
    }

    /// With the token of `beside`, so that the agent syncs the two in one write.
    fn put_ttl_check(&self, check: TtlCheck, beside: &Persisted) -> io::Result<()> {
        let TtlCheck { id, name, service_id, ttl, status, output } = check;
        let (file, _) = self.files.find("checks", &id);
        let definition = serde_json::from_value(json!({"CheckID": id, "Name": name, "TTL": ttl}))?;
        self.put_state(&file, CheckState { id, status, output, expires: 0 })?;
        self.files.write(&file, &Persisted::of_check(&service_id, definition, beside.token().as_ref()), None)
    }

    fn put_state(&self, check_file: &str, state: CheckState) -> io::Result<()> {
        let expires = Timestamp::now().as_second() + LOADED_WITHIN;
        if state.expires >= expires {
            return Ok(());
        }
        self.files.write(&state_of(check_file), &CheckState { expires, ..state }, None)
    }
}

fn as_it_was(id: &str, status: Health) -> CheckState {
    CheckState { id: id.into(), status, output: String::new(), expires: 0 }
}
