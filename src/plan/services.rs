//! Plans the agent's services. Every source fills one table, and one function converges on it. Pure.
//!
//! ```text
//! annotated --+
//! endpoints --+--> table.rs: ID -> Entry --> converge.rs --> steps
//! mesh -------+
//! journaled --+
//! ```

mod annotated;
mod annotations;
pub mod converge;
pub mod ending;
pub mod endpoints;
pub mod inputs;
mod instance;
pub mod journaled;
pub mod mesh;
mod options;
pub mod owned;
#[cfg(test)]
mod properties;
mod renewal;
mod syntax;
pub mod table;

use std::collections::BTreeMap;

use self::converge::{Plan, converge};
use self::inputs::{Inputs, Observed, Trust};
use self::mesh::Mesh;
use self::table::{Body, Held, Intent, Table};
use super::policy::Policy;
use crate::model::consul::{
    MAX_CHECKS, MAX_SERVICES, NODE_MAINTENANCE, READ_SERVICES, Registrations, forbidden,
};
use crate::model::kubernetes::{OwnPod, Pods};
use crate::model::{Condition, Reason, Source, View};
use crate::util::clock::Moment;

/// The sources' state. Only the mesh remembers anything from one plan to the next.
#[derive(Default)]
pub struct Sources {
    pub observed: Observed,
    pub mesh: Option<Mesh>,
}

impl Sources {
    pub fn plan(&mut self, pods: &Pods, on_agent: &Registrations, policy: &Policy, now: Moment) -> Plan {
        let (listed, no_pods) =
            (pods.list.by_key.as_deref().filter(|_| pods.is_this_nodes()), BTreeMap::new());
        let trust = match listed {
            None => Trust::NoPods,
            Some(_) if !pods.is_complete() => Trust::Stale,
            Some(_) if on_agent.filtered => Trust::Filtered,
            Some(_) => Trust::Full,
        };
        let (observed, mut table) = (&self.observed, Table::default());
        let inputs = &Inputs { pods: listed.unwrap_or(&no_pods), on_agent, observed, policy, trust, now };
        self.note_views(pods, &mut table);
        table.findings.conditions = agents_conditions(on_agent);
        table.managed = on_agent.services.values().filter(|service| service.is_managed()).count();

        // Each source is one line. The three steps after them look at what the sources have left.
        if trust != Trust::NoPods {
            annotated::desire(inputs, &mut table);
            endpoints::desire(inputs, &mut table);
            self.mesh.iter_mut().for_each(|mesh| mesh.desire(inputs, &mut table));
            journaled::desire(inputs, &mut table);

            owned::retire(inputs, &mut table);
            endpoints::find_dropped(inputs, &mut table);
            renew_inherited(inputs, &mut table);
        }
        if observed.journal.as_ref().is_some_and(|view| view.needs_reload) {
            // The empty ID stands for the whole agent.
            table.entry("").intent = Intent::Restore("the agent has yet to load some files");
            table.findings.is_partial = true;
        }
        table.findings.wanted.shrink_to_fit();
        converge(table, inputs)
    }

    /// Notes what is known of each source before it runs. A source may then find more that it lacks.
    fn note_views(&self, pods: &Pods, table: &mut Table) {
        let Observed { journal, endpoints, node_is_forbidden, .. } = &self.observed;
        let is_forbidden =
            *node_is_forbidden || pods.list.error.as_ref().is_some_and(|error| error.is_forbidden());
        let of_pods = View::of(pods.is_complete(), is_forbidden);
        let views = [
            (Source::Annotation, Some(of_pods)),
            (Source::KubernetesService, endpoints.as_ref().map(|_| of_pods)),
            (Source::Mesh, self.mesh.as_ref().map(|_| of_pods)),
            (
                Source::SelfRegistered,
                journal.as_ref().map(|view| View::of(view.complete, view.lacks_permission)),
            ),
        ];
        for (source, view) in views {
            view.inspect(|view| table.findings.views.note(source, *view));
        }
    }
}

/// Has each service that carries our former token registered again as it is, unless a source has other plans for it.
fn renew_inherited(Inputs { observed, .. }: &Inputs, table: &mut Table) {
    // A ghost that is registered again would pass to the pod that has its address now.
    let lives = |id: &str| {
        observed
            .journal
            .as_ref()
            .is_none_or(|view| view.judged && view.ended.iter().all(|ended| ended.id != id))
    };
    for saved in observed.renewal.inherited.iter().filter(|one| observed.renewal.is_due_for(&one.id)) {
        if let intent @ Intent::Keep = &mut table.entry(&saved.id).intent
            && lives(&saved.id)
        {
            *intent = Intent::Present(Body::AsSaved(saved.clone()), Held::OldToken);
        }
    }
}

fn agents_conditions(on_agent: &Registrations) -> Vec<Condition> {
    let mut conditions = Vec::new();
    if on_agent.filtered {
        conditions.push(forbidden(READ_SERVICES, "ACLs hide some of them, so nothing is removed"));
    }
    if on_agent.excess > 0 {
        let message = format!(
            "{} of the agent's services and checks are past the limits ({MAX_SERVICES} services, {MAX_CHECKS} \
             checks, 512 KiB for each), so other writers' services are not mended in the catalog",
            on_agent.excess
        );
        conditions.push(Condition::new(Reason::LimitExceeded, message).about("agent"));
    }
    if on_agent.checks.contains_key(NODE_MAINTENANCE) {
        let message = "the node is in maintenance mode, so none of its services gets traffic";
        conditions.push(Condition::new(Reason::NodeMaintenance, message));
    }
    conditions
}

/// What is wrong with the list of pods. This needs no plan, so it is known while the agent is down.
pub fn pods_conditions(pods: &Pods) -> Vec<Condition> {
    let mut conditions: Vec<_> = pods.list.error.iter().map(|error| error.condition()).collect();
    if let OwnPod::Missing(own) = &pods.own {
        let message = format!("the pods of --node-name do not include our own, {own}; that list is not used");
        conditions.push(Condition::new(Reason::WrongNode, message));
    }
    conditions
}
