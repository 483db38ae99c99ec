//! One service's instances on all nodes, reduced to what says whether ours have siblings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::catalog::Node;
use super::marks::HIDE_CHECK;
use super::service::{Check, Health, digest};
use crate::util::text::or_default;

/// Of the siblings' different sets of tags together. Instances past it count as no sibling, which hides nothing.
const MAX_TAGS: usize = 4096;

/// An element of `/v1/health/service`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Instance {
    node: Node,
    service: Tagged,
    #[serde(default, deserialize_with = "or_default")]
    checks: Vec<Check>,
}

#[derive(Deserialize)]
struct Tagged {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "Tags", default, deserialize_with = "or_default")]
    tags: Vec<String>,
}

type Tags = BTreeSet<u64>;

#[derive(Default)]
pub struct Instances {
    /// This node's instances that are marked as ending, by ID.
    ending: BTreeMap<String, Tags>,
    /// How many instances with these tags pass, and are not marked.
    passing: BTreeMap<Tags, usize>,
    tags_kept: usize,
}

impl Instances {
    pub fn add(&mut self, Instance { node, service, checks }: Instance, own_node: &str) {
        let tags: Tags = service.tags.iter().map(digest).collect();
        if checks.iter().any(|check| check.id.starts_with(HIDE_CHECK)) {
            self.ending.extend((node.name == own_node).then_some((service.id, tags)));
        } else if checks.iter().all(|check| check.status == Health::Passing) {
            self.tags_kept += if self.passing.contains_key(&tags) { 0 } else { tags.len() };
            if self.tags_kept <= MAX_TAGS {
                *self.passing.entry(tags).or_default() += 1;
            }
        }
    }

    /// For each of this node's ending instances, how many others a caller would get who asks for any of its tags.
    pub fn siblings(&self) -> BTreeMap<String, usize> {
        let count = |own: &Tags| {
            self.passing.iter().filter(|(tags, _)| tags.is_superset(own)).map(|(_, count)| count).sum()
        };
        self.ending.iter().map(|(id, tags)| (id.clone(), count(tags))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The siblings of an ending instance with the tag `active`, if there is one more with these tags and checks.
    fn siblings(tags: &[&str], checks: &[(&str, &str)]) -> usize {
        let mut all = Instances::default();
        for (node, tags, checks) in
            [("own", &["active"][..], &[("tender-hide:a", "critical")][..]), ("far", tags, checks)]
        {
            let checks =
                Vec::from_iter(checks.iter().map(|(id, status)| json!({"CheckID": id, "Status": status})));
            let instance =
                json!({"Node": {"Node": node}, "Service": {"ID": "a", "Tags": tags}, "Checks": checks});
            all.add(serde_json::from_value(instance).unwrap(), "own");
        }
        all.siblings()["a"]
    }

    #[test]
    fn a_sibling_passes_has_every_tag_and_is_not_ending_itself() {
        assert_eq!(siblings(&["active"], &[("own", "passing")]), 1);
        assert_eq!(siblings(&["new", "active"], &[]), 1);
        assert_eq!(siblings(&["standby"], &[]), 0);
        assert_eq!(siblings(&["active"], &[("own", "passing"), ("serfHealth", "critical")]), 0);
        assert_eq!(siblings(&["active"], &[("own", "warning")]), 0);
        assert_eq!(siblings(&["active"], &[("tender-hide:a", "passing")]), 0);
    }
}
