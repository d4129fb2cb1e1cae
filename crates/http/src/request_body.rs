//! Bounds the size and the time of a request's body, and how many large ones are in memory.

use std::io;
use std::sync::{Arc, OnceLock};

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::http::header::CONNECTION;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::limits::Limits;

/// All the connections of a server share one.
#[derive(Debug, Clone)]
pub(crate) struct BodyReader {
    limits: Limits,
    turns: Arc<Semaphore>,
}

/// What became of one body. A large body keeps its turn until this is dropped, so keep this for as long
/// as the handler may have the bytes.
#[derive(Debug, Default)]
pub(crate) struct Receipt {
    turn: OnceLock<OwnedSemaphorePermit>,
    refusal: OnceLock<(StatusCode, String)>,
}

struct Reading {
    reader: BodyReader,
    incoming: Incoming,
    receipt: Arc<Receipt>,
    bytes: usize,
    deadline: Instant,
}

impl BodyReader {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, turns: Arc::new(Semaphore::new(limits.large_bodies)) }
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits
    }

    /// Returns a body that fails if it passes a limit. Nothing is read until it is polled.
    pub(crate) fn bound(&self, incoming: Incoming) -> (Body, Arc<Receipt>) {
        let receipt = Arc::<Receipt>::default();
        let reading = Reading {
            reader: self.clone(),
            incoming,
            receipt: receipt.clone(),
            bytes: 0,
            deadline: Instant::now() + self.limits.body_time,
        };
        let chunks = stream::try_unfold(reading, async |mut reading| {
            io::Result::Ok(reading.next().await?.map(|chunk| (chunk, reading)))
        });
        (Body::from_stream(chunks), receipt)
    }
}

impl Receipt {
    /// If the body passed a limit, the response that says so. It replaces the handler's.
    pub(crate) fn refusal(&self) -> Option<Response> {
        let (code, why) = self.refusal.get()?;
        Some((*code, [(CONNECTION, "close")], format!("{why}\n")).into_response())
    }
}

impl Reading {
    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        self.make_room().await?;
        let deadline = self.deadline.min(Instant::now() + self.reader.limits.stall);
        let Ok(frame) = timeout_at(deadline, self.incoming.frame()).await else {
            let why = "the body did not arrive in time: send it again, with no pause";
            return Err(self.refuse(StatusCode::REQUEST_TIMEOUT, why.into()));
        };
        let Some(frame) = frame.transpose().map_err(io::Error::other)? else { return Ok(None) };
        let chunk = frame.into_data().unwrap_or_default();
        self.bytes += chunk.len();
        Ok(Some(chunk))
    }

    /// Checks the body's size as far as it is known, and waits for a turn if it is large.
    async fn make_room(&self) -> io::Result<()> {
        let Limits { body_bytes, small_bytes, .. } = self.reader.limits;
        let size = self.incoming.size_hint().lower().saturating_add(self.bytes as u64);
        if size > body_bytes as u64 {
            let why = format!("the body is over {} MiB: send less at a time", body_bytes >> 20);
            return Err(self.refuse(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        if size > small_bytes as u64 && self.receipt.turn.get().is_none() {
            let turn = self.reader.turns.clone().acquire_owned();
            let Ok(Ok(turn)) = timeout_at(self.deadline, turn).await else {
                let why = "too many large requests are under way: try again";
                return Err(self.refuse(StatusCode::SERVICE_UNAVAILABLE, why.into()));
            };
            _ = self.receipt.turn.set(turn);
        }
        Ok(())
    }

    fn refuse(&self, code: StatusCode, why: String) -> io::Error {
        _ = self.receipt.refusal.set((code, why.clone()));
        io::Error::other(why)
    }
}
