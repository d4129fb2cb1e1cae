//! The HTTP side: who is calling, in what format, and for which subscription.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::header::{ACCEPT, AUTHORIZATION, AsHeaderName, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offerd_client::{Client, ErrorKind, FrameworkId};
use offerd_http::Authenticated;
use offerd_model::limits::MESSAGE_BYTES;
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::sync::mpsc;

use crate::Config;
use crate::calls::{self, Call, Request, Subscribe};
use crate::records::{self, event};
use crate::resolver::Resolver;
use crate::session::Session;

/// The last release of Mesos, whose API this is.
const VERSION: &str = r#"{"version":"1.11.0"}"#;
const JSON: &str = "application/json";
const STREAM_ID: &str = "mesos-stream-id";

/// When a queue is full, its sender waits.
const QUEUE: usize = 64;

/// A stream's id and the hash of the token that opened it. A call must have both.
type Key = (String, Vec<u8>);

struct Gateway {
    config: Config,
    resolver: Arc<Resolver>,
    sessions: Mutex<HashMap<Key, Stream>>,
}

/// An open subscription.
#[derive(Clone)]
struct Stream {
    framework: FrameworkId,
    calls: mpsc::Sender<Call>,
}

/// Someone whose token is good.
struct Caller {
    token: String,
    proof: Proof,
}

enum Proof {
    /// The token opened the stream that the request names.
    Stream(Stream),
    /// The master has just accepted the token, on this connection.
    Master(Client),
}

struct Refusal(StatusCode, String);

impl Refusal {
    fn bad_request(why: String) -> Self {
        Self(StatusCode::BAD_REQUEST, why)
    }

    fn no_stream() -> Self {
        let why = "no stream is open with this Mesos-Stream-Id and password: subscribe again";
        Self(StatusCode::FORBIDDEN, why.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(code, why) = self;
        tracing::warn!(%code, ?why, "refused a request");
        let challenge = (code == StatusCode::UNAUTHORIZED)
            .then_some([(WWW_AUTHENTICATE, "Basic realm=\"offerd\"")]);
        (code, challenge, why + "\n").into_response()
    }
}

impl From<offerd_client::Error> for Refusal {
    fn from(error: offerd_client::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::Denied => StatusCode::UNAUTHORIZED,
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(code, error.to_string())
    }
}

pub(crate) fn router(config: Config) -> Router {
    Router::new()
        .route("/api/v1/scheduler", post(scheduler))
        .route("/version", get(([(CONTENT_TYPE, JSON)], VERSION)))
        .route("/health", get(()))
        .fallback((
            StatusCode::NOT_FOUND,
            "offerd serves only the scheduler API of Mesos, at /api/v1/scheduler\n",
        ))
        .with_state(Arc::new(Gateway {
            config,
            resolver: Arc::new(Resolver::of_the_system()),
            sessions: Mutex::default(),
        }))
}

/// The body is read last, so that a stranger cannot make the gateway hold one.
async fn scheduler(
    State(gateway): State<Arc<Gateway>>,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Refusal> {
    let token = gateway.token(&headers)?;
    check_format(&headers)?;
    let stream = header(&headers, STREAM_ID);
    let caller = gateway.authenticate(token, stream).await?;
    Ok((Extension(Authenticated), serve_call(gateway, caller, stream, body).await))
}

async fn serve_call(
    gateway: Arc<Gateway>,
    caller: Caller,
    stream: Option<&str>,
    body: Body,
) -> Result<Response, Refusal> {
    let body = to_bytes(body, MESSAGE_BYTES).await.map_err(|error| {
        Refusal::bad_request(format!("cannot read the body ({error}): send it again"))
    })?;
    let (named, call) = match calls::parse(&body).map_err(Refusal::bad_request)? {
        Request::Subscribe(subscribe) => return gateway.subscribe(subscribe, caller).await,
        Request::Call(named, call) => (named, call),
    };
    match (stream, caller.proof) {
        (None, _) => Err(Refusal::bad_request(
            "the call has no Mesos-Stream-Id: send the one that answered SUBSCRIBE".into(),
        )),
        (_, Proof::Stream(Stream { framework, .. }))
            if named.is_some_and(|id| id.value != framework.to_string()) =>
        {
            Err(Refusal::bad_request(format!(
                "the call's framework_id is not that of its stream: send {framework}"
            )))
        }
        (_, Proof::Stream(stream)) if stream.calls.send(call).await.is_ok() => {
            Ok(StatusCode::ACCEPTED.into_response())
        }
        _ => Err(Refusal::no_stream()),
    }
}

fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn key(stream: &str, token: &str) -> Key {
    (stream.into(), digest(&SHA256, token.as_bytes()).as_ref().into())
}

fn check_format(headers: &HeaderMap) -> Result<(), Refusal> {
    let refuse = |code, header| {
        Err(Refusal(
            code,
            format!("offerd supports JSON only, and not protobuf: send {header}: {JSON}"),
        ))
    };
    if !header(headers, CONTENT_TYPE).is_some_and(|kind| kind.to_lowercase().starts_with(JSON)) {
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type");
    }
    match header(headers, ACCEPT) {
        Some(kinds) if !kinds.contains(JSON) && !kinds.contains('*') => {
            refuse(StatusCode::NOT_ACCEPTABLE, "Accept")
        }
        _ => Ok(()),
    }
}

fn password(authorization: &str) -> Option<String> {
    let (_, encoded) =
        authorization.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let password = pair.split_once(':')?.1.trim();
    (!password.is_empty() && password.bytes().all(|byte| byte.is_ascii_graphic()))
        .then(|| password.into())
}

impl Gateway {
    fn sessions(&self) -> MutexGuard<'_, HashMap<Key, Stream>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn token(&self, headers: &HeaderMap) -> Result<String, Refusal> {
        let token = match header(headers, AUTHORIZATION) {
            Some(authorization) => password(authorization),
            None => self.config.allow_anonymous.then(|| self.config.access.token.clone()),
        };
        token.ok_or_else(|| {
            Refusal(
                StatusCode::UNAUTHORIZED,
                "send the token of an offerd access file as the Basic password".into(),
            )
        })
    }

    /// Checks a token from the headers alone. The master is asked only if the token has no open stream.
    async fn authenticate(&self, token: String, stream: Option<&str>) -> Result<Caller, Refusal> {
        let session = stream.and_then(|stream| self.sessions().get(&key(stream, &token)).cloned());
        let proof = match session {
            Some(session) => Proof::Stream(session),
            None => match self.connect(&token).await {
                Ok(client) => Proof::Master(client),
                Err(error) if stream.is_some() && error.kind() == ErrorKind::Denied => {
                    return Err(Refusal::no_stream());
                }
                Err(error) => return Err(error.into()),
            },
        };
        Ok(Caller { token, proof })
    }

    async fn connect(&self, token: &str) -> Result<Client, offerd_client::Error> {
        let mut access = self.config.access.clone();
        access.token = token.into();
        let client = Client::connect(access).await?;
        client.credential().await?;
        Ok(client)
    }

    async fn subscribe(
        self: Arc<Self>,
        subscribe: Subscribe,
        Caller { token, proof }: Caller,
    ) -> Result<Response, Refusal> {
        let client = match proof {
            Proof::Master(client) => client,
            Proof::Stream(_) => self.connect(&token).await?,
        };
        let stream = format!("{:032x}", fastrand::u128(..));
        let (key, (events, outbound)) = (key(&stream, &token), mpsc::channel(QUEUE));
        if let Some(session) = self.start(subscribe, client).await? {
            let (calls, inbound) = mpsc::channel(QUEUE);
            self.sessions().insert(key.clone(), Stream { framework: session.framework(), calls });
            tokio::spawn(async move {
                session.run(inbound, events).await;
                self.sessions().remove(&key);
            });
        } else {
            // Frameworks look for these words, and then subscribe as new ones.
            _ = events.try_send(event("ERROR", json!({"message": "Framework has been removed"})));
        }
        Ok(([(CONTENT_TYPE.as_str(), JSON), (STREAM_ID, &stream)], records::body(outbound))
            .into_response())
    }

    /// Starts a session. Returns `None` if the subscription names a framework that the cluster does
    /// not have, such as one whose id came from a real Mesos.
    async fn start(
        &self,
        subscribe: Subscribe,
        client: Client,
    ) -> Result<Option<Session>, Refusal> {
        let id = subscribe.framework_info.id.as_ref().filter(|id| !id.value.is_empty());
        let Ok(resume) = id.map(|id| id.value.parse()).transpose() else { return Ok(None) };
        match Session::start(client, subscribe, resume, &self.config.shape, self.resolver.clone())
            .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            started => Ok(Some(started?)),
        }
    }
}
