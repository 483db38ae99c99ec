//! Whether a node's trouble fails a command. `status`, `fleet` and `doctor` all ask here. Pure.

use crate::model::{Severity, State};
use crate::util::parse;

// Not a doc comment, which clap would show as help.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct FailOn {
    /// Exit 1 for a condition that is at least this grave. A node that is not Ready, or not seen, counts as a warning
    #[arg(long, value_name = "SEVERITY", value_parser = parse::choice::<Severity>(), default_value = "warning")]
    fail_on: Severity,
}

impl FailOn {
    pub const DEFAULT: Self = Self { fail_on: Severity::Warning };

    /// The state is text, since a sidecar may be newer than we are.
    pub fn passes(self, state: &str, severities: impl IntoIterator<Item = Severity>) -> bool {
        let is_ready = [State::Ready, State::Degraded].iter().any(|known| known.name() == state);
        !severities.into_iter().chain((!is_ready).then_some(Severity::Warning)).any(|it| it <= self.fail_on)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn information_fails_only_on_request_and_an_unready_node_is_never_mere_information() {
        let passes =
            |state, severity| Severity::ALL.map(|fail_on| FailOn { fail_on }.passes(state, severity));
        assert_eq!(passes("ready", None), [true; 3]);
        assert_eq!(passes("degraded", Some(Severity::Info)), [true, true, false]);
        assert_eq!(passes("starting", Some(Severity::Info)), [true, false, false]);
        assert_eq!(passes("degraded", Some(Severity::Critical)), [false; 3]);
    }
}
