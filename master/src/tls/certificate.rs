//! A certificate that an operator has brought, in place of those from the cluster's own authority.

use std::error::Error as StdError;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, RootCertStore};
use tonic::transport::Identity;

use crate::error::Error;

/// How long before its end a certificate is said to be expiring.
const EXPIRY_WARNING: Duration = Duration::from_secs(14 * 24 * 3600);

/// An operator's own certificate for a master. The files are PEM, and are read when it starts.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TlsConfig {
    /// The certificate, followed by any intermediate ones.
    pub cert: PathBuf,
    /// Its key.
    pub key: PathBuf,
    /// The authority that peers are to trust. It goes in the access files.
    pub ca: PathBuf,
    /// A name in the certificate, the same for all the masters. `None` is the advertised host.
    pub name: Option<String>,
}

impl TlsConfig {
    /// A certificate that is valid for the advertised host.
    pub fn new(cert: PathBuf, key: PathBuf, ca: PathBuf) -> Self {
        Self { cert, key, ca, name: None }
    }
}

pub(crate) struct Certificate {
    chain: String,
    key: String,
    ca: String,
    name: String,
}

impl Certificate {
    /// Reads the files and checks all that a peer would, so that a mistake shows here and not on every agent.
    pub(crate) fn load(config: TlsConfig, host: &str) -> Result<Self, Error> {
        let read = |path: &PathBuf| {
            let text = fs::read_to_string(path)
                .map_err(|error| Error::Certificate(format!("{path:?}: {error}")))?;
            Ok::<String, Error>(offerd_model::files::tidy_pem(&text))
        };
        let certificate = Self {
            chain: read(&config.cert)?,
            key: read(&config.key)?,
            ca: read(&config.ca)?,
            name: config.name.unwrap_or_else(|| host.into()),
        };
        certificate
            .verify(SystemTime::now())
            .map_err(|error| Error::Certificate(error.to_string()))?;
        if certificate.is_expiring() {
            tracing::warn!(file = ?config.cert, "the certificate expires within 14 days: replace it, and restart the master");
        }
        Ok(certificate)
    }

    pub(super) fn ca(&self) -> &str {
        &self.ca
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity::from_pem(&self.chain, &self.key)
    }

    pub(crate) fn is_expiring(&self) -> bool {
        self.verify(SystemTime::now() + EXPIRY_WARNING).is_err()
    }

    fn verify(&self, at: SystemTime) -> Result<(), Box<dyn StdError>> {
        let parse = |pem: &str| {
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()
        };
        let (chain, mut roots) = (parse(&self.chain)?, RootCertStore::empty());
        let (own, intermediates) =
            chain.split_first().ok_or("--tls-cert has no certificate in PEM")?;
        if self.ca.contains("PRIVATE KEY") {
            return Err("--tls-ca has a private key, which would go in every access file".into());
        }
        if roots.add_parsable_certificates(parse(&self.ca)?).0 == 0 {
            return Err("--tls-ca has no certificate in PEM".into());
        }
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|_| "--tls-key has no key in PEM without a passphrase")?;
        #[expect(deprecated, reason = "it is the provider that tonic is built with")]
        let provider = &rustls::crypto::ring::default_provider();
        let explain = |error| match error {
            rustls::Error::InvalidCertificate(CertificateError::Other(cause)) => {
                format!("it needs a subjectAltName, and must not be an authority's own: {cause}")
            }
            error => error.to_string(),
        };
        let own = ParsedCertificate::try_from(own).map_err(explain)?;
        let at = UnixTime::since_unix_epoch(at.duration_since(SystemTime::UNIX_EPOCH)?);
        let algorithms = provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&own, &roots, intermediates, at, algorithms)
            .map_err(explain)?;
        CertifiedKey::from_der(chain.clone(), key, provider)
            .map_err(|error| format!("--tls-key is not its key: {error}"))?;
        Ok(verify_server_name(&own, &ServerName::try_from(self.name.as_str())?)?)
    }
}

impl std::fmt::Debug for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificate").field("name", &self.name).finish_non_exhaustive()
    }
}
