//! A credential as the store has it, and its token.

use std::collections::BTreeMap;

use offerd_model::credential::{
    CredentialKind, CredentialSpec, CredentialView, CredentialViewParts,
};
use offerd_model::{AgentName, RoleName, Time};
use ring::rand::SystemRandom;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Error;

/// The user of a team that names none.
const DEFAULT_USER: &str = "nobody";

/// By the SHA-256 of the token. A token is 256 random bits, so it needs no salt, and the time that
/// a look-up takes says nothing of use about it.
pub(crate) type Credentials = BTreeMap<String, Credential>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Operator,
    Team,
    ReadOnly,
    #[serde(rename = "agent")]
    Join,
    /// One agent's own.
    Host,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Credential {
    pub(crate) kind: Kind,
    /// Those of the masters' own access files have none. There can be several of each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "role_names")]
    pub(super) roles: Vec<RoleName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) users: Vec<String>,
    /// Microseconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) created_at: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) revoked_at: Option<u64>,
}

fn role_names<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<RoleName>, D::Error> {
    let names = Vec::<String>::deserialize(from)?;
    names.iter().map(|name| name.parse().map_err(serde::de::Error::custom)).collect()
}

impl Credential {
    pub(super) const BUILT_IN_NAMES: [&str; 2] = ["operator", "join"];

    pub(super) fn built_in(kind: Kind) -> Self {
        Self {
            kind,
            name: None,
            roles: Vec::new(),
            users: Vec::new(),
            created_at: None,
            revoked_at: None,
        }
    }

    pub(super) fn of_agent(agent: &AgentName) -> Self {
        Self { name: Some(Self::name_for(agent)), ..Self::built_in(Kind::Host) }
    }

    pub(super) fn name_for(agent: &AgentName) -> String {
        format!("agent/{agent}")
    }

    pub(super) fn name(&self) -> &str {
        let [operator, join] = Self::BUILT_IN_NAMES;
        self.name.as_deref().unwrap_or(if self.kind == Kind::Operator { operator } else { join })
    }

    /// Whether a master may keep its token in its own access file of this kind.
    pub(crate) fn is_masters_own(&self, kind: Kind) -> bool {
        self.kind == kind && self.is_built_in() && self.is_live()
    }

    pub(super) fn is_built_in(&self) -> bool {
        self.name.is_none()
    }

    pub(crate) fn is_live(&self) -> bool {
        self.revoked_at.is_none()
    }

    pub(super) fn view(&self) -> CredentialView {
        let kind = match self.kind {
            Kind::Operator => CredentialKind::Operator,
            Kind::Team => CredentialKind::Team,
            Kind::ReadOnly => CredentialKind::ReadOnly,
            Kind::Join => CredentialKind::Join,
            Kind::Host => CredentialKind::Agent,
        };
        let view = CredentialViewParts {
            name: self.name().into(),
            kind,
            roles: self.roles.clone(),
            users: self.users.clone(),
            created_at: self.created_at.map(Time::from_micros),
            revoked_at: self.revoked_at.map(Time::from_micros),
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
        Self { name: Some(spec.name), roles: spec.roles, users: spec.users, ..Self::built_in(kind) }
    }
}

pub(super) fn mint_token() -> Result<String, Error> {
    let random = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
    Ok(hex::encode(
        random.map_err(|_| Error::Internal("the system gave no random bytes".into()))?.expose(),
    ))
}
