use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use offerd_resources::{Thousandths, UNIT};

use crate::Invalid;

/// A role's claim on the cluster relative to other roles: from 0.001 to 1,000,000.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Weight(u32);

impl Weight {
    const MAX: u64 = 1_000_000 * UNIT;

    /// The weight of this many thousandths.
    pub fn from_thousandths(thousandths: u64) -> Result<Self, Invalid> {
        if (1..=Self::MAX).contains(&thousandths) {
            Ok(Self(thousandths as u32))
        } else {
            Err(Self::invalid(&Thousandths(thousandths).to_string()))
        }
    }

    /// The weight in thousandths.
    pub fn thousandths(self) -> u64 {
        self.0.into()
    }

    fn invalid(text: &str) -> Invalid {
        Invalid::text(
            text,
            "is not a weight: use a number from 0.001 to 1000000, with up to three decimals",
        )
    }
}

/// A weight of 1.
impl Default for Weight {
    fn default() -> Self {
        Self(UNIT as u32)
    }
}

impl FromStr for Weight {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Thousandths(thousandths) = text.parse().map_err(|_| Self::invalid(text))?;
        Self::from_thousandths(thousandths)
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Thousandths(self.thousandths()).fmt(f)
    }
}

impl serde::Serialize for Weight {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Thousandths(self.thousandths()).serialize(serializer)
    }
}

/// What an operator has set for one role.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RolePolicy {
    /// Its claim on the cluster relative to other roles.
    pub weight: Weight,
    /// The longest that its tasks may take to stop.
    #[serde(serialize_with = "crate::time::serialize_seconds")]
    pub max_grace: Duration,
}

impl Default for RolePolicy {
    fn default() -> Self {
        Self { weight: Weight::default(), max_grace: Duration::from_secs(120) }
    }
}

/// The weight, and whatever else differs from the default.
impl fmt::Display for RolePolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "weight {}", self.weight)?;
        if self.max_grace != Self::default().max_grace {
            write!(f, ", max-grace {}", crate::format_duration(self.max_grace))?;
        }
        Ok(())
    }
}

/// A change to a role's policy. What is `None` stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RoleChange {
    /// A new [`RolePolicy::weight`].
    pub weight: Option<Weight>,
    /// A new [`RolePolicy::max_grace`].
    pub max_grace: Option<Duration>,
}

impl RoleChange {
    /// The policy that results from making this change to `policy`.
    pub fn applied_to(&self, policy: &RolePolicy) -> RolePolicy {
        RolePolicy {
            weight: self.weight.unwrap_or(policy.weight),
            max_grace: self.max_grace.unwrap_or(policy.max_grace),
        }
    }
}

/// The change that turns any policy into this one.
impl From<&RolePolicy> for RoleChange {
    fn from(policy: &RolePolicy) -> Self {
        Self { weight: Some(policy.weight), max_grace: Some(policy.max_grace) }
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
