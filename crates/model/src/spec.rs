//! The one description of a task, and what each of its fields needs of an agent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use offerd_resources::{Kind, Resources};

use crate::artifacts::{Input, Keep, check_in_sandbox};
use crate::demand::check_shape;
use crate::names::check_label;
use crate::secret::SecretUse;
use crate::{
    Capabilities, FilesId, HealthCheck, Image, Invalid, JobId, Lends, Mount, VolumeMount, limits,
};

coded_enum! {
    /// What stopping a task costs, and so how it gives way when another is owed its room.
    #[derive(Default)]
    pub enum Preemption {
        /// Stopping it loses nothing, so it is revoked at once.
        #[default]
        Restart = (0, "restart"),
        /// Stopping it loses its work. It is paused if only its cpus are needed, and is otherwise waited for.
        Pause = (1, "pause"),
        /// Stopping it loses its work, and it must never be frozen. It is waited for.
        Wait = (2, "wait"),
    }
}

record! {
    /// What a framework wants run. It passes whole from the accept to the task's agent.
    pub struct TaskSpec from TaskSpecParts {
        /// The program and its arguments. No shell reads them. With an image they follow its entrypoint, and can be
        /// empty for the image's own.
        pub command: Vec<String>,
        /// The framework's own name for the task. It comes back in every update.
        pub name: String,
        /// The task's number within its job. It comes back in every update, and the task sees it as
        /// `OFFERD_TASK_INDEX`.
        pub index: u64,
        /// What the task takes from the offer. `None` is the shape of the offer's demand.
        pub resources: Option<Resources>,
        /// Variables to add to the task's clean environment.
        pub env: BTreeMap<String, String>,
        /// The Unix user to run as. `None` is the credential's first, or for an operator the agent's own.
        pub user: Option<String>,
        /// `user` is only a program's default, such as whoever runs it. A team's first user replaces it.
        pub user_is_default: bool,
        /// The absolute path of the folder to start in. `None` is the task's sandbox, or the image's own folder.
        pub cwd: Option<String>,
        /// Among one framework's tasks, the lowest priority is revoked first.
        pub priority: i32,
        /// The time from SIGTERM to SIGKILL, capped by the role's `max-grace`.
        pub grace: Duration,
        /// How long the task may run before it is stopped and has failed. Paused time does not count.
        pub timeout: Option<Duration>,
        /// Whether to throw the task's output away.
        pub discard_output: bool,
        /// Whether what it leaves idle may be lent to other tasks.
        pub lends: Lends,
        /// Whether it is held to its cpus even while others are idle. Only a cgroup can do that.
        pub cap_cpus: bool,
        /// Files to copy into its sandbox, which have been uploaded.
        pub files: Option<FilesId>,
        /// The numbers of all its ports, from [`Offer::ports`](crate::Offer::ports). Empty leaves the
        /// choice to the master. If one task of an accept names its ports, all must.
        pub ports: Vec<u16>,
        /// Whether SIGTERM goes to its first process alone, which winds the others down. SIGKILL goes to all.
        pub signal_first_only: bool,
        /// How it gives way. On an agent that cannot pause tasks, [`Preemption::Pause`] becomes [`Preemption::Wait`].
        pub preemption: Preemption,
        /// The image to run it in, as a container.
        pub image: Option<Image>,
        /// Whether the command is run by itself, and not passed to the image's entrypoint.
        pub skip_entrypoint: bool,
        /// What its container sees of the agent's host.
        pub mounts: Vec<Mount>,
        /// The volumes of its role that it sees. They must be on its agent.
        pub volumes: Vec<VolumeMount>,
        /// The secrets of its role that it is given.
        pub secrets: Vec<SecretUse>,
        /// The detached job that it is of. Only the master sets this.
        #[doc(hidden)]
        pub job: Option<JobId>,
        /// Which attempt at its index it is, from 1. It is 0 if its framework does not count them.
        pub attempt: u32,
        /// More files for its sandbox. Each archive replaces the files of the same names in those before it. One that
        /// is over 16 MiB must be named here, and not in `files`.
        pub more_files: Vec<FilesId>,
        /// Its outputs and its checkpoint. Only the task of a detached job can have them.
        pub keep: Keep,
        /// The outputs of other jobs that it is given. Only the task of a detached job can have them.
        pub inputs: Vec<Input>,
        /// Whether its standard input stays open for a client to write to. Otherwise it is empty.
        pub has_input: bool,
        /// Gives it a terminal of this size. All that it prints is then its standard output.
        pub terminal: Option<TerminalSize>,
        /// How its agent tells whether it is fit to serve. The verdict is in [`Status::health`](crate::Status::health).
        pub health_check: Option<HealthCheck>,
        /// How long it is `stopping` before it gets SIGTERM, so that its clients can be sent elsewhere first. Its grace
        /// follows. A stop that has less time than both takes it from this first.
        pub shutdown_delay: Duration,
    }
}

/// The size of a terminal, in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

capabilities! {
    Files = ("files", "copy files"),
    SignalFirstOnly = ("signal-first-only", "signal only a task's first process"),
    Pause = ("pause", "pause tasks"),
    Containers = ("containers", "run containers"),
    ContainerGpus = ("container-gpus", "give GPUs to a container"),
    Volumes = ("volumes", "keep volumes"),
    Secrets = ("secrets", "give secrets to a task"),
    Artifacts = ("artifacts", "use the artifact store"),
    Streams = ("streams", "connect a client to a task"),
    HealthChecks = ("health-checks", "check a task's health"),
    ShutdownDelay = ("shutdown-delay", "delay a task's SIGTERM"),
}

impl TaskSpec {
    /// Where a task that has an image sees its sandbox.
    pub const CONTAINER_SANDBOX: &str = "/sandbox";

    /// The grace of a task that states none.
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(10);

    #[doc(hidden)]
    pub const PEERS: &str = "OFFERD_PEERS";
    #[doc(hidden)]
    pub const RANK: &str = "OFFERD_RANK";

    const GIVEN_VARIABLES: [&str; 10] = [
        "OFFERD_TASK_ID",
        "OFFERD_TASK_INDEX",
        "OFFERD_AGENT_NAME",
        "OFFERD_SANDBOX",
        "OFFERD_CPUS",
        "OFFERD_MEM",
        "OFFERD_PORTS",
        Self::PEERS,
        Self::RANK,
        "CUDA_VISIBLE_DEVICES",
    ];

    /// A task that runs `command`, with every other field at its default.
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            name: String::new(),
            index: 0,
            resources: None,
            env: BTreeMap::new(),
            user: None,
            user_is_default: false,
            cwd: None,
            priority: 0,
            grace: Self::DEFAULT_GRACE,
            timeout: None,
            discard_output: false,
            lends: Lends::default(),
            cap_cpus: false,
            files: None,
            ports: Vec::new(),
            signal_first_only: false,
            preemption: Preemption::Restart,
            image: None,
            skip_entrypoint: false,
            mounts: Vec::new(),
            volumes: Vec::new(),
            secrets: Vec::new(),
            job: None,
            attempt: 0,
            more_files: Vec::new(),
            keep: Keep::default(),
            inputs: Vec::new(),
            has_input: false,
            terminal: None,
            health_check: None,
            shutdown_delay: Duration::ZERO,
        }
    }

    /// Sets [`TaskSpec::name`].
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Sets [`TaskSpec::index`].
    #[must_use]
    pub fn with_index(mut self, index: u64) -> Self {
        self.index = index;
        self
    }

    /// Sets [`TaskSpec::image`].
    #[must_use]
    pub fn in_image(mut self, image: Image) -> Self {
        self.image = Some(image);
        self
    }

    /// What an agent must be able to do to run this task. An older agent may not.
    ///
    /// State it with [`Demand::needing`](crate::Demand::needing), to be offered only agents that can.
    #[deny(unused_variables)]
    pub fn needs(&self) -> Capabilities {
        // Every field is named, so that a new one cannot be added without deciding what it needs.
        let Self {
            files,
            signal_first_only,
            image,
            volumes,
            secrets,
            more_files,
            keep,
            inputs,
            has_input,
            terminal,
            health_check,
            shutdown_delay,
            // These come only with an image.
            skip_entrypoint: _,
            mounts: _,
            // Agents of every release heed these.
            command: _,
            index: _,
            env: _,
            user: _,
            cwd: _,
            grace: _,
            timeout: _,
            discard_output: _,
            ports: _,
            // Only the master acts on these.
            name: _,
            resources: _,
            user_is_default: _,
            priority: _,
            preemption: _,
            job: _,
            attempt: _,
            // Every agent that lends heeds the first, and every agent that has cgroups the second.
            lends: _,
            cap_cpus: _,
        } = self;
        let needs = [
            (Capability::Files, files.is_some()),
            (Capability::SignalFirstOnly, *signal_first_only),
            (Capability::Containers, image.is_some()),
            (Capability::Volumes, !volumes.is_empty()),
            (Capability::Secrets, !secrets.is_empty()),
            (
                Capability::Artifacts,
                !(more_files.is_empty() && keep.is_empty() && inputs.is_empty()),
            ),
            (Capability::Streams, *has_input || terminal.is_some()),
            (Capability::HealthChecks, health_check.is_some()),
            (Capability::ShutdownDelay, !shutdown_delay.is_zero()),
        ];
        needs.into_iter().filter_map(|(need, is_needed)| is_needed.then_some(need)).collect()
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_label(&self.name, "a task's name")?;
        check_label(self.user.as_deref().unwrap_or_default(), "a user's name")?;
        self.resources.as_ref().map_or(Ok(()), check_shape)?;
        self.lends.validate()?;
        self.check_mounts()?;
        self.check_artifacts()?;
        self.health_check.as_ref().map_or(Ok(()), HealthCheck::validate)?;
        if self.terminal.is_some() && self.discard_output {
            return Err(Invalid::new(
                "a terminal whose output is discarded would show nothing: choose one of the two",
            ));
        }
        let has_own_command = self.image.is_some() && !self.skip_entrypoint;
        if self.command.first().map_or(!has_own_command, String::is_empty) {
            return Err(Invalid::new("the command is empty: name a program"));
        }
        if self.command_bytes() > limits::COMMAND_BYTES {
            return Err(Invalid::new(format!(
                "the command and environment are over {} KiB: pass large input in a file",
                limits::COMMAND_BYTES >> 10
            )));
        }
        if let Some(text) = self.texts().find(|text| text.contains('\0')) {
            return Err(Invalid::text(text, "holds a NUL byte, which a process cannot be given"));
        }
        self.check_variables()?;
        if let Some(cwd) = self.cwd.as_ref().filter(|cwd| !cwd.starts_with('/')) {
            return Err(Invalid::text(cwd, "cannot be a task's folder: use an absolute path"));
        }
        if self.timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(Invalid::new(
                "a timeout of 0 would let nothing run: leave it out for no limit",
            ));
        }
        Ok(())
    }

    /// Checks what depends on the resources that the task is given.
    #[doc(hidden)]
    pub fn check_with(&self, resources: &Resources) -> Result<(), Invalid> {
        let needs_port = self.health_check.as_ref().is_some_and(HealthCheck::uses_first_port);
        if needs_port && resources.get(&Kind::PORTS) == 0 {
            return Err(Invalid::new(
                "the health check probes the task's first port, and it has none: give it a port",
            ));
        }
        Ok(())
    }

    fn check_variables(&self) -> Result<(), Invalid> {
        if self.secrets.len() > limits::TASK_SECRETS {
            return Err(Invalid::new(format!("a task can have {} secrets", limits::TASK_SECRETS)));
        }
        let mut seen = BTreeSet::new();
        for key in self.env.keys().chain(self.secrets.iter().map(|secret| &secret.variable)) {
            let problem = if key.is_empty() || key.contains('=') {
                "cannot name a variable: it is empty or holds '='"
            } else if key.contains('/') && !self.env.contains_key(key) {
                "cannot name a secret's variable: offerd chooses a file's path, and puts that in the variable"
            } else if Self::GIVEN_VARIABLES.contains(&key.as_str()) {
                "is set by offerd, to what the task was given: leave it out"
            } else if !self.secrets.is_empty() && !seen.insert(key) {
                "is the variable of a secret, and is set a second time: keep one"
            } else {
                continue;
            };
            return Err(Invalid::text(key, problem));
        }
        Ok(())
    }

    fn check_artifacts(&self) -> Result<(), Invalid> {
        self.keep.validate()?;
        if self.inputs.len() > limits::DEPENDENCIES
            || self.more_files.len() > limits::JOB_RERUNS + 1
        {
            return Err(Invalid::new(format!(
                "a task can have the outputs of {} jobs, and {} archives of files",
                limits::DEPENDENCIES,
                limits::JOB_RERUNS + 1
            )));
        }
        self.inputs.iter().try_for_each(|input| check_in_sandbox(&input.folder))
    }

    /// Every archive of files that goes into its sandbox, in order.
    #[doc(hidden)]
    pub fn all_files(&self) -> impl Iterator<Item = &FilesId> {
        self.files.iter().chain(&self.more_files)
    }

    fn check_mounts(&self) -> Result<(), Invalid> {
        if self.image.is_none() && (!self.mounts.is_empty() || self.skip_entrypoint) {
            return Err(Invalid::new(
                "mounts and entrypoints are for containers, and the task has no image: give it one",
            ));
        }
        if self.mounts.len() + self.volumes.len() > limits::TASK_MOUNTS {
            let most = limits::TASK_MOUNTS;
            return Err(Invalid::new(format!("a task can have {most} mounts and volumes")));
        }
        self.mounts.iter().try_for_each(Mount::validate)?;
        self.volumes.iter().try_for_each(|volume| volume.validate(self.image.is_some()))?;
        let mut places = Vec::from_iter(self.mount_places().map(std::path::Path::new));
        places.sort();
        match places.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
            Some([outer, inner]) => Err(Invalid::text(
                &inner.to_string_lossy(),
                format!(
                    "is at or within the mount on {outer:?}: give each mount a place of its own"
                ),
            )),
            _ => Ok(()),
        }
    }

    fn mount_places(&self) -> impl Iterator<Item = &String> {
        let targets = self.mounts.iter().map(|mount| &mount.target);
        targets.chain(self.volumes.iter().map(|volume| &volume.path))
    }

    /// No less than the bytes that the task takes up in an accept, which can have 4 MiB.
    pub fn size(&self) -> usize {
        const OTHER_FIELDS: usize = 2048;
        let names = usize::from(self.image.is_some()) * 2 + self.volumes.len() + self.secrets.len();
        let names = names + self.more_files.len() + self.inputs.len();
        let lists = self.ports.len() * size_of::<u32>() + names * 2 * limits::NAME_BYTES;
        let probe = usize::from(self.health_check.is_some()) * 2 * limits::PROBE_BYTES;
        self.command_bytes() + lists + probe + OTHER_FIELDS
    }

    pub(crate) fn command_bytes(&self) -> usize {
        // Each string costs the kernel a pointer and a terminator, however short it is.
        const OVERHEAD: usize = 9;
        self.texts().map(|text| text.len() + OVERHEAD).sum()
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        let variables = self.env.iter().flat_map(|(key, value)| [key, value]);
        let secrets = self.secrets.iter().map(|secret| &secret.variable);
        let paths = self.mount_places().chain(self.mounts.iter().map(|mount| &mount.source));
        let kept = self.keep.outputs.iter().chain(&self.keep.checkpoint);
        let paths = paths.chain(kept).chain(self.inputs.iter().map(|input| &input.folder));
        self.command.iter().chain(variables).chain(secrets).chain(paths).chain(&self.cwd)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_no_process_could_be_given_is_refused() {
        let with = |change: fn(&mut TaskSpec)| {
            let mut spec = TaskSpec::new(["true"]);
            change(&mut spec);
            spec.validate()
        };
        assert_eq!(with(|_| {}), Ok(()));
        assert!(with(|spec| spec.command.clear()).is_err());
        assert!(with(|spec| spec.command.push("a\0b".into())).is_err());
        assert!(with(|spec| spec.command.resize(100_000, String::new())).is_err());
        assert!(with(|spec| drop(spec.env.insert("A=B".into(), String::new()))).is_err());
        assert!(with(|spec| spec.cwd = Some("relative".into())).is_err());
        assert!(with(|spec| spec.name = "\x1b[2J".into()).is_err());
        assert!(with(|spec| spec.mounts.push(Mount::new("/a", "/a"))).is_err());
        assert!(with(|spec| spec.secrets.push("A=OFFERD_MEM".parse().unwrap())).is_err());
        assert!(
            with(|spec| spec.secrets = ["A", "B=A"].map(|own| own.parse().unwrap()).into())
                .is_err()
        );
    }

    #[test]
    fn only_an_image_with_its_entrypoint_can_do_without_a_command() {
        let mut spec = TaskSpec::new([""; 0]).in_image("python".parse().unwrap());
        assert_eq!(spec.validate(), Ok(()));
        spec.skip_entrypoint = true;
        assert!(spec.validate().is_err());
    }
}
