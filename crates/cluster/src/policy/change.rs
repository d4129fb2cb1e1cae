//! The policy as a value, and the changes that operators make to it.

use std::collections::BTreeMap;
use std::fmt;

use offerd_model::outcome::RoleDiff;
use offerd_model::{
    AgentName, DrainPlan, DrainPlanParts, Invalid, RoleName, RolePolicy, SettingKey, Settings,
    Time, VolumeId, VolumeName,
};
use offerd_resources::Kind;

/// All that operators have set.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Policy {
    /// The roles that have been given a policy.
    pub roles: BTreeMap<RoleName, RolePolicy>,
    /// The settings.
    pub settings: Settings,
    /// The agents that are draining, or are to be.
    pub drains: BTreeMap<AgentName, Drain>,
}

/// An agent that is to get no new tasks.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Drain {
    /// When that begins, if not at once. Until then the agent takes the tasks that will end in time.
    pub at: Option<Time>,
    /// When the tasks that are left are revoked.
    pub deadline: Option<Time>,
    /// When the agent goes back in service by itself.
    pub until: Option<Time>,
    /// Why, for people. It may be empty.
    pub reason: String,
}

impl Drain {
    /// The drain that a plan comes to, if it is made at `now`.
    pub fn of(plan: DrainPlan, now: Time) -> Self {
        let DrainPlanParts { at, deadline, lasts, reason } = plan.into();
        let start = at.map_or(now, |at| at.max(now));
        let [deadline, until] = [deadline, lasts].map(|after| after.map(|after| start + after));
        Self { at: at.map(|_| start), deadline, until, reason }
    }

    pub(crate) fn has_begun(&self, now: Time) -> bool {
        self.at.is_none_or(|at| at <= now)
    }

    /// The times at which something about it changes.
    pub(crate) fn dates(&self) -> impl Iterator<Item = Time> {
        [self.at, self.deadline, self.until].into_iter().flatten()
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        offerd_model::check_label(&self.reason, "the reason for a drain")?;
        if self.until.is_some_and(|until| Some(until) <= self.at.max(self.deadline)) {
            return Err(Invalid::new(
                "the drain would be over by its start or its deadline: make --for longer",
            ));
        }
        Ok(())
    }
}

/// A volume, as it was asked for and as the store has it.
#[derive(Debug, Clone, PartialEq)]
pub struct StoredVolume {
    /// Its name within its role.
    pub name: VolumeName,
    /// Its role.
    pub role: RoleName,
    /// Where it is.
    pub agent: AgentName,
    /// The bytes of that agent's disk that it holds.
    pub size: u64,
    /// When it was made. This is a date, even in the cluster.
    pub created_at: Time,
    /// Whether its agent has made its folder. An agent that lacks it after that must not make an empty one.
    pub is_made: bool,
    /// Whether it has been removed, and its agent has yet to say that the files have gone.
    pub is_removed: bool,
}

/// A change of policy that has been checked, and is to be stored and then applied.
///
/// It is worked out from the present policy, so only one may be under way at a time.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// Roles are set or removed, all or none.
    Roles(Vec<RoleDiff>),
    /// The new settings, which differ from the old in this key.
    Setting(SettingKey, Settings),
    /// Agents are drained, or resumed.
    Drain(Vec<AgentName>, Option<Drain>),
    /// An agent is removed.
    RemoveAgent(AgentName),
    /// A volume is made, or removed.
    Volume(VolumeId, StoredVolume),
}

/// For the log.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Roles(diffs) => match diffs.as_slice() {
                [RoleDiff { name, after: Some(policy), .. }] => write!(f, "role {name}: {policy}"),
                [RoleDiff { name, .. }] => write!(f, "role {name} removed"),
                all => write!(f, "{} roles", all.len()),
            },
            Self::Setting(key, settings) => write!(f, "{} = {}", key.as_str(), settings.get(*key)),
            Self::Drain(agents, drain) => {
                const NAMED: usize = 8;
                let named: Vec<_> = agents.iter().take(NAMED).map(AgentName::as_str).collect();
                write!(
                    f,
                    "agent{} {}",
                    if agents.len() == 1 { "" } else { "s" },
                    named.join(", ")
                )?;
                if agents.len() > NAMED {
                    write!(f, " and {} more", agents.len() - NAMED)?;
                }
                let Some(Drain { at, until, reason, .. }) = drain else {
                    return write!(f, " resumed");
                };
                match at {
                    Some(at) => write!(f, " to be drained at {at}")?,
                    None => write!(f, " drained")?,
                }
                if let Some(until) = until {
                    write!(f, " until {until}")?;
                }
                if reason.is_empty() { Ok(()) } else { write!(f, ": {reason}") }
            }
            Self::RemoveAgent(agent) => write!(f, "agent {agent} removed"),
            Self::Volume(_, StoredVolume { name, role, agent, size, is_removed, .. }) => {
                let (done, size) = (
                    if *is_removed { "removed" } else { "made" },
                    Kind::DISK.format_rounded(*size),
                );
                write!(f, "volume {name} of {role} {done}: {size} on {agent}")
            }
        }
    }
}

pub(super) fn apply_diffs(roles: &mut BTreeMap<RoleName, RolePolicy>, diffs: Vec<RoleDiff>) {
    for RoleDiff { name, after, .. } in diffs {
        match after {
            Some(policy) => roles.insert(name, policy),
            None => roles.remove(&name),
        };
    }
}
