//! The next step, where the operator's settings make the usual one wrong. Pure.

use super::policy::{Policy, RepairKind};
use crate::model::{Condition, Reason};

pub const SERVERS_ARE_SET: &str = "Check that the Consul servers run, and that --consul-servers and its gossip port lead to them from this node.";

pub fn adapt(condition: &mut Condition, policy: &Policy) {
    let is_off = |kind| policy.observe || !policy.allows(kind);
    condition.hint = Some(match condition.reason {
        _ if condition.hint.is_some() => return,
        Reason::NoServers if is_off(RepairKind::Rejoin) => {
            "Check the Consul servers, and run `consul join` with one's address: --no-repair or --observe leaves that to you."
        }
        Reason::NoServers if !policy.servers.is_empty() => SERVERS_ARE_SET,
        Reason::NameReserved if is_off(RepairKind::Takeover) => {
            "Deregister this node from the catalog, or drop --no-repair and --observe: no takeover is made with those."
        }
        Reason::GossipDown if is_off(RepairKind::RestartAgent) => {
            "Delete this pod, 30 s after its old address has failed: --no-repair or --observe leaves that to you."
        }
        Reason::CatalogDrift if is_off(RepairKind::Catalog) => {
            "Wait two minutes for the agent's own sync, or drop --no-repair and --observe. If it lasts, check the agent's tokens."
        }
        Reason::Ghost
            if !policy.observe && (policy.following.follow_pods || policy.following.prune_ghosts) =>
        {
            "Wait: it is being removed. If it lasts, `consul-tender status` shows why under its last actions."
        }
        _ => return,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_hint_asks_for_a_setting_that_is_set_or_promises_a_repair_that_is_off() {
        let hint = |reason, change: fn(&mut Policy)| {
            let (mut condition, mut policy) = (Condition::new(reason, ""), Policy::default());
            change(&mut policy);
            adapt(&mut condition, &policy);
            condition.hint()
        };
        assert!(hint(Reason::NoServers, |_| ()).contains("Set --consul-servers"));
        assert!(
            !hint(Reason::NoServers, |policy| policy.servers.push("a".into()))
                .contains("Set --consul-servers")
        );
        assert!(!hint(Reason::Ghost, |policy| policy.following.follow_pods = true).contains("--follow-pods"));
        for reason in [Reason::NameReserved, Reason::GossipDown, Reason::CatalogDrift] {
            assert!(hint(reason, |_| ()).starts_with("Wait:"));
            assert!(hint(reason, |policy| policy.observe = true).contains("--observe"));
        }
    }
}
