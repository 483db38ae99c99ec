//! Consul's own environment variables, with the meaning that they have for its CLI.

use std::path::{Path, PathBuf};

use clap::ArgAction;
use reqwest::Url;

use crate::model::consul::Token;
use crate::util::setting::BadSetting;
use crate::util::text::quoted;
use crate::util::{files, parse};

const MAX_TOKEN_FILE: u64 = 16 << 10;

#[derive(Clone)]
pub struct Settings {
    pub url: Url,
    pub socket: Option<PathBuf>,
    pub token: Option<Token>,
    pub token_file: Option<PathBuf>,
    pub basic_auth: Option<(String, String)>,
    pub verify: bool,
    /// Trust the system's CAs although another is given.
    pub system_roots: bool,
    pub ca_file: Option<PathBuf>,
    pub ca_directory: Option<PathBuf>,
    pub client_cert_and_key: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<String>,
}

impl Settings {
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, BadSetting> {
        let boolean = |name, default| {
            variable(name)
                .map_or(Ok(default), |text| parse::boolean(&text).map_err(|e| BadSetting::new(name, e)))
        };
        let path = |name| variable(name).map(PathBuf::from);
        for name in ["CONSUL_NAMESPACE", "CONSUL_PARTITION"] {
            if variable(name).is_some_and(|value| value != "default") {
                return Err(BadSetting::new(
                    name,
                    "Consul Enterprise namespaces and partitions are not supported",
                ));
            }
        }
        let client_cert_and_key = match (path("CONSUL_CLIENT_CERT"), path("CONSUL_CLIENT_KEY")) {
            (Some(_), None) => {
                return Err(BadSetting::new("CONSUL_CLIENT_KEY", "is needed with the certificate"));
            }
            (None, Some(_)) => return Err(BadSetting::new("CONSUL_CLIENT_CERT", "is needed with the key")),
            (cert, key) => cert.zip(key),
        };
        let address = variable("CONSUL_HTTP_ADDR").unwrap_or_else(|| "127.0.0.1:8500".into());
        let socket = address.strip_prefix("unix://").map(PathBuf::from);
        let address = if socket.is_some() { "localhost" } else { &address };
        Ok(Self {
            url: agent_url(address, boolean("CONSUL_HTTP_SSL", false)?)
                .map_err(|cause| BadSetting::new("CONSUL_HTTP_ADDR", cause))?,
            socket,
            token: variable("CONSUL_HTTP_TOKEN")
                .map(|text| {
                    Token::new(&text).ok_or_else(|| BadSetting::new("CONSUL_HTTP_TOKEN", "is not a token"))
                })
                .transpose()?,
            token_file: path("CONSUL_HTTP_TOKEN_FILE"),
            basic_auth: variable("CONSUL_HTTP_AUTH").map(|text| {
                let (user, password) = text.split_once(':').unwrap_or((&text, ""));
                (user.into(), password.into())
            }),
            verify: boolean("CONSUL_HTTP_SSL_VERIFY", true)?,
            system_roots: false,
            ca_file: path("CONSUL_CACERT"),
            ca_directory: path("CONSUL_CAPATH"),
            client_cert_and_key,
            server_name: variable("CONSUL_TLS_SERVER_NAME"),
        })
    }

    /// The same trust and client certificate, for a server. It gets no token unless a call names one.
    pub fn for_server(&self, host: &str, api: &ServerApi) -> Result<Self, BadSetting> {
        let tls = self.uses_tls() || self.ca_file.is_some() || self.ca_directory.is_some();
        let port = if tls { api.consul_servers_https_port } else { api.consul_servers_http_port };
        let url = agent_url(&format!("{host}:{port}"), tls)
            .map_err(|cause| BadSetting::new("--consul-servers", cause))?;
        let server_name = api.consul_servers_tls_name.clone();
        Ok(Self {
            url,
            server_name,
            system_roots: api.consul_servers_system_roots,
            socket: None,
            token: None,
            token_file: None,
            basic_auth: None,
            ..self.clone()
        })
    }

    /// As in Consul's client, a token file that is not empty wins over the variable.
    pub fn given_token(&self) -> Result<Option<Token>, BadSetting> {
        let from_file = self.token_file.as_deref().map_or(Ok(None), read_token);
        Ok(from_file
            .map_err(|cause| BadSetting::new("CONSUL_HTTP_TOKEN_FILE", cause))?
            .or(self.token.clone()))
    }

    pub fn uses_tls(&self) -> bool {
        self.url.scheme() == "https"
    }
}

/// `None` if the file is empty.
pub fn read_token(path: &Path) -> Result<Option<Token>, String> {
    let content =
        files::read(path, MAX_TOKEN_FILE).map_err(|e| format!("cannot read {}: {e}", path.display()))?;
    match String::from_utf8_lossy(&content).trim_start_matches('\u{feff}').trim() {
        "" => Ok(None),
        text => Token::new(text).map(Some).ok_or_else(|| format!("{} holds no token", path.display())),
    }
}

fn agent_url(address: &str, tls: bool) -> Result<Url, String> {
    if address.contains('@') {
        return Err("must hold no credentials; use CONSUL_HTTP_AUTH".into());
    }
    let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
    let scheme = match scheme.to_ascii_lowercase().as_str() {
        // As in Consul's client, "http://" does not undo CONSUL_HTTP_SSL.
        "http" if !tls => "http",
        "http" | "https" => "https",
        _ => return Err(format!("the scheme {} is not http, https or unix", quoted(scheme))),
    };
    let host = if rest.starts_with(':') && !rest.starts_with("::") { "127.0.0.1" } else { "" };
    Url::parse(&format!("{scheme}://{host}{rest}"))
        .ok()
        .filter(|url| url.query().is_none() && url.fragment().is_none() && !rest.contains('$'))
        .ok_or_else(|| format!("{} is not HOST:PORT (an IPv6 address goes in brackets)", quoted(address)))
}

// How to call a server directly. Not a doc comment, which clap would show as the command's help.
#[derive(Debug, clap::Args)]
pub struct ServerApi {
    /// Host names of the Consul servers, to join again when all have changed address, and to call their API
    #[arg(long, env = "TENDER_CONSUL_SERVERS", value_name = "HOST,...", value_parser = parse::hosts)]
    pub consul_servers: Vec<parse::List<String>>,

    /// Where the servers' API is, if not on those hosts, such as behind a load balancer
    #[arg(long, env = "TENDER_CONSUL_SERVERS_API", value_name = "HOST,...", value_parser = parse::hosts)]
    consul_servers_api: Vec<parse::List<String>>,

    /// Verify the servers' API with the system's CAs too
    #[arg(long, env = "TENDER_CONSUL_SERVERS_SYSTEM_ROOTS", value_name = "BOOL", value_parser = parse::boolean)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    pub consul_servers_system_roots: bool,

    /// The servers' HTTPS port, for auto-encrypt's roots and for logging out
    #[arg(long, env = "TENDER_CONSUL_SERVERS_HTTPS_PORT", value_name = "PORT", value_parser = parse::port)]
    #[arg(default_value = "8501")]
    pub consul_servers_https_port: u16,

    /// The servers' HTTP port, for logging out where there is no TLS
    #[arg(long, env = "TENDER_CONSUL_SERVERS_HTTP_PORT", value_name = "PORT", value_parser = parse::port)]
    #[arg(default_value = "8500")]
    pub consul_servers_http_port: u16,

    /// The name in the servers' certificates, such as server.dc1.consul [default: the host name]
    #[arg(long, env = "TENDER_CONSUL_SERVERS_TLS_NAME", value_name = "NAME", value_parser = parse::name)]
    pub consul_servers_tls_name: Option<String>,
}

impl ServerApi {
    pub fn api_hosts(&self) -> Vec<String> {
        let given =
            if self.consul_servers_api.is_empty() { &self.consul_servers } else { &self.consul_servers_api };
        parse::all(given).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Settings, BadSetting> {
        Settings::read(|name| pairs.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn addresses_with_and_without_a_scheme() {
        for (address, ssl, url) in [
            ("127.0.0.2:8500", "0", "http://127.0.0.2:8500/"),
            ("HTTP://localhost:8500/", "false", "http://localhost:8500/"),
            (":8500", "false", "http://127.0.0.1:8500/"),
            ("[::1]:8501", "True", "https://[::1]:8501/"),
            ("https://localhost:8501", "false", "https://localhost:8501/"),
        ] {
            assert_eq!(
                read(&[("CONSUL_HTTP_ADDR", address), ("CONSUL_HTTP_SSL", ssl)]).unwrap().url.as_str(),
                url
            );
        }
    }

    #[test]
    fn an_unusable_setting_is_named_and_a_password_is_not() {
        for (name, value) in [
            ("CONSUL_HTTP_ADDR", "ftp://localhost"),
            ("CONSUL_HTTP_ADDR", "::1:8500"),
            ("CONSUL_HTTP_ADDR", "$(HOST_IP):8500"),
            ("CONSUL_HTTP_ADDR", "http://me:hunter2@localhost"),
            ("CONSUL_HTTP_SSL", "maybe"),
            ("CONSUL_NAMESPACE", "team"),
        ] {
            let error = read(&[(name, value)]).err().unwrap().to_string();
            assert!(error.starts_with(name) && !error.contains("hunter2"), "{error}");
        }
    }
}
