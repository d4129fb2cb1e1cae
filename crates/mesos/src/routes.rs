//! The HTTP side: who is calling, in what format, and for which subscription.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::{ACCEPT, AUTHORIZATION, AsHeaderName, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offerd_client::{Client, ErrorKind};
use ring::digest::{SHA256, digest};
use serde_json::json;
use tokio::sync::mpsc;

use crate::Config;
use crate::calls::{self, Call, Request, Subscribe};
use crate::records::{self, event};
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
    sessions: Mutex<HashMap<Key, mpsc::Sender<Call>>>,
}

struct Refusal(StatusCode, String);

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
        .layer(DefaultBodyLimit::max(offerd_model::limits::MESSAGE_BYTES))
        .with_state(Arc::new(Gateway { config, sessions: Mutex::default() }))
}

async fn scheduler(
    State(gateway): State<Arc<Gateway>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Refusal> {
    let token = gateway.token(&headers)?;
    check_format(&headers)?;
    let call = match calls::parse(&body).map_err(|why| Refusal(StatusCode::BAD_REQUEST, why))? {
        Request::Subscribe(subscribe) => return gateway.subscribe(subscribe, token).await,
        Request::Call(call) => call,
    };
    let stream = header(&headers, STREAM_ID).ok_or_else(|| {
        Refusal(
            StatusCode::BAD_REQUEST,
            "the call has no Mesos-Stream-Id: send the one that answered SUBSCRIBE".into(),
        )
    })?;
    let session = gateway.sessions().get(&key(stream, &token)).cloned();
    match session {
        Some(session) if session.send(call).await.is_ok() => {
            Ok(StatusCode::ACCEPTED.into_response())
        }
        _ => Err(Refusal(
            StatusCode::FORBIDDEN,
            "no stream is open with this Mesos-Stream-Id and password: subscribe again".into(),
        )),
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
    fn sessions(&self) -> MutexGuard<'_, HashMap<Key, mpsc::Sender<Call>>> {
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

    async fn subscribe(
        self: Arc<Self>,
        subscribe: Subscribe,
        token: String,
    ) -> Result<Response, Refusal> {
        let stream = format!("{:032x}", fastrand::u128(..));
        let (key, (events, outbound)) = (key(&stream, &token), mpsc::channel(QUEUE));
        if let Some(session) = self.start(subscribe, token).await? {
            let (calls, inbound) = mpsc::channel(QUEUE);
            self.sessions().insert(key.clone(), calls);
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
    async fn start(&self, subscribe: Subscribe, token: String) -> Result<Option<Session>, Refusal> {
        let id = subscribe.framework_info.id.as_ref().filter(|id| !id.value.is_empty());
        let Ok(resume) = id.map(|id| id.value.parse()).transpose() else { return Ok(None) };
        let mut access = self.config.access.clone();
        access.token = token;
        match Session::start(Client::connect(access).await?, subscribe, resume, &self.config.shape)
            .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            started => Ok(Some(started?)),
        }
    }
}
