//! Explains a role, a framework or a job. The cluster knows a detached job only as a framework, and only while it runs.

use std::sync::Arc;

use offerd_cluster::Cluster;
use offerd_model::explanation::{DemandExplanation, DemandExplanationParts, Explanation, Wait};
use offerd_model::job::{JobSpec, JobView};
use offerd_model::views::StoreState;
use offerd_model::{FrameworkId, JobId};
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
        let subject = subject.trim();
        if subject.parse::<JobId>().is_ok_and(|id| self.jobs.view(id).is_ok()) {
            return self.explain_job(find_job(&self.jobs, subject, &by)?, &by).await;
        }
        let named = |person| self.jobs.latest_named(subject, by.reach(), person);
        let own = named(Some(by.name()));
        match (self.ask_cluster(subject.into(), &by).await, own) {
            // The cluster has taken the name for that of a framework, which may be another person's job.
            (Ok(found), Some(own)) if own.ended_at.is_none() && !is_role(subject, &found) => {
                self.explain_job(own, &by).await
            }
            (Err(_), Some(own)) => self.explain_job(own, &by).await,
            (Err(missing), None) if missing.code() == Code::NotFound => {
                Err(named(None).map_or(missing, |job| self.not_running(&job)))
            }
            (answer, _) => answer,
        }
    }

    async fn explain_job(&self, job: JobView, by: &Caller) -> Result<Explanation, Status> {
        let Some(&framework) = job.frameworks.last().filter(|_| job.ended_at.is_none()) else {
            return Err(self.not_running(&job));
        };
        let mut explanation = self.ask_cluster(framework.to_string(), by).await?;
        if explanation.demands.is_empty() {
            explanation.demands.extend(self.own_hold(job, framework));
            explanation.waiting_demands = explanation.demands.len() as u64;
        }
        Ok(explanation)
    }

    async fn ask_cluster(&self, subject: String, by: &Caller) -> Result<Explanation, Status> {
        let (reach, fair) = (by.reach().clone(), self.fair_shares.get().await?);
        self.driver
            .request(move |cluster: &mut Cluster, now| {
                cluster.explain_to(&reach, &subject, &fair, now)
            })
            .await
    }

    /// A job that holds its tasks back asks the cluster for nothing, so only the job can say why they wait.
    fn own_hold(&self, job: JobView, framework: FrameworkId) -> Option<DemandExplanation> {
        let waiting = job.count.saturating_sub(job.succeeded + job.failed + job.running);
        let (wait, summary, advice) = if let Some(&first) = job.waits_for.first() {
            let (name, more) = (self.jobs.view(first).ok()?.name, job.waits_for.len() - 1);
            let more = if more > 0 { format!(", and for {more} more") } else { String::new() };
            let advice = format!("`offerd job show {first}` says how far that has come.");
            (
                Wait::Dependency,
                format!("it waits for job {first} ({name}) to end{more}"),
                vec![advice],
            )
        } else {
            let most = job.max_running.filter(|&most| waiting > 0 && job.running >= most)?;
            (
                Wait::MaxRunning,
                format!("its --max-running is {most}, and so many are under way"),
                Vec::new(),
            )
        };
        let explanation = DemandExplanationParts {
            framework,
            framework_name: job.name,
            is_job: true,
            demand: JobSpec::DEMAND.parse().ok()?,
            role: job.role,
            shape: job.shape,
            placement: job.placement,
            waiting: Some(waiting),
            wait,
            until: None,
            summary,
            agents: Vec::new(),
            advice,
            expected_start: None,
        };
        Some(explanation.into())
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

fn is_role(subject: &str, explanation: &Explanation) -> bool {
    explanation.roles.iter().any(|role| role.name.as_str() == subject)
}
