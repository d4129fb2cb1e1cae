//! The holder of one token, and the roles, users and agent that it may act for.

use std::fmt::Display;
use std::time::SystemTime;

use offerd_model::credential::{CredentialView, Reach};
use offerd_model::{AgentName, RoleName, TaskSpec};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::methods::Method;
use super::throttle::Throttle;
use crate::records::{Credential, Kind};

#[derive(Debug)]
pub(crate) struct Caller {
    credential: Credential,
    reach: Reach,
    cut_off: CancellationToken,
    /// Operators and agents are trusted with the master's time, and have none.
    throttle: Option<Throttle>,
}

impl From<Credential> for Caller {
    fn from(credential: Credential) -> Self {
        Self {
            reach: credential.roles().to_vec().into(),
            cut_off: CancellationToken::new(),
            throttle: matches!(credential.kind(), Kind::Team | Kind::ReadOnly).then(Throttle::new),
            credential,
        }
    }
}

impl Caller {
    pub(super) fn credential(&self) -> &Credential {
        &self.credential
    }

    pub(crate) fn name(&self) -> &str {
        self.credential.name()
    }

    pub(crate) fn view(&self) -> CredentialView {
        self.credential.view()
    }

    /// The roles that the caller may see and use.
    pub(crate) fn reach(&self) -> &Reach {
        &self.reach
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.credential.kind() == Kind::Operator
    }

    pub(crate) fn is_for_own_jobs_only(&self) -> bool {
        self.credential.is_for_own_jobs_only()
    }

    /// Whether a master made the credential for its own access files.
    pub(crate) fn is_built_in(&self) -> bool {
        self.credential.is_built_in()
    }

    /// A refusal that reads "the credential NAME", followed by `what`.
    pub(crate) fn denied(&self, what: impl Display) -> Status {
        Status::permission_denied(format!("the credential {:?} {what}", self.name()))
    }

    /// Fails unless the caller's reach covers `role`. `subject` names what has the role, such as a task.
    pub(crate) fn check_role(&self, role: &RoleName, subject: impl Display) -> Result<(), Status> {
        if self.reach.covers(role) {
            return Ok(());
        }
        let own = Vec::from_iter(self.reach.roles().iter().map(RoleName::as_str)).join(", ");
        Err(self.denied(format_args!(
            "does not cover {subject}: its roles are {own} and those beneath"
        )))
    }

    /// Fails if the caller may stop only its own work, and `subject` is not that. `owner` is the credential that submitted it.
    pub(crate) fn check_own(
        &self,
        owner: Option<&str>,
        subject: impl Display,
    ) -> Result<(), Status> {
        if !self.credential.is_for_own_jobs_only() || owner == Some(self.name()) {
            return Ok(());
        }
        let owner = owner.unwrap_or("someone else");
        Err(self.denied(format_args!(
            "is only for its own jobs, and {subject} is of {owner}: ask them, or an operator"
        )))
    }

    /// Checks the role that a request names, or fills in the caller's first if it names none.
    pub(crate) fn admit_role(&self, role: &mut Option<RoleName>) -> Result<(), Status> {
        match role {
            Some(role) => self.check_role(role, format_args!("role {role}")),
            None => {
                *role = self.reach.roles().first().cloned();
                Ok(())
            }
        }
    }

    /// The role whose quota pays for what the caller keeps in `role`: the one that an operator gave it, or for an
    /// operator the top-level one. A team can make up roles beneath its own, so those cannot have quotas.
    pub(crate) fn quota_role(&self, role: &RoleName) -> RoleName {
        let given = self.reach.roles().iter().filter(|own| role.is_within(own));
        given.min().cloned().unwrap_or_else(|| crate::quota::top_level(role))
    }

    /// Checks the user that a task is to run as, or fills in the caller's first if none was chosen.
    pub(crate) fn admit_task(&self, task: &mut TaskSpec) -> Result<(), Status> {
        let is_default = std::mem::take(&mut task.user_is_default) || task.user.is_none();
        if is_default && let Some(first) = self.credential.users().first() {
            task.user = Some(first.clone());
        }
        self.check_user(task.user.as_deref())
    }

    /// `None` stands for the agent's own user, which is most likely root.
    pub(crate) fn check_user(&self, user: Option<&str>) -> Result<(), Status> {
        let users = self.credential.users();
        if self.is_operator() || users.iter().any(|own| Some(own.as_str()) == user) {
            return Ok(());
        }
        let user = user.map_or("the agent's user".into(), |user| format!("{user:?}"));
        Err(self
            .denied(format_args!("cannot run tasks as {user}: its users are {}", users.join(", "))))
    }

    /// Fails unless the caller has this agent's own token, or a join token.
    pub(super) fn check_agent(&self, agent: &AgentName) -> Result<(), Status> {
        if self.credential.kind() == Kind::Join || self.name() == Credential::name_for(agent) {
            return Ok(());
        }
        Err(self.denied(format_args!("is not that of agent {agent}: use agent.access")))
    }

    /// Waits until no other call of this team has its turn. An operator never waits.
    ///
    /// A call takes its turn before it queues for something that all callers share, such as a slot for
    /// an upload. So a team has one place in that queue, however many calls it makes.
    pub(crate) async fn take_turn(&self) -> Option<OwnedSemaphorePermit> {
        Some(self.throttle.as_ref()?.take_turn().await)
    }

    /// Checks that the caller may call `method` now. The call counts as open until the result is dropped.
    pub(super) fn open_call(
        &self,
        method: &Method,
    ) -> Result<Option<OwnedSemaphorePermit>, Status> {
        if !method.allows(self.credential.kind()) {
            return Err(self.denied(match self.credential.kind() {
                _ if !method.allows(Kind::Operator) => "does not allow this: use agent.access",
                Kind::Join | Kind::Agent => {
                    "is for agents, and does not allow this: use operator.access, or a team's file"
                }
                Kind::ReadOnly => "is read-only: ask an operator",
                Kind::Team | Kind::Operator => "does not allow this: ask an operator",
            }));
        }
        let Some(throttle) = &self.throttle else { return Ok(None) };
        throttle.open_call(method.is_costly()).map(Some).map_err(|exhausted| {
            Status::resource_exhausted(format!("the credential {:?} {exhausted}", self.name()))
        })
    }

    /// Ends all the caller's open calls, since its credential has been revoked or replaced.
    pub(super) fn cut_off(&self) {
        self.cut_off.cancel();
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.cut_off.is_cancelled()
    }

    /// Waits until the credential is revoked or expires.
    pub(super) fn until_cut_off(&self) -> impl Future<Output = ()> + use<> {
        let (cut_off, expires_at) = (self.cut_off.clone(), self.credential.expires_at());
        async move {
            let Some(expires_at) = expires_at else { return cut_off.cancelled().await };
            let left =
                || Some(expires_at - SystemTime::now().into()).filter(|left| !left.is_zero());
            while let Some(left) = left()
                && tokio::time::timeout(left, cut_off.cancelled()).await.is_err()
            {}
            cut_off.cancel();
        }
    }

    /// What a caller whose credential has been revoked or has expired is told.
    pub(super) fn revoked(&self) -> Status {
        if let Some(at) = self.credential.expires_at().filter(|&at| at <= SystemTime::now().into())
        {
            let name = self.name();
            return Status::unauthenticated(format!(
                "the credential {name:?} expired at {at}: ask an operator for a new one"
            ));
        }
        Status::unauthenticated(format!(
            "the credential {:?} has been revoked: use an access file with another token",
            self.name()
        ))
    }
}
