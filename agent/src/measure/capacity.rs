//! What an agent has for tasks.

use std::path::Path;

use offerd_model::Invalid;
use offerd_resources::{Inventory, Kind, MAX_AMOUNT, Ports, Resources, UNIT};

use super::{GpuChoice, GpuNames, PROC, cgroup, host};
use crate::error::Error;
use crate::error::file_error;

const DEFAULT_PORTS: std::ops::RangeInclusive<u16> = 31000..=32000;

#[derive(Debug)]
pub(crate) struct Capacity {
    pub(crate) resources: Resources,
    pub(crate) ports: Ports,
    pub(crate) gpus: GpuNames,
}

/// What the machine has, less `reserve`. For a kind that is `stated`, the stated amount is used instead.
pub(crate) fn capacity(
    work_dir: &Path,
    cgroup: Option<&Path>,
    stated: &Inventory,
    reserve: &Resources,
    gpus: &GpuChoice,
) -> Result<Capacity, Error> {
    let stated_gpus = stated.scalars.names(&Kind::GPUS).then(|| stated.scalars.get(&Kind::GPUS));
    let gpus = gpus.resolve(Path::new("/"), stated_gpus.map(|amount| amount / UNIT))?;
    let detected = detect(work_dir, cgroup)?.with(Kind::GPUS, gpus.count() * UNIT);
    let scalars = combine(&detected, &stated.scalars, reserve)?;
    let ports = stated.ports.clone().unwrap_or_else(|| [DEFAULT_PORTS].into_iter().collect());
    let resources = scalars.with(Kind::PORTS, ports.count() * UNIT).without_zeros();
    Ok(Capacity { resources, ports, gpus })
}

fn detect(work_dir: &Path, given: Option<&Path>) -> Result<Resources, Error> {
    let limits = given.map_or_else(cgroup::own_limits, cgroup::limits_at);
    let online = host::online_cpus(Path::new(PROC))?;
    let allowed =
        rustix::thread::sched_getaffinity(None).map_or(online, |cpus| cpus.count().into());
    let cpus = (online.min(allowed) * UNIT).min(limits.cpus.unwrap_or(u64::MAX));
    let mem = host::memory(Path::new(PROC))?.total.min(limits.mem.unwrap_or(u64::MAX));
    // The file system's size, not what is free: that would shrink by the tasks' own files at a restart.
    let disk = rustix::fs::statvfs(work_dir).map_err(|errno| file_error(work_dir)(errno.into()))?;
    let disk = disk.f_blocks.saturating_mul(disk.f_frsize).min(MAX_AMOUNT);
    Ok([(Kind::CPUS, cpus), (Kind::MEM, mem), (Kind::DISK, disk)].into_iter().collect())
}

fn combine(
    detected: &Resources,
    stated: &Resources,
    reserve: &Resources,
) -> Result<Resources, Invalid> {
    for (kind, amount) in reserve.without_zeros().iter() {
        if stated.names(kind) {
            return Err(Invalid::new(format!(
                "both --resources and --system-reserve name {kind}: state what tasks get, or what they do not"
            )));
        }
        if amount >= detected.get(kind) {
            let has = kind.format_rounded(detected.get(kind));
            return Err(Invalid::new(format!(
                "--system-reserve leaves no {kind}, of which this machine has {has}: reserve less"
            )));
        }
    }
    Ok(detected.saturating_sub(reserve).overridden_by(stated))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_comes_off_what_is_detected_and_what_is_stated_stands() {
        let combined = |stated: &str, reserve: &str| {
            combine(
                &"cpus=8,mem=16GiB".parse().unwrap(),
                &stated.parse().unwrap(),
                &reserve.parse().unwrap(),
            )
            .map(|all| all.to_string())
        };
        assert_eq!(combined("cpus=32,fpgas=2", "mem=1GiB").unwrap(), "cpus=32,mem=15GiB,fpgas=2");
        assert!(combined("", "cpus=8").unwrap_err().to_string().contains("leaves no cpus"));
        assert!(combined("cpus=4", "cpus=1").unwrap_err().to_string().contains("both"));
    }
}
