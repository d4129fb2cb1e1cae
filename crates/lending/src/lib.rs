//! How much of its tasks' idle allocation an agent lends, and which borrowers it evicts.
//!
//! It does no I/O and reads no clock: measurements and the time go in, and a [`Verdict`] comes out.
//! So the agent and the simulator run the same policy.
//!
//! | To learn | Read |
//! |---|---|
//! | what an owner can spare | `estimate.rs` |
//! | when lending stops whatever cpus look free | `guard.rs` |
//! | how the two are put together | [`Lender::observe`] |

mod estimate;
mod guard;

use std::cmp::Reverse;
use std::time::Duration;

use offerd_model::{
    Class, HostLoad, Lending, LendingParts, LendingState, TaskId, TaskRecord, Time, Usage,
};
use offerd_resources::{Kind, Resources};

use crate::estimate::Estimates;
use crate::guard::Guard;

/// The kinds that can be lent. Every pair of figures in this crate is in this order.
const KINDS: [Kind; 2] = [Kind::CPUS, Kind::MEM];
const CPUS: usize = 0;
const MEM: usize = 1;

/// The most grace that an evicted borrower gets. An owner may be waiting for its memory or the disk.
pub const EVICTION_GRACE: Duration = Duration::from_secs(10);

/// The time in which what is lent could rise from nothing to the agent's whole capacity.
const RISE: Duration = Duration::from_secs(10);
/// The rise is this slow when borrowers have lately caused trouble, so that the guard can act before
/// far too many have been let in again.
const WARY_RISE: Duration = Duration::from_secs(300);
/// How long borrowers may hold more than can be spared. At idle priority they take no CPU time from
/// an owner meanwhile, so one busy second need not cost their work. Memory cannot wait.
const PATIENCE: [Duration; 2] = [Duration::from_secs(3), Duration::ZERO];
/// The part of the machine's memory that is never lent.
const MEM_KEPT_PERCENT: u64 = 10;

/// How an agent lends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Config {
    /// How long a new task counts as fully used.
    pub warmup: Duration,
    /// Whether memory is lent too.
    pub memory: bool,
    /// Whether waiting stops lending. Only a simulation turns it off, and iowait then counts as idle.
    pub guard: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { warmup: Duration::from_secs(120), memory: false, guard: true }
    }
}

/// A machine over the last sample.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Host {
    /// What was used of it.
    pub used: Usage,
    /// What was left, and waited for.
    pub load: HostLoad,
    /// Thousandths of a cpu that borrowers used, with those that have ended since the sample before.
    pub borrowers_cpus: u64,
}

/// A task over the last sample.
#[derive(Debug, Clone, Copy)]
pub struct Task<'a> {
    /// What it has.
    pub record: &'a TaskRecord,
    /// How long it has run.
    pub age: Duration,
    /// `None` if it has not been measured yet.
    pub used: Option<Usage>,
    /// Time per second for which it was ready to run and had no cpu, in thousandths of a cpu.
    pub waited: u64,
    /// Whether it has been told to stop.
    pub is_stopping: bool,
}

impl Task<'_> {
    fn borrows(&self) -> bool {
        self.record.class == Class::Borrowed
    }

    fn borrowed(&self, kind: usize) -> u64 {
        self.record.borrowed.get(&KINDS[kind])
    }
}

/// What follows from one sample.
#[derive(Debug, Clone, PartialEq)]
pub struct Verdict {
    /// What to tell the master.
    pub lending: Lending,
    /// The borrowers to stop, each with the reason in words.
    pub evictions: Vec<(TaskId, &'static str)>,
}

/// One agent's policy, and what it remembers.
#[derive(Debug, Clone)]
pub struct Lender {
    config: Config,
    capacity: [u64; 2],
    estimates: Estimates,
    guard: Guard,
    lendable: [u64; 2],
    /// Since when borrowers have held more than can be spared.
    overlent_since: [Option<Time>; 2],
    last_sample: Option<Time>,
}

impl Lender {
    /// The policy of an agent that has `capacity`.
    pub fn new(config: Config, capacity: &Resources) -> Self {
        Self {
            config,
            capacity: KINDS.map(|kind| capacity.get(&kind)),
            estimates: Estimates::default(),
            guard: Guard::default(),
            lendable: [0; 2],
            overlent_since: [None; 2],
            last_sample: None,
        }
    }

    /// Takes in a sample, about once a second. `tasks` are all that have not ended.
    ///
    /// What is lent is what the owners can spare, and no more than the machine really has left. It
    /// rises slowly and falls at once. Borrowers are evicted, the newest first, when they hold more
    /// than that and what is allocated to nobody: an owner that ends takes nothing from them.
    pub fn observe(&mut self, host: &Host, tasks: &[Task<'_>], now: Time) -> Verdict {
        let elapsed = self.last_sample.replace(now).map_or(Duration::ZERO, |last| now - last);
        let mut staying: Vec<_> =
            tasks.iter().filter(|task| task.borrows() && !task.is_stopping).collect();
        staying.sort_by_key(|task| (Reverse(task.age), task.record.id));

        let mut evictions = Vec::new();
        if self.config.guard {
            let count = self.guard.observe(host, tasks, staying.len(), now);
            let why = self.guard.state().description();
            evictions.extend(
                staying.drain(staying.len() - count..).rev().map(|task| (task.record.id, why)),
            );
        }

        let (spare, left) =
            (self.estimates.spare(tasks, self.config, now), self.left_on(host, tasks));
        for kind in [CPUS, MEM] {
            let own = |task: &Task<'_>| {
                task.record.allocated.get(&KINDS[kind]).saturating_sub(task.borrowed(kind))
            };
            let unallocated = self.capacity[kind].saturating_sub(tasks.iter().map(own).sum());
            let tolerated = (spare[kind] + unallocated).min(left[kind]);
            let mut borrowed: u64 = staying.iter().map(|task| task.borrowed(kind)).sum();

            let since = &mut self.overlent_since[kind];
            *since = since.or(Some(now)).filter(|_| borrowed > tolerated);
            let is_due = since.is_some_and(|since| now - since >= PATIENCE[kind]);
            while is_due && borrowed > tolerated {
                let newest = staying.iter().rposition(|task| task.borrowed(kind) > 0);
                let task = staying.remove(newest.expect("some task has what is borrowed"));
                borrowed -= task.borrowed(kind);
                evictions.push((task.record.id, WHY_OVERLENT[kind]));
            }

            let rise = if self.guard.is_wary() { WARY_RISE } else { RISE };
            let step = (u128::from(self.capacity[kind]) * elapsed.min(rise).as_micros()
                / rise.as_micros()) as u64;
            let risen = self.lendable[kind].max(borrowed) + step;
            let is_open = self.guard.state() == LendingState::Lending;
            self.lendable[kind] = if is_open { risen.min(spare[kind]).min(left[kind]) } else { 0 };
        }
        let lendable = KINDS.into_iter().zip(self.lendable).collect::<Resources>().without_zeros();
        Verdict { lending: LendingParts { state: self.guard.state(), lendable }.into(), evictions }
    }

    /// What the machine has left, plus what borrowers already use. Time in iowait or steal does not
    /// count as idle.
    fn left_on(&self, host: &Host, tasks: &[Task<'_>]) -> [u64; 2] {
        let idle = host.load.idle + if self.config.guard { 0 } else { host.load.iowait };
        let on_lent_mem = tasks.iter().filter(|task| task.borrowed(MEM) > 0);
        let borrowers_mem: u64 =
            on_lent_mem.filter_map(|task| task.used).map(|used| used.mem).sum();
        let kept = (host.used.mem + host.load.mem_available) / 100 * MEM_KEPT_PERCENT;
        [idle + host.borrowers_cpus, (host.load.mem_available + borrowers_mem).saturating_sub(kept)]
    }
}

const WHY_OVERLENT: [&str; 2] =
    ["the cpus that it borrowed are needed again", "the memory that it borrowed is needed again"];
