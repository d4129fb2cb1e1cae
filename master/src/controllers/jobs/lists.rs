//! Reads the lists of sweeps from the artifact store, for the jobs that a leader has inherited or retried.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use offerd_files::Items;
use offerd_model::{FilesId, JobId};
use tokio::sync::Mutex;
use tokio::task::{JoinSet, spawn_blocking};
use tonic::{Code, Status};

use crate::error::status::{internal, invalid};
use crate::stores::ArtifactStore;

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) async fn read_list(artifacts: &ArtifactStore, id: &FilesId) -> Result<Items, Status> {
    let files = artifacts.files.read(id, artifacts.spool()).await?;
    spawn_blocking(move || Items::unpack(&files)).await.map_err(internal)?.map_err(invalid)
}

pub(super) struct ListReader {
    artifacts: Arc<ArtifactStore>,
    wanted: BTreeSet<JobId>,
    reads: JoinSet<(JobId, Result<Items, String>)>,
    /// A list takes twice its size while it is read, so one is read at a time.
    turn: Arc<Mutex<()>>,
}

impl ListReader {
    pub(super) fn new(artifacts: Arc<ArtifactStore>) -> Self {
        Self { artifacts, wanted: BTreeSet::new(), reads: JoinSet::new(), turn: Arc::default() }
    }

    /// Begins to read a job's list, unless that is being done. It keeps trying while the store is failing.
    pub(super) fn want(&mut self, job: JobId, list: FilesId) {
        if !self.wanted.insert(job) {
            return;
        }
        let (artifacts, turn) = (self.artifacts.clone(), self.turn.clone());
        self.reads.spawn(async move {
            loop {
                let turn = turn.lock().await;
                match read_list(&artifacts, &list).await {
                    Err(error) if matches!(error.code(), Code::Unavailable | Code::Internal) => {
                        drop(turn)
                    }
                    outcome => return (job, outcome.map_err(|error| error.message().into())),
                }
                tokio::time::sleep(RETRY_AFTER).await;
            }
        });
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> Option<(JobId, Result<Items, String>)> {
        let (job, outcome) = self.reads.join_next().await?.ok()?;
        self.wanted.remove(&job);
        Some((job, outcome))
    }
}
