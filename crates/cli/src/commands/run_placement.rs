//! The flags of `offerd run` that say where its tasks go.

use std::time::Duration;

use offerd_client::{Constraint, Invalid, Label, Placement, Strategy, parse_duration};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Placement")]
pub(super) struct Flags {
    /// Spread the tasks evenly over agents, or over the values of an attribute, as --spread=rack
    #[arg(long, value_name = "ATTR", num_args = 0..=1, require_equals = true, default_missing_value = "agent", value_parser = spread)]
    spread: Option<Strategy>,
    /// Put the tasks on as few agents as will hold them
    #[arg(long, conflicts_with = "spread")]
    pack: bool,
    /// Start all the tasks at once or none. Each has a port, and sees all as HOST:PORT,.. in OFFERD_PEERS
    ///
    /// If one fails or is revoked, the others are stopped, and any retry is of all.
    #[arg(long)]
    pub(super) gang: bool,
    /// What an agent must meet, as rack=a,b, rack!=a, agent=n1 or 'cpu-speed>=1.5'. Can be repeated
    ///
    /// Also 'has ssd', 'same rack', 'max 2 per rack', 'near LABEL' and 'away from LABEL'. The last
    /// two can end in 'in rack'.
    #[arg(long, value_name = "RULE")]
    constraint: Vec<Constraint>,
    /// Run at most this many of the tasks on one agent at a time
    #[arg(long, value_name = "N", value_parser = cap, allow_negative_numbers = true)]
    max_per_agent: Option<Constraint>,
    /// A constraint that is waited for only so long. Can be repeated
    #[arg(long, value_name = "RULE")]
    prefer: Vec<Constraint>,
    /// How long to wait for an agent that is preferred
    #[arg(long, value_name = "DUR", value_parser = parse_duration, default_value = "3s", requires = "prefer")]
    prefer_for: Duration,
    /// Mark the tasks, so that others can ask to be near them or away from them. Can be repeated
    #[arg(long)]
    label: Vec<Label>,
}

fn spread(attribute: &str) -> Result<Strategy, Invalid> {
    format!("spread={attribute}").parse()
}

fn cap(text: &str) -> Result<Constraint, Invalid> {
    format!("max {text} per agent")
        .parse()
        .map_err(|_| Invalid::text(text, "is not a cap on tasks: use a whole number from 1"))
}

impl Flags {
    pub(super) fn resolve(self, count: u64) -> Placement {
        let mut placement = Placement::default();
        placement.strategy =
            self.spread.or(self.pack.then_some(Strategy::Pack)).unwrap_or_default();
        let preferred =
            self.prefer.into_iter().map(|constraint| constraint.preferred_for(self.prefer_for));
        placement.constraints =
            self.constraint.into_iter().chain(self.max_per_agent).chain(preferred).collect();
        placement.labels = self.label;
        placement.gang = self.gang.then(|| count.try_into().unwrap_or(u32::MAX));
        placement
    }
}
