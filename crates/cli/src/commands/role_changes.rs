//! What `role set`, `role apply` and `agent reserve` share: their options, and how they report.

use anyhow::Result;
use offerd_client::{ChangeOptions, Forecast, RevocationForecast, RoleDiff, RolesChanged};
use offerd_text::role::{INTERRUPTED, SHARES};

use crate::render::{self, Format, count_of, say};

/// How many tasks a table lists. The JSON has more.
const LISTED: usize = 50;

#[derive(Debug, Clone, Copy, clap::Args)]
pub(crate) struct Options {
    /// Change nothing. Show the shares before and after, and the tasks that would be paused or revoked
    #[arg(long)]
    dry_run: bool,
    /// Allow guarantees that cannot all be met, and resources or agents that the cluster lacks
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

impl From<Options> for ChangeOptions {
    fn from(flags: Options) -> Self {
        let mut options = Self::default();
        (options.dry_run, options.force) = (flags.dry_run, flags.force);
        options
    }
}

impl Options {
    /// Reports the change to one role, in one line.
    pub(super) fn report_set(self, changed: &RolesChanged) -> Result<()> {
        self.report(changed, |diff| {
            let verb = match (diff.new, self.dry_run) {
                (true, false) => "Created new",
                (true, true) => "Would create new",
                (false, false) => "Updated",
                (false, true) => "Would update",
            };
            format!("{verb} role {}: {}", diff.name, diff.after.clone().unwrap_or_default())
        })
    }

    /// Reports the changes as a diff, with `-` before each old policy and `+` before each new one.
    pub(super) fn report_diff(self, changed: &RolesChanged) -> Result<()> {
        self.report(changed, |diff| {
            let sides = [('-', &diff.before), ('+', &diff.after)].into_iter();
            sides
                .filter_map(|(sign, policy)| {
                    Some(format!("{sign} {}: {}", diff.name, policy.as_ref()?))
                })
                .collect::<Vec<_>>()
                .join("\n")
        })?;
        match changed.changes.len() {
            _ if self.format.json || self.dry_run => {}
            0 => say!("The cluster already has this policy")?,
            count => say!("Changed {}", count_of(count as u64, "role"))?,
        }
        Ok(())
    }

    fn report(self, changed: &RolesChanged, describe: impl Fn(&RoleDiff) -> String) -> Result<()> {
        if self.format.json {
            return render::json(changed);
        }
        changed.changes.iter().try_for_each(|diff| say!("{}", describe(diff)))?;
        changed.forecast.as_ref().map_or(Ok(()), show_forecast)
    }
}

fn show_forecast(forecast: &Forecast) -> Result<()> {
    say!()?;
    if !forecast.roles.is_empty() {
        render::table(&forecast.roles, SHARES)?;
        say!()?;
    }
    if forecast.pauses > 0 {
        show_tasks(&forecast.paused, forecast.pauses, "paused, with nothing lost")?;
        say!()?;
    }
    match forecast.revocations {
        0 => say!("No task would be revoked.")?,
        count => show_tasks(&forecast.revoked, count, "revoked")?,
    }
    Ok(say!("This was a dry run: nothing has changed.")?)
}

/// `first` are the first of `count` tasks.
fn show_tasks(first: &[RevocationForecast], count: u64, fate: &str) -> Result<()> {
    let listed = &first[..first.len().min(LISTED)];
    let cut =
        if count > listed.len() as u64 { format!(", these {LISTED} first") } else { String::new() };
    say!("{} would be {fate}{cut}:", count_of(count, "task"))?;
    render::table(listed, INTERRUPTED)
}
