//! The limits of the agent's own cgroup. In a container, `/proc` shows the host and these do not.

use std::fs;
use std::path::{Path, PathBuf};

use offerd_resources::UNIT;
use procfs::process::MountInfo;
use procfs::{ProcessCGroup, process::Process};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Limits {
    /// In thousandths.
    pub(super) cpus: Option<u64>,
    pub(super) mem: Option<u64>,
}

/// A kernel without cgroups sets no limits.
pub(super) fn own_limits() -> Limits {
    let read = || Process::myself().and_then(|me| Ok(limits(&me.cgroups()?.0, &me.mountinfo()?.0)));
    read().unwrap_or_default()
}

/// The limits of a cgroup that the agent has been given for its tasks.
pub(super) fn limits_at(cgroup: &Path) -> Limits {
    tightest(&Vec::from_iter(cgroup.ancestors().map(Into::into)))
}

/// The tightest limit of each kind, over versions 1 and 2 and over the cgroup and its ancestors.
fn limits(cgroups: &[ProcessCGroup], mounts: &[MountInfo]) -> Limits {
    let folders: Vec<_> = mounts
        .iter()
        .flat_map(|mount| cgroups.iter().flat_map(|cgroup| lineage(cgroup, mount)))
        .collect();
    tightest(&folders)
}

fn tightest(folders: &[PathBuf]) -> Limits {
    let mem = |folder: &PathBuf| {
        ["memory.max", "memory.limit_in_bytes"]
            .iter()
            .find_map(|file| number(&folder.join(file), 0))
    };
    Limits {
        cpus: folders
            .iter()
            .flat_map(|folder| [cpu_quota(folder), cpu_set(folder)])
            .flatten()
            .min(),
        mem: folders.iter().filter_map(mem).min(),
    }
}

/// The folders of a cgroup and its ancestors that this mount shows.
fn lineage(cgroup: &ProcessCGroup, mount: &MountInfo) -> Vec<PathBuf> {
    let same_hierarchy = match mount.fs_type.as_str() {
        "cgroup2" => cgroup.hierarchy == 0,
        "cgroup" => {
            cgroup.controllers.iter().any(|controller| mount.super_options.contains_key(controller))
        }
        _ => false,
    };
    let within =
        Path::new(&cgroup.pathname).strip_prefix(&mount.root).ok().filter(|_| same_hierarchy);
    within.into_iter().flat_map(Path::ancestors).map(|path| mount.mount_point.join(path)).collect()
}

fn cpu_quota(folder: &Path) -> Option<u64> {
    let v2 = || number(&folder.join("cpu.max"), 0).zip(number(&folder.join("cpu.max"), 1));
    let v1 = || {
        number(&folder.join("cpu.cfs_quota_us"), 0)
            .zip(number(&folder.join("cpu.cfs_period_us"), 0))
    };
    let (quota, period) = v2().or_else(v1)?;
    quota.saturating_mul(UNIT).checked_div(period)
}

/// The cpus that a cgroup may run on, as systemd's `AllowedCPUs=` sets them. They are listed as `0-3,8`.
fn cpu_set(folder: &Path) -> Option<u64> {
    let count = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    let list = fs::read_to_string(folder.join("cpuset.cpus.effective")).ok()?;
    Some(list.trim().split(',').map(count).sum::<Option<u64>>()? * UNIT)
}

/// Reads one word of a file as a number. Returns `None` for the words that mean no limit, `max` and `-1`.
fn number(file: &Path, word: usize) -> Option<u64> {
    fs::read_to_string(file).ok()?.split_whitespace().nth(word)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits_of(
        cgroup: ProcessCGroup,
        root: &str,
        file_system: &str,
        files: &[(&str, &str)],
    ) -> Limits {
        let folder = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let mount = MountInfo::from_line(&format!(
            "1 1 0:1 {root} {} rw - {file_system}",
            folder.path().display()
        ));
        limits(&[cgroup], &[mount.unwrap()])
    }

    #[test]
    fn the_tightest_ancestor_caps_a_version_2_cgroup() {
        let cgroup = ProcessCGroup { hierarchy: 0, controllers: vec![], pathname: "/a/b".into() };
        let files = [
            ("a/cpu.max", "150000 100000\n"),
            ("a/b/cpu.max", "max 100000\n"),
            ("a/memory.max", "max\n"),
            ("a/b/memory.max", "4096\n"),
            ("c/memory.max", "1\n"),
        ];
        assert_eq!(
            limits_of(cgroup, "/", "cgroup2 none rw", &files),
            Limits { cpus: Some(1500), mem: Some(4096) }
        );
    }

    #[test]
    fn the_cpus_that_a_cgroup_may_run_on_cap_it_too() {
        let cgroup = ProcessCGroup { hierarchy: 0, controllers: vec![], pathname: "/a/b".into() };
        let files = [("cpuset.cpus.effective", "0-63\n"), ("a/cpuset.cpus.effective", "2-5,8\n")];
        assert_eq!(limits_of(cgroup, "/", "cgroup2 none rw", &files).cpus, Some(5000));
    }

    #[test]
    fn a_container_sees_its_version_1_cgroup_at_the_root_of_the_mount() {
        let cgroup = || ProcessCGroup {
            hierarchy: 3,
            controllers: vec!["cpu".into()],
            pathname: "/box/7".into(),
        };
        for (quota, cpus) in [("50000\n", Some(500)), ("-1\n", None)] {
            let files = [("cpu.cfs_quota_us", quota), ("cpu.cfs_period_us", "100000\n")];
            assert_eq!(
                limits_of(cgroup(), "/box/7", "cgroup none rw,cpu", &files),
                Limits { cpus, mem: None }
            );
        }
    }
}
