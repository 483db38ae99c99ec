//! How a saved service starts on an agent that has yet to load it.

#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    /// Its checks have the status that they had on the last agent.
    AsLastKnown,
    /// As Consul itself would start it: a TTL check has its saved status, and any other check is critical.
    AsSaved,
    /// Every check is critical.
    Critical,
    /// It gets the check that hides the service of an ending pod. The text says why.
    Hidden(String),
    /// Its files are deleted. The text says why.
    Removed(String),
}
