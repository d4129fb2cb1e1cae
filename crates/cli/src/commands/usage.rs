use anyhow::Result;
use offerd_client::{Kind, Resources, Suggestion, Time, UsageView};

use crate::render::{self, Column, Format, amount, beside, percent, remark};
use crate::target::Target;

/// How many samples a trend shows.
const TREND: usize = 20;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Without --since, the figures are averages over the last ten minutes. A suggested shape has the \
    cpus that nine tasks in ten used on average and the most memory that any did, with some to spare."
)]
pub(crate) struct Args {
    /// Rank roles, and not frameworks
    #[arg(long)]
    roles: bool,
    /// Sum up each role's hours since then: so long ago, as 12h, or a time in UTC, as 2026-03-01 18:00
    #[arg(long, value_name = "WHEN", value_parser = super::since)]
    since: Option<Time>,
    #[command(flatten)]
    sums: super::usage_since::Flags,
    #[command(flatten)]
    format: Format,
}

const COLUMNS: &[Column<UsageView>] = &[
    ("FRAMEWORK", |view| view.framework.map(|id| id.to_string()).unwrap_or_default()),
    ("NAME", |view| view.name.clone()),
    ("ROLES", |view| {
        let roles = view.roles.iter().filter(|_| view.framework.is_some());
        roles.map(|role| role.as_str()).collect::<Vec<_>>().join(",")
    }),
    ("TASKS", |view| view.tasks.to_string()),
    ("IDLE SHARE", |view| percent(view.idle_share)),
    ("CPUS IDLE / ALLOCATED", |view| beside([&view.idle, &view.allocated], &Kind::CPUS)),
    ("MEM IDLE / ALLOCATED", |view| beside([&view.idle, &view.allocated], &Kind::MEM)),
    ("CPU USE", trend),
    ("SHAPE -> SUGGESTED", |view| {
        view.suggestions.iter().map(suggestion).collect::<Vec<_>>().join("; ")
    }),
];

/// Draws use as a fraction of allocation over time, oldest first.
fn trend(view: &UsageView) -> String {
    let samples = &view.history[view.history.len().saturating_sub(TREND)..];
    let parts = samples
        .iter()
        .map(|at| at.used.get(&Kind::CPUS) as f64 / at.allocated.get(&Kind::CPUS).max(1) as f64);
    parts.map(|part| BARS[((part * BARS.len() as f64) as usize).min(BARS.len() - 1)]).collect()
}

fn suggestion(Suggestion { shape, suggested, .. }: &Suggestion) -> String {
    let text = |shape: &Resources| {
        format!("cpus={},mem={}", amount(shape, &Kind::CPUS), amount(shape, &Kind::MEM))
    };
    format!("{} -> {}", text(shape), text(suggested))
}

pub(crate) async fn execute(args: Args, target: &Target) -> Result<()> {
    let client = target.connect().await?;
    if let Some(since) = args.since {
        return super::usage_since::show(&client, since, args.sums, args.format).await;
    }
    let listing = if args.roles {
        client.usage_by_role().await?
    } else {
        client.usage_by_framework().await?
    };
    let mut views = listing.all().await?;
    views.sort_by(|a, b| b.idle_share.total_cmp(&a.idle_share));
    if args.format.json {
        return render::json(&views);
    }
    if views.is_empty() {
        remark!(
            "{}",
            if args.roles {
                "No role has had a task lately."
            } else {
                "No framework has had a task lately."
            }
        );
        return Ok(());
    }
    remark!("The figures are means over the last ten minutes.");
    render::table(&views, COLUMNS)
}
