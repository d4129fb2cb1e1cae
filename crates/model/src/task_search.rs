//! A question for one page of a long list of tasks.

use crate::{
    AgentName, FrameworkId, Invalid, JobId, RoleName, Status, TaskId, TaskRecord, TaskState, Time,
    limits,
};

record! {
    /// Chooses the newest few tasks that match. The default is the newest 100 that have not ended.
    pub struct TaskSearch from TaskSearchParts {
        /// Only those of this role, and of the roles beneath it.
        pub role: Option<RoleName>,
        /// Only those on this agent.
        pub agent: Option<AgentName>,
        /// Only those of this framework.
        pub framework: Option<FrameworkId>,
        /// Only those of this job.
        pub job: Option<JobId>,
        /// Only those that the credential of this name has submitted.
        pub submitted_by: Option<String>,
        /// Also those that have ended since then. The epoch is all that the history has.
        pub since: Option<Time>,
        /// Only those in one of these states, if there are any.
        pub states: Vec<TaskState>,
        /// Only those with this index.
        pub index: Option<u64>,
        /// Only those that have this in their name or their command, whatever the case of its ASCII letters.
        pub text: String,
        /// Only those that are older than this one. Give the last of one answer to get the next.
        pub before: Option<TaskId>,
        /// How many to find. 1,000 is the most.
        pub limit: u32,
    }
}

impl Default for TaskSearch {
    fn default() -> Self {
        Self {
            role: None,
            agent: None,
            framework: None,
            job: None,
            submitted_by: None,
            since: None,
            states: Vec::new(),
            index: None,
            text: String::new(),
            before: None,
            limit: 100,
        }
    }
}

impl TaskSearch {
    /// Checks what the master would check.
    pub fn validate(&self) -> Result<(), Invalid> {
        let (most, longest) = (limits::FOUND_TASKS, limits::NAME_BYTES);
        if !(1..=most).contains(&(self.limit as usize)) {
            return Err(Invalid::new(format!("a search can find from 1 to {most} tasks")));
        }
        if self.text.len() > longest {
            return Err(Invalid::new(format!("the text to find can have {longest} bytes at most")));
        }
        if self.states.len() > TaskState::ALL.len() {
            return Err(Invalid::new("a search should name each state only once"));
        }
        Ok(())
    }

    /// By all but the job and the text. Only the master knows a job's frameworks, and a record may lack its command.
    #[doc(hidden)]
    pub fn chooses(&self, task: &TaskRecord, status: &Status) -> bool {
        self.before.is_none_or(|before| task.id < before)
            && (self.states.is_empty() || self.states.contains(&status.state))
            && (!status.state.is_terminal() || self.since.is_some_and(|at| status.since >= at))
            && self.framework.is_none_or(|framework| framework == task.framework)
            && self.index.is_none_or(|index| index == task.index)
            && self.agent.as_ref().is_none_or(|agent| *agent == task.agent)
            && self.role.as_ref().is_none_or(|role| task.role.is_within(role))
            && (self.submitted_by.is_none() || self.submitted_by == task.submitted_by)
    }

    /// Only as much of a command counts as the history keeps, so that a task is still found once it has ended.
    #[doc(hidden)]
    pub fn finds_text_in(&self, task: &TaskRecord) -> bool {
        if self.text.is_empty() {
            return true;
        }
        let mut command = task.command.join(" ");
        command.truncate(command.floor_char_boundary(limits::HISTORY_COMMAND_BYTES));
        let wanted = self.text.to_ascii_lowercase();
        [&task.name, &command].iter().any(|text| text.to_ascii_lowercase().contains(&wanted))
    }
}
