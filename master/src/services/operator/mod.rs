//! `OperatorService`: listings, and an operator's or a team's control of the cluster.

mod dry_runs;
mod explanations;
mod output;
mod stops;

use std::sync::Arc;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use offerd_cluster::{Change, Cluster, Drain, Error, Page};
use offerd_model::events::{EventFilter, EventKind, EventView};
use offerd_model::outcome::{RoleDiff, RolesChanged, RolesChangedParts};
use offerd_model::views::{FairShare, FairShareParts, TaskFilter};
use offerd_model::{
    AgentName, DrainPlan, RoleChange, RoleName, RolePolicy, SettingKey, TaskSearch, Time, limits,
};
use offerd_proto::v1::operator_service_server::OperatorService;
use offerd_proto::{convert, v1};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tonic::{Request, Response, Status};

use self::dry_runs::DryRuns;
use self::explanations::Explanations;
use self::stops::{Stops, TaskStop};
use super::Backend;
use super::audit::Audit;
use super::changes::PolicyChanges;
use super::history_queries::HistoryQueries;
use super::job::find_job;
use super::replies::{Replies, Reply, listing, parse, reply};
use crate::access::{Caller, caller};
use crate::controllers::Jobs;
use crate::driver::{DriverHandle, FairShareCache};
use crate::election::LeaderStatus;
use crate::error::status::{invalid, refused};
use crate::history::{EventLog, Scanned, event};
use crate::stores::{SharedStore, encode_backup};

#[derive(Debug)]
pub(super) struct OperatorApi {
    driver: DriverHandle,
    leader: watch::Receiver<LeaderStatus>,
    fair_shares: FairShareCache,
    jobs: Jobs,
    store: SharedStore,
    events: Arc<EventLog>,
    history: HistoryQueries,
    changes: PolicyChanges,
    dry_runs: DryRuns,
    explanations: Explanations,
    stops: Stops,
    audit: Audit,
}

impl OperatorApi {
    pub(super) fn new(backend: &Backend, changes: PolicyChanges) -> Self {
        Self {
            driver: backend.driver.clone(),
            leader: backend.leader.clone(),
            fair_shares: backend.fair_shares.clone(),
            jobs: backend.jobs.clone(),
            store: backend.store.clone(),
            events: backend.events.clone(),
            history: HistoryQueries::new(backend.driver.clone(), &backend.archives, backend.term),
            changes,
            dry_runs: DryRuns::new(backend.driver.clone()),
            explanations: Explanations::new(backend),
            stops: Stops::new(backend),
            audit: Audit::new(backend),
        }
    }

    async fn change_roles(
        &self,
        by: Arc<Caller>,
        plan: impl FnOnce(&Cluster) -> Result<Vec<RoleDiff>, Error> + Send + 'static,
        dry_run: bool,
    ) -> Result<RolesChanged, Status> {
        if !dry_run && !by.is_operator() {
            return Err(by.denied("cannot change roles: ask an operator"));
        }
        if !by.reach().is_whole() {
            return Err(by.denied(
                "cannot have a dry run, which names the tasks of all roles: ask an operator",
            ));
        }
        if dry_run {
            return self.dry_runs.forecast(plan).await;
        }
        let plan =
            |cluster: &Cluster, _| plan(cluster).map(|diffs| (Change::Roles(diffs.clone()), diffs));
        let changes = self.changes.make(by, plan, |_, diffs| diffs).await?;
        Ok(RolesChangedParts { changes, forecast: None }.into())
    }

    async fn change_agent(
        &self,
        by: Arc<Caller>,
        name: AgentName,
        plan: impl FnOnce(&Cluster, &AgentName, Time) -> Result<Change, Error> + Send + 'static,
    ) -> Reply<v1::Agent> {
        let plan = |cluster: &Cluster, now| Ok((plan(cluster, &name, now)?, name));
        let agent = self.changes.make(by, plan, |cluster, name| cluster.agent(&name)).await?;
        reply(agent.map_err(refused)?)
    }

    async fn stop_task(
        &self,
        request: Request<v1::StopTaskRequest>,
        stop: TaskStop,
    ) -> Reply<v1::Task> {
        let id = parse(&request.get_ref().task_id)?;
        let grace = convert::duration(request.get_ref().grace).map_err(invalid)?;
        self.driver.wait_for_returning_task(id).await?;
        reply(self.stops.stop_task(id, stop, grace, caller(&request)).await?)
    }
}

/// Leaves out of a page what the caller may not see.
fn only<View, Key>(mut page: Page<View, Key>, is_shown: impl Fn(&View) -> bool) -> Page<View, Key> {
    page.items.retain(is_shown);
    page
}

#[tonic::async_trait]
impl OperatorService for OperatorApi {
    type ListRolesStream = Replies<v1::RolePage>;
    type ListShortagesStream = Replies<v1::ShortagePage>;
    type ListAgentsStream = Replies<v1::AgentPage>;
    type ListFrameworksStream = Replies<v1::FrameworkPage>;
    type ListOffersStream = Replies<v1::OfferPage>;
    type ListTasksStream = Replies<v1::TaskPage>;
    type SearchTasksStream = Replies<v1::TaskPage>;
    type ListClusterSamplesStream = Replies<v1::ClusterSamplePage>;
    type ListUsageStream = Replies<v1::UsagePage>;
    type ListFairSharesStream = Replies<v1::FairSharePage>;
    type ListEventsStream = Replies<v1::EventPage>;
    type BackupStream = Replies<v1::BackupPiece>;

    async fn get_cluster(&self, _: Request<v1::GetClusterRequest>) -> Reply<v1::Cluster> {
        let leader = self.leader.borrow().clone();
        let address = leader.address().to_string();
        let mut view = self.driver.read(move |cluster, _| cluster.status(&address)).await?;
        view.standbys = leader.standbys().to_vec();
        view.store = Some(self.store.health().view());
        reply(view)
    }

    async fn list_cluster_samples(
        &self,
        _: Request<v1::ListClusterSamplesRequest>,
    ) -> Reply<Self::ListClusterSamplesStream> {
        let samples = self.driver.read(|cluster, _| cluster.samples()).await?;
        listing(stream::iter([Ok(samples)]), |samples| v1::ClusterSamplePage { samples })
    }

    async fn list_roles(&self, _: Request<v1::ListRolesRequest>) -> Reply<Self::ListRolesStream> {
        listing(self.driver.pages(|cluster, after, _| cluster.roles(after)), |roles| v1::RolePage {
            roles,
        })
    }

    async fn list_fair_shares(
        &self,
        _: Request<v1::ListFairSharesRequest>,
    ) -> Reply<Self::ListFairSharesStream> {
        let fair = self.fair_shares.get().await?;
        let share = |(name, &share): (&RoleName, _)| {
            FairShare::from(FairShareParts { name: name.clone(), share })
        };
        listing(stream::iter([Ok(fair.with_children.iter().map(share).collect())]), |shares| {
            v1::FairSharePage { shares }
        })
    }

    async fn set_role(&self, request: Request<v1::SetRoleRequest>) -> Reply<v1::RolesChanged> {
        let (by, request) = (caller(&request), request.into_inner());
        let name: RoleName = parse(&request.name)?;
        let change: RoleChange = convert::field(request.policy).map_err(invalid)?;
        let v1::ChangeOptions { dry_run, force } = request.options.unwrap_or_default();
        let plan = move |cluster: &Cluster| cluster.plan_set_role(&name, &change, force);
        reply(self.change_roles(by, plan, dry_run).await?)
    }

    async fn replace_role(&self, request: Request<v1::SetRoleRequest>) -> Reply<v1::RolesChanged> {
        let (by, request) = (caller(&request), request.into_inner());
        let name: RoleName = parse(&request.name)?;
        let stated: RoleChange = convert::field(request.policy).map_err(invalid)?;
        let policy = stated.applied_to(&RolePolicy::default());
        let v1::ChangeOptions { dry_run, force } = request.options.unwrap_or_default();
        let plan = move |cluster: &Cluster| cluster.plan_replace_role(&name, policy, force);
        reply(self.change_roles(by, plan, dry_run).await?)
    }

    async fn apply_roles(
        &self,
        request: Request<v1::ApplyRolesRequest>,
    ) -> Reply<v1::RolesChanged> {
        let (by, request) = (caller(&request), request.into_inner());
        let roles = convert::policies(request.roles).map_err(invalid)?;
        let v1::ChangeOptions { dry_run, force } = request.options.unwrap_or_default();
        let plan = move |cluster: &Cluster| cluster.plan_apply_roles(&roles, force);
        reply(self.change_roles(by, plan, dry_run).await?)
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Reply<v1::Explanation> {
        reply(self.explanations.explain(&request.get_ref().subject, caller(&request)).await?)
    }

    async fn explain_past(
        &self,
        request: Request<v1::ExplainPastRequest>,
    ) -> Reply<v1::PastExplanation> {
        let role = parse(&request.get_ref().role)?;
        let since = convert::optional_time(request.get_ref().since).ok_or_else(|| {
            Status::invalid_argument("`since` is not set: say from when to sum up")
        })?;
        reply(
            self.driver
                .request(move |cluster, now| cluster.explain_past(&role, since, now))
                .await?,
        )
    }

    async fn remove_role(
        &self,
        request: Request<v1::RemoveRoleRequest>,
    ) -> Reply<v1::RemoveRoleResponse> {
        let name = parse(&request.get_ref().name)?;
        self.change_roles(caller(&request), move |cluster| cluster.plan_remove_role(&name), false)
            .await?;
        reply(v1::RemoveRoleResponse {})
    }

    async fn list_shortages(
        &self,
        request: Request<v1::ListShortagesRequest>,
    ) -> Reply<Self::ListShortagesStream> {
        let by = caller(&request);
        let mut shortages = self.driver.read(|cluster, _| cluster.shortages()).await?;
        shortages.retain(|shortage| by.reach().covers(&shortage.role));
        listing(stream::iter([Ok(shortages)]), |shortages| v1::ShortagePage { shortages })
    }

    async fn list_agents(
        &self,
        _: Request<v1::ListAgentsRequest>,
    ) -> Reply<Self::ListAgentsStream> {
        listing(self.driver.pages(|cluster, after, _| cluster.agents(after)), |agents| {
            v1::AgentPage { agents }
        })
    }

    async fn get_agent(&self, request: Request<v1::GetAgentRequest>) -> Reply<v1::Agent> {
        let name = parse(&request.get_ref().name)?;
        reply(self.driver.request(move |cluster, _| cluster.agent(&name)).await?)
    }

    async fn drain_agent(&self, request: Request<v1::DrainAgentRequest>) -> Reply<v1::Agent> {
        let mut plan = DrainPlan::default();
        plan.deadline = convert::duration(request.get_ref().deadline).map_err(invalid)?;
        let plan = move |cluster: &Cluster, name: &AgentName, now| {
            cluster.plan_drain(
                std::slice::from_ref(name),
                Drain::of(plan, cluster.clock_offset().date(now)),
            )
        };
        self.change_agent(caller(&request), parse(&request.get_ref().name)?, plan).await
    }

    async fn drain_agents(
        &self,
        request: Request<v1::DrainAgentsRequest>,
    ) -> Reply<v1::DrainAgentsResponse> {
        let by = caller(&request);
        let (names, plan): (Vec<_>, _) = request.into_inner().try_into().map_err(invalid)?;
        let plan = move |cluster: &Cluster, now| {
            Ok((cluster.plan_drain(&names, Drain::of(plan, cluster.clock_offset().date(now)))?, ()))
        };
        self.changes.make(by, plan, |_, ()| ()).await?;
        reply(v1::DrainAgentsResponse {})
    }

    async fn resume_agent(&self, request: Request<v1::ResumeAgentRequest>) -> Reply<v1::Agent> {
        self.change_agent(caller(&request), parse(&request.get_ref().name)?, |cluster, name, _| {
            cluster.plan_resume(std::slice::from_ref(name))
        })
        .await
    }

    async fn remove_agent(
        &self,
        request: Request<v1::RemoveAgentRequest>,
    ) -> Reply<v1::RemoveAgentResponse> {
        let name = parse(&request.get_ref().name)?;
        let plan = move |cluster: &Cluster, _| Ok((cluster.plan_remove_agent(&name)?, ()));
        self.changes.make(caller(&request), plan, |_, ()| ()).await?;
        reply(v1::RemoveAgentResponse {})
    }

    async fn backup(&self, request: Request<v1::BackupRequest>) -> Reply<Self::BackupStream> {
        let (by, driver) = (caller(&request), self.driver.clone());
        let (store, audit) = (self.store.clone(), self.audit.clone());
        let make = async move {
            // A store that takes no writes is the one that most needs a backup, so a failure here does not stop it.
            _ = driver.store(Cluster::checkpoint_with_past).await;
            let entries = store.read_whole().await;
            let file = entries
                .and_then(|entries| block_in_place(|| encode_backup(&entries, "the store".into())));
            let file = file.map_err(|error| Status::unavailable(error.to_string()))?;
            audit.record(&by, event(EventKind::Access, "backup taken".into()));
            let pieces = file.chunks(limits::MESSAGE_BYTES / 4);
            let pieces =
                Vec::from_iter(pieces.map(|data| Ok(v1::BackupPiece { data: data.into() })));
            Ok::<_, Status>(stream::iter(pieces))
        };
        // The work is done within the stream, since reading a large store may take longer than a call may.
        Ok(Response::new(stream::once(make).try_flatten().boxed()))
    }

    async fn list_frameworks(
        &self,
        request: Request<v1::ListFrameworksRequest>,
    ) -> Reply<Self::ListFrameworksStream> {
        let by = caller(&request);
        let page = move |cluster: &Cluster, after, _| {
            only(cluster.frameworks(after), |each| cluster.is_seen_by(each.id, by.reach()))
        };
        listing(self.driver.pages(page), |frameworks| v1::FrameworkPage { frameworks })
    }

    async fn teardown_framework(
        &self,
        request: Request<v1::TeardownFrameworkRequest>,
    ) -> Reply<v1::TeardownFrameworkResponse> {
        let id = parse(&request.get_ref().framework_id)?;
        self.stops.tear_down(id, caller(&request)).await?;
        reply(v1::TeardownFrameworkResponse {})
    }

    async fn list_offers(
        &self,
        request: Request<v1::ListOffersRequest>,
    ) -> Reply<Self::ListOffersStream> {
        let by = caller(&request);
        let page = move |cluster: &Cluster, after, _| {
            only(cluster.offers(after), |offer| by.reach().covers(&offer.role))
        };
        listing(self.driver.pages(page), |offers| v1::OfferPage { offers })
    }

    async fn rescind_offer(
        &self,
        request: Request<v1::RescindOfferRequest>,
    ) -> Reply<v1::RescindOfferResponse> {
        let (by, id) = (caller(&request), parse(&request.get_ref().offer_id)?);
        self.stops.rescind(id, &by).await?;
        reply(v1::RescindOfferResponse {})
    }

    async fn list_tasks(
        &self,
        request: Request<v1::ListTasksRequest>,
    ) -> Reply<Self::ListTasksStream> {
        let by = caller(&request);
        let filter = TaskFilter::try_from(request.into_inner()).map_err(invalid)?;
        if filter.since.is_some() || filter.job.is_some() {
            let job =
                filter.job.map(|id| find_job(&self.jobs, &id.to_string(), &by)).transpose()?;
            return self.history.list_tasks(filter, job, by).await;
        }
        let gaps = if filter.include_ended {
            self.history.beyond_memory().await?
        } else {
            stream::empty().boxed()
        };
        let page = move |cluster: &Cluster, after, _| {
            only(cluster.tasks(&filter, after), |task| by.reach().covers(&task.record.role))
        };
        let tasks =
            listing(self.driver.pages(page), |tasks| v1::TaskPage { tasks, gaps: Vec::new() })?;
        Ok(tasks.map(|tasks| tasks.chain(gaps).boxed()))
    }

    async fn search_tasks(
        &self,
        request: Request<v1::SearchTasksRequest>,
    ) -> Reply<Self::SearchTasksStream> {
        let by = caller(&request);
        let search = TaskSearch::try_from(request.into_inner()).map_err(invalid)?;
        let job = search.job.map(|id| find_job(&self.jobs, &id.to_string(), &by)).transpose()?;
        self.history.search_tasks(search, job, by).await
    }

    async fn get_task(&self, request: Request<v1::GetTaskRequest>) -> Reply<v1::Task> {
        let id = parse(&request.get_ref().task_id)?;
        reply(self.history.show_task(id, &caller(&request)).await?)
    }

    async fn kill_task(&self, request: Request<v1::StopTaskRequest>) -> Reply<v1::Task> {
        self.stop_task(request, TaskStop::Kill).await
    }

    async fn revoke_task(&self, request: Request<v1::StopTaskRequest>) -> Reply<v1::Task> {
        self.stop_task(request, TaskStop::Revoke).await
    }

    async fn read_output(&self, request: Request<v1::ReadOutputRequest>) -> Reply<v1::OutputChunk> {
        let by = caller(&request);
        reply(output::read(&self.driver, &self.history, request.into_inner(), &by).await?)
    }

    async fn list_usage(
        &self,
        request: Request<v1::ListUsageRequest>,
    ) -> Reply<Self::ListUsageStream> {
        let by = caller(&request);
        let by_framework = move |cluster: &Cluster, after, now| {
            only(cluster.usage_by_framework(after, now), |each| {
                each.framework.is_some_and(|id| cluster.is_seen_by(id, by.reach()))
            })
        };
        let pages = if request.get_ref().by_role {
            self.driver.pages(Cluster::usage_by_role)
        } else {
            self.driver.pages(by_framework)
        };
        listing(pages, |summaries| v1::UsagePage { summaries })
    }

    async fn list_events(
        &self,
        request: Request<v1::ListEventsRequest>,
    ) -> Reply<Self::ListEventsStream> {
        let (by, driver) = (caller(&request), self.driver.clone());
        let may_see = move |event: &EventView| match event.kind {
            EventKind::Policy | EventKind::Agent | EventKind::Store => true,
            EventKind::Access => by.is_operator(),
            _ => by.reach().covers_all(&event.role),
        };
        let filter = EventFilter::try_from(request.into_inner()).map_err(invalid)?;
        let events = self.events.list(filter, may_see).boxed();
        // A follower is told when the term ends, so that it can ask the next leader.
        let pages = stream::unfold((events, driver), async |(mut events, driver)| {
            let page = tokio::select! {
                page = events.next() => page?,
                stopping = driver.stopped() => Err(stopping),
            };
            Some((page, (events, driver)))
        });
        let pack = |Scanned { entries, gaps }: Scanned<EventView>| {
            let gaps = Vec::from_iter(gaps.into_iter().map(v1::Gap::from));
            let first = (!gaps.is_empty()).then_some(v1::EventPage { events: Vec::new(), gaps });
            let batches = offerd_proto::batches(entries.into_iter().map(v1::ClusterEvent::from));
            let rest = batches.map(|events| v1::EventPage { events, gaps: Vec::new() });
            stream::iter(first.into_iter().chain(rest).map(Ok))
        };
        Ok(Response::new(pages.map_ok(pack).try_flatten().boxed()))
    }

    async fn list_settings(&self, _: Request<v1::ListSettingsRequest>) -> Reply<v1::SettingList> {
        let settings =
            self.driver.read(|cluster, _| SettingKey::ALL.map(|key| cluster.setting(key))).await?;
        reply(v1::SettingList { settings: settings.map(Into::into).into() })
    }

    async fn set_setting(&self, request: Request<v1::SetSettingRequest>) -> Reply<v1::Setting> {
        let (by, request) = (caller(&request), request.into_inner());
        let key = parse(&request.key)?;
        let plan =
            move |cluster: &Cluster, _| Ok((cluster.plan_set_setting(key, &request.value)?, key));
        reply(self.changes.make(by, plan, Cluster::setting).await?)
    }
}
