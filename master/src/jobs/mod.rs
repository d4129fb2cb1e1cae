//! The jobs that the leader runs, and the files that they and other frameworks copy into sandboxes.

mod orders;
mod runner;
mod shelf;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offerd_jobs::Job;
use offerd_model::JobId;
use offerd_model::job::JobView;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

pub(crate) use self::runner::Runner;
pub(crate) use self::shelf::Shelf;
use crate::driver::stopping;

#[derive(Debug)]
pub(crate) enum Order {
    Submit(Box<Job>),
    Kill(JobId),
    Retry(JobId),
}

type Answer = oneshot::Sender<Result<JobView, Status>>;

/// The jobs as the store has them. Reading them never waits for a write.
#[derive(Debug, Clone, Default)]
struct Views(Arc<Mutex<BTreeMap<JobId, JobView>>>);

impl Views {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<JobId, JobView>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The way to the [`Runner`].
#[derive(Debug, Clone)]
pub(crate) struct Jobs {
    orders: mpsc::Sender<(Order, Answer)>,
    views: Views,
}

impl Jobs {
    /// Returns once it is stored.
    pub(crate) async fn order(&self, order: Order) -> Result<JobView, Status> {
        let (answer, answered) = oneshot::channel();
        self.orders.send((order, answer)).await.map_err(|_| stopping())?;
        answered.await.map_err(|_| stopping())?
    }

    pub(crate) fn view(&self, id: JobId) -> Result<JobView, Status> {
        self.views.lock().get(&id).cloned().ok_or_else(|| no_such_job(id))
    }

    /// Oldest first, each as it is when it is reached.
    pub(crate) fn views(&self) -> impl Iterator<Item = JobView> + use<> {
        let views = self.views.clone();
        let after = move |last| {
            views.lock().range((last, Bound::Unbounded)).next().map(|(_, view)| view.clone())
        };
        std::iter::successors(after(Bound::Unbounded), move |last| after(Bound::Excluded(last.id)))
    }
}

fn no_such_job(id: JobId) -> Status {
    Status::not_found(format!("there is no job {id}: `offerd job list` shows those there are"))
}
