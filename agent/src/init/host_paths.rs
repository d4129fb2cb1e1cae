//! Opens the paths of the host that a task asks to mount, and checks them against `--allow-mount`.
//!
//! To check a path and then pass it to the runtime would let a link be swapped in between. So the path is opened once, the
//! kernel is asked where that has led, and the open file itself is mounted into the bundle.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use offerd_proto::keeper::end::Outcome;
use offerd_proto::keeper::{Account, Container, HostPath};
use rustix::fs::{CWD, Gid, Mode, OFlags, ResolveFlags, Uid, openat2};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use super::fault;
use super::root::path;

/// Where, within the bundle, the mount with this number is put.
pub(crate) fn staged_at(number: usize) -> String {
    format!("host-{number}")
}

pub(super) fn stage(container: &Container) -> Result<(), Outcome> {
    for (number, mount) in container.mounts.iter().enumerate() {
        let source = path(&mount.path);
        let refused = |why: String| Outcome::NotRunnable(format!("cannot mount {source:?}: {why}"));
        let opened =
            open_as_user(container, mount).map_err(fault("open a path as the task's user"))?;
        let real = opened
            .as_ref()
            .ok()
            .and_then(|file| fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok());
        // A path that is not allowed gets the same answer whether or not it exists.
        check(real.unwrap_or_else(|| source.into()), mount.read_only, &container.allowed)
            .map_err(refused)?;
        let opened = opened.map_err(|error| refused(error.to_string()))?;
        attach(opened, mount.read_only, &staged_at(number))
            .map_err(|error| refused(error.to_string()))?;
    }
    Ok(())
}

/// Root could pass through folders that are closed to the task's user. The ids are those of one thread, which ends.
fn open_as_user(container: &Container, mount: &HostPath) -> io::Result<io::Result<OwnedFd>> {
    let open = || {
        if let Some(Account { uid, gid, groups }) =
            container.account.as_ref().filter(|_| !container.user_namespace)
        {
            set_thread_groups(&Vec::from_iter(groups.iter().map(|&gid| Gid::from_raw(gid))))?;
            set_thread_gid(Gid::from_raw(*gid))?;
            set_thread_uid(Uid::from_raw(*uid))?;
        }
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_MAGICLINKS);
        // Only a folder that is opened as one is mounted by an automounter.
        let open = |flags| openat2(CWD, path(&mount.path), flags, Mode::empty(), resolve);
        Ok(open(flags | OFlags::DIRECTORY).or_else(|_| open(flags)).map_err(Into::into))
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, open)?.join().expect("it does not panic")
    })
}

fn check(real: PathBuf, read_only: bool, allowed: &[HostPath]) -> Result<(), String> {
    let covering: Vec<_> =
        allowed.iter().filter(|rule| real.starts_with(path(&rule.path))).collect();
    if covering.iter().any(|rule| read_only || !rule.read_only) {
        return Ok(());
    }
    Err(match (covering.is_empty(), allowed) {
        (false, _) => "the agent's --allow-mount lets it only be read: add :ro".into(),
        (true, []) => {
            "the agent has no --allow-mount, so it lets a container have nothing of its host".into()
        }
        (true, _) => {
            let paths =
                Vec::from_iter(allowed.iter().map(|rule| format!("{:?}", path(&rule.path))));
            format!(
                "with its links followed, it is not within the agent's --allow-mount {}",
                paths.join(", ")
            )
        }
    })
}

fn attach(file: OwnedFd, read_only: bool, place: &str) -> io::Result<()> {
    let file = File::from(file);
    if file.metadata()?.is_dir() {
        fs::create_dir(place)?
    } else {
        drop(File::create(place)?)
    }
    bind(&file, read_only, place.as_ref())
}

/// Mounts an open file or folder, with all the mounts beneath it.
pub(super) fn bind(file: &File, read_only: bool, place: &Path) -> io::Result<()> {
    let whole =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = open_tree(file, "", whole | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    restrict(&tree, read_only)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(move_mount(&tree, "", CWD, place, flags)?)
}

/// A runtime makes only the top mount read-only, and not those beneath it. Nor may a writable one arrive later.
#[expect(unsafe_code, reason = "rustix has no mount_setattr")]
fn restrict(tree: &OwnedFd, read_only: bool) -> io::Result<()> {
    if !read_only {
        return Ok(());
    }
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE as _,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the path is a C string, and the call reads as many bytes of `attributes` as it is told.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
