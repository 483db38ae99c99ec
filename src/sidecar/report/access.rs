//! Who may see the names of services and pods on the health port.

use std::path::PathBuf;

use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

use crate::consul::read_token;
use crate::model::HEALTH_TOKEN_HEADER;

/// Whether the request has a token that is in one of `files` now. The caller's address proves nothing, since on
/// the host's network many pods share our loopback.
pub fn has_health_token(headers: &HeaderMap, files: &[PathBuf]) -> bool {
    let header = |name| headers.get(name)?.to_str().ok();
    let bearer = header(AUTHORIZATION.as_str())
        .and_then(|value| value.split_once(' '))
        .and_then(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer").then_some(token));
    bearer.into_iter().chain(header(HEALTH_TOKEN_HEADER)).any(|offered| {
        let mut accepted = files.iter().filter_map(|file| read_token(file).ok()?);
        accepted.any(|token| token.expose().as_bytes().ct_eq(offered.trim().as_bytes()).into())
    })
}
