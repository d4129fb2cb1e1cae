//! How other tasks reach the driver. Every method fails with `UNAVAILABLE` once the term has ended.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use offerd_cluster::{Cluster, Page, Ticket};
use offerd_model::{Settings, TaskId, Time};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::{Command, DriverState, QUEUE};
use crate::error::status::{refused, stopping};

/// How often a call that waits for a returning agent checks whether it is back.
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Debug, Clone)]
pub(crate) struct DriverHandle(mpsc::Sender<Command>);

impl DriverHandle {
    pub(super) fn new() -> (Self, mpsc::Receiver<Command>) {
        let (sender, commands) = mpsc::channel(QUEUE);
        (Self(sender), commands)
    }

    /// Queues a command, and does not wait for it to run.
    pub(crate) async fn send(
        &self,
        command: impl FnOnce(&mut DriverState, Time) + Send + 'static,
    ) -> Result<(), Status> {
        self.0.send(Box::new(command)).await.map_err(|_| stopping())
    }

    /// Runs a command, and returns its result.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut DriverState, Time) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        self.send(move |state, now| _ = reply.send(command(state, now))).await?;
        answer.await.map_err(|_| stopping())
    }

    /// Looks at the cluster.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Cluster, Time) -> T + Send + 'static,
    ) -> Result<T, Status> {
        self.ask(|state, now| look(state.cluster(), now)).await
    }

    /// Makes a request that the cluster may refuse.
    pub(crate) async fn request<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Cluster, Time) -> Result<T, offerd_cluster::Error> + Send + 'static,
    ) -> Result<T, Status> {
        self.ask(|state, now| request(state.cluster_mut(), now)).await?.map_err(refused)
    }

    /// Waits for something that an agent brings when it registers: its connection, or one of its tasks. It waits
    /// only in the first seconds of a term, when a refusal would be wrong a moment later.
    pub(crate) async fn wait_for_returning_agent(
        &self,
        is_back: impl Fn(&Cluster) -> bool + Clone + Send + 'static,
    ) -> Result<(), Status> {
        let may_come =
            move |cluster: &Cluster, now| cluster.expects_agents(now) && !is_back(cluster);
        while self.read(may_come.clone()).await? {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    /// As [`Self::wait_for_returning_agent`], for the agent that has this task.
    pub(crate) async fn wait_for_returning_task(&self, id: TaskId) -> Result<(), Status> {
        self.wait_for_returning_agent(move |cluster| cluster.task(id).is_ok()).await
    }

    /// Has the cluster ask for a write, and waits until that is stored.
    pub(crate) async fn store(
        &self,
        checkpoint: fn(&mut Cluster, Time) -> Ticket,
    ) -> Result<(), Status> {
        let begin = move |state: &mut DriverState, now| {
            let ticket = checkpoint(state.cluster_mut(), now);
            state.stored(ticket)
        };
        self.ask(begin).await?.await.map_err(Status::unavailable)
    }

    /// Streams a listing. The cluster is asked for each page only when the reader is ready for it.
    pub(crate) fn pages<View: Send + 'static, Key: Send + 'static>(
        &self,
        page: impl Fn(&Cluster, Option<Key>, Time) -> Page<View, Key> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<Vec<View>, Status>> {
        let (driver, page) = (self.clone(), Arc::new(page));
        // The state is `None` after the last page. Otherwise it has the key to go on from, if any.
        let pages = stream::try_unfold(Some(None), move |after| {
            let (driver, page) = (driver.clone(), page.clone());
            async move {
                let Some(after) = after else { return Ok(None) };
                let Page { items, next } =
                    driver.read(move |cluster, now| page(cluster, after, now)).await?;
                Ok(Some((items, next.map(Some))))
            }
        });
        pages.boxed()
    }

    /// Yields the present settings each time that it is asked, and ends with the term.
    pub(crate) fn settings(&self) -> impl Stream<Item = Settings> + use<> {
        stream::unfold(self.clone(), async |driver| {
            let settings = driver.read(|cluster, _| cluster.settings().clone()).await.ok()?;
            Some((settings, driver))
        })
    }

    /// Waits until the term has ended, and returns the status with which to end a stream.
    pub(crate) async fn stopped(&self) -> Status {
        self.0.closed().await;
        stopping()
    }
}
