//! What the running sidecar says, so that `doctor` cannot call a node sound that `status` and `fleet` do not.

use super::args::Args;
use super::findings::Finding;
use crate::cli::status::fetch::fetch;
use crate::cli::verdict::FailOn;
use crate::disk::health_token_files;
use crate::model::{ConditionStatus, Reason, StatusReply};

const CHECK: &str = "sidecar";

pub async fn check(args: &Args) -> Vec<Finding> {
    if !args.is_beside_a_sidecar() {
        return Vec::new();
    }
    let status = match fetch(args.listen, &health_token_files(None, args.pod.state_dir.as_deref())).await {
        Ok(StatusReply::Whole(status)) => status,
        Ok(StatusReply::Public(_)) => {
            return vec![Finding::failed(
                CHECK,
                "it does not take its own health token",
                "Check --state-dir.",
            )];
        }
        Err(cause) => return vec![Finding::failed(CHECK, cause, "Read its log.")],
    };
    if status.conditions.is_empty() {
        return vec![Finding::ok(CHECK, "it reports nothing")];
    }
    let finding = |ConditionStatus { reason, severity, message, hint, .. }: ConditionStatus| {
        // A node that is starting or leaving fails, however routine that is.
        let passes = FailOn::DEFAULT.passes(status.state.name(), [severity]);
        let finding = if passes {
            Finding::warning(CHECK, message, hint)
        } else {
            Finding::failed(CHECK, message, hint)
        };
        Reason::named(&reason).into_iter().fold(finding, Finding::because)
    };
    status.conditions.into_iter().map(finding).collect()
}
