//! How often agents report, and when they are told to forget tasks.
//!
//! A message costs the master far more than what is in it, so a large cluster makes do with fewer.
//! Its agents report their usage less often, and an order to forget a task waits for company.

use std::time::Duration;

use offerd_allocator::AgentKey;
use offerd_model::agent::Order;
use offerd_model::{TaskId, limits};

use crate::Cluster;

const SHORTEST: Duration = Duration::from_secs(1);
/// The interval doubles as often as it takes to keep to this many reports a second.
const REPORTS_A_SECOND: usize = 1000;
/// An agent reports at least this often within `agent-timeout`.
const REPORTS_PER_TIMEOUT: u32 = 4;

/// One agent's side of this.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reporting {
    /// What it was last told.
    every: Duration,
    /// If its link ends first, it lists these when it registers, and is told again.
    to_forget: Vec<TaskId>,
}

impl Cluster {
    fn report_every(&self) -> Duration {
        let factor = self.agent_keys.len().div_ceil(REPORTS_A_SECOND).next_power_of_two();
        let longest =
            limits::USAGE_EVERY.min(self.policy.settings.agent_timeout / REPORTS_PER_TIMEOUT);
        (SHORTEST * factor as u32).min(longest)
    }

    pub(crate) fn tell_how_often(&mut self, key: AgentKey) {
        let report_every = self.report_every();
        self.agents[key.index()].reporting.every = report_every;
        self.order(key, Order::Registered { term: self.term, report_every });
    }

    /// Agents hear of a new interval as they report, and so not all at once.
    pub(crate) fn answer_report(&mut self, key: AgentKey) {
        if self.agents[key.index()].reporting.every != self.report_every() {
            self.tell_how_often(key);
        }
        self.send_forgets(key);
    }

    pub(crate) fn order_to_forget(&mut self, key: AgentKey, task: TaskId) {
        let reporting = &mut self.agents[key.index()].reporting;
        reporting.to_forget.push(task);
        if reporting.every <= SHORTEST {
            self.send_forgets(key);
        }
    }

    pub(crate) fn send_forgets(&mut self, key: AgentKey) {
        for task in std::mem::take(&mut self.agents[key.index()].reporting.to_forget) {
            self.order(key, Order::Forget(task));
        }
    }
}
