//! Gangs: offered, launched and taken back whole.
//!
//! A gang's demand has either no offers or offers for exactly one gang, and likewise holds. Nothing
//! is booked for it until all of it fits, so it hoards nothing and two gangs cannot deadlock. The
//! exception is gathering, which is for one gang at a time and for a bounded time.

use std::sync::Arc;

use offerd_model::{RescindReason, TaskId, Time};
use rustc_hash::FxHashMap;

use crate::amounts::Amounts;
use crate::books::{Grant, Stage};
use crate::labels::Tags;
use crate::round::Pass;
use crate::{AgentKey, Allocator, DemandKey, GrantKey, GuaranteeKey, ShapeKey, gpus};

impl Allocator {
    /// A grant, and all that share its fate: the offers, the holds or the running tasks of its gang.
    pub(crate) fn unit(&self, key: GrantKey) -> impl Iterator<Item = GrantKey> + Clone {
        let grant = &self.grants[key];
        let gang = self.demands.get(grant.demand).filter(|demand| demand.gang.is_some());
        let promised = match grant.stage {
            Stage::Hold => gang.map(|gang| &gang.holds),
            Stage::Offer => gang.map(|gang| &gang.offers),
            Stage::Running | Stage::Leaving => None,
        };
        let tasks = grant.tags.gang.iter().flat_map(|gang| &self.gangs[gang]).copied();
        let others = promised.into_iter().flatten().map(|&(_, other)| other).chain(tasks);
        [key].into_iter().chain(
            others.filter(move |&other| other != key && self.grants[other].stage == grant.stage),
        )
    }

    pub(crate) fn unit_amounts(&self, key: GrantKey) -> Amounts {
        self.unit(key).fold(Amounts::ZERO, |sum, key| sum + &self.grants[key].amounts)
    }

    /// Gives up a gang's offers unless they are whole and wanted, and likewise its holds.
    pub(crate) fn keep_whole(&mut self, key: DemandKey, size: u64) {
        let demand = &self.demands[key];
        let wanted = demand.wanted >= Some(size);
        if !wanted || demand.offered != size {
            let reason = if wanted { RescindReason::Gang } else { RescindReason::DemandChanged };
            while let Some(&(_, offer)) = self.demands[key].offers.first() {
                self.close_offer(offer, Some(reason));
            }
        }
        let demand = &self.demands[key];
        if !wanted || demand.offered > 0 {
            self.remove_holds_of(key);
        }
    }

    /// Offers a whole gang, if it fits in free room and in those of its holds that have filled.
    pub(crate) fn serve_gang(
        &mut self,
        key: DemandKey,
        guarantee: Option<GuaranteeKey>,
        pass: Pass,
        now: Time,
    ) -> bool {
        let filled = self.filled_holds(key);
        let guarantee = filled.first().map_or(guarantee, |&hold| self.grants[hold].guarantee);
        let only = guarantee.and_then(|guarantee| self.guarantees[guarantee].agent);
        let tasks = self.demands[key].size() - filled.len() as u64;
        let Some((shape, seats)) = self.free_seats(key, tasks, only, pass) else { return false };

        if let Some(&agent) = seats.first() {
            self.note_placement(key, agent);
        }
        let by_strategy = filled.is_empty() && only.is_none();
        let earned = filled.first().map(|&hold| self.grants[hold].min_run);
        self.offer_holds(key, &filled, now);
        let seats =
            if by_strategy { self.seats_by_strategy(key, shape, seats, pass, now) } else { seats };
        for agent in seats {
            if pass == Pass::Leftovers {
                self.forget_who_passed(agent);
            }
            self.draft_in_free_room(key, agent, self.shapes[shape].amounts.clone(), guarantee, now);
        }
        for &(_, offer) in &self.demands[key].offers {
            (self.grants[offer].from_hold, self.grants[offer].min_run) =
                (earned.is_some(), earned.unwrap_or_default());
        }
        self.take_turn(key);
        self.settle(key);
        self.catch_up(now);
        true
    }

    pub(crate) fn free_seats(
        &self,
        key: DemandKey,
        tasks: u64,
        only: Option<AgentKey>,
        pass: Pass,
    ) -> Option<(ShapeKey, Vec<AgentKey>)> {
        let (demand, refused) = (&self.demands[key], self.refused(key, pass));
        demand.ladder[..=demand.rung].iter().find_map(|rung| {
            let shape = &self.shapes[rung.shape];
            let anywhere = shape.fits.cycle(0, &refused).take_while(|_| only.is_none());
            let agents =
                only.filter(|&agent| self.would_take(key, agent, pass)).into_iter().chain(anywhere);
            Some((rung.shape, self.seat_in_free_room(shape, tasks, agents).ok()?))
        })
    }

    /// Tries the strategy a task at a time, with holds that are taken away again. `sure` are seats
    /// that are known to do. They stand if caps lead the strategy into a dead end.
    fn seats_by_strategy(
        &mut self,
        key: DemandKey,
        shape: ShapeKey,
        sure: Vec<AgentKey>,
        pass: Pass,
        now: Time,
    ) -> Vec<AgentKey> {
        let bound = !self.binding_domains(&self.shapes[shape], sure[0]).is_empty();
        let mut seats = Vec::new();
        while seats.len() < sure.len() {
            self.refit_stale();
            let chosen = if bound && seats.is_empty() {
                Some(sure[0])
            } else {
                self.choose_for(key, shape, pass)
            };
            let Some(agent) = chosen else { break };
            let devices = self.free_devices(agent, &self.shapes[shape].amounts);
            self.add_hold(key, agent, None, devices, now);
            self.refit(agent);
            seats.push(agent);
        }
        self.remove_holds_of(key);
        if seats.len() == sure.len() { seats } else { sure }
    }

    /// The holds of a gang for which there is room now.
    pub(crate) fn filled_holds(&self, key: DemandKey) -> Vec<GrantKey> {
        let mut rooms = FxHashMap::default();
        let filled = |&hold: &GrantKey| {
            let (grant, agent) = (&self.grants[hold], &self.agents[self.grants[hold].agent]);
            let (room, devices) = rooms.entry(grant.agent).or_insert_with(|| {
                let mut devices: Vec<_> =
                    agent.gpus.devices().iter().map(gpus::Device::vacant).collect();
                let mut room = agent.vacant();
                // Room that victims have left is for their claimants, so gathering comes last.
                let others = agent.holds.iter().map(|&other| &self.grants[other]);
                for other in others.filter(|other| other.demand != key && !grant.min_run.is_zero())
                {
                    room = room.saturating_sub(&other.amounts);
                    other.gpus.iter().for_each(|on| {
                        devices[on.device] = devices[on.device].saturating_sub(on.amount)
                    });
                }
                (room, devices)
            });
            let fits = !self.is_spoilt(hold)
                && room.contains(&grant.amounts)
                && grant.gpus.iter().all(|on| on.amount <= devices[on.device]);
            if fits {
                *room -= &grant.amounts;
                grant.gpus.iter().for_each(|on| devices[on.device] -= on.amount);
            }
            fits
        };
        self.demands[key].holds.iter().map(|&(_, hold)| hold).filter(filled).collect()
    }

    /// Turns some of a gang's holds into offers, and ends the rest.
    pub(crate) fn offer_holds(&mut self, key: DemandKey, holds: &[GrantKey], now: Time) {
        let holds: Vec<Grant> = holds.iter().map(|&hold| self.grants[hold].clone()).collect();
        self.remove_holds_of(key);
        holds.into_iter().for_each(|hold| self.offer_hold(hold, now));
    }

    /// Books a gang's tasks on all its offers, whose slots they fill in order. `first` names the gang.
    pub fn launch_gang(
        &mut self,
        offers: &[GrantKey],
        priorities: &[i32],
        first: TaskId,
        now: Time,
    ) -> Vec<GrantKey> {
        self.now = now;
        let key = self.grants[offers[0]].demand;
        let demand = &self.demands[key];
        let tags = Arc::new(Tags { gang: Some(first), ..Tags::clone(&demand.tags) });
        let (amounts, takes_guarantee) =
            (self.shapes[demand.shape].amounts.clone(), demand.takes_guarantee());
        let (mut priorities, mut tasks, mut from_hold) = (priorities.iter(), Vec::new(), false);
        for &offer in offers {
            let offer = self.close_offer(offer, None);
            // Each slot added its own devices to the offer.
            let mut devices = offer.gpus.chunks((offer.gpus.len() / offer.slots as usize).max(1));
            for &priority in priorities.by_ref().take(offer.slots as usize) {
                let mut task = Grant::new(
                    Stage::Running,
                    offer.agent,
                    offer.member,
                    key,
                    amounts.clone(),
                    tags.clone(),
                    now,
                );
                task.gpus = devices.next().unwrap_or_default().to_vec();
                (task.priority, task.takes_guarantee) = (priority, takes_guarantee);
                (task.guarantee, task.min_run) = (offer.guarantee, offer.min_run);
                tasks.push(self.add_grant(task));
                self.count_launch(key);
            }
            self.forget_who_passed(offer.agent);
            from_hold |= offer.from_hold;
        }
        self.frameworks[self.demands[key].framework].conduct.note_answer(from_hold);
        self.settle(key);
        tasks
    }
}
