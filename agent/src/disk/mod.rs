//! The agent's files: the layout of its work folder, and the sandboxes, output and volumes of its tasks.

pub(crate) mod health;
pub(crate) mod output;
mod remover;
mod retention;
pub(crate) mod segments;
mod short_path;
pub(crate) mod tree;
mod volumes;
mod work_dir;

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

pub(crate) use self::remover::Remover;
pub use self::retention::Retention;
pub(crate) use self::volumes::Volumes;
pub(crate) use self::work_dir::{WorkDir, access_file};

/// Makes a folder, and any that are missing above it, so that every user can pass through them whatever the umask.
pub(crate) fn make_searchable(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|path| *path != "" && !path.exists());
    let missing: Vec<_> = missing.collect();
    DirBuilder::new().recursive(true).mode(0o711).create(folder)?;
    missing
        .into_iter()
        .try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o711)))
}

/// Sets a file's times to now.
pub(crate) fn touch(path: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let now = Timestamps { last_access: now, last_modification: now };
    _ = utimensat(CWD, path, &now, AtFlags::SYMLINK_NOFOLLOW);
}
