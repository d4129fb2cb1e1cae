//! The values of the records. These types are the stored format. They are separate from the model's
//! types, so that a change to the model cannot alter the format. A time is microseconds since the Unix epoch.

use std::collections::BTreeMap;

use offerd_cluster::{Drain, StoredAgent, StoredFramework, StoredStop};
use offerd_model::agent::{AgentSpec, Isolation};
use offerd_model::{
    AgentName, Attributes, Invalid, Reason, RolePolicy, Term, Time, format_duration, parse_duration,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct RoleRecord {
    weight: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_grace: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    guarantee: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    limit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    min_run: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    reservations: BTreeMap<String, String>,
}

impl From<&RolePolicy> for RoleRecord {
    fn from(policy: &RolePolicy) -> Self {
        Self {
            weight: policy.weight.to_string(),
            max_grace: policy.max_grace.map(format_duration),
            guarantee: policy.guarantee.to_string(),
            limit: policy.limit.to_string(),
            min_run: policy.min_run.map(format_duration),
            reservations: policy
                .reservations
                .iter()
                .map(|(agent, kept)| (agent.to_string(), kept.to_string()))
                .collect(),
        }
    }
}

impl RoleRecord {
    pub(super) fn policy(&self) -> Result<RolePolicy, Invalid> {
        let mut policy = RolePolicy::default();
        policy.weight = self.weight.parse()?;
        policy.max_grace = self.max_grace.as_deref().map(parse_duration).transpose()?;
        policy.guarantee = self.guarantee.parse()?;
        policy.limit = self.limit.parse()?;
        policy.min_run = self.min_run.as_deref().map(parse_duration).transpose()?;
        for (agent, kept) in &self.reservations {
            policy.reservations.insert(agent.parse()?, kept.parse()?);
        }
        Ok(policy)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct AgentRecord {
    instance: u64,
    memory: u64,
    boot: u64,
    host: String,
    version: String,
    keeper_version: String,
    capacity: String,
    ports: Vec<(u16, u16)>,
    attributes: BTreeMap<String, String>,
    cpu_speed: String,
    /// The number that the protocol gives the kind of isolation.
    isolation: i32,
    isolation_reason: String,
    joined: String,
    remembers_since: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    silent_since: Option<u64>,
}

impl From<&StoredAgent> for AgentRecord {
    fn from(StoredAgent { spec, joined, remembers_since, silent_since }: &StoredAgent) -> Self {
        Self {
            instance: spec.instance,
            memory: spec.memory,
            boot: spec.boot,
            host: spec.host.clone(),
            version: spec.version.clone(),
            keeper_version: spec.keeper_version.clone(),
            capacity: spec.capacity.to_string(),
            ports: spec.ports.ranges().iter().map(|range| range.clone().into_inner()).collect(),
            attributes: spec
                .attributes
                .iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            cpu_speed: spec.cpu_speed.to_string(),
            isolation: spec.isolation.code(),
            isolation_reason: spec.isolation_reason.clone(),
            joined: joined.to_string(),
            remembers_since: remembers_since.0,
            silent_since: silent_since.map(Time::as_micros),
        }
    }
}

impl AgentRecord {
    pub(super) fn agent(self, name: AgentName) -> Result<StoredAgent, Invalid> {
        let spec = AgentSpec {
            name,
            instance: self.instance,
            memory: self.memory,
            boot: self.boot,
            stamp: Time::default(),
            capabilities: offerd_model::Capabilities::KNOWN,
            host: self.host,
            version: self.version,
            keeper_version: self.keeper_version,
            capacity: self.capacity.parse()?,
            ports: self.ports.into_iter().map(|(first, last)| first..=last).collect(),
            attributes: Attributes::unchecked(self.attributes),
            cpu_speed: self.cpu_speed.parse()?,
            isolation: Isolation::from_code(self.isolation).unwrap_or(Isolation::Other),
            isolation_reason: self.isolation_reason,
            containers_reason: String::new(),
        };
        Ok(StoredAgent {
            spec,
            joined: self.joined.parse()?,
            remembers_since: Term(self.remembers_since),
            silent_since: self.silent_since.map(Time::from_micros),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(
    rename_all = "kebab-case",
    rename_all_fields = "kebab-case",
    tag = "state",
    deny_unknown_fields
)]
pub(super) enum FrameworkRecord {
    Present {
        name: String,
        failover_timeout: String,
        incarnation: u64,
        /// The roles of the credential that owns the framework. An empty list means all roles.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<Vec<String>>,
    },
    Removed,
}

impl From<&StoredFramework> for FrameworkRecord {
    fn from(framework: &StoredFramework) -> Self {
        match framework.clone() {
            StoredFramework::Present { name, failover_timeout, incarnation, owner } => {
                Self::Present {
                    name,
                    failover_timeout: format_duration(failover_timeout),
                    incarnation,
                    owner: owner
                        .map(|reach| reach.roles().iter().map(ToString::to_string).collect()),
                }
            }
            StoredFramework::Removed => Self::Removed,
        }
    }
}

impl FrameworkRecord {
    pub(super) fn framework(self) -> Result<StoredFramework, Invalid> {
        Ok(match self {
            Self::Present { name, failover_timeout, incarnation, owner } => {
                StoredFramework::Present {
                    name,
                    failover_timeout: parse_duration(&failover_timeout)?,
                    incarnation,
                    owner: owner
                        .map(|roles| offerd_proto::convert::names(&roles))
                        .transpose()?
                        .map(Into::into),
                }
            }
            Self::Removed => StoredFramework::Removed,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DrainRecord {
    deadline: Option<u64>,
}

impl From<&Drain> for DrainRecord {
    fn from(drain: &Drain) -> Self {
        Self { deadline: drain.deadline.map(Time::as_micros) }
    }
}

impl From<DrainRecord> for Drain {
    fn from(record: DrainRecord) -> Self {
        Self { deadline: record.deadline.map(Time::from_micros), ..Self::default() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct StopRecord {
    /// Whether the operator revoked the task. If not, the operator killed it.
    revoked: bool,
    kill_at: u64,
}

impl From<&StoredStop> for StopRecord {
    fn from(stop: &StoredStop) -> Self {
        Self {
            revoked: stop.reason == Reason::RevokedByOperator,
            kill_at: stop.kill_at.as_micros(),
        }
    }
}

impl From<StopRecord> for StoredStop {
    fn from(record: StopRecord) -> Self {
        let reason =
            if record.revoked { Reason::RevokedByOperator } else { Reason::KilledByOperator };
        Self { reason, kill_at: Time::from_micros(record.kill_at) }
    }
}
