//! Why a demand waits, and what might help it.

use offerd_model::explanation::{AgentCount, Cause, ExpectedStart, Wait};
use offerd_model::{RoleName, Time};
use offerd_resources::Resources;

use super::remedies::{Remedies, Remedy};
use super::start::expected_start;
use super::verdicts::count_agents;
use crate::books::Books;
use crate::fairness::{Fairness, is_hopeless};
use crate::offers::Offers;
use crate::placement::gang_fit;
use crate::primitives::{Account, AgentKey, AgentSet, DemandKey};
use crate::quota::{guarantees, limits};
use crate::revocation::{Claimant, Eligibility, Revocation, has_room};
use crate::state::{Absence, Status};

/// Why a demand waits, for the caller to put into words.
#[derive(Debug, Clone, PartialEq)]
pub struct Diagnosis {
    /// What it waits for.
    pub wait: Wait,
    /// When that ends by itself, if it does.
    pub until: Option<Time>,
    /// Every agent, counted under one cause, the most numerous first.
    pub agents: Vec<AgentCount>,
    /// The role whose limit is in the way.
    pub limited_by: Option<RoleName>,
    /// Whether an agent would meet its musts if the cluster were empty.
    pub is_meetable: bool,
    /// What is unused of the first guarantee or reservation that its role could draw on.
    pub unused_guarantee: Option<Resources>,
    /// For a gang: how many of its tasks fit in the room that is free.
    pub tasks_that_fit: Option<u64>,
    /// What agents lend and nobody has borrowed.
    pub unborrowed: Resources,
    /// When its next task should start.
    pub expected_start: Option<ExpectedStart>,
    /// If every agent that could run it is draining, or is drained too soon for it: those agents.
    pub drained: Vec<AgentKey>,
    /// The changes that would each start its next task.
    pub remedies: Vec<Remedy>,
}

/// Whether each variant of a demand is hopeless, or has musts that no agent meets as things stand.
pub(crate) fn is_ruled_out(books: &Books, key: DemandKey) -> bool {
    books.demands().variants(key).all(|key| {
        books.fit(books.demand(key).loosest()).allowed.is_empty() || is_hopeless(books, key)
    })
}

/// It takes a pass over the agents. The indexes must be up to date.
pub(crate) fn diagnose(
    books: &Books,
    offers: &Offers,
    revocation: &Revocation,
    fairness: &Fairness,
    key: DemandKey,
    now: Time,
) -> Diagnosis {
    let (demand, mut claimant) = (books.demand(key), Claimant::of(books, offers, key, now));
    // If no agent meets even the musts, then the preferences are beside the point.
    let musts = books.fit(demand.loosest());
    let shape = if musts.allowed.is_empty() { demand.loosest() } else { demand.shape };
    claimant.set_shape(shape);

    let (agents, min_run_ends) =
        count_agents(key, &claimant, revocation.patience(books, key), offers.declines());
    let any = |cause| agents.iter().any(|count| count.cause == cause);
    // Room for one task says little about a gang, so a gang goes by the last review of its claim. A minor claim may
    // have room on an agent that its short search does not reach.
    let is_valid = revocation.ripens_at(books, key).is_some();
    let is_given_up = claimant.is_minor() && !is_valid && revocation.next_review().is_none();
    let can_make_room =
        if demand.gang.is_some() { is_valid } else { any(Cause::CanMakeRoom) && !is_given_up };
    let is_patient = revocation.is_patient(books, key)
        || (demand.gang.is_none() && !can_make_room && !is_given_up && any(Cause::WouldLoseWork));
    let seen = Seen { can_make_room, is_patient, breaks_constraint: any(Cause::Constraint) };
    let (wait, until) = wait(books, offers, revocation, key, seen, now);
    let is_queued = wait == Wait::Room && any(Cause::OwnJobs) && !any(Cause::WithinShare);
    let wait = if is_queued { Wait::Queue } else { wait };
    let guarantee = books.roles().guarantees_of(demand.role).next();
    let unused = guarantee.map(|key| books.guarantee(key).unused().only(claimant.shape.kinds));
    let unborrowed = books.agents().lendable().saturating_sub(&books.account().all().lent());
    let mut remedies = Vec::new();
    if matches!(wait, Wait::Room | Wait::Limit | Wait::Guarantee | Wait::Constraint | Wait::Lending)
    {
        let content_until = |demand| offers.content_until(books, demand);
        let held = agents.iter().find(|count| count.cause == Cause::WithinShare);
        let held = held.and_then(|count| {
            books.kinds().matching(|kind| count.resource.as_ref() == Some(kind)).first()
        });
        remedies = Remedies::new(key, &claimant, shape, fairness.what_if(books, &content_until))
            .find(held);
    }
    Diagnosis {
        wait,
        until: until.or(min_run_ends.filter(|_| wait == Wait::Room)),
        agents,
        limited_by: limits::in_the_way(books, key).map(|role| books.role(role).name.clone()),
        is_meetable: !musts.capable.is_empty(),
        unused_guarantee: unused.map(|unused| books.kinds().resources(&unused)),
        tasks_that_fit: demand.gang.map(|size| {
            gang_fit::in_free_room(books, shape, size, claimant.fit.now.iter())
                .err()
                .unwrap_or(size)
        }),
        unborrowed: books.kinds().resources(&unborrowed),
        expected_start: expected_start(books, revocation, key, wait, until),
        drained: drained(books, key),
        remedies,
    }
}

/// Whether an agent that meets the demand's musts is in service, and would stay so for long enough.
fn has_open_agent(books: &Books, key: DemandKey) -> bool {
    let allowed = &books.fit(books.demand(key).loosest()).allowed;
    allowed.cycle(0, &[books.agents().offline(), books.closed_to(key)]).next().is_some()
}

fn drained(books: &Books, key: DemandKey) -> Vec<AgentKey> {
    if has_open_agent(books, key) {
        return Vec::new();
    }
    let (allowed, closed) = (&books.fit(books.demand(key).loosest()).allowed, books.closed_to(key));
    allowed
        .iter()
        .filter(|&agent| closed.contains(agent) || books.agent(agent).absence == Absence::Draining)
        .collect()
}

/// What a demand waits for, going by the last review and not by the agents.
pub(crate) fn wait_of(
    books: &Books,
    offers: &Offers,
    revocation: &Revocation,
    key: DemandKey,
) -> Wait {
    let seen = Seen {
        can_make_room: revocation.ripens_at(books, key).is_some(),
        is_patient: revocation.is_patient(books, key),
        breaks_constraint: !books.shape(books.demand(key).loosest()).constraints.rules.is_empty(),
    };
    wait(books, offers, revocation, key, seen, books.now()).0
}

/// What has been found on some agent.
#[derive(Debug, Clone, Copy)]
struct Seen {
    can_make_room: bool,
    /// Whether room could be made only by revoking tasks that would lose work.
    is_patient: bool,
    breaks_constraint: bool,
}

/// The first reason that applies, and when it ends by itself.
fn wait(
    books: &Books,
    offers: &Offers,
    revocation: &Revocation,
    key: DemandKey,
    Seen { can_make_room, is_patient, breaks_constraint }: Seen,
    now: Time,
) -> (Wait, Option<Time>) {
    let (demand, ripens_at) = (books.demand(key), revocation.ripens_at(books, key));
    let (musts, recovery) = (books.fit(demand.loosest()), offers.recovery());
    let no_offers_until = offers.back_off().no_offers_until(demand.framework);
    let no_claims_until = offers.back_off().no_claims_until(demand.framework, now);
    let are_closed = |agents: &AgentSet| {
        !agents.is_empty() && agents.cycle(0, &[books.closed_to(key)]).next().is_none()
    };
    match Eligibility::of(books, key, offers.back_off(), now) {
        _ if demand.unmet() == Some(0) => (Wait::Nothing, None),
        _ if musts.capable.is_empty() && breaks_constraint => (Wait::Constraint, None),
        _ if !gang_fit::could_ever_fit(books, demand.loosest()) => (Wait::NeverFits, None),
        _ if no_offers_until.is_some() => (Wait::BackOff, no_offers_until),
        _ if recovery.holds_back(books, key)
            || (recovery.is_view_partial() && !has_room(books, key)) =>
        {
            (Wait::Restart, recovery.ends_by())
        }
        _ if !offers.is_servable(books, key) => (Wait::Nothing, None),
        _ if !demand.holds.is_empty() => (Wait::Victims, None),
        _ if demand.status == Status::Behind && has_open_agent(books, key) => (Wait::Queue, None),
        _ if is_patient => (Wait::Patience, None),
        _ if books.gathering_of(key).is_some() && ripens_at.is_none() => {
            (Wait::Gathering, revocation.gathers_until(key))
        }
        _ if musts.allowed.is_empty() => (Wait::Constraint, None),
        _ if !demand.takes_revocable() && !guarantees::any_usable(books, key) => {
            (Wait::Guarantee, None)
        }
        Eligibility::MayClaim
            if can_make_room || (ripens_at.is_some() && books.gathering_of(key).is_some()) =>
        {
            (Wait::Claim, Some(ripens_at.unwrap_or(now + books.settings().revoke_after)))
        }
        _ if can_make_room && no_claims_until.is_some() => (Wait::BackOff, no_claims_until),
        _ if has_room(books, key) && limits::in_the_way(books, key).is_none() => {
            match demand.relaxes_at() {
                Some(at) => (Wait::Preference, Some(at)),
                None => (Wait::Declined, None),
            }
        }
        _ if are_closed(&musts.now) || are_closed(&musts.allowed) => (Wait::Drain, None),
        _ if limits::short_for(books, key, Account::all).is_some() => (Wait::Limit, None),
        _ if demand.borrows() => (Wait::Lending, None),
        _ => (Wait::Room, None),
    }
}
