//! Each task's use: from its cgroup if it has one, and else over its whole process tree.

use std::time::{Duration, Instant};

use offerd_model::{Consumed, ConsumedParts, TaskId, Usage, UsageParts};

use super::process_table::Process;
use super::shared_memory::SharedMemory;
use super::{ProcessTable, cpus, of_ticks, per_second};
use crate::cgroup::{Counters, TaskCgroup};
use crate::lineage::Lineage;

/// A task that seems not to have run is read in full only once in so many samples.
const REREAD_EVERY: u32 = 10;

/// A task to measure.
#[derive(Debug, Clone)]
pub(crate) struct Subject {
    pub(crate) id: TaskId,
    pub(crate) lineage: Lineage,
    pub(crate) cgroup: Option<TaskCgroup>,
    /// Zero is no limit.
    pub(crate) mem_limit: u64,
    /// Whether to find out how long it waits for cpus, which takes a read for each thread.
    pub(crate) watch_waits: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) id: TaskId,
    /// Its `disk` is zero, since sandboxes are measured separately.
    pub(crate) used: Usage,
    pub(crate) consumed: Consumed,
    /// How much it waited for cpus, in thousandths of a cpu.
    pub(crate) waited: u64,
    /// Its exact memory, if that is over its limit and no cgroup enforces the limit.
    pub(crate) excess_mem: Option<u64>,
}

/// What is read once for all the tasks of a sample.
#[derive(Debug)]
pub(super) struct Snapshot {
    pub(super) at: Instant,
    pub(super) table: ProcessTable,
    /// All the shared memory of the machine.
    pub(super) shared_memory: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TaskMeter {
    last_sample: Option<Instant>,
    /// The kernel's count of CPU time at the last sample that was believed.
    cpu_time: Duration,
    /// The length of the last sample if its count was not believed, and otherwise zero.
    unbelieved_for: Duration,
    /// The CPU time and resident pages at the last sample. If neither has changed, the task has not run.
    activity: (Duration, u64),
    skipped: u32,
    waited: Option<Duration>,
    used: Usage,
    consumed: Consumed,
}

enum Source<'a> {
    Cgroup(&'a TaskCgroup),
    Tree(&'a ProcessTable, Vec<Process>),
}

impl Source<'_> {
    fn activity(&self) -> (Duration, u64) {
        match self {
            Self::Cgroup(cgroup) => (cgroup.cpu_time(), 0),
            Self::Tree(_, tree) => (
                of_ticks(tree.iter().map(|process| process.ticks).sum()),
                tree.iter().map(|process| process.pages).sum(),
            ),
        }
    }

    fn counters(&self) -> Counters {
        match self {
            Self::Cgroup(cgroup) => cgroup.counters(),
            Self::Tree(table, tree) => tree.iter().map(|process| table.counters(process)).fold(
                Counters::default(),
                |sum, more| Counters {
                    mem: sum.mem + more.mem,
                    read: sum.read + more.read,
                    written: sum.written + more.written,
                },
            ),
        }
    }

    fn waited(&self) -> Duration {
        match self {
            Self::Cgroup(cgroup) => cgroup.waited(),
            Self::Tree(table, tree) => tree.iter().map(|process| table.waited(process)).sum(),
        }
    }

    /// The task's exact memory, if it is over `limit`. The quick count, `used`, has a shared page once
    /// for each process that shares it, so it is too high to kill a task by. It also lacks shared memory that is
    /// open and not mapped, of which there can be no more than the machine has.
    fn excess_mem(&self, used: u64, limit: u64, shared_on_host: u64) -> Option<u64> {
        let Self::Tree(table, tree) = self else { return None };
        if !(1..used + shared_on_host).contains(&limit) {
            return None;
        }
        let mut shared = SharedMemory::default();
        for process in tree {
            shared.add_open(&table.folder(process));
        }
        if used + shared.bytes() <= limit {
            return None;
        }
        for process in tree {
            shared.add_mapped(&table.folder(process));
        }
        let own: u64 = tree.iter().map(|process| table.own_memory(process)).sum();
        Some(own + shared.bytes()).filter(|&mem| mem > limit)
    }
}

impl TaskMeter {
    /// For a task that has started since the sample before. With no such sample, its first rates are zero.
    pub(super) fn since(last_sample: Option<Instant>) -> Self {
        Self { last_sample, skipped: REREAD_EVERY, ..Self::default() }
    }

    /// It can block, on a process that hangs.
    pub(super) fn read(&mut self, subject: &Subject, snapshot: &Snapshot) -> Reading {
        let Snapshot { at, table, shared_memory } = snapshot;
        let span = self.last_sample.replace(*at).map_or(Duration::ZERO, |last| *at - last);
        let tree = || Source::Tree(table, table.tree(subject.lineage));
        let source = subject.cgroup.as_ref().map_or_else(tree, Source::Cgroup);
        let waited = self.update(&source, subject.watch_waits, span);
        // A task that has not run has filled no more files.
        let shared_memory = if self.skipped == 0 { *shared_memory } else { 0 };
        let excess_mem = source.excess_mem(self.used.mem, subject.mem_limit, shared_memory);
        Reading { id: subject.id, used: self.used, consumed: self.consumed, waited, excess_mem }
    }

    /// Takes a sample, and returns how much the task waited for cpus, in thousandths of a cpu.
    fn update(&mut self, source: &Source<'_>, watch_waits: bool, span: Duration) -> u64 {
        let activity @ (cpu_time, _) = source.activity();
        if std::mem::replace(&mut self.activity, activity) == activity
            && self.skipped < REREAD_EVERY
            && self.unbelieved_for.is_zero()
        {
            (self.used.cpus, self.used.read_rate, self.used.write_rate) = (0, 0, 0);
            self.skipped += 1;
            self.waited.take_if(|_| !watch_waits);
            return 0;
        }
        self.skipped = 0;

        // A child's time moves to its parent when it is reaped, and one reading of `/proc` can miss
        // it in both places. So a fall is believed only if the next sample shows it too, as happens
        // when no process of the task reaps the child.
        let (mut used_cpus, mut more_time) = (self.used.cpus, Duration::ZERO);
        if cpu_time < self.cpu_time && self.unbelieved_for.is_zero() {
            self.unbelieved_for = span;
        } else {
            more_time = cpu_time.saturating_sub(std::mem::replace(&mut self.cpu_time, cpu_time));
            used_cpus = cpus(more_time, span + std::mem::take(&mut self.unbelieved_for));
        }
        let (Counters { mem, read, written }, old) = (source.counters(), self.consumed);
        let cpu_time = old.cpu_time + more_time;
        self.consumed =
            old.at_least(ConsumedParts { cpu_time, peak_mem: mem, read, written }.into());
        let read_rate = per_second(self.consumed.read - old.read, span);
        let write_rate = per_second(self.consumed.written - old.written, span);
        self.used = UsageParts { cpus: used_cpus, mem, disk: 0, read_rate, write_rate }.into();

        let waited = watch_waits.then(|| source.waited());
        let before = std::mem::replace(&mut self.waited, waited);
        waited.zip(before).map_or(0, |(new, old)| cpus(new.saturating_sub(old), span))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Pid, parent, session, own ticks, reaped children's ticks.
    type Row = [i32; 5];

    /// The use of the task led by process 10, at samples a second apart. Each process has one page.
    fn usage(samples: &[&[Row]]) -> Vec<(u64, u64)> {
        let (mut meter, start) = (TaskMeter::since(None), Instant::now());
        let subject = Subject {
            id: "t1-1".parse().unwrap(),
            lineage: Lineage { leader: 10, tag: 0 },
            cgroup: None,
            mem_limit: 0,
            watch_waits: false,
        };
        let sample = |(second, rows): (usize, &&[Row])| {
            let proc = tempfile::tempdir().unwrap();
            // A process that has vanished.
            fs::create_dir(proc.path().join("99")).unwrap();
            for [pid, parent, session, own, reaped] in *rows {
                let folder = proc.path().join(pid.to_string());
                fs::create_dir(&folder).unwrap();
                let rest = format!(
                    ") S {parent} {session} {session} 0 0 0 0 0 0 0 {own} 0 {reaped} 0{}",
                    " 0".repeat(35)
                );
                fs::write(
                    folder.join("stat"),
                    [format!("{pid} (").as_bytes(), b"a) R 1 (\xff", rest.as_bytes()].concat(),
                )
                .unwrap();
                let memory = "RssAnon:\t 3 kB\nRssFile:\t 200 kB\nRssShmem:\t 1 kB\n";
                fs::write(folder.join("status"), memory).unwrap();
            }
            let (table, at) =
                (ProcessTable::read_from(proc.path()), start + Duration::from_secs(second as u64));
            let usage = meter.read(&subject, &Snapshot { at, table, shared_memory: 0 }).used;
            (usage.cpus, usage.mem / 4096)
        };
        samples.iter().enumerate().map(sample).collect()
    }

    #[test]
    fn a_grandchild_counts_even_in_a_session_of_its_own_and_a_stranger_does_not() {
        let at = |ticks| {
            [
                [10, 1, 10, 0, 0],
                [11, 10, 10, 0, 0],
                [12, 11, 12, ticks, 0],
                [20, 1, 20, 5 * ticks, 0],
            ]
        };
        assert_eq!(usage(&[&at(0), &at(100)]), [(0, 3), (1000, 3)]);
    }

    #[test]
    fn a_child_that_has_exited_still_counts_and_a_pass_that_misses_it_makes_no_spike() {
        let samples: [&[Row]; 4] = [
            &[[10, 1, 10, 0, 0], [11, 10, 10, 5000, 0]],
            &[[10, 1, 10, 0, 0], [11, 10, 10, 5050, 0]],
            &[[10, 1, 10, 0, 0]],
            &[[10, 1, 10, 0, 5150]],
        ];
        assert_eq!(usage(&samples), [(0, 2), (500, 2), (500, 1), (500, 1)]);
    }

    #[test]
    fn time_that_is_gone_for_good_does_not_hide_later_use() {
        let alone = |ticks| [[10, 1, 10, ticks, 0]];
        let measured = usage(&[
            &[[10, 1, 10, 0, 0], [11, 10, 10, 5000, 0]],
            &alone(100),
            &alone(200),
            &alone(300),
        ]);
        assert_eq!(measured[3], (1000, 1));
    }
}
