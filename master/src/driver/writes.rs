//! Carries the cluster's writes to the store in another task, so that the driver never waits for a disk.

use offerd_cluster::{Record, Ticket};
use tokio::sync::{mpsc, oneshot};

use super::DriverHandle;
use crate::error::status::stopping;
use crate::records;
use crate::stores::SharedStore;

/// The driver's side.
#[derive(Debug)]
pub(super) struct Writes {
    to_writer: mpsc::Sender<Vec<Record>>,
    /// The calls that are answered once a write is done.
    waiting: Vec<(Ticket, oneshot::Sender<Result<(), String>>)>,
}

impl Writes {
    pub(super) fn new(driver: DriverHandle) -> (Self, ClusterWriter) {
        let (to_writer, batches) = mpsc::channel(1);
        (Self { to_writer, waiting: Vec::new() }, ClusterWriter { batches, driver })
    }

    /// The cluster starts a write only once it has heard how the last one went, so there is always room.
    pub(super) fn start(&self, records: Vec<Record>) {
        _ = self.to_writer.try_send(records);
    }

    pub(super) fn wait_for(
        &mut self,
        ticket: Ticket,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let (sender, outcome) = oneshot::channel();
        self.waiting.push((ticket, sender));
        async { outcome.await.unwrap_or_else(|_| Err(stopping().message().into())) }
    }

    /// Answers all who wait for `ticket` or an earlier one.
    pub(super) fn finish(&mut self, ticket: Ticket, outcome: &Result<(), String>) {
        for (_, sender) in self.waiting.extract_if(.., |(awaited, _)| *awaited <= ticket) {
            _ = sender.send(outcome.clone());
        }
    }
}

/// The task that stores the cluster's records, and tells the cluster how each write went.
#[derive(Debug)]
pub(crate) struct ClusterWriter {
    batches: mpsc::Receiver<Vec<Record>>,
    driver: DriverHandle,
}

impl ClusterWriter {
    pub(crate) async fn run(mut self, store: SharedStore) {
        while let Some(batch) = self.batches.recv().await {
            let writes: Vec<_> = batch.iter().flat_map(records::encode).collect();
            let outcome = store.write(&writes).await;
            _ = self.driver.send(move |state, now| state.cluster_mut().written(outcome, now)).await;
        }
    }
}
