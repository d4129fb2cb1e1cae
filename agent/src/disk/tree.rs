//! Measures and removes folders of any depth.
//!
//! A task can nest folders far deeper than a path may be long. A recursive walk then overflows the stack, and one that
//! keeps each level open runs out of descriptors. This walk has one folder open, and climbs back through `..`. It
//! follows no link, and enters no mount.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{
    AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat, StatxAttributes, StatxFlags, chmodat, fstat,
    openat, statat, statx, unlinkat,
};
use rustix::io::Errno;

/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

/// The disk space that a folder's contents take. A file with several names counts once.
pub(crate) fn size(folder: &Path) -> u64 {
    let mut size = Size::default();
    // A task may be moving its folders about, and what has been counted by then is the best figure.
    _ = walk(folder, &mut size);
    size.bytes
}

/// Removes a file, or a folder with all that is in it. After an error it removes all else that it can.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    let stat = match statat(CWD, path, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(()),
        stat => stat?,
    };
    if !is_folder(&stat) {
        return std::fs::remove_file(path);
    }
    let mut removal = Removal::default();
    make_writable(CWD, path, &stat);
    walk(path, &mut removal)?;
    removal.first_error.map_or_else(|| std::fs::remove_dir(path), |errno| Err(errno.into()))
}

trait Visitor {
    /// Sees an entry of the folder `parent`, before the walk goes into it.
    fn meet(&mut self, parent: BorrowedFd<'_>, name: &CStr, stat: &Stat);

    /// Sees a folder again, after the walk has been through it.
    fn leave(&mut self, _parent: BorrowedFd<'_>, _name: &CStr) {}
}

#[derive(Default)]
struct Size {
    bytes: u64,
    linked: HashSet<u64>,
}

impl Visitor for Size {
    fn meet(&mut self, _: BorrowedFd<'_>, _: &CStr, stat: &Stat) {
        if is_folder(stat) || stat.st_nlink == 1 || self.linked.insert(stat.st_ino) {
            self.bytes += stat.st_blocks as u64 * BLOCK_BYTES;
        }
    }
}

#[derive(Default)]
struct Removal {
    first_error: Option<Errno>,
}

impl Removal {
    fn unlink(&mut self, parent: BorrowedFd<'_>, name: &CStr, flags: AtFlags) {
        let error = unlinkat(parent, name, flags).err().filter(|&errno| errno != Errno::NOENT);
        self.first_error = self.first_error.or(error);
    }
}

impl Visitor for Removal {
    fn meet(&mut self, parent: BorrowedFd<'_>, name: &CStr, stat: &Stat) {
        if is_folder(stat) {
            make_writable(parent, name, stat);
        } else {
            self.unlink(parent, name, AtFlags::empty());
        }
    }

    fn leave(&mut self, parent: BorrowedFd<'_>, name: &CStr) {
        self.unlink(parent, name, AtFlags::REMOVEDIR);
    }
}

/// Some tools leave folders read-only. Root is not stopped by that, and must not follow a link that was swapped in.
fn make_writable(parent: BorrowedFd<'_>, name: impl rustix::path::Arg, stat: &Stat) {
    if !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU)
        && !rustix::process::geteuid().is_root()
    {
        _ = chmodat(parent, name, Mode::RWXU, AtFlags::empty());
    }
}

fn is_folder(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_dir()
}

/// One folder on the way from the top to where the walk is.
struct Level {
    name: CString,
    inode: u64,
    /// The folders in it that the walk has yet to enter.
    folders: Vec<CString>,
}

fn walk(top: &Path, visitor: &mut impl Visitor) -> io::Result<()> {
    let (mut open, stat) = open_folder(CWD, top)?;
    let device = stat.st_dev;
    let folders = meet_entries(&open, device, visitor);
    let mut levels = vec![Level { name: CString::default(), inode: stat.st_ino, folders }];
    while let Some(level) = levels.last_mut() {
        if let Some(name) = level.folders.pop() {
            match open_folder(open.as_fd(), &*name) {
                Ok((inner, stat)) if stat.st_dev == device => {
                    let folders = meet_entries(&inner, device, visitor);
                    // The walk could not climb out of a folder that it may list and not search.
                    if folders.is_empty() {
                        visitor.leave(open.as_fd(), &name);
                    } else {
                        levels.push(Level { name, inode: stat.st_ino, folders });
                        open = inner;
                    }
                }
                _ => visitor.leave(open.as_fd(), &name),
            }
            continue;
        }
        let (Some(done), Some(parent)) = (levels.pop(), levels.last()) else { break };
        let (outer, stat) = open_folder(open.as_fd(), c"..")?;
        if (stat.st_dev, stat.st_ino) != (device, parent.inode) {
            return Err(io::Error::other("a folder was moved meanwhile"));
        }
        open = outer;
        visitor.leave(open.as_fd(), &done.name);
    }
    Ok(())
}

fn open_folder(
    parent: BorrowedFd<'_>,
    name: impl rustix::path::Arg,
) -> io::Result<(OwnedFd, Stat)> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = openat(parent, name, flags, Mode::empty())?;
    // A bind mount can have the same device as what is around it. Linux has told of mounts since 5.8.
    let about = statx(&folder, c"", AtFlags::EMPTY_PATH, StatxFlags::empty());
    if about.is_ok_and(|about| about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
        return Err(io::Error::other("something is mounted there"));
    }
    let stat = fstat(&folder)?;
    Ok((folder, stat))
}

/// Shows the visitor each entry of a folder, and returns the names of the folders among them.
fn meet_entries(folder: &OwnedFd, device: u64, visitor: &mut impl Visitor) -> Vec<CString> {
    let mut folders = Vec::new();
    for entry in Dir::read_from(folder).into_iter().flatten().map_while(Result::ok) {
        let name = entry.file_name();
        if name != c"."
            && name != c".."
            && let Ok(stat) = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
            // On overlayfs a plain file can seem to be on another device than its folder.
            && (stat.st_dev == device || !is_folder(&stat))
        {
            visitor.meet(folder.as_fd(), name, &stat);
            folders.extend(is_folder(&stat).then(|| name.to_owned()));
        }
    }
    folders
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Write;

    use rustix::fs::mkdirat;

    use super::*;

    fn write_a_mebibyte(mut file: File) {
        let bytes = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20));
        file.write_all(&bytes).unwrap();
        file.sync_all().unwrap();
    }

    #[test]
    fn what_links_lead_to_is_neither_measured_nor_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::create_dir(path("sandbox")).unwrap();
        for file in ["sandbox/own", "outside"] {
            write_a_mebibyte(File::create(path(file)).unwrap());
        }
        fs::hard_link(path("sandbox/own"), path("sandbox/again")).unwrap();
        std::os::unix::fs::symlink(folder.path(), path("sandbox/link")).unwrap();
        File::create(path("sandbox/sparse")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(size(&path("sandbox")) >> 20, 1);
        remove(&path("sandbox")).unwrap();
        assert!(path("outside").exists() && !path("sandbox").exists());
    }

    #[test]
    fn a_file_under_16_000_folders_is_counted_and_all_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let sandbox = folder.path().join("sandbox");
        fs::create_dir(&sandbox).unwrap();
        let mut deepest = open_folder(CWD, &sandbox).unwrap().0;
        for level in 0..16_000 {
            for name in if level % 1000 == 0 { &["a", "d", "z"][..] } else { &["d"] } {
                mkdirat(&deepest, *name, Mode::RWXU).unwrap();
            }
            deepest = open_folder(deepest.as_fd(), "d").unwrap().0;
        }
        let before = size(&sandbox);
        let flags = OFlags::CREATE | OFlags::WRONLY;
        write_a_mebibyte(openat(deepest, "file", flags, Mode::RWXU).unwrap().into());
        assert_eq!((size(&sandbox) - before) >> 20, 1);
        remove(&sandbox).unwrap();
        assert!(!sandbox.exists());
    }
}
