//! One HTTP exchange with Consul: token, deadline, and the sorting of errors.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use reqwest::{Client, Method, RequestBuilder, Url};
use serde::Serialize;
use tokio::sync::Notify;

use super::reply::{Incoming, Reply};
use super::settings::Settings;
use super::tls::{self, Material};
use super::verifier::Expiry;
use crate::model::consul::{
    ConnectionFault, ConsulError, ErrorKind, Phrase, Purpose, Result, Token, is_addressable,
};
use crate::util::clock::secs;
use crate::util::setting::BadSetting;

/// A connection that is kept open would show the first certificate for ever.
const NEW_HANDSHAKE_EVERY: Duration = secs(600);
/// Without a leader the agent answers only after 7 to 14 s.
const DEADLINE: Duration = secs(20);

#[derive(Clone)]
pub struct Call {
    pub purpose: Purpose,
    method: Method,
    path: Vec<String>,
    query: Vec<(&'static str, String)>,
    body: Option<Vec<u8>>,
    deadline: Duration,
    repeatable: bool,
    /// In place of our own; the inner `None` sends no token.
    token: Option<Option<Token>>,
    /// A secret in the body, which an error might repeat.
    hidden: Option<Token>,
}

impl Call {
    pub fn new(purpose: Purpose, method: Method, path: &str) -> Self {
        let repeatable = method == Method::GET;
        let path = path.split('/').map(str::to_owned).collect();
        Self {
            purpose,
            method,
            path,
            query: Vec::new(),
            body: None,
            deadline: DEADLINE,
            repeatable,
            token: None,
            hidden: None,
        }
    }

    pub fn get(purpose: Purpose, path: &str) -> Self {
        Self::new(purpose, Method::GET, path)
    }

    pub fn put(purpose: Purpose, path: &str) -> Self {
        Self::new(purpose, Method::PUT, path)
    }

    /// Adds one path segment, escaped.
    pub fn of(mut self, name: &str) -> Self {
        self.path.push(name.into());
        self
    }

    pub fn query(mut self, key: &'static str, value: impl ToString) -> Self {
        self.query.push((key, value.to_string()));
        self
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).ok(), ..self }
    }

    pub fn token(self, token: Option<&Token>) -> Self {
        Self { token: Some(token.cloned()), ..self }
    }

    pub fn hiding(self, secret: &Token) -> Self {
        Self { hidden: Some(secret.clone()), ..self }
    }

    /// For a write that does the same if it arrives twice.
    pub fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }
}

/// Raised by any call that fails in that way.
#[derive(Default)]
pub struct AuthFailures {
    /// The agent's certificate is not from a CA that we trust.
    pub issuer: Notify,
    /// Consul does not know our token.
    pub token: Notify,
    /// Our token lacks a permission.
    pub permission: Notify,
}

struct Connection {
    client: Client,
    url: Url,
    material: Material,
    made_at: Instant,
}

impl Connection {
    fn new(settings: &Settings, material: Material, expiry: &Expiry) -> Result<Self, BadSetting> {
        let (client, url) = tls::client(settings, &material, expiry.clone())?;
        Ok(Self { client, url, material, made_at: Instant::now() })
    }
}

pub struct Transport {
    pub settings: Settings,
    pub expiry: Expiry,
    pub auth_failures: AuthFailures,
    connection: RefCell<Connection>,
    given_token: RefCell<Option<Token>>,
    /// With a login, that token is the only one used, and the inner `None` means that there is none yet.
    pub login: RefCell<Option<Option<Token>>>,
    /// For a command that someone waits for: the longest that a call may take, and when all must have ended.
    pub patience: Option<(Duration, Instant)>,
}

impl Transport {
    pub fn new(settings: Settings) -> Result<Self, BadSetting> {
        let expiry = Expiry::default();
        let connection = Connection::new(&settings, Material::read(&settings)?, &expiry)?.into();
        let given_token = settings.given_token()?.into();
        Ok(Self {
            settings,
            expiry,
            auth_failures: AuthFailures::default(),
            connection,
            given_token,
            login: RefCell::default(),
            patience: None,
        })
    }

    pub fn token(&self) -> Option<Token> {
        self.login.borrow().clone().unwrap_or_else(|| self.given_token.borrow().clone())
    }

    /// Picks up rotated files. What cannot be read keeps its last value.
    pub fn reload(&self) -> Result<(), BadSetting> {
        let token = self.settings.given_token().map(|token| drop(self.given_token.replace(token)));
        let mut material = Material::read(&self.settings)?;
        material.more_roots.clone_from(&self.connection.borrow().material.more_roots);
        self.connect_with(material)?;
        token
    }

    /// Replaces the fetched roots. Returns whether they are new.
    pub fn trust_also(&self, more_roots: Vec<u8>) -> bool {
        let mut material = self.connection.borrow().material.clone();
        std::mem::replace(&mut material.more_roots, more_roots) != material.more_roots
            && self.connect_with(material).is_ok()
    }

    fn connect_with(&self, material: Material) -> Result<(), BadSetting> {
        let mut connection = self.connection.borrow_mut();
        if material != connection.material
            || self.settings.uses_tls() && connection.made_at.elapsed() > NEW_HANDSHAKE_EVERY
        {
            *connection = Connection::new(&self.settings, material, &self.expiry)?;
        }
        Ok(())
    }

    pub async fn send(&self, call: Call) -> Result<Reply> {
        self.exchange(&call, Incoming::whole).await
    }

    /// Tries twice where that is safe, so that work goes on even when every other reply fails.
    pub async fn exchange<T>(
        &self,
        call: &Call,
        mut read: impl AsyncFnMut(Incoming) -> Result<T>,
    ) -> Result<T> {
        let mut attempt = async || read(self.open(call).await?).await;
        match attempt().await {
            Err(ConsulError {
                kind: ErrorKind::Unreachable | ErrorKind::Dropped | ErrorKind::Failed,
                ..
            }) if call.repeatable => attempt().await,
            result => result,
        }
    }

    /// One try, as far as the head of a reply that is no error.
    pub async fn open(&self, call: &Call) -> Result<Incoming> {
        if !call.path.iter().all(|segment| is_addressable(segment)) {
            return Err(ConsulError::new(ErrorKind::Refused, call.purpose, "no URL can name this ID"));
        }
        if call.path.iter().any(|segment| segment.contains('%')) && self.decodes_paths_twice(call).await? {
            let path = call.path.iter().map(|segment| segment.replace('%', "%25")).collect();
            return self.transmit(&Call { path, ..call.clone() }).await;
        }
        self.transmit(call).await
    }

    /// Consul 1.12.0 does, and so takes `web-%61` for `web-a`. Such an agent cannot read a lone `%`.
    async fn decodes_paths_twice(&self, call: &Call) -> Result<bool> {
        let probe = Call { token: call.token.clone(), ..Call::get(call.purpose, "v1/agent/service").of("%") };
        match self.transmit(&probe).await {
            Err(failure) if failure.says(Phrase::BadEscape) => Ok(true),
            Err(failure) if failure.kind != ErrorKind::NotFound => Err(failure),
            _ => Ok(false),
        }
    }

    async fn transmit(&self, call: &Call) -> Result<Incoming> {
        let token = call.token.clone().unwrap_or_else(|| self.token());
        let if_broken = if call.method == Method::GET { ErrorKind::Unreachable } else { ErrorKind::Dropped };
        let request = self.request(call, token.as_ref());
        let left = |(each, end): (Duration, Instant)| each.min(end.saturating_duration_since(Instant::now()));
        let deadline = self.patience.map_or(call.deadline, left).min(call.deadline);
        let incoming =
            Incoming::of(request, call.purpose, deadline, if_broken).await.inspect_err(|failure| {
                if failure.fault == Some(ConnectionFault::UnknownIssuer) {
                    self.auth_failures.issuer.notify_one();
                }
            })?;
        let status = incoming.status;
        if (200..300).contains(&status) {
            return Ok(incoming);
        }
        let mut text = String::from_utf8_lossy(&incoming.whole().await?.body).into_owned();
        for secret in token.iter().chain(&call.hidden) {
            text = text.replace(secret.expose(), "<token>");
        }
        let failure = ConsulError::new(
            ErrorKind::of_reply(status, &text),
            call.purpose,
            &format!("HTTP {status}: {text}"),
        );
        if failure.kind == ErrorKind::Forbidden && call.token.is_none() {
            if failure.is_unknown_token() {
                &self.auth_failures.token
            } else {
                &self.auth_failures.permission
            }
            .notify_one();
        }
        Err(failure)
    }

    fn request(&self, call: &Call, token: Option<&Token>) -> RequestBuilder {
        let connection = self.connection.borrow();
        let mut url = connection.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(&call.path);
        }
        let mut request = connection.client.request(call.method.clone(), url).query(&call.query);
        if let Some(token) = token {
            request = request.header("X-Consul-Token", token.expose());
        }
        if let Some((user, password)) = &self.settings.basic_auth {
            request = request.basic_auth(user, Some(password));
        }
        match &call.body {
            Some(body) => request.header("Content-Type", "application/json").body(body.clone()),
            None => request,
        }
    }
}
