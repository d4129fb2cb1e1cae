//! How long the files of ended tasks stay, and which of them are the oldest.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use offerd_model::TaskId;

use super::WorkDir;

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

/// These can block.
impl Retention {
    /// The bytes that the agent tries to keep free for tasks.
    pub(crate) fn reserve(&self, work_dir: &WorkDir) -> u64 {
        let size =
            rustix::fs::statvfs(work_dir.path()).map_or(0, |disk| disk.f_blocks * disk.f_frsize);
        self.min_free.unwrap_or((size / 100 * FREE_PERCENT).min(MOST_FREE))
    }

    /// Whether the disk is short of bytes or inodes.
    pub(crate) fn is_disk_low(&self, work_dir: &WorkDir) -> bool {
        rustix::fs::statvfs(work_dir.path()).is_ok_and(|disk| {
            disk.f_bavail * disk.f_frsize < self.reserve(work_dir)
                || disk.f_favail < disk.f_files / 100 * FREE_PERCENT
                || super::health::check_room(work_dir.path(), 2).is_err()
        })
    }
}

/// The files of one task that has ended.
#[derive(Debug)]
pub(super) struct Leftovers {
    pub(super) task: TaskId,
    pub(super) paths: Vec<PathBuf>,
    age: Duration,
}

impl Leftovers {
    /// Those of every task that is not in use, oldest first. It can block.
    pub(super) fn list(
        work_dir: &WorkDir,
        is_in_use: impl Fn(TaskId) -> bool,
        now: SystemTime,
    ) -> Vec<Self> {
        let mut left = BTreeMap::new();
        let folders = [work_dir.sandboxes(), work_dir.outputs(), work_dir.staging()];
        for entry in folders.into_iter().flat_map(fs::read_dir).flatten().flatten() {
            let name = entry.file_name();
            let id = name.to_str().and_then(|name| name.split('.').next()?.parse().ok());
            let Some(task) = id.filter(|&id| !is_in_use(id)) else { continue };
            // A task may have been launched since `now`, and have given its sandbox an old date, as `tar` does.
            let is_settled = |file: &fs::Metadata| {
                SystemTime::UNIX_EPOCH + Duration::from_secs(file.ctime() as u64 + 1) < now
            };
            let modified = entry
                .metadata()
                .ok()
                .filter(is_settled)
                .and_then(|file| file.modified().ok())
                .unwrap_or(now);
            let own =
                left.entry(task).or_insert(Self { task, paths: Vec::new(), age: Duration::MAX });
            own.age = own.age.min(now.duration_since(modified).unwrap_or_default());
            own.paths.push(entry.path());
        }
        let mut oldest_first: Vec<_> = left.into_values().collect();
        oldest_first.sort_by_key(|left| std::cmp::Reverse(left.age));
        oldest_first
    }

    pub(super) fn is_due(&self, keep_for: Duration, is_disk_low: impl FnOnce() -> bool) -> bool {
        self.age >= keep_for || (self.age >= LEAST_KEPT && is_disk_low())
    }
}
