//! What must hold of the copies of the service, judged by what really runs on the machines.

use std::collections::{BTreeMap, BTreeSet};

use offerd_model::framework::{Call, Event};
use offerd_model::service::ServiceEndpoints;
use offerd_model::{LaunchId, TaskId, TaskRecord, TaskState, Term};
use offerd_services::Saved;

use crate::world::Verdict;

#[derive(Default)]
pub(crate) struct CopyChecker {
    /// When each copy was launched, and how many copies there could be then.
    launches: BTreeMap<LaunchId, ((Term, usize), usize)>,
    /// A master has lost sight of these. They may run on beside their replacements.
    out_of_sight: BTreeSet<LaunchId>,
    killed: BTreeSet<TaskId>,
}

impl CopyChecker {
    /// Call this whenever the service may have taken an offer.
    pub(crate) fn note_launches(&mut self, Saved { head, copies }: &Saved) {
        for (&launch, copy) in copies {
            let (when, most) = ((copy.term, self.launches.len()), head.copies + head.surge);
            self.launches.entry(launch).or_insert((when, most as usize));
        }
    }

    pub(crate) fn note_call(&mut self, call: &Call) {
        if let Call::Kill { task, .. } = call {
            self.killed.insert(*task);
        }
    }

    pub(crate) fn note_event(&mut self, event: &Event) {
        if let Event::Update(task) = event
            && matches!(task.status.state, TaskState::Unknown | TaskState::Lost)
        {
            self.out_of_sight.insert(task.launch);
        }
    }

    /// All the copies that run were already launched when the last of them was. So the bound of that moment holds.
    pub(crate) fn check_count<'a>(&self, running: impl Iterator<Item = &'a TaskRecord>) -> Verdict {
        let in_sight = running.filter(|task| !self.out_of_sight.contains(&task.launch));
        let copies = Vec::from_iter(in_sight.filter_map(|task| self.launches.get(&task.launch)));
        match copies.iter().max() {
            Some((_, most)) if copies.len() > *most => {
                Err(format!("{} copies run, and the update allows {most}", copies.len()))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_endpoints(&self, listed: &ServiceEndpoints) -> Verdict {
        match listed.endpoints.iter().find(|endpoint| self.killed.contains(&endpoint.task)) {
            Some(endpoint) => Err(format!("{} was killed, and is an endpoint", endpoint.task)),
            None => Ok(()),
        }
    }
}
