//! `offerd explain ROLE --since T`: what roles were owed and what they received.

use anyhow::Result;
use offerd_client::{Client, PastExplanation, RoleName, Time};
use offerd_text::past::{totals, waits};

use crate::render::{self, Format, remark, say, span};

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
