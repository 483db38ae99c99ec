//! Remembers the API server's `Retry-After`, so that no caller's own retries come sooner.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use hyper::header::RETRY_AFTER;
use hyper::{HeaderMap, StatusCode};
use tokio::time::Instant;

use crate::model::kubernetes::KubeError;
use crate::util::clock::secs;

/// By the request's path, so that a limit on Events, say, does not hold up the pods.
#[derive(Clone, Default)]
pub struct Throttles(Rc<RefCell<BTreeMap<String, (Instant, KubeError)>>>);

impl Throttles {
    pub fn note(&self, path: &str, pause: Duration, error: KubeError) {
        // The jitter keeps nodes that were refused together from returning together.
        let until = Instant::now() + pause.mul_f64(1.0 + fastrand::f64() / 8.0);
        self.0.borrow_mut().insert(path.into(), (until, error));
    }

    /// Returns the end of the pause that holds for this path, and the refusal that began it.
    pub fn of(&self, path: &str) -> Option<(Instant, KubeError)> {
        let mut all = self.0.borrow_mut();
        all.retain(|_, (until, _)| *until > Instant::now());
        all.get(path).cloned()
    }
}

/// Returns the pause after which the same request may be sent again, if the reply asks for that.
pub fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    let seconds = match status {
        StatusCode::TOO_MANY_REQUESTS => asked.unwrap_or(1),
        StatusCode::SERVICE_UNAVAILABLE => asked?,
        _ => return None,
    };
    Some(secs(seconds.clamp(1, 300)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_as_asked_but_never_zero_or_endless() {
        let pause = |code, value: Option<&str>| {
            let headers = HeaderMap::from_iter(value.map(|value| (RETRY_AFTER, value.parse().unwrap())));
            retry_after(StatusCode::from_u16(code).unwrap(), &headers).map(|pause| pause.as_secs())
        };
        let asked = [Some("7"), Some("0"), Some("18446744073709551615"), Some("soon"), None];
        assert_eq!(asked.map(|value| pause(429, value)), [7, 1, 300, 1, 1].map(Some));
        assert_eq!([pause(503, Some("5")), pause(503, None), pause(500, Some("5"))], [Some(5), None, None]);
    }
}
