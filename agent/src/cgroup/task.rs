//! One task's cgroup: its limits, its counters and its end.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offerd_proto::keeper::{Limits, OutOfMemory};
use offerd_resources::UNIT;
use walkdir::WalkDir;

use super::{naming, read, write};
use crate::pressure::{run_delay, stalled};

/// The kernel's default period for `cpu.max`, and the least quota that it accepts.
const PERIOD_MICROS: u64 = 100_000;
const LEAST_QUOTA_MICROS: u64 = 1000;
/// One cpu weighs as much as a cgroup that has no weight set.
const WEIGHT_PER_CPU: u64 = 100;
const WEIGHTS: std::ops::RangeInclusive<u64> = 1..=10_000;

#[derive(Debug, Clone)]
pub(crate) struct TaskCgroup(PathBuf);

/// A task's memory, and the bytes that it has read and written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counters {
    pub(crate) mem: u64,
    pub(crate) read: u64,
    pub(crate) written: u64,
}

impl TaskCgroup {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Creates the cgroup, and returns the file to which a process writes `0` to enter it.
    pub(crate) fn create(&self, limits: &Limits) -> io::Result<File> {
        fs::create_dir(&self.0).map_err(naming(&self.0))?;
        // The kernel must kill the whole task: what was left would be of no use, and would hold its room.
        write(&self.0, "memory.oom.group", 1)?;
        self.limit(limits)?;
        File::options().write(true).open(self.0.join("cgroup.procs")).map_err(naming(&self.0))
    }

    pub(crate) fn limit(&self, limits: &Limits) -> io::Result<()> {
        let weight = (limits.cpus * WEIGHT_PER_CPU / UNIT).clamp(*WEIGHTS.start(), *WEIGHTS.end());
        write(&self.0, "cpu.weight", weight)?;
        if limits.cap_cpus && limits.cpus > 0 {
            let quota = (limits.cpus * (PERIOD_MICROS / UNIT)).max(LEAST_QUOTA_MICROS);
            write(&self.0, "cpu.max", format!("{quota} {PERIOD_MICROS}"))?;
        }
        if limits.mem > 0 {
            write(&self.0, "memory.max", limits.mem)?;
            // With swap, a task over its limit would crawl, and slow the disks for all. A kernel that does
            // not count swap has no such file.
            _ = write(&self.0, "memory.swap.max", 0);
        }
        write(&self.0, "pids.max", limits.pids)
    }

    /// Linux has had `cgroup.kill` since 5.14. Before that, the keeper's sweep does the work.
    pub(crate) fn kill(&self) {
        _ = write(&self.0, "cgroup.kill", 1);
    }

    /// Linux has had the freezer of version 2 since 5.2.
    pub(crate) fn freeze(&self, is_frozen: bool) -> io::Result<()> {
        write(&self.0, "cgroup.freeze", u8::from(is_frozen))
    }

    pub(crate) fn is_empty(&self) -> bool {
        sum_of("populated", &read(&self.0, "cgroup.events")) == 0
    }

    /// Removes the cgroup, with any that the task has made beneath it.
    pub(crate) fn remove(&self) {
        if fs::remove_dir(&self.0).is_err() {
            let entries = WalkDir::new(&self.0).contents_first(true).into_iter().flatten();
            for folder in entries.filter(|entry| entry.file_type().is_dir()) {
                _ = fs::remove_dir(folder.path());
            }
        }
    }

    pub(crate) fn cpu_time(&self) -> Duration {
        Duration::from_micros(sum_of("usage_usec", &read(&self.0, "cpu.stat")))
    }

    /// The time for which some process of it has waited for a cpu.
    pub(crate) fn waited(&self) -> Duration {
        self.waited_on(Path::new("/"))
    }

    /// Some kernels, such as RHEL's, have no pressure information by default. Each thread is asked there.
    fn waited_on(&self, root: &Path) -> Duration {
        stalled(&self.0.join("cpu.pressure")).unwrap_or_else(|| {
            let threads = read(&self.0, "cgroup.threads");
            threads.lines().map(|thread| run_delay(&root.join("proc").join(thread))).sum()
        })
    }

    pub(crate) fn counters(&self) -> Counters {
        self.counters_on(Path::new("/"))
    }

    /// What passes through LVM, LUKS or RAID is listed for that device and again for the disks beneath it.
    fn counters_on(&self, root: &Path) -> Counters {
        let is_disk = |line: &&str| {
            let device = line.split(' ').next().unwrap_or_default();
            let beneath = fs::read_dir(root.join(format!("sys/dev/block/{device}/slaves")));
            !beneath.is_ok_and(|mut disks| disks.next().is_some())
        };
        let memory = read(&self.0, "memory.stat");
        let io = Vec::from_iter(read(&self.0, "io.stat").lines().filter(is_disk)).join("\n");
        Counters {
            mem: sum_of("anon", &memory) + sum_of("shmem", &memory),
            read: sum_of("rbytes", &io),
            written: sum_of("wbytes", &io),
        }
    }

    pub(crate) fn out_of_memory(&self) -> OutOfMemory {
        let events = read(&self.0, "memory.events");
        match (sum_of("oom_kill", &events), sum_of("oom", &events)) {
            (0, _) => OutOfMemory::No,
            (_, 0) => OutOfMemory::Machine,
            _ => OutOfMemory::Limit,
        }
    }
}

/// Sums every `KEY N` and `KEY=N` in a cgroup's file.
fn sum_of(key: &str, text: &str) -> u64 {
    let words = || text.split([' ', '=', '\n']);
    let values = words().zip(words().skip(1)).filter(|&(word, _)| word == key);
    values.filter_map(|(_, value)| value.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_summed_over_devices_and_not_taken_for_one_that_it_begins() {
        assert_eq!(sum_of("oom", "max 9\noom 1\noom_kill 4\n"), 1);
        assert_eq!(sum_of("wbytes", "8:0 rbytes=1 wbytes=20\n8:16 rbytes=3 wbytes=400\n"), 420);
    }

    fn machine_with(files: &[(&str, &str)]) -> (tempfile::TempDir, TaskCgroup) {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in files {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), text).unwrap();
        }
        let cgroup = TaskCgroup::at(root.path().join("task"));
        (root, cgroup)
    }

    #[test]
    fn what_passes_through_lvm_on_luks_counts_once() {
        let line = |device| format!("{device} rbytes=10 wbytes=200 rios=1 wios=1\n");
        let (root, cgroup) = machine_with(&[
            ("task/io.stat", &["253:1", "253:0", "8:0"].map(line).concat()),
            ("sys/dev/block/253:1/slaves/dm-0", ""),
            ("sys/dev/block/253:0/slaves/sda2", ""),
        ]);
        assert_eq!(cgroup.counters_on(root.path()), Counters { mem: 0, read: 10, written: 200 });
    }

    #[test]
    fn without_pressure_information_the_waits_of_the_threads_count() {
        let (root, cgroup) = machine_with(&[
            ("task/cgroup.threads", "7\n8\n9\n"),
            ("proc/7/schedstat", "1 2000 3\n"),
            ("proc/9/schedstat", "1 5000 3\n"),
        ]);
        assert_eq!(cgroup.waited_on(root.path()), Duration::from_micros(7));
    }
}
