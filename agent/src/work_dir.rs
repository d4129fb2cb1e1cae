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

use crate::error::file_error;
use crate::{Error, segments};

pub(crate) fn access_file(work_dir: &Path, name: &AgentName) -> PathBuf {
    // A name can be longer than a file's may.
    let name = &name.as_str()[..name.as_str().floor_char_boundary(200)];
    work_dir.join(format!("private/{name}.access"))
}

#[derive(Debug)]
pub(crate) struct WorkDir {
    path: PathBuf,
    /// The folder `private`. It holds the lock.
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

    /// Terms of another cluster do not count. A file can also name its cluster by the whole CA.
    pub(crate) fn term(&self, cluster: &str) -> Term {
        let text = fs::read_to_string(self.path.join("private/term")).unwrap_or_default();
        let kept = text
            .split_once('\n')
            .filter(|&(_, kept)| kept == cluster || offerd_proto::sha256(kept) == cluster);
        Term(kept.and_then(|(term, _)| term.parse().ok()).unwrap_or(0))
    }

    /// It only backs up the masters' leases, so a full disk need not keep the agent out of service.
    pub(crate) fn keep_term(&self, term: Term, cluster: &str) {
        if let Err(error) =
            fs::write(self.path.join("private/term"), format!("{}\n{cluster}", term.0))
        {
            tracing::warn!(%error, "cannot write the master's term to the work folder");
        }
    }

    /// By way of the open folder, since a socket's path can have only 107 bytes.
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

    /// Dates the files of a task that has ended, since their age counts from now.
    pub(crate) fn date(&self, task: TaskId, has_output: bool) {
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
    pub(crate) fn tidy(&self, task: TaskId) {
        // It is still there if the keeper could not move it.
        _ = fs::remove_dir_all(self.staging().join(task.to_string()));
        _ = fs::remove_dir(self.sandbox(task));
    }
}
