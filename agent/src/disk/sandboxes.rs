//! The disk that tasks take: measuring their sandboxes, and removing what ended tasks have left.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use offerd_model::TaskId;
use walkdir::WalkDir;

use super::WorkDir;

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;
/// However low the disk runs, a task's files stay this long, since a client may be fetching its output.
const LEAST_KEPT: Duration = Duration::from_secs(60);
/// By default the agent keeps this percentage of the file system free, up to `MOST_FREE` bytes.
const FREE_PERCENT: u64 = 5;
const MOST_FREE: u64 = 10 << 30;

/// How long the sandboxes and the output of ended tasks stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// How long they stay after the end of the task.
    pub keep_for: Duration,
    /// With fewer bytes free than this, the oldest go sooner. `None` is 5% of the disk, up to 10 GiB.
    pub min_free: Option<u64>,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep_for: Duration::from_secs(7 * 24 * 3600), min_free: None }
    }
}

impl Retention {
    pub(crate) fn is_disk_low(&self, work_dir: &WorkDir) -> bool {
        rustix::fs::statvfs(work_dir.path()).is_ok_and(|disk| {
            let usual = (disk.f_blocks * disk.f_frsize / 100 * FREE_PERCENT).min(MOST_FREE);
            disk.f_bavail * disk.f_frsize < self.min_free.unwrap_or(usual)
        })
    }
}

/// The disk space that a folder's contents take. No link is followed, and a file with several names counts once.
pub(crate) fn size(sandbox: &Path) -> u64 {
    let entries =
        WalkDir::new(sandbox).follow_root_links(false).same_file_system(true).min_depth(1);
    let mut linked = HashSet::new();
    let files = entries.into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
    files
        .filter(|file| file.is_dir() || file.nlink() == 1 || linked.insert(file.ino()))
        .map(|file| file.blocks() * BLOCK_BYTES)
        .sum()
}

/// Removes the files of the tasks that ended over `keep_for` ago, and then of the oldest others for as
/// long as `is_disk_low`. `known` are the tasks that the agent had at `now`. Returns how many it removed.
pub(crate) fn collect(
    work_dir: &WorkDir,
    known: &BTreeSet<TaskId>,
    keep_for: Duration,
    mut is_disk_low: impl FnMut() -> bool,
    now: SystemTime,
) -> usize {
    let mut left = BTreeMap::<TaskId, (Duration, Vec<PathBuf>)>::new();
    for entry in work_dir.task_folders().into_iter().flat_map(fs::read_dir).flatten().flatten() {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.split('.').next()?.parse().ok());
        let Some(id) = id.filter(|id| !known.contains(id)) else { continue };
        let modified = entry.metadata().and_then(|file| file.modified()).unwrap_or(now);
        let (age, paths) = left.entry(id).or_insert((Duration::MAX, Vec::new()));
        *age = (*age).min(now.duration_since(modified).unwrap_or_default());
        paths.push(entry.path());
    }
    let mut oldest_first: Vec<_> = left.into_values().collect();
    oldest_first.sort_by_key(|&(age, _)| std::cmp::Reverse(age));
    let due = oldest_first
        .iter()
        .take_while(|&&(age, _)| age >= keep_for || (age >= LEAST_KEPT && is_disk_low()));
    let remove_all = |(_, paths): &&(_, Vec<PathBuf>)| {
        let mut all_are_gone = true;
        for path in paths {
            if let Err(error) = remove(path) {
                tracing::warn!(?path, %error, "cannot remove what a task left");
                all_are_gone = false;
            }
        }
        all_are_gone
    };
    due.filter(remove_all).count()
}

fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    fs::remove_dir_all(path).or_else(|error| {
        // Some tools leave folders read-only, so make them writable and try again. Root is never
        // stopped by that, so for root the error has another cause.
        if error.kind() != io::ErrorKind::PermissionDenied || rustix::process::geteuid().is_root() {
            return Err(error);
        }
        let folders = WalkDir::new(path).same_file_system(true).into_iter().flatten();
        for folder in folders.filter(|entry| entry.file_type().is_dir()) {
            _ = fs::set_permissions(folder.path(), Permissions::from_mode(0o700));
        }
        fs::remove_dir_all(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_sandbox_is_measured_without_what_its_links_lead_to() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::create_dir(path("sandbox")).unwrap();
        for file in ["sandbox/own", "outside"] {
            fs::write(
                path(file),
                Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20)),
            )
            .unwrap();
            fs::File::open(path(file)).unwrap().sync_all().unwrap();
        }
        fs::hard_link(path("sandbox/own"), path("sandbox/again")).unwrap();
        std::os::unix::fs::symlink(folder.path(), path("sandbox/link")).unwrap();
        fs::File::create(path("sandbox/sparse")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(size(&path("sandbox")) >> 20, 1);
    }

    #[test]
    fn the_old_go_and_then_the_oldest_while_the_disk_is_low_but_never_a_known_or_fresh_one() {
        let folder = tempfile::tempdir().unwrap();
        let (work_dir, now) = (WorkDir::open(folder.path()).unwrap(), SystemTime::now());
        let tasks = [9, 9, 3, 2, 0].into_iter().enumerate().map(|(serial, hours)| {
            let id = format!("t1-{serial}").parse().unwrap();
            let (sandbox, [output, _]) = (work_dir.sandbox(id), work_dir.output(id));
            fs::create_dir_all(sandbox.join("read-only/inner")).unwrap();
            fs::set_permissions(sandbox.join("read-only"), Permissions::from_mode(0o500)).unwrap();
            fs::File::create(&output).unwrap().set_modified(now - 9 * HOUR).unwrap();
            fs::File::open(&sandbox).unwrap().set_modified(now - hours * HOUR).unwrap();
            (id, sandbox, output)
        });
        let tasks: Vec<_> = tasks.collect();
        let kept_after = |known: &[TaskId], mut low_for: u32, now| {
            let is_low = || low_for.checked_sub(1).map(|left| low_for = left).is_some();
            collect(&work_dir, &known.iter().copied().collect(), 5 * HOUR, is_low, now);
            tasks
                .iter()
                .map(|(_, sandbox, output)| u8::from(sandbox.exists()) + u8::from(output.exists()))
                .collect::<Vec<_>>()
        };
        assert_eq!(kept_after(&[tasks[0].0], 0, now), [2, 0, 2, 2, 2]);
        assert_eq!(kept_after(&[tasks[0].0], 1, now), [2, 0, 0, 2, 2]);
        assert_eq!(kept_after(&[tasks[0].0], 9, now), [2, 0, 0, 0, 2]);
        assert_eq!(kept_after(&[], 0, now + 5 * HOUR), [0; 5]);
    }
}
