//! Questions that the driver asks of the cluster.

use std::collections::BTreeMap;

use offerd_allocator::{AgentKey, Copying, FairShareInputs, FairShares};
use offerd_model::credential::Reach;
use offerd_model::explanation::Explanation;
use offerd_model::job::JobView;
use offerd_model::outcome::{Forecast, RoleDiff};
use offerd_model::past::PastExplanation;
use offerd_model::shortage::Shortage;
use offerd_model::usage_views::{ClusterSample, UsageView};
use offerd_model::views::{AgentView, ClusterView, FrameworkView, RoleView, SettingView};
use offerd_model::{
    AgentName, Constraint, Demand, FrameworkId, Offer, OfferId, RoleName, SettingKey, Settings,
    TaskId, Time,
};
use offerd_resources::Resources;

use super::Cluster;
use crate::dry_run::{DryRun, DryRunOutcome};
use crate::error::Error;
use crate::explain::{Explainer, find_subject};
use crate::messages;
use crate::needs;
use crate::outbox::Link;
use crate::ownership::Ownership;
use crate::page::{PAGE_ENTRIES, Page};
use crate::views;

/// Listings.
impl Cluster {
    /// The cluster as a whole, as seen from the master at `leader`.
    pub fn status(&self, leader: &str) -> ClusterView {
        let Self { agents, frameworks, tasks, allocator, .. } = self;
        self.to_dates().of(views::cluster(
            leader,
            self.info,
            self.suspended.clone(),
            agents,
            frameworks,
            tasks,
            allocator,
        ))
    }

    /// The cluster's totals over the last hour, oldest first.
    pub fn samples(&self) -> Vec<ClusterSample> {
        self.to_dates().of(self.usage.totals())
    }

    /// One role, if it has a policy, a demand or a task.
    pub fn role(&self, name: &RoleName) -> Option<RoleView> {
        views::role(name, &self.policy, &self.tasks, &self.allocator)
    }

    /// The roles, by name.
    pub fn roles(&self, after: Option<RoleName>) -> Page<RoleView, RoleName> {
        let names = self.allocator.role_names(after.as_ref()).map(|name| (name, ()));
        Page::of(PAGE_ENTRIES, names, |name, ()| self.role(name))
    }

    /// Adds to a job what the store does not have: its paused tasks, whether it can run, and when its next task should start.
    pub fn complete_job(&self, job: &mut JobView, now: Time) {
        let Some(&id) = job.frameworks.last().filter(|_| job.ended_at.is_none()) else { return };
        job.paused = self
            .frameworks
            .get(id)
            .map_or(0, |framework| self.allocator.paused_tasks(framework.key()));
        let mut waiting = self
            .demands
            .of_framework(id)
            .filter(|demand| self.allocator.unmet(demand.key()) != Some(0));
        job.is_ruled_out = self.demands.of_framework(id).any(|demand| demand.is_ruled_out());
        job.expected_start = self
            .to_dates()
            .of(waiting.find_map(|demand| demand.expected_start()).filter(|start| start.at >= now));
    }

    /// Whether waiting could not help a demand, since no agent meets it or the policy forbids it. The demand must be
    /// valid.
    ///
    /// Only the allocator knows all the rules, and it judges only demands that it has. So it is given this one, and
    /// the demand is withdrawn again before any round can see it.
    pub fn would_rule_out(&mut self, demand: &Demand, now: Time) -> bool {
        let framework = self.allocator.add_framework();
        let mut stated = needs::with_constraints(demand);
        // Whoever writes a volume now will end, so only where it is counts.
        let mut volumes = demand.volumes.clone();
        for volume in &mut volumes {
            volume.read_only = true;
        }
        match self.volume_rules().agent_for(&demand.role.clone().unwrap_or_default(), &volumes) {
            Ok(agent) => {
                stated.placement.constraints.extend(agent.as_ref().map(Constraint::on_agent))
            }
            Err(_) => stated.placement.constraints.push(Constraint::unmeetable()),
        }
        let key = self.allocator.add_demand(framework, &stated, demand.count, now);
        let is_ruled_out = self.allocator.is_ruled_out(key);
        self.allocator.withdraw_demand(key, now);
        self.allocator.remove_framework(framework);
        is_ruled_out
    }

    /// The tasks that wait and that more machines would let start, by role.
    pub fn shortages(&self) -> Vec<Shortage> {
        crate::shortages::list(&self.demands, &self.allocator)
    }

    /// One agent.
    pub fn agent(&self, name: &AgentName) -> Result<AgentView, Error> {
        self.agents.find(name).map(|key| self.agent_view(key, self.allocator.stranded()(key)))
    }

    /// The agents, by name.
    pub fn agents(&self, after: Option<AgentName>) -> Page<AgentView, AgentName> {
        let stranded = self.allocator.stranded();
        Page::of(PAGE_ENTRIES, self.agents.list(after), |_, key| {
            Some(self.agent_view(key, stranded(key)))
        })
    }

    fn agent_view(&self, key: AgentKey, stranded: Resources) -> AgentView {
        self.to_dates().of(views::agent(
            key,
            &self.agents[key],
            stranded,
            &self.policy,
            &self.tasks,
            &self.allocator,
        ))
    }

    /// The frameworks, oldest first.
    pub fn frameworks(&self, after: Option<FrameworkId>) -> Page<FrameworkView, FrameworkId> {
        self.to_dates().of(Page::of(PAGE_ENTRIES, self.frameworks.list(after), |&id, framework| {
            views::framework(id, framework, &self.demands, &self.tasks, &self.allocator)
        }))
    }

    /// The open offers, oldest first.
    pub fn offers(&self, after: Option<OfferId>) -> Page<Offer, OfferId> {
        self.to_dates().of(Page::of(PAGE_ENTRIES, self.offers.list(after), |&id, offer| {
            Some(messages::offer(id, offer, self.volume_rules(), &self.demands, &self.policy))
        }))
    }

    /// What the frameworks have left idle, oldest first.
    pub fn usage_by_framework(
        &self,
        after: Option<FrameworkId>,
        now: Time,
    ) -> Page<UsageView, FrameworkId> {
        self.to_dates().of(self.usage.by_framework(
            after,
            &self.frameworks,
            &self.tasks,
            &self.allocator,
            now,
        ))
    }

    /// What the roles have left idle, by name.
    pub fn usage_by_role(&self, after: Option<RoleName>, now: Time) -> Page<UsageView, RoleName> {
        self.to_dates().of(self.usage.by_role(after, &self.tasks, &self.allocator, now))
    }

    /// All the settings.
    pub fn settings(&self) -> &Settings {
        self.policy.settings()
    }

    /// One setting.
    pub fn setting(&self, key: SettingKey) -> SettingView {
        views::setting(key, self.policy.settings())
    }
}

/// What the master needs to admit peers and to route their requests.
impl Cluster {
    /// Whether the agent whose work folder has this `instance` number may have this name.
    pub fn check_name(&self, name: &AgentName, instance: u64) -> Result<(), Error> {
        self.agents.check_name(name, instance)
    }

    /// Whether this master has only just begun, and agents are still on their way back to it with their tasks.
    pub fn expects_agents(&self, now: Time) -> bool {
        self.recovery.expects_agents(self.agents.awaited(), self.info, now)
    }

    /// The connection over which a task's output can be read. With `agent` given, the task need not be remembered here.
    pub fn output_link(&self, task: TaskId, agent: Option<&AgentName>) -> Result<Link, Error> {
        let key = match (self.tasks.get(task), agent) {
            (Some(task), _) => task.agent(),
            (None, Some(name)) => self.agents.find(name)?,
            (None, None) => {
                return Err(Error::NotFound(format!(
                    "the master knows no task {task}: see `offerd task list`, or name its agent with --agent"
                )));
            }
        };
        let name = &self.agents[key].spec().name;
        self.agents[key].link().ok_or_else(|| {
            Error::Conflict(format!(
                "agent {name} has the output and is not connected: try again when it is"
            ))
        })
    }

    /// The connection over which an agent can be told of a client's stream.
    pub fn stream_link(&self, name: &AgentName) -> Result<Link, Error> {
        let agent = &self.agents[self.agents.find(name)?];
        if !agent.spec().capabilities.has(offerd_model::Capability::Streams) {
            let why = format!(
                "agent {name} or its keeper is of an earlier release, and cannot do that: upgrade it"
            );
            return Err(Error::Conflict(why));
        }
        agent.link().ok_or_else(|| {
            Error::Unavailable(format!("agent {name} is not connected: try again when it is"))
        })
    }

    /// Whether a framework is connected, or within its failover timeout.
    pub fn has_framework(&self, id: FrameworkId) -> bool {
        self.frameworks.is_present(id)
    }

    /// How many tasks of a framework have not ended, even after its teardown.
    pub fn live_tasks_of(&self, id: FrameworkId) -> u64 {
        self.tasks.of_framework(id).live()
    }

    /// How many updates a framework is sent when it subscribes.
    pub fn tasks_to_list(&self, id: FrameworkId) -> usize {
        self.tasks.of_framework(id).len()
    }

    /// Whether a credential may take a framework over or tear it down.
    pub fn is_owned_by(&self, id: FrameworkId, reach: &Reach) -> bool {
        self.ownership().is_owned_by(id, reach)
    }

    /// Whether a credential may see a framework: it owns it, or covers all the roles that it is in.
    pub fn is_seen_by(&self, id: FrameworkId, reach: &Reach) -> bool {
        self.ownership().is_seen_by(id, reach)
    }

    /// Refuses a framework that the credential does not own. One that is not there is left to the caller.
    pub fn check_owner(&self, id: FrameworkId, reach: &Reach) -> Result<(), Error> {
        self.ownership().check_owner(id, reach)
    }

    /// A framework's role, if it has just one.
    pub fn sole_role_of(&self, id: FrameworkId) -> Option<&RoleName> {
        let roles = self.allocator.framework_roles(self.frameworks.get(id)?.key());
        roles.first().copied().filter(|_| roles.len() == 1)
    }

    /// The role and the framework of an open offer.
    pub fn holder_of_offer(&self, id: OfferId) -> Result<(&RoleName, FrameworkId), Error> {
        let demand = &self.demands[self.offers.find(id)?.demand];
        Ok((&demand.spec().role, demand.framework()))
    }

    /// The name of a framework's credential. Until it has subscribed in this term, only its tasks can tell.
    pub fn person_of(&self, id: FrameworkId) -> Option<&str> {
        let of_tasks = || {
            let mut records = self.tasks.list(None).map(|(_, task)| task.record());
            records.find(|record| record.framework == id)?.submitted_by.as_deref()
        };
        let person = self.frameworks.get(id)?.person();
        if person.is_some() || self.tasks.of_framework(id).is_empty() { person } else { of_tasks() }
    }

    pub(super) fn ownership(&self) -> Ownership<'_> {
        Ownership { frameworks: &self.frameworks, tasks: &self.tasks, allocator: &self.allocator }
    }
}

/// Explanations, dry runs and the audit.
impl Cluster {
    /// `subject` is a role, else a framework's id, else the name of a job or of just one framework.
    pub fn explain(&mut self, subject: &str, now: Time) -> Result<Explanation, Error> {
        self.advance(now);
        self.explain_to(&Reach::default(), subject, &self.fair_share_inputs().compute(), now)
    }

    /// As [`Cluster::explain`], with only the demands that are within `reach`.
    pub fn explain_to(
        &mut self,
        reach: &Reach,
        subject: &str,
        fair: &FairShares,
        now: Time,
    ) -> Result<Explanation, Error> {
        if let Some(why) = &self.suspended {
            return Err(Error::Unavailable(why.clone()));
        }
        self.advance(now);
        let subject = find_subject(subject, reach, self.ownership())?;
        Ok(self.to_dates().of(self.explainer(now).explain(subject, reach, fair)))
    }

    /// What a role and the roles beneath it were owed and what they received, from `since` until now.
    pub fn explain_past(
        &self,
        role: &RoleName,
        since: Time,
        now: Time,
    ) -> Result<PastExplanation, Error> {
        if !self.past.has_record_of(role) && self.allocator.role(role).is_none() {
            return Err(Error::NotFound(format!(
                "there is no role {role}, and no record of one. Only roles have a past: `offerd role list` shows those there are"
            )));
        }
        let since = self.clock_offset.steady(since).min(now);
        Ok(self.to_dates().of(self.past.explain(role, since, now)))
    }

    pub(super) fn explainer(&self, now: Time) -> Explainer<'_> {
        Explainer {
            allocator: &self.allocator,
            agents: &self.agents,
            planner: self.planner(),
            demands: &self.demands,
            frameworks: &self.frameworks,
            past: &self.past,
            policy: self.policy.get(),
            unstored: &self.unstored_jobs,
            prerequisites: self.prerequisites(),
            now,
        }
    }

    /// What fair shares are worked out from.
    pub fn fair_share_inputs(&self) -> FairShareInputs {
        self.allocator.fair_share_inputs()
    }

    /// The dominant share of the tasks of each role's own frameworks.
    pub fn allocated_shares(&self) -> BTreeMap<RoleName, f64> {
        self.allocator.allocated_shares()
    }

    /// Begins to copy the allocator for a [`DryRun`], in short steps. Any earlier copy is abandoned.
    pub fn begin_copy(&mut self) -> Copying {
        self.allocator.begin_copy()
    }

    /// Takes one short step of a copy, and returns whether that was the last.
    pub fn copy_more(&mut self, copy: &mut Copying) -> bool {
        self.allocator.copy_more(copy)
    }

    /// Copies the allocator in one step. The cluster is not changed by anything that follows.
    pub fn dry_run(&self, diffs: Vec<RoleDiff>, now: Time) -> DryRun {
        DryRun::new(self.allocator.clone(), diffs, now)
    }

    /// Names the tasks that a dry run revoked. One that has ended meanwhile is left out.
    pub fn forecast(&self, outcome: DryRunOutcome) -> Forecast {
        outcome.into_forecast(&self.tasks)
    }

    /// Checks every index and total, and that the tables agree with the allocator. It reads everything, so it is for
    /// tests and simulations. Call it right after [`Cluster::advance`].
    pub fn audit(&self) -> Result<(), String> {
        self.allocator.audit()?;
        self.agents.audit()?;
        self.tasks.audit(self.agents.list(None).map(|(_, key)| key), &self.allocator)?;
        self.offers.audit(&self.allocator)
    }
}
