//! Credentials: what the holder of a token may do.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::names::{check_label, check_word};
use crate::{Invalid, RoleName, Time, limits};

coded_enum! {
    /// What a credential is for.
    pub enum CredentialKind {
        /// One that a later release has added.
        Other = (0, "other"),
        /// Everything but being an agent.
        Operator = (1, "operator"),
        /// Running, seeing and stopping work in its roles, as its users.
        Team = (2, "team"),
        /// Seeing the work in its roles.
        ReadOnly = (3, "read_only"),
        /// Joining the cluster as an agent.
        Join = (4, "join"),
        /// Being one agent. The master makes these, as agents join.
        Agent = (5, "agent"),
    }
}

record! {
    /// A credential to make.
    #[derive(Eq)]
    pub struct CredentialSpec from CredentialSpecParts {
        /// Its name, which is unique. Events name the credential that caused them.
        pub name: String,
        /// What it is for.
        pub kind: CredentialKind,
        /// Its roles. Each covers the roles beneath it, and the first is the default. An empty list
        /// covers every role.
        pub roles: Vec<RoleName>,
        /// The Unix users that a team's tasks may run as. The first is the default. An empty list
        /// allows only `nobody`.
        pub users: Vec<String>,
        /// How long it lasts. `None` is until it is revoked.
        pub expires_after: Option<Duration>,
        /// Whether a team's credential can stop and retry only what it has itself submitted.
        pub own_jobs_only: bool,
    }
}

impl CredentialSpec {
    /// One that names no roles or users.
    pub fn new(name: impl Into<String>, kind: CredentialKind) -> Self {
        Self {
            name: name.into(),
            kind,
            roles: Vec::new(),
            users: Vec::new(),
            expires_after: None,
            own_jobs_only: false,
        }
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        use CredentialKind::{Agent, Join, Operator, Other, ReadOnly};

        check_word(&self.name, "a credential's name")?;
        if self.roles.len().max(self.users.len()) > limits::CREDENTIAL_ENTRIES {
            let most = limits::CREDENTIAL_ENTRIES;
            return Err(Invalid::new(format!(
                "a credential can name {most} roles and {most} users"
            )));
        }
        self.users.iter().try_for_each(|user| check_label(user, "a user's name"))?;
        if let Some(user) =
            self.users.iter().find(|user| user.is_empty() || user.contains([',', ' ']))
        {
            return Err(Invalid::text(user, "cannot be a user's name: give each by itself"));
        }
        let problem = match self.kind {
            Other | Agent => "only the master makes such a credential: choose another kind",
            Operator | Join if !self.roles.is_empty() => {
                "such a credential has no roles: leave them out"
            }
            Operator | Join | ReadOnly if !self.users.is_empty() => {
                "such a credential has no users: leave them out"
            }
            Operator | Join | ReadOnly if self.own_jobs_only => {
                "only a team's credential can be kept to its own jobs"
            }
            _ if self.expires_after == Some(Duration::ZERO) => {
                "it would expire at once: give it some time, as 30d"
            }
            _ => return Ok(()),
        };
        Err(Invalid::new(problem))
    }
}

record! {
    /// A credential. Its token cannot be shown, as the master has only a hash of it.
    #[derive(Serialize)]
    pub struct CredentialView from CredentialViewParts {
        /// The master's own are `operator` and `join`, and an agent's is `agent/NAME`.
        pub name: String,
        /// What it is for.
        pub kind: CredentialKind,
        /// See [`CredentialSpec::roles`].
        pub roles: Vec<RoleName>,
        /// The users of a team's tasks. An operator's may run as any.
        pub users: Vec<String>,
        /// `None` if an earlier release made it.
        pub created_at: Option<Time>,
        /// When it was revoked. A revoked credential is listed only while the master needs to
        /// remember it in order to refuse someone.
        pub revoked_at: Option<Time>,
        /// When it ends, or has. An expired credential is listed until it is revoked or made anew.
        pub expires_at: Option<Time>,
        /// See [`CredentialSpec::own_jobs_only`].
        pub own_jobs_only: bool,
    }
}

/// The roles that a credential covers: those that it names and all beneath them, or by default every role.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reach(Arc<[RoleName]>);

impl From<Vec<RoleName>> for Reach {
    fn from(roles: Vec<RoleName>) -> Self {
        Self(roles.into())
    }
}

impl Reach {
    /// The roles that it names.
    pub fn roles(&self) -> &[RoleName] {
        &self.0
    }

    /// Whether it is every role.
    pub fn is_whole(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has this role.
    pub fn covers(&self, role: &RoleName) -> bool {
        self.is_whole() || self.0.iter().any(|own| role.is_within(own))
    }

    /// Whether it covers each of these roles. An empty list is covered only by the reach of every role.
    pub fn covers_all<'a>(&self, roles: impl IntoIterator<Item = &'a RoleName>) -> bool {
        let mut roles = roles.into_iter().peekable();
        self.is_whole() || (roles.peek().is_some() && roles.all(|role| self.covers(role)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(roles: &str) -> Reach {
        Vec::from_iter(roles.split_whitespace().map(|role| role.parse().unwrap())).into()
    }

    #[test]
    fn a_role_covers_those_beneath_it_and_no_namesake() {
        let covers = |own, other| reach(own).covers_all(reach(other).roles());
        for (own, other) in [("eng", "eng"), ("eng ml", "ml/a eng/b/c"), ("", "eng"), ("", "")] {
            assert!(covers(own, other), "{own} and {other}");
        }
        for (own, other) in [("eng", "engine"), ("eng/a", "eng"), ("eng", "eng ml"), ("eng", "")] {
            assert!(!covers(own, other), "{own} and {other}");
        }
    }
}
