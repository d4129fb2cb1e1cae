//! Turning a hold into an offer, once the room that it keeps has come free.
//!
//! Revocation makes the holds. A claim's hold waits for its victims to stop, and a gathering hold waits for
//! tasks to end by themselves. Room that victims have left is for their claimants, so gathering holds come last.

use rustc_hash::FxHashMap;

use crate::books::{Action, Books, Offering, Replaces};
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::gpus::{self, Device, Portion};
use crate::primitives::{Account, AgentKey, Amounts, DemandKey, GPUS, GrantKey, Stage};
use crate::quota::limits;
use crate::state::{Grant, Slot};

/// Goes through the holds on one agent, the oldest first.
#[derive(Debug)]
pub(crate) struct Filling {
    holds: std::vec::IntoIter<GrantKey>,
    /// The gangs that have been looked at. One look covers all the holds of a gang.
    gangs: Vec<DemandKey>,
    /// The agent, until its gathering hold has been looked at.
    agent: Option<AgentKey>,
}

impl Filling {
    /// `None` if the agent has no holds.
    pub(crate) fn on(books: &Books, key: AgentKey) -> Option<Self> {
        let agent = books.agent(key);
        (!agent.holds.is_empty() || agent.kept.is_some()).then(|| Self {
            holds: agent.holds.clone().into_iter(),
            gangs: Vec::new(),
            agent: Some(key),
        })
    }

    pub(crate) fn next(&mut self, books: &Books) -> Option<Action> {
        for key in self.holds.by_ref() {
            // An offer for one hold can make its demand give up another.
            let Some(&Grant { demand, .. }) = books.grants().get(key) else { continue };
            if self.gangs.contains(&demand) {
                continue;
            }
            if books.demand(demand).gang.is_some() {
                self.gangs.push(demand);
            }
            if books.with_gang(key).any(|hold| is_spoilt(books, books.grant(hold))) {
                return Some(Action::EndHold(key));
            }
            if let Some(action) = fill(books, key) {
                return Some(action);
            }
        }
        fill_gathering(books, books.agent(self.agent.take()?).gathers_for()?)
    }
}

/// Offers a gathering hold, if all its room has come free.
fn fill_gathering(books: &Books, key: DemandKey) -> Option<Action> {
    let (demand, gathering) = (books.demand(key), books.gathering_of(key)?);
    let (shape, tasks) =
        (demand.loosest(), gathering.tasks.iter().map(|(&agent, &tasks)| (agent, tasks)));
    let breaks_a_must = |&agent| {
        books.shape(shape).constraints.failed(agent, books.domains(), books.labels()).is_some()
    };
    if gathering.tasks.keys().any(breaks_a_must)
        || gang_fit::fit(books, shape, demand.size(), tasks, OtherTasks::Counted).is_err()
    {
        return Some(Action::EndGathering(key));
    }
    let slots = gathered(books, key);
    if (slots.len() as u64) < demand.size() {
        // The rest of a gang may fit in room that is free to all.
        return (!slots.is_empty()).then_some(Action::Wake(key));
    }
    if let Some(role) = limits::short_for(books, key, Account::all) {
        return Some(Action::AwaitLimit { demand: key, role });
    }
    let offering = Offering {
        demand: key,
        replaces: Replaces::Gathering,
        slots,
        takes_turn: true,
        free_room_on: None,
    };
    Some(Action::OfferTogether(offering.into()))
}

/// A slot for each task of a gathering hold for which there is room now.
fn gathered(books: &Books, key: DemandKey) -> Vec<Slot> {
    let (Some(gathering), shape) = (books.gathering_of(key), books.shape_of(key)) else {
        return Vec::new();
    };
    let slots = |(&key, &tasks): (&AgentKey, &u64)| {
        let (agent, slot) =
            (books.agent(key), Slot::in_free_room(key, shape.amounts.clone(), None));
        let count = shape.slots_on(&agent.unbooked(), &agent.gpus).min(tasks);
        std::iter::repeat_n(Slot { held: Some(gathering.min_run), ..slot }, count as usize)
    };
    gathering.tasks.iter().flat_map(slots).collect()
}

/// Offers a hold, with the rest of its gang, if there is room for all that now.
fn fill(books: &Books, key: GrantKey) -> Option<Action> {
    let hold = books.grant(key);
    let demand = hold.demand;
    let slots = match books.demand(demand).gang {
        Some(size) => {
            Some(filled_for_gang(books, demand)).filter(|all| all.len() as u64 == size)?
        }
        None => vec![Slot::in_hold(hold, devices_if_filled(books, hold)?)],
    };
    if let Some(role) = limits::short_for(books, demand, Account::occupied) {
        return Some(Action::AwaitLimit { demand, role });
    }
    let takes_turn = hold.is_gathered();
    let offering =
        Offering { demand, replaces: Replaces::Hold(key), slots, takes_turn, free_room_on: None };
    Some(Action::OfferTogether(offering.into()))
}

/// Whether tasks have come or gone, so that one of the demand's musts no longer holds where the room is kept.
fn is_spoilt(books: &Books, hold: &Grant) -> bool {
    let checks = &books.shape(books.demand(hold.demand).loosest()).constraints.checks;
    checks.iter().any(|check| {
        let domain = books.domains().of(hold.agent, &check.rule.attribute);
        !domain.is_some_and(|domain| check.still_passes(domain, books.labels()))
    })
}

/// If there is room for a hold now: the devices that were planned, or others that have come free sooner.
fn devices_if_filled(books: &Books, hold: &Grant) -> Option<Vec<Portion>> {
    let agent = books.agent(hold.agent);
    if !agent.vacant().contains(&hold.amounts) {
        return None;
    }
    let devices = agent.gpus.devices();
    if hold.gpus.iter().all(|on| on.amount <= devices[on.device].vacant()) {
        return Some(hold.gpus.clone());
    }
    let beside_other_holds = devices.iter().enumerate().map(|(index, device)| {
        device.vacant().saturating_sub(device.at(Stage::Hold) - gpus::amount_on(&hold.gpus, index))
    });
    gpus::choose(beside_other_holds, hold.amounts[GPUS])
}

/// A slot for each of a gang's holds for which there is room now.
pub(super) fn filled_for_gang(books: &Books, demand: DemandKey) -> Vec<Slot> {
    if books.demand(demand).holds.is_empty() {
        // A gathering hold is in no label's count, so the rest of a gang that counts tasks could not be fitted beside it.
        let counts_tasks = !books.shape_of(demand).constraints.checks.is_empty();
        return if counts_tasks { Vec::new() } else { gathered(books, demand) };
    }
    let (mut rooms, mut filled) = (FxHashMap::default(), Vec::new());
    for (_, hold) in books.demand(demand).holds.iter() {
        let hold = books.grant(hold);
        let room = rooms.entry(hold.agent).or_insert_with(|| Vacancy::on(books, hold.agent));
        if !is_spoilt(books, hold) && room.fits(hold) {
            room.take(hold);
            filled.push(Slot::in_hold(hold, hold.gpus.clone()));
        }
    }
    filled
}

/// The vacant room on one agent that a gang's holds may use.
struct Vacancy {
    amounts: Amounts,
    devices: Vec<u64>,
}

impl Vacancy {
    fn on(books: &Books, agent: AgentKey) -> Self {
        let agent = books.agent(agent);
        Self {
            amounts: agent.vacant(),
            devices: agent.gpus.devices().iter().map(Device::vacant).collect(),
        }
    }

    fn fits(&self, hold: &Grant) -> bool {
        self.amounts.contains(&hold.amounts)
            && hold.gpus.iter().all(|on| on.amount <= self.devices[on.device])
    }

    fn take(&mut self, hold: &Grant) {
        self.amounts = self.amounts.saturating_sub(&hold.amounts);
        for on in &hold.gpus {
            self.devices[on.device] = self.devices[on.device].saturating_sub(on.amount);
        }
    }
}
