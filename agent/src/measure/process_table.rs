//! One pass over every process on the machine. Not every kernel lists a process's children.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use procfs::FromRead;
use procfs::process::{StatM, all_processes_with_root};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    pub(crate) group: i32,
    parent: i32,
    session: i32,
    /// Its own CPU time, and that of the children that it has reaped.
    pub(crate) ticks: u64,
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

    /// Resident memory that no file backs. Zero for a process that has gone.
    pub(super) fn memory(&self, process: &Process) -> u64 {
        let pages = StatM::from_file(self.proc.join(format!("{}/statm", process.pid)));
        pages.map_or(0, |pages| pages.resident.saturating_sub(pages.shared)) * procfs::page_size()
    }

    /// The table is not a snapshot, so with reused pids it can even hold a cycle.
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
