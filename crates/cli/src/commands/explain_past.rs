//! `offerd explain ROLE --since T`: what roles were owed and what they received.

use anyhow::Result;
use offerd_client::{Client, PastExplanation, PastWait, RoleName, RolePast, Time, Wait};

use crate::render::{self, Format, percent, remark, say, span};

/// Estimates for less than this part of the time are not worth a remark.
const LEAST_ESTIMATED: f64 = 0.001;

pub(super) async fn show(
    client: &Client,
    role: &RoleName,
    since: Time,
    format: Format,
) -> Result<()> {
    let past = client.explain_past(role, since).await?;
    if let Some(time) = past.whole_from {
        remark!(
            "offerd: the record of role {role} runs only from {time}, which is later than you asked for"
        );
    }
    if format.json {
        return render::json(&past);
    }
    let PastExplanation { from, until, roles, .. } = &past;
    let seconds = (*until - *from).as_secs_f64();
    if roles.iter().all(|role| role.owed + role.received == 0.0 && role.waits.is_empty()) {
        say!(
            "Role {role} has had nothing and wanted nothing in the {} since {from}.",
            span(seconds)
        )?;
    } else {
        say!("Shares of the cluster, on average over the {} since {from}:\n", span(seconds))?;
        render::grid(totals(roles, seconds))?;
        if roles.iter().any(|role| !role.waits.is_empty()) {
            say!("")?;
            render::grid(waits(roles, seconds))?;
        }
    }
    let estimated = roles.iter().map(|role| role.estimated_seconds).fold(0.0, f64::max);
    if estimated > seconds * LEAST_ESTIMATED {
        say!(
            "\nThe figures are estimates for {}, between a master's last write and the next master's start.",
            span(estimated)
        )?;
    }
    Ok(())
}

fn totals(roles: &[RolePast], seconds: f64) -> Vec<Vec<String>> {
    let row = |role: &RolePast| {
        let short_for = role.waits.iter().map(|wait| wait.short_seconds).sum();
        let [owed, received] = [role.owed, role.received].map(|amount| average(amount, seconds));
        vec![role.name.to_string(), owed, received, shortfall(role.short, short_for, seconds)]
    };
    let headings = ["ROLE", "OWED", "RECEIVED", "WENT SHORT"].map(String::from).into();
    [headings].into_iter().chain(roles.iter().map(row)).collect()
}

fn waits(roles: &[RolePast], seconds: f64) -> Vec<Vec<String>> {
    let row = |role: &RolePast, past: &PastWait| {
        let short = shortfall(past.short, past.short_seconds, seconds);
        vec![role.name.to_string(), span(past.seconds), short, cause(past.wait).into()]
    };
    let rows = roles.iter().flat_map(|role| role.waits.iter().map(move |past| row(role, past)));
    let headings = ["ROLE", "WAITED", "WENT SHORT", "BECAUSE"].map(String::from).into();
    [headings].into_iter().chain(rows).collect()
}

/// An amount in seconds of the whole cluster, as a share that is held for all of `seconds`.
fn average(amount: f64, seconds: f64) -> String {
    percent(if seconds > 0.0 { amount / seconds } else { 0.0 })
}

/// Such as `12.5% (by 50.0% for 15m 0s)`: on average over all of `seconds`, and then while it lasted.
fn shortfall(amount: f64, lasted: f64, seconds: f64) -> String {
    if lasted <= 0.0 {
        return "never".into();
    }
    format!("{} (by {} for {})", average(amount, seconds), average(amount, lasted), span(lasted))
}

fn cause(wait: Wait) -> &'static str {
    match wait {
        Wait::Nothing => "its offers were on their way",
        Wait::NeverFits => "no agent was large enough for its tasks",
        Wait::Limit => "it, or a role above it, was at its limit",
        Wait::Guarantee => "it takes only guaranteed resources, and its guarantee had no room",
        Wait::BackOff => "its framework had wasted offers, and was given none for a while",
        Wait::Declined => "its framework declined the room that there was",
        Wait::Claim => "it waited out revoke-after before taking room back",
        Wait::Victims => "tasks were stopping to make room for it",
        Wait::Gathering => "room was gathering for a large task",
        Wait::LostATask => "it had lately lost a task, and could not revoke yet",
        Wait::Room => "there was no room, and nothing that it could revoke",
        Wait::Constraint => "no agent met its constraints and needs",
        Wait::Preference => "it waited for an agent that it prefers",
        Wait::Restart => "the master had restarted, and waited for its agents",
        Wait::Lending => "it takes only borrowed resources, and too little was lent",
        _ => "of something that this release does not know",
    }
}
