//! Samples of the cpus and memory that one framework or role is allocated and uses.

use std::collections::VecDeque;

use offerd_allocator::Holdings;
use offerd_model::usage_views::{Suggestion, UsageSampleParts, UsageView, UsageViewParts};
use offerd_model::{FrameworkId, RoleName, Time, Usage, limits};
use offerd_resources::{Kind, Resources};

const KINDS: [Kind; 2] = [Kind::CPUS, Kind::MEM];

/// Each pair is of cpus and memory.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sample {
    at: Time,
    allocated: [u64; 2],
    used: [u64; 2],
}

impl Sample {
    /// `None` if nothing is allocated.
    pub(super) fn new(holdings: &Holdings, used: Usage, at: Time) -> Option<Self> {
        let allocated =
            KINDS.map(|kind| holdings.allocated.get(&kind) + holdings.borrowed.get(&kind));
        (allocated != [0; 2]).then_some(Self { at, allocated, used: [used.cpus, used.mem] })
    }
}

/// The recent samples, oldest first. There is none for a moment at which nothing was allocated.
#[derive(Debug, Clone, Default)]
pub(super) struct Samples(VecDeque<Sample>);

impl Samples {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn note(&mut self, sample: Option<Sample>, now: Time) {
        while self.0.pop_front_if(|oldest| is_outdated(oldest, now)).is_some() {}
        self.0.extend(sample);
    }
}

fn is_outdated(sample: &Sample, now: Time) -> bool {
    now - sample.at >= limits::USAGE_EVERY * limits::USAGE_SAMPLES as u32
}

/// The framework or role that a view is of.
pub(super) struct Subject {
    pub(super) framework: Option<FrameworkId>,
    pub(super) name: String,
    pub(super) roles: Vec<RoleName>,
    pub(super) tasks: u64,
}

/// Averages the samples, with the `present` one. `None` if there is nothing to show.
pub(super) fn view(
    Subject { framework, name, roles, tasks }: Subject,
    history: &Samples,
    present: Option<Sample>,
    suggestions: Vec<Suggestion>,
    capacity: &Resources,
    now: Time,
) -> Option<UsageView> {
    let past = history.0.iter().filter(|sample| !is_outdated(sample, now));
    let samples: Vec<Sample> = past.copied().chain(present).collect();
    if samples.is_empty() && suggestions.is_empty() {
        return None;
    }
    let mean = |figure: fn(&Sample, usize) -> u64| {
        resources([0, 1].map(|kind| {
            let sum: u128 = samples.iter().map(|sample| u128::from(figure(sample, kind))).sum();
            (sum / samples.len().max(1) as u128) as u64
        }))
    };
    let idle = mean(|sample, kind| sample.allocated[kind].saturating_sub(sample.used[kind]));
    let shares =
        idle.iter().map(|(kind, idle)| idle as f64 / capacity.get(kind).max(idle).max(1) as f64);
    let shown = |&Sample { at, allocated, used }: &Sample| {
        UsageSampleParts { at, allocated: resources(allocated), used: resources(used) }.into()
    };
    let view = UsageViewParts {
        framework,
        name,
        roles,
        tasks,
        allocated: mean(|sample, kind| sample.allocated[kind]),
        used: mean(|sample, kind| sample.used[kind]),
        idle_share: shares.fold(0.0, f64::max),
        idle,
        suggestions,
        history: samples.iter().map(shown).collect(),
    };
    Some(view.into())
}

fn resources(amounts: [u64; 2]) -> Resources {
    KINDS.into_iter().zip(amounts).collect()
}
