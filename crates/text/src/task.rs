//! Tasks.

use offerd_client::{Kind, Preemption, Status, TaskState, TaskView, format_duration};

use crate::{
    Column, ago, beside, command_line, listed, others, resources, size, span, usage, what_runs,
};

/// The columns of a list.
pub const COLUMNS: &[Column<TaskView>] = &[
    ("ID", |task| task.record.id.to_string()),
    ("JOB", |task| listed(task.record.job)),
    ("INDEX", |task| listed(Some(task.record.index).filter(|_| task.record.is_job))),
    ("ATTEMPT", attempt),
    ("ROLE", |task| task.record.role.to_string()),
    ("AGENT", |task| task.record.agent.to_string()),
    ("BY", |task| listed(&task.record.submitted_by)),
    ("STATE", state_in_a_word),
    ("HEALTH", |task| listed(task.status.health)),
    ("CLASS", |task| task.record.class.to_string()),
    ("AGE", |task| ago(task.record.launched_at)),
    ("CPUS USED / ALLOCATED", |task| {
        beside([&task.used.into(), &task.record.allocated], &Kind::CPUS)
    }),
    ("MEM USED / ALLOCATED", |task| {
        beside([&task.used.into(), &task.record.allocated], &Kind::MEM)
    }),
    ("ALSO ALLOCATED", |task| others(&task.record.allocated)),
    ("COMMAND", |task| what_runs(&task.record.command, task.record.image.as_ref())),
];

/// The fields of one.
pub const FIELDS: &[Column<TaskView>] = &[
    ("Id", |task| task.record.id.to_string()),
    ("Name", |task| task.record.name.clone()),
    ("Job", |task| listed(task.record.job)),
    ("Index", |task| task.record.index.to_string()),
    ("Attempt", attempt),
    ("Command", |task| command_line(&task.record.command, usize::MAX)),
    ("Image", |task| task.record.image.as_ref().map(ToString::to_string).unwrap_or_default()),
    ("Volumes", |task| listed(task.record.volumes.iter().map(|own| &own.mount))),
    ("State", |task| task.status.to_string()),
    ("Health", |task| listed(task.status.health)),
    ("Health check", |task| listed(&task.record.health_check)),
    ("Paused", |task| {
        let pauses = task.record.pauses;
        let now = pauses.since.map(|since| format!("since {since}"));
        let earlier = (!pauses.earlier.is_zero())
            .then(|| format!("for {} earlier", span(pauses.earlier.as_secs_f64())));
        now.into_iter().chain(earlier).collect::<Vec<_>>().join(", and ")
    }),
    ("Since", |task| task.status.since.to_string()),
    ("SIGKILL at", |task| listed(task.status.kill_at)),
    ("Exit code", |task| listed(task.status.exit_code)),
    ("Signal", |task| listed(task.status.signal)),
    ("Launched", |task| task.record.launched_at.to_string()),
    ("Framework", |task| task.record.framework.to_string()),
    ("Submitted by", |task| listed(&task.record.submitted_by)),
    ("Role", |task| task.record.role.to_string()),
    ("Agent", |task| task.record.agent.to_string()),
    ("User", |task| listed(&task.record.user)),
    ("Class", |task| task.record.class.to_string()),
    ("Priority", |task| task.record.priority.to_string()),
    ("Gives way", |task| {
        String::from(match task.record.preemption {
            Preemption::Restart => "by being revoked",
            Preemption::Pause => "by being paused, if that is enough",
            _ => "by ending, as it cannot be paused",
        })
    }),
    ("Timeout", |task| listed(task.record.timeout.map(format_duration))),
    ("Grace", |task| format_duration(task.record.grace)),
    ("Shutdown delay", |task| {
        listed(
            Some(task.record.shutdown_delay).filter(|delay| !delay.is_zero()).map(format_duration),
        )
    }),
    ("Allocated", |task| resources(&task.record.allocated)),
    ("Borrowed", |task| resources(&task.record.borrowed)),
    ("Used", |task| if task.status.state.is_terminal() { String::new() } else { usage(task.used) }),
    ("Consumed", |task| {
        let Some(all) = task.status.consumed else { return String::new() };
        let [peak, read, written] = [all.peak_mem, all.read, all.written].map(size);
        format!(
            "{:.2}s of CPU time, {peak} of memory at its peak, {read} read, {written} written",
            all.cpu_time.as_secs_f64()
        )
    }),
    ("Ports", |task| listed(&task.record.ports)),
    ("GPUs", |task| listed(&task.record.gpus)),
    ("Labels", |task| listed(&task.record.labels)),
    ("Gang of task", |task| listed(task.record.gang)),
];

/// Its number from 1, or no text if its framework does not count attempts.
pub fn attempt(task: &TaskView) -> String {
    listed(Some(task.record.attempt).filter(|&attempt| attempt > 0))
}

/// Its state, unless `paused`, `storing` or `pulling` says more.
pub fn state_in_a_word(task: &TaskView) -> String {
    match task.status.state {
        TaskState::Running if task.record.pauses.is_paused() => "paused".into(),
        _ if task.status.is_storing() => "storing".into(),
        _ if task.status.is_pulling() => "pulling".into(),
        state => state.to_string(),
    }
}

/// How a task ended, for a sentence that has already said that it failed.
pub fn cause(status: &Status) -> String {
    if status.state == TaskState::Failed && !status.message.is_empty() {
        status.message.clone()
    } else {
        status.to_string()
    }
}
