//! The connection to a cluster, and the operator's calls.

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use offerd_model::{Invalid, limits};
use offerd_proto::v1::operator_service_client::OperatorServiceClient;
use offerd_proto::{Connection, convert, v1};

use crate::{
    Access, AgentName, AgentView, ChangeOptions, ClusterView, Error, ErrorKind, Explanation,
    Framework, FrameworkId, FrameworkView, Listing, Offer, OfferId, OutputChunk, OutputPosition,
    RoleChange, RoleName, RolePolicy, RoleView, RolesChanged, SettingView, Subscription,
    TaskFilter, TaskId, TaskView, UsageView,
};

/// Longer than the longest wait for output.
const CALL_TIMEOUT: Duration = Duration::from_secs(45);

/// A connection to a cluster. Clones share it, and it is made again if it breaks.
#[derive(Debug, Clone)]
pub struct Client {
    access: Arc<Access>,
    connection: Connection,
}

impl Client {
    /// Connects to the first of the masters that answers.
    pub async fn connect(access: Access) -> Result<Self, Error> {
        let connection = offerd_proto::connect(&access).await.map_err(Error::from_connect)?;
        Ok(Self { access: Arc::new(access), connection })
    }

    /// Becomes a framework.
    pub async fn subscribe(&self, subscription: Subscription) -> Result<Framework, Error> {
        Framework::subscribe(self.access.clone(), self.connection.clone(), subscription).await
    }

    /// The cluster as a whole.
    pub async fn status(&self) -> Result<ClusterView, Error> {
        decode(call(self.service().get_cluster(v1::GetClusterRequest {})).await?)
    }

    /// The roles that have a policy, a demand or a task, by name.
    pub async fn roles(&self) -> Result<Listing<RoleView>, Error> {
        Ok(Listing::new(call(self.service().list_roles(v1::ListRolesRequest {})).await?, |page| {
            page.roles
        }))
    }

    /// Changes what `change` names. The change is durable when this returns.
    pub async fn set_role(
        &self,
        name: &RoleName,
        change: &RoleChange,
        options: ChangeOptions,
    ) -> Result<RolesChanged, Error> {
        let request = v1::SetRoleRequest {
            name: name.to_string(),
            policy: Some(change.into()),
            options: Some(options.into()),
        };
        decode(call(self.service().set_role(request)).await?)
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
            call(
                self.service()
                    .max_decoding_message_size(4 * limits::MESSAGE_BYTES)
                    .apply_roles(request),
            )
            .await?,
        )
    }

    /// Why a role or a framework has what it has. A framework is named by its id or its name.
    pub async fn explain(&self, subject: &str) -> Result<Explanation, Error> {
        decode(call(self.service().explain(v1::ExplainRequest { subject: subject.into() })).await?)
    }

    /// Removes a role's policy. Its tasks run on, under the default policy.
    pub async fn remove_role(&self, name: &RoleName) -> Result<(), Error> {
        call(self.service().remove_role(v1::RemoveRoleRequest { name: name.to_string() }))
            .await
            .map(drop)
    }

    /// The agents, by name.
    pub async fn agents(&self) -> Result<Listing<AgentView>, Error> {
        Ok(Listing::new(
            call(self.service().list_agents(v1::ListAgentsRequest {})).await?,
            |page| page.agents,
        ))
    }

    /// One agent.
    pub async fn agent(&self, name: &AgentName) -> Result<AgentView, Error> {
        decode(
            call(self.service().get_agent(v1::GetAgentRequest { name: name.to_string() })).await?,
        )
    }

    /// The frameworks, oldest first.
    pub async fn frameworks(&self) -> Result<Listing<FrameworkView>, Error> {
        Ok(Listing::new(
            call(self.service().list_frameworks(v1::ListFrameworksRequest {})).await?,
            |page| page.frameworks,
        ))
    }

    /// Kills a framework's tasks and removes it.
    pub async fn teardown_framework(&self, id: FrameworkId) -> Result<(), Error> {
        call(
            self.service()
                .teardown_framework(v1::TeardownFrameworkRequest { framework_id: id.to_string() }),
        )
        .await
        .map(drop)
    }

    /// The open offers, oldest first.
    pub async fn offers(&self) -> Result<Listing<Offer>, Error> {
        Ok(Listing::new(
            call(self.service().list_offers(v1::ListOffersRequest {})).await?,
            |page| page.offers,
        ))
    }

    /// Takes an offer back. It goes to other frameworks first.
    pub async fn rescind_offer(&self, id: OfferId) -> Result<(), Error> {
        call(self.service().rescind_offer(v1::RescindOfferRequest { offer_id: id.to_string() }))
            .await
            .map(drop)
    }

    /// The tasks that `filter` chooses, oldest first.
    pub async fn tasks(&self, filter: &TaskFilter) -> Result<Listing<TaskView>, Error> {
        Ok(Listing::new(
            call(self.service().list_tasks(v1::ListTasksRequest::from(filter))).await?,
            |page| page.tasks,
        ))
    }

    /// One task, if it is under way or has lately ended.
    pub async fn task(&self, id: TaskId) -> Result<TaskView, Error> {
        decode(call(self.service().get_task(v1::GetTaskRequest { task_id: id.to_string() })).await?)
    }

    /// Tells a task to stop, with `grace` in place of its own. It will end as killed.
    pub async fn kill_task(&self, id: TaskId, grace: Option<Duration>) -> Result<TaskView, Error> {
        decode(call(self.service().kill_task(stop_request(id, grace))).await?)
    }

    /// As [`Client::kill_task`], but it will end as revoked, and most likely be run again.
    pub async fn revoke_task(
        &self,
        id: TaskId,
        grace: Option<Duration>,
    ) -> Result<TaskView, Error> {
        decode(call(self.service().revoke_task(stop_request(id, grace))).await?)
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
        call(self.service().read_output(request)).await.map(Into::into)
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
        Ok(Listing::new(call(self.service().list_usage(request)).await?, |page| page.summaries))
    }

    /// The cluster's settings.
    pub async fn settings(&self) -> Result<Vec<SettingView>, Error> {
        let list = call(self.service().list_settings(v1::ListSettingsRequest {})).await?;
        Ok(list.settings.into_iter().map(Into::into).collect())
    }

    /// Changes a setting. The change is in force and durable when this returns.
    pub async fn set_setting(&self, key: &str, value: &str) -> Result<SettingView, Error> {
        call(
            self.service()
                .set_setting(v1::SetSettingRequest { key: key.into(), value: value.into() }),
        )
        .await
        .map(Into::into)
    }

    fn service(&self) -> OperatorServiceClient<Connection> {
        OperatorServiceClient::new(self.connection.clone())
    }
}

fn stop_request(id: TaskId, grace: Option<Duration>) -> v1::StopTaskRequest {
    v1::StopTaskRequest { task_id: id.to_string(), grace: grace.and_then(convert::put_duration) }
}

pub(crate) async fn call<T>(
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, call).await {
        Ok(response) => response.map(tonic::Response::into_inner).map_err(Error::from_status),
        Err(_) => Err(Error::new(
            ErrorKind::Unavailable,
            "the master did not answer in 45 s: look at its log",
        )),
    }
}

fn decode<Wire, T: TryFrom<Wire, Error = Invalid>>(wire: Wire) -> Result<T, Error> {
    wire.try_into().map_err(Error::garbled)
}
