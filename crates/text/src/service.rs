//! Services, with their copies and their versions.

use offerd_client::{CopyView, ServiceView, VersionView};

use crate::{Column, ago, command_line, listed, resources, what_runs};

/// A list has only the start of a note.
const NOTE_WIDTH: usize = 70;

/// The columns of a list.
pub const COLUMNS: &[Column<ServiceView>] = &[
    ("NAME", |service| service.name.to_string()),
    ("ROLE", |service| service.role.to_string()),
    ("STATE", |service| service.state.to_string()),
    ("HEALTHY", |service| format!("{} / {}", service.healthy, service.copies)),
    ("VERSION", |service| service.version.to_string()),
    ("AGE", |service| ago(service.created_at)),
    ("COMMAND", |service| what_runs(&service.command, service.image.as_ref())),
    ("NOTE", |service| match service.message.char_indices().nth(NOTE_WIDTH) {
        Some((end, _)) => format!("{}...", &service.message[..end]),
        None => service.message.clone(),
    }),
];

/// The fields of one.
pub const FIELDS: &[Column<ServiceView>] = &[
    ("Name", |service| service.name.to_string()),
    ("Role", |service| service.role.to_string()),
    ("State", |service| service.state.to_string()),
    ("Note", |service| service.message.clone()),
    ("Version", |service| service.version.to_string()),
    ("Copies", |service| {
        format!(
            "{} wanted, {} healthy, {} of those up to date",
            service.copies, service.healthy, service.up_to_date
        )
    }),
    ("Image", |service| listed(&service.image)),
    ("Command", |service| command_line(&service.command, usize::MAX)),
    ("User", |service| listed(&service.user)),
    ("Each copy", |service| resources(&service.shape)),
    ("Placement", |service| service.placement.to_string()),
    ("Health check", |service| {
        service
            .health_check
            .as_ref()
            .map_or("none, so a copy is healthy once it runs".into(), ToString::to_string)
    }),
    ("Volumes", |service| listed(&service.volumes)),
    ("Secrets", |service| listed(&service.secrets)),
    ("Last failure", |service| {
        let failure = service.last_failure.as_ref();
        listed(failure.map(|last| {
            format!("task {} of version {}: {}", last.task, last.version, last.status.message)
        }))
    }),
    ("Framework", |service| listed(service.framework)),
    ("Made", |service| format!("{} by {}", service.created_at, service.created_by)),
];

/// The columns for its copies.
pub const COPY_COLUMNS: &[Column<CopyView>] = &[
    ("TASK", |copy| listed(copy.id)),
    ("VERSION", |copy| if copy.version == 0 { "unknown".into() } else { copy.version.to_string() }),
    ("INDEX", |copy| copy.index.to_string()),
    ("STATE", |copy| copy.state.to_string()),
    ("AGENT", |copy| copy.agent.to_string()),
    ("PORTS", |copy| listed(&copy.ports)),
    ("NOTE", |copy| copy.message.clone()),
];

/// The columns for its versions.
pub const VERSION_COLUMNS: &[Column<VersionView>] = &[
    ("VERSION", |version| version.version.to_string()),
    ("STATE", |version| version.state.to_string()),
    ("BY", |version| version.applied_by.clone()),
    ("AGE", |version| ago(version.applied_at)),
    ("COMMAND", |version| what_runs(&version.command, version.image.as_ref())),
    ("CHANGED", |version| listed(&version.changed)),
    ("NOTE", |version| version.message.clone()),
];
