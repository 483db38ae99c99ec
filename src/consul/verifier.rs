//! Verifies a peer's certificate, and notes when its chain expires.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// Seconds since 1970, or 0 before any handshake.
pub type Expiry = Arc<AtomicU64>;

#[derive(Debug)]
pub struct Verifier {
    verify: bool,
    /// `None` with no roots, when nothing verifies.
    webpki: Option<Arc<WebPkiServerVerifier>>,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    expiry: Expiry,
}

impl Verifier {
    pub fn new(verify: bool, roots: Vec<CertificateDer<'static>>, expiry: Expiry) -> Self {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let algorithms = provider.signature_verification_algorithms;
        let webpki = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build().ok();
        Self { verify, webpki, roots, algorithms, expiry }
    }

    fn earliest_expiry<'a>(&self, chain: impl Iterator<Item = &'a CertificateDer<'a>>) -> Option<u64> {
        let parse = |der: &CertificateDer| Certificate::from_der(der).ok();
        let ends =
            |cert: &Certificate| cert.tbs_certificate().validity().not_after.to_unix_duration().as_secs();
        let chain: Vec<_> = chain.filter_map(parse).collect();
        let issued_one = |root: &Certificate| {
            chain.iter().any(|cert| cert.tbs_certificate().issuer() == root.tbs_certificate().subject())
        };
        // Of a root and its renewal, the later one counts.
        let root_ends = self.roots.iter().filter_map(parse).filter(issued_one).map(|root| ends(&root)).max();
        chain.iter().map(ends).chain(root_ends).min()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // Before the verdict, so that a certificate which has expired shows as such.
        let expiry = self.earliest_expiry(std::iter::once(leaf).chain(intermediates));
        self.expiry.store(expiry.unwrap_or(0), Ordering::Relaxed);
        match &self.webpki {
            _ if !self.verify => Ok(ServerCertVerified::assertion()),
            Some(webpki) => webpki.verify_server_cert(leaf, intermediates, name, ocsp, now),
            None => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
