//! Whether the agent's process answers. It is asked apart from the passes, which can block for seconds.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::consul::Consul;
use crate::model::consul::ConnectionFault;
use crate::model::consul::{ConsulError, ErrorKind};
use crate::model::{Condition, Reason};
use crate::util::clock::{jitter, millis, secs};

/// Long enough for a restart in place, or a pause under CPU throttling, to go unremarked.
const DOWN_AFTER: Duration = secs(3);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentLiveness {
    pub answers: bool,
    /// How often its port has been found closed. Each time may have been a restart.
    pub absences: u64,
    /// The last of those was a failed handshake, which a running agent gives too.
    pub was_tls_error: bool,
    /// The cause, once the silence has lasted.
    pub down: Option<Condition>,
}

/// `ping_now` brings the next ping forward.
pub async fn ping_agent(
    consul: Rc<Consul>,
    ping_now: Rc<Notify>,
    out: watch::Sender<AgentLiveness>,
) -> Infallible {
    let (mut liveness, mut silent_since, mut closed) = (AgentLiveness::default(), None, false);
    loop {
        let asked_at = Instant::now();
        let pause = match consul.ping().await {
            Ok(()) => {
                (liveness.answers, liveness.down, silent_since, closed) = (true, None, None, false);
                secs(1)
            }
            Err(error) => {
                // The first failure confirms nothing, however long it took: we may have been the one paused.
                let silence = silent_since.map_or(Duration::ZERO, |since: Instant| since.elapsed());
                silent_since.get_or_insert(asked_at);
                if error.kind == ErrorKind::Unreachable && !std::mem::replace(&mut closed, true) {
                    (liveness.absences, liveness.was_tls_error) = (liveness.absences + 1, error.is_tls());
                }
                liveness.down = (silence >= DOWN_AFTER).then(|| describe(&consul.address(), &error));
                // One slow ping is no reason to abandon a pass.
                liveness.answers &= !closed && liveness.down.is_none();
                // Every millisecond between the port opening and our noticing is an outage.
                let longest = if error.fault == Some(ConnectionFault::ClosedPort) {
                    silence / 500
                } else {
                    silence / 4
                };
                longest.clamp(millis(40), secs(1))
            }
        };
        out.send_if_modified(|published| std::mem::replace(published, liveness.clone()) != liveness);
        let _ = timeout(jitter(pause, &mut fastrand::Rng::new()), ping_now.notified()).await;
    }
}

/// A replaced or expired CA hits every node at once, so it must not clear Ready.
fn describe(address: &str, error: &ConsulError) -> Condition {
    match error.is_tls() {
        true => {
            Condition::new(Reason::TlsError, format!("no trusted connection to {address}: {}", error.detail))
        }
        false => Condition::new(Reason::AgentDown, format!("no answer from {address}: {}", error.detail)),
    }
}
