//! One request for a page: who asks, for what, and how old the figures are that they get.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use futures_util::future::{FutureExt, TryFutureExt};
use offerd_client::{AgentName, Client, Error, ErrorKind};
use tokio::time::{Instant, timeout_at};

use super::Totals;
use super::cache::{Answer, Asker, Audience, Question, Value};
use crate::Dashboard;
use crate::access::{Session, Viewer};
use crate::params::Params;

/// After this long a page goes out with what there is, and the script fetches the rest.
const PROMPT: Duration = Duration::from_millis(800);
/// How long a page that someone opens waits for what it cannot do without.
const PATIENCE: Duration = Duration::from_secs(5);
/// A read that has gone on for this long is worth a warning.
const SLOW: Duration = Duration::from_secs(3);

/// How the error ends that stands for a read which is still under way.
const SILENT: &str = "has not answered yet";

/// An answer that a page can do without. It is `None` while that is still being read.
pub(crate) type Part<T> = Option<Result<Arc<T>, Error>>;

#[derive(Debug, Clone)]
pub(crate) struct Visit(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    dashboard: Arc<Dashboard>,
    session: Session,
    query: Params,
    form: Params,
    is_refresh: bool,
    began_at: Instant,
    freshness: Mutex<Freshness>,
}

/// Of all the answers that a page has had.
#[derive(Debug, Clone, Default)]
pub(crate) struct Freshness {
    pub(crate) oldest: Option<Instant>,
    /// Why one of them is older than it should be.
    pub(crate) trouble: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(request.extensions.remove().expect("every request for a page has its visit"))
    }
}

impl Visit {
    pub(crate) fn new(
        dashboard: Arc<Dashboard>,
        session: Session,
        query: Params,
        form: Params,
        is_refresh: bool,
    ) -> Self {
        let (began_at, freshness) = (Instant::now(), Mutex::default());
        Self(Arc::new(Inner { dashboard, session, query, form, is_refresh, began_at, freshness }))
    }

    pub(crate) fn session(&self) -> &Session {
        &self.0.session
    }

    pub(crate) fn viewer(&self) -> &Viewer {
        self.0.session.viewer()
    }

    pub(crate) fn query(&self) -> &Params {
        &self.0.query
    }

    /// It is empty unless the request is a POST.
    pub(crate) fn form(&self) -> &Params {
        &self.0.form
    }

    pub(crate) fn totals(&self) -> &Totals {
        &self.0.dashboard.totals
    }

    pub(crate) fn freshness(&self) -> MutexGuard<'_, Freshness> {
        self.0.freshness.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the cluster, with the viewer's credential.
    pub(crate) async fn change<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let outcome = call.await;
        self.0.dashboard.cache.note_change();
        outcome
    }

    /// Waits only a moment for an answer that the page can do without.
    pub(crate) async fn part<T>(
        &self,
        answer: impl Future<Output = Result<Arc<T>, Error>>,
    ) -> Part<T> {
        // At `PROMPT` the cache stops waiting and gives its old answer. This waits a little longer, so as to get that.
        let until = self.0.began_at + PROMPT + Duration::from_millis(10);
        timeout_at(until, answer)
            .await
            .ok()
            .filter(|answer| !answer.as_ref().is_err_and(is_silence))
    }

    /// Waits up to [`PATIENCE`] for an answer, and then lets the page go out without it. Any other error is the page's.
    pub(crate) async fn patiently<T>(
        &self,
        answer: impl Future<Output = Result<Arc<T>, Error>>,
    ) -> Result<Part<T>, Error> {
        match answer.await {
            Err(error) if is_silence(&error) => Ok(None),
            answer => Ok(Some(Ok(answer?))),
        }
    }

    /// A question whose answer depends on the credential's roles. `text` must tell it from all others.
    pub(super) fn question(&self, text: impl Into<String>) -> Question {
        let (mut roles, is_operator) =
            (self.viewer().credential().roles.clone(), self.viewer().is_operator());
        roles.sort();
        Question { audience: Audience::Covering { roles, is_operator }, ..Question::public(text) }
    }

    /// Answers from the cache, which may call `read` with the viewer's client.
    pub(super) async fn answer<T: Send + Sync + 'static, F>(
        &self,
        question: Question,
        read: impl FnOnce(Client) -> F,
    ) -> Result<Arc<T>, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (Inner { dashboard, is_refresh, began_at, .. }, viewer) = (&*self.0, self.viewer());
        let asker = Asker {
            credential: &viewer.credential().name,
            is_refresh: *is_refresh,
            newer_by: *began_at + PROMPT,
            first_by: *began_at + if *is_refresh { PROMPT } else { PATIENCE },
        };
        let read =
            || read(viewer.client().clone()).map_ok(|value| Arc::new(value) as Value).boxed();
        let known = dashboard.cache.ask(&question, asker, read).await;
        let silence = || silence(question.agent.as_ref());
        let failure = known.failure_of(asker.credential).cloned();
        let is_denied = failure.as_ref().is_some_and(|error| error.kind() == ErrorKind::Denied);
        let is_allowed =
            |answer: &Answer| !is_denied && viewer.may_see_what_was_read_at(answer.asked_at);
        let Some(Answer { value, asked_at }) = known.answer.filter(is_allowed) else {
            return Err(failure.unwrap_or_else(silence));
        };
        let is_slow = known.reading_since.is_some_and(|since| since.elapsed() > SLOW);
        let trouble = failure.or(is_slow.then(silence)).map(|error| error.to_string());
        let mut freshness = self.freshness();
        let ageing = (!question.is_final).then_some(asked_at);
        freshness.oldest = freshness.oldest.into_iter().chain(ageing).min();
        freshness.trouble = freshness.trouble.take().or(trouble);
        Ok(value.downcast().expect("each question has answers of one type"))
    }
}

fn silence(agent: Option<&AgentName>) -> Error {
    let who = agent.map_or("the master".into(), |name| format!("agent {name}"));
    Error::new(ErrorKind::Unavailable, format!("{who} {SILENT}"))
}

fn is_silence(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable && error.to_string().ends_with(SILENT)
}
