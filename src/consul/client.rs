//! The client itself: its token, its trust, and the way from the agent to a server.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::reply::{Incoming, Reply};
use super::settings::{ServerApi, Settings};
use super::transport::{AuthFailures, Call, Transport};
use crate::model::consul::{ErrorKind, Result, Tls, Token};
use crate::util::json::Item;
use crate::util::setting::{BadSetting, variable};

pub struct Consul {
    pub transport: Transport,
}

impl Consul {
    /// Makes no network call.
    pub fn from_environment() -> Result<Self, BadSetting> {
        Ok(Self { transport: Transport::new(Settings::read(variable)?)? })
    }

    /// No call takes longer than `each`, and none goes on after `end`.
    pub fn impatient(mut self, each: Duration, end: Instant) -> Self {
        self.transport.patience = Some((each, end));
        self
    }

    pub async fn read<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        self.transport.send(call).await?.json()
    }

    /// Folds the items of a list into what `start` gives, as they arrive.
    pub(super) async fn fold<T>(
        &self,
        call: Call,
        field: Option<&str>,
        start: impl Fn() -> T,
        add: impl Fn(&mut T, Item) -> Result<(), String>,
    ) -> Result<(T, Reply)> {
        let read = async |incoming: Incoming| {
            let mut all = start();
            let reply = incoming.split(field, &mut |item| add(&mut all, item)).await?;
            Ok((all, reply))
        };
        self.transport.exchange(&call, read).await
    }

    pub async fn write(&self, call: Call) -> Result<()> {
        self.transport.send(call).await.map(drop)
    }

    /// Newer agents answer 404 for what is already gone.
    pub async fn write_if_found(&self, call: Call) -> Result<()> {
        self.write(call)
            .await
            .or_else(|error| if error.kind == ErrorKind::NotFound { Ok(()) } else { Err(error) })
    }

    /// Reads the token and certificate files again.
    pub fn reload(&self) -> Result<(), BadSetting> {
        self.transport.reload()
    }

    /// A client for one server, for what the agent cannot do: name its own CA, or serve once it is gone.
    fn server(&self, host: &str, api: &ServerApi) -> Result<Self, BadSetting> {
        self.with(self.transport.settings.for_server(host, api)?)
    }

    fn with(&self, settings: Settings) -> Result<Self, BadSetting> {
        let mut transport = Transport::new(settings)?;
        transport.patience = self.transport.patience;
        Ok(Self { transport })
    }

    /// Tries each of `hosts`, from a random one on.
    pub async fn on_a_server<T>(
        &self,
        mut hosts: Vec<String>,
        api: &ServerApi,
        call: impl AsyncFn(Self) -> Result<T>,
    ) -> Result<T, String> {
        fastrand::shuffle(&mut hosts);
        let mut failure = "no server is known".to_owned();
        for host in hosts {
            let server = self.server(&host, api).map_err(|bad| bad.to_string())?;
            let address = server.address().to_owned();
            match call(server).await {
                Ok(answer) => return Ok(answer),
                Err(error) => failure = format!("{error} (from {address})"),
            }
        }
        Err(failure)
    }

    /// With auto-encrypt the Connect CA signs the agent's certificate, and only a server can name its roots.
    /// Where no host is given, the agent says where the servers are. It need not be verified for that: they are.
    pub async fn fetch_connect_roots(&self, api: &ServerApi) -> Result<String, String> {
        let mut hosts = api.api_hosts();
        if hosts.is_empty() {
            let settings = Settings { verify: false, ..self.transport.settings.clone() };
            let agent = self.with(settings).map_err(|bad| bad.to_string())?;
            hosts = agent.server_addresses().await.map_err(|error| error.to_string())?;
        }
        self.on_a_server(hosts, api, async |server| server.connect_roots().await).await
    }

    /// Any one server, with the token that is in use.
    pub fn server_as_us(&self, api: &ServerApi) -> Option<Self> {
        let server = self.server(&fastrand::choice(api.api_hosts())?, api).ok();
        server.inspect(|server| server.use_login(self.transport.token()))
    }

    pub fn auth_failures(&self) -> &AuthFailures {
        &self.transport.auth_failures
    }

    pub fn trust_also(&self, roots: Vec<u8>) -> bool {
        self.transport.trust_also(roots)
    }

    pub fn use_login(&self, token: Option<Token>) {
        self.transport.login.replace(Some(token));
    }

    pub fn awaits_login(&self) -> bool {
        *self.transport.login.borrow() == Some(None)
    }

    pub fn token(&self) -> Option<Token> {
        self.transport.token()
    }

    pub fn token_fingerprint(&self) -> Option<uuid::Uuid> {
        self.transport.token().map(|token| token.fingerprint())
    }

    pub fn tls(&self) -> Tls {
        match &self.transport.settings {
            settings if !settings.uses_tls() => Tls::Off,
            settings if settings.verify => Tls::Verified,
            _ => Tls::Unverified,
        }
    }

    /// The earliest expiry in the agent's chain, in seconds since 1970.
    pub fn certificate_expiry(&self) -> Option<i64> {
        self.transport.expiry.load(Ordering::Relaxed).try_into().ok().filter(|seconds| *seconds > 0)
    }

    pub fn address(&self) -> String {
        let settings = &self.transport.settings;
        match &settings.socket {
            Some(socket) => format!("unix://{}", socket.display()),
            None => settings.url.as_str().trim_end_matches('/').into(),
        }
    }
}
