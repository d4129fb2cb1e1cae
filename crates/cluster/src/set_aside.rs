//! An agent that keeps failing to start tasks is set aside, or it would swallow one after another.
//!
//! Only failures that the agent itself puts down to its machine count, and any task that starts there
//! clears them. After its rest, one more is enough to set it aside for twice as long.

use std::time::Duration;

use offerd_allocator::AgentKey;
use offerd_model::{Reason, Status, Time};

use crate::{Cluster, Notice, Timer};

const FAULTS_IN_A_ROW: u32 = 3;
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default)]
pub(crate) struct Health {
    faults: u32,
    /// Its last fault, and the end of its rest.
    pub(crate) set_aside: Option<(String, Time)>,
}

impl Cluster {
    /// Takes in the first that an agent says of a launch.
    pub(crate) fn note_first_status(&mut self, key: AgentKey, status: &Status, now: Time) {
        let agent = &mut self.agents[key.index()];
        let health = &mut agent.health;
        match status.reason {
            // It was launched before the rest began, or says nothing of the machine.
            _ if health.set_aside.is_some() => {}
            Some(Reason::AgentFault) => {
                health.faults += 1;
                let Some(rests) = health.faults.checked_sub(FAULTS_IN_A_ROW) else { return };
                let until = now + offerd_model::doubled(FIRST_REST, rests, LONGEST_REST);
                health.set_aside = Some((status.message.clone(), until));
                let notice = Notice::AgentSetAside {
                    agent: agent.spec.name.clone(),
                    why: status.message.clone(),
                    until,
                };
                self.note(notice);
                self.timers.insert((until, Timer::EndRest(key)));
                self.update_service(key, now);
            }
            None if status.state == offerd_model::TaskState::Running => health.faults = 0,
            _ => {}
        }
    }

    pub(crate) fn end_rest(&mut self, key: AgentKey, now: Time) {
        if let Some((_, until)) = self.agents[key.index()].health.set_aside.take() {
            self.timers.remove(&(until, Timer::EndRest(key)));
            self.update_service(key, now);
        }
    }
}
