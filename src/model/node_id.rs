//! The agent's `node-id` file, and for whom an ID was made.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdFile {
    Missing,
    Damaged,
    Valid(Uuid),
}

impl IdFile {
    /// Accepts what the agent accepts: the hyphenated form, in any case, with space around it.
    pub fn parse(content: &[u8]) -> Self {
        match content.trim_ascii() {
            id if id.len() == 36 => Uuid::try_parse_ascii(id).map_or(Self::Damaged, Self::Valid),
            _ => Self::Damaged,
        }
    }
}

/// For whom an ID was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub node_name: String,
    pub pod_name: Option<String>,
    pub pod_token: Option<Uuid>,
}

impl Owner {
    pub fn is_other_pod_than(&self, other: &Self) -> bool {
        fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_some() && b.is_some() && a != b
        }
        self.node_name != other.node_name
            || differ(&self.pod_name, &other.pod_name)
            || differ(&self.pod_token, &other.pod_token)
    }
}
