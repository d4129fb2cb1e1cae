use anyhow::Result;
use offerd_client::{ClusterView, Kind, Resources, StoreView};

use crate::render::{self, Column, Format, ago, amount, resources, say};
use crate::target::Target;

const FIELDS: &[Column<ClusterView>] = &[
    ("Leader", |cluster| {
        format!("{} (offerd {}, up {})", cluster.leader, cluster.version, ago(cluster.started_at))
    }),
    ("Suspended", |cluster| cluster.suspended.clone().unwrap_or_default()),
    ("Store", |cluster| match &cluster.store {
        Some(StoreView { state, problem: Some(problem), .. }) => {
            format!("{}: {problem}", state.as_str().replace('_', " "))
        }
        _ => String::new(),
    }),
    ("Standbys", |cluster| {
        let each = cluster
            .standbys
            .iter()
            .map(|master| format!("{} (offerd {})", master.address, master.version));
        each.collect::<Vec<_>>().join(", ")
    }),
    ("Agents", |cluster| {
        let absent = [
            (cluster.awaited_agents, "awaited"),
            (cluster.unreachable_agents.saturating_sub(cluster.awaited_agents), "unreachable"),
        ];
        let absent = absent.iter().filter(|(count, _)| *count > 0);
        let present = match cluster.set_aside_agents {
            0 => cluster.agents.to_string(),
            count => {
                format!("{} ({count} set aside: `offerd agent list` says why)", cluster.agents)
            }
        };
        absent.fold(present, |text, (count, state)| format!("{text}, and {count} {state}"))
    }),
    ("Frameworks", |cluster| cluster.frameworks.to_string()),
    ("Tasks", |cluster| cluster.tasks.to_string()),
    ("Revocations", |cluster| cluster.revocations.to_string()),
    ("Lending", |cluster| match (resources(&cluster.lendable), resources(&cluster.borrowed)) {
        (lendable, borrowed) if borrowed.is_empty() => lendable,
        (lendable, borrowed) if lendable.is_empty() => {
            format!("nothing more; borrowers have {borrowed}")
        }
        (lendable, borrowed) => format!("{lendable}; borrowers have {borrowed}"),
    }),
];

pub(crate) async fn execute(format: Format, target: &Target) -> Result<()> {
    let cluster = target.connect().await?.status().await?;
    format.show(&cluster, FIELDS)?;
    if format.json || cluster.capacity.is_zero() {
        return Ok(());
    }
    let used = Resources::from(cluster.used);
    let with_share = |part: &Resources, kind: &Kind| {
        format!(
            "{} ({:.0}%)",
            amount(part, kind),
            100.0 * part.get(kind) as f64 / cluster.capacity.get(kind) as f64
        )
    };
    let row = |(kind, _): (&Kind, u64)| {
        let used = if used.names(kind) { with_share(&used, kind) } else { "-".into() };
        vec![
            kind.to_string(),
            amount(&cluster.capacity, kind),
            with_share(&cluster.allocated, kind),
            used,
            amount(&cluster.offered, kind),
        ]
    };
    say!()?;
    let headings =
        ["RESOURCE", "CAPACITY", "ALLOCATED", "USED", "ON OFFER OR HELD"].map(String::from).into();
    render::grid([headings].into_iter().chain(cluster.capacity.iter().map(row)))
}
