//! Runs beside an attached sidecar, and exits with its verdict. The kubelet puts that into the pod's status.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cli::output::Report;
use crate::cli::status::fetch::fetch;
use crate::disk::health_token_files;
use crate::model::{ConditionStatus, Reason, Severity, Source, Status, StatusReply};
use crate::util::clock::millis;
use crate::util::parse;
use crate::util::text::{escape_control, some_of};

/// The kubelet keeps the last 2 KiB of a failed container's log.
const REASONS_SHOWN: usize = 3;
/// Any other trouble does not keep the journal from being saved, and the rollout may well cure it.
#[rustfmt::skip]
const OBSTACLES: [Reason; 10] = [
    Reason::AgentDown, Reason::Forbidden, Reason::TlsError, Reason::LoginFailed, Reason::KubernetesUnreachable,
    Reason::WrongNode, Reason::StorageError, Reason::JournalError, Reason::LimitExceeded, Reason::Withheld,
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The name of the sidecar's container. An earlier one may still have the port
    #[arg(long, env = "TENDER_ATTACHED")]
    attached: String,

    #[arg(long, env = "TENDER_STATE_DIR", value_parser = parse::path)]
    state_dir: PathBuf,

    #[arg(long, value_parser = parse::listen, default_value = "8590")]
    listen: SocketAddr,

    /// The sidecar need only have read its node
    #[arg(long)]
    observe: bool,

    #[arg(long, value_parser = parse::duration, default_value = "45s")]
    timeout: Duration,
}

enum Verdict {
    Saved,
    NotYet(String),
    Lost(String),
}

pub async fn run(args: Args) -> Report {
    let (end, token_files) = (Instant::now() + args.timeout, health_token_files(None, Some(&args.state_dir)));
    loop {
        let verdict = match fetch(args.listen, &token_files).await {
            Ok(StatusReply::Whole(status)) if status.attached.as_ref() == Some(&args.attached) => {
                judge(&status, args.observe)
            }
            Ok(_) => Verdict::NotYet("another sidecar has the port".into()),
            Err(cause) => Verdict::NotYet(cause),
        };
        match verdict {
            Verdict::Saved => return Report::plain(String::new()),
            Verdict::NotYet(_) if Instant::now() < end => sleep(millis(250)).await,
            Verdict::NotYet(why) | Verdict::Lost(why) => return Report::trouble(escape_control(&why) + "\n"),
        }
    }
}

fn judge(status: &Status, observe: bool) -> Verdict {
    let is_obstacle = |one: &&ConditionStatus| {
        one.severity < Severity::Info
            && Reason::named(&one.reason).is_some_and(|reason| OBSTACLES.contains(&reason))
    };
    let obstacles = Vec::from_iter(status.conditions.iter().filter(is_obstacle));
    let own = status
        .services
        .iter()
        .filter(|service| service.source.as_deref() == Some(Source::SelfRegistered.name()));
    let own = Vec::from_iter(own.filter(|service| service.wanted).map(|service| &service.id));
    let Some(first) = obstacles.first() else {
        return match (observe, status.kept, status.read.agent.and(status.read.catalog)) {
            (true, _, Some(_)) | (false, true, _) => Verdict::Saved,
            (false, false, Some(_)) if !own.is_empty() => Verdict::NotYet(format!(
                "no journal has {}. The sidecar needs --journal-namespace",
                some_of(own)
            )),
            _ => Verdict::NotYet("the sidecar has not read its node: see its log".into()),
        };
    };
    let shown = obstacles.iter().take(REASONS_SHOWN).map(|one| format!("{}: {}.", one.reason, one.message));
    let more = obstacles
        .len()
        .checked_sub(REASONS_SHOWN)
        .filter(|more| *more > 0)
        .map(|more| format!("And {more} more."));
    let why = format!("{} Next: {}", Vec::from_iter(shown.chain(more)).join(" "), first.hint);
    // All else may be the last moments of a start, or a role that has only just been made.
    if status.kept && obstacles.iter().all(|one| one.reason == Reason::Withheld.name()) {
        Verdict::Lost(why)
    } else {
        Verdict::NotYet(why)
    }
}
