//! Settings that come from the environment, and the error for one that cannot work.

/// A setting that cannot work. It is the only thing that ends the sidecar at start.
#[derive(Debug, thiserror::Error)]
#[error("{setting}: {cause}")]
pub struct BadSetting {
    setting: &'static str,
    cause: String,
}

impl BadSetting {
    pub fn new(setting: &'static str, cause: impl ToString) -> Self {
        Self { setting, cause: cause.to_string() }
    }
}

/// A variable's value, trimmed. Manifests often set one to "" to mean unset.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}
