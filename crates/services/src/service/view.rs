//! A service as people and proxies see it.

use std::collections::BTreeSet;

use offerd_model::service::{
    ServiceEndpoints, ServiceEndpointsParts, ServiceState, ServiceView, ServiceViewParts,
    VersionState, VersionViewParts,
};

use super::Service;
use crate::copy::ServiceCopy;
use crate::difference;
use crate::plan::count;
use crate::versions::Version;

impl Service {
    /// If the master loses sight of every agent, the copies are most likely still serving. So those that are unreachable
    /// stay listed for as long as there is no other.
    pub fn endpoints(&self) -> ServiceEndpoints {
        let has_healthy = self.copies.values().any(ServiceCopy::is_healthy);
        let listed = self.copies.values().filter(|copy| copy.is_healthy() || !has_healthy);
        let mut endpoints = Vec::from_iter(listed.filter_map(ServiceCopy::endpoint));
        endpoints.sort_by_key(|endpoint| endpoint.task);
        let (name, role) = (self.spec().name.clone(), self.spec().role.clone().unwrap_or_default());
        ServiceEndpointsParts { name, role, endpoints }.into()
    }

    pub fn view(&self) -> ServiceView {
        let (head, spec, wanted) = (&self.head, self.spec(), self.head.versions.wanted());
        let mut tasks = Vec::from_iter(self.copies.values().map(ServiceCopy::view));
        tasks.sort_by_key(|copy| (copy.version, copy.index, copy.id));
        let version = |(version, own): (u32, &Version)| {
            let before = head.versions.get(version - 1);
            let view = VersionViewParts {
                version,
                state: own.state,
                message: own.message.clone(),
                image: own.image().cloned(),
                command: own.spec.task.command.clone(),
                files: own.spec.task.files.clone(),
                changed: before
                    .map(|old| difference::of_copies(&old.spec, &own.spec))
                    .unwrap_or_default(),
                applied_by: own.applied_by.clone(),
                applied_at: own.applied_at,
            };
            view.into()
        };
        let (state, secrets) =
            (self.state(), spec.task.secrets.iter().map(|secret| secret.name.clone()));
        let view = ServiceViewParts {
            name: spec.name.clone(),
            role: spec.role.clone().unwrap_or_default(),
            state,
            message: self.message(state).unwrap_or_default(),
            version: wanted,
            copies: head.copies,
            healthy: count(&self.copies, ServiceCopy::is_healthy) as u32,
            up_to_date: count(&self.copies, |copy| copy.is_healthy() && copy.version() == wanted)
                as u32,
            image: head.versions.current().image().cloned(),
            command: spec.task.command.clone(),
            user: spec.task.user.clone(),
            shape: spec.shape.clone(),
            placement: spec.placement.clone(),
            health_check: spec.task.health_check.clone(),
            volumes: spec.task.volumes.clone(),
            secrets: Vec::from_iter(BTreeSet::from_iter(secrets)),
            framework: head.framework,
            created_by: head.created_by.clone(),
            created_at: head.created_at,
            last_failure: self.last_failure.clone(),
            tasks,
            versions: head.versions.iter().map(version).collect(),
        };
        view.into()
    }

    fn state(&self) -> ServiceState {
        let (versions, wanted) = (&self.head.versions, self.head.versions.wanted());
        let is_short = count(&self.copies, |copy| copy.is_healthy() && copy.version() == wanted)
            < self.head.copies as usize;
        let others =
            self.copies.values().filter(|copy| copy.is_present() && copy.version() != wanted);
        match others.map(ServiceCopy::version).max() {
            _ if self.head.is_removed => ServiceState::Removing,
            None if self.head.copies == 0 => ServiceState::Healthy,
            _ if versions.current().state == VersionState::Failed
                || (is_short && self.back_off.is_failing(wanted)) =>
            {
                ServiceState::Failing
            }
            _ if versions.good().is_none() => ServiceState::Starting,
            _ if versions.is_updating() => ServiceState::Updating,
            Some(0) => ServiceState::Updating,
            Some(_) => ServiceState::RollingBack,
            None if is_short => ServiceState::Degraded,
            None => ServiceState::Healthy,
        }
    }

    /// The one thing that its owner most needs to know.
    fn message(&self, state: ServiceState) -> Option<String> {
        let (versions, wanted) = (&self.head.versions, self.head.versions.wanted());
        if state == ServiceState::Removing {
            return None;
        } else if let Some(why) = &versions.current().refusal {
            return Some(format!("this master cannot start version {wanted}: {why}"));
        } else if let Some(why) = self.demands.why_set_back(wanted) {
            return Some(format!("version {wanted} cannot start: {why}"));
        } else if let Some(why) = self.demands.why_waiting(wanted) {
            let is_update =
                versions.fallback().is_some() && self.copies.values().any(ServiceCopy::is_healthy);
            let rest = if is_update { ". The old copies keep serving" } else { "" };
            return Some(format!("a copy of version {wanted} has no room: {}{rest}", why.summary));
        } else if let Some(copy) = self.held_by_drain() {
            return Some(format!(
                "its volume keeps it on agent {}, which is draining",
                copy.saved().agent
            ));
        }
        let failure = self
            .last_failure
            .as_ref()
            .filter(|last| last.version == wanted && state != ServiceState::Healthy);
        let failure =
            failure.map(|last| format!("task {} failed: {}", last.task, last.status.message));
        let slow = self
            .copies
            .values()
            .find(|copy| copy.is_staying() && !copy.is_healthy() && !copy.message().is_empty());
        let slow =
            slow.and_then(|copy| Some(format!("task {}: {}", copy.saved().task?, copy.message())));
        let (latest, version) = versions.iter().next_back()?;
        let undone = (version.state == VersionState::RolledBack)
            .then(|| format!("version {latest} was rolled back: {}", version.message));
        if state != ServiceState::Failing {
            return slow.or(failure).or(undone);
        }
        let way_back = versions
            .previous()
            .map(|number| format!(". `offerd service rollback` goes to version {number}"));
        Some(failure.or(slow)? + &way_back.unwrap_or_default())
    }
}
