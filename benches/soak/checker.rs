//! Holds the sidecar to its promises after each fault. It shares no code with the sidecar, and takes its word
//! only for being Ready and for what it has warned of.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::agreement::{Expect, Expected, await_agreement};
use crate::faults::{Ends, Fault};
use crate::lane::Lane;
use crate::stock::Comparison;
use crate::support::*;
use crate::usage;
use crate::writes::effect;

const MOST_GROWTH_MIB: f64 = 2.0;
/// Not measured from the first look, since connections that are kept for reuse come and go.
const MOST_DESCRIPTORS: usize = 28;
/// For a change of a pod to reach a sidecar that is watching.
const NEWS_TRAVELS: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
struct Usage {
    mebibytes: f64,
    descriptors: usize,
}

/// How often a promise was put to the test.
#[derive(Default)]
pub struct Tally {
    /// Instances that died or turned unready during a fault, and before its restore.
    pub not_brought_back: usize,
    pub lost_after_warning: usize,
    pub answers: usize,
    pub better_than_stock: usize,
}

pub struct Checker {
    neighbour: Value,
    /// As of the last agreement.
    live: Expected,
    on_ready_pods: Vec<String>,
    agreed_at: Instant,
    /// What the sidecar then said would not come back.
    warned_of: Vec<String>,
    /// For each sidecar, what it used after each fault.
    lives: Vec<Vec<Usage>>,
    pub tally: Tally,
}

impl Checker {
    pub fn new(lane: &mut Lane) -> Self {
        let live = await_agreement(lane, &[]);
        eventually("the neighbour's service", || neighbour(lane).is_object());
        lane.to_agent.take_writes();
        lane.stock.catch_up(&lane.population.registered);
        Self {
            neighbour: neighbour(lane),
            live,
            on_ready_pods: on_ready_pods(lane),
            agreed_at: Instant::now(),
            warned_of: warnings(lane),
            lives: vec![Vec::new()],
            tally: Tally::default(),
        }
    }

    /// Returns how long agreement took.
    pub fn after(&mut self, fault: &Fault, lane: &mut Lane) -> Duration {
        let (ended, registered) = (Instant::now(), lane.population.registered.len());
        let unfit = self.unfit_at_restore(lane);
        let revived = lane.started_passing.iter().find(|id| unfit.1.contains(id));
        assert_eq!(revived, None, "it is dead or unready, and passed when the agent started");
        let now = await_agreement(lane, &self.warned_of);
        let took = ended.elapsed();
        self.tally.lost_after_warning += registered - lane.population.registered.len();
        self.check_writes(fault, lane, &now, unfit);
        assert_eq!(neighbour(lane), self.neighbour, "another node's service was written");
        assert!(lane.neighbour.is_running());
        self.check_usage(fault, &lane.sidecar);
        self.compare_with_stock(lane, &now);
        assert!(!lane.has_host_path || self.tally.lost_after_warning == 0, "the node's disk lost a service");
        (self.live, self.agreed_at, self.warned_of) = (now, Instant::now(), warnings(lane));
        (self.on_ready_pods, lane.restore_began) = (on_ready_pods(lane), None);
        // Not sooner, since an agent may be restarted on the way to agreement.
        lane.started_passing.clear();
        took
    }

    /// When the restore began, and what it had no excuse to bring back as passing.
    fn unfit_at_restore(&mut self, lane: &Lane) -> (Instant, Vec<String>) {
        let Some(began) = lane.restore_began else { return (Instant::now(), Vec::new()) };
        let unfit = lane.population.unfit.iter().filter(|(_, since)| **since + NEWS_TRAVELS < began);
        self.tally.not_brought_back += unfit.clone().filter(|(_, since)| **since > self.agreed_at).count();
        (began, unfit.map(|(id, _)| id.clone()).collect())
    }

    fn check_writes(
        &self,
        fault: &Fault,
        lane: &Lane,
        now: &Expected,
        (restore, unfit): (Instant, Vec<String>),
    ) {
        let must_stay = |id: &str| {
            let is_reborn = lane.population.ended.get(id).is_some_and(|at| *at > self.agreed_at);
            let Some((_, expect)) = now.get(id).filter(|_| !is_reborn) else { return false };
            match fault.ends {
                // The leave removes everything, and a bridge rightly keeps only what passes and has a Ready pod.
                Ends::Membership => {
                    self.on_ready_pods.iter().any(|of| of == id)
                        && *expect == Expect::Passing
                        && self.live.get(id) == now.get(id)
                }
                _ => !expect.is_ending(),
            }
        };
        for (at, request, body) in lane.to_agent.take_writes() {
            let effect = effect(&request, &body);
            let forbid = |found: bool, what: &str| assert!(!found, "{what}: {request} {body}");
            forbid(effect.nodes.iter().any(|node| **node != lane.world.node), "it wrote to another node");
            forbid(
                effect.removes_node && fault.ends != Ends::Membership,
                "it removed a node that was not leaving",
            );
            forbid(effect.removed.iter().any(|id| must_stay(id)), "it removed a live service");
            let revived =
                effect.passing.iter().find(|id| at > restore && unfit.iter().any(|dead| dead == *id));
            forbid(revived.is_some(), &format!("it brought back {revived:?}, which is dead or unready"));
        }
    }

    /// Only for instances that have served throughout. With the journal alone, some start critical.
    fn compare_with_stock(&mut self, lane: &Lane, now: &Expected) {
        let Comparison { answers, better, mut worse } = lane.stock.take_comparison();
        // What its agent has lost stays in the catalog by accident, until a sync that may come before ours or after.
        let kept_by_stock = lane.stock.agent.services();
        worse.retain(|id, _| {
            now.get(id).is_some_and(|(_, expect)| *expect == Expect::Passing)
                && self.live.get(id) == now.get(id)
                && lane.population.ended.get(id).is_none_or(|at| *at < self.agreed_at)
                && kept_by_stock.contains(id)
        });
        if lane.has_host_path {
            assert!(worse.is_empty(), "callers got these from stock, and not from us: {worse:#?}");
            (self.tally.answers, self.tally.better_than_stock) = (answers, better);
        }
        lane.stock.catch_up(&lane.population.registered);
    }

    fn check_usage(&mut self, fault: &Fault, sidecar: &Sidecar) {
        self.lives.extend((fault.ends != Ends::Nothing).then(Vec::new));
        let life = self.lives.last_mut().unwrap();
        let (mebibytes, descriptors) =
            usage::mebibytes(sidecar, "VmRSS").zip(usage::descriptors(sidecar)).unwrap();
        let now = Usage { mebibytes, descriptors };
        life.push(now);
        let is_flat =
            now.mebibytes <= life[0].mebibytes + MOST_GROWTH_MIB && now.descriptors <= MOST_DESCRIPTORS;
        assert!(is_flat, "it grows: {life:?}");
    }

    pub fn longest_life(&self) -> String {
        let life = self.lives.iter().max_by_key(|life| life.len()).unwrap();
        let [first, middle, last] = [0, life.len() / 2, life.len() - 1].map(|at| life[at]);
        format!(
            "one sidecar saw {} faults: at first {first:.1?}, halfway {middle:.1?}, at last {last:.1?}",
            life.len()
        )
    }
}

fn on_ready_pods(lane: &Lane) -> Vec<String> {
    lane.population.pods.iter().filter(|pod| pod.ready).flat_map(|pod| pod.ids.clone()).collect()
}

fn neighbour(lane: &Lane) -> Value {
    lane.world.server().get("catalog/node/neighbour?consistent")["Services"]["theirs"].take()
}

fn warnings(lane: &Lane) -> Vec<String> {
    lane.sidecar.await_fresh_pass();
    let withheld = lane.sidecar.condition("Withheld");
    let is_named = |id: &&String| withheld.split([' ', ',', '\n']).any(|word| word == *id);
    lane.population.registered.keys().filter(is_named).cloned().collect()
}
