//! What each role has had, measured from what the model agents and frameworks see.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use offerd_model::agent::KnownTask;
use offerd_model::{Class, Offer, OfferId, RoleName, TaskRecord, TaskState, Time};
use offerd_resources::{Kind, UNIT};
use rustc_hash::FxHashMap;

use crate::load::Effort;

/// One role's figures since the start of the run.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    /// Tasks running now, without those that are paused.
    pub running: u64,
    /// Those of them that are borrowers.
    pub borrowing: u64,
    /// Tasks that ran to their end.
    pub finished: u64,
    /// Tasks that were revoked.
    pub revoked: u64,
    /// Tasks that are paused now.
    pub paused: u64,
    /// The times that a task was paused.
    pub pauses: u64,
    /// Offers made.
    pub offers: u64,
    /// CPU-seconds in running tasks.
    pub cpu_seconds: f64,
    /// CPU-seconds on offer.
    pub offered_cpu_seconds: f64,
    /// CPU-seconds that the revoked tasks had run for.
    pub lost_cpu_seconds: f64,
    /// Those of `cpu_seconds` in which tasks waited for a disk or a cpu, in a world that measures.
    pub stalled_cpu_seconds: f64,
}

#[derive(Debug, Clone, Default)]
struct Account {
    tally: Tally,
    running_cpus: u64,
    offered_cpus: u64,
    since: Time,
    waits: WaitTimes,
    slowdowns: Slowdowns,
}

/// The bounded slowdowns of the tasks that have ended by themselves. A gang counts once.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Slowdowns {
    sum: f64,
    count: u64,
}

impl Slowdowns {
    /// A shorter run counts as this long, or the briefest jobs would decide the mean.
    const SHORTEST_RUN: Duration = Duration::from_secs(10);

    pub(crate) fn note(&mut self, since_submission: Duration, ran: Duration) {
        self.sum += since_submission.div_duration_f64(ran.max(Self::SHORTEST_RUN)).max(1.0);
        self.count += 1;
    }

    pub(crate) fn add(&mut self, other: Self) {
        (self.sum, self.count) = (self.sum + other.sum, self.count + other.count);
    }

    pub(crate) fn mean(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

/// Times from submission to first start, in microseconds, to three significant digits.
#[derive(Debug, Clone)]
pub(crate) struct WaitTimes(pub(crate) Histogram<u64>);

impl Default for WaitTimes {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are within its range"))
    }
}

impl Account {
    fn tally_at(&self, now: Time) -> Tally {
        Tally {
            cpu_seconds: self.tally.cpu_seconds + cpu_seconds(self.running_cpus, now - self.since),
            offered_cpu_seconds: self.tally.offered_cpu_seconds
                + cpu_seconds(self.offered_cpus, now - self.since),
            ..self.tally
        }
    }
}

fn cpu_seconds(cpus: u64, time: Duration) -> f64 {
    cpus as f64 / UNIT as f64 * time.as_secs_f64()
}

/// The thousandths of a cpu that a task has now.
pub(crate) fn running_cpus(task: &TaskRecord) -> u64 {
    if task.pauses.is_paused() { 0 } else { task.allocated.get(&Kind::CPUS) }
}

/// Whether a task stands for its gang, or has none.
fn is_first(task: &TaskRecord) -> bool {
    task.gang.is_none_or(|first| first == task.id)
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Meter {
    accounts: BTreeMap<RoleName, Account>,
    open_offers: FxHashMap<OfferId, (RoleName, u64)>,
}

impl Meter {
    pub(crate) fn tally(&self, role: &RoleName, now: Time) -> Tally {
        self.accounts.get(role).map(|account| account.tally_at(now)).unwrap_or_default()
    }

    pub(crate) fn offer_made(&mut self, offer: &Offer, now: Time) {
        let cpus = offer.resources.get(&Kind::CPUS);
        let account = self.account(&offer.role, now);
        account.offered_cpus += cpus;
        account.tally.offers += 1;
        self.open_offers.insert(offer.id, (offer.role.clone(), cpus));
    }

    pub(crate) fn is_open(&self, offer: OfferId) -> bool {
        self.open_offers.contains_key(&offer)
    }

    pub(crate) fn offer_closed(&mut self, offer: OfferId, now: Time) {
        if let Some((role, cpus)) = self.open_offers.remove(&offer) {
            self.account(&role, now).offered_cpus -= cpus;
        }
    }

    pub(crate) fn waits(&self, role: &RoleName) -> Option<&WaitTimes> {
        self.accounts.get(role).map(|account| &account.waits)
    }

    pub(crate) fn slowdowns(&self, role: &RoleName) -> Slowdowns {
        self.accounts.get(role).map(|account| account.slowdowns).unwrap_or_default()
    }

    pub(crate) fn task_started(&mut self, task: &TaskRecord, submitted: Option<Time>, now: Time) {
        let account = self.account(&task.role, now);
        account.running_cpus += task.allocated.get(&Kind::CPUS);
        account.tally.running += 1;
        account.tally.borrowing += u64::from(task.class == Class::Borrowed);
        if let Some(submitted) = submitted.filter(|_| is_first(task)) {
            account.waits.0 += (now - submitted).as_micros() as u64;
        }
    }

    pub(crate) fn task_amended(&mut self, old: &TaskRecord, new: &TaskRecord, now: Time) {
        let account = self.account(&new.role, now);
        account.running_cpus = account.running_cpus + running_cpus(new) - running_cpus(old);
        let [was_paused, is_paused] = [old, new].map(|task| u64::from(task.pauses.is_paused()));
        let tally = &mut account.tally;
        (tally.running, tally.paused) =
            (tally.running + was_paused - is_paused, tally.paused + is_paused - was_paused);
        tally.pauses += is_paused.saturating_sub(was_paused);
    }

    pub(crate) fn task_worked(
        &mut self,
        task: &TaskRecord,
        effort: &Effort,
        span: Duration,
        now: Time,
    ) {
        if effort.pace < 1.0 {
            let stalled = cpu_seconds(task.allocated.get(&Kind::CPUS), span) * (1.0 - effort.pace);
            self.account(&task.role, now).tally.stalled_cpu_seconds += stalled;
        }
    }

    pub(crate) fn task_ended(
        &mut self,
        KnownTask { record, status }: &KnownTask,
        submitted: Option<Time>,
        now: Time,
    ) {
        let cpus = record.allocated.get(&Kind::CPUS);
        let account = self.account(&record.role, now);
        account.running_cpus -= running_cpus(record);
        *(if record.pauses.is_paused() {
            &mut account.tally.paused
        } else {
            &mut account.tally.running
        }) -= 1;
        account.tally.borrowing -= u64::from(record.class == Class::Borrowed);
        account.tally.finished += u64::from(status.state == TaskState::Finished);
        if status.state == TaskState::Revoked {
            account.tally.revoked += 1;
            account.tally.lost_cpu_seconds += cpu_seconds(cpus, record.run_time(now));
        }
        if let Some(submitted) = submitted.filter(|_| is_first(record))
            && matches!(status.state, TaskState::Finished | TaskState::Failed)
        {
            account.slowdowns.note(now - submitted, record.run_time(now));
        }
    }

    fn account(&mut self, role: &RoleName, now: Time) -> &mut Account {
        let account = self.accounts.entry(role.clone()).or_default();
        (account.tally, account.since) = (account.tally_at(now), now);
        account
    }
}
