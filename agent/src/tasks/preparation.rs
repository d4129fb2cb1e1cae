//! What must be done for a task before the keeper can start it: looking up its user, and copying its files.
//!
//! Each task is prepared by itself, can be stopped meanwhile, and has a limit on the time.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use offerd_model::TaskId;
use offerd_model::agent::Start;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::Failure;
use super::files::Stager;
use super::users::{Identity, Users};
use crate::keeper::{SLOW_START, StartLimit};

/// What a task's preparation has come to.
#[derive(Debug, Default)]
pub(super) struct Prepared {
    pub(super) identity: Identity,
    /// A folder with a copy of its files.
    pub(super) staged: Option<PathBuf>,
}

pub(super) enum News {
    /// The preparation is slow, and this is what it waits for.
    Slow(TaskId, String),
    Done(Start, Result<Prepared, Failure>),
}

pub(super) struct Preparations {
    users: Users,
    stager: Stager,
    start_timeout: Duration,
    /// The keeper does not know of these tasks yet.
    waiting: BTreeMap<TaskId, (Start, AbortHandle)>,
    jobs: JoinSet<(TaskId, Result<Prepared, Failure>)>,
    /// Each step of a task sends one message at most.
    slow: mpsc::UnboundedReceiver<(TaskId, String)>,
    tell_slow: mpsc::UnboundedSender<(TaskId, String)>,
}

impl Preparations {
    pub(super) fn new(users: Users, stager: Stager, start_timeout: Duration) -> Self {
        let (waiting, jobs, (tell_slow, slow)) =
            (BTreeMap::new(), JoinSet::new(), mpsc::unbounded_channel());
        Self { users, stager, start_timeout, waiting, jobs, slow, tell_slow }
    }

    /// Returns [`News::Done`] at once if there is nothing to wait for.
    pub(super) fn begin(&mut self, start: Start) -> Option<News> {
        let (id, spec) = (start.record.id, &start.spec);
        let lookup = self.users.look_up(spec.user.as_deref());
        let known = lookup.clone().map_or(Some(Ok(Identity::default())), FutureExt::now_or_never);
        if let (None, Some(identity)) = (&spec.files, known) {
            let prepared = identity.map(|identity| Prepared { identity, staged: None });
            return Some(News::Done(start, prepared));
        }
        let staging = spec.files.clone().map(|files| self.stager.stage(id, files));
        let (steps, own_timeout) = (self.steps(id), spec.timeout);
        let user = spec.user.clone().unwrap_or_default();
        let prepare = async move {
            let mut prepared = Prepared::default();
            if let Some(lookup) = lookup {
                let what = format!("waiting for the directory service to look up user {user:?}");
                prepared.identity = steps.run(what, own_timeout, lookup).await?;
            }
            if let Some(staging) = staging {
                let owner = prepared.identity.account.as_ref().map(|own| (own.uid, own.gid));
                // The task's own timeout does not apply, as the master may merely be restarting.
                let what = "waiting for its files to be fetched and copied".into();
                prepared.staged = Some(steps.run(what, None, staging.copy(owner)).await?);
            }
            Ok(prepared)
        };
        self.waiting.insert(id, (start, self.jobs.spawn(async move { (id, prepare.await) })));
        None
    }

    /// Returns whether the task was being prepared.
    pub(super) fn cancel(&mut self, id: TaskId) -> bool {
        self.waiting.remove(&id).inspect(|(_, job)| job.abort()).is_some()
    }

    pub(super) fn cancel_all(&mut self) {
        self.waiting.clear();
        self.jobs.abort_all();
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> News {
        loop {
            tokio::select! {
                Some((id, what)) = self.slow.recv() => if self.waiting.contains_key(&id) {
                    return News::Slow(id, what);
                },
                Some(done) = self.jobs.join_next() => if let Ok((id, prepared)) = done
                    && let Some((start, _)) = self.waiting.remove(&id)
                {
                    return News::Done(start, prepared);
                },
            }
        }
    }

    fn steps(&self, id: TaskId) -> Steps {
        Steps { id, start_timeout: self.start_timeout, slow: self.tell_slow.clone() }
    }
}

/// Runs the steps of one task's preparation.
struct Steps {
    id: TaskId,
    start_timeout: Duration,
    slow: mpsc::UnboundedSender<(TaskId, String)>,
}

impl Steps {
    async fn run<T>(
        &self,
        what: String,
        own_timeout: Option<Duration>,
        step: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let limit = StartLimit::new(Some(self.start_timeout), own_timeout).expect("one is given");
        let telling = async {
            let mut step = pin!(step);
            if let Ok(outcome) = timeout(SLOW_START, &mut step).await {
                return outcome;
            }
            _ = self.slow.send((self.id, what.clone()));
            step.await
        };
        let outcome = timeout(limit.time, telling).await;
        outcome.unwrap_or_else(|_| Err((limit.reason, limit.message(&what))))
    }
}
