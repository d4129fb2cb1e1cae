//! Shares and utilisation over time, in a bounded number of stretches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_model::RoleName;
use offerd_resources::Kind;

use crate::World;
use crate::report::{Averages, Measured, Shares};

/// A run that outlasts twice this many stretches has them merged in pairs.
const STRETCHES: u32 = 200;

/// Figures multiplied by the seconds for which they held.
#[derive(Debug, Clone, Default)]
struct Sums {
    seconds: f64,
    fairness_error: f64,
    utilisation: BTreeMap<Kind, f64>,
    measured: Option<Measured>,
    roles: BTreeMap<RoleName, Shares>,
}

impl Sums {
    fn add(&mut self, other: &Self, times: f64) {
        self.seconds += other.seconds * times;
        self.fairness_error += other.fairness_error * times;
        for (kind, part) in &other.utilisation {
            *self.utilisation.entry(kind.clone()).or_default() += part * times;
        }
        if let Some(more) = other.measured {
            let sum = self.measured.get_or_insert_default();
            sum.cpus_used += more.cpus_used * times;
            sum.borrowers += more.borrowers * times;
        }
        for (role, more) in &other.roles {
            let sum = self.roles.entry(role.clone()).or_default();
            sum.share += more.share * times;
            sum.fair_share += more.fair_share * times;
        }
    }

    fn of<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.add(part, 1.0);
        }
        sum
    }

    fn averages(&self, from: f64) -> Averages {
        let mut mean = Self::default();
        mean.add(self, self.seconds.recip());
        let Self { fairness_error, utilisation, measured, roles, .. } = mean;
        Averages { from, to: from + self.seconds, fairness_error, utilisation, measured, roles }
    }
}

#[derive(Debug)]
pub(crate) struct Timeline<'a> {
    pub(crate) roles: &'a BTreeSet<RoleName>,
    width: Duration,
    stretches: Vec<Sums>,
}

impl<'a> Timeline<'a> {
    pub(crate) fn new(roles: &'a BTreeSet<RoleName>, expected: Duration) -> Self {
        Self { roles, width: expected / STRETCHES, stretches: Vec::new() }
    }

    /// Counts the cluster's present state as if it had held for the whole of `span`.
    pub(crate) fn sample(&mut self, world: &World, start: Duration, span: Duration) {
        let cluster = world.cluster();
        let (fair, allocated, status) = (
            cluster.fair_share_inputs().compute().own,
            cluster.allocated_shares(),
            cluster.status(""),
        );
        let shares = |role: &RoleName| {
            let [share, fair_share] =
                [&allocated, &fair].map(|all| all.get(role).copied().unwrap_or(0.0));
            (role.clone(), Shares { share, fair_share })
        };
        let roles: BTreeMap<_, _> = self.roles.iter().map(shares).collect();
        let used = |(kind, total): (&Kind, u64)| {
            (kind.clone(), status.allocated.get(kind) as f64 / total as f64)
        };
        let now = Sums {
            seconds: 1.0,
            fairness_error: roles
                .values()
                .map(|role| (role.fair_share - role.share).max(0.0))
                .sum(),
            utilisation: status.capacity.iter().map(used).collect(),
            measured: world.used_cpus().map(|used| Measured {
                cpus_used: used as f64 / status.capacity.get(&Kind::CPUS).max(1) as f64,
                borrowers: self.roles.iter().map(|role| world.tally(role).borrowing as f64).sum(),
            }),
            roles,
        };
        if start >= self.width * 2 * STRETCHES {
            self.stretches = self.stretches.chunks(2).map(Sums::of).collect();
            self.width *= 2;
        }
        let index = (start.as_nanos() / self.width.as_nanos()) as usize;
        self.stretches.resize_with(self.stretches.len().max(index + 1), Sums::default);
        self.stretches[index].add(&now, span.as_secs_f64());
    }

    /// The averages over at most `parts` stretches, which together are the whole run.
    pub(crate) fn averages(&self, parts: usize) -> Vec<Averages> {
        let sums = self.stretches.chunks(self.stretches.len().div_ceil(parts).max(1)).map(Sums::of);
        let average = |from: &mut f64, sums: Sums| {
            Some(sums.averages(std::mem::replace(from, *from + sums.seconds)))
        };
        sums.filter(|sums| sums.seconds > 0.0).scan(0.0, average).collect()
    }
}
