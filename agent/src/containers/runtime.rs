//! Finds the OCI runtime.

use std::fmt;
use std::path::{Path, PathBuf};

use offerd_model::Invalid;
use rustix::fs::{Access, access};

/// Debian keeps runc in `/usr/sbin`, which is not in a user's `PATH`.
const MORE_FOLDERS: [&str; 4] = ["/usr/local/bin", "/usr/bin", "/usr/local/sbin", "/usr/sbin"];

#[derive(Debug)]
pub(super) struct Runtime {
    path: PathBuf,
    is_runc: bool,
    is_privileged: bool,
}

/// In which user namespace a task runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Users {
    /// The host's.
    Host,
    /// The agent is not root, so the runtime is root of a namespace that has only the agent's user. The task has
    /// another within that, which gives it its own ids back.
    Nested,
    /// The task stays in the runtime's, where it seems to be root. runc cannot make a namespace that has no root.
    Shared,
}

impl Runtime {
    /// The inner error says why there is none. A runtime that has been asked for must exist.
    pub(super) fn find(wanted: Option<&Path>) -> Result<Result<Self, String>, Invalid> {
        let path = match wanted {
            Some(name) if name == "none" => {
                return Ok(Err("it was started with --runtime none".into()));
            }
            Some(name) => Some(look_for(name).filter(|path| is_named(path, "crun") || is_named(path, "runc")).ok_or_else(|| {
                Invalid::text(
                    &name.to_string_lossy(),
                    "is no runtime on this machine: give --runtime crun, runc, a path to either, or none",
                )
            })?),
            None => ["crun", "runc"].iter().find_map(|name| look_for(name.as_ref())),
        };
        let runtime = path.map(|path| Self {
            is_runc: is_named(&path, "runc"),
            path,
            is_privileged: is_privileged(),
        });
        Ok(runtime.ok_or_else(|| {
            "neither crun nor runc is installed: install one, and restart the agent".into()
        }))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn users(&self) -> Users {
        match (self.is_privileged, self.is_runc) {
            (true, _) => Users::Host,
            (false, false) => Users::Nested,
            (false, true) => Users::Shared,
        }
    }

    pub(super) fn reads_accounts_as_root(&self) -> bool {
        self.is_runc && self.is_privileged
    }

    /// The flags with which it leaves cgroups alone, and logs in a form that can be read. runc has none for the first, but
    /// with `--rootless` it goes on when it cannot make a cgroup.
    pub(super) fn flags(&self) -> &'static [&'static str] {
        if self.is_runc {
            &["--rootless=true", "--log-format=json"]
        } else {
            &["--cgroup-manager=disabled"]
        }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "with {}{}",
            self.path.display(),
            if self.is_privileged { "" } else { ", in a user namespace" }
        )
    }
}

/// A download is often called something like `runc.amd64`.
fn is_named(path: &Path, runtime: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(runtime))
}

fn look_for(name: &Path) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if name.components().count() > 1 {
        return std::path::absolute(name).ok().filter(runs);
    }
    let own = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&own).chain(MORE_FOLDERS.map(PathBuf::from));
    folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join(name)).find(runs)
}

/// Whether the agent is the machine's own root, and not only that of a user namespace.
pub(crate) fn is_privileged() -> bool {
    let is_whole = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    // A kernel without user namespaces has no such file.
    rustix::process::geteuid().is_root()
        && std::fs::read_to_string("/proc/self/uid_map").map_or(true, is_whole)
}
