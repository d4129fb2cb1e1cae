//! Frameworks.

use offerd_client::{FrameworkView, Kind};

use crate::{Column, beside, others, resources};

/// The columns of a list.
pub const COLUMNS: &[Column<FrameworkView>] = &[
    ("ID", |framework| framework.id.to_string()),
    ("NAME", |framework| framework.name.clone()),
    ("ROLES", |framework| {
        framework.roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(",")
    }),
    ("STATE", |framework| {
        framework.removed_at.map_or("connected".into(), |at| format!("away, to be removed at {at}"))
    }),
    ("TASKS", |framework| framework.tasks.to_string()),
    ("WAITING", |framework| {
        let waiting = framework
            .demands
            .iter()
            .try_fold(0_u64, |sum, demand| Some(sum.saturating_add(demand.waiting?)));
        waiting.map_or("open-ended".into(), |waiting| waiting.to_string())
    }),
    ("CPUS USED / ALLOCATED", |framework| {
        beside([&framework.used.into(), &framework.allocated], &Kind::CPUS)
    }),
    ("MEM USED / ALLOCATED", |framework| {
        beside([&framework.used.into(), &framework.allocated], &Kind::MEM)
    }),
    ("ALSO ALLOCATED", |framework| others(&framework.allocated)),
    ("BORROWED", |framework| resources(&framework.borrowed)),
    ("VERSION", |framework| framework.version.clone()),
];
