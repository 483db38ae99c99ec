//! Whether the agent's process answers. It is asked apart from the passes, which can block for seconds.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::consul::Consul;
use crate::model::consul::{Fault, FaultKind};
use crate::model::{Condition, Reason};
use crate::util::clock::{jitter, millis, secs};

/// Long enough for a restart in place, or a pause under CPU throttling, to go unremarked.
const DOWN_AFTER: Duration = secs(3);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pulse {
    pub answers: bool,
    /// How often its port has been found closed. Each time may have been a restart.
    pub absences: u64,
    /// The cause, once the silence has lasted.
    pub down: Option<Condition>,
}

/// `suspect` brings the next ping forward.
pub async fn feel(consul: Rc<Consul>, suspect: Rc<Notify>, out: watch::Sender<Pulse>) -> Infallible {
    let (mut pulse, mut silent_since, mut closed) = (Pulse::default(), None, false);
    loop {
        let asked_at = Instant::now();
        let pause = match consul.ping().await {
            Ok(()) => {
                (pulse.answers, pulse.down, silent_since, closed) = (true, None, None, false);
                secs(1)
            }
            Err(fault) => {
                // The first failure confirms nothing, however long it took: we may have been the one paused.
                let silence = silent_since.map_or(Duration::ZERO, |since: Instant| since.elapsed());
                silent_since.get_or_insert(asked_at);
                if fault.kind == FaultKind::Unreachable && !std::mem::replace(&mut closed, true) {
                    pulse.absences += 1;
                }
                pulse.down = (silence >= DOWN_AFTER).then(|| describe(&consul.address(), &fault));
                // One slow ping is no reason to abandon a pass.
                pulse.answers &= !closed && pulse.down.is_none();
                // Every millisecond between the port opening and our noticing is an outage.
                let longest = if fault.is_closed_port() { silence / 500 } else { silence / 4 };
                longest.clamp(millis(40), secs(1))
            }
        };
        out.send_if_modified(|published| std::mem::replace(published, pulse.clone()) != pulse);
        let _ = timeout(jitter(pause, &mut fastrand::Rng::new()), suspect.notified()).await;
    }
}

/// A replaced or expired CA hits every node at once, so it must not clear Ready.
fn describe(address: &str, fault: &Fault) -> Condition {
    match fault.is_tls() {
        true => {
            Condition::new(Reason::TlsError, format!("no trusted connection to {address}: {}", fault.detail))
        }
        false => Condition::new(Reason::AgentDown, format!("no answer from {address}: {}", fault.detail)),
    }
}
