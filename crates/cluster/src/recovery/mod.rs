//! What a master does about the tasks of its predecessors.
//!
//! Running tasks are stored only on their agents. So a new master starts from the store, and learns of the tasks as
//! each agent registers. Until enough agents have, the [`RecoveryGate`] holds back revocation, and a framework's
//! question about a launch waits in [`OpenQuestions`].

mod gate;
mod questions;
pub(crate) mod reconcile;

use offerd_model::TaskRecord;

pub(crate) use self::gate::RecoveryGate;
pub(crate) use self::questions::OpenQuestions;
use crate::agents::Agent;
use crate::term::TermInfo;

/// Whether to adopt a task that an agent reports and that this master does not know.
///
/// It must be from an earlier term, and must not have been reported lost. Its record must also be one that a master
/// could have made. Any other could name a framework or a gang whose id this master has yet to give out.
pub(crate) fn may_adopt(task: &TaskRecord, agent: &Agent, info: TermInfo) -> bool {
    let term = task.id.term();
    let is_plausible =
        task.framework.term() <= term && task.gang.is_none_or(|first| first.term() == term);
    term < info.term && is_plausible && !agent.was_given_up(task.id, info)
}
