//! The keys of a scenario that say what tasks use, and how agents lend.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use offerd_model::files::{Span, Text};
use offerd_model::{Invalid, Lends, parse_duration};
use offerd_resources::{Kind, ParseError};
use serde::Deserialize;

use super::{FrameworksTable, Scenario, time};
use crate::{LendingConfig, Uses};

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LendingTable {
    warmup: Option<Text<Span>>,
    #[serde(default)]
    memory: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a fraction, as 0.6, or one for each age, as { 0s = 0.9, 1h = 0.6 }")]
pub(super) enum CpusUsed {
    Steady(f64),
    ByAge(BTreeMap<String, f64>),
}

/// Bytes per second.
#[derive(Clone, Copy)]
pub(super) struct Rate(pub(super) u64);

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Kind::DISK.parse_amount(text.trim().trim_end_matches("/s")).map(Self)
    }
}

impl Scenario {
    /// Measuring takes a step for each agent and second, so it is on only where it can matter.
    pub(super) fn lending_config(&self) -> Option<LendingConfig> {
        let mut frameworks = self.frameworks.iter().map(|table| table.get_ref());
        let matters =
            frameworks.any(|table| table.borrows() || table.uses() != Ok(Uses::default()));
        let LendingTable { warmup, memory } =
            self.lending.or(matters.then(LendingTable::default))?;
        let usual = LendingConfig::default();
        Some(LendingConfig { warmup: warmup.map_or(usual.warmup, time), memory, ..usual })
    }
}

impl FrameworksTable {
    pub(super) fn uses(&self) -> Result<Uses, Invalid> {
        let mut cpus = match &self.uses {
            None => Vec::new(),
            Some(CpusUsed::Steady(part)) => vec![(Duration::ZERO, *part)],
            Some(CpusUsed::ByAge(parts)) => parts
                .iter()
                .map(|(age, &part)| Ok((parse_duration(age)?, part)))
                .collect::<Result<_, Invalid>>()?,
        };
        cpus.sort_by_key(|&(age, _)| age);
        let (noise, mem) = (self.noise, self.uses_mem.unwrap_or(1.0));
        if !cpus
            .iter()
            .map(|(_, part)| part)
            .chain([&noise, &mem])
            .all(|part| (0.0..=1.0).contains(part))
        {
            return Err(Invalid::new("`uses`, `uses-mem` and `noise` are fractions: use 0 to 1"));
        }
        Ok(Uses { cpus, noise, mem, disk_rate: self.disk_rate.map_or(0, |Text(Rate(rate))| rate) })
    }

    pub(super) fn lends(&self) -> Lends {
        match &self.expected_use {
            _ if self.lend == Some(false) => Lends::Never,
            Some(Text(expected)) => Lends::Beyond(expected.clone()),
            None => Lends::AfterWarmup,
        }
    }
}
