//! What tasks leave in the artifact store, and take from it.

use std::path::{Component, Path};

use serde::Serialize;

use crate::{Invalid, JobId, RoleName, limits};

record! {
    /// Which files of its sandbox outlive a task.
    #[derive(Default, Eq, Serialize)]
    pub struct Keep from KeepParts {
        /// Patterns of the files to store when it succeeds, such as `out/**`. It has not succeeded until they are stored.
        pub outputs: Vec<String>,
        /// A folder to store when it is stopped, and to put back for its next attempt.
        pub checkpoint: Option<String>,
    }
}

impl Keep {
    /// Whether nothing is kept.
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty() && self.checkpoint.is_none()
    }

    pub(crate) fn validate(&self) -> Result<(), Invalid> {
        if self.outputs.len() > limits::OUTPUT_PATTERNS {
            let most = limits::OUTPUT_PATTERNS;
            return Err(Invalid::new(format!("a task can name {most} outputs: use a pattern")));
        }
        self.outputs.iter().chain(&self.checkpoint).try_for_each(|path| check_in_sandbox(path))
    }
}

record! {
    /// The outputs of another job, as a task is given them.
    #[derive(Eq, Serialize)]
    pub struct Input from InputParts {
        /// The job, which must succeed first.
        pub job: JobId,
        /// The folder in the sandbox that gets them, each task's in a folder named by its index.
        pub folder: String,
    }
}

impl Input {
    /// The outputs of `job`, in `folder`.
    pub fn new(job: JobId, folder: impl Into<String>) -> Self {
        Self { job, folder: folder.into() }
    }
}

/// Refuses a path that does not stay within a sandbox.
pub(crate) fn check_in_sandbox(path: &str) -> Result<(), Invalid> {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if path.is_empty() || path.len() > limits::SANDBOX_PATH_BYTES {
        let most = limits::SANDBOX_PATH_BYTES;
        Err(Invalid::text(path, format!("is not a path of 1 to {most} bytes")))
    } else if Path::new(path).components().all(stays) {
        Ok(())
    } else {
        Err(Invalid::text(path, "is outside the task's sandbox: use a relative path, with no .."))
    }
}

record! {
    /// Where a cluster keeps outputs, checkpoints and large files, and how much of them.
    #[derive(Serialize)]
    pub struct StorageView from StorageViewParts {
        /// The place, for people.
        pub place: String,
        /// Whether it takes anything over 16 MiB.
        pub takes_large: bool,
        /// The bytes that each role may keep.
        pub quota: u64,
        /// The roles that keep anything.
        pub roles: Vec<RoleStorage>,
    }
}

record! {
    /// What one role keeps in the artifact store.
    #[derive(Serialize)]
    pub struct RoleStorage from RoleStorageParts {
        /// The role.
        pub name: RoleName,
        /// Its bytes, with those of the roles beneath it.
        pub bytes: u64,
    }
}
