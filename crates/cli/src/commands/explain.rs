use anyhow::Result;
use offerd_client::{DemandExplanation, Explanation, Rival, RoleExplanation, Time};

use super::explain_past;
use super::job_show::next_try;
use crate::render::{self, Format, count_of, percent, printable, resources, say, span};
use crate::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A role, or the id or name of a job or a framework
    #[arg(value_name = "ROLE|JOB|FRAMEWORK")]
    subject: String,
    /// Say what a role was owed and what it received since then: so long ago, as 12h, or a time in UTC, as 2026-03-01 18:00
    #[arg(long, value_name = "WHEN", value_parser = super::since)]
    since: Option<Time>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn execute(args: Args, target: &Target) -> Result<()> {
    if let Some(since) = args.since {
        let role = args.subject.parse()?;
        return explain_past::show(&target.connect().await?, &role, since, args.format).await;
    }
    let client = target.connect().await?;
    let explanation = client.explain(&args.subject).await?;
    if args.format.json {
        return render::json(&explanation);
    }
    // A job does not ask for room for the tasks that back off, so the cluster knows nothing of their wait.
    let job = match args.subject.trim().parse() {
        Ok(id) => client.job(id).await.ok(),
        Err(_) => None,
    };
    let next_try = job.as_ref().and_then(next_try).map(|when| format!("Its next try is {when}."));
    let mut lines = lines(&explanation).into_iter().chain(next_try);
    lines.try_for_each(|line| Ok(say!("{}", printable(&line))?))
}

fn lines(Explanation { roles, demands, waiting_demands, .. }: &Explanation) -> Vec<String> {
    let waiting = demands.iter().map(|demand| demand_lines(demand, &owner(demand, demands)));
    let has_children = |role: &RoleExplanation| {
        roles.iter().any(|other| other.name.parent().as_ref() == Some(&role.name))
    };
    let has_paused = roles.iter().any(|role| role.paused > 0);
    let roles = roles.iter().map(|role| role_lines(role, has_children(role)));
    let mut blocks: Vec<Vec<String>> = roles.chain(waiting).collect();
    match waiting_demands.saturating_sub(demands.len() as u64) {
        0 if has_paused => {}
        0 if demands.is_empty() => blocks.push(vec![
            "It is not waiting for room: it has, or has on offer, all that it asks for.".into(),
        ]),
        0 => {}
        more => blocks.push(vec![format!("And {} behind these.", count_of(more, "demand"))]),
    }
    blocks.join(&String::new())
}

fn role_lines(role: &RoleExplanation, has_children: bool) -> Vec<String> {
    let others = role
        .shares
        .iter()
        .filter(|&(kind, &share)| share > 0.0 && Some(kind) != role.deciding_resource.as_ref());
    let others: String =
        others.map(|(kind, &share)| format!(", {} of {kind}", percent(share))).collect();
    let scope = if has_children { ". These figures leave out the roles beneath it" } else { "" };
    let mut lines = vec![
        format!("Role {}: {}{scope}", role.name, role.policy),
        match &role.deciding_resource {
            Some(kind) => format!(
                "  Share:       {0}, decided by {kind} (it holds {0} of {kind}{others})",
                percent(role.share)
            ),
            None => "  Share:       0%".into(),
        },
        format!("  Fair share:  {}, given what every role wants now", percent(role.fair_share)),
        format!("  Debt:        {}", debt(role.debt)),
    ];
    if let Some(past_use) = role.past_use {
        lines.push(format!(
            "  Past use:    {} of the cluster, averaged with fair-half-life, which lowers its weight",
            percent(past_use)
        ));
    }
    if !role.guaranteed.is_zero() {
        lines.push(format!("  Guaranteed:  {} in use", resources(&role.guaranteed)));
    }
    if role.paused > 0 {
        lines.push(format!(
            "  Paused:      {}, which go on when they are owed their cpus or those come free",
            count_of(role.paused, "task")
        ));
    }
    let rival = |rival: &Rival| format!("{} (share {})", rival.name, percent(rival.share));
    let ahead: Vec<_> = role.ahead.iter().map(rival).collect();
    lines.push(match role.roles_ahead.saturating_sub(ahead.len() as u64) {
        0 if ahead.is_empty() => "  Ahead of it: no waiting role gets free room before it".into(),
        0 => format!("  Ahead of it: free room goes first to {}", ahead.join(", ")),
        more => {
            format!("  Ahead of it: free room goes first to {}, and {more} more", ahead.join(", "))
        }
    });
    lines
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

/// The owner of a demand by name, and with its id if one of the `others` has the same name.
fn owner(demand: &DemandExplanation, others: &[DemandExplanation]) -> String {
    let owner = demand.owner();
    if others.iter().any(|other| other.framework != demand.framework && other.owner() == owner) {
        return format!("{owner} ({})", demand.framework);
    }
    owner
}

fn demand_lines(demand: &DemandExplanation, owner: &str) -> Vec<String> {
    let wanted =
        demand.waiting.map_or("any number of tasks".into(), |count| count_of(count, "more task"));
    let heading =
        format!("{owner} in role {} wants {wanted} of {}", demand.role, resources(&demand.shape));
    let causes = demand.agents.iter().map(|count| format!("    {count}"));
    let placement = Some(demand.placement.to_string())
        .filter(|text| !text.is_empty())
        .map(|text| format!("  Placement: {text}"));
    let advice = demand.advice.iter().map(|line| format!("    - {line}"));
    [heading]
        .into_iter()
        .chain(placement)
        .chain([format!("  Why: {}", demand.summary)])
        .chain(causes)
        .chain((!demand.advice.is_empty()).then(|| "  What would help:".into()))
        .chain(advice)
        .collect()
}
