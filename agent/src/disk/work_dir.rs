//! The work folder, which one agent holds at a time.
//!
//! ```text
//! private/instance     a random number that tells this agent from another of its name
//! private/NAME.access  its own token
//! private/term         the highest term that it has seen, and which cluster that was
//! private/keeper.sock  the keeper's socket, and keeper.log beside it
//! private/files/       archives of the files that tasks name, and private/staging/ their copies
//! private/images/      the cache of unpacked images
//! private/runs/ID/     what a task has only while it runs, and private/bundle/ a place to mount its container
//! volumes/ID/          a volume. See `volumes.rs`
//! tasks/ID/            a task's sandbox
//! output/ID.out, .err  a task's output, out of the task's own reach. See `segments.rs`
//! ```

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use offerd_model::{AgentName, TaskId, Term};

use super::short_path::ShortPath;
use super::{make_searchable, segments, touch, tree};
use crate::error::{Error, file_error};
use crate::pool::Pool;

/// The calls that work on the folder side by side.
const AT_ONCE: usize = 4;

pub(crate) fn access_file(work_dir: &Path, name: &AgentName) -> PathBuf {
    // An agent's name can be too long for a file name.
    let name = &name.as_str()[..name.as_str().floor_char_boundary(200)];
    work_dir.join(format!("private/{name}.access"))
}

#[derive(Debug)]
pub(crate) struct WorkDir {
    path: PathBuf,
    /// The open folder `private`, on which the agent holds a lock.
    private: Mutex<Arc<File>>,
    has_lost_keeper_socket: AtomicBool,
    instance: u64,
    short_path: Option<ShortPath>,
    pool: Pool,
}

/// Makes those of the folders that are missing. An error names the one at fault.
fn make_folders(path: &Path) -> Result<(), (PathBuf, io::Error)> {
    let about = |folder: &Path| {
        let folder = folder.to_owned();
        move |error| (folder, error)
    };
    make_searchable(path).map_err(about(path))?;
    for (name, mode) in [("tasks", 0o711), ("output", 0o700), ("private", 0o700)] {
        let folder = path.join(name);
        DirBuilder::new().recursive(true).mode(mode).create(&folder).map_err(about(&folder))?;
        // Tasks of other users must be able to pass through to their sandboxes, whatever the umask was.
        let found = folder.metadata().map_err(about(&folder))?.mode();
        if found & mode != mode {
            _ = fs::set_permissions(&folder, Permissions::from_mode(found | mode));
        }
    }
    Ok(())
}

/// The agent's instance number, which is made the first time.
fn instance(file: &Path) -> io::Result<u64> {
    let kept = match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        // A crash can leave it empty. A new number costs nothing once the old connection is gone.
        text => text?.trim().parse().ok(),
    };
    let mint = || {
        let instance = fastrand::u64(..);
        fs::write(file, format!("{instance}\n")).map(|()| instance)
    };
    kept.map_or_else(mint, Ok)
}

impl WorkDir {
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        make_folders(path).map_err(|(path, source)| Error::File { path, source })?;
        let path = path.canonicalize().map_err(file_error(path))?;
        let private = File::open(path.join("private")).map_err(file_error(&path))?;
        match private.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::WorkDirInUse(path)),
            Err(TryLockError::Error(source)) => return Err(Error::File { path, source }),
        }
        let file = path.join("private/instance");
        let instance = instance(&file).map_err(file_error(&file))?;
        let short_path = ShortPath::to(path.join("tasks"), instance);
        if let Some(short_path) = &short_path {
            short_path.mend();
        }
        let (has_lost_keeper_socket, pool) = (false.into(), Pool::new("offerd-disk", AT_ONCE));
        Ok(Self {
            path,
            private: Mutex::new(private.into()),
            has_lost_keeper_socket,
            instance,
            short_path,
            pool,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn instance(&self) -> u64 {
        self.instance
    }

    /// Does `work` on another thread. Once the agent runs, all work on the folder goes through this, since the disk
    /// may hang.
    pub(crate) fn run<T, F>(self: &Arc<Self>, work: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Self) -> T + Send + 'static,
    {
        let this = self.clone();
        self.pool.run(move || work(&this))
    }

    /// Makes the folders again if someone has removed them.
    pub(super) fn mend(&self) -> Result<(), (PathBuf, io::Error)> {
        let identity = |folder: fs::Metadata| (folder.dev(), folder.ino());
        let held = self.private().metadata().map_err(|error| (self.path.clone(), error))?;
        let (found, is_deleted) =
            (self.path.join("private").metadata().ok().map(identity), held.nlink() == 0);
        // New folders would then fill the disk that lay beneath the mount.
        if !is_deleted && found != Some(identity(held)) {
            return Err((self.path.clone(), io::Error::other("it has been unmounted or moved")));
        }
        if let Some(short_path) = &self.short_path {
            short_path.mend();
        }
        make_folders(&self.path)?;
        if is_deleted {
            self.take_new_private().map_err(|error| (self.path.join("private"), error))?;
        }
        Ok(())
    }

    /// Locks the folder `private` that has just been made anew, and gives it the agent's identity.
    fn take_new_private(&self) -> io::Result<()> {
        let private = File::open(self.path.join("private"))?;
        private.try_lock().map_err(|_| io::Error::other("another agent has taken it"))?;
        fs::write(self.path.join("private/instance"), format!("{}\n", self.instance))?;
        *self.private.lock().unwrap_or_else(PoisonError::into_inner) = private.into();
        self.has_lost_keeper_socket.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Whether the socket was deleted with the folder, so that the next agent could not reach the keeper.
    pub(crate) fn has_lost_keeper_socket(&self) -> bool {
        self.has_lost_keeper_socket.load(Ordering::Relaxed)
    }

    pub(crate) fn note_keeper_attached(&self) {
        self.has_lost_keeper_socket.store(false, Ordering::Relaxed);
    }

    fn private(&self) -> Arc<File> {
        self.private.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn try_writing(&self) -> io::Result<()> {
        let probe = self.path.join("private/probe");
        let written = fs::write(&probe, [1; 4096]);
        _ = fs::remove_file(probe);
        written
    }

    /// Removes what the agent has put outside the folder. No task may be left.
    pub(crate) fn leave(&self) {
        if let Some(short_path) = &self.short_path {
            short_path.remove();
        }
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
        format!("/proc/self/fd/{}/keeper.sock", self.private().as_raw_fd()).into()
    }

    /// The socket for one stream, and a short path to it that is good only in this process.
    pub(crate) fn stream_socket(&self, number: u64) -> (PathBuf, PathBuf) {
        let name = format!("stream-{number:x}.sock");
        (self.path.join("private").join(&name), self.keeper_socket().with_file_name(name))
    }

    pub(crate) fn archives(&self) -> PathBuf {
        self.path.join("private/files")
    }

    pub(crate) fn staging(&self) -> PathBuf {
        self.path.join("private/staging")
    }

    pub(crate) fn images(&self) -> PathBuf {
        self.path.join("private/images")
    }

    pub(crate) fn bundle(&self) -> PathBuf {
        self.path.join("private/bundle")
    }

    pub(crate) fn runs(&self) -> PathBuf {
        self.path.join("private/runs")
    }

    pub(crate) fn run_folder(&self, task: TaskId) -> PathBuf {
        self.runs().join(task.to_string())
    }

    /// Makes a folder in [`Self::runs`], and the folders that every container needs if they are missing.
    pub(crate) fn make_run_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder).or_else(|_| {
            fs::create_dir_all(self.bundle()).and_then(|()| fs::create_dir_all(folder))
        })
    }

    pub(crate) fn volumes(&self) -> PathBuf {
        self.path.join("volumes")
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

    /// A path to a task's sandbox that leaves room for the name of a socket.
    pub(crate) fn short_sandbox(&self, task: TaskId) -> PathBuf {
        let link = self.short_path.as_ref().and_then(ShortPath::get);
        link.map_or_else(|| self.sandbox(task), |link| link.join(task.to_string()))
    }

    pub(crate) fn sandboxes(&self) -> PathBuf {
        self.path.join("tasks")
    }

    pub(super) fn outputs(&self) -> PathBuf {
        self.path.join("output")
    }

    /// Removes the sandbox of a task that has ended, if it left nothing there. The times of the files that stay are set
    /// to now, since how long they are kept counts from then.
    pub(super) fn tidy(&self, task: TaskId, has_output: bool) {
        // The copy of the task's files is still there if the task never started.
        _ = tree::remove(&self.staging().join(task.to_string()));
        if fs::remove_dir(self.sandbox(task)).is_err() {
            touch(&self.sandbox(task));
        }
        for first in self.output(task).into_iter().filter(|_| has_output) {
            touch(&segments::later_segments(&first));
            touch(&first);
        }
    }
}
