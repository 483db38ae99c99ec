//! Hands what the reconciler has found to the health port, to Kubernetes and to the next pod.

use super::Reconciler;
use crate::model::{Condition, NodeStatus, Reason, status};
use crate::plan::node_condition;
use crate::sidecar::watchers::publish;
use crate::util::clock;

impl Reconciler<'_> {
    pub(super) fn publish_findings(&mut self) {
        if !self.config.features.observe {
            self.restarts.follow(&mut self.planner);
        }
        // Readiness needs the journal even if a broken token has kept every pass from getting that far.
        if self.on_agent.is_none() {
            self.planner.observed().journal =
                self.watchers.journal.as_ref().map(|journal| journal.last_view());
        }
        let mut conditions = self.watchers.conditions(self.on_agent.is_some());
        conditions.extend(self.pass_error.clone().into_iter().chain(self.placeholders.condition()));
        conditions.extend(self.allow_file.condition.clone());
        conditions.extend(self.vetting.conditions(self.planner.wanted()));
        let mut conditions = self.planner.conditions(conditions, &self.watchers.pods.borrow(), clock::now());
        if self.planner.yield_to_controller(&conditions, clock::now()) {
            conditions.retain(|condition| condition.reason != Reason::Starting);
        }
        let id_error = self.identity.as_ref().and_then(|identity| identity.error.clone());
        let storage_errors =
            [id_error, self.gate_error.clone(), self.state.save(&self.planner.persisted).err()];
        let storage_errors = storage_errors.into_iter().flatten();
        conditions
            .extend(storage_errors.map(|error| Condition::new(Reason::StorageError, &error).about(error)));
        self.tell_kubernetes(&mut conditions);

        let (agent, entry) = (self.planner.agent(), self.planner.entry());
        self.watchers.watch_catalog(agent.filter(|_| entry.is_some()).map(|agent| agent.name.clone()));
        self.watchers.is_behind.set(self.planner.is_behind(clock::now()));
        self.tell_the_next_pod();
        // Against an old read of the catalog, every new service would look missing.
        if std::mem::take(&mut self.has_read_catalog) || !self.watchers.is_behind.get() {
            self.show_node();
        }

        let mut board = self.board.borrow_mut();
        board.status.tls = self.consul.tls();
        board.status.kept = self.on_agent.is_some()
            && self.vetting.is_current
            && self.planner.services.plan.is_fully_read
            && self.planner.services.sources.observed.journal.as_ref().is_some_and(|view| view.is_kept);
        if let Some(expiry) = self.consul.certificate_expiry() {
            board.metrics.certificate_expiry.get_or_create(&[("peer", "agent")]).set(expiry);
        }
        board.status.failed_clients = self.watchers.members.failed_clients();
        board.set_restart(&self.planner.persisted.restart);
        if conditions.iter().any(|condition| condition.reason == Reason::AgentDown) {
            board.set_instances(Default::default());
        }
        board.set_conditions(conditions, self.planner.persisted.was_ready);
    }

    fn tell_the_next_pod(&mut self) {
        let served = self
            .on_agent
            .as_ref()
            .and_then(|on_agent| self.planner.services.served(on_agent, self.planner.persisted.was_ready));
        if let Some((journal, served)) = self.watchers.journal.as_ref().zip(served) {
            journal.saw_served(served);
        }
        if self.planner.persisted.was_ready && self.home.is_some() {
            self.watchers.journal.iter().for_each(|journal| journal.note_ready());
        }
        self.record_token(self.planner.persisted.token);
    }

    /// Hands on what the Node and the pods should say, and adds the conditions that come of that.
    fn tell_kubernetes(&mut self, conditions: &mut Vec<Condition>) {
        let (Self { watchers, planner, .. }, now) = (self, clock::now());
        let pods = watchers.pods.borrow();
        // Only the list of pods shows whether --node-name is another node's.
        let may_write = pods.is_this_nodes() || pods.list.by_key.is_none() && pods.list.error.is_some();
        let condition = may_write.then(|| node_condition(conditions, planner.persisted.was_ready));
        publish(&watchers.node_writer.wanted, condition);
        conditions.extend(watchers.write_faults.conditions());
        publish(&watchers.gates, planner.report_gates(&pods, conditions, now));
        publish(&watchers.is_urgent, planner.gate_is_urgent(now));
    }

    /// Shows the node in `/status`, as the last pass has read it.
    fn show_node(&self) {
        let (mut board, entry) = (self.board.borrow_mut(), self.planner.entry());
        board.status.node = NodeStatus::new(self.config.node_name.clone(), self.planner.agent(), entry);
        board.status.left_out = self.planner.services.plan.findings.left_out.clone();
        board.status.services = Vec::new(); // so that there are never two in memory
        // While the catalog cannot be read the last counts stand, or a lost leader would page for every service.
        self.planner.visible_entry().inspect(|entry| board.set_instances(status::passing_instances(entry)));
        let in_catalog = entry.map(|entry| &entry.registrations);
        let mut services = status::services(self.planner.wanted(), self.on_agent.as_deref(), in_catalog);
        if let Some(view) = &self.planner.services.sources.observed.journal {
            let ended = view.ended.iter().map(|one| &*one.id);
            status::name_source(
                &mut services,
                ended.chain(view.withheld.iter().map(|one| &*one.id)).collect(),
            );
        }
        board.set_services(services);
    }
}
