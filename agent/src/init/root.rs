//! Makes the bundle that the runtime is given: a folder in memory, with the image's layers mounted in it.

use std::ffi::{CString, OsStr};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use offerd_proto::keeper::Container;
use offerd_proto::keeper::end::Outcome;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::fault;

/// The container's root, within the bundle.
pub(crate) const ROOT: &str = "root";
const CGROUPS: &str = "/sys/fs/cgroup";

/// Makes the bundle, which is this process's working folder from then on.
pub(super) fn enter_bundle(container: &Container) -> Result<(), Outcome> {
    let inert = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount_change("/", downstream).map_err(fault("keep a container's mounts from the host"))?;
    mount("proc", "/proc", "proc", inert, None).map_err(fault("mount /proc for a container"))?;
    seal_cgroups(inert).map_err(fault("mount the cgroups for a container"))?;
    let bundle = path(&container.bundle);
    mount("bundle", bundle, "tmpfs", MountFlags::NOSUID, c"mode=700")
        .map_err(io::Error::from)
        .and_then(|()| std::env::set_current_dir(bundle))
        .map_err(fault("make a container's bundle"))?;
    mount_layers(container).map_err(fault(
        "mount an image with overlayfs, which needs Linux 5.12 and a --work-dir on a local file system such as ext4 or XFS",
    ))
}

/// The task is in its cgroup already, and no runtime may move it or make another. So all that the runtime and the
/// container see is that cgroup, read-only. It also lets Debian's crun run on a host with both versions of cgroups.
fn seal_cgroups(inert: MountFlags) -> rustix::io::Result<()> {
    #[expect(unsafe_code, reason = "rustix cannot tell that this flag is harmless")]
    // SAFETY: only the flag that unshares descriptors could break another thread's assumptions.
    unsafe { unshare_unsafe(UnshareFlags::NEWCGROUP) }?;
    // The kernel refuses to mount a file system straight onto itself.
    mount("none", CGROUPS, "tmpfs", inert | MountFlags::RDONLY, None)?;
    mount("cgroup2", CGROUPS, "cgroup2", inert | MountFlags::RDONLY, None)
}

/// The options of a mount must fit in one page, and a comma in a path would end one. So each folder goes by a link
/// with a short name.
fn mount_layers(Container { layers, changes, user_namespace, .. }: &Container) -> io::Result<()> {
    for (number, layer) in layers.iter().enumerate() {
        symlink(path(layer), number.to_string())?;
    }
    if layers.is_empty() {
        fs::create_dir("0")?;
    }
    symlink(path(changes), "changes")?;
    for folder in ["changes/upper", "changes/work", ROOT] {
        fs::create_dir(folder)?;
    }
    fs::set_permissions("changes/upper", fs::Permissions::from_mode(0o755))?;
    let lower = Vec::from_iter((0..layers.len().max(1)).map(|number| number.to_string())).join(":");
    // Without `volatile`, the end of each container would wait for the whole disk to be synced.
    let marks = if *user_namespace { ",userxattr" } else { "" };
    let options =
        format!("lowerdir={lower},upperdir=changes/upper,workdir=changes/work,volatile{marks}");
    Ok(mount("image", ROOT, "overlay", MountFlags::NODEV, &*CString::new(options)?)?)
}

pub(super) fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
