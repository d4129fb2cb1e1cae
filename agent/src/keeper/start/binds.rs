//! Folders that a task without a container sees at other paths, in a mount namespace of its own.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{
    MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_change, move_mount, open_tree,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::disk::make_searchable;
use crate::keeper::protocol::Spawn;

/// Each is a source and a target. The volumes come first, so that they move with the sandbox.
pub(super) struct Binds(Vec<(CString, CString)>);

impl Binds {
    pub(super) fn prepare(
        Spawn { sandbox, sandbox_mount, volumes, .. }: &Spawn,
    ) -> io::Result<Option<Self>> {
        if let Some(target) = sandbox_mount {
            make_searchable(target)?;
        }
        let volumes = volumes.iter().map(|volume| {
            (volume.source.clone(), sandbox.join(&volume.name).as_os_str().as_bytes().into())
        });
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        let all =
            volumes.chain(sandbox_mount.as_deref().map(|target| (bytes(sandbox), bytes(target))));
        let all = all.map(|(source, target)| Ok((CString::new(source)?, CString::new(target)?)));
        Ok(Some(Self(all.collect::<io::Result<_>>()?)).filter(|binds| !binds.0.is_empty()))
    }

    /// The new process calls this, so it must only make system calls.
    ///
    /// The task's user owns the sandbox, and could put a link in a volume's place. `move_mount` does not follow one.
    pub(super) fn apply(&self) -> Result<(), Errno> {
        #[expect(unsafe_code, reason = "rustix cannot tell that this flag is harmless")]
        // SAFETY: only the flag that unshares descriptors could break another thread's assumptions.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        // The new namespace still receives the host's later mounts.
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        for (source, target) in &self.0 {
            let whole = OpenTreeFlags::OPEN_TREE_CLONE
                | OpenTreeFlags::AT_RECURSIVE
                | OpenTreeFlags::OPEN_TREE_CLOEXEC;
            let tree = open_tree(CWD, &**source, whole)?;
            move_mount(&tree, c"", CWD, &**target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        }
        Ok(())
    }
}
