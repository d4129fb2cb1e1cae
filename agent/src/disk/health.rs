//! Whether the disk of the work folder can serve tasks. Every call here can block.

use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Access, StatVfsMountFlags, access, statvfs};

use super::WorkDir;

/// A disk is full with less than this free. A small one is full with under a hundredth of its size.
const LEAST_FREE_BYTES: std::ops::RangeInclusive<u64> = 64 << 10..=32 << 20;
const LEAST_FREE_INODES: std::ops::RangeInclusive<u64> = 8..=256;

/// A disk that takes longer than this over a check has hung.
pub(crate) const HUNG_AFTER: Duration = Duration::from_secs(20);

pub(crate) const NOEXEC: &str = "the agent's work folder is on a file system that is mounted noexec: give it another --work-dir";

/// Fails if the disk is full. With a `margin` of two, it needs twice the room.
pub(crate) fn check_room(folder: &Path, margin: u64) -> io::Result<()> {
    let disk = statvfs(folder)?;
    // A file system that has no such limit says that it has none in all.
    let is_short = |free: u64, all: u64, least: std::ops::RangeInclusive<u64>| {
        all > 0 && free < margin * (all / 100).clamp(*least.start(), *least.end())
    };
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    if is_short(bytes(disk.f_bavail), bytes(disk.f_blocks), LEAST_FREE_BYTES) {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is full"));
    }
    if is_short(disk.f_favail, disk.f_files, LEAST_FREE_INODES) {
        return Err(io::Error::new(io::ErrorKind::StorageFull, "the disk is out of inodes"));
    }
    Ok(())
}

pub(crate) fn is_noexec(path: &Path) -> bool {
    statvfs(path).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Mends what it can, and says what still keeps tasks from running. `margin` is as for [`check_room`].
pub(crate) fn check(work_dir: &WorkDir, margin: u64) -> Result<(), String> {
    let about = |path: &Path| {
        let path = path.to_owned();
        move |error: io::Error| format!("cannot use {path:?} ({error})")
    };
    work_dir.mend().map_err(|(path, error)| about(&path)(error))?;
    for folder in [work_dir.sandboxes(), work_dir.outputs()] {
        let is_writable = access(&folder, Access::WRITE_OK | Access::EXEC_OK).map_err(Into::into);
        is_writable.and_then(|()| check_room(&folder, margin)).map_err(about(&folder))?;
    }
    // A quota that is used up, or a disk that fails, shows only when something is written.
    work_dir.try_writing().map_err(about(work_dir.path()))
}

/// The bytes that are in use on the file system of `folder`.
pub(crate) fn used_bytes(folder: &Path) -> Option<u64> {
    let disk = statvfs(folder).ok()?;
    Some(disk.f_blocks.saturating_sub(disk.f_bfree).saturating_mul(disk.f_frsize))
}
