//! Reads a service's instances on all nodes, to find out whether callers can do without ours.

use std::collections::BTreeMap;
use std::time::Duration;

use super::client::Consul;
use super::transport::Call;
use crate::model::consul::{Instances, Purpose, Result};
use crate::util::clock::secs;
use crate::util::json::Item;

const READ_INSTANCES: Purpose = Purpose { what: "read a service's instances", needs: "service:read" };

impl Consul {
    /// Waits until the service may have moved past `index`, where 0 does not wait. Returns the new index, and
    /// [`Instances::siblings`].
    pub async fn await_siblings(
        &self,
        node: &str,
        service: &str,
        index: u64,
        wait: Duration,
    ) -> Result<(u64, BTreeMap<String, usize>)> {
        let call = Call::get(READ_INSTANCES, "v1/health/service").of(service).within(wait + secs(10));
        // Without `near`, the agent would subscribe to the service, and keep all of it in memory for 20 minutes.
        let call = call.query("near", "_agent").query("index", index).query("wait", format!("{wait:?}"));
        let add = |all: &mut Instances, item: Item| {
            item.decode().map(|instance| instance.into_iter().for_each(|instance| all.add(instance, node)))
        };
        let (instances, reply) = self.fold(call, None, Instances::default, add).await?;
        Ok((reply.index.max(1), instances.siblings()))
    }
}
