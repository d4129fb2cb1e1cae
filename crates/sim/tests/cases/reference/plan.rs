//! A cluster, its policy and its work, as plain data.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

/// Cpus, and memory in GiB.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Amounts(pub(crate) [u64; 2]);

impl Amounts {
    pub(crate) fn times(self, count: u64) -> Self {
        Self(self.0.map(|amount| amount * count))
    }

    /// How many tasks of this shape fit in `room`.
    pub(crate) fn fits_in(self, room: Self) -> u64 {
        let each = self.0.iter().zip(room.0).filter_map(|(&one, room)| room.checked_div(one));
        each.min().expect("a shape asks for something")
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [cpus, 0] => write!(f, "cpus={cpus}"),
            [cpus, mem] => write!(f, "cpus={cpus},mem={mem}GiB"),
        }
    }
}

/// What is set on a role.
#[derive(Debug, Clone)]
pub(crate) struct Policy {
    pub(crate) weight: f64,
    /// Only a role without children has a guarantee or a reservation.
    pub(crate) guarantee: Option<Amounts>,
    /// The index of an agent, and what is reserved on it.
    pub(crate) reservation: Option<(usize, Amounts)>,
    /// The most cpus that the role and its children may hold.
    pub(crate) limit: Option<u64>,
}

impl Default for Policy {
    fn default() -> Self {
        Self { weight: 1.0, guarantee: None, reservation: None, limit: None }
    }
}

/// All that one role's own frameworks want.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub(crate) role: String,
    pub(crate) shape: Amounts,
    /// `None` is more than the cluster can hold.
    pub(crate) tasks: Option<u64>,
    /// How many tasks start together.
    pub(crate) gang: u64,
    pub(crate) guaranteed_only: bool,
    /// The indices of the agents that it may run on. `None` is all of them.
    pub(crate) agents: Option<Vec<usize>>,
    pub(crate) stop_time: Duration,
    /// How long after the previous job it arrives.
    pub(crate) delay: Duration,
}

impl Job {
    /// A job that takes all that it can get, anywhere, and whose tasks stop at once.
    pub(crate) fn new(role: &str, shape: Amounts) -> Self {
        Self {
            role: role.into(),
            shape,
            tasks: None,
            gang: 1,
            guaranteed_only: false,
            agents: None,
            stop_time: Duration::ZERO,
            delay: Duration::ZERO,
        }
    }

    pub(crate) fn may_use(&self, agent: usize) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.contains(&agent))
    }

    /// The job's role and all the roles above it, from the top down.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &str> {
        let above = self.role.match_indices('/').map(|(at, _)| &self.role[..at]);
        above.chain([self.role.as_str()])
    }

    pub(crate) fn is_within(&self, role: &str) -> bool {
        self.lineage().any(|above| above == role)
    }
}

/// Agents, roles, and at most one job for each role. The jobs are in order of arrival.
#[derive(Debug, Clone, Default)]
pub(crate) struct Plan {
    pub(crate) agents: Vec<Amounts>,
    /// A role that is left out has the default policy.
    pub(crate) roles: BTreeMap<String, Policy>,
    pub(crate) jobs: Vec<Job>,
}

impl Plan {
    pub(crate) fn capacity(&self) -> Amounts {
        Amounts([0, 1].map(|kind| self.agents.iter().map(|agent| agent.0[kind]).sum()))
    }

    pub(crate) fn policy(&self, role: &str) -> Policy {
        self.roles.get(role).cloned().unwrap_or_default()
    }

    /// How many of a job's tasks the agents that it may use could hold, if they were empty.
    pub(crate) fn slots(&self, job: &Job) -> u64 {
        let usable = self.agents.iter().enumerate().filter(|&(index, _)| job.may_use(index));
        let slots: u64 = usable.map(|(_, &agent)| job.shape.fits_in(agent)).sum();
        // What whole gangs leave over is of no use, unless there are other jobs.
        if self.jobs.iter().all(|other| other.gang == job.gang) {
            slots / job.gang * job.gang
        } else {
            slots
        }
    }

    /// The whole plan, with a line for each job that sets the tasks it `has` beside its `fair` ones.
    pub(crate) fn describe(&self, has: &[f64], fair: &[f64]) -> String {
        let agents: Vec<_> = self.agents.iter().map(Amounts::to_string).collect();
        let roles = self.roles.iter().map(|(name, policy)| format!("{name} ({policy})"));
        let mut lines = vec![
            format!("agents: {}", agents.join(" ")),
            format!("roles: {}", roles.collect::<Vec<_>>().join(", ")),
        ];
        let mut arrival = Duration::ZERO;
        for ((job, has), fair) in self.jobs.iter().zip(has).zip(fair) {
            arrival += job.delay;
            lines.push(format!("  has {has:6.2} of {fair:6.2}: at {arrival:?}, {job}"));
        }
        lines.join("\n")
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.weight)?;
        if let Some(guarantee) = self.guarantee {
            write!(f, ", guarantee {guarantee}")?;
        }
        if let Some((agent, reserved)) = self.reservation {
            write!(f, ", {reserved} reserved on agent-{agent}")?;
        }
        if let Some(limit) = self.limit {
            write!(f, ", limit cpus={limit}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = self.tasks.map_or("endless".into(), |tasks| tasks.to_string());
        write!(f, "{} wants {tasks} x {}", self.role, self.shape)?;
        if self.gang > 1 {
            write!(f, ", in gangs of {}", self.gang)?;
        }
        if self.guaranteed_only {
            write!(f, ", guaranteed only")?;
        }
        if let Some(agents) = &self.agents {
            write!(f, ", on agents {agents:?}")?;
        }
        if !self.stop_time.is_zero() {
            write!(f, ", stops in {:?}", self.stop_time)?;
        }
        Ok(())
    }
}
