//! The whole machine's CPU time and memory.

use std::path::Path;

use procfs::{FromRead, FromReadSI, KernelStats, Meminfo, ProcResult};

#[derive(Debug, PartialEq)]
pub(super) struct Memory {
    pub(super) total: u64,
    /// Without the page cache, which the kernel gives up on demand.
    pub(super) used: u64,
}

fn kernel_stats(proc: &Path) -> ProcResult<KernelStats> {
    KernelStats::from_file(proc.join("stat"), procfs::current_system_info())
}

pub(super) fn online_cpus(proc: &Path) -> ProcResult<u64> {
    Ok(kernel_stats(proc)?.cpu_time.len() as u64)
}

/// The ticks spent running anything. Guest time is inside user time already.
///
/// Use is this over wall time. As a share of all ticks it would depend on iowait and steal, which
/// can fall, and on how many CPUs are online.
pub(super) fn busy_ticks(proc: &Path) -> ProcResult<u64> {
    let time = kernel_stats(proc)?.total;
    Ok(time.user + time.nice + time.system + time.irq.unwrap_or(0) + time.softirq.unwrap_or(0))
}

pub(super) fn memory(proc: &Path) -> ProcResult<Memory> {
    let info = Meminfo::from_file(proc.join("meminfo"))?;
    let available = info.mem_available.unwrap_or_else(|| {
        (info.mem_free + info.buffers + info.cached + info.s_reclaimable.unwrap_or(0))
            .saturating_sub(info.shmem.unwrap_or(0))
    });
    Ok(Memory { total: info.mem_total, used: info.mem_total.saturating_sub(available) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proc_with(file: &str, text: &str) -> tempfile::TempDir {
        let proc = tempfile::tempdir().unwrap();
        std::fs::write(proc.path().join(file), text).unwrap();
        proc
    }

    #[test]
    fn guest_time_counts_once_and_iowait_steal_and_offline_cpus_not_at_all() {
        let line = "100 20 30 5000 700 4 6 900 80 10";
        let proc = proc_with(
            "stat",
            &format!("cpu  {line}\ncpu0 {line}\ncpu3 {line}\nctxt 1\nbtime 1\nprocesses 1\n"),
        );
        assert_eq!((busy_ticks(proc.path()).unwrap(), online_cpus(proc.path()).unwrap()), (160, 2));
    }

    #[test]
    fn page_cache_is_not_used_memory_with_or_without_mem_available() {
        let zeros = "SwapCached Active Inactive SwapTotal SwapFree Dirty Writeback Mapped Slab Committed_AS VmallocTotal VmallocUsed VmallocChunk";
        let zeros: String = zeros.split(' ').map(|key| format!("{key}: 0 kB\n")).collect();
        let old = format!(
            "MemTotal: 1000 kB\nMemFree: 100 kB\nBuffers: 50 kB\nCached: 600 kB\nShmem: 150 kB\n{zeros}"
        );
        for (text, used_kib) in [(format!("{old}MemAvailable: 580 kB\n"), 420), (old, 400)] {
            assert_eq!(
                memory(proc_with("meminfo", &text).path()).unwrap(),
                Memory { total: 1000 << 10, used: used_kib << 10 }
            );
        }
    }
}
