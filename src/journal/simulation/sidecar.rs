//! The sidecar's steps in their real order, with the promises checked at each write.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::node::{Instance, Node};
use crate::journal::format::Entry;
use crate::journal::merge::Facts;
use crate::journal::notes::Notes;
use crate::journal::owner::{Owner, pods_of};
use crate::journal::preparing::last_status;
use crate::journal::replay::Replay;
use crate::journal::review::{Review, has_ended};
use crate::journal::start::Outlook;
use crate::model::consul::{HIDE_CHECK, NODE_MAINTENANCE};
use crate::model::kubernetes::Pods;
use crate::model::{Action, Allow, Condition, PersistedState, Reason, Rules, Start};
use crate::plan::{Following, Hide, JournalView, Planner, Policy};
use crate::util::clock::millis;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    /// Of the pods, before a deregistration.
    FreshRead,
    Ledger,
    /// The removal of dead files, and the hiding of doubtful ones, before the agent loads them.
    Gate,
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
    /// The node's disk keeps the files, so there is no journal.
    is_kept: bool,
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
    notes: Notes,
    conditions: Vec<Condition>,
}

fn allow(rule: &str) -> Allow {
    Allow::new(&[Rules::parse(rule).unwrap()])
}

impl Sidecar {
    pub fn new(without: Option<Guard>, deregisters: bool, is_kept: bool) -> Self {
        let hide = if deregisters { Hide::Deregister } else { Hide::Critical };
        let following = Following { follow_pods: true, hide, ..Following::default() };
        Self {
            without,
            is_kept,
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
        self.has(Guard::Warning)
            && conditions.any(|one| one.reason == Reason::Withheld && one.subject == id.into())
    }

    /// A pod can register and die before anyone has seen its address.
    pub fn knows_the_owner_of(&self, id: &str, node: &Node) -> bool {
        node.ledger.services.get(id).is_some_and(|seen| seen.owner.is_some())
    }

    /// The next client pod.
    pub fn replace(&mut self, node: &mut Node, rule: &str) -> Result<(), String> {
        (self.process, self.was_ready, self.policy.allow) = (None, false, allow(rule));
        if !self.is_kept {
            node.empty_the_data_dir();
            return Ok(());
        }
        // The pods go on while no agent runs.
        let kept = (node.agent.clone(), node.hidden.clone());
        node.tick();
        (node.agent, node.hidden, node.in_maintenance) = (kept.0, kept.1, None);
        self.look(node, None);
        node.files().found.iter().for_each(|(id, found)| node.ledger.hand_to_agent(id, found, true));
        self.look(node, None);
        for (id, start) in self.starts(node).into_iter().filter(|_| self.has(Guard::Gate)) {
            match start {
                Start::Removed(_) if node.serves(&node.agent[&id].pod) => {
                    return Err("the gate removed a live pod's service".into());
                }
                Start::Removed(_) => node.remove(&id),
                Start::Hidden(_) => drop(node.hidden.insert(id)),
                _ => {}
            }
        }
        let is_dead = |(id, one): (&String, &Instance)| {
            let is_its_pod = pods_of(&node.ledger.services[id].owner).any(|pod| pod.uid == one.pod);
            is_its_pod && one.is_passing && !node.serves(&one.pod) && !node.hidden.contains(id)
        };
        if node.agent.iter().any(is_dead) {
            Err("the agent loaded a dead instance as passing".into())
        } else {
            Ok(())
        }
    }

    fn starts(&self, node: &Node) -> Vec<(String, Start)> {
        let Process { pods, review, .. } = self.process.as_ref().unwrap();
        let outlook = Outlook {
            pods,
            history: &node.ledger,
            ended: review.view.ended.iter().map(|ended| (&*ended.id, ended)).collect(),
            follow_pods: true,
            is_new_pod: true,
            has_stayed: false,
            is_recent: true,
            has_rebooted: false,
        };
        node.agent.keys().map(|id| (id.clone(), outlook.start_of(json!({"ID": id}).as_object()))).collect()
    }

    /// Applications go on until the agent exits, and a preStop hook drains the node.
    pub fn leave(&mut self, node: &mut Node) {
        let ended_at = node.time();
        node.in_maintenance = Some(ended_at);
        node.tick();
        if self.has(Guard::LastSave) {
            self.look(node, self.has(Guard::Departing).then_some(ended_at));
            self.save(node);
        }
        self.left_with = Some(node.agent.clone());
    }

    fn look(&mut self, node: &mut Node, ended_at: Option<Timestamp>) {
        if self.process.is_none() {
            node.undelivered.clear();
            let (pods, (review, notes, conditions)) = (Pods::listing(node.pods()), Default::default());
            self.process = Some(Process { pods, review, notes, conditions });
            if !self.has(Guard::Ledger) {
                node.ledger = Default::default();
            }
        }
        let keeps_owners = self.has(Guard::SavedOwner);
        let Process { pods, review, notes, .. } = self.process.as_mut().unwrap();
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
        notes.health =
            node.registrations().checks.into_iter().map(|(id, check)| (id, check.status)).collect();
        let (disk, time, allow) = (&node.files(), node.time(), &self.policy.allow);
        node.ledger = node.ledger.after(disk, pods, Some(&node.secret), time);
        notes.ended_at = ended_at;
        node.ledger.note_health(disk, &notes.health, time);
        let facts = Facts {
            stored: &node.secret,
            disk,
            history: &node.ledger,
            notes,
            pods,
            allow,
            is_saving: !self.is_kept,
            own_token: None,
            time,
        };
        *review = review.next(&facts, node.now);
    }

    fn save(&mut self, node: &mut Node) {
        if self.is_kept {
            return;
        }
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
        self.look(node, None);
        let persisted = PersistedState { was_ready: self.was_ready, ..PersistedState::default() };
        let mut planner = Planner::new(self.policy.clone(), persisted, node.now, node.rng.fork());
        let (process, on_agent) = (self.process.as_mut().unwrap(), node.registrations());
        planner.observed().journal =
            Some(JournalView { served: node.secret.served.clone(), ..process.review.view.clone() }.into());
        let steps = planner.plan_services(&process.pods, &on_agent, node.now);
        process.notes.served = planner.services.served(&on_agent, self.was_ready);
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
                let (stored, history, notes, time) =
                    (&node.secret, &node.ledger, &process.notes, node.time());
                let facts = Facts {
                    stored,
                    disk,
                    history,
                    notes,
                    pods,
                    allow,
                    is_saving: !self.is_kept,
                    own_token: None,
                    time,
                };
                if self.has(Guard::FreshRead) && !has_ended(id, node.ledger.services[id].modified, &facts) {
                    return Ok(false);
                }
                if node.serves(&instance.pod) {
                    return Err("it deregistered a live pod's service".into());
                }
                node.remove(id);
            }
            Action::Restore(_) if id == NODE_MAINTENANCE => {
                return Err("it restored a preStop hook's maintenance".into());
            }
            Action::Restore(_) if node.agent.contains_key(id) => return Ok(false),
            Action::Restore(_) => {
                let entry = process.review.to_carry.iter().find(|entry| entry.id == id).unwrap();
                let mut service =
                    Value::from(Replay::of(entry).unwrap().body(last_status(entry, &process.pods, false)));
                let is_passing = service["Checks"][0]["Status"] == "passing";
                service.as_object_mut().unwrap().retain(|key, _| key != "ID" && key != "Checks");
                let pod = service["Meta"]["pod"].as_str().unwrap().to_owned();
                check_restore(id, &service, node, left_with)?;
                // A death that the watch has yet to deliver is followed when it does.
                if is_passing && !process.pods.live().any(|known| known.uid == pod && !known.terminating) {
                    return Err("it restored a dead instance as passing".into());
                }
                node.agent.insert(
                    id.into(),
                    Instance { pod, service, modified: entry.registered.unwrap(), is_passing },
                );
                // The ledger has the file before the agent does.
                let disk = node.files();
                node.ledger = node.ledger.after(&disk, &process.pods, Some(&node.secret), node.time());
                node.ledger.hand_to_agent(id, &disk.found[id], true);
            }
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
        entry.owner = Some(owner);
    }
}
