//! Deletes the artifacts that jobs no longer need. It is a task of its own, since S3 can be slow or down.

use std::sync::Arc;
use std::time::Duration;

use offerd_model::job::JobState;
use tokio::time::sleep;
use tonic::Status;

use super::Jobs;
use crate::driver::DriverHandle;
use crate::stores::ArtifactStore;

const EVERY: Duration = Duration::from_secs(10);
const COUNT_AGAIN_AFTER: Duration = Duration::from_secs(2);

impl Jobs {
    /// Runs until the driver stops.
    pub(crate) async fn expire_results(self, artifacts: Arc<ArtifactStore>, driver: DriverHandle) {
        let mut last_problem = String::new();
        let mut note = |outcome: Result<(), Status>| {
            let problem = outcome.err().map(|error| error.message().to_owned()).unwrap_or_default();
            if last_problem.is_empty() && !problem.is_empty() {
                tracing::warn!("{problem}");
            }
            last_problem = problem;
        };
        while let failure @ Err(_) = artifacts.results.count(|job| self.views.quota_role(job)).await
        {
            note(failure);
            sleep(COUNT_AGAIN_AFTER).await;
        }
        let look = |cluster: &offerd_cluster::Cluster, now| {
            (cluster.settings().artifact_age, cluster.clock_offset().date(now))
        };
        while let Ok((age, date)) = driver.read(look).await {
            note(self.delete_expired(&artifacts, |since| since + age <= date).await);
            sleep(EVERY.min(age)).await;
        }
    }

    async fn delete_expired(
        &self,
        artifacts: &ArtifactStore,
        is_old: impl Fn(offerd_model::Time) -> bool,
    ) -> Result<(), Status> {
        let (results, needed) = (&artifacts.results, self.views.needed_as_inputs());
        for (id, holding) in results.holdings() {
            let job = self.views.read(id, |job| (job.state, job.ended_at));
            let is_expired = match job {
                Some((_, ended_at)) => ended_at.is_some_and(&is_old),
                // A job that this leader never knew may only be missing from a backup, so its files get their time.
                None => holding.role.is_some() || is_old(holding.last_stored_at),
            };
            if is_expired && !needed.contains_key(&id) {
                results.delete(id).await?;
            } else if holding.has_checkpoints && matches!(job, Some((JobState::Finished, _))) {
                results.delete_checkpoints(id).await?;
            }
        }
        Ok(())
    }
}
