use anyhow::Result;
use offerd_client::{Account, Accounts, Client, Gap, GapCause, TaskState, Time};

use crate::render::{self, Column, Format, figure, remark, span};

const COLUMNS: &[Column<Account>] = &[
    ("ROLE", |account| account.name.to_string()),
    ("TASKS", |account| account.tasks.to_string()),
    ("CPU-HOURS USED / ALLOCATED", |Account { used, allocated, .. }| {
        format!("{} / {}", figure(used.cpu_hours), figure(allocated.cpu_hours))
    }),
    ("GIB-HOURS USED / ALLOCATED", |Account { used, allocated, .. }| {
        format!("{} / {}", figure(used.mem_gib_hours), figure(allocated.mem_gib_hours))
    }),
    ("GPU-HOURS ALLOCATED", |account| {
        Some(account.allocated.gpu_hours)
            .filter(|&hours| hours > 0.0)
            .map(figure)
            .unwrap_or_default()
    }),
    ("REVOKED", |account| {
        let revoked = account
            .setbacks
            .iter()
            .filter(|each| each.reason.state_when_stopped() == TaskState::Revoked);
        revoked.map(|each| each.tasks).sum::<u64>().to_string()
    }),
    ("PAUSED", |account| {
        if account.paused_seconds > 0.0 { span(account.paused_seconds) } else { String::new() }
    }),
    ("WAITED", |account| match &account.waits[..] {
        [] => String::new(),
        all @ [longest, ..] => format!(
            "{} (mostly: {})",
            span(all.iter().map(|each| each.seconds).sum()),
            longest.wait
        ),
    }),
];

pub(super) async fn show(client: &Client, since: Time, format: Format) -> Result<()> {
    let accounts = client.accounts(Some(since), None).await?;
    note_gaps(&accounts);
    if format.json {
        render::json(&accounts.roles)
    } else if accounts.roles.is_empty() {
        remark!("No role has had a task since {since}.");
        Ok(())
    } else {
        render::table(&accounts.roles, COLUMNS)
    }
}

pub(super) fn note_gaps(accounts: &Accounts) {
    // A master of release 0.2 tells only of the cut.
    let cut =
        accounts.whole_from.map(|until| Gap::new(GapCause::Retention, Time::default(), until));
    for gap in Gap::merge(accounts.gaps.iter().copied().chain(cut).collect()) {
        note_gap(gap);
    }
}

pub(super) fn note_gap(gap: Gap) {
    remark!("offerd: {gap}");
}
