//! Builds books by hand, so that one policy can be tested with no allocator and no other policy.

use std::fmt::Debug;
use std::str::FromStr;
use std::time::Duration;

use offerd_model::{Demand, RolePolicy, Time};

use super::{Action, Books};
use crate::primitives::{AgentKey, Amounts, DemandKey, GrantKey, Loan, Stage};
use crate::state::{Answer, Change, Grant, Slot, State};

pub(crate) fn parse<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// A demand for `count` tasks in a role.
pub(crate) fn demand(role: &str, shape: &str, count: u64) -> Demand {
    Demand::counted(parse("d"), parse(shape), count).in_role(parse(role))
}

/// Each of these leaves the indexes up to date.
impl Books {
    pub(crate) fn with_agents(count: usize, capacity: &str) -> (Self, Vec<AgentKey>) {
        let mut books = Self::default();
        let agents = (0..count).map(|_| books.add_agent(capacity, "a")).collect();
        (books, agents)
    }

    pub(crate) fn add_agent(&mut self, capacity: &str, rack: &str) -> AgentKey {
        let name = format!("n{}", self.agents().len());
        self.change(|state| {
            let capacity = state.admit(&parse(capacity), state.scale().total).unwrap();
            let agent = state.add_agent(&parse(&name), capacity);
            state.describe_agent(
                agent,
                [(parse("agent"), name), (parse("rack"), rack.into())].into(),
            );
            state.set_online(agent, true);
            agent
        })
    }

    pub(crate) fn set_policy(&mut self, role: &str, change: impl FnOnce(&mut RolePolicy)) {
        let mut policy = RolePolicy::default();
        change(&mut policy);
        self.change(|state| state.set_role(&parse(role), Some(policy)));
    }

    /// Adds a demand of a new framework. It is not in line yet.
    pub(crate) fn add_demand(&mut self, stated: &Demand) -> DemandKey {
        self.change(|state| {
            let framework = state.add_framework();
            state.add_demand(framework, stated, Loan::None, None, stated.count)
        })
    }

    /// Offers a demand room for one task, and announces the offer.
    pub(crate) fn offer(&mut self, demand: DemandKey, agent: AgentKey) -> GrantKey {
        let slot = Slot::in_free_room(agent, self.shape_of(demand).amounts.clone(), None);
        self.carry_out([Action::Offer(demand, slot)]);
        self.change(State::announce);
        *self.agent(agent).grants.last().unwrap()
    }

    /// Starts one task of a demand, a second after whatever came before.
    pub(crate) fn start(&mut self, key: DemandKey, agent: AgentKey, priority: i32) -> GrantKey {
        self.pass(Duration::from_secs(1));
        let offer = self.offer(key, agent);
        let mut task = Grant::clone(self.grant(offer));
        (task.stage, task.priority) = (Stage::Running, priority);
        let (tasks, left, filter) = (vec![task], Amounts::ZERO, Duration::ZERO);
        self.change(|state| state.answer(Answer { offers: &[offer], tasks, left, filter }))[0]
    }

    pub(crate) fn pass(&mut self, time: Duration) -> Time {
        self.change(|state| state.set_now(state.now() + time));
        self.now()
    }

    pub(crate) fn carry_out(&mut self, plan: impl IntoIterator<Item = Action>) {
        for action in plan {
            self.change(|state| action.apply_to(state));
        }
    }

    /// Shows `observe` each change since the last call.
    pub(crate) fn replay(&mut self, mut observe: impl FnMut(&Change, &Self)) {
        let mut changes = Vec::new();
        self.take_changes(&mut changes);
        for change in &changes {
            observe(change, self);
        }
    }

    pub(crate) fn change<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = self.edit(change);
        while let Some(agent) = self.pop_stale_agent() {
            self.refit_agent(agent);
        }
        self.refit_constraints();
        self.rerank();
        self.sort_roles();
        self.audit().unwrap();
        result
    }
}
