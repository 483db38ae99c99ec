//! Keeps the sidecar able to talk to a secured agent: the roots that verify it, and a login of our own.

use std::cell::RefCell;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::config::Config;
use crate::consul::{Consul, read_token};
use crate::disk::{LOGIN_FILE, MAX_ROOTS, ROOTS_FILE};
use crate::model::consul::{ConnectionFault, ConsulError, ErrorKind, LOG_IN, Meta, Token};
use crate::model::{Condition, Reason};
use crate::util::clock::{Backoff, jitter, millis, secs};
use crate::util::files;
use crate::util::setting::BadSetting;

const AGENT_TOKEN_EVERY: Duration = secs(150);

pub struct Credentials<'a> {
    config: &'a Config,
    consul: &'a Consul,
    /// The token that we minted, and so the only one that we may log out.
    login: RefCell<Option<Token>>,
    /// Changes when the token, the roots or the troubles do.
    conditions: watch::Sender<Vec<Condition>>,
}

impl<'a> Credentials<'a> {
    /// Takes up what an earlier run in this pod left. Makes no network call.
    pub fn new(config: &'a Config, consul: &'a Consul) -> Result<Self, BadSetting> {
        let credentials =
            Self { config, consul, login: RefCell::default(), conditions: watch::Sender::default() };
        if let Some(roots) =
            credentials.stored(ROOTS_FILE).and_then(|path| files::read(&path, MAX_ROOTS).ok())
        {
            consul.trust_also(roots);
        }
        if config.pod.login_auth_method.is_some() {
            read_token(&config.login_token_file)
                .map_err(|cause| BadSetting::new("--login-token-file", cause))?;
            let earlier = credentials.stored(LOGIN_FILE).and_then(|path| read_token(&path).ok()?);
            consul.use_login(earlier.clone());
            credentials.login.replace(earlier);
        }
        Ok(credentials)
    }

    pub fn conditions(&self) -> watch::Receiver<Vec<Condition>> {
        self.conditions.subscribe()
    }

    pub fn has_login(&self) -> bool {
        self.login.borrow().is_some()
    }

    pub async fn keep(&self) -> Infallible {
        tokio::join!(self.keep_roots(), self.keep_login(), self.watch_agent_token()).0
    }

    async fn keep_roots(&self) -> Infallible {
        let mut backoff = Backoff::new(secs(1), secs(60));
        loop {
            self.consul.auth_failures().issuer.notified().await;
            let fetched = self.consul.fetch_connect_roots(&self.config.server_api).await;
            if let Ok(roots) = &fetched
                && self.consul.trust_also(roots.clone().into())
            {
                info!("fetched the Connect CA's roots, to verify the agent");
                self.store(ROOTS_FILE, roots);
                self.announce();
                backoff.reset();
            }
            self.report(Reason::ConsulError, fetched.err());
            sleep(backoff.next_pause()).await;
            if self.consul.ping().await.is_ok() {
                self.report(Reason::ConsulError, None);
            }
        }
    }

    async fn keep_login(&self) -> Infallible {
        let Some(method) = &self.config.pod.login_auth_method else { return std::future::pending().await };
        let mut backoff = Backoff::new(millis(500), secs(30));
        self.log_in_before_the_agent(method).await;
        loop {
            let began = Instant::now();
            if self.has_login() {
                tokio::select! {
                    () = self.await_revocation() => warn!("our token has been revoked or has expired; logging in again"),
                    never = self.widen_login(method) => match never {},
                    never = self.renew_login(method) => match never {},
                }
                if began.elapsed() > secs(60) {
                    backoff.reset();
                }
                // Deleting an auth method revokes every node's token at once.
                sleep(backoff.next_pause() + secs(3).mul_f64(fastrand::f64())).await;
            }
            while !self.log_in(method, &mut backoff, began).await {}
        }
    }

    /// Through a server, so that the files which the agent starts with can have our token.
    async fn log_in_before_the_agent(&self, method: &str) {
        let api = &self.config.server_api;
        if self.has_login()
            || !self.consul.ping().await.is_err_and(|error| error.fault == Some(ConnectionFault::ClosedPort))
        {
            return;
        }
        // Only the search is cut short. A login that we gave up on would still make a token, and nobody would log that out.
        let answers = async |server: Consul| server.ping().await.map(|()| server);
        if let Ok(Ok(server)) = timeout(secs(2), self.consul.on_a_server(api.api_hosts(), api, answers)).await
            && let Ok(token) = self.mint(&server, method).await
        {
            self.store(LOGIN_FILE, token.expose());
            self.login.replace(Some(token.clone()));
            self.use_login(method, token);
        }
    }

    async fn await_revocation(&self) {
        loop {
            self.consul.auth_failures().token.notified().await;
            let login = self.login.borrow().clone();
            if let Some(token) = login
                && self.consul.token_grants(&token).await == Ok(None)
            {
                return;
            }
            sleep(secs(2)).await;
        }
    }

    /// Roles are bound at login, so a binding rule that is made later does nothing for the token that we have.
    /// While a permission is missing, logs in again now and then, and keeps whichever token has more.
    async fn widen_login(&self, method: &str) -> Infallible {
        let mut backoff = Backoff::new(secs(2), secs(60));
        loop {
            self.consul.auth_failures().permission.notified().await;
            let old = self.login.borrow().clone();
            if let Some(old) = old
                && let Ok(Some(had)) = self.consul.token_grants(&old).await
                && let Ok(new) = self.mint(self.consul, method).await
            {
                let grants = self.consul.token_grants(&new).await;
                let is_wider = grants.is_ok_and(|has| has.is_some_and(|has| !has.is_subset(&had)));
                if is_wider {
                    self.adopt(method, new.clone()).await;
                }
                if let Err(error) = self.consul.log_out(if is_wider { &old } else { &new }).await {
                    warn!("a token of ours is left behind: {error}");
                }
            }
            sleep(backoff.next_pause()).await;
        }
    }

    /// Logs in again at about half of the token's life. The old token is left to expire, since services carry it
    /// until they have been registered again.
    async fn renew_login(&self, method: &str) -> Infallible {
        let mut backoff = Backoff::new(secs(1), secs(60));
        loop {
            let Some(token) = self.login.borrow().clone() else { return std::future::pending().await };
            let (made, expires) = match self.consul.token_life(&token).await {
                Ok(Some(life)) => life,
                Ok(None) => return std::future::pending().await,
                Err(_) => {
                    sleep(backoff.next_pause()).await;
                    continue;
                }
            };
            let life = expires.duration_since(made).unsigned_abs();
            let age = Timestamp::now().duration_since(made).try_into().unwrap_or_default();
            sleep(jitter(life / 2, &mut fastrand::Rng::new()).saturating_sub(age)).await;
            while !self.log_in(method, &mut backoff, Instant::now()).await {}
            // A clock that is far off must not make us log in without end.
            sleep(life / 4).await;
        }
    }

    /// One try, and the pause after it if it failed.
    async fn log_in(&self, method: &str, backoff: &mut Backoff, began: Instant) -> bool {
        let mut new_roots = self.conditions();
        if let Err(error) = self.consul.ping().await {
            // That is `AgentDown`, and no reason to be slow once it answers or can be trusted.
            let _ = timeout(
                millis(if error.fault == Some(ConnectionFault::ClosedPort) { 100 } else { 1000 }),
                new_roots.changed(),
            )
            .await;
            return false;
        }
        let cause = match self.mint(self.consul, method).await {
            Ok(token) => {
                self.adopt(method, token).await;
                return true;
            }
            Err(cause) => cause,
        };
        self.report(Reason::LoginFailed, Some(format!("cannot log in through {method}: {}", cause.detail)));
        // An agent that has just started has no servers for a moment.
        let starting = cause.kind == ErrorKind::NoServers && began.elapsed() < secs(10);
        sleep(if starting { millis(250) } else { backoff.next_pause() }).await;
        false
    }

    async fn mint(&self, consul: &Consul, method: &str) -> Result<Token, ConsulError> {
        let pod = self.config.own_pod().map(|pod| ("pod".to_owned(), pod.to_string()));
        let meta: Meta = pod.into_iter().chain([("component".into(), "consul-tender".into())]).collect();
        // The kubelet rotates this file.
        let bearer = read_token(&self.config.login_token_file)
            .and_then(|token| token.ok_or("--login-token-file is empty".into()))
            .map_err(|cause| ConsulError::new(ErrorKind::Refused, LOG_IN, &cause))?;
        consul.log_in(method, &bearer, &meta).await
    }

    async fn adopt(&self, method: &str, token: Token) {
        self.store(LOGIN_FILE, token.expose());
        self.login.replace(Some(token.clone()));
        self.consul.await_replication(&token).await;
        self.use_login(method, token);
    }

    fn use_login(&self, method: &str, token: Token) {
        info!("logged in through auth method {method}");
        self.consul.use_login(Some(token));
        self.announce();
        self.report(Reason::LoginFailed, None);
    }

    /// With a dead token the agent goes on answering, and only its log says that it no longer syncs.
    async fn watch_agent_token(&self) -> Infallible {
        let Some(path) = &self.config.agent_token_file else { return std::future::pending().await };
        let mut backoff = Backoff::new(secs(1), AGENT_TOKEN_EVERY);
        loop {
            let verdict = match read_token(path) {
                Ok(Some(token)) => self.consul.token_grants(&token).await.ok().map(|grants| {
                    grants
                        .is_none()
                        .then(|| format!("Consul does not know the agent's own token, in {}", path.display()))
                }),
                Ok(None) => Some(Some(format!("{} is empty", path.display()))),
                Err(cause) => Some(Some(cause)),
            };
            let pause = match verdict {
                Some(None) => jitter(AGENT_TOKEN_EVERY, &mut fastrand::Rng::new()),
                _ => backoff.next_pause(),
            };
            if let Some(problem) = verdict {
                self.report(Reason::AgentTokenDead, problem);
            }
            // Whatever revoked our token may have taken the agent's too.
            let _ = timeout(pause, self.conditions().changed()).await;
            sleep(secs(1)).await;
        }
    }

    /// Last of all, when the pod ends: what we registered cannot be synced after this.
    pub async fn log_out(&self) {
        let Some(token) = self.login.borrow().clone() else { return };
        let api = &self.config.server_api;
        // After a leave there is no agent to ask.
        let logged_out = match self.consul.log_out(&token).await {
            Err(_) if !api.api_hosts().is_empty() => {
                self.consul
                    .on_a_server(api.api_hosts(), api, async |server| server.log_out(&token).await)
                    .await
            }
            result => result.map_err(|error| error.to_string()),
        };
        match logged_out {
            Ok(()) => {
                self.stored(LOGIN_FILE).map(std::fs::remove_file);
                info!("logged out");
            }
            Err(cause) => warn!("our token is left behind: {cause}"),
        }
    }

    fn report(&self, reason: Reason, problem: Option<String>) {
        self.conditions.send_if_modified(|conditions| {
            let earlier = conditions.extract_if(.., |condition| condition.reason == reason).next();
            let hint = match reason {
                Reason::ConsulError => {
                    "Check --consul-servers, their HTTPS port, and that CONSUL_CACERT is their CA."
                }
                _ => reason.hint(),
            };
            let current =
                problem.map(|message| Condition::new(reason, message).about("credentials").next(hint));
            conditions.extend(current.clone());
            current != earlier
        });
    }

    /// Has the reconciler try again at once, with the new token or roots.
    fn announce(&self) {
        self.conditions.send_modify(|_| ());
    }

    fn stored(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        Some(self.config.pod.state_dir.as_ref()?.join(name))
    }

    fn store(&self, name: &str, content: &str) {
        if let Some(path) = self.stored(name)
            && let Err(error) = files::replace(&path, content.as_bytes(), files::PRIVATE)
        {
            warn!("cannot write {}, so a restart will not find it: {error}", path.display());
        }
    }
}
