//! What roles were owed and what they received. Each table's first row has its headings.

use offerd_client::{PastWait, RolePast, Wait};

use crate::{percent, span};

/// A row for each role, on average over so many seconds.
pub fn totals(roles: &[RolePast], seconds: f64) -> Vec<Vec<String>> {
    let row = |role: &RolePast| {
        let short_for = role.waits.iter().map(|wait| wait.short_seconds).sum();
        let [owed, received] = [role.owed, role.received].map(|amount| average(amount, seconds));
        vec![role.name.to_string(), owed, received, shortfall(role.short, short_for, seconds)]
    };
    let headings = ["ROLE", "OWED", "RECEIVED", "WENT SHORT"].map(String::from).into();
    [headings].into_iter().chain(roles.iter().map(row)).collect()
}

/// A row for each cause for which a role waited.
pub fn waits(roles: &[RolePast], seconds: f64) -> Vec<Vec<String>> {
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
        Wait::Patience => "it waited for tasks that would have lost their work",
        Wait::Queue => "it was behind other jobs of the same person",
        Wait::Drain => "the only room was on agents that were to be drained",
        Wait::Store => "the master could not store its launches",
        Wait::Image => "the tag of its image was not yet looked up",
        Wait::Volume => "a volume that it needs was missing or in use",
        _ => "of something that this release does not know",
    }
}
