//! What tasks use, summed by agent, role and framework, and a short history of those sums.

use std::collections::{BTreeMap, VecDeque};

use offerd_allocator::{AgentKey, Holdings};
use offerd_model::agent::Measurements;
use offerd_model::usage_views::{Suggestion, UsageSampleParts, UsageView, UsageViewParts};
use offerd_model::{FrameworkId, RoleName, TaskId, Time, Usage, limits};
use offerd_resources::{Kind, Resources};

use crate::frameworks::{Framework, Presence};
use crate::views::page_of;
use crate::{Cluster, Page};

/// An entry has a history and reads some tasks, so a page has few.
const PAGE_ENTRIES: usize = 100;
const KINDS: [Kind; 2] = [Kind::CPUS, Kind::MEM];

/// Cpus and memory.
#[derive(Debug, Clone, Copy)]
struct Sample {
    at: Time,
    allocated: [u64; 2],
    used: [u64; 2],
}

impl Sample {
    /// `None` if there are no tasks to speak of.
    fn new(holdings: &Holdings, used: Usage, at: Time) -> Option<Self> {
        let allocated =
            KINDS.map(|kind| holdings.allocated.get(&kind) + holdings.borrowed.get(&kind));
        (allocated != [0; 2]).then_some(Self { at, allocated, used: [used.cpus, used.mem] })
    }
}

/// The moments at which a framework or a role had tasks, oldest first.
#[derive(Debug, Clone, Default)]
pub(crate) struct History(VecDeque<Sample>);

impl History {
    fn note(&mut self, sample: Option<Sample>, now: Time) {
        while self.0.pop_front_if(|oldest| is_outdated(oldest, now)).is_some() {}
        self.0.extend(sample);
    }
}

fn is_outdated(sample: &Sample, now: Time) -> bool {
    now - sample.at >= limits::USAGE_EVERY * limits::USAGE_SAMPLES as u32
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Histories {
    /// Samples are taken as reports come in, so that a cluster without any sets no timer.
    due_at: Time,
    /// Every role that has had a task lately.
    pub(crate) roles: BTreeMap<RoleName, History>,
}

impl Cluster {
    pub(crate) fn take_in_measurements(&mut self, key: AgentKey, sample: Measurements, now: Time) {
        self.allocator.set_lendable(key, &sample.lending.lendable);
        let agent = &mut self.agents[key.index()];
        (agent.host_used, agent.host_load, agent.lending) =
            (sample.host, sample.load, sample.lending);
        for (id, usage, consumed) in sample.tasks {
            if let Some(task) =
                self.tasks.get_mut(&id).filter(|task| task.agent == key && task.is_live())
            {
                task.consumed = task.consumed.at_least(consumed);
                task.meter.note_mem(task.used.mem, now);
                self.set_usage(id, usage);
            }
        }
        self.carry_out_decisions(now);
        if now >= self.histories.due_at {
            self.histories.due_at = now + limits::USAGE_EVERY;
            self.sample_usage(now);
        }
    }

    pub(crate) fn set_usage(&mut self, id: TaskId, new: Usage) {
        let task = self.task_mut(id);
        let old = std::mem::replace(&mut task.used, new);
        if old == new {
            return;
        }
        let (record, agent) = (task.record.clone(), task.agent);
        self.agents[agent.index()].used.replace_part(old, new);
        self.framework_mut(record.framework).used.replace_part(old, new);
        self.totals.used.replace_part(old, new);
        let by_role = self.totals.used_by_role.entry(record.role.clone()).or_default();
        by_role.replace_part(old, new);
        if *by_role == Usage::default() {
            self.totals.used_by_role.remove(&record.role);
        }
    }

    /// What the frameworks have left idle, oldest first.
    pub fn usage_by_framework(
        &self,
        after: Option<FrameworkId>,
        now: Time,
    ) -> Page<UsageView, FrameworkId> {
        page_of(PAGE_ENTRIES, &self.frameworks, after, |&id, framework| {
            let present = self.framework_sample(framework, now);
            let roles = self.allocator.framework_roles(framework.key).into_iter().cloned();
            let who = (Some(id), framework.name.clone(), roles.collect(), framework.live_tasks);
            let listed = framework.presence != Presence::Removed;
            self.usage_view(who, &framework.history, present, self.suggestions(framework, now), now)
                .filter(|_| listed)
        })
    }

    /// What the roles have left idle, by name.
    pub fn usage_by_role(&self, after: Option<RoleName>, now: Time) -> Page<UsageView, RoleName> {
        page_of(PAGE_ENTRIES, &self.histories.roles, after, |name, history| {
            let (_, tasks) = self.allocator.own_holdings(name);
            let who = (None, name.to_string(), vec![name.clone()], tasks);
            self.usage_view(who, history, self.role_sample(name, now), Vec::new(), now)
        })
    }

    fn sample_usage(&mut self, now: Time) {
        let samples: Vec<_> =
            self.frameworks.values().map(|each| self.framework_sample(each, now)).collect();
        for (framework, sample) in self.frameworks.values_mut().zip(samples) {
            framework.history.note(sample, now);
        }
        let mut roles = std::mem::take(&mut self.histories.roles);
        roles.retain(|name, history| {
            history.note(self.role_sample(name, now), now);
            !history.0.is_empty() || self.allocator.own_holdings(name).1 > 0
        });
        self.histories.roles = roles;
    }

    fn framework_sample(&self, framework: &Framework, now: Time) -> Option<Sample> {
        let holdings =
            (framework.live_tasks > 0).then(|| self.allocator.framework_holdings(framework.key))?;
        Sample::new(&holdings, framework.used, now)
    }

    fn role_sample(&self, name: &RoleName, now: Time) -> Option<Sample> {
        let used = self.totals.used_by_role.get(name).copied().unwrap_or_default();
        Sample::new(&self.allocator.own_holdings(name).0, used, now)
    }

    fn usage_view(
        &self,
        (framework, name, roles, tasks): (Option<FrameworkId>, String, Vec<RoleName>, u64),
        history: &History,
        present: Option<Sample>,
        suggestions: Vec<Suggestion>,
        now: Time,
    ) -> Option<UsageView> {
        let past = history.0.iter().filter(|sample| !is_outdated(sample, now));
        let samples: Vec<Sample> = past.copied().chain(present).collect();
        if samples.is_empty() && suggestions.is_empty() {
            return None;
        }
        let mean = |figure: fn(&Sample, usize) -> u64| {
            resources([0, 1].map(|kind| {
                let sum: u128 = samples.iter().map(|sample| u128::from(figure(sample, kind))).sum();
                (sum / samples.len().max(1) as u128) as u64
            }))
        };
        let idle = mean(|sample, kind| sample.allocated[kind].saturating_sub(sample.used[kind]));
        let capacity = self.allocator.capacity();
        let shares = idle
            .iter()
            .map(|(kind, idle)| idle as f64 / capacity.get(kind).max(idle).max(1) as f64);
        let shown = |&Sample { at, allocated, used }: &Sample| {
            UsageSampleParts { at, allocated: resources(allocated), used: resources(used) }.into()
        };
        let view = UsageViewParts {
            framework,
            name,
            roles,
            tasks,
            allocated: mean(|sample, kind| sample.allocated[kind]),
            used: mean(|sample, kind| sample.used[kind]),
            idle_share: shares.fold(0.0, f64::max),
            idle,
            suggestions,
            history: samples.iter().map(shown).collect(),
        };
        Some(view.into())
    }
}

fn resources(amounts: [u64; 2]) -> Resources {
    KINDS.into_iter().zip(amounts).collect()
}
