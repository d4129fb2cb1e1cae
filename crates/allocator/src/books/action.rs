//! Plans: what a policy wants done to the books.

use std::time::Duration;

use offerd_model::RescindReason;

use crate::primitives::gpus::Portion;
use crate::primitives::{AgentKey, DemandKey, GrantKey, GuaranteeKey, RoleKey};
use crate::state::{
    Change, Coverage, FairShare, Gathering, Grounds, PauseUnit, Slot, State, Status,
};

/// Actions to take in order. The policies react to each before the next is taken, so an action may find
/// that its grant is already gone. Then it does nothing.
pub(crate) type Plan = Vec<Action>;

#[derive(Debug, Clone)]
pub(crate) enum Action {
    // Where a demand stands in line.
    BeginWaiting {
        demand: DemandKey,
        tier: usize,
    },
    EndWaiting(DemandKey),
    /// Moves a waiting demand to a tier with fewer preferences.
    Relax {
        demand: DemandKey,
        tier: usize,
    },
    SetStatus(DemandKey, Status),
    /// Puts a job behind the front of its line, or makes it a front.
    StepBack(DemandKey),
    StepForward(DemandKey),
    /// Has the next round look again at a demand that was blocked.
    Wake(DemandKey),
    /// Has a demand looked at again when there is more room under this role's limit.
    AwaitLimit {
        demand: DemandKey,
        role: RoleKey,
    },
    /// Sets one variant's part of the count that it shares.
    SetWanted(DemandKey, Option<u64>),
    Entitle(DemandKey),
    Disentitle(DemandKey),
    /// Asks again of every demand whether it may wait, because more tasks are now known.
    ReconsiderDemands,

    // Offers.
    /// Offers free room to a demand, which uses up its turn. Room in a guarantee also uses up its entitlement.
    Offer(DemandKey, Slot),
    /// Offers a whole gang, or room that a hold has kept.
    OfferTogether(Box<Offering>),
    Rescind(GrantKey, RescindReason),
    /// Rescinds an offer, and counts it as declined so that other frameworks get the room first.
    RescindAsDeclined(GrantKey, RescindReason),

    // Holds.
    /// Keeps room for one task, which will be safe for `min_run`.
    Hold {
        demand: DemandKey,
        agent: AgentKey,
        guarantee: Option<GuaranteeKey>,
        gpus: Vec<Portion>,
        min_run: Duration,
    },
    /// Ends a hold, with the other holds of its gang.
    EndHold(GrantKey),
    EndHoldsOf(DemandKey),
    /// Has the holds on an agent tried again.
    RetryHolds(AgentKey),
    Gather(DemandKey, Gathering),
    EndGathering(DemandKey),

    // Pauses.
    /// Pauses a task and its gang, to make room for a claim.
    Pause(GrantKey, Grounds),
    AddResumption(PauseUnit),
    /// Removes a resumption that wants nothing any more.
    RemoveResumption(DemandKey),
    Resume(DemandKey),

    // Taking grants back.
    /// Ends a hold, rescinds an offer or revokes a task, because the policy no longer allows it.
    TakeBack(GrantKey, Grounds),
    /// The same to make room for a claim.
    TakeForClaim(GrantKey, Grounds),

    // Guarantees and fair shares.
    SizeGuarantees(Vec<(GuaranteeKey, Coverage)>),
    RemoveGuarantee(GuaranteeKey),
    /// Charges an adopted task, without its gang, to a guarantee.
    ChargeAdopted(GrantKey, GuaranteeKey),
    /// Moves a task and its gang into a guarantee.
    Promote(GrantKey, GuaranteeKey),
    /// Moves a task and its gang out of their guarantee.
    Demote(GrantKey),
    SetFairShares(Vec<(RoleKey, FairShare)>),
}

/// Offers that are made to one demand as a whole.
#[derive(Debug, Clone)]
pub(crate) struct Offering {
    pub(crate) demand: DemandKey,
    pub(crate) replaces: Replaces,
    pub(crate) slots: Vec<Slot>,
    /// Whether the demand uses up its turn in the DRF order.
    pub(crate) takes_turn: bool,
    /// An agent on which it takes room that was free to all.
    pub(crate) free_room_on: Option<AgentKey>,
}

/// The room of a demand's that an [`Offering`] uses up.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Replaces {
    Nothing,
    /// A hold, with the rest of its gang.
    Hold(GrantKey),
    Gathering,
    /// All its holds, of either kind.
    Everything,
}

impl Action {
    pub(super) fn apply_to(self, state: &mut State) {
        if self.grant().is_some_and(|grant| state.grants().get(grant).is_none()) {
            return;
        }
        match self {
            Self::BeginWaiting { demand, tier } => state.begin_waiting(demand, tier),
            Self::EndWaiting(demand) => state.end_waiting(demand),
            Self::Relax { demand, tier } => state.relax(demand, tier),
            Self::SetStatus(demand, status) => state.set_status(demand, status),
            Self::StepBack(demand) => state.step_back(demand),
            Self::StepForward(demand) => state.step_forward(demand),
            Self::Wake(demand) => state.wake(demand),
            Self::AwaitLimit { demand, role } => {
                state.record(Change::BlockedByLimit { demand, role });
            }
            Self::SetWanted(demand, wanted) => state.set_wanted(demand, wanted),
            Self::Entitle(demand) => state.entitle(demand),
            Self::Disentitle(demand) => state.disentitle(demand),
            Self::ReconsiderDemands => state.record(Change::RecoveryAdvanced),

            Self::Offer(demand, slot) => {
                let agent = slot.agent;
                if slot.guarantee.is_some() {
                    state.disentitle(demand);
                }
                state.offer(demand, slot);
                state.take_turn(demand, Some(agent));
            }
            Self::OfferTogether(offering) => offering.apply_to(state),
            Self::Rescind(offer, reason) => drop(state.close_offer(offer, Some(reason))),
            Self::RescindAsDeclined(offer, reason) => {
                state.decline(offer, Duration::ZERO);
                state.close_offer(offer, Some(reason));
            }

            Self::Hold { demand, agent, guarantee, gpus, min_run } => {
                state.add_hold(demand, agent, guarantee, gpus, min_run);
            }
            Self::EndHold(hold) => state.end_hold(hold),
            Self::EndHoldsOf(demand) => state.end_holds_of(demand),
            Self::RetryHolds(agent) => state.record(Change::HoldsUnblocked(agent)),
            Self::Gather(demand, gathering) => state.begin_gathering(demand, gathering),
            Self::EndGathering(demand) => state.end_gathering(demand),

            Self::Pause(task, grounds) => state.pause(task, &grounds),
            Self::AddResumption(unit) => state.add_resumption(unit),
            Self::RemoveResumption(demand) => state.remove_demand(demand),
            Self::Resume(demand) => state.resume(demand),

            Self::TakeBack(grant, grounds) => {
                state.take_back(grant, RescindReason::Policy, &grounds);
            }
            Self::TakeForClaim(grant, grounds) => {
                state.take_back(grant, RescindReason::Fairness, &grounds);
            }

            Self::SizeGuarantees(coverages) => {
                for (guarantee, coverage) in coverages {
                    state.size_guarantee(guarantee, coverage);
                }
            }
            Self::RemoveGuarantee(guarantee) => state.remove_guarantee(guarantee),
            Self::ChargeAdopted(task, guarantee) => state.charge(task, Some(guarantee)),
            Self::Promote(task, guarantee) => state.charge_gang(task, Some(guarantee)),
            Self::Demote(task) => {
                state.charge_gang(task, None);
                state.record(Change::TaskDemoted { role: state.role_of(state.grant(task)) });
            }
            Self::SetFairShares(changes) => state.set_fair_shares(changes),
        }
    }

    /// The grant that it takes back, which an earlier action of the same plan may have taken already.
    fn grant(&self) -> Option<GrantKey> {
        match *self {
            Self::Rescind(grant, _)
            | Self::RescindAsDeclined(grant, _)
            | Self::EndHold(grant)
            | Self::TakeBack(grant, _)
            | Self::TakeForClaim(grant, _) => Some(grant),
            _ => None,
        }
    }
}

impl Offering {
    fn apply_to(self, state: &mut State) {
        let Self { demand, replaces, slots, takes_turn, free_room_on } = self;
        match replaces {
            Replaces::Nothing => {}
            Replaces::Hold(hold) => state.end_hold(hold),
            Replaces::Gathering => state.end_gathering(demand),
            Replaces::Everything => {
                state.end_holds_of(demand);
                state.end_gathering(demand);
            }
        }
        for slot in slots {
            state.offer(demand, slot);
        }
        if takes_turn {
            state.take_turn(demand, free_room_on);
        }
    }
}
