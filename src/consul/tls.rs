//! Builds the HTTP client from certificate files that may be rotated.

use std::path::Path;
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Url, redirect};
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::settings::Settings;
use super::verifier::{Expiry, Verifier};
use crate::util::clock::secs;
use crate::util::files;
use crate::util::setting::BadSetting;
use crate::util::text::root_cause;

const MAX_PEM: u64 = 1 << 20;

/// The PEM text that a client was built from, to notice a change.
#[derive(Clone, Default, PartialEq)]
pub struct Material {
    roots: Vec<u8>,
    identity: Vec<u8>,
    /// Fetched, and trusted as well as `roots`.
    pub more_roots: Vec<u8>,
}

impl Material {
    pub fn read(settings: &Settings) -> Result<Self, BadSetting> {
        let mut material = Self::default();
        if !settings.uses_tls() {
            return Ok(material);
        }
        // As in Consul's client, the file wins over the directory.
        if let Some(file) = &settings.ca_file {
            material.roots = read_roots("CONSUL_CACERT", [file])?;
        } else if let Some(directory) = &settings.ca_directory {
            let entries =
                directory.read_dir().map_err(|error| unreadable("CONSUL_CAPATH", directory, &error))?;
            let mut paths: Vec<_> =
                entries.flatten().map(|e| e.path()).filter(|path| path.is_file()).collect();
            paths.sort();
            material.roots = read_roots("CONSUL_CAPATH", paths)?;
        }
        if let Some((cert, key)) = &settings.client_cert_and_key {
            material.identity =
                [read_pem("CONSUL_CLIENT_CERT", cert)?, read_pem("CONSUL_CLIENT_KEY", key)?].concat();
        }
        Ok(material)
    }
}

fn read_roots(
    setting: &'static str,
    paths: impl IntoIterator<Item: AsRef<Path>>,
) -> Result<Vec<u8>, BadSetting> {
    let parts: Vec<_> =
        paths.into_iter().map(|path| read_pem(setting, path.as_ref())).collect::<Result<_, _>>()?;
    let pem = parts.concat();
    if certificates(&pem).is_empty() {
        Err(BadSetting::new(setting, "holds no PEM certificate"))
    } else {
        Ok(pem)
    }
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

fn read_pem(setting: &'static str, path: &Path) -> Result<Vec<u8>, BadSetting> {
    let pem = files::read(path, MAX_PEM).map_err(|error| unreadable(setting, path, &error))?;
    Ok([pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem), b"\n"].concat())
}

fn unreadable(setting: &'static str, path: &Path, error: &std::io::Error) -> BadSetting {
    BadSetting::new(setting, format!("cannot read {}: {error}", path.display()))
}

fn rustls_config(
    settings: &Settings,
    material: &Material,
    expiry: Expiry,
) -> Result<ClientConfig, BadSetting> {
    let mut roots = certificates(&material.roots);
    if (roots.is_empty() || settings.system_roots) && settings.uses_tls() && settings.verify {
        roots.extend(rustls_native_certs::load_native_certs().certs);
    }
    roots.extend(certificates(&material.more_roots));
    let bad_identity = |cause: String| BadSetting::new("CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY", cause);
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| BadSetting::new("TLS", error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(settings.verify, roots, expiry)));
    let mut config = if material.identity.is_empty() {
        builder.with_no_client_auth()
    } else {
        let key = PrivateKeyDer::from_pem_slice(&material.identity)
            .map_err(|_| bad_identity("hold no PEM key".into()))?;
        builder
            .with_client_auth_cert(certificates(&material.identity), key)
            .map_err(|e| bad_identity(e.to_string()))?
    };
    // A resumed session shows no certificate, so a renewed one would go unseen.
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// A client, and the URL to give it.
pub fn client(settings: &Settings, material: &Material, expiry: Expiry) -> Result<(Client, Url), BadSetting> {
    let mut url = settings.url.clone();
    // A proxy or a redirect would carry the token somewhere else.
    let mut builder = Client::builder()
        .user_agent(concat!("consul-tender/", env!("CARGO_PKG_VERSION")))
        .no_proxy()
        .redirect(redirect::Policy::none())
        .connect_timeout(secs(5))
        .tls_backend_preconfigured(rustls_config(settings, material, expiry)?);
    if let Some(socket) = &settings.socket {
        builder = builder.unix_socket(socket.clone());
    }
    if let Some(name) = settings.server_name.as_deref().filter(|_| settings.uses_tls()) {
        builder =
            builder.dns_resolver(Always(url.host_str().unwrap_or_default().trim_matches(['[', ']']).into()));
        url.set_host(Some(name))
            .ok()
            .filter(|()| url.domain().is_some() || url == settings.url)
            .ok_or_else(|| BadSetting::new("CONSUL_TLS_SERVER_NAME", "is not a host name"))?;
    }
    Ok((builder.build().map_err(|error| BadSetting::new("TLS", root_cause(&error)))?, url))
}

/// Dials one host whatever the URL says, so that the URL can carry the name to verify.
struct Always(String);

impl Resolve for Always {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
