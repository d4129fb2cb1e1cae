//! A table of every process on the machine. It is read whole, since not every kernel lists a
//! process's children.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::FromRead;
use procfs::process::{Io, SmapsRollup, Stat, all_processes_with_root};
use rustix::process::Pid;

use crate::cgroup::Counters;
use crate::lineage::{Lineage, tag_of};
use crate::pressure::run_delay;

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
    /// When it began, in ticks since the machine booted.
    pub(crate) started: u64,
    pub(crate) tag: Option<u64>,
}

impl Process {
    pub(crate) fn read(pid: Pid) -> Option<Self> {
        Stat::from_file(format!("{}/{}/stat", super::PROC, pid.as_raw_pid())).ok().map(Self::from)
    }
}

impl From<Stat> for Process {
    fn from(stat: Stat) -> Self {
        Self {
            pid: stat.pid,
            group: stat.pgrp,
            parent: stat.ppid,
            session: stat.session,
            ticks: stat.utime + stat.stime + (stat.cutime + stat.cstime).max(0) as u64,
            pages: stat.rss,
            started: stat.starttime,
            tag: tag_of(stat.rsslim),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct ProcessTable {
    proc: PathBuf,
    by_parent: HashMap<i32, Vec<Process>>,
    /// By session, the processes whose parent is outside it.
    session_roots: HashMap<i32, Vec<Process>>,
    /// By tag, the processes whose parent does not have it.
    tag_roots: HashMap<u64, Vec<Process>>,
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
        let processes: HashMap<i32, Process> = stats.map(|stat| (stat.pid, stat.into())).collect();
        let mut table = Self { proc: proc.into(), ..Self::default() };
        for &process in processes.values() {
            table.by_parent.entry(process.parent).or_default().push(process);
            let parent = processes.get(&process.parent);
            if parent.is_none_or(|parent| parent.session != process.session) {
                table.session_roots.entry(process.session).or_default().push(process);
            }
            if let Some(tag) = process.tag
                && parent.is_none_or(|parent| parent.tag != process.tag)
            {
                table.tag_roots.entry(tag).or_default().push(process);
            }
        }
        table
    }

    pub(crate) fn children(&self, pid: i32) -> impl Iterator<Item = &Process> {
        self.by_parent.get(&pid).into_iter().flatten()
    }

    /// A process and all beneath it.
    pub(crate) fn descendants(&self, root: &Process) -> Vec<Process> {
        self.beneath([root])
    }

    /// The processes of a task, even after its first has exited. A parent comes before its children.
    pub(crate) fn tree(&self, Lineage { leader, tag }: Lineage) -> Vec<Process> {
        let roots = [self.session_roots.get(&leader), self.tag_roots.get(&tag)];
        self.beneath(roots.into_iter().flatten().flatten())
    }

    /// A process's memory and I/O. Its memory is the resident pages that no file on a disk backs, and its I/O
    /// includes that of the children that it has reaped. A figure that cannot be read is zero.
    pub(super) fn counters(&self, process: &Process) -> Counters {
        let io = Io::from_file(self.file(process, "io"));
        let (read, written) = io.map_or((0, 0), |io| (io.read_bytes, io.write_bytes));
        Counters { mem: self.memory(process), read, written }
    }

    /// A process's anonymous memory, with each page that it shares since a fork divided among the sharers.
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
        threads.map(|thread| run_delay(&thread.path())).sum()
    }

    fn memory(&self, process: &Process) -> u64 {
        let status = std::fs::read(self.file(process, "status")).unwrap_or_default();
        let kib = |line: &str| {
            let figure = line.strip_prefix("RssAnon:").or(line.strip_prefix("RssShmem:"))?;
            figure.trim().strip_suffix(" kB")?.parse::<u64>().ok()
        };
        String::from_utf8_lossy(&status).lines().filter_map(kib).sum::<u64>() << 10
    }

    /// A process's folder in `/proc`.
    pub(super) fn folder(&self, process: &Process) -> PathBuf {
        self.proc.join(process.pid.to_string())
    }

    fn file(&self, process: &Process, name: &str) -> PathBuf {
        self.folder(process).join(name)
    }

    /// These processes and all their descendants, each once. The table is not a snapshot, so with reused pids it can
    /// even hold a cycle.
    fn beneath<'a>(&self, roots: impl IntoIterator<Item = &'a Process>) -> Vec<Process> {
        let mut seen = HashSet::new();
        let mut found: Vec<_> =
            roots.into_iter().filter(|root| seen.insert(root.pid)).copied().collect();
        let mut next = 0;
        while let Some(&Process { pid, .. }) = found.get(next) {
            found.extend(self.children(pid).filter(|child| seen.insert(child.pid)));
            next += 1;
        }
        found
    }
}
