//! What the keeper saw of a process, in the words of the protocol.

use offerd_model::{Class, Reason, Status, TaskRecord, TaskState, Time};

use offerd_resources::Kind;

use crate::keeper::protocol::{OutOfMemory, Outcome, Progress, Stopping};

pub(crate) fn status(progress: &Progress, task: &TaskRecord) -> Status {
    let Some(end) = &progress.end else {
        let Some(stop) = &progress.stop else {
            return Status::new(TaskState::Running, Time::from_micros(progress.started_at));
        };
        let (reason, message) = why_stopped(stop);
        let mut status = Status::new(TaskState::Stopping, Time::from_micros(stop.since))
            .because(reason, message);
        status.kill_at = Some(Time::from_micros(stop.kill_at));
        return status;
    };

    let stopped =
        progress.stop.as_ref().map(why_stopped).or_else(|| why_killed(end.out_of_memory(), task));
    let (state, reason, message) = match (stopped, &end.outcome) {
        (Some((reason, message)), _) => (reason.state_when_stopped(), reason, message),
        (None, Some(Outcome::Exited(0))) => (TaskState::Finished, Reason::Exited, String::new()),
        (None, Some(Outcome::Exited(code))) => {
            (TaskState::Failed, Reason::Exited, format!("exited with status {code}"))
        }
        (None, Some(Outcome::Signaled(signal))) => {
            (TaskState::Failed, Reason::Signaled, format!("died of signal {signal}"))
        }
        (None, Some(Outcome::NotFound(message) | Outcome::NotRunnable(message))) => {
            (TaskState::Failed, Reason::BadCommand, message.clone())
        }
        (None, Some(Outcome::Fault(message))) => {
            (TaskState::Failed, Reason::AgentFault, message.clone())
        }
        (None, None) => (TaskState::Failed, Reason::Other, String::new()),
    };
    let mut status = Status::new(state, Time::from_micros(end.at)).because(reason, message);
    (status.output_bytes, status.consumed) = (end.output_bytes, end.consumed.map(Into::into));
    // A program that cannot be run gets the status that a shell would give it.
    match end.outcome {
        Some(Outcome::Exited(code)) => status.exit_code = Some(code),
        Some(Outcome::Signaled(signal)) => status.signal = Some(signal),
        Some(Outcome::NotFound(_)) => status.exit_code = Some(127),
        Some(Outcome::NotRunnable(_)) => status.exit_code = Some(126),
        Some(Outcome::Fault(_)) | None => {}
    }
    status
}

/// The master words the reasons that were its own.
fn why_stopped(stop: &Stopping) -> (Reason, String) {
    match Reason::from_code(stop.reason).unwrap_or(Reason::Other) {
        Reason::TimedOut => (Reason::TimedOut, "ran past its timeout".into()),
        reason => (reason, stop.message.clone()),
    }
}

fn why_killed(out_of_memory: OutOfMemory, task: &TaskRecord) -> Option<(Reason, String)> {
    let reason = if task.class == Class::Borrowed { Reason::Evicted } else { Reason::OutOfMemory };
    match out_of_memory {
        OutOfMemory::No => None,
        OutOfMemory::Limit => Some((Reason::OutOfMemory, over_limit(task, &Kind::MEM, None))),
        OutOfMemory::Machine => Some((reason, "the machine ran out of memory".into())),
    }
}

/// For a task that has passed its allocation of `kind`.
pub(crate) fn over_limit(task: &TaskRecord, kind: &Kind, used: Option<u64>) -> String {
    let (limit, what) = (
        kind.format_rounded(task.allocated.get(kind)),
        if *kind == Kind::MEM { "memory" } else { "disk" },
    );
    let used =
        used.map(|used| format!(", and used {}", kind.format_rounded(used))).unwrap_or_default();
    format!("ran out of {what}: it was allocated {limit}{used}")
}
