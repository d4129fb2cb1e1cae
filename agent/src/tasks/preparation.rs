//! What must be done for a task before the keeper can start it: looking up its user, pulling its image, copying
//! its files, and opening its volumes.
//!
//! Each task is prepared by itself, can be stopped meanwhile, and has a limit on the time.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use offerd_model::agent::Start;
use offerd_model::{Capability, Reason, TaskId};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::Failure;
use super::provisions::{self, Provider, Provisions};
use super::staging::Stager;
use super::users::{Identity, Users};
use crate::images::{Lease, Pull};
use crate::keeper::{SLOW_START, StartLimit};

const SHOW_PULL_EVERY: Duration = Duration::from_secs(1);

/// What a task's preparation has come to.
#[derive(Debug, Default)]
pub(super) struct Prepared {
    pub(super) identity: Identity,
    pub(super) provisions: Provisions,
}

#[expect(
    clippy::large_enum_variant,
    reason = "nearly all news is of the large kind, and none is kept"
)]
pub(super) enum News {
    /// The preparation is slow, and this is what it waits for.
    Slow(TaskId, String),
    Done(Start, Result<Prepared, Failure>),
}

pub(super) struct Preparations {
    users: Users,
    stager: Stager,
    provider: Provider,
    start_timeout: Duration,
    /// The keeper does not know of these tasks yet.
    waiting: BTreeMap<TaskId, (Start, AbortHandle)>,
    jobs: JoinSet<(TaskId, Result<Prepared, Failure>)>,
    /// Each step of a task sends a message or two a second at most.
    slow: mpsc::UnboundedReceiver<(TaskId, String)>,
    tell_slow: mpsc::UnboundedSender<(TaskId, String)>,
}

impl Preparations {
    pub(super) fn new(
        users: Users,
        stager: Stager,
        provider: Provider,
        start_timeout: Duration,
    ) -> Self {
        let (waiting, jobs, (tell_slow, slow)) =
            (BTreeMap::new(), JoinSet::new(), mpsc::unbounded_channel());
        Self { users, stager, provider, start_timeout, waiting, jobs, slow, tell_slow }
    }

    /// Returns [`News::Done`] at once if there is nothing to wait for.
    pub(super) fn begin(&mut self, start: Start) -> Option<News> {
        let (id, spec) = (start.record.id, &start.spec);
        if let Some(why) = start.secrets.as_ref().and_then(|secrets| secrets.problem.clone()) {
            return Some(News::Done(start, Err((Reason::BadSecret, why))));
        }
        let lookup = self.users.look_up(spec.user.as_deref());
        let known = lookup.clone().map_or(Some(Ok(Identity::default())), FutureExt::now_or_never);
        let to_provide =
            provisions::are_needed(&start).then(|| (self.provider.clone(), start.clone()));
        let staging = self.stager.stage(id, spec);
        if let (None, None, Some(identity)) = (&staging, &to_provide, known) {
            let prepared = identity.map(|identity| Prepared { identity, ..Prepared::default() });
            return Some(News::Done(start, prepared));
        }
        let login = || start.secrets.as_ref()?.login.clone();
        let pull = spec
            .image
            .clone()
            .map(|image| self.provider.images.pull(image, start.record.role.clone(), login()));
        // What comes from the artifact store can have any size, and so take any time.
        let is_bounded = !spec.needs().has(Capability::Artifacts);
        let (steps, own_timeout) = (self.steps(id), spec.timeout);
        let user = spec.user.clone().unwrap_or_default();
        let prepare = async move {
            let (mut prepared, mut lease) = (Prepared::default(), None);
            let Prepared { identity, provisions } = &mut prepared;
            if let Some(lookup) = lookup {
                let what = format!("waiting for the directory service to look up user {user:?}");
                *identity = steps.run(what, own_timeout, lookup).await?;
            }
            if let Some(pull) = pull {
                lease = Some(steps.follow(&pull).await?);
            }
            if let Some(staging) = staging {
                let owner = identity.account.as_ref().map(|own| (own.uid, own.gid));
                // The task's own timeout does not apply, as the master may merely be restarting.
                let what = "waiting for its files to be fetched and copied".into();
                let fill = staging.fill(owner, |why| _ = steps.slow.send((id, why)));
                let staged = if is_bounded {
                    steps.run(what, None, fill).await
                } else {
                    steps.tell_if_slow(what, fill).await
                };
                provisions.staged = Some(staged?);
            }
            if let Some((provider, start)) = to_provide {
                let provide = provider.provide(
                    start,
                    identity.account.clone(),
                    lease,
                    provisions.staged.take(),
                );
                *provisions =
                    steps.run("waiting for the agent's disk".into(), None, provide).await?;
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
    /// Waits for a pull, and tells how far it has come. It has no limit, since a large image can take any time. It fails
    /// by itself if the registry falls silent.
    async fn follow(&self, pull: &Pull) -> Result<Arc<Lease>, Failure> {
        let (mut finish, mut told) = (pin!(pull.finish()), String::new());
        loop {
            if let Ok(outcome) = timeout(SHOW_PULL_EVERY, &mut finish).await {
                return outcome.map_err(|failure| (failure.reason(), failure.message));
            }
            let what = pull.describe();
            if std::mem::replace(&mut told, what.clone()) != what {
                _ = self.slow.send((self.id, what));
            }
        }
    }

    async fn run<T>(
        &self,
        what: String,
        own_timeout: Option<Duration>,
        step: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let limit = StartLimit::new(Some(self.start_timeout), own_timeout).expect("one is given");
        let outcome = timeout(limit.time, self.tell_if_slow(what.clone(), step)).await;
        outcome.unwrap_or_else(|_| Err((limit.reason, limit.message(&what))))
    }

    async fn tell_if_slow<T>(&self, what: String, step: impl Future<Output = T>) -> T {
        let mut step = pin!(step);
        if let Ok(outcome) = timeout(SLOW_START, &mut step).await {
            return outcome;
        }
        _ = self.slow.send((self.id, what));
        step.await
    }
}
