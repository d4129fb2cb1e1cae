use anyhow::Result;
use offerd_client::{DemandExplanation, Explanation, RoleExplanation};

use crate::render::{self, Format, count_of, percent, printable, resources, say};
use crate::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A role, a job's id, or a framework's id or name
    #[arg(value_name = "ROLE|FRAMEWORK")]
    subject: String,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn execute(args: Args, target: &Target) -> Result<()> {
    let explanation = target.connect().await?.explain(&args.subject).await?;
    if args.format.json {
        return render::json(&explanation);
    }
    lines(&explanation).iter().try_for_each(|line| Ok(say!("{}", printable(line))?))
}

fn lines(Explanation { roles, demands, waiting_demands, .. }: &Explanation) -> Vec<String> {
    let mut blocks: Vec<Vec<String>> =
        roles.iter().map(role_lines).chain(demands.iter().map(demand_lines)).collect();
    match waiting_demands.saturating_sub(demands.len() as u64) {
        0 if demands.is_empty() => blocks
            .push(vec!["It is not waiting: it has, or has on offer, all that it asks for.".into()]),
        0 => {}
        more => blocks.push(vec![format!("And {} behind these.", count_of(more, "demand"))]),
    }
    let mut advice = vec!["What would help:".to_owned()];
    for line in demands.iter().flat_map(|demand| &demand.advice).map(|line| format!("  - {line}")) {
        if !advice.contains(&line) {
            advice.push(line);
        }
    }
    blocks.extend((advice.len() > 1).then_some(advice));
    blocks.join(&String::new())
}

fn role_lines(role: &RoleExplanation) -> Vec<String> {
    let others = role
        .shares
        .iter()
        .filter(|&(kind, &share)| share > 0.0 && Some(kind) != role.deciding_resource.as_ref());
    let others: String =
        others.map(|(kind, &share)| format!(", {} of {kind}", percent(share))).collect();
    let mut lines = vec![
        format!("Role {}: {}", role.name, role.policy),
        match &role.deciding_resource {
            Some(kind) => format!(
                "  Share:       {0}, decided by {kind} (it holds {0} of {kind}{others})",
                percent(role.share)
            ),
            None => "  Share:       0%".into(),
        },
        format!("  Fair share:  {}, given what every role wants now", percent(role.fair_share)),
        format!("  Rank:        {:.4} = share / {}", role.rank, weight(role)),
    ];
    if !role.guaranteed.is_zero() {
        lines.push(format!("  Guaranteed:  {} in use", resources(&role.guaranteed)));
    }
    let ahead: Vec<_> =
        role.ahead.iter().map(|rival| format!("{} (rank {:.4})", rival.name, rival.rank)).collect();
    lines.push(match role.roles_ahead.saturating_sub(ahead.len() as u64) {
        0 if ahead.is_empty() => "  Ahead of it: no role that is waiting".into(),
        0 => format!("  Ahead of it: {}", ahead.join(", ")),
        more => format!("  Ahead of it: {}, and {more} more", ahead.join(", ")),
    });
    lines
}

fn weight(role: &RoleExplanation) -> String {
    let effective = (role.effective_weight * 1e4).round() / 1e4;
    format!(
        "{} {effective}",
        if role.name.parent().is_some() { "effective weight" } else { "weight" }
    )
}

fn demand_lines(demand: &DemandExplanation) -> Vec<String> {
    let wanted =
        demand.waiting.map_or("any number of tasks".into(), |count| count_of(count, "more task"));
    let heading = format!(
        "Framework {} in role {} wants {wanted} of {}",
        demand.framework,
        demand.role,
        resources(&demand.shape)
    );
    let causes = demand.agents.iter().map(|count| format!("    {count}"));
    let placement = Some(demand.placement.to_string())
        .filter(|text| !text.is_empty())
        .map(|text| format!("  Placement: {text}"));
    [heading]
        .into_iter()
        .chain(placement)
        .chain([format!("  Why: {}", demand.summary)])
        .chain(causes)
        .collect()
}
