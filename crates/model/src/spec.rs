//! The one description of a task, and what each of its fields needs of an agent.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_resources::Resources;

use crate::demand::check_shape;
use crate::names::check_label;
use crate::{Capabilities, FilesId, Invalid, Lends, limits};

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
        /// The program and its arguments. No shell reads them.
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
        /// The absolute path of the folder to start in. `None` is the task's sandbox.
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
    }
}

capabilities! {
    Files = ("files", "copy files"),
    SignalFirstOnly = ("signal-first-only", "signal only a task's first process"),
    Pause = ("pause", "pause tasks"),
}

impl TaskSpec {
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

    /// What an agent must be able to do to run this task. An older agent may not.
    ///
    /// State it with [`Demand::needing`](crate::Demand::needing), to be offered only agents that can.
    #[deny(unused_variables)]
    pub fn needs(&self) -> Capabilities {
        // Every field is named, so that a new one cannot be added without deciding what it needs.
        let Self {
            files,
            signal_first_only,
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
            // Every agent that lends heeds the first, and every agent that has cgroups the second.
            lends: _,
            cap_cpus: _,
        } = self;
        let needs = [
            (Capability::Files, files.is_some()),
            (Capability::SignalFirstOnly, *signal_first_only),
        ];
        needs.into_iter().filter_map(|(need, is_needed)| is_needed.then_some(need)).collect()
    }

    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_label(&self.name, "a task's name")?;
        check_label(self.user.as_deref().unwrap_or_default(), "a user's name")?;
        self.resources.as_ref().map_or(Ok(()), check_shape)?;
        self.lends.validate()?;
        if self.command.first().is_none_or(String::is_empty) {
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
        if let Some(key) = self.env.keys().find(|key| key.is_empty() || key.contains('=')) {
            return Err(Invalid::text(key, "cannot name a variable: it is empty or holds '='"));
        }
        if let Some(key) = self.env.keys().find(|key| Self::GIVEN_VARIABLES.contains(&key.as_str()))
        {
            return Err(Invalid::text(
                key,
                "is set by offerd, to what the task was given: leave it out",
            ));
        }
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

    /// No less than the bytes that the task takes up in an accept, which can have 4 MiB.
    pub fn size(&self) -> usize {
        const OTHER_FIELDS: usize = 2048;
        self.command_bytes() + self.ports.len() * size_of::<u32>() + OTHER_FIELDS
    }

    fn command_bytes(&self) -> usize {
        // Each string costs the kernel a pointer and a terminator, however short it is.
        const OVERHEAD: usize = 9;
        self.texts().map(|text| text.len() + OVERHEAD).sum()
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        self.command.iter().chain(self.env.keys()).chain(self.env.values()).chain(&self.cwd)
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
    }
}
