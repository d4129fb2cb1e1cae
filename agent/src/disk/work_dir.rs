//! The work folder, which one agent holds at a time.
//!
//! ```text
//! private/instance     a random number that tells this agent from another of its name
//! private/NAME.access  its own token
//! private/term         the highest term that it has seen, and which cluster that was
//! private/keeper.sock  the keeper's socket, and keeper.log beside it
//! private/files/       archives of the files that tasks name, and private/staging/ their copies
//! tasks/ID/            a task's sandbox
//! output/ID.out, .err  a task's output, out of the task's own reach. See `segments.rs`
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use offerd_model::{AgentName, TaskId, Term};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::segments;
use crate::error::{Error, file_error};

pub(crate) fn access_file(work_dir: &Path, name: &AgentName) -> PathBuf {
    // An agent's name can be too long for a file name.
    let name = &name.as_str()[..name.as_str().floor_char_boundary(200)];
    work_dir.join(format!("private/{name}.access"))
}

#[derive(Debug)]
pub(crate) struct WorkDir {
    path: PathBuf,
    /// The open folder `private`, on which the agent holds a lock.
    private: File,
}

impl WorkDir {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        // Tasks of other users must be able to pass through to their sandboxes.
        for (folder, mode) in [("", 0o711), ("tasks", 0o711), ("output", 0o700), ("private", 0o700)]
        {
            DirBuilder::new()
                .recursive(true)
                .mode(mode)
                .create(path.join(folder))
                .map_err(file_error(path))?;
        }
        let path = path.canonicalize().map_err(file_error(path))?;
        let private = File::open(path.join("private")).map_err(file_error(&path))?;
        match private.try_lock() {
            Ok(()) => Ok(Self { path, private }),
            Err(TryLockError::WouldBlock) => Err(Error::WorkDirInUse(path)),
            Err(TryLockError::Error(source)) => Err(Error::File { path, source }),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The agent's instance number, which is made the first time.
    pub(crate) fn instance(&self) -> Result<u64, Error> {
        let path = self.path.join("private/instance");
        let kept = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            // A crash can leave it empty. A new number costs nothing once the old connection is gone.
            text => text.map_err(file_error(&path))?.trim().parse().ok(),
        };
        let mint = || -> io::Result<u64> {
            let instance = fastrand::u64(..);
            fs::write(&path, format!("{instance}\n")).map(|()| instance)
        };
        kept.map_or_else(mint, Ok).map_err(file_error(&path))
    }

    /// The highest term that the agent has seen in this cluster. A term from another cluster does
    /// not count. Older files name their cluster by its whole CA, and newer ones by its hash.
    pub(crate) fn term(&self, cluster: &str) -> Term {
        let text = fs::read_to_string(self.path.join("private/term")).unwrap_or_default();
        let kept = text
            .split_once('\n')
            .filter(|&(_, kept)| kept == cluster || offerd_proto::sha256(kept) == cluster);
        Term(kept.and_then(|(term, _)| term.parse().ok()).unwrap_or(0))
    }

    /// Writes down the term. A failure is only logged: the file is a second guard behind the masters'
    /// leases, so a full disk need not keep the agent out of service.
    pub(crate) fn keep_term(&self, term: Term, cluster: &str) {
        if let Err(error) =
            fs::write(self.path.join("private/term"), format!("{}\n{cluster}", term.0))
        {
            tracing::warn!(%error, "cannot write the master's term to the work folder");
        }
    }

    /// The path goes through the open folder's descriptor, since a socket's path can have only 107 bytes.
    pub(crate) fn keeper_socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/keeper.sock", self.private.as_raw_fd()).into()
    }

    pub(crate) fn archives(&self) -> PathBuf {
        self.path.join("private/files")
    }

    pub(crate) fn staging(&self) -> PathBuf {
        self.path.join("private/staging")
    }

    pub(crate) fn keeper_log(&self) -> PathBuf {
        self.path.join("private/keeper.log")
    }

    pub(crate) fn sandbox(&self, task: TaskId) -> PathBuf {
        self.path.join(format!("tasks/{task}"))
    }

    /// The files of a task's standard output and standard error.
    pub(crate) fn output(&self, task: TaskId) -> [PathBuf; 2] {
        ["out", "err"].map(|stream| self.path.join(format!("output/{task}.{stream}")))
    }

    /// The folders whose entries are named after tasks.
    pub(crate) fn task_folders(&self) -> [PathBuf; 2] {
        ["tasks", "output"].map(|folder| self.path.join(folder))
    }

    /// Sets the times of an ended task's files to now, since how long they are kept counts from then.
    pub(crate) fn touch_files(&self, task: TaskId, has_output: bool) {
        let output = self.output(task).into_iter().filter(|_| has_output);
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let now = Timestamps { last_access: now, last_modification: now };
        for path in output
            .flat_map(|first| [segments::later_segments(&first), first])
            .chain([self.sandbox(task)])
        {
            _ = utimensat(CWD, &path, &now, AtFlags::SYMLINK_NOFOLLOW);
        }
    }

    /// Removes the sandbox of a task that has ended, if it left nothing there.
    pub(super) fn remove_empty_sandbox(&self, task: TaskId) {
        // The copy of the task's files is still there if the keeper could not move it into place.
        _ = fs::remove_dir_all(self.staging().join(task.to_string()));
        _ = fs::remove_dir(self.sandbox(task));
    }
}
