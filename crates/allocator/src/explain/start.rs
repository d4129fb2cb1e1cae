//! When a waiting demand's next task should start.
//!
//! A demand with a hold or a claim has a time of its own. For any other, the queue is played forward: each job that
//! is ahead starts as soon as it fits, and runs for its timeout or its guess. Backfill can only make that earlier,
//! and jobs that arrive meanwhile and go ahead can make it later.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use offerd_model::Time;
use offerd_model::explanation::{Basis, ExpectedStart, ExpectedStartParts, Wait};

use crate::books::Books;
use crate::placement::gang_fit::{self, OtherTasks};
use crate::primitives::{AgentKey, Amounts, DemandKey};
use crate::revocation::Revocation;
use crate::revocation::forecast::{self, Forecast};

/// The most agents, and the most tasks or gangs ahead, for which the queue is played forward.
const AGENTS: usize = 1000;
const STARTS: usize = 1000;

/// `until` is when the demand's wait ends by itself.
pub(super) fn expected_start(
    books: &Books,
    revocation: &Revocation,
    key: DemandKey,
    wait: Wait,
    until: Option<Time>,
) -> Option<ExpectedStart> {
    let by_claim =
        |at| ExpectedStart::from(ExpectedStartParts { at, basis: Basis::Claim, jobs_ahead: 0 });
    let by_ends = || {
        let (when, jobs_ahead) = match books.gathering_of(key) {
            Some(_) => (forecast::fills_at(books, key)?, 0),
            None => play_queue(books, key)?,
        };
        let basis = if when.is_guess { Basis::Guesses } else { Basis::Timeouts };
        Some(ExpectedStart::from(ExpectedStartParts { at: when.at, basis, jobs_ahead }))
    };
    match wait {
        Wait::Claim => until.map(by_claim),
        Wait::Patience => {
            let at = revocation.patience(books, key).runs_out_at(books, books.demand(key).role);
            let at_the_latest = (at > books.now()).then(|| by_claim(at));
            by_ends().into_iter().chain(at_the_latest).min_by_key(|start| start.at)
        }
        Wait::Gathering | Wait::Queue | Wait::Room => by_ends(),
        _ => None,
    }
}

/// Returns when the demand starts, and how many jobs start before it.
///
/// A job that is ahead may be able to use only a few of the agents, as those with GPUs. However long it waits for
/// those, it keeps nobody from the rest. So the queue is played on the rest alone too, and the earlier start counts.
fn play_queue(books: &Books, key: DemandKey) -> Option<(Forecast, u64)> {
    let (all, ahead) =
        (Projection::for_demand(books, key, &BTreeSet::new())?, ahead_of(books, key)?);
    let own = all.agents_for(key);
    let of_others = ahead.iter().map(|&(other, _)| all.agents_for(other));
    let contested =
        BTreeSet::from_iter(of_others.filter(|agents| !own.is_subset(agents)).flatten());
    let rest = (!contested.is_empty()).then(|| Projection::for_demand(books, key, &contested));
    let projections = [all].into_iter().chain(rest.flatten());
    projections.filter_map(|each| play(each, &ahead, key)).min_by_key(|(when, _)| when.at)
}

fn play(
    mut projection: Projection<'_>,
    ahead: &[(DemandKey, u64)],
    key: DemandKey,
) -> Option<(Forecast, u64)> {
    let mut jobs = 0;
    for &(other, starts) in ahead {
        // A job that could never start on these agents is in nobody's way there.
        if projection.could_hold(other) {
            jobs += 1;
            (0..starts).try_for_each(|_| projection.start(other))?;
        }
    }
    projection.start(key)?;
    Some((projection.now, jobs))
}

/// The demands that go first, in order, each with how many of its tasks or gangs do. Those are the demands with
/// gathering holds, the first jobs of other people that are ahead, and the earlier jobs of the same person.
fn ahead_of(books: &Books, key: DemandKey) -> Option<Vec<(DemandKey, u64)>> {
    let (demand, position) = (books.demand(key), books.position(key));
    let others = books.lines().iter().flat_map(|line| line.fronts().iter().copied());
    let own =
        books.lines().of_member(demand.member).flat_map(|line| line.demands().take(STARTS + 1));
    let is_ahead = |&other: &DemandKey| {
        !books.demand(other).borrows()
            && (books.gathering_of(other).is_some() || books.position(other) < position)
    };
    let mut ahead: Vec<_> =
        others.chain(own).filter(|&other| other != key).filter(is_ahead).collect();
    ahead.sort_by_cached_key(|&other| (books.gathering_of(other).is_none(), books.position(other)));
    ahead.dedup();
    // Jobs of one priority share the room, so only a higher priority has all its tasks go first.
    let starts = |other| match books.demand(other) {
        job if job.member == demand.member && job.priority > demand.priority => {
            job.unmet().unwrap_or(u64::MAX) / job.size()
        }
        _ => 1,
    };
    let ahead: Vec<_> = ahead.into_iter().map(|other| (other, starts(other))).collect();
    let all = ahead.iter().fold(0, |sum: u64, &(_, starts)| sum.saturating_add(starts));
    (all <= STARTS as u64).then_some(ahead)
}

/// The agents that one demand could use, as they will be at some time to come.
struct Projection<'a> {
    books: &'a Books,
    now: Forecast,
    taken: BTreeMap<AgentKey, Amounts>,
    /// The last field is a place in `freed`.
    endings: BinaryHeap<Reverse<(Forecast, AgentKey, usize)>>,
    freed: Vec<Amounts>,
}

impl<'a> Projection<'a> {
    fn for_demand(books: &'a Books, key: DemandKey, left_out: &BTreeSet<AgentKey>) -> Option<Self> {
        let allowed = &books.fit(books.demand(key).loosest()).allowed;
        if allowed.len() > AGENTS {
            return None;
        }
        let (taken, endings, freed) = Default::default();
        let mut this = Self { books, now: Forecast::now(books), taken, endings, freed };
        for agent in allowed.cycle(0, &[books.agents().offline(), books.closed_to(key)]) {
            if left_out.contains(&agent) {
                continue;
            }
            this.taken.insert(agent, books.agent(agent).account.all());
            for ending in forecast::endings(books, agent, false) {
                this.end_at(ending.when, agent, ending.frees);
            }
        }
        Some(this)
    }

    /// Those on which one of a demand's tasks would fit, if they were empty.
    fn agents_for(&self, key: DemandKey) -> BTreeSet<AgentKey> {
        let books = self.books;
        let (shape, allowed) =
            (books.shape_of(key), &books.fit(books.demand(key).loosest()).allowed);
        let fits = |&agent: &AgentKey| {
            allowed.contains(agent) && shape.fits_in(&books.agent(agent).capacity)
        };
        self.taken.keys().copied().filter(fits).collect()
    }

    fn could_hold(&self, key: DemandKey) -> bool {
        self.fit(key, |_| Amounts::ZERO).is_some()
    }

    /// Goes forward until a demand's task or gang fits, and starts it. `None` if it cannot be told when that is.
    fn start(&mut self, key: DemandKey) -> Option<()> {
        let (books, shape) = (self.books, self.books.shape_of(key));
        let mut agents = self.fit(key, |agent| self.taken[&agent]);
        while agents.is_none() {
            let Reverse((when, agent, place)) = self.endings.pop()?;
            let taken = self.taken.get_mut(&agent)?;
            (self.now, *taken) = (self.now.and(when), *taken - &self.freed[place]);
            if shape.fits_in(&books.agent(agent).capacity.saturating_sub(taken)) {
                agents = self.fit(key, |agent| self.taken[&agent]);
            }
        }
        for agent in agents? {
            *self.taken.get_mut(&agent)? += &shape.amounts;
            if let Some(runs) = books.run_time_of(key) {
                let when = Forecast { at: self.now.at + runs.length, is_guess: !runs.is_stated };
                self.end_at(when, agent, *shape.amounts);
            }
        }
        Some(())
    }

    fn fit(&self, key: DemandKey, taken: impl Fn(AgentKey) -> Amounts) -> Option<Vec<AgentKey>> {
        let (books, demand) = (self.books, self.books.demand(key));
        let (shape, allowed) = (books.shape_of(key), &books.fit(demand.loosest()).allowed);
        let slots = |agent| {
            shape.slots_in_whole_devices(&books.agent(agent).capacity.saturating_sub(&taken(agent)))
        };
        let rooms = self
            .taken
            .keys()
            .filter(|&&agent| allowed.contains(agent))
            .map(|&agent| (agent, slots(agent)));
        gang_fit::fit(books, demand.loosest(), demand.size(), rooms, OtherTasks::Ignored).ok()
    }

    fn end_at(&mut self, when: Forecast, agent: AgentKey, frees: Amounts) {
        self.endings.push(Reverse((when, agent, self.freed.len())));
        self.freed.push(frees);
    }
}
