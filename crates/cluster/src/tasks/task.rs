//! One task. Only this folder changes it.

use std::sync::Arc;

use offerd_allocator::{AgentKey, GrantKey};
use offerd_model::history::{Entry, Happening};
use offerd_model::{Consumed, Reason, Status, TaskRecord, TaskState, Time, Usage, limits};

use super::commands::LongCommand;
use super::meter::Meter;
use super::usage_record::UsageRecord;

#[derive(Debug, Clone)]
pub(crate) struct Task {
    /// Its command is empty if that is in `long_command`.
    pub(super) record: Arc<TaskRecord>,
    pub(super) long_command: Option<LongCommand>,
    pub(super) agent: AgentKey,
    pub(super) status: Status,
    /// `None` once it has ended, and while its agent is unreachable.
    pub(super) grant: Option<GrantKey>,
    /// Whether its agent has ever reported it as anything but starting.
    pub(super) has_run: bool,
    /// Its `stopping` status, once it is to stop. It is kept so that an agent which returns can be told again.
    pub(super) stopping: Option<Box<Status>>,
    pub(super) used: Usage,
    pub(super) consumed: Consumed,
    pub(super) meter: Meter,
    pub(super) usage_record: UsageRecord,
    /// When it ended, by the master's clock. If the master was not there to hear of it, by the agent's.
    pub(super) ended_at: Option<Time>,
}

impl Task {
    pub(super) fn new(record: Arc<TaskRecord>, agent: AgentKey, since: Time) -> Self {
        Self {
            record,
            long_command: None,
            agent,
            status: Status::new(TaskState::Starting, since),
            grant: None,
            has_run: false,
            stopping: None,
            used: Usage::default(),
            consumed: Consumed::default(),
            meter: Meter::default(),
            usage_record: UsageRecord::default(),
            ended_at: None,
        }
    }

    /// Its record, which may lack the command. What leaves the master needs [`Self::whole_record`].
    pub(crate) fn record(&self) -> &Arc<TaskRecord> {
        &self.record
    }

    pub(crate) fn whole_record(&self) -> Arc<TaskRecord> {
        self.record_with_command(usize::MAX)
    }

    /// Its record, with more of the command than the history keeps. So whoever cuts it sees that there is more.
    pub(crate) fn brief_record(&self) -> Arc<TaskRecord> {
        self.record_with_command(2 * limits::HISTORY_COMMAND_BYTES)
    }

    pub(crate) fn long_command_bytes(&self) -> usize {
        self.long_command.as_ref().map_or(0, LongCommand::len)
    }

    fn record_with_command(&self, least_bytes: usize) -> Arc<TaskRecord> {
        match &self.long_command {
            Some(command) => command.restore(&self.record, least_bytes),
            None => self.record.clone(),
        }
    }

    pub(crate) fn agent(&self) -> AgentKey {
        self.agent
    }

    pub(crate) fn status(&self) -> &Status {
        &self.status
    }

    pub(crate) fn grant(&self) -> Option<GrantKey> {
        self.grant
    }

    pub(crate) fn has_run(&self) -> bool {
        self.has_run
    }

    pub(crate) fn used(&self) -> Usage {
        self.used
    }

    pub(crate) fn consumed(&self) -> Consumed {
        self.consumed
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.status.state.is_terminal()
    }

    /// When it gets SIGKILL, if it is to stop.
    pub(crate) fn kill_at(&self) -> Option<Time> {
        self.stopping.as_ref()?.kill_at
    }

    /// What the history says of it so far. A task that never started has no entry.
    pub(crate) fn history_entry(&self, now: Time) -> Option<Entry> {
        if self.status.state == TaskState::NeverStarted {
            return None;
        }
        let (from, mut meter) = (self.record.launched_at, self.meter);
        let until = self.ended_at.unwrap_or(self.held_until(now)).max(from);
        if self.is_live() {
            meter.note_mem(self.used.mem, now);
        }
        let event = Happening::Task {
            allocated: meter.allocated(&self.record, until),
            used: meter.used(self.consumed, until - from),
            usage_history: if self.is_live() { None } else { self.usage_record.history() },
            record: self.brief_record(),
            status: self.status.clone().into(),
        };
        Some(Entry { from, until, event })
    }

    /// Until when it has held its resources. A task on an unreachable agent holds nothing.
    pub(super) fn held_until(&self, now: Time) -> Time {
        if self.status.state == TaskState::Unknown { self.status.since } else { now }
    }

    /// Its `stopping` status after one more request to stop it, or `None` if the request changes nothing.
    ///
    /// A second request can bring SIGKILL forward, but cannot put it off. The first reason stays, except that an
    /// operator's kill replaces it: a framework would run a task again that was reported as revoked.
    pub(super) fn status_after_stop(
        &self,
        reason: Reason,
        why: &str,
        kill_at: Time,
        now: Time,
    ) -> Option<Status> {
        let old = self.stopping.as_deref();
        let mut status = match old {
            Some(old) if reason != Reason::KilledByOperator => old.clone(),
            _ => Status::new(TaskState::Stopping, now).because(reason, why),
        };
        status.kill_at = Some(self.kill_at().map_or(kill_at, |earlier| earlier.min(kill_at)));
        (old != Some(&status)).then_some(status)
    }
}
