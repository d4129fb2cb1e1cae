//! Where to find a registry, and the HTTP clients that reach it.

use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use offerd_model::agent::PullFailure;
use offerd_model::{Invalid, Registry};
use reqwest::{Certificate, Client, NoProxy, Proxy, Url};

use super::passing;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A transfer may take any time, but not be silent for longer than this.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// How an agent reaches registries.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Registries {
    /// Those of a registry are tried in order, and then the registry itself.
    pub mirrors: Vec<Mirror>,
    /// Files of certificates in PEM, which are trusted besides the system's.
    pub authorities: Vec<PathBuf>,
    /// `None` takes it from `HTTPS_PROXY` and `HTTP_PROXY`. Either way `NO_PROXY` applies.
    pub proxy: Option<String>,
}

/// Another server that has a registry's images, written as `REGISTRY=URL`.
#[derive(Debug, Clone)]
pub struct Mirror {
    of: Registry,
    url: Url,
}

impl FromStr for Mirror {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid =
            || Invalid::text(text, "is not a mirror: write docker.io=https://mirror.example.org");
        let (of, url) = text.split_once('=').ok_or_else(invalid)?;
        let url =
            Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(invalid)?;
        if url.password().is_some() {
            return Err(Invalid::new(
                "a mirror's URL cannot hold a login, which every role would get to use",
            ));
        }
        Ok(Self { of: of.parse()?, url })
    }
}

/// One server to ask for a registry's images.
#[derive(Debug, Clone)]
pub(super) struct Source {
    /// What comes before `/v2/`, with no `/` at its end.
    pub(super) origin: String,
    /// What comes before a repository's name, with a `/` at its end. A mirror of several registries has one for each.
    pub(super) prefix: String,
    /// Whether this is the registry itself. No other server is sent a role's login.
    pub(super) takes_login: bool,
    /// Whether to try plain HTTP if TLS fails, as for a registry on loopback.
    pub(super) may_be_plain: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Http(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    mirrors: Vec<Mirror>,
    authorities: Vec<Certificate>,
    proxy: Option<Proxy>,
    /// For loopback, and for all else. They are made at the first pull, since the system's certificates take a while
    /// to read and would be a good part of an idle agent's memory.
    clients: OnceLock<Result<[Client; 2], String>>,
}

impl Http {
    /// Reads the files that the settings name.
    pub(super) fn new(
        Registries { mirrors, authorities, proxy }: Registries,
    ) -> Result<Self, Invalid> {
        let read = |path: &PathBuf| {
            let unusable = |why: &dyn std::fmt::Display| {
                Invalid::new(format!("cannot use {path:?} as --registry-ca ({why})"))
            };
            let pem = std::fs::read(path).map_err(|error| unusable(&error))?;
            let found =
                Certificate::from_pem_bundle(pem.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&pem));
            found
                .ok()
                .filter(|found| !found.is_empty())
                .ok_or_else(|| unusable(&"it has no certificate in PEM"))
        };
        let authorities = authorities.iter().map(read).collect::<Result<Vec<_>, _>>()?.concat();
        // The URL is not quoted, since it can hold a password.
        let not_a_url = |_| Invalid::new("--registry-proxy is not a URL: write http://HOST:PORT");
        let proxy = proxy.map(Proxy::all).transpose().map_err(not_a_url)?;
        let proxy = proxy.map(|proxy| proxy.no_proxy(NoProxy::from_env()));
        Ok(Self(Arc::new(Shared { mirrors, authorities, proxy, clients: OnceLock::new() })))
    }

    /// The servers that may have a registry's images, in the order in which to ask them.
    pub(super) fn sources(&self, registry: &Registry) -> Vec<Source> {
        let mirror = |Mirror { url, .. }: &Mirror| {
            let path = url.path().trim_matches('/');
            Source {
                origin: url.origin().ascii_serialization(),
                prefix: if path.is_empty() { String::new() } else { format!("{path}/") },
                takes_login: url.authority() == registry.as_str(),
                may_be_plain: false,
            }
        };
        let mirrors = self.0.mirrors.iter().filter(|mirror| mirror.of == *registry);
        let mut sources: Vec<_> = mirrors.map(mirror).collect();
        if !sources.iter().any(|source| source.takes_login) {
            let host =
                if registry.is_docker_hub() { "registry-1.docker.io" } else { registry.as_str() };
            let origin = format!("https://{host}");
            let may_be_plain = is_on_loopback(&origin);
            sources.push(Source { origin, prefix: String::new(), takes_login: true, may_be_plain });
        }
        sources
    }

    pub(super) async fn client_for(&self, url: &str) -> Result<Client, PullFailure> {
        if self.0.clients.get().is_none() {
            let shared = self.0.clone();
            _ = tokio::task::spawn_blocking(move || {
                _ = shared.clients.get_or_init(|| shared.build())
            })
            .await;
        }
        match self.0.clients.get_or_init(|| self.0.build()) {
            Ok(clients) => Ok(clients[usize::from(!is_on_loopback(url))].clone()),
            Err(why) => Err(passing(format!("the agent cannot set up TLS ({why})"))),
        }
    }
}

impl Shared {
    fn build(&self) -> Result<[Client; 2], String> {
        let system = rustls_native_certs::load_native_certs().certs;
        // A system's store can hold certificates that rustls cannot read, and one would fail the whole client.
        let is_usable = |der: &&rustls::pki_types::CertificateDer<'_>| {
            rustls::RootCertStore::empty().add((*der).clone()).is_ok()
        };
        let system =
            system.iter().filter(is_usable).filter_map(|der| Certificate::from_der(der).ok());
        let trusted: Vec<_> = system.chain(self.authorities.iter().cloned()).collect();
        let builder = || {
            Client::builder()
                .tls_certs_only(trusted.clone())
                .user_agent(format!("offerd/{}", offerd_model::VERSION))
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(SILENCE_TIMEOUT)
        };
        let proxied = self.proxy.iter().cloned().fold(builder(), reqwest::ClientBuilder::proxy);
        let build = |builder: reqwest::ClientBuilder| {
            builder.build().map_err(|error| offerd_proto::root_cause(&error).to_string())
        };
        Ok([build(builder().no_proxy())?, build(proxied)?])
    }
}

pub(super) fn is_on_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_and_plain_http_are_for_the_registry_itself() {
        let mirrors = ["docker.io=https://m.test/hub/", "r.test:5000=http://r.test:5000"];
        let mirrors = mirrors.map(|text| text.parse().unwrap()).into();
        let http = Http::new(Registries { mirrors, ..Registries::default() }).unwrap();
        let sources = |registry: &str| {
            let describe = |own: Source| {
                format!("{} {} {} {}", own.origin, own.prefix, own.takes_login, own.may_be_plain)
            };
            Vec::from_iter(http.sources(&registry.parse().unwrap()).into_iter().map(describe))
        };
        assert_eq!(
            sources("docker.io"),
            ["https://m.test hub/ false false", "https://registry-1.docker.io  true false"]
        );
        assert_eq!(sources("r.test:5000"), ["http://r.test:5000  true false"]);
        assert_eq!(sources("127.0.0.1:5000"), ["https://127.0.0.1:5000  true true"]);
        assert_eq!(sources("localhost.example.org"), ["https://localhost.example.org  true false"]);
    }
}
