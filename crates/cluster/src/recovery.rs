//! A master starts from what an earlier one stored, and waits for its agents to report their tasks.
//!
//! It revokes nothing until its view is fit to judge by: all the agents are back, or most are and the
//! rest have stopped coming, or `agent-timeout` has passed and the rest are unreachable.

use std::time::Duration;

use offerd_model::{Term, Time};
use offerd_resources::Resources;

use crate::agents::Agent;
use crate::frameworks::Presence;
use crate::stored::{Stored, StoredAgent, StoredFramework};
use crate::{Cluster, Timer};

/// With no agent back for so long, those that are running have all come. It is above their longest pause.
const LULL: Duration = Duration::from_secs(5);
/// A framework gets at least this long to return, as it was the master that went away.
const LEAST_FAILOVER: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default)]
pub(crate) struct Recovery {
    /// The agents that were reachable when the last master ended, and those of them not heard of since.
    expected: u64,
    pub(crate) awaited: u64,
    last_return: Time,
    /// Whether there may be agents that the store does not have.
    may_miss_agents: bool,
}

impl Cluster {
    /// A cluster that has a store. `term` must be higher than that of any earlier master of it.
    pub fn recover(term: Term, stored: Stored, now: Time) -> Self {
        let Stored { policy, agents, frameworks, stops, whole_since } = stored;
        let mut cluster = Self::new(term, policy, now);
        (cluster.whole_since, cluster.operator_stops) = (whole_since, stops);
        agents.into_values().for_each(|agent| cluster.expect_agent(agent, now));
        for (id, framework) in frameworks {
            match framework {
                StoredFramework::Present { name, failover_timeout, incarnation, owner } => {
                    cluster.add_framework(
                        id,
                        failover_timeout,
                        Some(now + failover_timeout.max(LEAST_FAILOVER)),
                    );
                    let framework = cluster.framework_mut(id);
                    (framework.name, framework.holder.incarnation, framework.owner) =
                        (name, incarnation, owner);
                }
                StoredFramework::Removed => _ = cluster.removed_frameworks.insert(id),
            }
        }
        cluster.journal.has_store = true;
        // The last master may have ended between removing an agent and its stops.
        let stopping = cluster.operator_stops.keys().map(|(agent, _)| agent.clone());
        for agent in
            stopping.filter(|agent| !cluster.agent_keys.contains_key(agent)).collect::<Vec<_>>()
        {
            cluster.drop_operator_stops(&agent, |_| true);
        }
        let awaited = cluster.recovery.awaited;
        cluster.recovery = Recovery {
            expected: awaited,
            awaited,
            last_return: now,
            may_miss_agents: whole_since >= term,
        };
        if awaited > 0 || cluster.recovery.may_miss_agents {
            cluster.allocator.recount_until(now + cluster.policy.settings.agent_timeout);
            cluster.timers.insert((now + LULL, Timer::Lull));
        }
        cluster
    }

    /// An agent has registered for the first time in this term, or never will.
    pub(crate) fn note_return(&mut self, was_awaited: bool, now: Time) {
        self.recovery.awaited -= u64::from(was_awaited);
        if self.recovery.awaited == 0 && !self.recovery.may_miss_agents {
            self.allocator.end_recount();
        } else if was_awaited || self.recovery.may_miss_agents {
            self.timers.remove(&(self.recovery.last_return + LULL, Timer::Lull));
            self.timers.insert((now + LULL, Timer::Lull));
            self.recovery.last_return = now;
        }
    }

    /// No process could take a framework over while the master was suspended.
    pub(crate) fn restart_failover_timeouts(&mut self, now: Time) {
        let away = self
            .frameworks
            .iter()
            .filter(|(_, framework)| matches!(framework.presence, Presence::Away(_)));
        for (id, timeout) in
            away.map(|(&id, framework)| (id, framework.failover_timeout)).collect::<Vec<_>>()
        {
            self.set_presence(id, Presence::Away(now + timeout.max(LEAST_FAILOVER)));
        }
    }

    pub(crate) fn note_lull(&mut self) {
        let Recovery { expected, awaited, .. } = self.recovery;
        if awaited == 0 || 2 * awaited < expected {
            self.allocator.trust_view();
        }
    }

    fn expect_agent(&mut self, stored: StoredAgent, now: Time) {
        let (name, nothing) = (stored.spec.name.clone(), Resources::default());
        let key = self.allocator.add_agent(&name, &nothing).expect("nothing is never too much");
        self.agent_keys.insert(name.clone(), key);
        let mut agent = Agent::new(stored.spec, stored.silent_since.unwrap_or(now));
        (agent.joined, agent.remembers_since) = (stored.joined, stored.remembers_since);
        // One that the books cannot take in hears why when it registers.
        let is_awaited = stored.silent_since.is_none()
            && self.allocator.set_capacity(key, &agent.spec.capacity).is_ok();
        if is_awaited {
            self.allocator.describe_agent(key, agent.spec.facts());
        }
        self.agents.push(agent);
        if is_awaited {
            self.recovery.awaited += 1;
            self.check_silence_at(key, now + self.policy.settings.agent_timeout);
        } else {
            self.totals.unreachable_agents += 1;
        }
        self.update_service(key, now);
    }
}
