//! Each task's use, over its whole process tree.

use std::collections::BTreeMap;
use std::time::Instant;

use offerd_model::{TaskId, Usage, UsageParts};

use super::{ProcessTable, cpus};

#[derive(Debug, Default)]
pub(super) struct TaskMeters(BTreeMap<TaskId, TaskMeter>);

#[derive(Debug, Clone, Copy)]
struct TaskMeter {
    at: Instant,
    ticks: u64,
    /// Whether the last sum was below the one before it.
    dipped: bool,
    reported: Usage,
}

impl TaskMeters {
    /// The tasks whose use has changed. A task's CPU use is known from its second sample on.
    pub(super) fn sample(
        &mut self,
        roots: &[(TaskId, i32)],
        table: &ProcessTable,
        now: Instant,
    ) -> Vec<(TaskId, Usage)> {
        let (before, mut changed) = (std::mem::take(&mut self.0), Vec::new());
        for &(id, leader) in roots {
            let tree = table.tree(leader);
            let ticks = tree.iter().map(|process| process.ticks).sum();
            let last = before.get(&id).copied().unwrap_or(TaskMeter {
                at: now,
                ticks,
                dipped: false,
                reported: Usage::default(),
            });
            // A child's time moves to its parent when it is reaped, and one pass can miss it in both
            // places. So a fall is believed only the second time, as when nobody reaps the child.
            let dipped = ticks < last.ticks && !last.dipped;
            let mem = tree.iter().map(|process| table.memory(process)).sum();
            let cpus = if dipped {
                last.reported.cpus
            } else {
                cpus(ticks.saturating_sub(last.ticks), now - last.at)
            };
            let reported = UsageParts { cpus, mem }.into();
            self.0.insert(
                id,
                if dipped {
                    TaskMeter { dipped, reported, ..last }
                } else {
                    TaskMeter { at: now, ticks, dipped, reported }
                },
            );
            changed.extend((reported != last.reported).then_some((id, reported)));
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::time::Duration;

    use super::*;

    /// Pid, parent, session, own ticks, reaped children's ticks.
    type Row = [i32; 5];

    /// The use of the task led by process 10, at samples a second apart. Each process has one page.
    fn usage(samples: &[&[Row]]) -> Vec<(u64, u64)> {
        let (mut meters, start, mut usage) =
            (TaskMeters::default(), Instant::now(), Usage::default());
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
                fs::write(folder.join("statm"), "900 51 50 0 0 0 0").unwrap();
            }
            let (table, now) =
                (ProcessTable::read_from(proc.path()), start + Duration::from_secs(second as u64));
            usage = meters
                .sample(&[("t1-1".parse().unwrap(), 10)], &table, now)
                .first()
                .map_or(usage, |&(_, new)| new);
            (usage.cpus, usage.mem / procfs::page_size())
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
