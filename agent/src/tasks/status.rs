//! Turns what the keeper saw of a task's processes into the status that the master is told.

// A field of the keeper's that is named and then not used has been forgotten.
#![deny(unused_variables)]

use offerd_model::{Class, Reason, Status, StatusParts, TaskRecord, TaskState, Time};
use offerd_resources::Kind;

use crate::keeper::protocol::{End, OutOfMemory, Outcome, Progress, Stopping};

pub(super) fn status(progress: &Progress, record: &TaskRecord) -> Status {
    let Progress {
        pid,
        started_at,
        stop,
        end,
        waits_for,
        output_lost,
        output_error,
        task: _,
        record: _,
        cgroup: _,
        tag: _,
        is_output_news: _,
    } = progress;
    let mut status = match (end, stop.as_ref().map(stopping)) {
        (Some(end), stopping) => ended(end, stopping, record),
        (None, Some(stopping)) => stopping,
        (None, None) if *pid == 0 => starting(record, waits_for.clone()),
        (None, None) => Status::new(TaskState::Running, Time::from_micros(*started_at)),
    };
    if *output_lost > 0 {
        let lost = Kind::DISK.format_rounded(*output_lost);
        let loss = format!("{lost} of its output could not be stored ({output_error})");
        (status.output_lost, status.message) = (*output_lost, joined(status.message, &loss));
    }
    status
}

/// The status of a task whose start is waiting for something.
pub(super) fn starting(record: &TaskRecord, waits_for: String) -> Status {
    let mut status = Status::new(TaskState::Starting, record.launched_at);
    status.message = waits_for;
    status
}

pub(super) fn joined(first: String, second: &str) -> String {
    match (first.is_empty(), second.is_empty()) {
        (false, false) => format!("{first}; {second}"),
        _ => first + second,
    }
}

fn stopping(Stopping { reason, since, kill_at, message }: &Stopping) -> Status {
    let reason = Reason::from_code(*reason).unwrap_or(Reason::Other);
    // The message is empty for a stop that the master ordered, and the master fills it in.
    let has_run_out = reason == Reason::TimedOut && message.is_empty();
    let message = if has_run_out { "ran past its timeout" } else { message };
    let mut status =
        Status::new(TaskState::Stopping, Time::from_micros(*since)).because(reason, message);
    status.kill_at = Some(Time::from_micros(*kill_at));
    status
}

/// If the task was stopped or killed, the reason for that outranks how its first process ended.
fn ended(end: &End, stopping: Option<Status>, record: &TaskRecord) -> Status {
    let End { at, output_bytes, outcome, consumed, out_of_memory, hint } = end;
    let stopped = stopping
        .and_then(|stopping| Some((stopping.reason?, stopping.message)))
        .or_else(|| why_killed((*out_of_memory).try_into().unwrap_or_default(), record));
    let (state, reason, message) = match (stopped, outcome) {
        (Some((reason, message)), _) => (reason.state_when_stopped(), reason, message),
        (None, Some(Outcome::Exited(0))) => (TaskState::Finished, Reason::Exited, String::new()),
        (None, Some(Outcome::Exited(code))) => {
            (TaskState::Failed, Reason::Exited, joined(format!("exited with status {code}"), hint))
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
    // A program that cannot be run gets the status that a shell would give it.
    let (exit_code, signal) = match *outcome {
        Some(Outcome::Exited(code)) => (Some(code), None),
        Some(Outcome::Signaled(signal)) => (None, Some(signal)),
        Some(Outcome::NotFound(_)) => (Some(127), None),
        Some(Outcome::NotRunnable(_)) => (Some(126), None),
        Some(Outcome::Fault(_)) | None => (None, None),
    };
    let status = StatusParts {
        state,
        reason: Some(reason),
        message,
        since: Time::from_micros(*at),
        kill_at: None,
        exit_code,
        signal,
        output_bytes: *output_bytes,
        output_lost: 0,
        consumed: consumed.map(Into::into),
        health: None,
    };
    status.into()
}

fn why_killed(out_of_memory: OutOfMemory, task: &TaskRecord) -> Option<(Reason, String)> {
    let reason = if task.class == Class::Borrowed { Reason::Evicted } else { Reason::OutOfMemory };
    match out_of_memory {
        OutOfMemory::No => None,
        OutOfMemory::Limit => Some((Reason::OutOfMemory, over_limit(task, &Kind::MEM, None))),
        OutOfMemory::Machine => Some((reason, "the machine ran out of memory".into())),
    }
}

/// The message for a task that has passed its allocation of `kind`.
pub(crate) fn over_limit(task: &TaskRecord, kind: &Kind, used: Option<u64>) -> String {
    let (limit, what) = (
        kind.format_rounded(task.allocated.get(kind)),
        if *kind == Kind::MEM { "memory" } else { "disk" },
    );
    let used =
        used.map(|used| format!(", and used {}", kind.format_rounded(used))).unwrap_or_default();
    format!("ran out of {what}: it was allocated {limit}{used}")
}
