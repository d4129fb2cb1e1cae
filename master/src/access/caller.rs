//! The holder of one token: which roles, users and agent are its own, and how much it may ask.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use offerd_model::credential::{CredentialView, Reach};
use offerd_model::{AgentName, RoleName, TaskSpec, limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Credential, Kind};

#[derive(Debug)]
pub(crate) struct Caller {
    pub(super) credential: Credential,
    pub(crate) reach: Reach,
    pub(super) revoked: CancellationToken,
    /// Operators and agents are trusted with the master's time, and have none.
    allowance: Option<Allowance>,
}

#[derive(Debug)]
struct Allowance {
    open: Arc<Semaphore>,
    /// Each costly call moves it on by its part of a second.
    spent_until: Mutex<Instant>,
    turn: Arc<Semaphore>,
}

impl From<Credential> for Caller {
    fn from(credential: Credential) -> Self {
        let allowance = matches!(credential.kind, Kind::Team | Kind::ReadOnly).then(|| Allowance {
            open: Semaphore::new(limits::OPEN_CALLS).into(),
            spent_until: Instant::now().into(),
            turn: Semaphore::new(1).into(),
        });
        Self {
            reach: credential.roles.clone().into(),
            credential,
            revoked: CancellationToken::new(),
            allowance,
        }
    }
}

impl Caller {
    pub(crate) fn name(&self) -> &str {
        self.credential.name()
    }

    pub(crate) fn view(&self) -> CredentialView {
        self.credential.view()
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.credential.kind == Kind::Operator
    }

    /// `what` goes on from "the credential NAME".
    pub(crate) fn denied(&self, what: impl std::fmt::Display) -> Status {
        Status::permission_denied(format!("the credential {:?} {what}", self.name()))
    }

    /// `subject` is what has the role, such as a task.
    pub(crate) fn check_role(
        &self,
        role: &RoleName,
        subject: impl std::fmt::Display,
    ) -> Result<(), Status> {
        if self.reach.covers(role) {
            return Ok(());
        }
        let own = Vec::from_iter(self.reach.roles().iter().map(RoleName::as_str)).join(", ");
        Err(self.denied(format_args!(
            "does not cover {subject}: its roles are {own} and those beneath"
        )))
    }

    /// Fills in the default, or checks the role that is asked for.
    pub(crate) fn admit_role(&self, role: &mut Option<RoleName>) -> Result<(), Status> {
        match role {
            Some(role) => self.check_role(role, format_args!("role {role}")),
            None => {
                *role = self.reach.roles().first().cloned();
                Ok(())
            }
        }
    }

    /// Likewise for the user that a task runs as.
    pub(crate) fn admit_task(&self, task: &mut TaskSpec) -> Result<(), Status> {
        let is_default = std::mem::take(&mut task.user_is_default) || task.user.is_none();
        if let Some(first) = self.credential.users.first().filter(|_| is_default) {
            task.user = Some(first.clone());
        }
        self.check_user(task.user.as_deref())
    }

    /// `None` is the agent's own user, which is most likely root.
    pub(crate) fn check_user(&self, user: Option<&str>) -> Result<(), Status> {
        let users = &self.credential.users;
        if self.is_operator() || users.iter().any(|own| Some(own.as_str()) == user) {
            return Ok(());
        }
        let user = user.map_or("the agent's user".into(), |user| format!("{user:?}"));
        Err(self
            .denied(format_args!("cannot run tasks as {user}: its users are {}", users.join(", "))))
    }

    /// A join token may be any agent, as far as this goes.
    pub(super) fn check_agent(&self, agent: &AgentName) -> Result<(), Status> {
        if self.credential.kind == Kind::Join || self.name() == Credential::name_for(agent) {
            return Ok(());
        }
        Err(self.denied(format_args!("is not that of agent {agent}: use agent.access")))
    }

    /// Comes before the wait for something that all callers share, so that one team is only once in that queue.
    pub(crate) async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        self.allowance.as_ref()?.turn.clone().acquire_owned().await.ok()
    }

    /// The call counts as open until the result is dropped.
    pub(super) fn open_call(
        &self,
        is_costly: bool,
    ) -> Result<Option<OwnedSemaphorePermit>, Status> {
        let Some(allowance) = &self.allowance else { return Ok(None) };
        let exhausted =
            |what| Status::resource_exhausted(format!("the credential {:?} {what}", self.name()));
        let open = allowance.open.clone().try_acquire_owned().map_err(|_| {
            exhausted(format!("has {} calls open, which is the most: end some", limits::OPEN_CALLS))
        })?;
        if is_costly && !allowance.spend(Instant::now()) {
            return Err(exhausted(format!(
                "has made over {} such calls a second: slow down",
                limits::COSTLY_CALLS
            )));
        }
        Ok(Some(open))
    }
}

impl Allowance {
    fn spend(&self, now: Instant) -> bool {
        let cost = Duration::from_secs(1) / limits::COSTLY_CALLS;
        let mut spent_until = self.spent_until.lock().unwrap_or_else(PoisonError::into_inner);
        let after = now.max(*spent_until) + cost;
        let is_within = after <= now + cost * limits::COSTLY_BURST;
        if is_within {
            *spent_until = after;
        }
        is_within
    }
}

#[cfg(test)]
mod tests {
    use offerd_model::credential::{CredentialKind, CredentialSpec};

    use super::*;

    fn team() -> Caller {
        Credential::from(CredentialSpec::new("team", CredentialKind::Team)).into()
    }

    #[test]
    fn costly_calls_come_in_one_burst_and_then_at_their_rate() {
        let (allowance, start) = (team().allowance.unwrap(), Instant::now());
        let spent_after = |seconds| {
            (0..10_000).filter(|_| allowance.spend(start + Duration::from_secs(seconds))).count()
        };
        assert_eq!([0, 0, 1, 3600].map(spent_after), [500, 0, 100, 500]);
    }

    #[test]
    fn a_call_that_ends_makes_room_for_another() {
        let team = team();
        let mut open: Vec<_> =
            (0..limits::OPEN_CALLS).map(|_| team.open_call(false).unwrap()).collect();
        assert_eq!(team.open_call(false).unwrap_err().code(), tonic::Code::ResourceExhausted);
        open.pop();
        assert!(team.open_call(false).is_ok());
    }
}
