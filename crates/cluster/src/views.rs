//! What operators see. A listing comes in pages, so that a long one cannot stall allocation.

use std::collections::BTreeMap;
use std::ops::Bound;

use offerd_allocator::AgentKey;
use offerd_model::views::{
    AgentState, AgentView, AgentViewParts, ClusterView, ClusterViewParts, DemandViewParts,
    FrameworkView, FrameworkViewParts, RoleView, RoleViewParts, SettingView, SettingViewParts,
    TaskFilter, TaskView, TaskViewParts,
};
use offerd_model::{
    AgentName, FrameworkId, Offer, OfferId, RoleName, SettingKey, Settings, TaskId, Usage,
};

use crate::frameworks::{Framework, Presence};
use crate::tasks::Task;
use crate::{Cluster, Error};

/// The entries that one page looks at, whether or not they match.
const PAGE_ENTRIES: usize = 1000;

/// Part of a listing.
#[derive(Debug, Clone, PartialEq)]
pub struct Page<T, Key> {
    /// The items, in order of key. There may be none even though more follow.
    pub items: Vec<T>,
    /// What to pass as `after` for the next page. `None` after the last.
    pub next: Option<Key>,
}

fn page<K: Ord + Clone, V, T>(
    map: &BTreeMap<K, V>,
    after: Option<K>,
    view: impl Fn(&K, &V) -> Option<T>,
) -> Page<T, K> {
    page_of(PAGE_ENTRIES, map, after, view)
}

pub(crate) fn page_of<K: Ord + Clone, V, T>(
    most: usize,
    map: &BTreeMap<K, V>,
    after: Option<K>,
    view: impl Fn(&K, &V) -> Option<T>,
) -> Page<T, K> {
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    let entries: Vec<_> = map.range((start, Bound::Unbounded)).take(most).collect();
    let next = entries.get(most - 1).map(|&(key, _)| key.clone());
    Page { items: entries.into_iter().filter_map(|(key, value)| view(key, value)).collect(), next }
}

impl Cluster {
    /// The cluster as a whole, as seen from the master at `leader`.
    pub fn status(&self, leader: &str) -> ClusterView {
        let holdings = self.allocator.holdings();
        let listed =
            self.frameworks.values().filter(|framework| framework.presence != Presence::Removed);
        let unreachable_agents = self.totals.unreachable_agents + self.recovery.awaited;
        ClusterViewParts {
            leader: leader.into(),
            version: offerd_model::VERSION.into(),
            standbys: Vec::new(),
            suspended: self.suspended.clone(),
            term: self.term,
            started_at: self.started_at,
            agents: self.agent_keys.len() as u64 - unreachable_agents,
            unreachable_agents,
            awaited_agents: self.recovery.awaited,
            frameworks: listed.count() as u64,
            tasks: self.totals.live_tasks,
            revocations: self.totals.revocations,
            capacity: self.allocator.capacity(),
            lendable: self.allocator.lendable(),
            allocated: holdings.allocated,
            borrowed: holdings.borrowed,
            offered: holdings.offered,
            used: self.totals.used,
        }
        .into()
    }

    /// One role, if it has a policy, a demand or a task.
    pub fn role(&self, name: &RoleName) -> Option<RoleView> {
        let standing = self.allocator.role(name)?;
        let mut used = Usage::default();
        let family =
            self.allocator.family_names(name).filter_map(|role| self.totals.used_by_role.get(role));
        family.for_each(|&part| used.replace_part(Usage::default(), part));
        let view = RoleViewParts {
            name: name.clone(),
            policy: standing.policy,
            configured: self.policy.roles.contains_key(name),
            share: standing.share,
            allocated: standing.holdings.allocated,
            borrowed: standing.holdings.borrowed,
            offered: standing.holdings.offered,
            used,
            tasks: standing.tasks,
            waiting: standing.waiting,
            revocations: standing.revocations,
        };
        Some(view.into())
    }

    /// The roles, by name.
    pub fn roles(&self, after: Option<RoleName>) -> Page<RoleView, RoleName> {
        let names: Vec<_> = self.allocator.role_names(after.as_ref()).take(PAGE_ENTRIES).collect();
        let next = names.get(PAGE_ENTRIES - 1).map(|&name| name.clone());
        Page { items: names.into_iter().filter_map(|name| self.role(name)).collect(), next }
    }

    /// One agent.
    pub fn agent(&self, name: &AgentName) -> Result<AgentView, Error> {
        self.agent_key(name).map(|key| self.agent_view(key, self.allocator.stranded()(key)))
    }

    /// The agents, by name.
    pub fn agents(&self, after: Option<AgentName>) -> Page<AgentView, AgentName> {
        let stranded = self.allocator.stranded();
        page(&self.agent_keys, after, |_, &key| Some(self.agent_view(key, stranded(key))))
    }

    /// The frameworks, oldest first.
    pub fn frameworks(&self, after: Option<FrameworkId>) -> Page<FrameworkView, FrameworkId> {
        page(&self.frameworks, after, |&id, framework| self.framework_view(id, framework))
    }

    /// The open offers, oldest first.
    pub fn offers(&self, after: Option<OfferId>) -> Page<Offer, OfferId> {
        page(&self.offers, after, |&id, offer| Some(self.describe_offer(id, offer)))
    }

    /// One task, if it is under way or has lately ended.
    pub fn task(&self, id: TaskId) -> Result<TaskView, Error> {
        self.tasks.get(&id).map(task_view).ok_or_else(|| Error::no_such("task", id))
    }

    /// The tasks that `filter` chooses, oldest first.
    pub fn tasks(&self, filter: &TaskFilter, after: Option<TaskId>) -> Page<TaskView, TaskId> {
        page(&self.tasks, after, |_, task| {
            let chosen = (filter.include_ended || task.is_live()) && filter.chooses(&task.record);
            chosen.then(|| task_view(task))
        })
    }

    /// Whether a framework is connected, or within its failover timeout.
    pub fn has_framework(&self, id: FrameworkId) -> bool {
        self.frameworks.get(&id).is_some_and(|framework| framework.presence != Presence::Removed)
    }

    /// The tasks of a framework that have not ended, even after its teardown.
    pub fn live_tasks_of(&self, id: FrameworkId) -> u64 {
        self.frameworks.get(&id).map_or(0, |framework| framework.live_tasks)
    }

    /// All the settings.
    pub fn settings(&self) -> &Settings {
        &self.policy.settings
    }

    /// One setting.
    pub fn setting(&self, key: SettingKey) -> SettingView {
        SettingViewParts {
            key: key.as_str().into(),
            value: self.policy.settings.get(key),
            default: Settings::default().get(key),
            description: key.description().into(),
        }
        .into()
    }

    fn agent_view(&self, key: AgentKey, stranded: offerd_resources::Resources) -> AgentView {
        let (agent, holdings) = (&self.agents[key.index()], self.allocator.agent_holdings(key));
        let drain = self.policy.drains.get(&agent.spec.name);
        AgentViewParts {
            name: agent.spec.name.clone(),
            state: match drain {
                _ if agent.check_at.is_none() || agent.is_awaited() => AgentState::Unreachable,
                Some(_) => AgentState::Draining,
                None if agent.health.set_aside.is_some() => AgentState::SetAside,
                None => AgentState::Active,
            },
            awaited: agent.is_awaited(),
            fault: agent.health.set_aside.as_ref().map(|(fault, _)| fault.clone()),
            retry_at: agent.health.set_aside.as_ref().map(|&(_, until)| until),
            draining: drain.is_some(),
            drain_deadline: drain.and_then(|drain| drain.deadline),
            keeper_version: agent.spec.keeper_version.clone(),
            connected: agent.link.is_some(),
            host: agent.spec.host.clone(),
            version: agent.spec.version.clone(),
            attributes: agent.spec.attributes.clone(),
            cpu_speed: agent.spec.cpu_speed,
            capacity: agent.spec.capacity.clone(),
            ports: agent.spec.ports.clone(),
            reservations: self.reservations.get(&agent.spec.name).cloned().unwrap_or_default(),
            allocated: holdings.allocated,
            borrowed: holdings.borrowed,
            offered: holdings.offered,
            used: agent.used,
            host_used: agent.host_used,
            stranded,
            host_load: agent.host_load,
            lending: agent.lending.clone(),
            isolation: agent.spec.isolation,
            isolation_reason: agent.spec.isolation_reason.clone(),
            tasks: agent.live_tasks,
            last_heard: agent.last_heard,
        }
        .into()
    }

    fn framework_view(&self, id: FrameworkId, framework: &Framework) -> Option<FrameworkView> {
        let removed_at = match framework.presence {
            Presence::Connected(_) => None,
            Presence::Away(until) => Some(until),
            Presence::Removed => return None,
        };
        let holdings = self.allocator.framework_holdings(framework.key);
        let roles = self.allocator.framework_roles(framework.key).into_iter().cloned().collect();
        let demands = framework.demands.iter().map(|(id, demand)| DemandViewParts {
            id: id.clone(),
            role: demand.role.clone(),
            shape: demand.shape.clone(),
            placement: demand.placement.clone(),
            waiting: self.allocator.unmet(demand.key),
        });
        let view = FrameworkViewParts {
            id,
            name: framework.name.clone(),
            connected: removed_at.is_none(),
            version: framework.version.clone(),
            removed_at,
            roles,
            demands: demands.map(Into::into).collect(),
            allocated: holdings.allocated,
            borrowed: holdings.borrowed,
            offered: holdings.offered,
            used: framework.used,
            tasks: framework.live_tasks,
        };
        Some(view.into())
    }
}

fn task_view(task: &Task) -> TaskView {
    let mut status = task.status.clone();
    status.consumed = task.has_run.then_some(task.consumed);
    TaskViewParts { record: task.record.clone(), status, used: task.used }.into()
}
