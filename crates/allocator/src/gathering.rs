//! Gathering: a hold for a demand that is too large to revoke for, in which room collects as tasks end.
//!
//! A hold keeps room idle, so a demand gets one only on evidence that it is starving: it has waited,
//! it has no valid claim, tasks have ended meanwhile, and room on an agent that could take it went
//! to a smaller demand that was behind it in line. Being of lowest rank is not enough. Some role
//! always is, and in a cluster where nothing ends it would hold an agent to no purpose.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use offerd_model::Time;
use offerd_resources::UNIT;

use crate::amounts::{Amounts, GPUS};
use crate::books::{Books, Stage};
use crate::conduct::doubling;
use crate::gpus;
use crate::rank::Rank;
use crate::search::STRETCH;
use crate::seating::Cluster;
use crate::timers::Timer;
use crate::{AgentKey, Allocator, DemandKey, GrantKey, RoleKey, ShapeKey};

/// The placements that are kept as evidence.
const PLACEMENTS: usize = 64;
/// How long a hold may take to fill. It doubles each time one does not, and so does the rest between.
const FIRST_TRY: Duration = Duration::from_secs(300);
const LONGEST_TRY: Duration = Duration::from_secs(4 * 3600);
/// How long what starts from such a hold is safe. It doubles each time that the demand is revoked.
const FIRST_MIN_RUN: Duration = Duration::from_secs(60);
const LONGEST_MIN_RUN: Duration = Duration::from_secs(4 * 3600);

#[derive(Debug, Clone, Default)]
pub(crate) struct Evidence {
    placements: VecDeque<Placement>,
    /// The last gang to gather. Only one does at a time, since each can idle many agents.
    gang: DemandKey,
}

/// Free room that went to a demand, and where that demand stood just before.
#[derive(Debug, Clone, Copy)]
struct Placement {
    agent: AgentKey,
    shape: ShapeKey,
    role: RoleKey,
    rank: Rank,
    share: Rank,
    natural_ends: u64,
}

/// One demand's side of this.
#[derive(Debug, Clone, Default)]
pub(crate) struct Gathering {
    /// For a gang, the first of its holds.
    pub(crate) hold: Option<GrantKey>,
    /// When its hold is let go, or else when it may have another.
    pub(crate) until: Time,
    failures: u32,
    /// Its tasks that started from such a hold and were revoked.
    pub(crate) losses: u32,
    /// When it was first seen starving, since it was last served.
    starving_since: Option<Time>,
    /// Only placements after more tasks than this had ended are evidence.
    natural_ends: u64,
}

impl Gathering {
    pub(crate) fn restart(&mut self, natural_ends: u64) {
        (self.starving_since, self.natural_ends) = (None, natural_ends);
    }
}

impl Allocator {
    pub(crate) fn note_placement(&mut self, key: DemandKey, agent: AgentKey) {
        let (demand, natural_ends) = (&mut self.demands[key], self.claims.natural_ends);
        demand.gathering.restart(natural_ends);
        // What a borrower takes, it takes from nobody in line.
        if demand.borrows() {
            return;
        }
        let (rank, share) = (self.roles[demand.role].rank, self.members[demand.member].share);
        if self.evidence.placements.len() == PLACEMENTS {
            self.evidence.placements.pop_front();
        }
        self.evidence.placements.push_back(Placement {
            agent,
            shape: demand.shape,
            role: demand.role,
            rank,
            share,
            natural_ends,
        });
    }

    /// `unclaiming` are the waiting demands that have no valid claim.
    pub(crate) fn gather_for(&mut self, mut unclaiming: Vec<DemandKey>, now: Time) {
        unclaiming.retain(|&key| match self.demands[key].gang {
            Some(_) => self.seats_to_gather(key, now).is_some(),
            None => self.passed_over_on(key, now).next().is_some() && !self.has_room(key),
        });
        unclaiming.sort_by_cached_key(|&key| self.standing(key));
        let patience = self.patience();
        for key in unclaiming {
            let ready_at =
                *self.demands[key].gathering.starving_since.get_or_insert(now) + patience;
            if ready_at > now {
                self.claims.wake_at(ready_at);
            } else if let Some(seats) = self.seats_to_gather(key, now) {
                self.start_gathering(key, &seats, now);
            }
        }
    }

    /// An agent for each task. A gang starts where it was passed over, and goes on where room is nearest.
    fn seats_to_gather(&self, key: DemandKey, now: Time) -> Option<Vec<AgentKey>> {
        let shape = &self.shapes[self.demands[key].shape];
        let distance_to_room = |&agent: &AgentKey| {
            let revocable = self.agents[agent].capacity.saturating_sub(&self.guaranteed_on(agent));
            let lacking = shape.amounts.saturating_sub(&self.agents[agent].vacant());
            (!shape.fits_in(&revocable), self.scale.share(&lacking))
        };
        let first = self
            .passed_over_on(key, now)
            .min_by_key(distance_to_room)
            .filter(|_| !self.has_room(key))?;
        let Some(size) = self.demands[key].gang else { return Some(vec![first]) };
        if self.demands.get(self.evidence.gang).is_some_and(|gang| gang.gathering.hold.is_some()) {
            return None;
        }
        let most = STRETCH + size as usize;
        let near =
            shape.fits.iter().take(most).chain(shape.allowed.cycle(first.index(), &[]).take(most));
        self.parties(key, [first].into_iter().chain(near), most).into_iter().find_map(
            |mut agents| {
                agents.retain(|&agent| self.can_gather_on(key, agent));
                agents.sort_by_cached_key(|&agent| (agent != first, self.rooms.load(agent)));
                let room = |&agent: &AgentKey| {
                    self.gatherable(agent).saturating_sub(&self.guaranteed_on(agent))
                };
                let rooms =
                    agents.iter().map(|agent| (*agent, shape.slots_in_whole_devices(&room(agent))));
                self.seat(shape, size, rooms, Cluster::AsItStands).ok()
            },
        )
    }

    /// The agents where the demand was passed over, and could gather.
    fn passed_over_on(&self, key: DemandKey, now: Time) -> impl Iterator<Item = AgentKey> {
        let demand = &self.demands[key];
        let gathering = &demand.gathering;
        let may = demand.holds.is_empty()
            && gathering.until <= now
            && demand.takes_revocable()
            && !demand.borrows()
            && self.frameworks[demand.framework].conduct.no_claims_until <= now
            && self.limit_short_for(key, Books::held).is_none();
        let (rank, share) = (self.roles[demand.role].rank, self.members[demand.member].share);
        let since = self
            .evidence
            .placements
            .iter()
            .rev()
            .take_while(move |placed| may && placed.natural_ends > gathering.natural_ends);
        let behind = since.filter(move |placed| {
            placed.shape != demand.shape
                && if placed.role == demand.role {
                    placed.share >= share
                } else {
                    placed.rank >= rank
                }
        });
        behind.map(|placed| placed.agent).filter(move |&agent| self.can_gather_on(key, agent))
    }

    fn can_gather_on(&self, key: DemandKey, agent: AgentKey) -> bool {
        let (host, shape) = (&self.agents[agent], &self.shapes[self.demands[key].shape]);
        host.online
            && shape.allowed.contains(agent)
            && host.holds.is_empty()
            && !self.refuses(key, agent)
            && shape.fits_in(&self.gatherable(agent))
    }

    /// An agent's capacity, less the tasks that have outlasted a hold there. While they run, another
    /// try would only idle the rest of the agent again.
    fn gatherable(&self, key: AgentKey) -> Amounts {
        let agent = &self.agents[key];
        let Some(tried_at) = agent.gathered_in_vain else { return agent.capacity };
        let grants = agent.grants.iter().map(|&grant| &self.grants[grant]);
        let lasting = grants.filter(|grant| grant.since <= tried_at);
        lasting.fold(agent.capacity, |room, grant| room.saturating_sub(&grant.amounts))
    }

    fn start_gathering(&mut self, key: DemandKey, seats: &[AgentKey], now: Time) {
        let demand = &self.demands[key];
        let min_run =
            doubling(FIRST_MIN_RUN, demand.gathering.losses.saturating_add(1), LONGEST_MIN_RUN);
        let wanted = self.shapes[demand.shape].amounts[GPUS];
        if demand.gang.is_some() {
            self.evidence.gang = key;
        }
        for &agent in seats {
            let devices = self.agents[agent].gpus.devices();
            let unheld = devices.iter().map(|device| UNIT - device.at(Stage::Hold));
            let gpus = gpus::choose_by(unheld, wanted, |device, _| Reverse(devices[device].free()))
                .expect("the agent has the devices for its seats");
            let hold = self.add_hold(key, agent, None, gpus, now);
            self.grants[hold].min_run = min_run;
            self.demands[key].gathering.hold.get_or_insert(hold);
        }
        let gathering = &mut self.demands[key].gathering;
        gathering.until =
            now + doubling(FIRST_TRY, gathering.failures.saturating_add(1), LONGEST_TRY);
        self.timers.insert((gathering.until, Timer::EndGathering(key)));
        self.catch_up(now);
    }

    /// Its hold has gone, for whatever reason.
    pub(crate) fn stop_gathering(&mut self, key: DemandKey) {
        let gathering = &mut self.demands[key].gathering;
        self.timers.remove(&(std::mem::take(&mut gathering.until), Timer::EndGathering(key)));
        gathering.hold = None;
        gathering.restart(self.claims.natural_ends);
    }

    pub(crate) fn give_up_gathering(&mut self, key: DemandKey, now: Time) {
        if let Some(hold) = self.demands[key].gathering.hold {
            for hold in self.unit(hold).collect::<Vec<_>>() {
                self.agents[self.grants[hold].agent].gathered_in_vain =
                    Some(self.grants[hold].since);
                self.remove_hold(hold);
            }
        }
        let gathering = &mut self.demands[key].gathering;
        gathering.failures = gathering.failures.saturating_add(1);
        gathering.until = now + doubling(FIRST_TRY, gathering.failures, LONGEST_TRY) / 2;
    }

    /// What is held on an agent, with only as much of a gathering hold as has been gathered.
    pub(crate) fn held_on(&self, key: AgentKey) -> Amounts {
        let agent = &self.agents[key];
        let held = agent.books.held();
        let gathering = self.gathering_on(key);
        let others = held - &gathering;
        others + &agent.capacity.saturating_sub(&others).least(&gathering)
    }

    pub(crate) fn gathering_on(&self, agent: AgentKey) -> Amounts {
        let holds = self.agents[agent].holds.iter().map(|&hold| &self.grants[hold]);
        let gathering = holds.filter(|hold| hold.stage == Stage::Hold && !hold.min_run.is_zero());
        gathering.fold(Amounts::ZERO, |sum, hold| sum + &hold.amounts)
    }

    pub(crate) fn guaranteed_on(&self, agent: AgentKey) -> Amounts {
        if self.guarantees.all.is_empty() {
            return Amounts::ZERO;
        }
        let grants = self.agents[agent].grants.iter().map(|&grant| &self.grants[grant]);
        let guaranteed =
            grants.filter(|grant| grant.guarantee.is_some() && grant.stage != Stage::Leaving);
        guaranteed.fold(Amounts::ZERO, |sum, grant| sum + &grant.amounts)
    }
}
