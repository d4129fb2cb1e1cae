//! How to reach etcd.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use offerd_model::Invalid;
use offerd_proto::MasterAddress;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

const DEFAULT_PORT: u16 = 2379;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// One member of an etcd cluster, as `http://HOST:PORT` or `https://HOST:PORT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EtcdUrl {
    /// `None` if the text had no scheme.
    uses_tls: Option<bool>,
    address: MasterAddress,
}

impl FromStr for EtcdUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || {
            Invalid::text(text, "is not a URL of etcd: write http://HOST:2379 or https://HOST:2379")
        };
        let url = text.trim().trim_end_matches('/').to_ascii_lowercase();
        let (uses_tls, address) = match url.split_once("://") {
            Some(("http", address)) => (Some(false), address),
            Some(("https", address)) => (Some(true), address),
            Some(_) => return Err(invalid()),
            None => (None, url.as_str()),
        };
        Ok(Self {
            uses_tls,
            address: MasterAddress::with_default_port(address, DEFAULT_PORT)
                .map_err(|_| invalid())?,
        })
    }
}

impl fmt::Display for EtcdUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// An etcd cluster, and a place in it.
#[derive(Clone)]
#[non_exhaustive]
pub struct EtcdConfig {
    /// Any of its members.
    pub urls: Vec<EtcdUrl>,
    /// What all keys start with. Clusters that share an etcd need one each.
    pub prefix: String,
    /// The CA of its certificates, as PEM. With it, TLS is used.
    pub ca: Option<String>,
    /// A client certificate and its key, as PEM.
    pub identity: Option<(String, String)>,
    /// A user's name and password.
    pub login: Option<(String, String)>,
    /// How long a leader may be silent before another takes over. etcd raises it to its own minimum.
    pub lease: Duration,
    /// Whether the leader compacts etcd. That drops the old values of every key in it, and not only this cluster's.
    pub compacts: bool,
}

impl EtcdConfig {
    /// A configuration with no TLS and no authentication.
    pub fn new(urls: Vec<EtcdUrl>) -> Self {
        Self {
            urls,
            prefix: "/offerd".into(),
            ca: None,
            identity: None,
            login: None,
            lease: Duration::from_secs(3),
            compacts: false,
        }
    }

    pub(super) fn endpoint(&self, url: &EtcdUrl) -> Result<Endpoint, Invalid> {
        let unusable = |error: tonic::transport::Error| {
            Invalid::new(format!(
                "the files for etcd's TLS cannot be used ({}): give PEM files",
                offerd_proto::root_cause(&error)
            ))
        };
        let endpoint = |scheme| {
            Endpoint::from_shared(format!("{scheme}://{url}"))
                .map(|endpoint| endpoint.connect_timeout(CONNECT_TIMEOUT))
        };
        match (url.uses_tls, &self.ca) {
            (Some(true), None) => Err(Invalid::new(format!(
                "https://{url} needs the CA of etcd's certificates: name it with --etcd-ca"
            ))),
            (Some(false), Some(_)) => Err(Invalid::new(format!(
                "http://{url} would not use --etcd-ca: write https://{url}"
            ))),
            (_, None) => endpoint("http").map_err(unusable),
            (_, Some(ca)) => {
                let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
                if let Some((certificate, key)) = &self.identity {
                    tls = tls.identity(Identity::from_pem(certificate, key));
                }
                endpoint("https").and_then(|endpoint| endpoint.tls_config(tls)).map_err(unusable)
            }
        }
    }
}

/// Leaves out the key and the password.
impl fmt::Debug for EtcdConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdConfig")
            .field("urls", &self.urls)
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
