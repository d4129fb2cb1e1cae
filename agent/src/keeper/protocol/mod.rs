//! The keeper's protocol, which `proto/internal/keeper.proto` defines.
//!
//! Most messages are used as they are generated. A request to start a task has a type of its own
//! here, so that the keeper sees one task spec whichever release sent it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use offerd_model::{Capabilities, Invalid, TaskSpec, VERSION};
use offerd_proto::convert::flat::{self, SpawnSpec};
use offerd_proto::keeper as wire;
pub(crate) use offerd_proto::keeper::end::Outcome;
pub(crate) use offerd_proto::keeper::envelope::Request;
pub(crate) use offerd_proto::keeper::{
    Account, Amend, Attach, AwaitOutput, Container, End, Enter, Entry, Envelope, Greeting,
    HostPath, Limits, OutOfMemory, Progress, Stop, Stopping, VolumeBind,
};

#[cfg(test)]
mod tests;

/// A request to start a task: its spec, and what the agent has decided for it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Spawn {
    pub(crate) task: String,
    /// The encoded record, which the keeper holds unread for the next agent.
    pub(crate) record: Vec<u8>,
    /// Its variables do not reach the keeper here, since `env` includes them.
    pub(crate) spec: TaskSpec,
    /// The whole environment, each as `KEY=VALUE`.
    pub(crate) env: Vec<Vec<u8>>,
    /// `None` runs the task as the keeper's own user.
    pub(crate) account: Option<Account>,
    pub(crate) sandbox: PathBuf,
    /// A folder with the task's files, which is to become the sandbox.
    pub(crate) staged: Option<PathBuf>,
    /// The files for standard output and standard error. `None` discards the stream.
    pub(crate) output: [Option<PathBuf>; 2],
    /// The bytes to keep of each stream. Zero keeps all.
    pub(crate) max_output: u64,
    pub(crate) cgroup: Option<PathBuf>,
    pub(crate) limits: Limits,
    /// Whether the task gives way to every other process, as a borrower does.
    pub(crate) yields: bool,
    /// How long the start may take.
    pub(crate) start_timeout: Option<Duration>,
    /// Where the task is to see its sandbox, if its user cannot reach `sandbox`.
    pub(crate) sandbox_mount: Option<PathBuf>,
    /// Folders to mount in its sandbox.
    pub(crate) volumes: Vec<VolumeBind>,
    /// With this, `spec` and `env` do not say what to run.
    pub(crate) container: Option<Container>,
}

/// A request whose spec the keeper cannot read. Its task fails, so that the agent hears an end.
#[derive(Debug, PartialEq)]
pub(super) struct Unreadable {
    pub(super) task: String,
    pub(super) record: Vec<u8>,
    pub(super) error: Invalid,
}

impl From<Spawn> for wire::Spawn {
    #[deny(unused_variables)]
    fn from(request: Spawn) -> Self {
        let Spawn {
            task,
            record,
            spec,
            env,
            account,
            sandbox,
            staged,
            output: [stdout, stderr],
            max_output,
            cgroup,
            limits,
            yields,
            start_timeout,
            sandbox_mount,
            volumes,
            container,
        } = request;
        let SpawnSpec { command, cwd, timeout_micros, grace_micros, signal_first_only, spec } =
            spec.into();
        Self {
            task,
            record,
            command,
            env,
            account,
            sandbox: put_path(Some(sandbox)),
            cwd,
            stdout: put_path(stdout),
            stderr: put_path(stderr),
            timeout_micros,
            grace_micros,
            cgroup: put_path(cgroup),
            limits: Some(limits),
            yields,
            max_output,
            staged: put_path(staged),
            signal_first_only,
            spec,
            start_timeout_micros: start_timeout.map_or(0, |time| time.as_micros() as u64),
            sandbox_mount: put_path(sandbox_mount),
            volumes,
            container,
        }
    }
}

impl Spawn {
    /// A request with nothing but a spec: no limits, and no output kept.
    pub(super) fn of(spec: TaskSpec) -> Self {
        let request = Self::decode(wire::Spawn::default()).expect("an empty request can be read");
        Self { spec, ..request }
    }

    #[deny(unused_variables)]
    pub(super) fn decode(request: wire::Spawn) -> Result<Self, Unreadable> {
        let wire::Spawn {
            task,
            record,
            command,
            env,
            account,
            sandbox,
            cwd,
            stdout,
            stderr,
            timeout_micros,
            grace_micros,
            cgroup,
            limits,
            yields,
            max_output,
            staged,
            signal_first_only,
            spec,
            start_timeout_micros,
            sandbox_mount,
            volumes,
            container,
        } = request;
        let spec =
            SpawnSpec { command, cwd, timeout_micros, grace_micros, signal_first_only, spec };
        let spec = match spec.try_into() {
            Ok(spec) => spec,
            Err(error) => return Err(Unreadable { task, record, error }),
        };
        Ok(Self {
            task,
            record,
            spec,
            env,
            account,
            sandbox: path(sandbox).unwrap_or_default(),
            staged: path(staged),
            output: [path(stdout), path(stderr)],
            max_output,
            cgroup: path(cgroup),
            limits: limits.unwrap_or_default(),
            yields,
            start_timeout: (start_timeout_micros > 0)
                .then(|| Duration::from_micros(start_timeout_micros)),
            sandbox_mount: path(sandbox_mount),
            volumes,
            container,
        })
    }
}

/// The greeting of a keeper of this release.
pub(super) fn greeting(memory: u64, tasks: usize) -> Greeting {
    Greeting {
        memory,
        tasks: tasks as u64,
        confines: true,
        version: VERSION.into(),
        takes_files: flat::takes_files(Capabilities::KNOWN),
        capabilities: Capabilities::KNOWN.names(),
    }
}

/// What an agent of this release can do together with the keeper that sent this greeting.
///
/// What only a later keeper knows is left out, since this agent would drop the field from a spec.
pub(super) fn shared_capabilities(greeting: &Greeting) -> Capabilities {
    flat::capabilities(&greeting.capabilities, greeting.takes_files)
        .intersection(Capabilities::KNOWN)
}

/// Reads a path from the wire, where no bytes mean no path.
pub(crate) fn path(bytes: Vec<u8>) -> Option<PathBuf> {
    (!bytes.is_empty()).then(|| OsString::from_vec(bytes).into())
}

pub(super) fn put_path(path: Option<PathBuf>) -> Vec<u8> {
    path.unwrap_or_default().into_os_string().into_vec()
}
