//! The table of tasks. It keeps the indexes and totals by agent, framework and role, so that no listing has to
//! read every task.

mod audit;
mod measurements;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Bound, Index};

use offerd_allocator::{AgentKey, GrantKey};
use offerd_model::{FrameworkId, RoleName, TaskId, TaskState, Term, Time, Usage, limits};
use rustc_hash::FxHashMap;

use super::Task;
use super::commands::Commands;
use crate::error::Error;
use crate::page::entries_after;
use crate::ports::TakenPorts;

#[derive(Debug, Clone)]
pub(crate) struct Tasks {
    term: Term,
    all: BTreeMap<TaskId, Task>,
    by_grant: FxHashMap<GrantKey, TaskId>,
    /// Indexed by [`AgentKey::index`]. It grows when an agent gets its first task.
    by_agent: Vec<OnAgent>,
    by_framework: FxHashMap<FrameworkId, Group>,
    /// Stands in for an agent or a framework that has no entry.
    none: OnAgent,
    /// The tasks whose ends have been acknowledged, oldest first. They stay in `all` for listings.
    acknowledged: VecDeque<TaskId>,
    acknowledged_by_framework: BTreeSet<(FrameworkId, TaskId)>,
    /// Whether any of those has been dropped.
    has_forgotten: bool,
    commands: Commands,
    /// Gangs of earlier terms that have lost a task. An agent that has yet to register may have another of its tasks.
    broken_gangs: BTreeSet<TaskId>,
    live: u64,
    revocations: u64,
    used: Usage,
    used_by_role: FxHashMap<RoleName, Usage>,
}

#[derive(Debug, Clone, Default)]
struct OnAgent {
    group: Group,
    ports: TakenPorts,
    /// When its last measurements came.
    measured_at: Option<Time>,
}

/// The tasks of one agent or one framework, until their ends are acknowledged.
#[derive(Debug, Clone, Default)]
pub(crate) struct Group {
    ids: BTreeSet<TaskId>,
    live: u64,
    used: Usage,
}

impl Group {
    /// Oldest first.
    pub(crate) fn ids(&self) -> impl Iterator<Item = TaskId> {
        self.ids.iter().copied()
    }

    pub(crate) fn contains(&self, id: TaskId) -> bool {
        self.ids.contains(&id)
    }

    pub(crate) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// How many of them have not ended.
    pub(crate) fn live(&self) -> u64 {
        self.live
    }

    pub(crate) fn used(&self) -> Usage {
        self.used
    }
}

impl Index<TaskId> for Tasks {
    type Output = Task;

    fn index(&self, id: TaskId) -> &Task {
        &self.all[&id]
    }
}

/// Lookups.
impl Tasks {
    pub(crate) fn new(term: Term) -> Self {
        Self {
            term,
            all: BTreeMap::new(),
            by_grant: FxHashMap::default(),
            by_agent: Vec::new(),
            by_framework: FxHashMap::default(),
            none: OnAgent::default(),
            acknowledged: VecDeque::new(),
            acknowledged_by_framework: BTreeSet::new(),
            has_forgotten: false,
            commands: Commands::default(),
            broken_gangs: BTreeSet::new(),
            live: 0,
            revocations: 0,
            used: Usage::default(),
            used_by_role: FxHashMap::default(),
        }
    }

    pub(crate) fn get(&self, id: TaskId) -> Option<&Task> {
        self.all.get(&id)
    }

    /// As [`Self::get`], for an id that an operator gave.
    pub(crate) fn find(&self, id: TaskId) -> Result<&Task, Error> {
        self.get(id).ok_or_else(|| Error::no_such("task", id))
    }

    /// A task that has not ended, if it is on this agent. An agent is believed only about its own tasks.
    pub(crate) fn live_on(&self, agent: AgentKey, id: TaskId) -> Option<&Task> {
        self.get(id).filter(|task| task.agent == agent && task.is_live())
    }

    pub(crate) fn id_of(&self, grant: GrantKey) -> Option<TaskId> {
        self.by_grant.get(&grant).copied()
    }

    /// The tasks that follow `after`, or all of them, oldest first.
    pub(crate) fn list(&self, after: Option<TaskId>) -> impl Iterator<Item = (&TaskId, &Task)> {
        entries_after(&self.all, after)
    }

    /// The tasks that are older than `before`, newest first. With a group, only its tasks.
    pub(crate) fn newest_first<'a>(
        &'a self,
        group: Option<&'a Group>,
        before: Option<TaskId>,
    ) -> Box<dyn Iterator<Item = &'a Task> + 'a> {
        let older = (Bound::Unbounded, before.map_or(Bound::Unbounded, Bound::Excluded));
        match group {
            Some(group) => Box::new(group.ids.range(older).rev().map(|&id| &self[id])),
            None => Box::new(self.all.range(older).rev().map(|(_, task)| task)),
        }
    }

    /// As [`Self::newest_first`], for the newest `most` of some frameworks, with those that have ended.
    pub(crate) fn newest_of(
        &self,
        frameworks: &[FrameworkId],
        before: Option<TaskId>,
        most: usize,
    ) -> impl Iterator<Item = &Task> + use<'_> {
        let (first, end) =
            (TaskId::new(Term(0), 0), before.unwrap_or(TaskId::new(Term(u64::MAX), u64::MAX)));
        let mut ids = Vec::new();
        for &framework in frameworks {
            let ended = self.acknowledged_by_framework.range((framework, first)..(framework, end));
            ids.extend(ended.rev().take(most).map(|&(_, id)| id));
            ids.extend(self.of_framework(framework).ids.range(..end).rev().take(most));
        }
        ids.sort_unstable();
        ids.into_iter().rev().take(most).map(|id| &self[id])
    }

    pub(crate) fn on_agent(&self, agent: AgentKey) -> &Group {
        &self.by_agent.get(agent.index()).unwrap_or(&self.none).group
    }

    /// The ports of an agent's tasks that have not ended.
    pub(crate) fn ports_on(&self, agent: AgentKey) -> &TakenPorts {
        &self.by_agent.get(agent.index()).unwrap_or(&self.none).ports
    }

    pub(crate) fn of_framework(&self, framework: FrameworkId) -> &Group {
        self.by_framework.get(&framework).unwrap_or(&self.none.group)
    }

    /// The tasks of a group, oldest first.
    pub(crate) fn each<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Task> {
        group.ids().map(|id| &self[id])
    }

    /// How many tasks have not ended.
    pub(crate) fn live(&self) -> u64 {
        self.live
    }

    /// Whether it has dropped any ended task, to keep within its limits.
    pub(crate) fn has_forgotten(&self) -> bool {
        self.has_forgotten
    }

    /// How many tasks have been revoked in this term.
    pub(crate) fn revocations(&self) -> u64 {
        self.revocations
    }

    pub(crate) fn used(&self) -> Usage {
        self.used
    }

    /// What the tasks of exactly this role use, without those of its children.
    pub(crate) fn used_by(&self, role: &RoleName) -> Usage {
        self.used_by_role.get(role).copied().unwrap_or_default()
    }

    pub(super) fn is_of_earlier_term(&self, id: TaskId) -> bool {
        id.term() < self.term
    }

    pub(super) fn is_gang_broken(&self, gang: TaskId) -> bool {
        self.broken_gangs.contains(&gang)
    }
}

/// Changes that nobody has to be told of.
impl Tasks {
    /// Notes that an agent has sent a status of a task. Returns whether that is the first to tell how a launch of
    /// this term went, or `None` if the agent has no such live task.
    pub(crate) fn note_reported(
        &mut self,
        agent: AgentKey,
        id: TaskId,
        state: TaskState,
    ) -> Option<bool> {
        let task = self.all.get_mut(&id).filter(|task| task.agent == agent && task.is_live())?;
        let is_first = state != TaskState::Starting && !std::mem::replace(&mut task.has_run, true);
        Some(is_first && id.term() == self.term)
    }

    /// Gives a task its grant in the allocator.
    pub(crate) fn book(&mut self, id: TaskId, grant: GrantKey) {
        self.get_mut(id).grant = Some(grant);
        self.by_grant.insert(grant, id);
    }

    /// Takes a task that has ended out of its agent's and its framework's group. Only the latest
    /// [`limits::ENDED_TASKS`] of these are kept, and fewer if their commands are long and differ.
    pub(crate) fn acknowledge(&mut self, id: TaskId) {
        let (agent, framework) = (self[id].agent, self[id].record.framework);
        self.by_agent[agent.index()].group.ids.remove(&id);
        if let Some(group) = self.by_framework.get_mut(&framework) {
            group.ids.remove(&id);
            if group.is_empty() {
                self.by_framework.remove(&framework);
            }
        }
        self.acknowledged.push_back(id);
        self.acknowledged_by_framework.insert((framework, id));
        self.commands.note_ended(self.all[&id].long_command.as_ref());
        while (self.acknowledged.len() > limits::ENDED_TASKS || self.commands.is_over_limit())
            && let Some(oldest) = self.acknowledged.pop_front()
        {
            self.has_forgotten = true;
            self.acknowledged_by_framework.remove(&(self[oldest].record.framework, oldest));
            self.commands.release(self.all.remove(&oldest).and_then(|task| task.long_command));
        }
    }
}

/// Changes that only a [`Lifecycle`](super::Lifecycle) makes.
impl Tasks {
    pub(super) fn get_mut(&mut self, id: TaskId) -> &mut Task {
        self.all.get_mut(&id).expect("a task outlives all that names it")
    }

    pub(super) fn insert(&mut self, mut task: Task) {
        task.long_command = self.commands.take_from(&mut task.record);
        let (id, index) = (task.record.id, task.agent.index());
        if self.by_agent.len() <= index {
            self.by_agent.resize_with(index + 1, OnAgent::default);
        }
        let OnAgent { group, ports, .. } = &mut self.by_agent[index];
        ports.take(task.record.ports.iter().copied());
        for group in [group, self.by_framework.entry(task.record.framework).or_default()] {
            group.ids.insert(id);
            group.live += 1;
        }
        self.live += 1;
        self.all.insert(id, task);
    }

    /// Takes a task out of the totals of usage, and returns the grant that it had.
    pub(super) fn unbook(&mut self, id: TaskId) -> Option<GrantKey> {
        self.set_usage(id, Usage::default());
        let grant = self.get_mut(id).grant.take()?;
        self.by_grant.remove(&grant);
        Some(grant)
    }

    /// Takes a task that has just ended out of the counts of live tasks, and frees its ports.
    pub(super) fn count_end(&mut self, id: TaskId) {
        let Task { record, agent, .. } = &self.all[&id];
        let OnAgent { group, ports, .. } = &mut self.by_agent[agent.index()];
        ports.release(record.ports.iter().copied());
        group.live -= 1;
        self.by_framework.entry(record.framework).or_default().live -= 1;
        self.live -= 1;
    }

    pub(super) fn count_revocation(&mut self) {
        self.revocations += 1;
    }

    /// Notes that a task's gang is broken, and returns those of its other tasks that are not stopping yet.
    ///
    /// A gang is named by the id of its first task, and its tasks have consecutive ids. An agent could report a task
    /// that claims to be in another framework's gang, so only tasks of the same framework are returned.
    pub(super) fn break_gang(&mut self, id: TaskId) -> Vec<TaskId> {
        let record = &self.all[&id].record;
        let Some(gang) = record.gang else { return Vec::new() };
        if self.is_of_earlier_term(gang) {
            self.broken_gangs.insert(gang);
        }
        let members = self.all.range(gang..).take_while(|(_, task)| task.record.gang == Some(gang));
        let rest = members.filter(|&(&other, task)| {
            other != id
                && task.record.framework == record.framework
                && task.status.state != TaskState::Stopping
        });
        rest.map(|(&other, _)| other).collect()
    }

    fn set_usage(&mut self, id: TaskId, new: Usage) {
        let task = self.all.get_mut(&id).expect("a task outlives all that names it");
        let old = std::mem::replace(&mut task.used, new);
        if old == new {
            return;
        }
        self.by_agent[task.agent.index()].group.used.replace_part(old, new);
        self.by_framework.entry(task.record.framework).or_default().used.replace_part(old, new);
        self.used.replace_part(old, new);
        let by_role = self.used_by_role.entry(task.record.role.clone()).or_default();
        by_role.replace_part(old, new);
        if *by_role == Usage::default() {
            self.used_by_role.remove(&task.record.role);
        }
    }
}
