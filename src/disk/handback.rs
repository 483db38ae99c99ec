//! Leaves the saved files fit for a stock agent, beside which nobody follows the pods.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde_json::json;

use super::saved::{SavedFiles, state_of};
use crate::model::Wanted;
use crate::model::consul::{Health, MANAGER, POD_MARK, host_and_port, probe_prefix, readiness_check};

/// Our readiness check would pass for hours after its pod has gone. So each of our instances that serves gets a
/// check that the agent runs, and that removes the instance after its pod. The others go now.
pub fn hand_to_stock(data_dir: &Path, wanted: &[Wanted]) -> io::Result<()> {
    let files = SavedFiles::new(data_dir);
    let mut outcome = Ok(());
    for (file, saved) in files.read_all("services") {
        let (id, meta) = (saved.text("ID"), saved.service.as_ref().and_then(|service| service.get("Meta")));
        if !meta.is_some_and(|meta| meta["managed-by"] == MANAGER || meta[POD_MARK].is_string()) {
            continue;
        }
        let handed = match wanted
            .iter()
            .find(|one| one.id == id && one.health == Health::Passing && one.port > 0)
        {
            // The agent deletes a check that has no service.
            None => files.remove(&file),
            Some(Wanted { address, port, .. }) => {
                let check = serde_json::from_value(json!({
                    "CheckID": probe_prefix(id) + "stock", "Name": "The pod answers",
                    "TCP": host_and_port(address, port), "Interval": "2s", "DeregisterCriticalServiceAfter": "5m"}))?;
                let (readiness, _) = files.find("checks", &readiness_check(id));
                (files.add_check(id, check, saved.token().as_ref(), &mut BTreeMap::new()))
                    .and_then(|()| files.remove(&readiness))
                    .and_then(|()| files.remove(&state_of(&readiness)))
            }
        };
        outcome = outcome.and(handed);
    }
    outcome
}
