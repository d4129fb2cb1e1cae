//! Why a role or a framework has what it has. These types serialize to the JSON of `offerd explain`.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_resources::{Kind, Resources};
use serde::Serialize;

use crate::{DemandId, FrameworkId, Placement, RoleName, RolePolicy, Time, format_duration};

coded_enum! {
    /// What a demand is waiting for.
    pub enum Wait {
        /// Something that this release does not know.
        Other = (0, "other"),
        /// Nothing: it has had, or has on offer, all that it asked for.
        Nothing = (1, "nothing"),
        /// No agent is large enough for its shape, or the cluster for its gang, even when empty.
        NeverFits = (2, "never_fits"),
        /// Its role, or one above it, is at its limit.
        Limit = (3, "limit"),
        /// It takes only guaranteed resources, and its role's guarantee has no room for it.
        Guarantee = (4, "guarantee"),
        /// Its framework has wasted offers or holds, and is backing off.
        BackOff = (5, "back_off"),
        /// There is room, and its framework has declined it.
        Declined = (6, "declined"),
        /// It has a valid claim, and waits out `revoke-after`.
        Claim = (7, "claim"),
        /// Tasks are stopping to make room for it.
        Victims = (8, "victims"),
        /// It has a hold in which room gathers as tasks end.
        Gathering = (9, "gathering"),
        /// It has lately lost a task, and may not revoke yet. Only a master of release 0.2 says this.
        LostATask = (10, "lost_a_task"),
        /// There is no room, and nothing that it may revoke. It waits for tasks to end.
        Room = (11, "room"),
        /// No agent that is large enough meets its constraints and needs, as things stand.
        Constraint = (12, "constraint"),
        /// There is room, and it waits a while for room on an agent that it prefers.
        Preference = (13, "preference"),
        /// The master has restarted, and what it may have depends on tasks that agents may yet report.
        Restart = (14, "restart"),
        /// It takes only borrowed resources, and no agent lends enough.
        Lending = (15, "lending"),
        /// It has a valid claim, and waits for tasks that would lose their work.
        Patience = (16, "patience"),
        /// It is behind other jobs of the same person.
        Queue = (17, "queue"),
        /// There is room, but only on agents that are to be drained before its tasks would end.
        Drain = (18, "drain"),
        /// It is a detached job, and the master cannot store its launches.
        Store = (19, "store"),
        /// The tag of its image is being looked up, or that has failed.
        Image = (20, "image"),
        /// A volume that it names is missing, is on an agent that is out of service, or has another writer.
        Volume = (21, "volume"),
        /// It is a job that waits for other jobs to end.
        Dependency = (22, "dependency"),
        /// It is a job that has as many tasks under way as it may.
        MaxRunning = (23, "max_running"),
    }
}

coded_enum! {
    /// Where one agent stands with a demand.
    pub enum Cause {
        /// A cause that this release does not know.
        Other = (0, "other"),
        /// The agent has no connection to the master.
        Disconnected = (1, "disconnected"),
        /// It has too little of a resource, even when empty.
        TooSmall = (2, "too_small"),
        /// The framework has declined it.
        Declined = (3, "declined"),
        /// The role has no unused guarantee or reservation that holds there.
        NoGuarantee = (4, "no_guarantee"),
        /// A task there would pass a limit.
        Limit = (5, "limit"),
        /// Guaranteed tasks take up too much of it.
        Guaranteed = (6, "guaranteed"),
        /// The tasks that would have to go are within their `min-run`.
        MinRun = (7, "min_run"),
        /// Its room is being gathered for a large task.
        Gathering = (8, "gathering"),
        /// Too much of it is held by the framework itself, or by roles that are no better off than its own.
        WithinShare = (9, "within_share"),
        /// It is full. In a large cluster only some such agents are examined further.
        Full = (10, "full"),
        /// It is full, and room could be made by revocation.
        CanMakeRoom = (11, "can_make_room"),
        /// It has room.
        HasRoom = (12, "has_room"),
        /// It does not meet a constraint.
        Constraint = (13, "constraint"),
        /// Room is being made for it there.
        Held = (14, "held"),
        /// It does not lend enough of a resource now.
        NotLent = (15, "not_lent"),
        /// It is being drained.
        Draining = (16, "draining"),
        /// It is set aside, for a fault of its machine.
        SetAside = (17, "set_aside"),
        /// It cannot do something that the demand's tasks need.
        Incapable = (18, "incapable"),
        /// The tasks that would have to go would lose their work.
        WouldLoseWork = (19, "would_lose_work"),
        /// It is to be drained before a task would end.
        DrainPlanned = (20, "drain_planned"),
        /// Other jobs of the same person have the room.
        OwnJobs = (21, "own_jobs"),
    }
}

record! {
    /// How many agents have one cause.
    #[derive(Serialize)]
    pub struct AgentCount from AgentCountParts {
        /// The cause.
        pub cause: Cause,
        /// The resource that is short, where the cause has one.
        pub resource: Option<Kind>,
        /// The constraint that is not met, where that is the cause.
        pub constraint: Option<String>,
        /// The number of agents.
        pub agents: u64,
    }
}

/// For example `3 agents: not enough gpus, even when empty`.
impl std::fmt::Display for AgentCount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} agent{}: ", self.agents, if self.agents == 1 { "" } else { "s" })?;
        let kind = self.resource.as_ref().map_or("room", Kind::name);
        match self.cause {
            Cause::Other => write!(f, "ruled out"),
            Cause::Disconnected => write!(f, "not connected"),
            Cause::Draining => write!(f, "draining"),
            Cause::DrainPlanned => write!(f, "to be drained before a task would end"),
            Cause::WouldLoseWork => write!(f, "{kind} held by tasks that would lose their work"),
            Cause::OwnJobs => write!(f, "{kind} held by other jobs of the same person"),
            Cause::SetAside => write!(f, "set aside, for a fault of its machine"),
            Cause::Incapable => write!(f, "cannot do what the tasks need"),
            Cause::TooSmall => write!(f, "not enough {kind}, even when empty"),
            Cause::Declined => write!(f, "declined by the framework"),
            Cause::NoGuarantee => write!(f, "no unused guarantee holds there"),
            Cause::Limit => write!(f, "a task there would pass the limit on {kind}"),
            Cause::Guaranteed => write!(f, "{kind} held by guaranteed tasks"),
            Cause::MinRun => write!(f, "{kind} held by tasks within their min-run"),
            Cause::Gathering => write!(f, "{kind} being gathered for a large task"),
            Cause::WithinShare => {
                write!(f, "{kind} held by tasks that its fair share does not let it revoke")
            }
            Cause::Full => write!(f, "not enough {kind} free"),
            Cause::CanMakeRoom => write!(f, "room can be made by revocation"),
            Cause::Held => write!(f, "room is being made for it"),
            Cause::NotLent => write!(f, "not enough {kind} lent"),
            Cause::HasRoom => write!(f, "room is free"),
            Cause::Constraint => {
                write!(f, "ruled out by `{}`", self.constraint.as_deref().unwrap_or_default())
            }
        }
    }
}

coded_enum! {
    /// What an expected start rests on.
    pub enum Basis {
        /// Something that this release does not know.
        Other = (0, "other"),
        /// The timeouts of the tasks that must end first. They may end sooner.
        Timeouts = (1, "timeouts"),
        /// How long earlier tasks ran, for those that have no timeout. They may end sooner or later.
        Guesses = (2, "guesses"),
        /// The time at which its claim takes the room, unless tasks end first.
        Claim = (3, "claim"),
        /// The end of a drain.
        Drain = (4, "drain"),
    }
}

record! {
    /// When a demand's next task should start.
    #[derive(Copy, Serialize)]
    pub struct ExpectedStart from ExpectedStartParts {
        /// The time.
        pub at: Time,
        /// What that rests on.
        pub basis: Basis,
        /// The waiting jobs that are expected to start first.
        pub jobs_ahead: u64,
    }
}

impl ExpectedStart {
    /// For example `in 20m at the latest, going by timeouts`.
    pub fn describe(&self, now: Time) -> String {
        let left = (self.at - now).as_secs_f64();
        // Nobody can tell an hour to the second.
        let unit = if left < 600.0 { 1.0 } else { 60.0 };
        let left = format_duration(Duration::from_secs(((left / unit).ceil() * unit) as u64));
        let basis = match self.basis {
            Basis::Timeouts => "the timeouts of the tasks in its way",
            Basis::Guesses => "how long earlier tasks ran",
            Basis::Claim => {
                return format!("in {left} at the latest, when its claim takes the room");
            }
            Basis::Drain => return format!("in {left}, when a drain ends"),
            Basis::Other => return format!("in about {left}"),
        };
        match (self.jobs_ahead, self.basis) {
            (0, Basis::Timeouts) => format!("in {left} at the latest, going by {basis}"),
            (0, _) => format!("in about {left}, going by {basis}"),
            (1, _) => format!("in about {left}, after 1 other job, going by {basis}"),
            (jobs, _) => format!("in about {left}, after {jobs} other jobs, going by {basis}"),
        }
    }
}

record! {
    /// Why one demand waits.
    #[derive(Serialize)]
    pub struct DemandExplanation from DemandExplanationParts {
        /// Its framework.
        pub framework: FrameworkId,
        /// That framework's name. It is empty if the master is of release 0.2.
        pub framework_name: String,
        /// Whether that framework is a job of `offerd run`.
        pub is_job: bool,
        /// The framework's name for it.
        pub demand: DemandId,
        /// Its role.
        pub role: RoleName,
        /// The resources of one task.
        pub shape: Resources,
        /// On which agents its tasks go.
        pub placement: Placement,
        /// Launches that it wants and has no offer for. `None` if it is open-ended.
        pub waiting: Option<u64>,
        /// What it is waiting for.
        pub wait: Wait,
        /// When that ends by itself, if it does.
        pub until: Option<Time>,
        /// The same in a sentence, for people.
        pub summary: String,
        /// Every agent, counted under one cause.
        pub agents: Vec<AgentCount>,
        /// What would help, for people.
        pub advice: Vec<String>,
        /// When its next task should start, where that can be told. The summary says so too.
        pub expected_start: Option<ExpectedStart>,
    }
}

impl DemandExplanation {
    /// Whose demand it is, as `Job train-7` or `Framework spark-etl`. One with no name goes by its id.
    pub fn owner(&self) -> String {
        let noun = if self.is_job { "Job" } else { "Framework" };
        match self.framework_name.trim() {
            "" => format!("{noun} {}", self.framework),
            name => format!("{noun} {name}"),
        }
    }
}

record! {
    /// A role that is waiting too, and is served first.
    #[derive(Serialize)]
    pub struct Rival from RivalParts {
        /// Its name.
        pub name: RoleName,
        /// Its share.
        pub share: f64,
        /// Its share divided by its effective weight. No decision uses it.
        pub rank: f64,
    }
}

record! {
    /// Where one role stands. The figures are of its own frameworks, without its children's.
    #[derive(Serialize)]
    pub struct RoleExplanation from RoleExplanationParts {
        /// Its name.
        pub name: RoleName,
        /// Its policy.
        #[serde(flatten)]
        pub policy: RolePolicy,
        /// The weight of its top-level role, times its part of that role's fair share. No decision uses it.
        pub effective_weight: f64,
        /// Its dominant share, from 0 to 1.
        pub share: f64,
        /// The resource that decides its share. `None` if it holds nothing that counts.
        pub deciding_resource: Option<Kind>,
        /// The fraction that it holds of each resource that counts.
        pub shares: BTreeMap<Kind, f64>,
        /// The share that it would have if resources could be divided at will, given all demand.
        pub fair_share: f64,
        /// Its share divided by its effective weight. No decision uses it.
        pub rank: f64,
        /// Its shortfall summed over time and fading, in seconds of the whole cluster. It is negative if the
        /// role has had more than its fair share.
        pub debt: f64,
        /// Its dominant share with its children's, averaged over time with `fair-half-life`, from 0 to 1. `None`
        /// while that setting is off.
        pub past_use: Option<f64>,
        /// What its tasks, offers and holds take of guarantees and reservations.
        pub guaranteed: Resources,
        /// The first few of the waiting roles that get free room before it.
        pub ahead: Vec<Rival>,
        /// How many such roles there are.
        pub roles_ahead: u64,
        /// Its tasks that are paused, and wait to have their cpus back.
        pub paused: u64,
    }
}

record! {
    /// Why a role or a framework has what it has.
    #[derive(Serialize)]
    pub struct Explanation from ExplanationParts {
        /// The role and those beneath it that are in use, or the framework's roles. The first few.
        pub roles: Vec<RoleExplanation>,
        /// The first few of the demands that wait.
        pub demands: Vec<DemandExplanation>,
        /// How many demands wait.
        pub waiting_demands: u64,
    }
}
