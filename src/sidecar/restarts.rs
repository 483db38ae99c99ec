//! Follows a restart of the client pod or of its agent, until the catalog has this node's services again.

use jiff::Timestamp;

use crate::model::{Ending, ExitNote, Restart, Restarted};
use crate::plan::{Planner, restart};

#[derive(Default)]
pub struct Restarts {
    /// Of the one that has ended.
    last: Option<ExitNote>,
}

fn is_under_way(restart: &Restart) -> bool {
    restart.missing_seconds.is_none()
}

impl Restarts {
    /// Call while the planner still has the old agent and its entry.
    pub fn agent_is_gone(&mut self, planner: &mut Planner) {
        let Some(agent) = planner.agent().filter(|_| planner.persisted.was_ready) else { return };
        let (now, ended) = (Timestamp::now(), if agent.leaving { Ending::Left } else { Ending::Crashed });
        let last = restart::exit_note_of_agent(ended, planner.entry(), now);
        // One whose end we cannot see must not hide the next.
        if planner.persisted.restart.as_ref().is_none_or(|open| !is_under_way(open) || open.is_upper_bound) {
            (self.last, planner.persisted.restart) =
                (Some(last), Some(restart::begin(Restarted::Agent, last, now)));
        }
    }

    pub fn follow(&mut self, planner: &mut Planner) {
        let (now, is_new_pod) = (Timestamp::now(), !planner.persisted.was_ready);
        let begun = is_new_pod.then(|| restart::begin(Restarted::Pod, ExitNote::default(), now));
        let Some(mut current) = planner.persisted.restart.clone().or(begun).filter(is_under_way) else {
            return;
        };
        // The last pod's own save can come after our first read. Once we are Ready, the note is ours.
        if let Some(last) =
            planner.observed().journal.as_ref().and_then(|view| view.farewell).filter(|_| is_new_pod)
        {
            (self.last, current.ended, current.ended_at) = (Some(last), last.ended, last.at);
        }
        current.is_upper_bound |= planner.lacks_a_source();
        if let Some(entry) = planner.whole_entry() {
            let last = self.last.unwrap_or(ExitNote { at: current.ended_at, ..ExitNote::of(current.ended) });
            restart::end(&mut current, last, planner.wanted(), entry, now);
        }
        planner.persisted.restart = Some(current);
    }
}
