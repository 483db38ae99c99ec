//! Whether the agent can be reached, and trusted.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::args::Args;
use super::findings::Finding;
use crate::cli::layout::age;
use crate::consul::{Consul, read_token};
use crate::disk::{LOGIN_FILE, MAX_ROOTS, ROOTS_FILE};
use crate::model::Reason;
use crate::model::consul::{ConnectionFault, ConsulError, ErrorKind, Result, Tls};
use crate::util::files;

/// Auto-encrypt's certificates last 72 hours, and are renewed well before their last six.
const SOON: i64 = 6 * 3600;

pub async fn connect(
    args: &Args,
    (each, end): (Duration, Instant),
    findings: &mut Vec<Finding>,
) -> Option<Consul> {
    let consul = match Consul::from_environment() {
        Ok(consul) => consul.impatient(each, end),
        Err(bad) => {
            findings.push(Finding::failed("agent", bad.to_string(), "Correct that setting."));
            return None;
        }
    };
    let stored = |name| Some(args.pod.state_dir.as_ref()?.join(name));
    if let Some(roots) = stored(ROOTS_FILE).and_then(|path| files::read(&path, MAX_ROOTS).ok()) {
        consul.trust_also(roots);
    }
    let mut answer = reach(&consul).await;
    if answer.as_ref().is_err_and(is_about_tls)
        && let Ok(roots) = consul.fetch_connect_roots(&args.server_api).await
    {
        consul.trust_also(roots.into());
        answer = reach(&consul).await;
    }
    let address = consul.address();
    match answer {
        Ok(()) => findings.extend([Finding::ok("agent", format!("{address} answers")), check_tls(&consul)]),
        Err(error) if is_about_tls(&error) => {
            let hint = "Check the scheme in CONSUL_HTTP_ADDR, CONSUL_CACERT and CONSUL_TLS_SERVER_NAME. \
                        With auto-encrypt, give --consul-servers.";
            findings.push(Finding::failed("tls", format!("{address}: {}", error.detail), hint));
            return None;
        }
        Err(error) => {
            let elsewhere = "Set CONSUL_HTTP_ADDR to a client agent, such as through `kubectl port-forward POD 8500`. If it names one, read that agent's log.";
            let hint = if args.is_beside_a_sidecar() { Reason::AgentDown.hint() } else { elsewhere };
            let down = Finding::failed("agent", format!("{address}: {}", error.detail), hint);
            findings.push(down.because(Reason::AgentDown));
            return None;
        }
    }
    if let Some(method) = &args.pod.login_auth_method {
        let login = stored(LOGIN_FILE).and_then(|path| read_token(&path).ok()?);
        findings.push(match login {
            Some(_) => Finding::ok("login", format!("using the sidecar's token from {method}")),
            None => {
                let message = format!("the sidecar has no token from {method}, so the checks below use none");
                Finding::failed("login", message, Reason::LoginFailed.hint()).because(Reason::LoginFailed)
            }
        });
        consul.use_login(login);
    }
    Some(consul)
}

/// A ping's deadline suits loopback, and we may be at the far end of a port-forward.
async fn reach(consul: &Consul) -> Result<()> {
    match consul.ping().await {
        Err(error) if error.kind == ErrorKind::TimedOut => match consul.require_leader().await {
            Err(error) if matches!(error.kind, ErrorKind::TimedOut | ErrorKind::Unreachable) => Err(error),
            _ => Ok(()),
        },
        answer => answer,
    }
}

fn is_about_tls(error: &ConsulError) -> bool {
    error.fault.is_some_and(|fault| fault != ConnectionFault::ClosedPort)
}

fn check_tls(consul: &Consul) -> Finding {
    let now = Timestamp::now();
    let expiry = consul.certificate_expiry().and_then(|seconds| Timestamp::from_second(seconds).ok());
    match (consul.tls(), expiry) {
        (Tls::Off, _) => Finding::ok("tls", "not in use"),
        (Tls::Unverified, _) => Finding::warning(
            "tls",
            "the agent's certificate is not verified",
            "Set CONSUL_CACERT, and unset CONSUL_HTTP_SSL_VERIFY.",
        ),
        (Tls::Verified, None) => Finding::ok("tls", "verified"),
        (Tls::Verified, Some(expiry)) => {
            let message = format!("verified; the chain expires in {}", age(now, expiry));
            match expiry.as_second() - now.as_second() {
                ..SOON => Finding::warning("tls", message, "Renew the agent's certificate, or its CA's."),
                _ => Finding::ok("tls", message),
            }
        }
    }
}
