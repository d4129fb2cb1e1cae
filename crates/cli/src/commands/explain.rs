use anyhow::Result;
use offerd_client::{DemandExplanation, Explanation, RoleExplanation, Time};
use offerd_text::explanation::{ROLE_FIELDS, wanted};
use offerd_text::job::next_try;

use super::explain_past;
use crate::render::{self, Format, count_of, printable, say};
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

/// The owner of a demand by name, and with its id if one of the `others` has the same name.
fn owner(demand: &DemandExplanation, others: &[DemandExplanation]) -> String {
    let owner = demand.owner();
    if others.iter().any(|other| other.framework != demand.framework && other.owner() == owner) {
        return format!("{owner} ({})", demand.framework);
    }
    owner
}

fn role_lines(role: &RoleExplanation, has_children: bool) -> Vec<String> {
    let scope = if has_children { ". These figures leave out the roles beneath it" } else { "" };
    let fields = ROLE_FIELDS.iter().map(|(name, value)| (format!("{name}:"), value(role)));
    let lines = fields
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("  {name:12} {value}"));
    [format!("Role {}: {}{scope}", role.name, role.policy)].into_iter().chain(lines).collect()
}

fn demand_lines(demand: &DemandExplanation, owner: &str) -> Vec<String> {
    let heading = format!("{owner} in role {} wants {}", demand.role, wanted(demand));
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
