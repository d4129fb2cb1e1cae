//! Keeps the samples of the cluster, and of every framework and role.

use std::collections::{BTreeMap, VecDeque};

use offerd_allocator::Allocator;
use offerd_model::usage_views::{ClusterSample, ClusterSampleParts, UsageView};
use offerd_model::{FrameworkId, RoleName, Time, limits};
use rustc_hash::FxHashMap;

use super::samples::{Sample, Samples, Subject, view};
use super::suggestions::Footprints;
use crate::frameworks::{Framework, Frameworks};
use crate::page::{Page, entries_after};
use crate::tasks::{Task, Tasks};

/// Each entry has a history and reads some tasks, so these pages are shorter than most.
const PAGE_ENTRIES: usize = 100;

#[derive(Debug, Clone, Default)]
pub(crate) struct UsageTracker {
    /// Samples are taken when a report arrives after this time. So a cluster with no agents needs no timer.
    due_at: Time,
    totals: VecDeque<ClusterSample>,
    frameworks: FxHashMap<FrameworkId, OfFramework>,
    /// Every role that has had a task lately.
    roles: BTreeMap<RoleName, Samples>,
}

#[derive(Debug, Clone, Default)]
struct OfFramework {
    samples: Samples,
    footprints: Footprints,
}

impl UsageTracker {
    pub(crate) fn note_task_added(&mut self, role: &RoleName) {
        if !self.roles.contains_key(role) {
            self.roles.insert(role.clone(), Samples::default());
        }
    }

    pub(crate) fn note_task_ended(&mut self, task: &Task, now: Time) {
        self.frameworks.entry(task.record().framework).or_default().footprints.note(task, now);
    }

    pub(crate) fn forget_framework(&mut self, id: FrameworkId) {
        self.frameworks.remove(&id);
    }

    pub(crate) fn sample_if_due(
        &mut self,
        frameworks: &Frameworks,
        tasks: &Tasks,
        allocator: &Allocator,
        now: Time,
    ) {
        if now < self.due_at {
            return;
        }
        self.due_at = now + limits::USAGE_EVERY;
        if self.totals.len() == limits::CLUSTER_SAMPLES {
            self.totals.pop_front();
        }
        let (capacity, allocated) = (allocator.capacity(), allocator.holdings().allocated);
        self.totals.push_back(
            ClusterSampleParts { at: now, capacity, allocated, used: tasks.used().into() }.into(),
        );
        for (&id, framework) in frameworks.list(None) {
            let sample = sample_framework(id, framework, tasks, allocator, now);
            self.frameworks.entry(id).or_default().samples.note(sample, now);
        }
        self.roles.retain(|name, samples| {
            samples.note(sample_role(name, tasks, allocator, now), now);
            !samples.is_empty() || allocator.own_holdings(name).1 > 0
        });
    }

    pub(crate) fn totals(&self) -> Vec<ClusterSample> {
        self.totals.iter().cloned().collect()
    }

    pub(crate) fn by_framework(
        &self,
        after: Option<FrameworkId>,
        frameworks: &Frameworks,
        tasks: &Tasks,
        allocator: &Allocator,
        now: Time,
    ) -> Page<UsageView, FrameworkId> {
        let (capacity, unsampled) = (allocator.capacity(), OfFramework::default());
        Page::of(PAGE_ENTRIES, frameworks.list(after), |&id, framework| {
            if framework.is_removed() {
                return None;
            }
            let OfFramework { samples, footprints } =
                self.frameworks.get(&id).unwrap_or(&unsampled);
            let own = tasks.of_framework(id);
            let roles = allocator.framework_roles(framework.key()).into_iter().cloned().collect();
            let subject = Subject {
                framework: Some(id),
                name: framework.name().into(),
                roles,
                tasks: own.live(),
            };
            let present = sample_framework(id, framework, tasks, allocator, now);
            view(
                subject,
                samples,
                present,
                footprints.suggestions(tasks.each(own), now),
                &capacity,
                now,
            )
        })
    }

    pub(crate) fn by_role(
        &self,
        after: Option<RoleName>,
        tasks: &Tasks,
        allocator: &Allocator,
        now: Time,
    ) -> Page<UsageView, RoleName> {
        let capacity = allocator.capacity();
        Page::of(PAGE_ENTRIES, entries_after(&self.roles, after), |name, samples| {
            let (_, live) = allocator.own_holdings(name);
            let subject = Subject {
                framework: None,
                name: name.to_string(),
                roles: vec![name.clone()],
                tasks: live,
            };
            view(
                subject,
                samples,
                sample_role(name, tasks, allocator, now),
                Vec::new(),
                &capacity,
                now,
            )
        })
    }
}

fn sample_framework(
    id: FrameworkId,
    framework: &Framework,
    tasks: &Tasks,
    allocator: &Allocator,
    now: Time,
) -> Option<Sample> {
    let own = tasks.of_framework(id);
    if own.live() == 0 {
        return None;
    }
    Sample::new(&allocator.framework_holdings(framework.key()), own.used(), now)
}

fn sample_role(name: &RoleName, tasks: &Tasks, allocator: &Allocator, now: Time) -> Option<Sample> {
    Sample::new(&allocator.own_holdings(name).0, tasks.used_by(name), now)
}
