//! The questions that pages ask.
//!
//! Only what docs/security.md says that every team sees may be a public question.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use offerd_client::{
    Accounts, AgentName, AgentView, ClusterView, Error, EventFilter, EventView, Explanation,
    FrameworkView, Gap, JobId, JobView, PastExplanation, RoleName, ScheduleView, ServiceName,
    ServiceView, TaskId, TaskSearch, TaskView, Time, VolumeView,
};

use super::cache::Question;
use super::fleet::Fleet;
use super::{Excerpt, Stream, Visit};
use crate::RoleShare;
use crate::overview::recent_revocations;

/// A list of more than this counts as a large answer.
const SMALL_ROWS: u32 = 100;

type Answer<T> = Result<Arc<T>, Error>;

/// How far back to look. A question must not name a time, or no two pages would ask the same.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Period {
    Last(Duration),
    All,
}

impl Period {
    fn start(self) -> Time {
        match self {
            Self::Last(length) => {
                SystemTime::now().checked_sub(length).map(Time::from).unwrap_or_default()
            }
            Self::All => Time::default(),
        }
    }
}

/// Part of the history, newest first.
#[derive(Debug)]
pub(crate) struct Found<T> {
    pub(crate) items: Vec<T>,
    pub(crate) gaps: Vec<Gap>,
}

impl Visit {
    pub(crate) async fn status(&self) -> Answer<ClusterView> {
        self.answer(Question::public("status"), async |client| client.status().await).await
    }

    pub(crate) async fn roles(&self) -> Answer<Vec<RoleShare>> {
        self.answer(Question::public("roles"), async |client| RoleShare::read_all(&client).await)
            .await
    }

    pub(crate) async fn past(&self, role: RoleName, period: Period) -> Answer<PastExplanation> {
        let text = format!("past {role} {period:?}");
        self.answer(Question::public(text), async move |client| {
            client.explain_past(&role, period.start()).await
        })
        .await
    }

    pub(crate) async fn fleet(&self) -> Answer<Fleet> {
        self.answer(Question::public("agents"), async |client| Fleet::read(&client).await).await
    }

    pub(crate) async fn agent(&self, name: AgentName) -> Answer<AgentView> {
        self.answer(Question::public(format!("agent {name}")), async move |client| {
            client.agent(&name).await
        })
        .await
    }

    /// `subject` is a role, or the id of a job or a framework.
    pub(crate) async fn explanation(&self, subject: String) -> Answer<Explanation> {
        self.answer(self.question(format!("explain {subject}")), async move |client| {
            client.explain(&subject).await
        })
        .await
    }

    /// Oldest first.
    pub(crate) async fn jobs(&self) -> Answer<Vec<JobView>> {
        self.answer(self.question("jobs"), async |client| client.jobs().await?.all().await).await
    }

    pub(crate) async fn job(&self, id: JobId) -> Answer<JobView> {
        self.answer(self.question(format!("job {id}")), async move |client| client.job(id).await)
            .await
    }

    pub(crate) async fn account(&self, id: JobId) -> Answer<Accounts> {
        self.answer(self.question(format!("account {id}")), async move |client| {
            client.accounts(None, Some(id)).await
        })
        .await
    }

    /// The indices whose outputs are stored.
    pub(crate) async fn outputs(&self, id: JobId) -> Answer<Vec<u64>> {
        self.answer(self.question(format!("outputs {id}")), async move |client| {
            client.outputs(id).await
        })
        .await
    }

    /// With `ended`, also the tasks that have ended in that period.
    pub(crate) async fn tasks(
        &self,
        mut search: TaskSearch,
        ended: Option<Period>,
    ) -> Answer<Found<TaskView>> {
        let text = format!("tasks {search:?} {ended:?}");
        self.answer(self.question(text).large(search.limit > SMALL_ROWS), async move |client| {
            search.since = ended.map(Period::start);
            let (items, gaps) = client.search_tasks(&search).await?.all_with_gaps().await?;
            Ok(Found { items, gaps })
        })
        .await
    }

    pub(crate) async fn task(&self, id: TaskId) -> Answer<TaskView> {
        self.answer(self.question(format!("task {id}")), async move |client| client.task(id).await)
            .await
    }

    /// The part of a task's output that ends at `until`, or else the last part.
    pub(crate) async fn excerpt(
        &self,
        task: &TaskView,
        stream: Stream,
        until: Option<u64>,
    ) -> Answer<Excerpt> {
        // What was read before a task's end must not pass for all that it has printed.
        let (has_ended, task) = (task.status.state.is_terminal(), task.record.clone());
        let text = format!("output {} {stream} {until:?} {has_ended}", task.id);
        let (is_final, agent) = (has_ended || until.is_some(), Some(task.agent.clone()));
        let question = Question { is_final, agent, ..self.question(text).large(true) };
        self.answer(question, async move |client| {
            Excerpt::read(&client, &task, stream, until, is_final).await
        })
        .await
    }

    pub(crate) async fn frameworks(&self) -> Answer<Vec<FrameworkView>> {
        self.answer(self.question("frameworks"), async |client| {
            client.frameworks().await?.all().await
        })
        .await
    }

    pub(crate) async fn services(&self) -> Answer<Vec<ServiceView>> {
        self.answer(self.question("services"), async |client| client.services().await?.all().await)
            .await
    }

    pub(crate) async fn service(&self, name: ServiceName, role: RoleName) -> Answer<ServiceView> {
        let text = format!("service {role} {name}");
        self.answer(self.question(text), async move |client| {
            client.service(&name, Some(&role)).await
        })
        .await
    }

    pub(crate) async fn schedules(&self) -> Answer<Vec<ScheduleView>> {
        self.answer(self.question("schedules"), async |client| {
            client.schedules().await?.all().await
        })
        .await
    }

    pub(crate) async fn volumes(&self) -> Answer<Vec<VolumeView>> {
        self.answer(self.question("volumes"), async |client| client.volumes().await?.all().await)
            .await
    }

    pub(crate) async fn events(&self, filter: EventFilter) -> Answer<Found<EventView>> {
        self.answer(
            self.question(format!("events {filter:?}")).large(filter.last > SMALL_ROWS),
            async move |client| {
                let (items, gaps) = client.events(&filter).await?.all_with_gaps().await?;
                Ok(Found { items: items.into_iter().rev().collect(), gaps })
            },
        )
        .await
    }

    /// Those of the last hour, latest first.
    pub(crate) async fn revocations(&self, most: u32) -> Answer<Vec<EventView>> {
        self.answer(self.question(format!("revocations {most}")), async move |client| {
            recent_revocations(&client, most).await
        })
        .await
    }
}
