//! One HTTP exchange with Consul: token, deadline, size limit, and the sorting of errors.

use std::cell::RefCell;
use std::time::Duration;

use reqwest::header::HeaderValue;
use reqwest::{Client, Method, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fault::{Fault, FaultKind, Purpose};
use super::settings::Settings;
use super::tls::{self, Material};
use crate::clock::secs;
use crate::config::BadSetting;
use crate::files;
use crate::text::{json_fault, root_cause};

const LARGEST_REPLY: usize = 16 << 20;
const LARGEST_TOKEN_FILE: u64 = 16 << 10;
/// Without a leader the agent answers only after 7 to 14 s.
const DEADLINE: Duration = secs(20);

pub struct Call {
    purpose: Purpose,
    method: Method,
    path: Vec<String>,
    query: Vec<(&'static str, String)>,
    body: Option<Vec<u8>>,
    deadline: Duration,
}

impl Call {
    pub fn new(purpose: Purpose, method: Method, path: &str) -> Self {
        let path = path.split('/').map(str::to_owned).collect();
        Self { purpose, method, path, query: Vec::new(), body: None, deadline: DEADLINE }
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

    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }
}

pub struct Reply {
    purpose: Purpose,
    pub body: Vec<u8>,
    pub index: u64,
    /// Consul 1.11 and later say when ACLs hid part of a result. Its absence proves nothing.
    pub filtered: bool,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_slice(&self.body)
            .map_err(|e| Fault::new(FaultKind::Failed, self.purpose, &json_fault(&e)))
    }
}

struct Connection {
    client: Client,
    url: Url,
    material: Material,
}

pub struct Transport {
    settings: Settings,
    connection: RefCell<Connection>,
    token: RefCell<Option<HeaderValue>>,
}

impl Transport {
    pub fn new(settings: Settings) -> Result<Self, BadSetting> {
        let material = Material::read(&settings)?;
        let (client, url) = tls::client(&settings, &material)?;
        let token = RefCell::new(read_token(&settings)?);
        Ok(Self { connection: RefCell::new(Connection { client, url, material }), token, settings })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Picks up rotated files. What cannot be read keeps its last value.
    pub fn reload(&self) -> Result<(), BadSetting> {
        let token = read_token(&self.settings).map(|token| drop(self.token.replace(token)));
        let material = Material::read(&self.settings)?;
        if material != self.connection.borrow().material {
            let (client, url) = tls::client(&self.settings, &material)?;
            self.connection.replace(Connection { client, url, material });
        }
        token
    }

    /// A read is tried twice, so that one dropped connection or stray error does not cost a pass.
    pub async fn send(&self, call: Call) -> Result<Reply, Fault> {
        match self.send_once(&call).await {
            Err(Fault { kind: FaultKind::Unreachable | FaultKind::Failed, .. })
                if call.method == Method::GET =>
            {
                self.send_once(&call).await
            }
            result => result,
        }
    }

    pub async fn send_once(&self, call: &Call) -> Result<Reply, Fault> {
        let fault = |kind, detail: &str| Fault::new(kind, call.purpose, detail);
        let broken = |error: reqwest::Error| match error.is_timeout() && !error.is_connect() {
            true => fault(FaultKind::TimedOut, &format!("no answer in {:?}", call.deadline)),
            false => fault(FaultKind::Unreachable, &root_cause(&error.without_url())),
        };
        let too_large =
            || fault(FaultKind::Refused, &format!("the reply is over {} MiB", LARGEST_REPLY >> 20));

        let mut response = self.request(call).send().await.map_err(broken)?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let index = header("x-consul-index").and_then(|index| index.parse().ok()).unwrap_or(0);
        let filtered = header("x-consul-results-filtered-by-acls") == Some("true");
        if response.content_length().is_some_and(|length| length > LARGEST_REPLY as u64) {
            return Err(too_large());
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            if body.len() + chunk.len() > LARGEST_REPLY {
                return Err(too_large());
            }
            body.extend_from_slice(&chunk);
        }
        let status = response.status().as_u16();
        if response.status().is_success() {
            return Ok(Reply { purpose: call.purpose, body, index, filtered });
        }
        let mut text = String::from_utf8_lossy(&body).into_owned();
        if let Some(token) = self.token.borrow().as_ref().and_then(|token| token.to_str().ok()) {
            text = text.replace(token, "<token>");
        }
        Err(fault(FaultKind::of_reply(status, &text), &format!("HTTP {status}: {text}")))
    }

    fn request(&self, call: &Call) -> reqwest::RequestBuilder {
        let connection = self.connection.borrow();
        let mut url = connection.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(&call.path);
        }
        let mut request =
            connection.client.request(call.method.clone(), url).timeout(call.deadline).query(&call.query);
        if let Some(token) = self.token.borrow().clone() {
            request = request.header("X-Consul-Token", token);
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

/// As in Consul's client, a token file that is not empty wins over the variable.
fn read_token(settings: &Settings) -> Result<Option<HeaderValue>, BadSetting> {
    const FILE: &str = "CONSUL_HTTP_TOKEN_FILE";
    let mut token = settings.token.clone().map(|token| ("CONSUL_HTTP_TOKEN", token));
    if let Some(path) = &settings.token_file {
        let content =
            files::read(path, LARGEST_TOKEN_FILE).map_err(|error| tls::unreadable(FILE, path, &error))?;
        match String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').trim() {
            "" => {}
            text => token = Some((FILE, text.into())),
        }
    }
    token
        .map(|(setting, text)| secret_header(&text).ok_or_else(|| BadSetting::new(setting, "is not a token")))
        .transpose()
}

fn secret_header(token: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::from_str(token).ok().filter(|header| header.to_str().is_ok())?;
    header.set_sensitive(true);
    Some(header)
}
