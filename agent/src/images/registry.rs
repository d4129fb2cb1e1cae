//! The three requests of the OCI distribution protocol that a pull needs, with logins, mirrors and retries.
//!
//! This is not left to the crate oci-client, since any team can name any server as its registry. That crate reads an
//! answer of any length into memory, and does not tell a caller how long a rate limit lasts.

use std::error::Error;
use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use offerd_model::agent::PullFailure;
use offerd_model::secret::SecretValue;
use offerd_model::{Digest, Image, Registry, doubled, format_duration, limits};
use reqwest::header::{
    ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, RANGE, RETRY_AFTER, WWW_AUTHENTICATE,
};
use reqwest::{Method, Response, StatusCode, Url};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::http::{Http, Source, is_on_loopback};
use super::{bad, passing};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// For how long a request is tried again.
const PATIENCE: Duration = Duration::from_secs(120);
/// A server that cannot be reached is tried at least this often.
const CONNECT_TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// What is waited out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    None,
    /// For a lookup. A registry that cannot be reached may well be mistyped, and someone is waiting to hear that.
    WhileBusy,
    /// For a task's pull, which should outlast a restart of the registry.
    WhileBusyOrDown,
}

/// One repository of a registry, as one login sees it.
#[derive(Debug)]
pub(super) struct Repository {
    http: Http,
    registry: Registry,
    name: String,
    login: Option<SecretValue>,
    patience: Patience,
    servers: Vec<Mutex<Server>>,
    /// The mirrors before this one have failed, and are not asked again.
    first_server: AtomicUsize,
}

#[derive(Debug, Clone)]
struct Server {
    source: Source,
    authorization: Option<HeaderValue>,
}

#[derive(Clone, Copy)]
struct Request<'a> {
    method: &'a Method,
    /// `manifests` or `blobs`, and the tag or digest.
    path: (&'a str, &'a str),
    from_byte: u64,
}

/// Why one try has failed.
enum Setback {
    /// With whether the server is only down, and not unknown or untrusted.
    Unreachable(String, bool),
    /// With how long the server asks us to wait.
    Busy(StatusCode, Option<Duration>),
    Failed(PullFailure),
}

impl Repository {
    pub(super) fn new(
        http: Http,
        image: &Image,
        login: Option<SecretValue>,
        patience: Patience,
    ) -> Self {
        let server = |source| Mutex::new(Server { source, authorization: None });
        let servers = http.sources(image.registry()).into_iter().map(server).collect();
        let (registry, name) = (image.registry().clone(), image.repository().into());
        Self { http, registry, name, login, patience, servers, first_server: 0.into() }
    }

    /// Checks that the login may have a manifest, and returns its digest if the registry says. Docker Hub does not count
    /// this toward its rate limit.
    pub(super) async fn find_manifest(&self, version: &str) -> Result<Option<Digest>, PullFailure> {
        let response = self
            .send(Request { method: &Method::HEAD, path: ("manifests", version), from_byte: 0 })
            .await?;
        Ok(response
            .headers()
            .get("docker-content-digest")
            .and_then(|digest| digest.to_str().ok()?.parse().ok()))
    }

    pub(super) async fn manifest(&self, version: &str) -> Result<Vec<u8>, PullFailure> {
        read_whole(
            self.send(Request { method: &Method::GET, path: ("manifests", version), from_byte: 0 })
                .await?,
        )
        .await
    }

    /// Checks that the repository has a blob.
    pub(super) async fn find_blob(&self, digest: &Digest) -> Result<(), PullFailure> {
        self.send(Request { method: &Method::HEAD, path: ("blobs", digest.as_str()), from_byte: 0 })
            .await
            .map(drop)
    }

    /// The answer has the whole blob unless its status is 206.
    pub(super) async fn blob(
        &self,
        digest: &Digest,
        from_byte: u64,
    ) -> Result<Response, PullFailure> {
        self.send(Request { method: &Method::GET, path: ("blobs", digest.as_str()), from_byte })
            .await
    }

    /// Asks each mirror once, and then the last server for as long as there is hope.
    async fn send(&self, request: Request<'_>) -> Result<Response, PullFailure> {
        let (last, mirrors) = self.servers.split_last().expect("a registry is its own source");
        for (index, mirror) in
            mirrors.iter().enumerate().skip(self.first_server.load(Ordering::Relaxed))
        {
            match self.try_once(mirror, request).await {
                Ok(response) => return Ok(response),
                Err(_) => self.first_server.fetch_max(index + 1, Ordering::Relaxed),
            };
        }
        let patience = if self.patience == Patience::None { Duration::ZERO } else { PATIENCE };
        let (registry, deadline) = (&self.registry, Instant::now() + patience);
        let mut tries = 0;
        loop {
            let pause =
                doubled(FIRST_PAUSE, tries, LONGEST_PAUSE).mul_f64(1.0 + fastrand::f64() / 2.0);
            tries += 1;
            let (pause, why) = match self.try_once(last, request).await {
                Ok(response) => return Ok(response),
                Err(Setback::Failed(failure)) => return Err(failure),
                Err(Setback::Unreachable(why, is_down)) => {
                    let hint = if why.contains("UnknownIssuer") {
                        ": give the agent its CA with --registry-ca"
                    } else {
                        ""
                    };
                    let may_mend = (tries < CONNECT_TRIES && hint.is_empty())
                        || (is_down && self.patience == Patience::WhileBusyOrDown);
                    (may_mend.then_some(pause), format!("cannot reach {registry} ({why}){hint}"))
                }
                Err(Setback::Busy(status, asked)) => {
                    let wait = asked
                        .map(|wait| format!(", and asks to wait for {}", format_duration(wait)));
                    (
                        asked.max(Some(pause)),
                        format!("{registry} answers {status}{}", wait.unwrap_or_default()),
                    )
                }
            };
            sleep(
                pause
                    .filter(|&pause| Instant::now() + pause < deadline)
                    .ok_or_else(|| passing(why))?,
            )
            .await;
        }
    }

    async fn try_once(
        &self,
        shared: &Mutex<Server>,
        request: Request<'_>,
    ) -> Result<Response, Setback> {
        let lock = || shared.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let mut server = lock().clone();
        let mut response = match self.call(&server, request).await {
            Err(of_tls) if server.source.may_be_plain => {
                server.source.origin = server.source.origin.replace("https://", "http://");
                // A server that does speak TLS answers a plain request with 400.
                let plain = self.call(&server, request).await.ok();
                plain.filter(|plain| plain.status() != StatusCode::BAD_REQUEST).ok_or(of_tls)?
            }
            response => response?,
        };
        server.source.may_be_plain = false;
        // A token that worked before may have expired. A server that it redirected to has no say in where the login goes.
        let is_own = Url::parse(&server.source.origin)
            .is_ok_and(|own| own.origin() == response.url().origin());
        if response.status() == StatusCode::UNAUTHORIZED && is_own {
            server.authorization = Some(self.authorize(&server.source, response.headers()).await?);
            response = self.call(&server, request).await?;
        }
        *lock() = server;
        match (response.status(), request.path) {
            (StatusCode::NOT_FOUND, ("manifests", _)) => {
                Err(Setback::Failed(bad(format!("{} has no such image", self.registry))))
            }
            (StatusCode::NOT_FOUND, (_, digest)) => {
                Err(Setback::Failed(bad(format!("{} lacks its part {digest}", self.registry))))
            }
            _ => self.check(response),
        }
    }

    async fn call(
        &self,
        Server { source, authorization }: &Server,
        request: Request<'_>,
    ) -> Result<Response, Setback> {
        let (kind, version) = request.path;
        let url = format!("{}/v2/{}{}/{kind}/{version}", source.origin, source.prefix, self.name);
        let mut headers =
            HeaderMap::from_iter(authorization.clone().map(|value| (AUTHORIZATION, value)));
        if kind == "manifests" {
            headers.insert(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
        }
        if request.from_byte > 0 {
            headers.insert(
                RANGE,
                format!("bytes={}-", request.from_byte).parse().expect("it is ASCII"),
            );
        }
        self.fetch(request.method.clone(), &url, headers).await
    }

    /// It follows redirects, and sends the header `Authorization` to no other host.
    async fn fetch(
        &self,
        method: Method,
        url: &str,
        headers: HeaderMap,
    ) -> Result<Response, Setback> {
        let client = self.http.client_for(url).await.map_err(Setback::Failed)?;
        let sent = client.request(method, url).headers(headers).send().await;
        sent.map_err(|error| {
            let is_down = is_down(&error);
            Setback::Unreachable(cause(error), is_down)
        })
    }

    fn check(&self, response: Response) -> Result<Response, Setback> {
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refusal()),
            status if status.is_server_error() || [408, 429].contains(&status.as_u16()) => {
                Err(Setback::Busy(status, retry_after(response.headers())))
            }
            status => Err(Setback::Failed(passing(format!("{} answers {status}", self.registry)))),
        }
    }

    /// Registries give the same answer for a repository that does not exist.
    fn refusal(&self) -> Setback {
        let registry = &self.registry;
        Setback::Failed(bad(match self.login {
            Some(_) => format!("{registry} refuses the role's login, or has no such image"),
            None => format!(
                "{registry} wants a login, or has no such image: give the role USER:PASSWORD with `offerd secret set NAME --role ROLE --registry {registry}`"
            ),
        }))
    }

    /// Answers the challenge of a 401.
    async fn authorize(
        &self,
        source: &Source,
        headers: &HeaderMap,
    ) -> Result<HeaderValue, Setback> {
        let login =
            self.login.as_ref().filter(|_| source.takes_login).and_then(SecretValue::expose_login);
        let basic = login.and_then(|(user, password)| {
            authorization("Basic", &BASE64.encode(format!("{user}:{password}")))
        });
        let Some(realm) =
            token_url(headers, &format!("repository:{}{}:pull", source.prefix, self.name))
        else {
            return basic.ok_or_else(|| self.refusal());
        };
        let is_safe = realm.scheme() == "https"
            || is_on_loopback(realm.as_str())
            || source.origin.starts_with("http:");
        let headers =
            HeaderMap::from_iter(basic.filter(|_| is_safe).map(|value| (AUTHORIZATION, value)));
        let response = self.check(self.fetch(Method::GET, realm.as_str(), headers).await?)?;
        let answer = read_whole(response).await.map_err(Setback::Failed)?;
        let token = serde_json::from_slice::<Token>(&answer)
            .ok()
            .and_then(|own| own.token.or(own.access_token));
        token.and_then(|token| authorization("Bearer", &token)).ok_or_else(|| {
            Setback::Failed(passing(format!(
                "the token service of {} gave no token",
                self.registry
            )))
        })
    }
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

fn authorization(scheme: &str, credential: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{scheme} {credential}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Where to get a token for `scope`, if the headers have a challenge for one.
fn token_url(headers: &HeaderMap, scope: &str) -> Option<Url> {
    let texts = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let mut challenges =
        texts.flat_map(|text| http_auth::parse_challenges(text).unwrap_or_default());
    let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name: &str| {
        let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_unescaped())
    };
    let service = parameter("service").map(|service| ("service", service));
    Url::parse_with_params(
        &parameter("realm")?,
        service.into_iter().chain([("scope", scope.into())]),
    )
    .ok()
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until =
        || httpdate::parse_http_date(text).ok()?.duration_since(std::time::SystemTime::now()).ok();
    Some(text.parse().ok().map(Duration::from_secs).or_else(until)?.min(limits::DURATION))
}

fn is_down(error: &reqwest::Error) -> bool {
    let mut causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    let kind = causes.find_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
    error.is_timeout()
        || matches!(kind, Some(io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset))
}

/// The cause without the URL, which after a redirect can hold a signature.
pub(super) fn cause(error: reqwest::Error) -> String {
    offerd_proto::root_cause(&error.without_url()).to_string()
}

/// Reads an answer that is to be parsed, and so must be small.
pub(super) async fn read_whole(mut response: Response) -> Result<Vec<u8>, PullFailure> {
    let (mut bytes, broke) = (Vec::new(), |error| {
        passing(format!("the registry's answer broke off ({})", cause(error)))
    });
    while let Some(chunk) = response.chunk().await.map_err(broke)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > limits::MANIFEST_BYTES {
            return Err(bad(format!(
                "its manifest or configuration is over {} MiB",
                limits::MANIFEST_BYTES >> 20
            )));
        }
    }
    Ok(bytes)
}
