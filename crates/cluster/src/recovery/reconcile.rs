//! Decides what became of a launch that a framework asks about, because the master did not list it.
//!
//! The master keeps every task of its own term until the end is acknowledged. So a launch of this term that it does
//! not know never arrived. Of a launch of an earlier term only the agent knows, and the question waits until that
//! agent has registered. If the agent does not list the launch, and has forgotten nothing since that term, the launch
//! never started. Otherwise it is lost.

use offerd_model::framework::Reconcile;
use offerd_model::{FrameworkId, Invalid, Reason, Status, TaskState, Time};

use crate::agents::Agents;
use crate::tasks::Tasks;
use crate::term::TermInfo;

/// Checks a question, and returns whether it must wait for its agent to register.
pub(crate) fn must_wait(
    question: &Reconcile,
    agents: &Agents,
    info: TermInfo,
) -> Result<bool, Invalid> {
    question.validate()?;
    if question.term > info.term {
        return Err(Invalid::new("the launch is of a later term than this master's"));
    }
    let may_still_register = match agents.named(&question.agent) {
        Some(agent) => !agent.has_registered(),
        None => question.term < info.whole_since && !agents.was_removed(&question.agent),
    };
    Ok(question.term < info.term && may_still_register)
}

/// The answer to a question that need not wait any longer. There is none if the task has been adopted since the
/// framework subscribed, because the framework was sent an update then.
pub(crate) fn answer(
    framework: FrameworkId,
    question: &Reconcile,
    agents: &Agents,
    tasks: &Tasks,
    info: TermInfo,
    now: Time,
) -> Option<Status> {
    let key = agents.key_of(&question.agent);
    let mut records =
        key.into_iter().flat_map(|key| tasks.each(tasks.on_agent(key))).map(|task| task.record());
    if records.any(|task| task.framework == framework && task.launch == question.launch) {
        return None;
    }
    let never_started =
        |why| Status::new(TaskState::NeverStarted, now).because(Reason::NotDelivered, why);
    let lost = Status::new(TaskState::Lost, now);
    let remembered_terms =
        key.map(|key| agents[key].remembers_since().max(info.whole_since)..info.term);
    Some(match remembered_terms {
        _ if question.term == info.term && question.task.is_none() => {
            never_started("the connection broke before the launch was booked")
        }
        Some(terms) if terms.contains(&question.term) => {
            never_started("the master went away before the launch reached the agent")
        }
        Some(_) => lost.because(Reason::AgentForgot, "its agent does not have it"),
        None => lost.because(Reason::AgentRemoved, "its agent is no longer in the cluster"),
    })
}

/// The answer for now, to a question whose agent has not registered within `agent-timeout`.
pub(crate) fn overdue(question: &Reconcile, now: Time) -> Status {
    let message = format!("agent {} has not come back since the master restarted", question.agent);
    Status::new(TaskState::Unknown, now).because(Reason::AgentUnreachable, message)
}
