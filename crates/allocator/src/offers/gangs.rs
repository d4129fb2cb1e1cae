//! Offering a whole gang at once.
//!
//! A gang's demand has either no offers or offers for exactly one gang, and likewise holds. Nothing is booked
//! for it until all of it fits, so it hoards nothing and two gangs cannot deadlock. The exception is gathering,
//! which is for one gang at a time and for a bounded time.

use super::{Declines, OfferPass, holds};
use crate::books::{Action, Books, Offering, Plan, Replaces, WhatIf};
use crate::placement::{Placement, gang_fit};
use crate::primitives::{AgentKey, DemandKey, GuaranteeKey, ShapeKey};
use crate::state::Slot;

/// A gang that is known to fit, in free room and in those of its holds that have filled.
#[derive(Debug)]
pub(crate) struct GangOffer {
    demand: DemandKey,
    pass: OfferPass,
    guarantee: Option<GuaranteeKey>,
    held: Vec<Slot>,
    /// For the other tasks: the shape of the tier on which they fit, and one choice of agents.
    shape: ShapeKey,
    agents: Vec<AgentKey>,
    /// Whether the gang's strategy may choose other agents. It may not if some are fixed already, by holds or by
    /// a reservation.
    is_free_to_choose: bool,
}

impl GangOffer {
    /// Holds that have filled decide the guarantee. If there is none, it is `guarantee`.
    pub(super) fn find(
        books: &Books,
        declines: &Declines,
        demand: DemandKey,
        guarantee: Option<GuaranteeKey>,
        pass: OfferPass,
    ) -> Option<Self> {
        let held = holds::filled_for_gang(books, demand);
        let guarantee = held.first().map_or(guarantee, |slot| slot.guarantee);
        let only = guarantee.and_then(|guarantee| books.guarantee(guarantee).coverage.agent);
        let tasks = books.demand(demand).size() - held.len() as u64;
        // The tasks of a paused gang each have their agent, so one's room is of no use to another.
        let is_pinned = books.demand(demand).resumes.is_some();
        if is_pinned && tasks > 0 && !held.is_empty() {
            return None;
        }
        let (shape, agents) = fit_in_free_room(books, declines, demand, tasks, only, pass)?;
        // A gathering hold keeps an amount of gpus and no devices, so it and the free room can count on the same one.
        let is_overbooked = |&key: &AgentKey| {
            let all = held.iter().map(|slot| slot.agent).chain(agents.iter().copied());
            let agent = books.agent(key);
            agent.gathers_for() == Some(demand)
                && all.filter(|&other| other == key).count() as u64
                    > books.shape(shape).slots_on(&agent.unbooked(), &agent.gpus)
        };
        if agents.iter().any(is_overbooked) {
            return None;
        }
        let is_free_to_choose = held.is_empty() && only.is_none() && !is_pinned;
        Some(Self { demand, pass, guarantee, held, shape, agents, is_free_to_choose })
    }

    pub(crate) fn demand(&self) -> DemandKey {
        self.demand
    }

    /// The agents on which it would take room that is free to all.
    pub(crate) fn free_room_on(&self) -> &[AgentKey] {
        if self.guarantee.is_none() && self.held.is_empty() { &self.agents } else { &[] }
    }

    /// What must be applied before the agents are chosen. Holds that have not filled would get in the way.
    pub(crate) fn preparation(&self) -> Plan {
        if self.is_free_to_choose { vec![Action::EndHoldsOf(self.demand)] } else { Plan::new() }
    }

    pub(super) fn place(
        self,
        books: &mut WhatIf<'_>,
        declines: &mut Declines,
        placement: &mut Placement,
    ) -> Plan {
        let Self { demand, pass, guarantee, held: mut slots, shape, mut agents, .. } = self;
        let free_room_on = agents.first().copied();
        if self.is_free_to_choose {
            // The choice is tried out on the books, so it cannot keep a set that they own.
            let refused = declines.refused(books, demand, pass).map(Clone::clone);
            agents = placement.choose_for_gang(books, demand, shape, agents, &refused.each_ref());
        }
        // If room was made for any of its tasks, all of them count as launched in that room.
        let held = slots.first().and_then(|slot| slot.held);
        for agent in agents {
            declines.note_offer(agent, pass);
            let amounts = books.shape(shape).amounts.clone();
            slots.push(Slot { held, ..Slot::in_free_room(agent, amounts, guarantee) });
        }
        let offering = Offering {
            demand,
            replaces: Replaces::Everything,
            slots,
            takes_turn: true,
            free_room_on,
        };
        vec![Action::OfferTogether(offering.into())]
    }
}

/// The first of a demand's tiers on which `tasks` fit in free room, and an agent for each. With `only`, they
/// must all fit on that agent.
pub(crate) fn fit_in_free_room(
    books: &Books,
    declines: &Declines,
    key: DemandKey,
    tasks: u64,
    only: Option<AgentKey>,
    pass: OfferPass,
) -> Option<(ShapeKey, Vec<AgentKey>)> {
    let (demand, refused) = (books.demand(key), declines.refused(books, key, pass));
    demand.tiers[..=demand.tier].iter().find_map(|tier| {
        let fit = match only {
            Some(agent) => {
                let agent = declines.would_take(books, key, agent, pass).then_some(agent);
                gang_fit::in_free_room(books, tier.shape, tasks, agent.into_iter())
            }
            None => {
                let agents = books.fit(tier.shape).now.cycle(0, &refused);
                gang_fit::in_free_room(books, tier.shape, tasks, agents)
            }
        };
        Some((tier.shape, fit.ok()?))
    })
}
