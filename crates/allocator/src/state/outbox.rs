//! What the caller is to be told of the changes to the books.

use std::collections::BTreeMap;
use std::sync::Arc;

use offerd_model::{Class, RescindReason, RoleName};
use offerd_resources::Resources;
use rustc_hash::FxHashMap;

use super::{Demands, Grant, Grants, Shapes};
use crate::primitives::{AgentKey, Amounts, DemandKey, GrantKey, GuaranteeKey, Kinds};

/// Something that the allocator has done to its books, and that the caller must now carry out.
#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// Offer resources to the framework of a demand.
    Offer {
        /// Names the offer.
        offer: GrantKey,
        /// The demand that it answers.
        demand: DemandKey,
        /// Where the resources are.
        agent: AgentKey,
        /// What is on offer.
        resources: Resources,
        /// The class of the tasks that are launched on it.
        class: Class,
    },
    /// An offer is over.
    Rescind {
        /// The offer.
        offer: GrantKey,
        /// Why.
        reason: RescindReason,
    },
    /// Stop a task. Its resources stay taken until [`Allocator::end_task`](crate::Allocator::end_task).
    Revoke {
        /// The task.
        task: GrantKey,
        /// Why.
        grounds: Grounds,
    },
    /// Freeze a task. Its cpus are free already, and it keeps the rest.
    Pause {
        /// The task.
        task: GrantKey,
        /// Why.
        grounds: Grounds,
    },
    /// Let a paused task run again. It has its cpus back.
    Resume {
        /// The task.
        task: GrantKey,
    },
    /// A task has been promoted into a guarantee, or has lost its place in one.
    Reclass {
        /// The task.
        task: GrantKey,
        /// Its class from now on.
        class: Class,
    },
}

/// Why a task is revoked or paused.
#[derive(Debug, Clone, PartialEq)]
pub enum Grounds {
    /// A framework in this role is owed the room by its fair share.
    Fairness(RoleName),
    /// This role is owed the room by its guarantee.
    Guarantee(RoleName),
    /// This role is over its limit.
    Limit(RoleName),
    /// A job of the same person has a higher priority.
    Priority,
    /// The task was backfilled into room that was gathered for this role, which can now use it.
    Backfill(RoleName),
    /// The task has long been paused, and another agent has idle room for it.
    Stranded,
    /// The task has long been paused, and its agent now has too few cpus for it ever to resume.
    AgentShrank,
}

/// One round makes at most one offer for each of these.
pub(super) type DraftKey = (DemandKey, AgentKey, Option<GuaranteeKey>);

#[derive(Debug, Clone, Default)]
pub(super) struct Outbox {
    decisions: Vec<Decision>,
    /// The offers that are booked but not announced yet. Such a *draft* can still grow, or be dropped
    /// without the framework ever hearing of it.
    drafts: FxHashMap<DraftKey, GrantKey>,
    drafts_in_order: Vec<GrantKey>,
    /// The tasks whose class may have changed, each with the class that its framework knows.
    known_classes: BTreeMap<GrantKey, Class>,
}

impl Outbox {
    pub(super) fn take(&mut self) -> Vec<Decision> {
        std::mem::take(&mut self.decisions)
    }

    pub(super) fn draft(&self, place: DraftKey) -> Option<GrantKey> {
        self.drafts.get(&place).copied()
    }

    pub(super) fn add_draft(&mut self, place: DraftKey, offer: GrantKey) {
        self.drafts.insert(place, offer);
        self.drafts_in_order.push(offer);
    }

    /// Notes that an offer is over. If it was rescinded, its framework is told, unless it was still a draft.
    pub(super) fn close_offer(
        &mut self,
        key: GrantKey,
        offer: &Grant,
        rescinded: Option<RescindReason>,
    ) {
        let place = (offer.demand, offer.agent, offer.guarantee);
        if self.draft(place) == Some(key) {
            self.drafts.remove(&place);
        } else if let Some(reason) = rescinded {
            self.decisions.push(Decision::Rescind { offer: key, reason });
        }
    }

    pub(super) fn revoke(&mut self, task: GrantKey, grounds: Grounds, grants: &Grants) {
        self.announce_class_now(task, grants);
        self.decisions.push(Decision::Revoke { task, grounds });
    }

    pub(super) fn pause(&mut self, task: GrantKey, grounds: Grounds, grants: &Grants) {
        self.announce_class_now(task, grants);
        self.decisions.push(Decision::Pause { task, grounds });
    }

    pub(super) fn resume(&mut self, task: GrantKey) {
        self.decisions.push(Decision::Resume { task });
    }

    /// Notes a task's class before it changes.
    pub(super) fn remember_class(&mut self, task: GrantKey, class: Class) {
        self.known_classes.entry(task).or_insert(class);
    }

    /// A task that has only moved from one guarantee to another has the same class, and is not announced.
    pub(super) fn announce_classes(&mut self, grants: &Grants) {
        while let Some((task, known)) = self.known_classes.pop_first() {
            self.announce_class(task, known, grants);
        }
    }

    pub(super) fn announce_offers(
        &mut self,
        grants: &Grants,
        demands: &Demands,
        shapes: &Shapes,
        kinds: &Kinds,
    ) {
        // Converting amounts is dear, and offers of whole agents are often alike, so the last result is kept.
        let mut last: Option<(&Amounts, Resources)> = None;
        for offer in self.drafts_in_order.drain(..) {
            let Some(grant) = grants.get(offer) else { continue };
            // Clearing the map would cost as much as the largest round ever did, so they go one by one.
            self.drafts.remove(&(grant.demand, grant.agent, grant.guarantee));
            let demand = &demands[grant.demand];
            let shape = &shapes[demand.shape];
            let resources = if Arc::ptr_eq(&grant.amounts, &shape.amounts) {
                shape.resources.clone()
            } else {
                last.take_if(|(amounts, _)| **amounts != *grant.amounts);
                last.get_or_insert_with(|| (&grant.amounts, kinds.resources(&grant.amounts)))
                    .1
                    .clone()
            };
            self.decisions.push(Decision::Offer {
                offer,
                demand: demand.primary,
                agent: grant.agent,
                resources,
                class: grant.class(),
            });
        }
    }

    /// So that no guaranteed task seems to be revoked or paused.
    fn announce_class_now(&mut self, task: GrantKey, grants: &Grants) {
        if let Some(known) = self.known_classes.remove(&task) {
            self.announce_class(task, known, grants);
        }
    }

    fn announce_class(&mut self, task: GrantKey, known: Class, grants: &Grants) {
        if let Some(grant) = grants.get(task)
            && (grant.is_promotable() || grant.guarantee.is_some())
            && grant.class() != known
        {
            self.decisions.push(Decision::Reclass { task, class: grant.class() });
        }
    }
}
