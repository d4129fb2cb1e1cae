use anyhow::Result;
use offerd_client::{
    Account, AccountQuery, Accounts, Client, Gap, GapCause, Grouping, Invalid, TaskState, Time,
};

use crate::render::{self, Column, Format, figure, listed, printable, remark, span};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Flags {
    /// Count only what was before then
    #[arg(long, value_name = "WHEN", value_parser = super::since, requires = "since")]
    until: Option<Time>,
    /// role, person, job or own-role. A role's row includes the roles beneath it, and an own-role's does not [default: role,
    /// or with --json own-role]
    #[arg(long, value_name = "WHAT", value_parser = super::one_of(Grouping::ALL), requires = "since")]
    by: Option<Grouping>,
    /// Print CSV, for a spreadsheet
    #[arg(long, requires = "since", conflicts_with = "json")]
    csv: bool,
}

const ROLE: &[Column<Account>] = &[("ROLE", |account| account.name.to_string())];
const PERSON: &[Column<Account>] =
    &[("PERSON", |account| account.person.clone().unwrap_or("(unknown)".into()))];
const JOB: &[Column<Account>] = &[
    ("JOB", |account| listed(&account.job)),
    ("NAME", |account| listed(&account.job_name)),
    PERSON[0],
    ROLE[0],
];

const CSV_COLUMNS: &[Column<Account>] = &[
    ("tasks", |account| account.tasks.to_string()),
    ("cpu_hours_allocated", |account| format!("{:.6}", account.allocated.cpu_hours)),
    ("cpu_hours_used", |account| format!("{:.6}", account.used.cpu_hours)),
    ("mem_gib_hours_allocated", |account| format!("{:.6}", account.allocated.mem_gib_hours)),
    ("mem_gib_hours_used", |account| format!("{:.6}", account.used.mem_gib_hours)),
    ("gpu_hours_allocated", |account| format!("{:.6}", account.allocated.gpu_hours)),
    ("revoked", |account| revoked(account).to_string()),
    ("paused_seconds", |account| format!("{:.1}", account.paused_seconds)),
    ("waited_seconds", |account| {
        format!("{:.1}", account.waits.iter().fold(0.0, |sum, each| sum + each.seconds))
    }),
];

const COLUMNS: &[Column<Account>] = &[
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
    ("REVOKED", |account| revoked(account).to_string()),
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

fn revoked(account: &Account) -> u64 {
    let revoked = account
        .setbacks
        .iter()
        .filter(|each| each.reason.state_when_stopped() == TaskState::Revoked);
    revoked.map(|each| each.tasks).sum()
}

pub(super) async fn show(client: &Client, since: Time, flags: Flags, format: Format) -> Result<()> {
    if flags.until.is_some_and(|until| until <= since) {
        return Err(Invalid::new("--until must be later than --since").into());
    }
    // Scripts add up the rows of plain `--json`, and a master of release 0.2 knows no other grouping.
    let includes_children = !format.json && client.check_release("").await.is_ok();
    let mut query = AccountQuery::default();
    (query.since, query.until) = (Some(since), flags.until);
    query.grouping =
        flags.by.unwrap_or(if includes_children { Grouping::Role } else { Grouping::OwnRole });
    let accounts = client.sum_up(&query).await?;
    note_gaps(&accounts);
    let subject = match query.grouping {
        Grouping::Person => PERSON,
        Grouping::Job => JOB,
        _ => ROLE,
    };
    if format.json {
        render::json(
            &accounts
                .roles
                .iter()
                .map(|account| as_json(account, query.grouping))
                .collect::<Result<Vec<_>>>()?,
        )
    } else if flags.csv {
        write_csv(&accounts.roles, &[subject, CSV_COLUMNS].concat())
    } else if accounts.roles.is_empty() {
        remark!("No role has had a task since {since}.");
        Ok(())
    } else {
        render::table(&accounts.roles, &[subject, COLUMNS].concat())
    }
}

/// `name` is that of whatever the row is of.
fn as_json(account: &Account, grouping: Grouping) -> Result<serde_json::Value> {
    let mut row = serde_json::to_value(account)?;
    match grouping {
        Grouping::Person => row["name"] = account.person.clone().into(),
        Grouping::Job => {
            (row["role"], row["name"]) =
                (account.name.as_str().into(), account.job_name.clone().into())
        }
        _ => {}
    }
    Ok(row)
}

fn write_csv(accounts: &[Account], columns: &[Column<Account>]) -> Result<()> {
    // A spreadsheet would run a cell that starts with one of these.
    let as_text = |cell: String| {
        if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
    };
    let mut out = csv::Writer::from_writer(std::io::stdout());
    out.write_record(columns.iter().map(|(heading, _)| heading.to_lowercase()))
        .map_err(std::io::Error::from)?;
    for account in accounts {
        out.write_record(columns.iter().map(|(_, cell)| as_text(printable(&cell(account)))))
            .map_err(std::io::Error::from)?;
    }
    Ok(out.flush()?)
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
