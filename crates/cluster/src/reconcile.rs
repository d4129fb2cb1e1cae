//! Answers a framework that asks after a launch which the master did not list for it.
//!
//! The master keeps every task of its own term until the end is acknowledged, so a launch of this
//! term that it does not know never arrived. For a launch of an earlier term only the agent knows,
//! and the question waits until that agent has registered. After `agent-timeout` the framework
//! hears that the state is unknown. If the agent does not list it, and has forgotten nothing since that
//! term, it never started.

use std::collections::BTreeSet;

use offerd_allocator::AgentKey;
use offerd_model::framework::{Event, Reconcile};
use offerd_model::{
    Class, FrameworkId, Invalid, Reason, Status, TaskId, TaskState, TaskUpdateParts, Time, limits,
};

use offerd_resources::Resources;

use crate::{Cluster, Timer, next};

impl Cluster {
    pub(crate) fn reconcile(
        &mut self,
        id: FrameworkId,
        question: Reconcile,
        now: Time,
    ) -> Result<(), Invalid> {
        question.validate()?;
        if question.term > self.term {
            return Err(Invalid::new("the launch is of a later term than this master's"));
        }
        let is_settled = match self.agent_keys.get(&question.agent) {
            Some(key) => self.agents[key.index()].has_registered,
            None => {
                question.term >= self.whole_since
                    || self.removed_agents.contains_key(&question.agent)
            }
        };
        if question.term == self.term || is_settled {
            self.answer_reconcile(id, question, now);
            return Ok(());
        }
        let framework = self.framework_mut(id);
        if framework.open_questions == limits::RECONCILING {
            return Err(Invalid::new(format!(
                "a framework can ask after {} launches at once",
                limits::RECONCILING
            )));
        }
        framework.open_questions += 1;
        let agent = question.agent.clone();
        framework.questions.entry(agent.clone()).or_default().push(question);
        self.reconciling.entry(agent).or_default().insert(id);
        self.timers.insert((self.started_at + self.policy.settings.agent_timeout, Timer::Overdue));
        Ok(())
    }

    pub(crate) fn drop_questions(&mut self, id: FrameworkId) {
        let framework = self.framework_mut(id);
        framework.open_questions = 0;
        for agent in std::mem::take(&mut framework.questions).into_keys() {
            if self
                .reconciling
                .get_mut(&agent)
                .is_some_and(|askers| askers.remove(&id) && askers.is_empty())
            {
                self.reconciling.remove(&agent);
            }
        }
    }

    /// The questions stay open. A framework may hear this more than once.
    pub(crate) fn report_overdue(&mut self, now: Time) {
        for id in BTreeSet::from_iter(self.reconciling.values().flatten().copied()) {
            let questions = self.frameworks[&id].questions.values().flatten();
            for question in questions.cloned().collect::<Vec<_>>() {
                let message = format!(
                    "agent {} has not come back since the master restarted",
                    question.agent
                );
                self.answer_with(
                    id,
                    question,
                    Status::new(TaskState::Unknown, now).because(Reason::AgentUnreachable, message),
                );
            }
        }
    }

    pub(crate) fn answer_reconciles_about(&mut self, agent: AgentKey, now: Time) {
        let name = self.agents[agent.index()].spec.name.clone();
        for id in self.reconciling.remove(&name).unwrap_or_default() {
            let framework = self.framework_mut(id);
            let questions = framework.questions.remove(&name).unwrap_or_default();
            framework.open_questions -= questions.len();

            questions.into_iter().for_each(|question| self.answer_reconcile(id, question, now));
        }
    }

    fn answer_reconcile(&mut self, id: FrameworkId, question: Reconcile, now: Time) {
        let on_agent = self.agent_keys.get(&question.agent).map(|key| &self.agents[key.index()]);
        let mut records = on_agent
            .into_iter()
            .flat_map(|agent| &agent.tasks)
            .map(|task| &self.tasks[task].record);
        if records.any(|task| task.framework == id && task.launch == question.launch) {
            // It was adopted after the framework subscribed, and an update went out then.
            return;
        }
        let never_started =
            |why| Status::new(TaskState::NeverStarted, now).because(Reason::NotDelivered, why);
        let lost = Status::new(TaskState::Lost, now);
        let status = match on_agent {
            _ if question.term == self.term && question.task.is_none() => {
                never_started("the connection broke before the launch was booked")
            }
            Some(agent)
                if (agent.remembers_since.max(self.whole_since)..self.term)
                    .contains(&question.term) =>
            {
                never_started("the master went away before the launch reached the agent")
            }
            Some(_) => lost.because(Reason::AgentForgot, "its agent does not have it"),
            None => lost.because(Reason::AgentRemoved, "its agent is no longer in the cluster"),
        };
        self.answer_with(id, question, status);
    }

    fn answer_with(&mut self, id: FrameworkId, question: Reconcile, status: Status) {
        let update = TaskUpdateParts {
            id: question
                .task
                .unwrap_or_else(|| TaskId::new(self.term, next(&mut self.serials.task))),
            launch: question.launch,
            name: question.name,
            index: question.index,
            demand: question.demand,
            agent: Some(question.agent),
            host: String::new(),
            draining: false,
            ports: Vec::new(),
            class: Class::Revocable,
            allocated: Resources::default(),
            status,
        };
        self.tell(id, Event::Update(update.into()));
    }
}
