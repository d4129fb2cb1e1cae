use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt, TryStreamExt};
use offerd_cluster::{Change, Cluster, Error, Page};
use offerd_model::views::TaskFilter;
use offerd_model::{AgentName, Invalid, RoleChange, RoleName, SettingKey, TaskId, Time, limits};
use offerd_proto::v1::operator_service_server::OperatorService;
use offerd_proto::v1::output_report::Result as OutputAnswer;
use offerd_proto::{convert, v1};
use prost::Message;
use tokio::task::block_in_place;
use tonic::{Request, Response, Status};

use super::{Replies, Reply, Services, invalid, refused};
use crate::backup;
use crate::driver::{AgentMail, State};
use crate::leadership::Office;
use crate::store::Extent;

type Stop = fn(&mut Cluster, TaskId, Option<Duration>, Time) -> Result<(), Error>;

pub(super) fn parse<T: FromStr<Err = Invalid>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(invalid)
}

impl Services {
    /// The cluster is asked for a page only when the reader is ready for it.
    pub(super) fn pages<View: Send + 'static, Key: Send + 'static>(
        &self,
        page: impl Fn(&Cluster, Option<Key>, Time) -> Page<View, Key> + Send + Sync + 'static,
    ) -> Replies<Vec<View>> {
        let (driver, page) = (self.driver.clone(), Arc::new(page));
        let pages = stream::try_unfold(Some(None), move |after| {
            let (driver, page) = (driver.clone(), page.clone());
            async move {
                let Some(after) = after else { return Ok(None) };
                let Page { items, next } =
                    driver.ask(move |state, now| page(&state.cluster, after, now)).await?;
                Ok(Some((items, next.map(Some))))
            }
        });
        pages.boxed()
    }

    /// Streams a listing.
    fn list<View, Key, Item, Batch>(
        &self,
        page: impl Fn(&Cluster, Option<Key>, Time) -> Page<View, Key> + Send + Sync + 'static,
        pack: fn(Vec<Item>) -> Batch,
    ) -> Reply<Replies<Batch>>
    where
        View: Into<Item> + Send + 'static,
        Key: Send + 'static,
        Item: Message + 'static,
        Batch: Send + 'static,
    {
        let batches = move |items: Vec<View>| {
            stream::iter(Vec::from_iter(
                offerd_proto::batches(items.into_iter().map(Into::into)).map(pack).map(Ok),
            ))
        };
        Ok(Response::new(self.pages(page).map_ok(batches).try_flatten().boxed()))
    }

    async fn change_agent(
        &self,
        name: AgentName,
        plan: impl FnOnce(&Cluster, &AgentName, Time) -> Result<Change, Error> + Send + 'static,
    ) -> Reply<v1::Agent> {
        let plan = |cluster: &Cluster, now| Ok((plan(cluster, &name, now)?, name));
        let agent = self.change(plan, |cluster, name| cluster.agent(&name)).await?;
        Ok(Response::new(agent.map_err(refused)?.into()))
    }

    async fn stop_task(&self, request: v1::StopTaskRequest, stop: Stop) -> Reply<v1::Task> {
        let (id, grace) =
            (parse(&request.task_id)?, convert::duration(request.grace).map_err(invalid)?);
        let task = self
            .act(move |cluster, now| stop(cluster, id, grace, now).and_then(|()| cluster.task(id)))
            .await?;
        Ok(Response::new(task.into()))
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
    type BackupStream = Replies<v1::BackupPiece>;

    async fn get_cluster(&self, _: Request<v1::GetClusterRequest>) -> Reply<v1::Cluster> {
        let Office { address, standbys, .. } = self.office.borrow().clone();
        let mut view = self.ask(move |cluster, _| Ok(cluster.status(&address.to_string()))).await?;
        view.standbys = standbys;
        Ok(Response::new(view.into()))
    }

    async fn list_roles(&self, _: Request<v1::ListRolesRequest>) -> Reply<Self::ListRolesStream> {
        self.list(|cluster, after, _| cluster.roles(after), |roles| v1::RolePage { roles })
    }

    async fn set_role(&self, request: Request<v1::SetRoleRequest>) -> Reply<v1::RolesChanged> {
        let request = request.into_inner();
        let name: RoleName = parse(&request.name)?;
        let change: RoleChange = convert::field(request.policy).map_err(invalid)?;
        let v1::ChangeOptions { dry_run, force } = request.options.unwrap_or_default();
        Ok(Response::new(
            self.change_roles(move |cluster| cluster.plan_set_role(&name, &change, force), dry_run)
                .await?
                .into(),
        ))
    }

    async fn apply_roles(
        &self,
        request: Request<v1::ApplyRolesRequest>,
    ) -> Reply<v1::RolesChanged> {
        let request = request.into_inner();
        let roles = convert::policies(request.roles).map_err(invalid)?;
        let v1::ChangeOptions { dry_run, force } = request.options.unwrap_or_default();
        Ok(Response::new(
            self.change_roles(move |cluster| cluster.plan_apply_roles(&roles, force), dry_run)
                .await?
                .into(),
        ))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Reply<v1::Explanation> {
        let subject = request.into_inner().subject;
        Ok(Response::new(
            self.ask(move |cluster, now| cluster.explain(&subject, now)).await?.into(),
        ))
    }

    async fn remove_role(
        &self,
        request: Request<v1::RemoveRoleRequest>,
    ) -> Reply<v1::RemoveRoleResponse> {
        let name = parse(&request.get_ref().name)?;
        self.change_roles(move |cluster| cluster.plan_remove_role(&name), false).await?;
        Ok(Response::new(v1::RemoveRoleResponse {}))
    }

    async fn list_agents(
        &self,
        _: Request<v1::ListAgentsRequest>,
    ) -> Reply<Self::ListAgentsStream> {
        self.list(|cluster, after, _| cluster.agents(after), |agents| v1::AgentPage { agents })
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
        self.change_agent(parse(&request.get_ref().name)?, plan).await
    }

    async fn resume_agent(&self, request: Request<v1::ResumeAgentRequest>) -> Reply<v1::Agent> {
        self.change_agent(parse(&request.get_ref().name)?, |cluster, name, _| {
            cluster.plan_resume(name)
        })
        .await
    }

    async fn remove_agent(
        &self,
        request: Request<v1::RemoveAgentRequest>,
    ) -> Reply<v1::RemoveAgentResponse> {
        let name = parse(&request.get_ref().name)?;
        self.change(move |cluster, _| Ok((cluster.plan_remove_agent(&name)?, ())), |_, ()| ())
            .await?;
        Ok(Response::new(v1::RemoveAgentResponse {}))
    }

    async fn backup(&self, _: Request<v1::BackupRequest>) -> Reply<Self::BackupStream> {
        let entries = self.store.lock().await.read_all(Extent::Whole).await;
        let file = entries
            .and_then(|entries| block_in_place(|| backup::encode(&entries, "the store".into())));
        let file = file.map_err(|error| Status::unavailable(error.to_string()))?;
        let pieces: Vec<_> = file
            .chunks(limits::MESSAGE_BYTES / 4)
            .map(|data| Ok(v1::BackupPiece { data: data.into() }))
            .collect();
        Ok(Response::new(stream::iter(pieces).boxed()))
    }

    async fn list_frameworks(
        &self,
        _: Request<v1::ListFrameworksRequest>,
    ) -> Reply<Self::ListFrameworksStream> {
        self.list(
            |cluster, after, _| cluster.frameworks(after),
            |frameworks| v1::FrameworkPage { frameworks },
        )
    }

    async fn teardown_framework(
        &self,
        request: Request<v1::TeardownFrameworkRequest>,
    ) -> Reply<v1::TeardownFrameworkResponse> {
        let id = parse(&request.get_ref().framework_id)?;
        self.act(move |cluster, now| cluster.teardown(id, now)).await?;
        Ok(Response::new(v1::TeardownFrameworkResponse {}))
    }

    async fn list_offers(
        &self,
        _: Request<v1::ListOffersRequest>,
    ) -> Reply<Self::ListOffersStream> {
        self.list(|cluster, after, _| cluster.offers(after), |offers| v1::OfferPage { offers })
    }

    async fn rescind_offer(
        &self,
        request: Request<v1::RescindOfferRequest>,
    ) -> Reply<v1::RescindOfferResponse> {
        let id = parse(&request.get_ref().offer_id)?;
        self.ask(move |cluster, now| cluster.rescind(id, now)).await?;
        Ok(Response::new(v1::RescindOfferResponse {}))
    }

    async fn list_tasks(
        &self,
        request: Request<v1::ListTasksRequest>,
    ) -> Reply<Self::ListTasksStream> {
        let filter = TaskFilter::try_from(request.into_inner()).map_err(invalid)?;
        if filter.since.is_some() || filter.job.is_some() {
            return self.list_past_tasks(filter).await;
        }
        self.list(
            move |cluster, after, _| cluster.tasks(&filter, after),
            |tasks| v1::TaskPage { tasks },
        )
    }

    async fn get_task(&self, request: Request<v1::GetTaskRequest>) -> Reply<v1::Task> {
        let id = parse(&request.get_ref().task_id)?;
        Ok(Response::new(self.find_task(id).await?.into()))
    }

    async fn kill_task(&self, request: Request<v1::StopTaskRequest>) -> Reply<v1::Task> {
        self.stop_task(request.into_inner(), Cluster::kill).await
    }

    async fn revoke_task(&self, request: Request<v1::StopTaskRequest>) -> Reply<v1::Task> {
        self.stop_task(request.into_inner(), Cluster::revoke).await
    }

    async fn read_output(&self, request: Request<v1::ReadOutputRequest>) -> Reply<v1::OutputChunk> {
        let request = request.into_inner();
        let task: TaskId = parse(&request.task_id)?;
        let agent: Option<AgentName> = convert::optional(&request.agent).map_err(invalid)?;
        let wait = convert::duration(request.wait)
            .map_err(invalid)?
            .unwrap_or_default()
            .min(limits::OUTPUT_WAIT);
        let gone = || {
            Status::unavailable(
                "the master or the task's agent is going away: try again when it is back",
            )
        };

        let pass_on = move |state: &mut State, now| {
            let link = state.cluster.output_link(task, agent.as_ref()).map_err(refused)?;
            let (number, answer) = state.agents.get_mut(&link).ok_or_else(gone)?.reads.open()?;
            let (task_id, wait) = (task.to_string(), convert::put_duration(wait));
            state.mail_agent(
                link,
                AgentMail::Read(v1::OutputOrder {
                    request: number,
                    task_id,
                    from: request.from,
                    wait,
                }),
                now,
            );
            Ok::<_, Status>(answer)
        };
        match self.driver.ask(pass_on).await??.await.map_err(|_| gone())? {
            OutputAnswer::Chunk(chunk) => Ok(Response::new(chunk)),
            OutputAnswer::Error(message) => Err(Status::internal(message)),
        }
    }

    async fn list_usage(
        &self,
        request: Request<v1::ListUsageRequest>,
    ) -> Reply<Self::ListUsageStream> {
        let pack = |summaries| v1::UsagePage { summaries };
        if request.get_ref().by_role {
            self.list(Cluster::usage_by_role, pack)
        } else {
            self.list(Cluster::usage_by_framework, pack)
        }
    }

    async fn list_settings(&self, _: Request<v1::ListSettingsRequest>) -> Reply<v1::SettingList> {
        let settings =
            self.ask(|cluster, _| Ok(SettingKey::ALL.map(|key| cluster.setting(key)))).await?;
        Ok(Response::new(v1::SettingList { settings: settings.map(Into::into).into() }))
    }

    async fn set_setting(&self, request: Request<v1::SetSettingRequest>) -> Reply<v1::Setting> {
        let request = request.into_inner();
        let key = parse(&request.key)?;
        let plan =
            move |cluster: &Cluster, _| Ok((cluster.plan_set_setting(key, &request.value)?, key));
        Ok(Response::new(self.change(plan, Cluster::setting).await?.into()))
    }
}
