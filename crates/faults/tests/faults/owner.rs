//! The owner of the service, who keeps changing it, and what it must come to once the faults have stopped.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_model::service::ServiceState;
use offerd_model::service_file::parse_service;
use offerd_model::{TaskHealth, TaskId, TaskState};
use offerd_services::{Change, Service};

use crate::agent::Machine;
use crate::services::NAME;
use crate::world::{Step, Verdict, World};

/// The commands of a version that works, of one that never passes its check, and of one that exits within 500 ms.
const SOUND: &str = "serve";
pub(crate) const SICK: &str = "sick";
const CRASHING: &str = "500";

impl World {
    /// After the faults, the owner steps in only if the service has no version that works to go back to.
    pub(crate) fn tend_service(&mut self) -> Verdict {
        let change = if self.is_faulty() {
            match self.rng.u8(..10) {
                _ if self.service().is_none() => self.new_version(SOUND),
                0..=3 => self.new_version(SOUND),
                4 => self.new_version(SICK),
                5 => self.new_version(CRASHING),
                6 | 7 => Change::Scale(self.rng.u32(..=4)),
                8 => Change::RollBack(None),
                _ => Change::Restart,
            }
        } else if self.is_service_done {
            if self.service().is_none() && self.masters.contains_key(&self.store.leader) {
                return Ok(());
            }
            Change::Remove
        } else if self.service().is_none_or(|service| {
            service.spec().task.command != [SOUND] && {
                let versions = &service.head().versions;
                service.head().copies == 0
                    || versions.good().is_none_or(|good| good == versions.wanted())
            }
        }) {
            self.new_version(SOUND)
        } else {
            self.after(2000..20_000, Step::TendService);
            return Ok(());
        };
        self.after(2000..20_000, Step::TendService);
        self.change_service(change)
    }

    /// The service is healthy. An update must now keep as many copies serving as it promises.
    pub(crate) fn check_calm_update(&mut self) -> Verdict {
        let old = self.service().unwrap().head().clone();
        self.change_service(Change::Restart)?;
        let least = (old.copies as usize).saturating_sub(usize::from(old.surge == 0));
        let is_short = |world: &Self| {
            let listed = world.service().unwrap().endpoints().endpoints;
            let serving = world.serving();
            listed.len() < least || listed.iter().any(|endpoint| !serving.contains(&endpoint.task))
        };
        let is_over = |world: &Self| {
            world.service().unwrap().head().versions.wanted() != old.versions.wanted()
                && world.are_all_copies_healthy()
        };
        self.run_until(Duration::from_secs(600), |world| is_short(world) || is_over(world))?;
        if is_short(self) || !is_over(self) {
            return Err(format!(
                "an update with no faults came to {:?}",
                self.service().unwrap().view()
            ));
        }
        Ok(())
    }

    /// Whether the service says so, and its endpoints are just the copies that run and pass their checks.
    pub(crate) fn are_all_copies_healthy(&self) -> bool {
        let is_calm = |service: &&Service| {
            let head = service.head();
            (head.copies == 0 || head.versions.good() == Some(head.versions.wanted()))
                && service.spec().task.command == [SOUND]
        };
        self.service().filter(is_calm).is_some_and(|service| {
            let running = self.machines.iter().flat_map(Machine::running);
            let listed = service.endpoints().endpoints.into_iter().map(|endpoint| endpoint.task);
            let copies = service.head().copies as usize;
            running.filter(|task| task.record.name == NAME).count() == copies
                && self.serving().len() == copies
                && self.serving() == listed.collect()
                && service.view().state == ServiceState::Healthy
        })
    }

    pub(crate) fn service(&self) -> Option<&Service> {
        self.masters.get(&self.store.leader)?.services.service()
    }

    fn serving(&self) -> BTreeSet<TaskId> {
        let running = self.machines.iter().flat_map(Machine::running);
        let serving = running.filter(|task| {
            (task.status.state, task.status.health)
                == (TaskState::Running, Some(TaskHealth::Healthy))
        });
        serving.map(|task| task.record.id).collect()
    }

    fn change_service(&mut self, change: Change) -> Verdict {
        let term = self.store.leader;
        if let Some(master) = self.masters.get_mut(&term) {
            master.services.request(change);
        }
        self.at_master(term, Step::Wake(term))
    }

    fn new_version(&mut self, command: &str) -> Change {
        let (copies, surge, mark) = (self.rng.u8(1..=4), self.rng.u8(..=2), self.rng.u32(..));
        let file = format!(
            "name = '{NAME}'\nrole = 'shop'\ncommand = ['{command}']\nenv = {{ MARK = {mark} }}\n\
             copies = {copies}\ncpus = 0.25\nmem = 0\ngrace = '2s'\nshutdown-delay = '1s'\n\
             health = {{ command = ['check'] }}\nupdate = {{ surge = {surge} }}"
        );
        Change::Apply(parse_service(&file).unwrap().spec.into())
    }
}
