//! The sidecar's steps in their real order, with the promises checked at each write.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::node::{Instance, Node};
use crate::journal::format::Entry;
use crate::journal::merge::{Facts, Heard};
use crate::journal::owner::{Owner, StoredOwner};
use crate::journal::review::{Review, has_ended};
use crate::model::consul::HIDE_CHECK;
use crate::model::kubernetes::Pods;
use crate::model::{Action, Allow, Condition, PersistedState, Reason, Rules};
use crate::plan::{Following, Hide, Planner, Policy};
use crate::util::clock::millis;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    /// Of the pods, before a deregistration.
    FreshRead,
    Ledger,
    RestoreLog,
    /// As opposed to whichever pod has the address at the restore.
    SavedOwner,
    LastSave,
    Departing,
    /// That a service would not come back.
    Warning,
    Brake,
}

#[derive(Default)]
pub struct Sidecar {
    without: Option<Guard>,
    policy: Policy,
    was_ready: bool,
    /// `None` once it has been killed.
    process: Option<Process>,
    /// What the agent held when its sidecar last left in good order.
    left_with: Option<BTreeMap<String, Instance>>,
    pub writes: BTreeMap<&'static str, u64>,
}

struct Process {
    pods: Pods,
    review: Review,
    heard: Heard,
    conditions: Vec<Condition>,
}

fn allow(rule: &str) -> Allow {
    Allow::new(&[Rules::parse(rule).unwrap()])
}

impl Sidecar {
    pub fn new(without: Option<Guard>, deregisters: bool) -> Self {
        let hide = if deregisters { Hide::Deregister } else { Hide::Critical };
        let following = Following { follow_pods: true, hide, ..Following::default() };
        Self {
            without,
            policy: Policy { allow: allow("*=web-*"), following, ..Policy::default() },
            ..Self::default()
        }
    }

    fn has(&self, guard: Guard) -> bool {
        self.without != Some(guard)
    }

    pub fn is_ready(&self) -> bool {
        self.was_ready
    }

    pub fn warns_of(&self, id: &str) -> bool {
        let mut conditions = self.process.iter().flat_map(|process| &process.conditions);
        self.has(Guard::Warning) && conditions.any(|one| one.reason == Reason::Withheld && one.subject == id)
    }

    /// A pod can register and die before anyone has seen its address.
    pub fn knows_the_owner_of(&self, id: &str, node: &Node) -> bool {
        node.ledger.services.get(id).is_some_and(|seen| !seen.owner.is_none())
    }

    /// The next client pod, with an empty data directory.
    pub fn replace(&mut self, node: &mut Node, rule: &str) {
        node.empty_the_data_dir();
        (self.process, self.was_ready, self.policy.allow) = (None, false, allow(rule));
    }

    /// Applications go on until the agent exits, and a preStop hook drains the node.
    pub fn leave(&mut self, node: &mut Node) {
        node.in_maintenance = true;
        node.tick();
        if self.has(Guard::LastSave) {
            self.look(node, self.has(Guard::Departing));
            self.save(node);
        }
        self.left_with = Some(node.agent.clone());
    }

    fn look(&mut self, node: &mut Node, departing: bool) {
        if self.process.is_none() {
            node.undelivered.clear();
            let (pods, (review, heard, conditions)) = (Pods::listing(node.pods()), Default::default());
            self.process = Some(Process { pods, review, heard, conditions });
            if !self.has(Guard::Ledger) {
                node.ledger = Default::default();
            }
        }
        let keeps_owners = self.has(Guard::SavedOwner);
        let Process { pods, review, heard, .. } = self.process.as_mut().unwrap();
        // A watch that catches up delivers one change at a time.
        while !node.watch_is_stalled
            && !node.one_in(4)
            && let Some(change) = node.undelivered.pop_front()
        {
            pods.apply(change, None);
        }
        if !keeps_owners {
            node.secret.entries.values_mut().for_each(|entry| bind_by_address(Arc::make_mut(entry), pods));
        }
        heard.health =
            node.registrations().checks.into_iter().map(|(id, check)| (id, check.status)).collect();
        let (disk, time, allow) = (&node.files(), node.time(), &self.policy.allow);
        node.ledger = node.ledger.after(disk, pods, Some(&node.secret), time);
        node.ledger.note_restores(&std::mem::take(&mut node.restores), &node.secret, time);
        node.ledger.note_health(disk, &heard.health, time);
        let facts =
            Facts { stored: &node.secret, disk, history: &node.ledger, heard, pods, allow, departing, time };
        *review = review.next(&facts, node.now);
    }

    fn save(&mut self, node: &mut Node) {
        node.secret = self.process.as_ref().unwrap().review.to_save.clone();
        if !self.has(Guard::Brake) {
            node.secret.served.clear();
        }
    }

    /// Returns whether it has been killed. The world moves on either way.
    fn is_killed(&mut self, node: &mut Node) -> bool {
        node.now += millis(1);
        if node.one_in(10) {
            node.tick();
        }
        self.process.take_if(|_| node.one_in(12)).is_some()
    }

    pub fn step(&mut self, node: &mut Node) -> Result<(), String> {
        let left_with = self.left_with.take();
        self.look(node, false);
        let persisted = PersistedState { was_ready: self.was_ready, ..PersistedState::default() };
        let mut planner = Planner::new(self.policy.clone(), persisted, node.now, node.rng.fork());
        let (process, on_agent) = (self.process.as_mut().unwrap(), node.registrations());
        planner.optional.journal = Some(process.review.view.clone().into());
        let steps = planner.plan_services(&process.pods, &on_agent, node.now);
        process.heard.served = planner.served(&on_agent);
        process.conditions = planner.conditions(Vec::new(), &process.pods, node.now);
        self.was_ready |=
            steps.is_empty() && process.conditions.iter().all(|condition| !condition.clears_ready);
        for step in steps {
            if self.is_killed(node) {
                return Ok(());
            }
            if self
                .perform(node, &step.action, left_with.as_ref())
                .map_err(|broken| format!("{broken}: {step:?}"))?
            {
                *self.writes.entry(step.action.name()).or_default() += 1;
            }
        }
        if !self.is_killed(node) {
            self.save(node);
        }
        Ok(())
    }

    fn perform(
        &self,
        node: &mut Node,
        action: &Action,
        left_with: Option<&BTreeMap<String, Instance>>,
    ) -> Result<bool, String> {
        let (id, process) = (action.target(), self.process.as_ref().unwrap());
        match action {
            Action::MarkEnding(_) => return Ok(node.agent.contains_key(id) && node.hidden.insert(id.into())),
            Action::Unhide(_) => return Ok(node.hidden.remove(id.trim_start_matches(HIDE_CHECK))),
            Action::Prune(_) => {
                let Some(instance) = node.agent.get(id) else { return Ok(false) };
                let (disk, pods, allow) = (&node.files(), &Pods::listing(node.pods()), &self.policy.allow);
                let (stored, history, heard, time) =
                    (&node.secret, &node.ledger, &process.heard, node.time());
                let facts = Facts { stored, disk, history, heard, pods, allow, departing: false, time };
                if self.has(Guard::FreshRead) && !has_ended(id, node.ledger.services[id].modified, &facts) {
                    return Ok(false);
                }
                // One that we restored, and that has no owner and no heartbeats, is rightly dropped.
                if node.serves(&instance.pod) && instance.is_passing {
                    return Err("it deregistered a live pod's service".into());
                }
                node.remove(id);
            }
            Action::Restore { .. } if node.agent.contains_key(id) => return Ok(false),
            Action::Restore { definition, .. } => {
                let mut service = definition.body();
                let is_passing = service["Checks"][0]["Status"] == "passing";
                service.as_object_mut().unwrap().retain(|key, _| key != "ID" && key != "Checks");
                let pod = service["Meta"]["pod"].as_str().unwrap().to_owned();
                check_restore(id, &service, node, left_with)?;
                // A death that the watch has yet to deliver is followed when it does.
                if is_passing && !process.pods.live().any(|known| known.uid == pod && !known.terminating) {
                    return Err("it restored a dead instance as passing".into());
                }
                node.agent.insert(id.into(), Instance { pod, service, modified: node.time(), is_passing });
                if self.has(Guard::RestoreLog) {
                    node.restores.insert(id.into(), node.time());
                }
            }
            Action::EnterMaintenance { .. } => return Err("it restored a preStop hook's maintenance".into()),
            other => panic!("{other:?}"),
        }
        Ok(true)
    }
}

fn check_restore(
    id: &str,
    service: &Value,
    node: &mut Node,
    left_with: Option<&BTreeMap<String, Instance>>,
) -> Result<(), String> {
    if !node.was_restored.insert(id.into()) {
        return Err("it restored what was deregistered on this very agent".into());
    }
    match left_with.and_then(|held| held.get(id)) {
        Some(last) if last.service != *service => Err("it restored what had changed during the leave".into()),
        _ => Ok(()),
    }
}

fn bind_by_address(entry: &mut Entry, pods: &Pods) {
    let endpoints = entry.endpoints();
    if let Some(owner) = Owner::find(&endpoints, Timestamp::MAX, pods) {
        entry.owner = StoredOwner::new(Some(owner), "");
    }
}
