//! A credential as the store has it. The store never has a token, only its hash.

use std::collections::BTreeMap;

use offerd_model::credential::{
    CredentialKind, CredentialSpec, CredentialView, CredentialViewParts,
};
use offerd_model::{AgentName, RoleName, Time};
use serde::{Deserialize, Deserializer, Serialize};

/// The user that a team's tasks run as if its credential names none.
const DEFAULT_USER: &str = "nobody";

/// Credentials by the SHA-256 of their tokens. A token is 256 random bits, so the hash needs no salt,
/// and the time that a look-up takes tells an attacker nothing useful.
pub(crate) type Credentials = BTreeMap<String, Credential>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Operator,
    Team,
    ReadOnly,
    /// Lets any agent join the cluster. It is stored as `agent`, after the file `agent.access`.
    #[serde(rename = "agent")]
    Join,
    /// What one agent is given when it joins.
    #[serde(rename = "host")]
    Agent,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Credential {
    kind: Kind,
    /// `None` for a *built-in* credential: one that a master made for its own access files. Each
    /// master makes its own, so several credentials can go by one built-in name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "role_names")]
    roles: Vec<RoleName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    users: Vec<String>,
    /// The times are microseconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    created_at: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    revoked_at: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires_at: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    own_jobs_only: bool,
}

fn role_names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<RoleName>, D::Error> {
    let names = Vec::<String>::deserialize(from)?;
    names.iter().map(|name| name.parse().map_err(serde::de::Error::custom)).collect()
}

impl Credential {
    pub(crate) const BUILT_IN_NAMES: [&str; 2] = ["operator", "join"];

    pub(crate) fn built_in(kind: Kind) -> Self {
        Self {
            kind,
            name: None,
            roles: Vec::new(),
            users: Vec::new(),
            created_at: None,
            revoked_at: None,
            expires_at: None,
            own_jobs_only: false,
        }
    }

    pub(crate) fn of_agent(agent: &AgentName) -> Self {
        Self { name: Some(Self::name_for(agent)), ..Self::built_in(Kind::Agent) }
    }

    /// The name of an agent's own credential.
    pub(crate) fn name_for(agent: &AgentName) -> String {
        format!("agent/{agent}")
    }

    pub(crate) fn created(self, at: Time) -> Self {
        Self { created_at: Some(at.as_micros()), ..self }
    }

    pub(crate) fn expiring(self, at: Option<Time>) -> Self {
        Self { expires_at: at.map(Time::as_micros), ..self }
    }

    /// A credential that was revoked before keeps the first date.
    pub(crate) fn revoked(self, at: Time) -> Self {
        Self { revoked_at: self.revoked_at.or(Some(at.as_micros())), ..self }
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn name(&self) -> &str {
        let [operator, join] = Self::BUILT_IN_NAMES;
        self.name.as_deref().unwrap_or(if self.kind == Kind::Operator { operator } else { join })
    }

    pub(crate) fn roles(&self) -> &[RoleName] {
        &self.roles
    }

    pub(crate) fn users(&self) -> &[String] {
        &self.users
    }

    pub(crate) fn created_at(&self) -> Option<Time> {
        self.created_at.map(Time::from_micros)
    }

    pub(crate) fn revoked_at(&self) -> Option<Time> {
        self.revoked_at.map(Time::from_micros)
    }

    pub(crate) fn expires_at(&self) -> Option<Time> {
        self.expires_at.map(Time::from_micros)
    }

    pub(crate) fn has_expired(&self, now: Time) -> bool {
        self.expires_at().is_some_and(|at| at <= now)
    }

    pub(crate) fn is_for_own_jobs_only(&self) -> bool {
        self.own_jobs_only
    }

    /// Whether it has a limit that release 0.2 does not know.
    pub(super) fn is_restricted(&self) -> bool {
        self.expires_at.is_some() || self.own_jobs_only
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.name.is_none()
    }

    pub(crate) fn is_live(&self) -> bool {
        self.revoked_at.is_none()
    }

    pub(crate) fn view(&self) -> CredentialView {
        let kind = match self.kind {
            Kind::Operator => CredentialKind::Operator,
            Kind::Team => CredentialKind::Team,
            Kind::ReadOnly => CredentialKind::ReadOnly,
            Kind::Join => CredentialKind::Join,
            Kind::Agent => CredentialKind::Agent,
        };
        let view = CredentialViewParts {
            name: self.name().into(),
            kind,
            roles: self.roles.clone(),
            users: self.users.clone(),
            created_at: self.created_at(),
            revoked_at: self.revoked_at(),
            expires_at: self.expires_at(),
            own_jobs_only: self.own_jobs_only,
        };
        view.into()
    }
}

impl From<CredentialSpec> for Credential {
    fn from(mut spec: CredentialSpec) -> Self {
        let kind = match spec.kind {
            CredentialKind::Operator => Kind::Operator,
            CredentialKind::Team => Kind::Team,
            CredentialKind::Join => Kind::Join,
            _ => Kind::ReadOnly,
        };
        if kind == Kind::Team && spec.users.is_empty() {
            spec.users.push(DEFAULT_USER.into());
        }
        Self {
            name: Some(spec.name),
            roles: spec.roles,
            users: spec.users,
            own_jobs_only: spec.own_jobs_only,
            ..Self::built_in(kind)
        }
    }
}
