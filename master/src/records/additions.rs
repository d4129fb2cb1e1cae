//! The optional records that add to a role or a drain what release 0.2 does not know.
//!
//! A master of that release keeps these records without reading them, and may meanwhile change or delete the record
//! that one adds to. So an addition counts only while that record still agrees with it.

use std::error::Error as StdError;

use offerd_cluster::{Drain, Policy};
use offerd_model::{AgentName, RoleName, RolePolicy, Time, format_duration, parse_duration};
use serde::{Deserialize, Serialize};

use super::{Write, put};

const PATIENCE: &str = "patience";
const DRAIN_PLAN: &str = "drain-plan";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct PatienceRecord {
    revoke_under: Option<String>,
    max_wait: Option<String>,
}

/// Times are microseconds since the Unix epoch.
#[derive(Debug, Serialize, Deserialize)]
struct DrainPlanRecord {
    at: Option<u64>,
    deadline: Option<u64>,
    until: Option<u64>,
    reason: String,
}

pub(super) fn put_patience(role: &RoleName, policy: Option<&RolePolicy>) -> Write {
    let key = format!("{PATIENCE}:{}", role.as_str().replace('/', ":"));
    match policy.filter(|policy| policy.revoke_under.is_some() || policy.max_wait.is_some()) {
        Some(policy) => {
            let [revoke_under, max_wait] =
                [policy.revoke_under, policy.max_wait].map(|time| time.map(format_duration));
            put(key, &PatienceRecord { revoke_under, max_wait })
        }
        None => (key, None),
    }
}

/// A drain that has a date is stored only here, since release 0.2 would begin it at once.
pub(super) fn put_drain_plan(agent: &AgentName, drain: Option<&Drain>) -> Write {
    let key = format!("{DRAIN_PLAN}:{agent}");
    match drain.filter(|&drain| *drain != Drain { deadline: drain.deadline, ..Drain::default() }) {
        Some(Drain { at, deadline, until, reason }) => {
            let [at, deadline, until] = [at, deadline, until].map(|time| time.map(Time::as_micros));
            put(key, &DrainPlanRecord { at, deadline, until, reason: reason.clone() })
        }
        None => (key, None),
    }
}

/// Adds a record to `policy`, if it is one of these. The roles and drains must have been read.
pub(super) fn decode(
    key: &str,
    value: &[u8],
    policy: &mut Policy,
) -> Result<(), Box<dyn StdError>> {
    use serde_json::from_slice as read;
    match key.split_once(':') {
        Some((PATIENCE, name)) => {
            let PatienceRecord { revoke_under, max_wait } = read(value)?;
            if let Some(role) = policy.roles.get_mut(&name.replace(':', "/").parse::<RoleName>()?) {
                role.revoke_under = revoke_under.as_deref().map(parse_duration).transpose()?;
                role.max_wait = max_wait.as_deref().map(parse_duration).transpose()?;
            }
        }
        Some((DRAIN_PLAN, name)) => {
            let (DrainPlanRecord { at, deadline, until, reason }, agent) =
                (read(value)?, name.parse()?);
            let [at, deadline, until] =
                [at, deadline, until].map(|time| time.map(Time::from_micros));
            let stored_deadline = policy.drains.get(&agent).map(|drain| drain.deadline);
            if stored_deadline == at.is_none().then_some(deadline) {
                policy.drains.insert(agent, Drain { at, deadline, until, reason });
            }
        }
        _ => {}
    }
    Ok(())
}
