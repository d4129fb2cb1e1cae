//! The whole machine: CPU time, memory, disks and pressure.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use offerd_model::{HostLoad, HostLoadParts, PressureParts, Usage, UsageParts};
use offerd_resources::UNIT;
use procfs::{DiskStats, FromRead, FromReadSI, KernelStats, Meminfo, ProcResult};

use super::{cpus, of_ticks, per_second};
use crate::pressure::stalled;

/// `/proc/diskstats` counts in these, whatever the disk.
const SECTOR_BYTES: u64 = 512;

#[derive(Debug, PartialEq)]
pub(super) struct Memory {
    /// This leaves out the huge pages that are set aside, which no ordinary allocation can have.
    pub(super) total: u64,
    /// This leaves out the page cache, which the kernel gives up on demand.
    pub(super) used: u64,
    pub(super) shared: u64,
}

fn kernel_stats(proc: &Path) -> ProcResult<KernelStats> {
    KernelStats::from_file(proc.join("stat"), procfs::current_system_info())
}

pub(super) fn online_cpus(proc: &Path) -> ProcResult<u64> {
    Ok(kernel_stats(proc)?.cpu_time.len() as u64)
}

/// The kernel's counters. They should only rise, but iowait and steal are known to fall at times.
#[derive(Debug, Clone, Copy)]
struct Counters {
    at: Instant,
    /// CPU time that was busy, in iowait, and stolen.
    ticks: [u64; 3],
    /// Bytes read from and written to disks.
    bytes: [u64; 2],
    /// Time stalled for want of cpus, memory and disks.
    stalled: Option<[Duration; 3]>,
}

#[derive(Debug, Default)]
pub(super) struct HostMeter {
    last: Option<Counters>,
    /// Whether each block device is a disk, and not a partition or a layer over others.
    is_disk: HashMap<String, bool>,
}

impl HostMeter {
    /// Returns `None` the first time, when no rate is known yet. `root` is where `proc` and `sys` are.
    ///
    /// Each figure is over wall time, and idle time is what the others leave of the online CPUs. As
    /// shares of all ticks they would go wrong whenever a counter fell or a CPU went offline.
    pub(super) fn sample(
        &mut self,
        root: &Path,
        now: Instant,
    ) -> ProcResult<Option<(Usage, HostLoad)>> {
        let proc = root.join("proc");
        let (stats, memory) = (kernel_stats(&proc)?, memory(&proc)?);
        let time = &stats.total;
        // Guest time is inside user time already.
        let busy =
            time.user + time.nice + time.system + time.irq.unwrap_or(0) + time.softirq.unwrap_or(0);
        let [cpu, mem, io] =
            ["cpu", "memory", "io"].map(|kind| stalled(&proc.join("pressure").join(kind)));
        let new = Counters {
            at: now,
            ticks: [busy, time.iowait.unwrap_or(0), time.steal.unwrap_or(0)],
            bytes: self.disk_bytes(root),
            stalled: cpu.zip(mem).zip(io).map(|((cpu, mem), io)| [cpu, mem, io]),
        };
        let Some(old) = self.last.replace(new) else { return Ok(None) };

        let span = now - old.at;
        let [busy, iowait, steal] = [0, 1, 2]
            .map(|kind| cpus(of_ticks(new.ticks[kind].saturating_sub(old.ticks[kind])), span));
        let [read_rate, write_rate] =
            [0, 1].map(|kind| per_second(new.bytes[kind].saturating_sub(old.bytes[kind]), span));
        let pressure = new.stalled.zip(old.stalled).map(|(new, old)| {
            let [cpu, mem, io] =
                [0, 1, 2].map(|kind| cpus(new[kind].saturating_sub(old[kind]), span).min(UNIT));
            PressureParts { cpu, mem, io }.into()
        });
        let idle = (stats.cpu_time.len() as u64 * UNIT).saturating_sub(busy + iowait + steal);
        let used = UsageParts { cpus: busy, mem: memory.used, disk: 0, read_rate, write_rate };
        let load = HostLoadParts {
            idle,
            iowait,
            steal,
            mem_available: memory.total - memory.used,
            pressure,
        };
        Ok(Some((used.into(), load.into())))
    }

    fn disk_bytes(&mut self, root: &Path) -> [u64; 2] {
        let devices =
            DiskStats::from_file(root.join("proc/diskstats")).map_or(Vec::new(), |all| all.0);
        let has_device = |name: &String| {
            root.join("sys/block").join(name.replace('/', "!")).join("device").exists()
        };
        let disks = devices.iter().filter(|device| {
            *self.is_disk.entry(device.name.clone()).or_insert_with_key(has_device)
        });
        disks.fold([0; 2], |[read, written], disk| {
            [read + disk.sectors_read * SECTOR_BYTES, written + disk.sectors_written * SECTOR_BYTES]
        })
    }
}

pub(super) fn memory(proc: &Path) -> ProcResult<Memory> {
    let info = Meminfo::from_file(proc.join("meminfo"))?;
    let available = info.mem_available.unwrap_or_else(|| {
        (info.mem_free + info.buffers + info.cached + info.s_reclaimable.unwrap_or(0))
            .saturating_sub(info.shmem.unwrap_or(0))
    });
    let of_usual_size = || Some(info.hugepages_total? * info.hugepagesize?);
    let total = info.mem_total.saturating_sub(info.hugetlb.or_else(of_usual_size).unwrap_or(0));
    Ok(Memory { total, used: total.saturating_sub(available), shared: info.shmem.unwrap_or(0) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proc_with(file: &str, text: &str) -> tempfile::TempDir {
        let proc = tempfile::tempdir().unwrap();
        std::fs::write(proc.path().join(file), text).unwrap();
        proc
    }

    fn meminfo() -> String {
        let zeros = "SwapCached Active Inactive SwapTotal SwapFree Dirty Writeback Mapped Slab \
            Committed_AS VmallocTotal VmallocUsed VmallocChunk";
        let zeros: String = zeros.split(' ').map(|key| format!("{key}: 0 kB\n")).collect();
        format!(
            "MemTotal: 1000 kB\nMemFree: 100 kB\nBuffers: 50 kB\nCached: 600 kB\nShmem: 150 kB\n{zeros}"
        )
    }

    /// The second of two samples, a second apart, of a machine whose CPUs 0 and 3 are online.
    fn sample(
        cpu_lines: [&str; 2],
        more_files: impl Fn(u64) -> Vec<(&'static str, String)>,
    ) -> (Usage, HostLoad) {
        let (root, mut meter, start) =
            (tempfile::tempdir().unwrap(), HostMeter::default(), Instant::now());
        let samples = (0..).zip(cpu_lines).filter_map(|(second, line)| {
            let stat =
                format!("cpu  {line}\ncpu0 {line}\ncpu3 {line}\nctxt 1\nbtime 1\nprocesses 1\n");
            for (file, text) in [("proc/stat", stat), ("proc/meminfo", meminfo())]
                .into_iter()
                .chain(more_files(second))
            {
                std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
                std::fs::write(root.path().join(file), text).unwrap();
            }
            meter.sample(root.path(), start + Duration::from_secs(second)).unwrap()
        });
        samples.last().unwrap()
    }

    const STILL: &str = "0 0 0 0 50 0 0 50 0 0";

    #[test]
    fn guest_time_counts_once_and_neither_iowait_nor_steal_is_idle_even_when_it_falls() {
        let split = |line| {
            let (used, load) = sample([STILL, line], |_| vec![]);
            [used.cpus, load.iowait, load.steal, load.idle]
        };
        assert_eq!(split("30 10 10 5000 90 4 6 70 25 5"), [600, 400, 200, 800]);
        assert_eq!(split("100 0 0 100 20 0 0 10 0 0"), [1000, 0, 0, 1000]);
    }

    #[test]
    fn pressure_is_of_the_last_sample_and_is_unknown_if_it_cannot_be_read() {
        let file = |micros| format!("some avg10=99.00 avg60=0.00 avg300=0.00 total={micros}\n");
        let files = |io: &'static str| {
            move |second| {
                vec![
                    ("proc/pressure/cpu", file(7)),
                    ("proc/pressure/memory", file(second * 1000)),
                    (io, file(second * 300_000)),
                ]
            }
        };
        let pressure =
            |io| sample([STILL; 2], files(io)).1.pressure.map(|all| [all.cpu, all.mem, all.io]);
        assert_eq!(
            [pressure("proc/pressure/io"), pressure("proc/pressure/io/refuses")],
            [Some([0, 1, 300]), None]
        );
    }

    #[test]
    fn what_passes_through_a_partition_and_a_mapper_counts_once() {
        let files = |second| {
            let line =
                |name| format!("8 0 {name} 1 0 {} 0 1 0 {} 0 0 0 0\n", 2 * second, 8 * second);
            vec![
                ("proc/diskstats", ["sda", "sda1", "dm-0"].map(line).concat()),
                ("sys/block/sda/device", String::new()),
            ]
        };
        let (used, _) = sample([STILL; 2], files);
        assert_eq!((used.read_rate, used.write_rate), (1024, 4096));
    }

    #[test]
    fn page_cache_is_not_used_memory_with_or_without_mem_available() {
        let old = meminfo();
        for (text, used_kib) in [(format!("{old}MemAvailable: 580 kB\n"), 420), (old, 400)] {
            assert_eq!(
                memory(proc_with("meminfo", &text).path()).unwrap(),
                Memory { total: 1000 << 10, used: used_kib << 10, shared: 150 << 10 }
            );
        }
    }

    #[test]
    fn huge_pages_that_are_set_aside_are_neither_capacity_nor_use() {
        for huge in ["Hugetlb: 200 kB\n", "HugePages_Total: 4\nHugepagesize: 50 kB\n"] {
            let text = format!("{}MemAvailable: 580 kB\n{huge}", meminfo());
            let Memory { total, used, .. } = memory(proc_with("meminfo", &text).path()).unwrap();
            assert_eq!((total >> 10, used >> 10), (800, 220));
        }
    }
}
