//! Making room for a gang: for all of it, or for none.
//!
//! Each victim lowers its role's rank, and each task of the gang counts toward the gang's caps, so the plans for
//! different agents depend on each other. They are made in a trial, one task at a time by the rule of `victims.rs`.

use super::claimant::Request;
use super::cost::Way;
use super::schedule::Version;
use super::search::{Budget, Found, STRETCH, Scan, backfilled_agents, grants_of};
use super::victims::RoomPlan;
use crate::books::{Trial, WhatIf};
use crate::placement::gang_fit;
use crate::primitives::{AgentKey, GuaranteeKey};

pub(super) fn search(
    books: &mut WhatIf<'_>,
    request: Request<'_>,
    scan: &mut Scan,
    budget: &mut Budget,
    version: Version,
) -> Found {
    let claimant = request.claimant(books);
    let (shape, fit) = (claimant.demand.shape, claimant.fit);
    if scan.is_over(version, &fit.allowed) {
        return Found::Nothing;
    }
    let members: Vec<_> = budget.with_likely_members(&claimant, |_, members| members.collect());
    let has_nobody_to_take_from =
        members.is_empty() && claimant.guarantees.is_empty() && !claimant.may_evict();
    let backfilled = backfilled_agents(&claimant);
    if has_nobody_to_take_from && backfilled.is_empty() {
        return scan.give_up();
    }
    let most = STRETCH + claimant.demand.size() as usize;
    let roomy = fit.now.iter().take(most).chain(fit.soon.iter().take(most));
    let likely = grants_of(books, members.into_iter()).map(|grant| grant.agent).take(most);
    let onward: Vec<_> = scan.onward(&fit.allowed).take(most).collect();
    let agents = roomy.chain(likely).chain(onward.iter().copied());
    let mut groups = gang_fit::candidate_groups(books, shape, agents, most);
    if !backfilled.is_empty() {
        groups.insert(0, backfilled);
    }

    // The whole gang is charged to one guarantee, or else all of it claims by its fair share.
    let by_share = claimant.by_share.then_some(None);
    for guarantee in claimant.guarantees.into_iter().map(Some).chain(by_share) {
        let reserved = guarantee.and_then(|key| books.guarantee(key).coverage.agent);
        for agents in reserved.map(|agent| vec![vec![agent]]).as_ref().unwrap_or(&groups) {
            let trial = books.trial(request.demand);
            if let Some(plans) = try_gang(trial, request, guarantee, agents, budget) {
                return Found::Room(plans);
            }
        }
    }
    for agent in onward {
        scan.note_tried(agent);
    }
    scan.outcome(&books.fit(shape).allowed)
}

/// A plan for each task, if the whole gang can have room on `agents`.
fn try_gang(
    mut trial: Trial<'_>,
    request: Request<'_>,
    guarantee: Option<GuaranteeKey>,
    agents: &[AgentKey],
    budget: &mut Budget,
) -> Option<Vec<RoomPlan>> {
    let request = Request { by_share: guarantee.is_none(), ..request };
    let (size, mut plans) = (trial.demand(request.demand).size() as usize, Vec::new());
    // Room that is free or on its way is used up before each victim, since a gang that goes frees other agents too.
    let (mut harmless, mut harmful) = (agents.to_vec(), agents.iter().copied().peekable());
    harmless.reverse();
    while plans.len() < size {
        let may_take = harmless.is_empty();
        let agent = *harmless.last().or(harmful.peek())?;
        let mut claimant = request.claimant(&trial);
        claimant.guarantees = guarantee.into_iter().collect();
        match budget.try_agent(&claimant, agent).filter(|plan| may_take || plan.victims.is_empty())
        {
            Some(plan) => {
                let gone = plan.victims.iter().flat_map(|victim| trial.with_gang(victim.grant));
                let freed = gone.map(|grant| trial.grant(grant).agent);
                harmless.extend(freed.filter(|other| *other != agent && agents.contains(other)));
                for victim in &plan.victims {
                    match victim.way {
                        Way::Revoke => trial.stop(&[victim.grant]),
                        Way::Pause => trial.pause(victim.grant),
                    }
                }
                trial.hold(agent, guarantee, plan.gpus.clone());
                plans.push(plan);
            }
            None if may_take => drop(harmful.next()),
            None => drop(harmless.pop()),
        }
    }
    Some(plans)
}
