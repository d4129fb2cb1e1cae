//! Backfill: lending the room that has gathered in a hold to tasks that will not delay it.
//!
//! A task may have that room on one of these terms, which are also the order in which tasks get it:
//!
//! 1. It is the same person's, and has a higher priority than the job that gathers.
//! 2. It will end before the hold can fill, by its timeout or by a guess. If it does not, it gives way.
//! 3. It fits beside the hold's task, in what will be left when that starts.
//! 4. It can give way and lose nothing, by being paused or because it said so. A task whose timeout is after a known
//!    start does not come under this, since it would surely be interrupted.
//!
//! A task that has room on terms 2 or 4 is a *filler*. The hold's demand can take it without any claim by its share.

use std::collections::BTreeSet;
use std::time::Duration;

use offerd_model::{Preemption, Time};

use super::forecast::{self, Forecast};
use super::holders::states_min_run;
use crate::books::{Action, Books, Offering, Replaces};
use crate::index::QueuePosition;
use crate::offers::Offers;
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::{AgentKey, Amounts, CPUS, DemandKey, ShapeKey, Timer};
use crate::quota::limits;
use crate::state::{Change, Node, Posting, Slot};

/// How long past its timeout a filler may take to stop, before it is made to give way.
const TIME_TO_STOP: Duration = Duration::from_secs(30);
/// How many jobs of one line, and how many other demands of one shape, are looked at.
const DEPTH_OF_LINE: usize = 1000;
const DEMANDS_OF_SHAPE: usize = 64;

/// Knows when there may be something to backfill.
#[derive(Debug, Clone, Default)]
pub(super) struct Backfill {
    is_due: bool,
    /// The earliest time at which a hold with idle room was expected to fill.
    look_again_at: Option<Time>,
    /// The waiting demands that state a timeout and are in no line.
    timed: BTreeSet<DemandKey>,
}

impl Backfill {
    #[inline(always)]
    pub(super) fn observe(&mut self, change: &Change, books: &Books) {
        match *change {
            Change::WaitBegan(key) => {
                self.is_due = true;
                if books.demand(key).timeout.is_some() && !books.waits_in_line(key) {
                    self.timed.insert(key);
                }
            }
            Change::WaitEnded(key) if !self.timed.is_empty() => drop(self.timed.remove(&key)),
            Change::Released(Posting { is_trial: false, .. })
            | Change::KeptChanged(_)
            | Change::PolicyChanged
            | Change::DrainPlanned => self.is_due = true,
            _ => {}
        }
    }

    pub(super) fn next_timer(&self) -> Option<(Time, Timer)> {
        self.look_again_at.map(|at| (at, Timer::Backfill))
    }

    pub(super) fn note_timer(&mut self, timer: Timer) {
        self.is_due = true;
        if timer == Timer::Backfill {
            self.look_again_at = None;
        }
    }

    /// `None` if nothing has changed, or no hold has idle room that anyone could use.
    pub(super) fn begin(&mut self, books: &Books) -> Option<BackfillRound> {
        if !std::mem::take(&mut self.is_due) {
            return None;
        }
        self.look_again_at = None;
        if books.lines().is_empty() && self.timed.is_empty() {
            return None;
        }
        let windows: Vec<_> =
            books.gatherings().flat_map(|(key, _)| Window::all_of(books, key)).collect();
        let ends =
            windows.iter().filter_map(|window| window.closes).filter(|closes| closes.is_guess);
        self.look_again_at = ends.map(|closes| closes.at).filter(|&at| at > books.now()).min();
        (!windows.is_empty())
            .then(|| BackfillRound { windows, timed: self.timed.iter().copied().collect() })
    }
}

/// The idle room of one gathering hold on one agent.
#[derive(Debug)]
struct Window {
    agent: AgentKey,
    owner: DemandKey,
    /// When the hold will have filled, if that can be told.
    closes: Option<Forecast>,
    /// What will be left beside the hold's task then.
    spare: Amounts,
}

/// The terms in the module's list, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Terms {
    Outranks,
    EndsInTime,
    FitsBeside,
    GivesWay,
}

impl Window {
    fn all_of(books: &Books, owner: DemandKey) -> Vec<Self> {
        let agents =
            books.gathering_of(owner).into_iter().flat_map(|gathering| gathering.tasks.keys());
        let has_idle_room = |&agent: &AgentKey| {
            let room = books.agent(agent).unbooked();
            books.active_shapes().any(|(_, shape)| shape.fits_in(&room))
        };
        let agents: Vec<_> = agents.copied().filter(has_idle_room).collect();
        let closes = if agents.is_empty() { None } else { forecast::fills_at(books, owner) };
        let spare = |agent| {
            closes.map_or(Amounts::ZERO, |closes| {
                forecast::spare_after(books, agent, closes.at - books.now())
            })
        };
        agents.into_iter().map(|agent| Self { agent, owner, closes, spare: spare(agent) }).collect()
    }

    /// The best terms on which a demand may have room here, and for how many tasks.
    fn admits(&self, books: &Books, key: DemandKey) -> Option<(Terms, u64)> {
        let (demand, owner, shape) =
            (books.demand(key), books.demand(self.owner), books.shape_of(key));
        let agent = books.agent(self.agent);
        let slots = shape.slots_on(&agent.unbooked(), &agent.gpus);
        if slots == 0 || key == self.owner {
            return None;
        }
        if demand.member == owner.member && demand.priority > owner.priority {
            return Some((Terms::Outranks, slots));
        }
        let (closes, runs) = (self.closes?, books.run_time_of(key));
        let min_run =
            states_min_run(books, demand.role).map_or(Duration::ZERO, |(_, min_run)| min_run);
        let is_in_time = |length| books.now() + length <= closes.at;
        if runs
            .is_some_and(|runs| is_in_time(runs.length) && (runs.is_stated || is_in_time(min_run)))
        {
            return Some((Terms::EndsInTime, slots));
        }
        let beside = shape.count_in(&self.spare).min(slots);
        if beside > 0 {
            return Some((Terms::FitsBeside, beside));
        }
        let would_be_interrupted =
            !closes.is_guess && runs.is_some_and(|runs| runs.is_stated) && demand.resumes.is_none();
        if would_be_interrupted
            || !is_in_time(min_run)
            || owner.job_order.is_none() && owner.resumes.is_none()
        {
            return None;
        }
        let harmless = match demand.preemption {
            Preemption::Pause => {
                let mut spare = self.spare;
                spare[CPUS] = u64::MAX;
                shape.count_in(&spare).min(slots)
            }
            // A framework's task does lose what it has done, so it is let in only if its role is owed the room.
            Preemption::Restart
                if demand.job_order.is_some()
                    || books.shares().is_owed(Node::Own(demand.role), shape) =>
            {
                slots
            }
            _ => 0,
        };
        (harmless > 0).then_some((Terms::GivesWay, harmless))
    }
}

/// Fills the windows, one task or gang at a time.
#[derive(Debug)]
pub(crate) struct BackfillRound {
    windows: Vec<Window>,
    timed: Vec<DemandKey>,
}

/// Room for one task or gang. The least is served first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Fill {
    /// The worst of the terms on which its tasks have their room.
    terms: Terms,
    position: QueuePosition,
    agents: Vec<AgentKey>,
}

impl BackfillRound {
    /// The next offer. The indexes must be up to date.
    pub(crate) fn next(&mut self, books: &Books, offers: &Offers) -> Option<Action> {
        // An offer can end a hold, if it was to that hold's demand.
        self.windows.retain(|window| books.agent(window.agent).gathers_for() == Some(window.owner));
        let rooms: Vec<_> =
            self.windows.iter().map(|window| books.agent(window.agent).unbooked()).collect();
        let has_room = |shape: ShapeKey| rooms.iter().any(|room| books.shape(shape).fits_in(room));
        let fill = |key| self.fill_for(books, offers, key);

        let lines = books.lines().iter().filter(|line| has_room(line.shape()));
        let jobs = lines.filter_map(|line| {
            let mut best = None::<Fill>;
            let first = line.demands().next()?;
            if !self.could_fit(books, first) {
                return None;
            }
            for next in line.demands().take(DEPTH_OF_LINE).filter_map(fill) {
                let is_in_time = next.terms <= Terms::EndsInTime;
                best = Some(best.filter(|best| best.terms <= next.terms).unwrap_or(next));
                if is_in_time {
                    break;
                }
            }
            best
        });
        let shapes = books.active_shapes().map(|(key, _)| key).filter(|&shape| has_room(shape));
        let others = shapes.flat_map(|shape| books.queue().awaiting(shape).take(DEMANDS_OF_SHAPE));
        let others =
            others.chain(self.timed.iter().copied()).filter(|&key| !books.waits_in_line(key));
        let Fill { position, agents, .. } = jobs.chain(others.filter_map(fill)).min()?;
        Some(self.offer(books, position.demand(), agents))
    }

    /// Whether there is room for a demand at all, on any terms.
    fn could_fit(&self, books: &Books, key: DemandKey) -> bool {
        let (shape, fit) = (books.shape_of(key), books.fit(books.demand(key).shape));
        let held = self
            .windows
            .iter()
            .map(|window| window.agent)
            .filter(|&agent| !fit.now.contains(agent));
        let slots = held.chain(fit.now.iter()).filter(|&agent| fit.allowed.contains(agent));
        let mut left = books.demand(key).size();
        slots.map(|agent| shape.count_in(&books.agent(agent).unbooked())).any(|slots| {
            left = left.saturating_sub(slots);
            left == 0
        })
    }

    fn fill_for(&self, books: &Books, offers: &Offers, key: DemandKey) -> Option<Fill> {
        let (demand, fit) = (books.demand(key), books.fit(books.demand(key).shape));
        let is_served = demand.unmet().is_some_and(|unmet| unmet <= demand.holds.len() as u64);
        if !demand.is_waiting() || is_served || demand.borrows() || !demand.takes_revocable() {
            return None;
        }
        let is_open =
            |agent| fit.allowed.contains(agent) && !offers.declines().refuses(books, key, agent);
        let admitted = |window: &Window| {
            let (terms, slots) = window.admits(books, key).filter(|_| is_open(window.agent))?;
            Some((terms, window.agent, slots))
        };
        let mut held: Vec<_> = self.windows.iter().filter_map(admitted).collect();
        if held.is_empty() || limits::in_the_way(books, key).is_some() {
            return None;
        }
        held.sort_unstable();
        // A gang has as much as it can of the room that is free to all.
        let free = fit.now.iter().take_while(|_| demand.gang.is_some());
        let free = free
            .filter(|&agent| is_open(agent) && held.iter().all(|&(_, other, _)| other != agent));
        let free = free.map(|agent| (agent, books.slots_on(books.shape_of(key), agent)));
        let rooms = free.chain(held.iter().map(|&(_, agent, slots)| (agent, slots)));
        let agents =
            gang_fit::fit(books, demand.shape, demand.size(), rooms, OtherTasks::Counted).ok()?;
        let used = held.iter().filter(|(_, agent, _)| agents.contains(agent));
        Some(Fill {
            terms: used.map(|&(terms, ..)| terms).max()?,
            position: books.position(key),
            agents,
        })
    }

    fn offer(&mut self, books: &Books, demand: DemandKey, agents: Vec<AgentKey>) -> Action {
        let (amounts, mut gives_way_at) = (&books.shape_of(demand).amounts, None);
        for window in self.windows.iter_mut().filter(|window| agents.contains(&window.agent)) {
            let mut stays =
                amounts.times(agents.iter().filter(|&&agent| agent == window.agent).count() as u64);
            match window.admits(books, demand).map(|(terms, _)| terms) {
                Some(Terms::EndsInTime) => {
                    let runs = books.run_time_of(demand).expect("it ends in time");
                    let margin = if runs.is_stated { TIME_TO_STOP } else { Duration::ZERO };
                    gives_way_at.get_or_insert(books.now() + runs.length + margin);
                    stays = Amounts::ZERO;
                }
                Some(Terms::GivesWay) => {
                    gives_way_at = Some(books.now());
                    stays[CPUS] = 0;
                }
                Some(Terms::Outranks | Terms::FitsBeside) | None => {}
            }
            window.spare = window.spare.saturating_sub(&stays);
        }
        let slot =
            |agent| Slot { gives_way_at, ..Slot::in_free_room(agent, amounts.clone(), None) };
        let (slots, replaces) = (agents.into_iter().map(slot).collect(), Replaces::Nothing);
        Action::OfferTogether(
            Offering { demand, replaces, slots, takes_turn: true, free_room_on: None }.into(),
        )
    }
}
