//! The parts of the world's behaviour that the property tests and the simulation share.

use clap::{Args, FromArgMatches};

use crate::model::Action;
use crate::model::consul::{Check, Registrations, Service};
use crate::plan::MeshSettings;

impl Registrations {
    /// What an agent does with a write.
    pub fn simulate(&mut self, action: &Action) {
        match action {
            Action::Register(new) => {
                let mut body = serde_json::json!(new);
                body["Service"] = body["Name"].take();
                let service: Service = serde_json::from_value(body).unwrap();
                self.services.insert(new.id.clone(), service);
                for check in &new.checks {
                    let (id, service_id) = (check.id.clone(), new.id.clone());
                    let fresh =
                        Check { id: id.clone(), service_id, status: check.status, ..Check::default() };
                    self.checks.entry(id).or_insert(fresh);
                }
            }
            Action::Deregister { id, .. } => self.remove(id),
            Action::MarkEnding(check) | Action::SetHidden(check) => {
                let (id, service_id) = (check.id.clone(), check.service_id.clone());
                self.checks
                    .insert(id.clone(), Check { id, service_id, status: check.status, ..Check::default() });
            }
            Action::DropCheck(id) | Action::Unhide(id) => drop(self.checks.remove(id)),
            Action::SetHealth { id, status, .. } => {
                self.checks.entry(id.clone()).and_modify(|check| check.status = *status);
            }
            _ => {}
        }
    }

    pub fn remove(&mut self, id: &str) {
        self.services.remove(id);
        self.checks.retain(|_, check| check.service_id != id);
    }
}

impl MeshSettings {
    pub fn from_flags(flags: &str) -> Self {
        let command = Self::augment_args(clap::Command::new("").no_binary_name(true));
        Self::from_arg_matches(&command.get_matches_from(flags.split_whitespace())).unwrap()
    }
}
