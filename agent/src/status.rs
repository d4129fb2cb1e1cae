//! What the keeper saw of a process, in the words of the protocol.

use offerd_model::{Reason, Status, TaskState, Time};

use crate::keeper::protocol::{Outcome, Progress};

pub(crate) fn status(progress: &Progress) -> Status {
    let stopped_for =
        progress.stop.as_ref().map(|stop| Reason::from_code(stop.reason).unwrap_or(Reason::Other));
    let Some(end) = &progress.end else {
        let (Some(stop), Some(reason)) = (&progress.stop, stopped_for) else {
            return Status::new(TaskState::Running, Time::from_micros(progress.started_at));
        };
        let mut status = Status::new(TaskState::Stopping, Time::from_micros(stop.since))
            .because(reason, stop_message(reason));
        status.kill_at = Some(Time::from_micros(stop.kill_at));
        return status;
    };

    let (state, reason, message) = match (stopped_for, &end.outcome) {
        (Some(reason), _) => (reason.state_when_stopped(), reason, stop_message(reason).into()),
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
    status.output_bytes = end.output_bytes;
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
fn stop_message(reason: Reason) -> &'static str {
    if reason == Reason::TimedOut { "ran past its timeout" } else { "" }
}
