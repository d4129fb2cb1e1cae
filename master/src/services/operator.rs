use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use offerd_cluster::{Change, Cluster, Error, Page};

use offerd_model::events::{EventFilter, EventKind, EventView};
use offerd_model::views::{FairShare, FairShareParts, TaskFilter};
use offerd_model::{AgentName, RoleChange, RoleName, SettingKey, TaskId, Time, limits};
use offerd_proto::v1::operator_service_server::OperatorService;
use offerd_proto::{convert, v1};
use tokio::task::block_in_place;
use tonic::{Request, Response, Status};

use super::{Replies, Reply, Services, invalid, listing, parse, refused};
use crate::access::{Caller, caller};
use crate::backup;
use crate::events::event;
use crate::leadership::Office;
use crate::store::Extent;

type Stop = fn(&mut Cluster, TaskId, Option<Duration>, Time) -> Result<(), Error>;

fn only<View, Key>(mut page: Page<View, Key>, is_shown: impl Fn(&View) -> bool) -> Page<View, Key> {
    page.items.retain(is_shown);
    page
}

impl Services {
    async fn change_agent(
        &self,
        by: Arc<Caller>,
        name: AgentName,
        plan: impl FnOnce(&Cluster, &AgentName, Time) -> Result<Change, Error> + Send + 'static,
    ) -> Reply<v1::Agent> {
        let plan = |cluster: &Cluster, now| Ok((plan(cluster, &name, now)?, name));
        let agent = self.change(by, plan, |cluster, name| cluster.agent(&name)).await?;
        Ok(Response::new(agent.map_err(refused)?.into()))
    }

    async fn stop_task(
        &self,
        request: Request<v1::StopTaskRequest>,
        stop: Stop,
        done: &'static str,
    ) -> Reply<v1::Task> {
        let (id, grace) = (
            parse(&request.get_ref().task_id)?,
            convert::duration(request.get_ref().grace).map_err(invalid)?,
        );
        let action = move |cluster: &mut Cluster, by: &Caller, now| {
            let record = cluster.task(id).map_err(refused)?.record;
            by.check_role(&record.role, format_args!("task {id}"))?;
            let task =
                stop(cluster, id, grace, now).and_then(|()| cluster.task(id)).map_err(refused)?;
            let mut event = event(EventKind::Stop, format!("task {id} of {} {done}", record.role));
            (event.task, event.role, event.agent) =
                (Some(id), Some(record.role.clone()), Some(record.agent.clone()));
            Ok((task, event))
        };
        Ok(Response::new(self.act(caller(&request), action).await?.into()))
    }
}

#[tonic::async_trait]
impl OperatorService for Services {
    type ListRolesStream = Replies<v1::RolePage>;
    type ListAgentsStream = Replies<v1::AgentPage>;
    type ListFrameworksStream = Replies<v1::FrameworkPage>;
    type ListOffersStream = Replies<v1::OfferPage>;
    type ListTasksStream = Replies<v1::TaskPage>;
    type ListUsageStream = Replies<v1::UsagePage>;
    type ListFairSharesStream = Replies<v1::FairSharePage>;
    type ListEventsStream = Replies<v1::EventPage>;
    type BackupStream = Replies<v1::BackupPiece>;

    async fn get_cluster(&self, _: Request<v1::GetClusterRequest>) -> Reply<v1::Cluster> {
        let Office { address, standbys, .. } = self.office.borrow().clone();
        let mut view = self.ask(move |cluster, _| Ok(cluster.status(&address.to_string()))).await?;
        view.standbys = standbys;
        Ok(Response::new(view.into()))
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
        let fair = self.fair_shares.get(&self.driver).await?;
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
        Ok(Response::new(
            self.change_roles(
                by,
                move |cluster| cluster.plan_set_role(&name, &change, force),
                dry_run,
            )
            .await?
            .into(),
        ))
    }

    async fn apply_roles(
        &self,
        request: Request<v1::ApplyRolesRequest>,
    ) -> Reply<v1::RolesChanged> {
        let (by, request) = (caller(&request), request.into_inner());
        let roles = convert::policies(request.roles).map_err(invalid)?;
        let v1::ChangeOptions { dry_run, force } = request.options.unwrap_or_default();
        Ok(Response::new(
            self.change_roles(by, move |cluster| cluster.plan_apply_roles(&roles, force), dry_run)
                .await?
                .into(),
        ))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Reply<v1::Explanation> {
        let (by, mut subject) = (caller(&request), request.into_inner().subject);
        if let Some(id) = subject.trim().parse().ok().filter(|&id| self.jobs.view(id).is_ok()) {
            let job = self.find_job(id, &by)?;
            let idle = || {
                Status::failed_precondition(format!(
                    "job {id} is not running: `offerd job show` says how it stands"
                ))
            };
            subject = job
                .frameworks
                .last()
                .filter(|_| job.ended_at.is_none())
                .ok_or_else(idle)?
                .to_string();
        }
        let fair = self.fair_shares.get(&self.driver).await?;
        Ok(Response::new(
            self.ask(move |cluster, now| cluster.explain_to(&by.reach, &subject, &fair, now))
                .await?
                .into(),
        ))
    }

    async fn remove_role(
        &self,
        request: Request<v1::RemoveRoleRequest>,
    ) -> Reply<v1::RemoveRoleResponse> {
        let name = parse(&request.get_ref().name)?;
        self.change_roles(caller(&request), move |cluster| cluster.plan_remove_role(&name), false)
            .await?;
        Ok(Response::new(v1::RemoveRoleResponse {}))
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
        Ok(Response::new(self.ask(move |cluster, _| cluster.agent(&name)).await?.into()))
    }

    async fn drain_agent(&self, request: Request<v1::DrainAgentRequest>) -> Reply<v1::Agent> {
        let deadline = convert::duration(request.get_ref().deadline).map_err(invalid)?;
        let plan = move |cluster: &Cluster, name: &_, now| {
            cluster.plan_drain(name, deadline.map(|after| now + after))
        };
        self.change_agent(caller(&request), parse(&request.get_ref().name)?, plan).await
    }

    async fn resume_agent(&self, request: Request<v1::ResumeAgentRequest>) -> Reply<v1::Agent> {
        self.change_agent(caller(&request), parse(&request.get_ref().name)?, |cluster, name, _| {
            cluster.plan_resume(name)
        })
        .await
    }

    async fn remove_agent(
        &self,
        request: Request<v1::RemoveAgentRequest>,
    ) -> Reply<v1::RemoveAgentResponse> {
        let name = parse(&request.get_ref().name)?;
        self.change(
            caller(&request),
            move |cluster, _| Ok((cluster.plan_remove_agent(&name)?, ())),
            |_, ()| (),
        )
        .await?;
        Ok(Response::new(v1::RemoveAgentResponse {}))
    }

    async fn backup(&self, request: Request<v1::BackupRequest>) -> Reply<Self::BackupStream> {
        let entries = self.store.lock().await.read_all(Extent::Whole).await;
        let file = entries
            .and_then(|entries| block_in_place(|| backup::encode(&entries, "the store".into())));
        let file = file.map_err(|error| Status::unavailable(error.to_string()))?;
        self.record(&caller(&request), event(EventKind::Access, "backup taken".into()));
        let pieces: Vec<_> = file
            .chunks(limits::MESSAGE_BYTES / 4)
            .map(|data| Ok(v1::BackupPiece { data: data.into() }))
            .collect();
        Ok(Response::new(stream::iter(pieces).boxed()))
    }

    async fn list_frameworks(
        &self,
        request: Request<v1::ListFrameworksRequest>,
    ) -> Reply<Self::ListFrameworksStream> {
        let by = caller(&request);
        let page = move |cluster: &Cluster, after, _| {
            only(cluster.frameworks(after), |each| cluster.is_seen_by(each.id, &by.reach))
        };
        listing(self.driver.pages(page), |frameworks| v1::FrameworkPage { frameworks })
    }

    async fn teardown_framework(
        &self,
        request: Request<v1::TeardownFrameworkRequest>,
    ) -> Reply<v1::TeardownFrameworkResponse> {
        let id = parse(&request.get_ref().framework_id)?;
        let action = move |cluster: &mut Cluster, by: &Caller, now| {
            let role = cluster.sole_role_of(id).cloned();
            cluster
                .check_owner(id, &by.reach)
                .and_then(|()| cluster.teardown(id, now))
                .map_err(refused)?;
            let mut event = event(EventKind::Stop, format!("framework {id} torn down"));
            event.role = role;
            Ok(((), event))
        };
        self.act(caller(&request), action).await?;
        Ok(Response::new(v1::TeardownFrameworkResponse {}))
    }

    async fn list_offers(
        &self,
        request: Request<v1::ListOffersRequest>,
    ) -> Reply<Self::ListOffersStream> {
        let by = caller(&request);
        let page = move |cluster: &Cluster, after, _| {
            only(cluster.offers(after), |offer| by.reach.covers(&offer.role))
        };
        listing(self.driver.pages(page), |offers| v1::OfferPage { offers })
    }

    async fn rescind_offer(
        &self,
        request: Request<v1::RescindOfferRequest>,
    ) -> Reply<v1::RescindOfferResponse> {
        let (by, id) = (caller(&request), parse(&request.get_ref().offer_id)?);
        let role = self.ask(move |cluster, _| cluster.role_of_offer(id).cloned()).await?;
        by.check_role(&role, format_args!("offer {id}"))?;
        self.ask(move |cluster, now| cluster.rescind(id, now)).await?;
        let mut event = event(EventKind::Stop, format!("offer {id} to {role} rescinded"));
        event.role = Some(role);
        self.record(&by, event);
        Ok(Response::new(v1::RescindOfferResponse {}))
    }

    async fn list_tasks(
        &self,
        request: Request<v1::ListTasksRequest>,
    ) -> Reply<Self::ListTasksStream> {
        let by = caller(&request);
        let filter = TaskFilter::try_from(request.into_inner()).map_err(invalid)?;
        if filter.since.is_some() || filter.job.is_some() {
            return self.list_past_tasks(filter, by).await;
        }
        let page = move |cluster: &Cluster, after, _| {
            only(cluster.tasks(&filter, after), |task| by.reach.covers(&task.record.role))
        };
        listing(self.driver.pages(page), |tasks| v1::TaskPage { tasks })
    }

    async fn get_task(&self, request: Request<v1::GetTaskRequest>) -> Reply<v1::Task> {
        let id = parse(&request.get_ref().task_id)?;
        Ok(Response::new(self.find_task(id, &caller(&request)).await?.into()))
    }

    async fn kill_task(&self, request: Request<v1::StopTaskRequest>) -> Reply<v1::Task> {
        self.stop_task(request, Cluster::kill, "killed").await
    }

    async fn revoke_task(&self, request: Request<v1::StopTaskRequest>) -> Reply<v1::Task> {
        self.stop_task(request, Cluster::revoke, "revoked").await
    }

    async fn read_output(&self, request: Request<v1::ReadOutputRequest>) -> Reply<v1::OutputChunk> {
        let by = caller(&request);
        self.read_from_agent(request.into_inner(), &by).await.map(Response::new)
    }

    async fn list_usage(
        &self,
        request: Request<v1::ListUsageRequest>,
    ) -> Reply<Self::ListUsageStream> {
        let by = caller(&request);
        let by_framework = move |cluster: &Cluster, after, now| {
            only(cluster.usage_by_framework(after, now), |each| {
                each.framework.is_some_and(|id| cluster.is_seen_by(id, &by.reach))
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
            EventKind::Policy | EventKind::Agent => true,
            EventKind::Access => by.is_operator(),
            _ => by.reach.covers_all(&event.role),
        };
        let events = self
            .journal
            .list(EventFilter::try_from(request.into_inner()).map_err(invalid)?, may_see);
        let pages = stream::unfold((events.boxed(), driver), async |(mut events, driver)| {
            let page = tokio::select! { page = events.next() => page?, stopping = driver.stopped() => Err(stopping) };
            Some((page, (events, driver)))
        });
        listing(pages, |events| v1::EventPage { events })
    }

    async fn list_settings(&self, _: Request<v1::ListSettingsRequest>) -> Reply<v1::SettingList> {
        let settings =
            self.ask(|cluster, _| Ok(SettingKey::ALL.map(|key| cluster.setting(key)))).await?;
        Ok(Response::new(v1::SettingList { settings: settings.map(Into::into).into() }))
    }

    async fn set_setting(&self, request: Request<v1::SetSettingRequest>) -> Reply<v1::Setting> {
        let (by, request) = (caller(&request), request.into_inner());
        let key = parse(&request.key)?;
        let plan =
            move |cluster: &Cluster, _| Ok((cluster.plan_set_setting(key, &request.value)?, key));
        Ok(Response::new(self.change(by, plan, Cluster::setting).await?.into()))
    }
}
