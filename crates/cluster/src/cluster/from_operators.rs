//! Input from operators.
//!
//! A change of policy is planned first, by a `plan_` method that changes nothing. The driver passes the result to
//! [`Cluster::propose`], which applies it once it is stored. The other requests take effect at once.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::outcome::RoleDiff;
use offerd_model::{
    AgentName, FrameworkId, OfferId, Reason, RoleChange, RoleName, RolePolicy, SettingKey, Status,
    TaskId, TaskState, Time,
};

use super::Cluster;
use crate::error::{Closed, Error};
use crate::policy::{Change, Planner};
use crate::tasks::OperatorStops;

impl Cluster {
    /// The change that sets what `change` names, and leaves the rest of the role as it is.
    pub fn plan_set_role(
        &self,
        name: &RoleName,
        change: &RoleChange,
        force: bool,
    ) -> Result<Vec<RoleDiff>, Error> {
        self.planner().set_role(name, change, force)
    }

    /// The change that gives a role exactly this policy.
    pub fn plan_replace_role(
        &self,
        name: &RoleName,
        policy: RolePolicy,
        force: bool,
    ) -> Result<Vec<RoleDiff>, Error> {
        self.planner().replace_role(name, policy, force)
    }

    /// The change that removes a role's policy. The role itself lasts while it is in use.
    pub fn plan_remove_role(&self, name: &RoleName) -> Result<Vec<RoleDiff>, Error> {
        self.planner().remove_role(name)
    }

    /// The change after which exactly these roles have a policy.
    pub fn plan_apply_roles(
        &self,
        roles: &BTreeMap<RoleName, RolePolicy>,
        force: bool,
    ) -> Result<Vec<RoleDiff>, Error> {
        self.planner().apply_roles(roles, force)
    }

    /// The change that sets one setting.
    pub fn plan_set_setting(&self, key: SettingKey, value: &str) -> Result<Change, Error> {
        self.planner().set_setting(key, value)
    }

    /// The change that forgets an agent, and reports its tasks as lost.
    pub fn plan_remove_agent(&self, name: &AgentName) -> Result<Change, Error> {
        let key = self.agents.find(name)?;
        let is_drained = self.agents[key].is_draining() && self.tasks.on_agent(key).live() == 0;
        if self.agents[key].link().is_some() && !is_drained {
            return Err(Error::Conflict(format!(
                "agent {name} is still in service: run `offerd agent drain {name} --wait` first"
            )));
        }
        self.check_no_volumes_on(name)?;
        Ok(Change::RemoveAgent(name.clone()))
    }

    pub(super) fn planner(&self) -> Planner<'_> {
        self.policy.planner(&self.allocator, &self.agents)
    }

    /// Puts a change into effect at once. A cluster with a store takes [`Cluster::propose`] instead.
    pub fn apply(&mut self, change: Change, now: Time) {
        self.demands.note_cluster_changed();
        match change {
            Change::Roles(diffs) => {
                self.policy.set_roles(diffs, &mut self.allocator);
                self.carry_out_decisions(now);
            }
            Change::Setting(key, settings) => {
                let timeout = settings.agent_timeout;
                self.policy.set_settings(settings, &mut self.allocator);
                if key == SettingKey::AgentTimeout {
                    self.agents.watch_all(timeout, &mut self.timers, &mut self.outbox, now);
                }
                self.past.configure(
                    self.policy.settings(),
                    &mut self.allocator,
                    &mut self.timers,
                    now,
                );
            }
            Change::Drain(agents, drain) => {
                for agent in agents {
                    self.set_drain(&agent, drain.clone(), now);
                }
            }
            Change::Volume(id, volume) => self.put_volume(id, volume, now),
            Change::RemoveAgent(agent) => self.remove_agent(&agent, now),
        }
    }

    fn remove_agent(&mut self, name: &AgentName, now: Time) {
        let Some(key) = self.agents.key_of(name) else { return };
        self.disconnect_agent(key, Some(Closed::AgentRemoved), now);
        let why = format!("an operator removed agent {name}");
        let lost = Status::new(TaskState::Lost, now).because(Reason::AgentRemoved, why);
        self.change_tasks(now, |tasks| tasks.end_on(key, |_| Some(lost.clone())));
        self.set_drain(name, None, now);
        self.stop_counting(key, now);
        for id in Vec::from_iter(self.volumes.on(name).map(|volume| volume.id)) {
            self.forget_volume(key, id, now);
        }
        self.allocator.set_images(key, Vec::new());
        self.agents.remove(key, &mut self.allocator, &mut self.store);
        self.operator_stops.drop_if(name, |_| true, &mut self.store);
        self.answer_questions_about(key, now);
    }

    /// Ends a task. Its framework hears that it was killed.
    pub fn kill(&mut self, id: TaskId, grace: Option<Duration>, now: Time) -> Result<(), Error> {
        self.stop_for_operator(id, Reason::KilledByOperator, grace, now)
    }

    /// Takes a task's resources back. Its framework will most likely run it again. A gang is revoked whole.
    pub fn revoke(&mut self, id: TaskId, grace: Option<Duration>, now: Time) -> Result<(), Error> {
        self.stop_for_operator(id, Reason::RevokedByOperator, grace, now)?;
        self.change_tasks(now, |tasks| {
            tasks.revoke_rest_of_gang(id, "was revoked by an operator or its team")
        });
        Ok(())
    }

    fn stop_for_operator(
        &mut self,
        id: TaskId,
        reason: Reason,
        grace: Option<Duration>,
        now: Time,
    ) -> Result<(), Error> {
        let task = self.tasks.find(id)?;
        if !task.is_live() {
            return Err(Error::Conflict(format!(
                "task {id} has already ended ({})",
                task.status()
            )));
        }
        self.change_tasks(now, |tasks| tasks.stop(id, reason, OperatorStops::WHY, grace));
        let task = &self.tasks[id];
        self.operator_stops.add(
            &task.record().agent,
            id,
            reason,
            task.kill_at().unwrap_or(now),
            &mut self.store,
        );
        Ok(())
    }

    /// Kills a framework's tasks and removes it, for an operator.
    pub fn teardown(&mut self, id: FrameworkId, now: Time) -> Result<(), Error> {
        if !self.frameworks.is_present(id) {
            return Err(Error::no_such("framework", id));
        }
        self.disconnect_framework(id, Some(Closed::TornDown), now);
        self.remove_framework(id, now);
        Ok(())
    }

    /// Takes an offer back, for an operator.
    pub fn rescind(&mut self, id: OfferId, now: Time) -> Result<(), Error> {
        self.allocator.rescind(self.offers.find(id)?.grant, now);
        self.carry_out_decisions(now);
        Ok(())
    }
}
