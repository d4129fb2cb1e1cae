//! What goes into the history: each attempt of a task with what it had and used, and each wait.

use std::time::Duration;

use offerd_allocator::DemandKey;
use offerd_model::explanation::Wait;
use offerd_model::history::{Entry, Happening, Hours, HoursParts};
use offerd_model::{TaskId, TaskRecord, TaskState, Time};
use offerd_resources::{Kind, UNIT};

use crate::demands::Demand;
use crate::tasks::Task;
use crate::views::page_of;
use crate::{Cluster, Output, Page};

/// A shorter wait is not recorded.
const LEAST_WAIT: Duration = Duration::from_secs(1);
const GIB: f64 = (1 << 30) as f64;
const PAGE_ENTRIES: usize = 1000;

fn hours(time: Duration) -> f64 {
    time.as_secs_f64() / 3600.0
}

/// What a task has had and used over time.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Meter {
    /// What it held until it was last resized.
    resized: Option<(Time, Hours)>,
    /// When its memory was first and last reported, and the GiB-hours between.
    mem: Option<(Time, Time, f64)>,
    /// By the master's clock, unless the master was not there to hear it.
    pub(crate) ended_at: Option<Time>,
}

impl Meter {
    /// It had `bytes` since the last call.
    pub(crate) fn note_mem(&mut self, bytes: u64, now: Time) {
        let (_, last, sum) = self.mem.get_or_insert((now, now, 0.0));
        *sum += bytes as f64 / GIB * hours(now - std::mem::replace(last, now));
    }

    /// Before its record changes.
    pub(crate) fn note_resize(&mut self, record: &TaskRecord, now: Time) {
        self.resized = Some((now, self.allocated(record, now)));
    }

    fn allocated(&self, record: &TaskRecord, until: Time) -> Hours {
        let (since, mut sum) = self.resized.unwrap_or((record.launched_at, Hours::default()));
        let amount = |kind, unit: f64| record.allocated.get(&kind) as f64 / unit;
        let an_hour = HoursParts {
            cpu_hours: amount(Kind::CPUS, UNIT as f64),
            mem_gib_hours: amount(Kind::MEM, GIB),
            gpu_hours: amount(Kind::GPUS, UNIT as f64),
        };
        sum.add(an_hour.into(), hours(until - since));
        sum
    }
}

impl Task {
    /// Nothing is allocated on an agent that is unreachable.
    pub(crate) fn held_until(&self, now: Time) -> Time {
        if self.status.state == TaskState::Unknown { self.status.since } else { now }
    }

    /// Memory counts at its average while it was watched. For a task too short for that, at its peak.
    fn entry(&self, now: Time) -> Entry {
        let (from, mut meter) = (self.record.launched_at, self.meter);
        let until = meter.ended_at.unwrap_or(self.held_until(now)).max(from);
        self.is_live().then(|| meter.note_mem(self.used.mem, now));
        let watched = meter.mem.filter(|&(.., sum)| sum > 0.0);
        let mean_mem = watched.map_or(self.consumed.peak_mem as f64 / GIB, |(first, last, sum)| {
            sum / hours(last - first)
        });
        let used = HoursParts {
            cpu_hours: hours(self.consumed.cpu_time),
            mem_gib_hours: mean_mem * hours(until - from),
            gpu_hours: 0.0,
        };
        let (record, status) = (self.record.clone(), self.status.clone().into());
        Entry {
            from,
            until,
            event: Happening::Task {
                allocated: meter.allocated(&record, until),
                used: used.into(),
                record,
                status,
            },
        }
    }
}

/// A counted demand's present wait.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spell {
    since: Option<Time>,
    /// What its framework was last told. That stands for later waits too, until it asks again.
    why: Option<(Wait, String)>,
}

impl Cluster {
    /// The tasks that are under way or have lately ended, which the history may not have yet.
    pub fn recent_entries(&self, after: Option<TaskId>, now: Time) -> Page<Entry, TaskId> {
        page_of(PAGE_ENTRIES, &self.tasks, after, |_, task| {
            (task.status.state != TaskState::NeverStarted).then(|| task.entry(now))
        })
    }

    pub(crate) fn record_end(&mut self, id: TaskId, now: Time) {
        let task = &self.tasks[&id];
        if self.journal.has_store && task.status.state != TaskState::NeverStarted {
            self.outputs.push(Output::History(task.entry(now)));
        }
    }

    /// Records a demand's wait so far. Another begins if it still wants an offer.
    pub(crate) fn record_wait(&mut self, key: DemandKey, why: Option<(Wait, String)>, now: Time) {
        let Some((framework, id)) = self.demand_owners.get(&key).filter(|_| self.journal.has_store)
        else {
            return;
        };
        let demand =
            self.frameworks.get_mut(framework).and_then(|framework| framework.demands.get_mut(id));
        let Demand { spell, role, .. } = demand.expect("a demand's owner has it");
        spell.why = why.or(spell.why.take());
        let is_waiting = self.allocator.unmet(key).is_some_and(|unmet| unmet > 0);
        if let Some(from) = std::mem::replace(&mut spell.since, is_waiting.then_some(now))
            .filter(|&since| now - since >= LEAST_WAIT)
        {
            let event = Happening::Wait {
                framework: *framework,
                role: role.clone(),
                why: spell.why.clone(),
            };
            self.outputs.push(Output::History(Entry { from, until: now, event }));
        }
    }

    /// After a demand has been stated.
    pub(crate) fn note_wanting(&mut self, key: DemandKey, now: Time) {
        let (framework, id) = &self.demand_owners[&key];
        let is_waiting = self.frameworks[framework].demands[id].spell.since.is_some();
        if !is_waiting || self.allocator.unmet(key) == Some(0) {
            self.record_wait(key, None, now);
        }
    }
}
