//! A table of every process on the machine. It is read whole, since not every kernel lists a
//! process's children.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::FromRead;
use procfs::process::{Io, Schedstat, SmapsRollup, StatM, all_processes_with_root};

use crate::cgroup::Counters;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    pub(crate) group: i32,
    parent: i32,
    session: i32,
    /// Its own CPU time, and that of the children that it has reaped.
    pub(crate) ticks: u64,
    /// Resident pages of every sort.
    pub(super) pages: u64,
}

#[derive(Debug, Default)]
pub(crate) struct ProcessTable {
    proc: PathBuf,
    by_parent: HashMap<i32, Vec<Process>>,
    /// By session, the processes whose parent is outside it.
    session_roots: HashMap<i32, Vec<Process>>,
}

impl ProcessTable {
    pub(crate) fn read() -> Self {
        Self::read_from(Path::new(super::PROC))
    }

    /// A process that vanishes while it is being read is left out.
    pub(super) fn read_from(proc: &Path) -> Self {
        let stats = all_processes_with_root(proc)
            .into_iter()
            .flatten()
            .filter_map(|process| process.ok()?.stat().ok());
        let processes: HashMap<i32, Process> = stats
            .map(|stat| {
                let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).max(0) as u64;
                (
                    stat.pid,
                    Process {
                        pid: stat.pid,
                        group: stat.pgrp,
                        parent: stat.ppid,
                        session: stat.session,
                        pages: stat.rss,
                        ticks,
                    },
                )
            })
            .collect();
        let mut table = Self { proc: proc.into(), ..Self::default() };
        for &process in processes.values() {
            table.by_parent.entry(process.parent).or_default().push(process);
            if processes.get(&process.parent).is_none_or(|parent| parent.session != process.session)
            {
                table.session_roots.entry(process.session).or_default().push(process);
            }
        }
        table
    }

    pub(crate) fn children(&self, pid: i32) -> impl Iterator<Item = &Process> {
        self.by_parent.get(&pid).into_iter().flatten()
    }

    /// A process and all beneath it.
    pub(crate) fn descendants(&self, root: &Process) -> Vec<Process> {
        self.beneath(vec![*root])
    }

    /// The processes of the task whose first process is `leader`, even after that has exited.
    pub(crate) fn tree(&self, leader: i32) -> Vec<Process> {
        self.beneath(self.session_roots.get(&leader).cloned().unwrap_or_default())
    }

    /// A process's memory and I/O. Its memory is the resident pages that no file backs, and its I/O
    /// includes that of the children that it has reaped. A figure that cannot be read is zero.
    pub(super) fn counters(&self, process: &Process) -> Counters {
        let io = Io::from_file(self.file(process, "io"));
        let (read, written) = io.map_or((0, 0), |io| (io.read_bytes, io.write_bytes));
        Counters { mem: self.memory(process), read, written }
    }

    /// A process's memory, with each page that it shares since a fork divided among the sharers.
    /// This is slow to read.
    pub(super) fn own_memory(&self, process: &Process) -> u64 {
        let rollup = SmapsRollup::from_file(self.file(process, "smaps_rollup")).ok();
        let part = rollup.and_then(|rollup| {
            let figures = &rollup.memory_map_rollup.0.first()?.extension.map;
            figures.get("Pss_Anon").or(figures.get("Pss")).copied()
        });
        part.unwrap_or_else(|| self.memory(process))
    }

    /// The time for which its threads have been ready to run and had no cpu.
    pub(super) fn waited(&self, process: &Process) -> Duration {
        let threads = std::fs::read_dir(self.file(process, "task")).into_iter().flatten().flatten();
        let stats =
            threads.filter_map(|thread| Schedstat::from_file(thread.path().join("schedstat")).ok());
        Duration::from_nanos(stats.map(|stat| stat.run_delay).sum())
    }

    fn memory(&self, process: &Process) -> u64 {
        let pages = StatM::from_file(self.file(process, "statm"));
        pages.map_or(0, |pages| pages.resident.saturating_sub(pages.shared)) * procfs::page_size()
    }

    fn file(&self, process: &Process, name: &str) -> PathBuf {
        self.proc.join(format!("{}/{name}", process.pid))
    }

    /// Adds all the descendants of the processes in `found`.
    ///
    /// The table is not a snapshot, so with reused pids it can hold a cycle. A root is therefore
    /// never added again.
    fn beneath(&self, mut found: Vec<Process>) -> Vec<Process> {
        let (roots, mut next) = (found.len(), 0);
        while let Some(&Process { pid, .. }) = found.get(next) {
            let children = self
                .children(pid)
                .filter(|child| found[..roots].iter().all(|root| root.pid != child.pid));
            found.extend(children.collect::<Vec<_>>());
            next += 1;
        }
        found
    }
}
