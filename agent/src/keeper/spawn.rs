//! Starts a task's first process.

use std::ffi::{CString, OsStr};
use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::Path;

use futures_util::future::join_all;
use rustix::io::Errno;
use rustix::process::{self, Gid, Pid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};
use tokio::task::spawn_blocking;

use super::capture::Capture;
use super::priority::yield_to_all;
use super::protocol::{Account, Outcome, Spawn};
use super::vfork::{self, Program};
use crate::cgroup::TaskCgroup;
use crate::segments::Rotating;

/// All that a child can pass back before `exec` is one error number. These are added to it, above
/// any real one, to say which step failed.
const SETTING_UP: i32 = 1 << 16;
const ENTERING_FOLDER: i32 = 1 << 17;
const LEAST_FREE_BYTES: u64 = 64 << 10;
/// With less memory in its cgroup, a task can be to blame for there being none to start it in.
const ENOUGH_TO_START: u64 = 16 << 20;

pub(super) fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

pub(super) type Spawned = Result<(Pid, Vec<Capture>), Outcome>;

pub(super) fn cgroup_of(request: &Spawn) -> Option<TaskCgroup> {
    (!request.cgroup.is_empty()).then(|| TaskCgroup::at(path(&request.cgroup).into()))
}

/// Starts them side by side, since each start is mostly a wait for the child's `exec`.
/// `open_files` is the limit that the keeper had before it raised its own.
pub(super) async fn spawn_all(
    mut requests: Vec<Spawn>,
    open_files: Rlimit,
) -> Vec<(Spawned, Spawn)> {
    let start = move |request: Spawn| (spawn(&request, open_files), request);
    let own = requests.pop();
    let others: Vec<_> =
        requests.into_iter().map(|request| spawn_blocking(move || start(request))).collect();
    let own = own.map(start);
    let others = join_all(others).await.into_iter();
    others
        .map(|done| done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
        .chain(own)
        .collect()
}

fn spawn(request: &Spawn, open_files: Rlimit) -> Spawned {
    if request.command.is_empty() {
        return Err(Outcome::NotRunnable("the command is empty".into()));
    }
    let (arguments, variables) = (c_strings(&request.command)?, c_strings(&request.env)?);
    let account = request.account.as_ref();
    let sandbox = path(&request.sandbox);
    create_sandbox(sandbox, path(&request.staged), account).map_err(|error| {
        Outcome::Fault(format!("cannot create the sandbox {sandbox:?} ({error})"))
    })?;
    let cgroup = cgroup_of(request)
        .map(|cgroup| cgroup.create(&request.limits.unwrap_or_default()))
        .transpose();
    let cgroup =
        cgroup.map_err(|error| Outcome::Fault(format!("cannot set up a cgroup ({error})")))?;
    let mut captures = Vec::new();
    let mut output = |file: &[u8]| {
        if file.is_empty() {
            return Ok(None);
        }
        let started = Capture::start(Rotating::new(path(file).into(), request.max_output), account);
        let (capture, pipe) = started.map_err(|error| {
            Outcome::Fault(format!("cannot make a pipe for the output ({error})"))
        })?;
        captures.push(capture);
        Ok(Some(pipe))
    };

    let pipes = [None, output(&request.stdout)?, output(&request.stderr)?];
    let null = File::options().read(true).write(true).open("/dev/null");
    let null = null.map_err(|error| Outcome::Fault(format!("cannot open /dev/null ({error})")))?;
    let streams = pipes.each_ref().map(|pipe| pipe.as_ref().map_or(null.as_fd(), AsFd::as_fd));

    let folder = request.cwd.as_ref().map_or(request.sandbox.as_slice(), String::as_bytes);
    let setup = Setup {
        folder: CString::new(folder).unwrap_or_default(),
        ids: account.map(|account| {
            (
                Uid::from_raw(account.uid),
                Gid::from_raw(account.gid),
                account.groups.iter().map(|&gid| Gid::from_raw(gid)).collect(),
            )
        }),
        keeper: process::getpid(),
        cgroup,
        yields: request.yields,
        open_files,
    };
    #[expect(unsafe_code, reason = "there is no safe way to act before exec")]
    // SAFETY: `Setup::apply` only makes system calls. The keeper reaps nothing during `spawn_all`, and keeps its threads.
    let started =
        unsafe { vfork::start(&Program { arguments, variables, streams }, &|| setup.apply()) };
    started.map(|pid| (pid, captures)).map_err(|error| blame(&error, request, path(folder)))
}

fn c_strings(texts: &[impl AsRef<[u8]>]) -> Result<Vec<CString>, Outcome> {
    let strings = texts.iter().map(|text| CString::new(text.as_ref())).collect::<Result<_, _>>();
    strings.map_err(|_| Outcome::NotRunnable("the command or a variable has a NUL byte".into()))
}

fn create_sandbox(sandbox: &Path, staged: &Path, account: Option<&Account>) -> io::Result<()> {
    // A folder may still fit where nothing of use does, and the task would be blamed.
    let disk = rustix::fs::statvfs(sandbox.parent().unwrap_or(sandbox))?;
    if disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES {
        return Err(Errno::NOSPC.into());
    }
    if staged != "" {
        return std::fs::rename(staged, sandbox);
    }
    DirBuilder::new().mode(0o700).create(sandbox)?;
    account.map_or(Ok(()), |account| chown(sandbox, Some(account.uid), Some(account.gid)))
}

/// What the child does to itself before `exec`.
struct Setup {
    folder: CString,
    ids: Option<(Uid, Gid, Vec<Gid>)>,
    keeper: Pid,
    /// Its `cgroup.procs`.
    cgroup: Option<File>,
    yields: bool,
    open_files: Rlimit,
}

impl Setup {
    fn apply(&self) -> io::Result<()> {
        let failed = |step: i32| {
            move |errno: Errno| io::Error::from_raw_os_error(step + errno.raw_os_error())
        };
        self.detach_and_change_user().map_err(failed(SETTING_UP))?;
        process::chdir(self.folder.as_c_str()).map_err(failed(ENTERING_FOLDER))
    }

    fn detach_and_change_user(&self) -> Result<(), Errno> {
        if let Some(procs) = &self.cgroup {
            rustix::io::write(procs, b"0")?;
        }
        if self.yields {
            yield_to_all()?;
        }
        process::setsid()?;
        process::setrlimit(Resource::Nofile, self.open_files)?;
        process::set_child_subreaper(Some(process::getpid()))?;
        if let Some((uid, gid, groups)) = &self.ids {
            // These change only the child, and it has no other thread.
            set_thread_groups(groups)?;
            set_thread_gid(*gid)?;
            set_thread_uid(*uid)?;
        }
        // Nobody could account for a task whose keeper has died. A change of user would clear this.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() == Some(self.keeper) { Ok(()) } else { Err(Errno::SRCH) }
    }
}

fn blame(error: &io::Error, request: &Spawn, folder: &Path) -> Outcome {
    let (code, program) = (error.raw_os_error().unwrap_or(0), &request.command[0]);
    let cause = io::Error::from_raw_os_error(code % SETTING_UP);
    let out_of_means = [Errno::AGAIN, Errno::NOMEM, Errno::MFILE, Errno::NFILE]
        .contains(&Errno::from_raw_os_error(code.clamp(1, 4095)));
    match code {
        ENTERING_FOLDER.. if request.cwd.is_some() => {
            Outcome::NotRunnable(format!("cannot enter {folder:?} ({cause})"))
        }
        // Other users' tasks may well run here.
        ENTERING_FOLDER.. if cause.kind() == ErrorKind::PermissionDenied => {
            Outcome::NotRunnable(format!(
                "cannot enter the sandbox {folder:?} ({cause}): give the agent a --work-dir that the task's user can reach"
            ))
        }
        ENTERING_FOLDER.. => {
            Outcome::Fault(format!("cannot enter the sandbox {folder:?} ({cause})"))
        }
        SETTING_UP.. => Outcome::Fault(format!("cannot set up a process ({cause})")),
        _ if error.kind() == ErrorKind::OutOfMemory
            && !request.cgroup.is_empty()
            && (1..ENOUGH_TO_START).contains(&request.limits.unwrap_or_default().mem) =>
        {
            Outcome::NotRunnable(format!("cannot run {program:?} ({error}): give it more memory"))
        }
        _ if out_of_means => Outcome::Fault(format!("cannot start a process ({error})")),
        _ if error.kind() == ErrorKind::NotFound
            && program.contains('/')
            && Path::new(program).is_relative() =>
        {
            Outcome::NotFound(format!(
                "there is no program {program:?} in {folder:?} on the agent: give its full path, or name a folder with --cwd"
            ))
        }
        _ if error.kind() == ErrorKind::NotFound => Outcome::NotFound(format!(
            "there is no program {program:?} on the agent: give its full path, or use sh -c for a shell command"
        )),
        _ => Outcome::NotRunnable(format!("cannot run {program:?} ({error})")),
    }
}
