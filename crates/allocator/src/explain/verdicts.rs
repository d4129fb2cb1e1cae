//! Why one demand cannot start on each agent. The verdicts come from the same code that makes room.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use offerd_model::Time;
use offerd_model::constraint::{Rule, Test};
use offerd_model::explanation::{AgentCount, AgentCountParts, Cause};
use offerd_resources::Kind;

use crate::offers::Declines;
use crate::primitives::{AgentKey, DemandKey, GPUS};
use crate::quota::guarantees;
use crate::revocation::{Claimant, Obstacle, Patience, consider, plan_room};
use crate::state::Absence;

/// The number of full agents on which making room is tried. The others are reported only as full.
const EXAMINED: usize = 1000;

/// A cause, with the kind that is short if there is one.
type Verdict = (Cause, Option<Kind>);

/// Every agent counted under one cause, the most numerous first. Also the earliest end of a `min-run` that is in the way.
pub(super) fn count_agents(
    key: DemandKey,
    claimant: &Claimant<'_>,
    patience: Patience,
    declines: &Declines,
) -> (Vec<AgentCount>, Option<Time>) {
    let mut examiner = Examiner {
        key,
        claimant,
        patient: claimant.with_patience(patience),
        declines,
        examined: 0,
        min_run_ends: None,
    };
    let mut counts = BTreeMap::<_, u64>::new();
    for (key, agent) in claimant.books.agents().iter() {
        if agent.absence != Absence::Removed {
            let (cause, resource) = examiner.verdict(key);
            let rule = if cause == Cause::Constraint { broken_rule(claimant, key) } else { None };
            *counts.entry((cause, resource, rule)).or_default() += 1;
        }
    }
    let mut all = Vec::new();
    for ((cause, resource, rule), agents) in counts {
        let constraint = rule.map(|rule| rule.to_string());
        all.push(AgentCount::from(AgentCountParts { cause, resource, constraint, agents }));
    }
    all.sort_by_key(|count| Reverse(count.agents));
    (all, examiner.min_run_ends)
}

/// An agent that has no rack at all fails `max 2 per rack`. That is reported as failing `has rack`.
fn broken_rule<'a>(claimant: &Claimant<'a>, agent: AgentKey) -> Option<Cow<'a, Rule>> {
    let (books, constraints) = (claimant.books, &claimant.shape.constraints);
    match constraints.unmeetable(agent, books.domains()) {
        Some(rule) if rule.counts_tasks() => {
            Some(Cow::Owned(Rule { attribute: rule.attribute.clone(), test: Test::Has }))
        }
        Some(rule) => Some(Cow::Borrowed(rule)),
        None => constraints
            .failed(agent, books.domains(), books.labels())
            .map(|check| Cow::Borrowed(&check.rule)),
    }
}

struct Examiner<'a> {
    key: DemandKey,
    claimant: &'a Claimant<'a>,
    /// The same, sparing the tasks that would lose work.
    patient: Claimant<'a>,
    declines: &'a Declines,
    examined: usize,
    min_run_ends: Option<Time>,
}

impl Examiner<'_> {
    fn verdict(&mut self, key: AgentKey) -> Verdict {
        let Claimant { books, shape, ref over_limits, .. } = *self.claimant;
        let agent = books.agent(key);
        if agent.gathers_for() == Some(self.key)
            || agent.holds.iter().any(|&hold| books.grant(hold).demand == self.key)
        {
            return (Cause::Held, None);
        }
        if let Err(obstacle) = consider(self.claimant, key) {
            return self.name(obstacle, key);
        }
        // If the sums fit and the task does not, then no device has room for it.
        let lacking = shape.amounts.saturating_sub(&agent.free()).kinds().first();
        match (lacking.or((!books.fits_on(shape, key)).then_some(GPUS)), over_limits.first()) {
            (None, None) if self.declines.refuses(books, self.key, key) => (Cause::Declined, None),
            (None, None) => (Cause::HasRoom, None),
            _ if self.examined < EXAMINED => {
                self.examined += 1;
                match plan_room(self.claimant, key).and_then(|_| plan_room(&self.patient, key)) {
                    Ok(_) => (Cause::CanMakeRoom, None),
                    Err(obstacle) => self.name(obstacle, key),
                }
            }
            (Some(kind), _) => self.short(Cause::Full, kind),
            (None, Some((_, short))) => {
                self.short(Cause::Limit, short.kinds().first().unwrap_or(0))
            }
        }
    }

    fn name(&mut self, obstacle: Obstacle, key: AgentKey) -> Verdict {
        let Claimant { books, shape, .. } = *self.claimant;
        match obstacle {
            Obstacle::Offline => match books.agent(key).absence {
                Absence::Draining => (Cause::Draining, None),
                Absence::SetAside => (Cause::SetAside, None),
                Absence::Disconnected | Absence::Removed => (Cause::Disconnected, None),
            },
            Obstacle::TooSmall(_) if shape.kinds.is_empty() => {
                let mut kinds = shape.resources.iter().map(|(kind, _)| kind);
                (Cause::TooSmall, kinds.find(|kind| !books.kinds().contains(kind)).cloned())
            }
            Obstacle::TooSmall(kind) => self.short(Cause::TooSmall, kind),
            Obstacle::NotLent(kind) => self.short(Cause::NotLent, kind),
            Obstacle::Constraint => (Cause::Constraint, None),
            Obstacle::Filtered => (Cause::Declined, None),
            Obstacle::DrainPlanned => (Cause::DrainPlanned, None),
            Obstacle::Patience(kind, _) => self.short(Cause::WouldLoseWork, kind),
            Obstacle::NoGuarantee => (Cause::NoGuarantee, None),
            Obstacle::Limit(kind) => self.short(Cause::Limit, kind),
            Obstacle::MinRun(kind, until) => {
                self.min_run_ends = self.min_run_ends.into_iter().chain([until]).min();
                self.short(Cause::MinRun, kind)
            }
            Obstacle::Occupied(kind) if books.agent(key).kept.is_some() => {
                self.short(Cause::Gathering, kind)
            }
            Obstacle::Occupied(kind) if self.is_held_by_own_jobs(key) => {
                self.short(Cause::OwnJobs, kind)
            }
            Obstacle::Occupied(kind) => {
                let guaranteed = guarantees::charged_on(books, key);
                match shape.short_of(&guaranteed, &books.agent(key).capacity).kinds().first() {
                    Some(kind) => self.short(Cause::Guaranteed, kind),
                    None => self.short(Cause::WithinShare, kind),
                }
            }
        }
    }

    /// Whether a job's task would fit on an agent but for the other jobs of its person.
    fn is_held_by_own_jobs(&self, agent: AgentKey) -> bool {
        let Claimant { books, shape, demand, .. } = *self.claimant;
        let own = books.grants_on(agent).filter(|grant| {
            grant.member == demand.member
                && grant.framework != demand.framework
                && grant.guarantee.is_none()
        });
        shape.fits_in(&own.fold(books.agent(agent).free(), |room, grant| room + &grant.amounts))
            && !shape.fits_in(&books.agent(agent).free())
    }

    fn short(&self, cause: Cause, kind: usize) -> Verdict {
        (cause, Some(self.claimant.books.kinds().name(kind)))
    }
}
