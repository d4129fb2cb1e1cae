//! Frameworks and their demands.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use offerd_model::{Class, Classes, RescindReason, RoleName, Time};

use crate::agent_set::AgentSet;
use crate::amounts::Amounts;
use crate::bars::Bars;
use crate::borrowing::Loan;
use crate::claims::Claim;
use crate::conduct::Conduct;
use crate::drf::Place;
use crate::gathering::Gathering;
use crate::labels::Tags;
use crate::preferences::Rung;
use crate::timers::{TimedSet, Timer};
use crate::{
    AgentKey, Allocator, DemandKey, FrameworkKey, GrantKey, Holdings, LabelKey, MemberKey, RoleKey,
    ShapeKey,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Framework {
    pub(crate) members: BTreeMap<RoleKey, MemberKey>,
    /// Agents that it has declined, and that go to the other frameworks first.
    pub(crate) passed: AgentSet,
    /// Agents that it has only just declined.
    pub(crate) paused: TimedSet,
    pub(crate) conduct: Conduct,
    pub(crate) bars: Bars,
}

#[derive(Debug, Clone)]
pub(crate) struct Demand {
    /// Itself, or the first of its siblings.
    pub(crate) lead: DemandKey,
    pub(crate) loan: Loan,
    pub(crate) framework: FrameworkKey,
    pub(crate) role: RoleKey,
    pub(crate) member: MemberKey,
    /// That of the rung that it is on.
    pub(crate) shape: ShapeKey,
    pub(crate) ladder: Vec<Rung>,
    pub(crate) rung: usize,
    pub(crate) tags: Arc<Tags>,
    /// The labels to release when it ends.
    labels: Vec<LabelKey>,
    pub(crate) gang: Option<u64>,
    pub(crate) classes: Classes,
    /// Launches still to be made. `None` is open-ended.
    pub(crate) wanted: Option<u64>,
    /// Whether its shapes count it as wanting more.
    unfinished: bool,
    /// The slots of its open offers.
    pub(crate) offered: u64,
    /// Oldest first.
    pub(crate) offers: BTreeSet<(Time, GrantKey)>,
    /// Oldest first.
    pub(crate) holds: BTreeSet<(Time, GrantKey)>,
    pub(crate) filters: TimedSet,
    pub(crate) place: Place,
    pub(crate) waiting_since: Time,
    /// When it first passed up an agent, since it was last served.
    pub(crate) passing_since: Option<Time>,
    /// The turn on which it was last offered free room.
    pub(crate) turn: u64,
    /// The turn under which it is among its shape's entitled demands, if it is.
    pub(crate) entitled: Option<u64>,
    pub(crate) claim: Claim,
    pub(crate) gathering: Gathering,
}

impl Demand {
    /// The tasks that it is served at a time.
    pub(crate) fn size(&self) -> u64 {
        self.gang.unwrap_or(1)
    }

    pub(crate) fn borrows(&self) -> bool {
        self.loan != Loan::None
    }

    pub(crate) fn takes_guarantee(&self) -> bool {
        self.classes.contains(Class::Guaranteed)
    }

    /// Whether it is served by its rank. A borrower is, among borrowers.
    pub(crate) fn takes_revocable(&self) -> bool {
        self.classes.contains(Class::Revocable)
    }

    /// Launches that it wants and has no offer for. Holds do not lessen this: free room that turns
    /// up elsewhere is better than waiting out a victim's grace.
    pub(crate) fn unmet(&self) -> Option<u64> {
        self.wanted.map(|wanted| wanted.saturating_sub(self.offered) / self.size() * self.size())
    }
}

impl Allocator {
    /// Adds a framework, with no demand.
    pub fn add_framework(&mut self) -> FrameworkKey {
        self.frameworks.insert(Framework::default())
    }

    /// Removes a framework that has no demand or task left.
    pub fn remove_framework(&mut self, key: FrameworkKey) {
        let mut framework = self.frameworks.remove(key).expect("the framework is live");
        assert!(framework.members.is_empty(), "the framework still has demands or tasks");
        for agent in framework.passed.iter() {
            self.agents[agent].passed_by.retain(|&other| other != key);
        }
        framework.paused.clear(&mut self.timers, Timer::Unpause(key));
        if let Some(until) = framework.conduct.no_offers_until {
            self.timers.remove(&(until, Timer::EndBackOff(key)));
        }
        if !framework.bars.is_empty() {
            self.claims.note_new_situation();
        }
    }

    /// The holdings of one framework.
    pub fn framework_holdings(&self, key: FrameworkKey) -> Holdings {
        let members = self.frameworks[key].members.values();
        self.sum_holdings(members.map(|&member| &self.members[member].books))
    }

    /// The roles in which a framework has a demand or a task, by name.
    pub fn framework_roles(&self, key: FrameworkKey) -> BTreeSet<&RoleName> {
        self.frameworks[key].members.keys().map(|&role| &self.roles[role].name).collect()
    }

    /// With no `lead`, it is the lead.
    pub(crate) fn add_sibling(
        &mut self,
        framework: FrameworkKey,
        stated: &offerd_model::Demand,
        loan: Loan,
        lead: Option<DemandKey>,
        wanted: Option<u64>,
    ) -> DemandKey {
        let member = self.member_key(framework, &stated.role.clone().unwrap_or_default(), loan);
        let tags = self.labels.tags(framework, &stated.id, &stated.placement.labels, None);
        let mut labels = tags.labels.clone();
        let ladder = self.build_ladder(stated, loan, &tags, &mut labels);
        let key = self.demands.insert_with_key(|key| Demand {
            lead: lead.unwrap_or(key),
            loan,
            framework,
            role: self.members[member].role,
            member,
            shape: ladder[0].shape,
            ladder,
            rung: 0,
            tags,
            labels,
            gang: stated.placement.gang.map(u64::from),
            classes: if loan == Loan::None { stated.classes } else { Classes::REVOCABLE },
            wanted,
            unfinished: false,
            offered: 0,
            offers: BTreeSet::new(),
            holds: BTreeSet::new(),
            filters: TimedSet::default(),
            place: Place::Idle,
            waiting_since: self.now,
            passing_since: None,
            turn: 0,
            entitled: None,
            claim: Claim::default(),
            gathering: Gathering::default(),
        });
        self.members[member].demands.push(key);
        self.mix.sight(&mut self.shapes[self.demands[key].loosest()]);
        self.note_came_or_went(key);
        self.settle(key);
        key
    }

    pub(crate) fn restate_sibling(&mut self, key: DemandKey, wanted: Option<u64>) {
        let demand = &mut self.demands[key];
        demand.wanted = wanted;
        self.nesting.stale = true;
        demand.filters.clear(&mut self.timers, Timer::Unfilter(key));
        self.unpark(key);
        self.settle(key);
    }

    /// Counts a launch that was refused. It uses up the demand like any other.
    pub fn count_refused_launch(&mut self, key: DemandKey) {
        self.count_launch(key);
        self.settle(key);
    }

    pub(crate) fn withdraw_sibling(&mut self, key: DemandKey, now: Time) {
        let demand = &mut self.demands[key];
        let (framework, member) = (demand.framework, demand.member);
        let wasted = !demand.holds.is_empty()
            || demand.offers.iter().any(|&(_, offer)| self.grants[offer].from_hold);
        demand.filters.clear(&mut self.timers, Timer::Unfilter(key));
        demand.wanted = Some(0);
        self.settle(key);
        if wasted {
            self.note_wasted_hold(framework, now);
        }
        self.note_came_or_went(key);
        let demand = self.demands.remove(key).expect("the demand is live");
        demand.ladder.iter().for_each(|rung| self.release_shape(rung.shape));
        demand.labels.iter().for_each(|&label| self.labels.release(label));
        self.members[member].demands.retain(|&other| other != key);
        self.drop_member_if_idle(member);
    }

    pub(crate) fn count_launch(&mut self, key: DemandKey) {
        self.siblings.count_launch(self.demands[key].lead);
        if let Some(wanted) = &mut self.demands[key].wanted {
            *wanted = wanted.saturating_sub(1);
        }
    }

    /// What a demand is served at a time: one task, or one gang.
    pub(crate) fn serving(&self, key: DemandKey) -> Amounts {
        let demand = &self.demands[key];
        self.shapes[demand.shape].amounts.times(demand.size())
    }

    /// After any change to a demand: gives up what it no longer needs, and queues it if it waits.
    pub(crate) fn settle(&mut self, key: DemandKey) {
        let unfinished = self.demands[key].wanted != Some(0);
        if std::mem::replace(&mut self.demands[key].unfinished, unfinished) != unfinished {
            for rung in 0..self.demands[key].ladder.len() {
                self.count_unfinished(self.demands[key].ladder[rung].shape, unfinished);
            }
        }
        match self.demands[key].gang {
            Some(size) => self.keep_whole(key, size),
            None => self.give_up_surplus(key),
        }
        let demand = &self.demands[key];
        let waits = self.is_servable(key);
        if waits == (demand.place != Place::Idle) {
            return;
        }
        if waits {
            (self.demands[key].waiting_since, self.demands[key].passing_since) = (self.now, None);
            self.choose_rung(key);
            self.line_up(key);
        } else {
            self.move_demand(key, Place::Idle);
            self.disentitle(key);
            self.stop_relaxing(key);
        }
        self.demands[key].gathering.restart(self.claims.natural_ends);
        self.claims.set_waiting(key, waits);
        self.demands[key].claim.restart(self.order.turn);
    }

    /// Whether a demand wants an offer, and may have one. Gangs are on offer one at a time.
    pub(crate) fn is_servable(&self, key: DemandKey) -> bool {
        let demand = &self.demands[key];
        demand.unmet() != Some(0)
            && self.frameworks[demand.framework].conduct.no_offers_until.is_none()
            && (demand.gang.is_none() || demand.offered == 0)
            && !self.awaits_recount(key)
    }

    pub(crate) fn line_up(&mut self, key: DemandKey) {
        self.move_demand(
            key,
            if self.demands[key].takes_revocable() { Place::Queued } else { Place::Insisting },
        );
        self.entitle(key);
    }

    fn give_up_surplus(&mut self, key: DemandKey) {
        while let Demand { wanted: Some(wanted), offered, offers, holds, .. } = &self.demands[key] {
            match (holds.last(), offers.last()) {
                (Some(&(_, hold)), _) if offered + holds.len() as u64 > *wanted => {
                    self.remove_hold(hold)
                }
                (_, Some(&(_, offer))) if offered > wanted => {
                    self.close_offer(offer, Some(RescindReason::DemandChanged));
                }
                _ => break,
            }
        }
    }

    /// Whether a demand is not to be offered this agent at all, for now.
    pub(crate) fn refuses(&self, key: DemandKey, agent: AgentKey) -> bool {
        let demand = &self.demands[key];
        demand.filters.agents().contains(agent)
            || self.frameworks[demand.framework].paused.agents().contains(agent)
    }

    pub(crate) fn demands_of(&self, framework: FrameworkKey) -> Vec<DemandKey> {
        let members = self.frameworks[framework].members.values();
        members.flat_map(|&member| &self.members[member].demands).copied().collect()
    }
}
