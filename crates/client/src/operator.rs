//! The connection to a cluster, and the operator's calls.

use std::collections::BTreeMap;
use std::future::Future;
use std::time::Duration;

use futures_util::TryStreamExt;
use offerd_model::{Invalid, limits};
use offerd_proto::v1::operator_service_client::OperatorServiceClient;
use offerd_proto::{Connection, convert, v1};

use crate::route::Route;
use crate::{
    Access, AgentName, AgentView, ChangeOptions, ClusterView, Error, Explanation, Framework,
    FrameworkId, FrameworkView, Listing, Offer, OfferId, OutputChunk, OutputPosition, RoleChange,
    RoleName, RolePolicy, RoleView, RolesChanged, SettingView, Subscription, TaskFilter, TaskId,
    TaskView, UsageView,
};

use crate::{
    ClusterSample, DrainPlan, EventFilter, EventView, FairShare, PastExplanation, Shortage,
    TaskSearch, Time,
};

type Service = OperatorServiceClient<Connection>;

macro_rules! call {
    ($client:ident, $method:ident, $request:expr) => {
        $client
            .call($request, |mut service, request| async move { service.$method(request).await })
            .await
    };
}

/// A connection to a cluster. Clones share it. If it breaks, the next call finds the leader again.
#[derive(Debug, Clone)]
pub struct Client {
    pub(crate) route: Route,
}

impl Client {
    /// Connects to the leader, by way of any of the masters.
    pub async fn connect(access: Access) -> Result<Self, Error> {
        let route = Route::new(access);
        route.dial().await.map(|_| Self { route })
    }

    /// A client that connects at its first call, for a program that must start while no master leads.
    pub fn unconnected(access: Access) -> Self {
        Self { route: Route::new(access) }
    }

    /// Becomes a framework.
    pub async fn subscribe(&self, subscription: Subscription) -> Result<Framework, Error> {
        Framework::subscribe(self.route.clone(), subscription).await
    }

    /// The cluster as a whole.
    pub async fn status(&self) -> Result<ClusterView, Error> {
        decode(call!(self, get_cluster, v1::GetClusterRequest {})?)
    }

    /// The cluster's totals every ten seconds over the last hour, as far as this master has led. Oldest first.
    pub async fn cluster_samples(&self) -> Result<Listing<ClusterSample>, Error> {
        let pages = call!(self, list_cluster_samples, v1::ListClusterSamplesRequest {})?;
        Ok(Listing::new(pages, |page| page.samples))
    }

    /// The roles that have a policy, a demand or a task, by name.
    pub async fn roles(&self) -> Result<Listing<RoleView>, Error> {
        Ok(Listing::new(call!(self, list_roles, v1::ListRolesRequest {})?, |page| page.roles))
    }

    /// The share that each role in use is owed with its children, by name. With thousands of roles it may be some seconds old.
    pub async fn fair_shares(&self) -> Result<Listing<FairShare>, Error> {
        Ok(Listing::new(call!(self, list_fair_shares, v1::ListFairSharesRequest {})?, |page| {
            page.shares
        }))
    }

    /// Who changed what, and why each task was revoked, oldest first.
    pub async fn events(&self, filter: &EventFilter) -> Result<Listing<EventView>, Error> {
        Ok(Listing::with_gaps(
            call!(self, list_events, v1::ListEventsRequest::from(filter))?,
            |page| (page.events, page.gaps),
        ))
    }

    /// Changes what `change` names. The change is durable when this returns.
    pub async fn set_role(
        &self,
        name: &RoleName,
        change: &RoleChange,
        options: ChangeOptions,
    ) -> Result<RolesChanged, Error> {
        decode(call!(self, set_role, role_request(name, change, options))?)
    }

    /// Gives a role exactly this policy. The change is durable when this returns.
    pub async fn replace_role(
        &self,
        name: &RoleName,
        policy: &RolePolicy,
        options: ChangeOptions,
    ) -> Result<RolesChanged, Error> {
        decode(call!(self, replace_role, role_request(name, &policy.into(), options))?)
    }

    /// Replaces the policies of all roles, or changes nothing. The change is durable when this returns.
    pub async fn apply_roles(
        &self,
        roles: &BTreeMap<RoleName, RolePolicy>,
        options: ChangeOptions,
    ) -> Result<RolesChanged, Error> {
        let request = v1::ApplyRolesRequest {
            roles: convert::put_policies(roles),
            options: Some(options.into()),
        };
        // The answer has each role before and after, so it can be larger than the request.
        decode(
            self.call(request, |service, request| async move {
                service
                    .max_decoding_message_size(4 * limits::MESSAGE_BYTES)
                    .apply_roles(request)
                    .await
            })
            .await?,
        )
    }

    /// Why a role or a framework has what it has. A framework is named by its id, its name or its job's id. Of
    /// several jobs with one name, the latest is meant.
    pub async fn explain(&self, subject: &str) -> Result<Explanation, Error> {
        decode(call!(self, explain, v1::ExplainRequest { subject: subject.into() })?)
    }

    /// What a role and the roles beneath it were owed and what they received since then, and why they went short.
    pub async fn explain_past(
        &self,
        role: &RoleName,
        since: Time,
    ) -> Result<PastExplanation, Error> {
        let request =
            v1::ExplainPastRequest { role: role.to_string(), since: convert::put_time(since) };
        decode(call!(self, explain_past, request)?)
    }

    /// Removes a role's policy. Its tasks run on, under the default policy.
    pub async fn remove_role(&self, name: &RoleName) -> Result<(), Error> {
        call!(self, remove_role, v1::RemoveRoleRequest { name: name.to_string() }).map(drop)
    }

    /// The agents, by name.
    pub async fn agents(&self) -> Result<Listing<AgentView>, Error> {
        Ok(Listing::new(call!(self, list_agents, v1::ListAgentsRequest {})?, |page| page.agents))
    }

    /// The tasks that wait and that more machines would let start, by role.
    pub async fn shortages(&self) -> Result<Listing<Shortage>, Error> {
        Ok(Listing::new(call!(self, list_shortages, v1::ListShortagesRequest {})?, |page| {
            page.shortages
        }))
    }

    /// One agent.
    pub async fn agent(&self, name: &AgentName) -> Result<AgentView, Error> {
        decode(call!(self, get_agent, v1::GetAgentRequest { name: name.to_string() })?)
    }

    /// Gives an agent no new tasks until it is resumed. After `deadline`, those that are left are
    /// revoked, even guaranteed ones. The change is durable when this returns.
    pub async fn drain_agent(
        &self,
        name: &AgentName,
        deadline: Option<Duration>,
    ) -> Result<AgentView, Error> {
        let deadline = deadline.and_then(convert::put_duration);
        decode(call!(
            self,
            drain_agent,
            v1::DrainAgentRequest { name: name.to_string(), deadline }
        )?)
    }

    /// Drains agents, all or none, now or at a date. The change is durable when this returns.
    pub async fn drain_agents(&self, names: &[AgentName], plan: &DrainPlan) -> Result<(), Error> {
        call!(self, drain_agents, v1::DrainAgentsRequest::from((names, plan))).map(drop)
    }

    /// Ends or calls off a drain, or ends the wait of an agent that is set aside.
    pub async fn resume_agent(&self, name: &AgentName) -> Result<AgentView, Error> {
        decode(call!(self, resume_agent, v1::ResumeAgentRequest { name: name.to_string() })?)
    }

    /// Forgets an agent that is not connected, or is drained and empty. Its tasks end as lost, and are
    /// killed if it ever returns.
    pub async fn remove_agent(&self, name: &AgentName) -> Result<(), Error> {
        call!(self, remove_agent, v1::RemoveAgentRequest { name: name.to_string() }).map(drop)
    }

    /// The frameworks, oldest first.
    pub async fn frameworks(&self) -> Result<Listing<FrameworkView>, Error> {
        Ok(Listing::new(call!(self, list_frameworks, v1::ListFrameworksRequest {})?, |page| {
            page.frameworks
        }))
    }

    /// Kills a framework's tasks and removes it.
    pub async fn teardown_framework(&self, id: FrameworkId) -> Result<(), Error> {
        call!(
            self,
            teardown_framework,
            v1::TeardownFrameworkRequest { framework_id: id.to_string() }
        )
        .map(drop)
    }

    /// The open offers, oldest first.
    pub async fn offers(&self) -> Result<Listing<Offer>, Error> {
        Ok(Listing::new(call!(self, list_offers, v1::ListOffersRequest {})?, |page| page.offers))
    }

    /// Takes an offer back. It goes to other frameworks first.
    pub async fn rescind_offer(&self, id: OfferId) -> Result<(), Error> {
        call!(self, rescind_offer, v1::RescindOfferRequest { offer_id: id.to_string() }).map(drop)
    }

    /// The tasks that `filter` chooses, oldest first.
    pub async fn tasks(&self, filter: &TaskFilter) -> Result<Listing<TaskView>, Error> {
        if filter.submitted_by.is_some() {
            self.check_release("listing one person's tasks").await?;
        }
        Ok(Listing::with_gaps(
            call!(self, list_tasks, v1::ListTasksRequest::from(filter))?,
            |page| (page.tasks, page.gaps),
        ))
    }

    /// The newest few tasks that `search` chooses, newest first. Their commands are cut to 1 KiB.
    pub async fn search_tasks(&self, search: &TaskSearch) -> Result<Listing<TaskView>, Error> {
        search.validate()?;
        let pages = call!(self, search_tasks, v1::SearchTasksRequest::from(search))?;
        Ok(Listing::with_gaps(pages, |page| (page.tasks, page.gaps)))
    }

    /// One task, if it is under way or in the history.
    pub async fn task(&self, id: TaskId) -> Result<TaskView, Error> {
        decode(call!(self, get_task, v1::GetTaskRequest { task_id: id.to_string() })?)
    }

    /// Tells a task to stop, with `grace` in place of its own. It will end as killed.
    pub async fn kill_task(&self, id: TaskId, grace: Option<Duration>) -> Result<TaskView, Error> {
        decode(call!(self, kill_task, stop_request(id, grace))?)
    }

    /// As [`Client::kill_task`], but it will end as revoked, and most likely be run again.
    pub async fn revoke_task(
        &self,
        id: TaskId,
        grace: Option<Duration>,
    ) -> Result<TaskView, Error> {
        decode(call!(self, revoke_task, stop_request(id, grace))?)
    }

    /// Reads a piece of a task's output, and waits up to `wait` (20 s at most) if there is none yet.
    ///
    /// With the task's `agent` given, this works even after the master has forgotten the task.
    pub async fn read_output(
        &self,
        task: TaskId,
        agent: Option<&AgentName>,
        from: OutputPosition,
        wait: Duration,
    ) -> Result<OutputChunk, Error> {
        let request = v1::ReadOutputRequest {
            task_id: task.to_string(),
            agent: convert::put_optional(agent),
            from: Some(from.into()),
            wait: convert::put_duration(wait),
        };
        call!(self, read_output, request).map(Into::into)
    }

    /// What each framework has left idle over the last ten minutes, oldest first.
    pub async fn usage_by_framework(&self) -> Result<Listing<UsageView>, Error> {
        self.usage(v1::ListUsageRequest { by_role: false }).await
    }

    /// What each role has left idle over the last ten minutes, by name.
    pub async fn usage_by_role(&self) -> Result<Listing<UsageView>, Error> {
        self.usage(v1::ListUsageRequest { by_role: true }).await
    }

    async fn usage(&self, request: v1::ListUsageRequest) -> Result<Listing<UsageView>, Error> {
        Ok(Listing::new(call!(self, list_usage, request)?, |page| page.summaries))
    }

    /// The cluster's settings.
    pub async fn settings(&self) -> Result<Vec<SettingView>, Error> {
        let list = call!(self, list_settings, v1::ListSettingsRequest {})?;
        Ok(list.settings.into_iter().map(Into::into).collect())
    }

    /// Changes a setting. The change is in force and durable when this returns.
    pub async fn set_setting(&self, key: &str, value: &str) -> Result<SettingView, Error> {
        call!(self, set_setting, v1::SetSettingRequest { key: key.into(), value: value.into() })
            .map(Into::into)
    }

    /// All that the master stores, as a file for `offerd master restore`. It holds the key of the cluster's CA.
    pub async fn backup(&self) -> Result<Vec<u8>, Error> {
        let pieces = call!(self, backup, v1::BackupRequest {})?;
        pieces.map_ok(|piece| piece.data).try_concat().await.map_err(Error::from_status)
    }

    async fn call<Request: Clone, T, F: Future<Output = tonic::Result<tonic::Response<T>>>>(
        &self,
        request: Request,
        method: fn(Service, Request) -> F,
    ) -> Result<T, Error> {
        self.route.call(move |connection| method(Service::new(connection), request.clone())).await
    }
}

fn role_request(
    name: &RoleName,
    change: &RoleChange,
    options: ChangeOptions,
) -> v1::SetRoleRequest {
    v1::SetRoleRequest {
        name: name.to_string(),
        policy: Some(change.into()),
        options: Some(options.into()),
    }
}

fn stop_request(id: TaskId, grace: Option<Duration>) -> v1::StopTaskRequest {
    v1::StopTaskRequest { task_id: id.to_string(), grace: grace.and_then(convert::put_duration) }
}

pub(crate) fn decode<Wire, T: TryFrom<Wire, Error = Invalid>>(wire: Wire) -> Result<T, Error> {
    wire.try_into().map_err(Error::garbled)
}
