//! Sums the history's entries up by role, person or job, for `offerd usage`.

use std::collections::BTreeMap;
use std::ops::Range;

use offerd_model::credential::Reach;
use offerd_model::explanation::Wait;
use offerd_model::history::{
    Account, AccountParts, Entry, Grouping, Happening, Hours, Setbacks, SetbacksParts, Waited,
    WaitedParts,
};
use offerd_model::{FrameworkId, JobId, Reason, RoleName, Status, TaskRecord, TaskState, Time};

use super::SeenTasks;

#[derive(Debug)]
pub(crate) struct Accounts {
    span: Range<Time>,
    grouping: Grouping,
    reach: Reach,
    seen: SeenTasks,
    groups: BTreeMap<Group, Sums>,
    /// A wait does not say whose it was. So by person or job it is kept under its framework, whose tasks do say.
    waits: BTreeMap<FrameworkId, Waits>,
    group_of: BTreeMap<FrameworkId, Group>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Role(RoleName),
    Person(Option<String>),
    Job(JobId),
    Framework(FrameworkId),
}

#[derive(Debug, Default)]
struct Sums {
    /// The role, person and name of the first task.
    first: Option<(RoleName, Option<String>, String)>,
    tasks: u64,
    allocated: Hours,
    used: Hours,
    successes: u64,
    seconds: f64,
    longest_seconds: f64,
    paused_seconds: f64,
    output_lost: u64,
    waits: Waits,
    setbacks: BTreeMap<Reason, Setbacks>,
}

#[derive(Debug, Default)]
struct Waits(BTreeMap<Wait, Waited>);

/// One attempt, and the part of it that counts.
struct Attempt<'a> {
    record: &'a TaskRecord,
    status: &'a Status,
    allocated: Hours,
    used: Hours,
    seconds: f64,
    paused_seconds: f64,
    part: f64,
}

impl Accounts {
    /// Only the roles that `reach` covers count.
    pub(crate) fn new(span: Range<Time>, grouping: Grouping, reach: Reach) -> Self {
        let (seen, groups, waits, group_of) = Default::default();
        Self { span, grouping, reach, seen, groups, waits, group_of }
    }

    /// An entry that reaches outside the span counts in proportion: a task that ran for two hours, one of
    /// them within it, adds half of what it held.
    pub(crate) fn add(&mut self, Entry { from, until, event }: Entry) {
        if from >= self.span.end {
            return;
        }
        let seconds = (until - from).as_secs_f64();
        let within = (until.min(self.span.end) - from.max(self.span.start)).as_secs_f64();
        match event {
            Happening::Task { record, .. }
                if !self.reach.covers(&record.role) || !self.seen.insert(record.id) => {}
            Happening::Task { record, status, allocated, used, .. } => {
                let (part, paused_seconds) = (
                    if seconds > 0.0 { within / seconds } else { 1.0 },
                    record.pauses.total(until).as_secs_f64(),
                );
                let attempt = Attempt {
                    record: &record,
                    status: &status,
                    allocated,
                    used,
                    seconds,
                    paused_seconds,
                    part,
                };
                let own = self
                    .owner_of(&record)
                    .inspect(|own| _ = self.group_of.insert(record.framework, own.clone()));
                for group in self.roles_of(&record.role).into_iter().chain(own) {
                    self.groups.entry(group).or_default().add(&attempt);
                }
            }
            Happening::Wait { role, .. } if !self.reach.covers(&role) => {}
            Happening::Wait { framework, role, why } => {
                let (wait, summary) =
                    why.unwrap_or_else(|| (Wait::Other, "its framework did not ask why".into()));
                let (waited, roles) =
                    (WaitedParts { wait, seconds: within, summary }.into(), self.roles_of(&role));
                if roles.is_empty() {
                    self.waits.entry(framework).or_default().add(&waited);
                }
                for group in roles {
                    self.groups.entry(group).or_default().waits.add(&waited);
                }
            }
        }
    }

    /// The accounts of roles that something of `role` counts in.
    fn roles_of(&self, role: &RoleName) -> Vec<Group> {
        match self.grouping {
            Grouping::OwnRole => vec![Group::Role(role.clone())],
            Grouping::Role => {
                role.lineage().filter(|role| self.reach.covers(role)).map(Group::Role).collect()
            }
            _ => Vec::new(),
        }
    }

    fn owner_of(&self, task: &TaskRecord) -> Option<Group> {
        match self.grouping {
            Grouping::Person => Some(Group::Person(task.submitted_by.clone())),
            Grouping::Job => Some(task.job.map_or(Group::Framework(task.framework), Group::Job)),
            _ => None,
        }
    }

    pub(crate) fn finish(mut self) -> impl Iterator<Item = Account> {
        for (framework, Waits(waits)) in self.waits {
            if let Some(sums) =
                self.group_of.get(&framework).and_then(|group| self.groups.get_mut(group))
            {
                for waited in waits.values() {
                    sums.waits.add(waited);
                }
            }
        }
        self.groups.into_iter().map(|(group, sums)| sums.into_account(group))
    }
}

impl Waits {
    fn add(&mut self, waited: &Waited) {
        let earlier = self.0.get(&waited.wait).map_or(0.0, |earlier| earlier.seconds);
        self.0.entry(waited.wait).insert_entry(waited.clone()).get_mut().seconds += earlier;
    }
}

impl Sums {
    fn add(&mut self, attempt: &Attempt<'_>) {
        let &Attempt { record, status, allocated, used, seconds, paused_seconds, part } = attempt;
        self.first.get_or_insert_with(|| {
            (record.role.clone(), record.submitted_by.clone(), record.name.clone())
        });
        self.tasks += 1;
        self.allocated.add(allocated, part);
        self.used.add(used, part);
        self.output_lost = self.output_lost.saturating_add(status.output_lost);
        self.paused_seconds += paused_seconds * part;
        if status.state == TaskState::Finished {
            self.successes += 1;
            let ran = (seconds - paused_seconds).max(0.0);
            self.seconds += ran;
            self.longest_seconds = self.longest_seconds.max(ran);
        } else if let Some(reason) = status.reason.filter(|_| status.state.is_terminal()) {
            let new = || {
                SetbacksParts { reason, tasks: 0, cpu_hours: 0.0, summary: String::new() }.into()
            };
            let setbacks = self.setbacks.entry(reason).or_insert_with(new);
            setbacks.tasks += 1;
            setbacks.summary = status.to_string();
            setbacks.cpu_hours += allocated.cpu_hours * part;
        }
    }

    fn into_account(self, group: Group) -> Account {
        let (role, person, task_name) = self.first.unwrap_or_default();
        let (name, person, job) = match group {
            Group::Role(role) => (role, None, None),
            Group::Person(person) => (role, person, None),
            Group::Job(id) => (role, person, Some(id.to_string())),
            Group::Framework(id) => (role, person, Some(id.to_string())),
        };
        let mut waits = Vec::from_iter(self.waits.0.into_values());
        let mut setbacks = Vec::from_iter(self.setbacks.into_values());
        waits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        setbacks.sort_by_key(|each| std::cmp::Reverse(each.tasks));
        let account = AccountParts {
            name,
            person,
            job_name: job.is_some().then_some(task_name),
            job,
            tasks: self.tasks,
            allocated: self.allocated,
            used: self.used,
            mean_seconds: self.seconds / self.successes.max(1) as f64,
            longest_seconds: self.longest_seconds,
            waits,
            setbacks,
            paused_seconds: self.paused_seconds,
            output_lost: self.output_lost,
        };
        account.into()
    }
}
