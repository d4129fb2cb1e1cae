//! Explains a role, a framework or a job. The cluster knows a detached job only as a framework, and only while it runs.

use std::sync::Arc;

use offerd_cluster::Cluster;
use offerd_model::JobId;
use offerd_model::explanation::Explanation;
use offerd_model::job::JobView;
use offerd_model::views::StoreState;
use tonic::{Code, Status};

use crate::access::Caller;
use crate::controllers::Jobs;
use crate::driver::{DriverHandle, FairShareCache};
use crate::services::Backend;
use crate::services::job::find_job;
use crate::stores::StoreHealth;

#[derive(Debug)]
pub(super) struct Explanations {
    driver: DriverHandle,
    fair_shares: FairShareCache,
    jobs: Jobs,
    store: StoreHealth,
}

impl Explanations {
    pub(super) fn new(backend: &Backend) -> Self {
        Self {
            driver: backend.driver.clone(),
            fair_shares: backend.fair_shares.clone(),
            jobs: backend.jobs.clone(),
            store: backend.store.health(),
        }
    }

    pub(super) async fn explain(
        &self,
        subject: &str,
        by: Arc<Caller>,
    ) -> Result<Explanation, Status> {
        let (asked, reach) = (self.name_for_cluster(subject, &by)?, by.reach().clone());
        let fair = self.fair_shares.get().await?;
        let explain =
            move |cluster: &mut Cluster, now| cluster.explain_to(&reach, &asked, &fair, now);
        match self.driver.request(explain).await {
            Err(missing) if missing.code() == Code::NotFound => {
                let job = self.jobs.latest_named(subject.trim(), by.reach());
                Err(job.map_or(missing, |job| self.not_running(&job)))
            }
            answer => answer,
        }
    }

    /// Replaces the id of a job by that of its framework.
    fn name_for_cluster(&self, subject: &str, by: &Caller) -> Result<String, Status> {
        let id = match subject.trim().parse::<JobId>() {
            Ok(id) if self.jobs.view(id).is_ok() => id,
            _ => return Ok(subject.into()),
        };
        let job = find_job(&self.jobs, id, by)?;
        match job.frameworks.last() {
            Some(framework) if job.ended_at.is_none() => Ok(framework.to_string()),
            _ => Err(self.not_running(&job)),
        }
    }

    /// A job has no framework until that is stored, so a failing store can be what it waits for.
    fn not_running(&self, JobView { id, ended_at, .. }: &JobView) -> Status {
        let store = self.store.view();
        let why =
            store.problem.filter(|_| store.state == StoreState::Failing && ended_at.is_none());
        let why = why.unwrap_or_else(|| format!("`offerd job show {id}` says how it stands"));
        Status::failed_precondition(format!("job {id} is not running: {why}"))
    }
}
