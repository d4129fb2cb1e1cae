//! Why a role has what it has, and why a demand waits.

use offerd_client::{DemandExplanation, Rival, RoleExplanation};

use crate::{Column, count_of, listed, percent, resources, span};

/// Where a role stands.
pub const ROLE_FIELDS: &[Column<RoleExplanation>] = &[
    ("Share", share),
    ("Fair share", |role| format!("{}, given what every role wants now", percent(role.fair_share))),
    ("Debt", |role| debt(role.debt)),
    ("Past use", |role| {
        listed(role.past_use.map(percent).map(|past_use| {
            format!(
                "{past_use} of the cluster, averaged with fair-half-life, which lowers its weight"
            )
        }))
    }),
    ("Guaranteed", |role| match resources(&role.guaranteed) {
        none if none.is_empty() => none,
        some => format!("{some} in use"),
    }),
    ("Paused", |role| match role.paused {
        0 => String::new(),
        count => format!(
            "{}, which go on when they are owed their cpus or those come free",
            count_of(count, "task")
        ),
    }),
    ("Ahead of it", ahead),
];

/// Such as `3 more tasks of cpus=1`.
pub fn wanted(demand: &DemandExplanation) -> String {
    let count =
        demand.waiting.map_or("any number of tasks".into(), |count| count_of(count, "more task"));
    format!("{count} of {}", resources(&demand.shape))
}

fn share(role: &RoleExplanation) -> String {
    let Some(deciding) = &role.deciding_resource else { return "0%".into() };
    let others = role.shares.iter().filter(|&(kind, &share)| share > 0.0 && kind != deciding);
    let others: String =
        others.map(|(kind, &share)| format!(", {} of {kind}", percent(share))).collect();
    format!("{0}, decided by {deciding} (it holds {0} of {deciding}{others})", percent(role.share))
}

fn ahead(role: &RoleExplanation) -> String {
    let rival = |rival: &Rival| format!("{} (share {})", rival.name, percent(rival.share));
    let ahead: Vec<_> = role.ahead.iter().map(rival).collect();
    match role.roles_ahead.saturating_sub(ahead.len() as u64) {
        0 if ahead.is_empty() => "no waiting role gets free room before it".into(),
        0 => format!("free room goes first to {}", ahead.join(", ")),
        more => format!("free room goes first to {}, and {more} more", ahead.join(", ")),
    }
}

/// A debt is in seconds of the whole cluster, and one below this is not worth a figure.
const LEAST_DEBT: f64 = 0.05;

fn debt(seconds: f64) -> String {
    let amount = span(seconds.abs());
    if seconds >= LEAST_DEBT {
        format!(
            "what it has lately gone without adds up to {amount} of the whole cluster, which free room repays"
        )
    } else if seconds <= -LEAST_DEBT {
        format!("none: what it has lately had extra adds up to {amount} of the whole cluster")
    } else {
        "none".into()
    }
}
