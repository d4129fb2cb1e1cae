//! Roles, and what a change of their policies would do.

use std::time::Duration;

use offerd_client::{
    Kind, Resources, RevocationForecast, RoleView, ShareForecast, format_duration,
};

use crate::{Column, beside, others, percent, resources};

/// The columns of a list.
pub const COLUMNS: &[Column<RoleView>] = &[
    ("NAME", |role| role.name.to_string()),
    ("WEIGHT", |role| role.policy.weight.to_string()),
    ("SHARE", |role| percent(role.share)),
    ("TASKS", |role| role.tasks.to_string()),
    ("WAITING", |role| role.waiting.to_string()),
    ("CPUS USED / ALLOCATED", |role| beside([&role.used.into(), &role.allocated], &Kind::CPUS)),
    ("MEM USED / ALLOCATED", |role| beside([&role.used.into(), &role.allocated], &Kind::MEM)),
    ("ALSO ALLOCATED", |role| others(&role.allocated)),
    ("BORROWED", |role| resources(&role.borrowed)),
    ("GUARANTEE", |role| format!("{:#}", role.policy.guarantee)),
    ("RESERVED", |role| {
        resources(
            &role
                .policy
                .reservations
                .values()
                .fold(Resources::default(), |sum, kept| sum.saturating_add(kept)),
        )
    }),
    ("LIMIT", |role| format!("{:#}", role.policy.limit)),
];

/// The columns for the roles in a forecast.
pub const SHARES: &[Column<ShareForecast>] = &[
    ("ROLE", |role| role.name.to_string()),
    ("SHARE NOW", |role| percent(role.share_before)),
    ("SHARE AFTER", |role| percent(role.share_after)),
    ("TASKS NOW", |role| role.tasks_before.to_string()),
    ("TASKS AFTER", |role| role.tasks_after.to_string()),
];

/// The columns for the tasks that it would pause or revoke.
pub const INTERRUPTED: &[Column<RevocationForecast>] = &[
    ("ID", |task| task.id.to_string()),
    ("NAME", |task| task.name.clone()),
    ("ROLE", |task| task.role.to_string()),
    ("AGENT", |task| task.agent.to_string()),
    ("HAS RUN", |task| format_duration(Duration::from_secs(task.age.as_secs()))),
    ("IN", |task| format_duration(Duration::from_secs(task.after.as_secs()))),
];
