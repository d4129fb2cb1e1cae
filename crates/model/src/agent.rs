//! What an agent and the master say to each other. `agent.proto` documents the rules.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use offerd_resources::{Kind, Ports, Resources, UNIT};

use crate::names::check_label;
use crate::secret::SecretValue;
use crate::{
    AgentName, AttributeName, Attributes, Capabilities, Capability, Consumed, CpuSpeed, Digest,
    HostLoad, Image, Invalid, Lending, Reason, RoleName, SecretName, Status, TaskId, TaskRecord,
    TaskSpec, Term, Time, Usage, VolumeId, VolumeName, limits,
};

coded_enum! {
    /// How an agent keeps tasks to what they were allocated.
    #[derive(Default)]
    pub enum Isolation {
        /// A way that this release does not know.
        Other = (-1, "other"),
        /// It does not confine them, since it is of a release that cannot.
        #[default]
        Unconfined = (0, "unconfined"),
        /// By process groups, priorities and a watchdog on memory.
        Processes = (1, "processes"),
        /// By a cgroup for each task.
        Cgroup = (2, "cgroup"),
    }
}

/// How an agent presents itself.
#[derive(Debug, Clone, PartialEq)]
pub struct AgentSpec {
    /// Its name.
    pub name: AgentName,
    /// A random number, kept in its work folder. By it the master tells an agent that has returned
    /// from a second agent with the same name.
    pub instance: u64,
    /// A random number that changes whenever the agent may have forgotten a task, as with a new keeper.
    pub memory: u64,
    /// A number that changes whenever its machine boots. Zero if the agent does not say.
    pub boot: u64,
    /// Its clock when it listed its tasks. It rises from each registration to the next.
    pub stamp: Time,
    /// Its host name or IP address.
    pub host: String,
    /// Its release of offerd.
    pub version: String,
    /// Its keeper's release, which can be older. Empty if the keeper does not say.
    pub keeper_version: String,
    /// What it has for tasks. `ports` is the count of [`AgentSpec::ports`].
    pub capacity: Resources,
    /// The port numbers that it has for tasks.
    pub ports: Ports,
    /// Its attributes.
    pub attributes: Attributes,
    /// How fast its cpus are.
    pub cpu_speed: CpuSpeed,
    /// How it confines tasks.
    pub isolation: Isolation,
    /// Why it confines them in that way, in words for people.
    pub isolation_reason: String,
    /// What both it and its keeper can do.
    pub capabilities: Capabilities,
    /// With which runtime it runs containers, or why it cannot, in words for people.
    pub containers_reason: String,
}

impl AgentSpec {
    /// An agent of this release with no ports or attributes, and every number zero.
    pub fn new(name: AgentName, capacity: Resources) -> Self {
        Self {
            host: name.to_string(),
            name,
            instance: 0,
            memory: 0,
            boot: 0,
            stamp: Time::default(),
            version: crate::VERSION.into(),
            keeper_version: String::new(),
            capacity,
            ports: Ports::default(),
            attributes: Attributes::default(),
            cpu_speed: CpuSpeed::default(),
            isolation: Isolation::default(),
            isolation_reason: String::new(),
            capabilities: Capabilities::KNOWN,
            containers_reason: String::new(),
        }
    }

    /// All that constraints can test: its attributes, its name, its speed, and what it cannot do.
    pub fn facts(&self) -> BTreeMap<AttributeName, String> {
        let speed = self.cpu_speed.to_string();
        let own = [(AttributeName::AGENT, self.name.as_str()), (AttributeName::CPU_SPEED, &speed)];
        // It comes first, so that an attribute of that name replaces it.
        let rack = self.attributes.get(AttributeName::RACK).unwrap_or(self.name.as_str());
        let rack = [(AttributeName::RACK_OR_AGENT, rack)].into_iter();
        let fact = |(name, value): (&str, &str)| Some((name.parse().ok()?, value.into()));
        let lacking = Capabilities::KNOWN.without(self.capabilities).iter();
        let lacking = lacking.map(Capability::lacking_fact);
        rack.chain(self.attributes.iter()).chain(own).filter_map(fact).chain(lacking).collect()
    }

    /// Its host as it is written before `:PORT`, which puts an IPv6 address in brackets.
    pub fn host_before_port(&self) -> String {
        if self.has_ipv6_host() { format!("[{}]", self.host) } else { self.host.clone() }
    }

    fn has_ipv6_host(&self) -> bool {
        self.host.parse::<std::net::Ipv6Addr>().is_ok()
    }

    /// Checks what the types of its fields do not.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_label(&self.host, "a host's name")?;
        if self.host.contains([',', ':', ' ', '[', ']']) && !self.has_ipv6_host() {
            return Err(Invalid::text(
                &self.host,
                "cannot be a host in a list of HOST:PORT: give a name or an IP address with --host",
            ));
        }
        check_label(&self.version, "a version")?;
        check_label(&self.keeper_version, "a version")?;
        let gpus = self.capacity.get(&Kind::GPUS);
        if !gpus.is_multiple_of(UNIT) || gpus > limits::GPUS * UNIT {
            return Err(Invalid::new(format!(
                "an agent can have up to {} whole gpus",
                limits::GPUS
            )));
        }
        Ok(())
    }
}

/// A task that an agent has when it registers.
#[derive(Debug, Clone, PartialEq)]
pub struct KnownTask {
    /// What the master sent at its launch.
    pub record: Arc<TaskRecord>,
    /// Where it stands.
    pub status: Status,
}

/// What an agent sends once it has registered.
#[derive(Debug, Clone, PartialEq)]
pub enum Report {
    /// A task has changed state.
    Status(TaskId, Status),
    /// Measurements. They also show that the agent is alive.
    Usage(Box<Measurements>),
    /// What it keeps on its disk. It follows each registration unless there is nothing, and each change.
    Stock(Stock),
    /// Answers [`Order::LookUp`].
    LookedUp(u64, Result<Digest, PullFailure>),
    /// Answers [`Order::RemoveVolume`], once the files have gone.
    VolumeRemoved(VolumeId),
}

/// What an agent keeps on its disk for tasks to come.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stock {
    /// [`Digest::short`] of the images that it has whole.
    pub images: Vec<u64>,
    /// The volumes that tasks have mounted there. A master whose store has lost one takes it in again.
    pub volumes: Vec<KeptVolume>,
}

/// A volume as its agent knows it.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "they are those of `VolumeView`")]
pub struct KeptVolume {
    pub id: VolumeId,
    pub name: VolumeName,
    pub role: RoleName,
    pub size: u64,
    pub used: u64,
}

/// Why an image cannot be had.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PullFailure {
    /// The cause, for people.
    pub message: String,
    /// Whether the image or the login is at fault, so that no other agent or later try would do better.
    pub is_final: bool,
}

impl PullFailure {
    /// The reason for a task that fails of it.
    pub fn reason(&self) -> Reason {
        if self.is_final { Reason::BadImage } else { Reason::PullFailed }
    }
}

/// One sample of an agent's.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Measurements {
    /// The use of the whole machine.
    pub host: Usage,
    /// What the machine had left, and what it waited for.
    pub load: HostLoad,
    /// What the agent lends as a result.
    pub lending: Lending,
    /// The use of each task whose figures have changed.
    pub tasks: Vec<(TaskId, Usage, Consumed)>,
    /// What is wrong with the machine.
    pub health: Health,
}

/// What an agent has found wrong with its own machine. The default is nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Health {
    /// Why it cannot run tasks now, in words for people.
    pub fault: Option<String>,
    /// Those of its ports that other programs hold.
    pub busy_ports: Ports,
}

/// What the master tells an agent to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// The first order, and again whenever the interval changes.
    Registered {
        /// The master's term.
        term: Term,
        /// How often to send [`Report::Usage`].
        report_every: Duration,
        /// Whether the master resumes paused tasks. One of release 0.2 does not.
        resumes: bool,
    },
    /// Start a task.
    Start(Start),
    /// A task's class, resources or pauses have changed. This replaces its record.
    Amend(Arc<TaskRecord>),
    /// End a task.
    Stop(Stop),
    /// The end of a task has been acknowledged.
    Forget(TaskId),
    /// Ask a registry what a tag means.
    LookUp(LookUp),
    /// Delete a volume's files, once no task has it.
    RemoveVolume(VolumeId),
}

/// A question for a registry.
#[derive(Debug, Clone, PartialEq)]
pub struct LookUp {
    /// To be copied into the answer.
    pub request: u64,
    /// The image.
    pub image: Image,
    /// The role that asks.
    pub role: RoleName,
    /// Its login for the registry.
    pub secrets: Secrets,
}

/// The secrets that go with an order. The cluster never has them: the master adds them as it sends the order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Secrets {
    /// Those that the task names.
    pub values: BTreeMap<SecretName, SecretValue>,
    /// The role's login for the registry of the image.
    pub login: Option<SecretValue>,
    /// Why one that is needed cannot be had.
    pub problem: Option<String>,
}

/// All that an agent needs to start a task.
#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    /// What the master has decided for the task. The agent keeps it, and lists it when it registers.
    pub record: Arc<TaskRecord>,
    /// What to run, as the framework described it. For a gang, the master has added the variables
    /// that name the peers. Variables can hold secrets, so the spec is never stored or listed.
    pub spec: Box<TaskSpec>,
    /// `None` if it needs none.
    pub secrets: Option<Box<Secrets>>,
}

/// Send SIGTERM, and SIGKILL after the grace. A second one can only bring SIGKILL forward.
///
/// If that is longer than the task's own grace, SIGTERM waits for the difference, up to the task's shutdown delay.
#[derive(Debug, Clone, PartialEq)]
pub struct Stop {
    /// The task.
    pub task: TaskId,
    /// Why. It decides the terminal state.
    pub reason: Reason,
    /// The time until SIGKILL.
    pub grace: Duration,
}
