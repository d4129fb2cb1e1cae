//! Takes in what the agents measure of their tasks.
//!
//! An agent reports only the tasks whose figures have changed, so that idle tasks cost the master nothing. For the same
//! reason, an idle task's record is brought up to date only when it is next changed or read.

use offerd_allocator::AgentKey;
use offerd_model::usage_views::UsageHistory;
use offerd_model::{Consumed, TaskId, Time, Usage};

use super::{OnAgent, Tasks};
use crate::tasks::task::Task;
use crate::tasks::usage_record::LONGEST_SILENCE;

impl Tasks {
    pub(crate) fn measure(
        &mut self,
        agent: AgentKey,
        changed: Vec<(TaskId, Usage, Consumed)>,
        now: Time,
    ) {
        if self.by_agent.len() <= agent.index() {
            self.by_agent.resize_with(agent.index() + 1, OnAgent::default);
        }
        let OnAgent { group, measured_at, .. } = &mut self.by_agent[agent.index()];
        let before = measured_at.replace(now).unwrap_or(now);
        if now - before > LONGEST_SILENCE {
            for id in group.ids() {
                if let Some(task) = self.all.get_mut(&id).filter(|task| task.is_live()) {
                    task.usage_record.carry_on(before - task.record.launched_at);
                    task.usage_record.leave_gap(now - task.record.launched_at);
                }
            }
        }
        for (id, usage, consumed) in changed {
            let task = self.all.get_mut(&id).filter(|task| task.agent == agent && task.is_live());
            let Some(task) = task else { continue };
            task.consumed = task.consumed.at_least(consumed);
            task.meter.note_mem(task.used.mem, now);
            task.usage_record.carry_on(before - task.record.launched_at);
            task.usage_record.note(usage, now - task.record.launched_at, id.term() < self.term);
            self.set_usage(id, usage);
        }
    }

    pub(crate) fn usage_history(&self, task: &Task) -> Option<Box<UsageHistory>> {
        let mut record = task.usage_record.clone();
        if let Some(at) = self.by_agent[task.agent.index()].measured_at.filter(|_| task.is_live()) {
            record.carry_on(at - task.record.launched_at);
        }
        record.history()
    }

    /// Completes the record of a task that has ended, up to its end or its agent's last report, whichever came first.
    pub(in crate::tasks) fn end_usage_record(&mut self, id: TaskId) {
        let measured_at = self.by_agent[self[id].agent.index()].measured_at;
        let task = self.get_mut(id);
        if let Some(at) = measured_at.min(task.ended_at) {
            task.usage_record.carry_on(at - task.record.launched_at);
        }
    }
}
