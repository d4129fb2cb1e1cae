use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use offerd_resources::{Resources, Thousandths, UNIT};

use crate::{AgentName, Invalid};

factor! {
    /// A role's claim on the cluster relative to other roles: from 0.001 to 1,000,000.
    pub struct Weight,
    most: 1_000_000,
    else: "is not a weight: use a number from 0.001 to 1000000, with up to three decimals"
}

/// What an operator has set for one role.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RolePolicy {
    /// Its claim on the cluster relative to the other roles with the same parent.
    pub weight: Weight,
    /// What it and its children get whatever their fair shares, and never have revoked.
    #[serde(serialize_with = "Resources::serialize_named")]
    pub guarantee: Resources,
    /// The most that it and its children may hold. A resource that is not named has no limit.
    #[serde(serialize_with = "Resources::serialize_named")]
    pub limit: Resources,
    /// Guarantees that each hold on one agent.
    pub reservations: BTreeMap<AgentName, Resources>,
    /// How long its tasks yield only to guarantees. With `None`, the role above it decides.
    #[serde(serialize_with = "crate::time::serialize_any_seconds")]
    pub min_run: Option<Duration>,
    /// The longest that its tasks may take to stop. With `None`, the role above it decides.
    #[serde(serialize_with = "crate::time::serialize_any_seconds")]
    pub max_grace: Option<Duration>,
    /// Replaces the setting `revoke-under` for its tasks. With `None`, the role above it decides.
    #[serde(serialize_with = "crate::time::serialize_any_seconds")]
    pub revoke_under: Option<Duration>,
    /// Replaces the setting `max-wait` for its claims, and for claims on its tasks. With `None`, the role above it
    /// decides.
    #[serde(serialize_with = "crate::time::serialize_any_seconds")]
    pub max_wait: Option<Duration>,
}

impl RolePolicy {
    /// The `max-grace` where neither a role nor one above it states any.
    pub const DEFAULT_MAX_GRACE: Duration = Duration::from_secs(120);
}

/// The weight, and whatever else differs from the default.
impl fmt::Display for RolePolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "weight {}", self.weight)?;
        self.settings().iter().try_for_each(|(setting, value)| write!(f, ", {setting} {value}"))?;
        self.reservations
            .iter()
            .try_for_each(|(agent, kept)| write!(f, ", {kept} reserved on {agent}"))
    }
}

record! {
    /// A change to a role's policy. What is `None` stays as it is.
    #[derive(Default, Eq)]
    pub struct RoleChange from RoleChangeParts {
        /// A new [`RolePolicy::weight`].
        pub weight: Option<Weight>,
        /// A new [`RolePolicy::guarantee`]. No resources at all is no guarantee.
        pub guarantee: Option<Resources>,
        /// A new [`RolePolicy::limit`]. No resources at all is no limit.
        pub limit: Option<Resources>,
        /// New reservations on these agents. No resources at all ends one.
        pub reservations: BTreeMap<AgentName, Resources>,
        /// A new [`RolePolicy::min_run`].
        pub min_run: Option<Duration>,
        /// A new [`RolePolicy::max_grace`].
        pub max_grace: Option<Duration>,
        /// A new [`RolePolicy::revoke_under`].
        pub revoke_under: Option<Duration>,
        /// A new [`RolePolicy::max_wait`].
        pub max_wait: Option<Duration>,
    }
}

impl RoleChange {
    /// The policy that results from making this change to `policy`.
    pub fn applied_to(&self, policy: &RolePolicy) -> RolePolicy {
        let mut reservations = policy.reservations.clone();
        reservations.extend(self.reservations.clone());
        reservations.retain(|_, kept| !kept.is_zero());
        RolePolicy {
            weight: self.weight.unwrap_or(policy.weight),
            guarantee: self.guarantee.as_ref().unwrap_or(&policy.guarantee).clone(),
            limit: self.limit.as_ref().unwrap_or(&policy.limit).clone(),
            reservations,
            min_run: self.min_run.or(policy.min_run),
            max_grace: self.max_grace.or(policy.max_grace),
            revoke_under: self.revoke_under.or(policy.revoke_under),
            max_wait: self.max_wait.or(policy.max_wait),
        }
    }
}

/// The change that turns the default policy into this one.
impl From<&RolePolicy> for RoleChange {
    fn from(policy: &RolePolicy) -> Self {
        let RolePolicy {
            weight,
            guarantee,
            limit,
            reservations,
            min_run,
            max_grace,
            revoke_under,
            max_wait,
        } = policy.clone();
        Self {
            weight: Some(weight),
            guarantee: Some(guarantee),
            limit: Some(limit),
            reservations,
            min_run,
            max_grace,
            revoke_under,
            max_wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_is_a_positive_decimal() {
        assert_eq!("3.2".parse::<Weight>().unwrap().thousandths(), 3200);
        for text in ["0", "-1", "NaN", "inf", "0.0001", "1000001", "1e3", "4m", ""] {
            assert!(text.parse::<Weight>().is_err(), "{text}");
        }
    }
}
