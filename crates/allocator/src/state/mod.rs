//! What the allocator knows: agents, roles, demands and grants.
//!
//! Only this module can change any of it. Other modules get shared references to the records, and ask
//! for a change by calling a method of [`State`]. Each such method records what it did as a [`Change`],
//! from which the indexes and the policies keep themselves up to date.
//!
//! The state makes no choices. It books what it is told to, and keeps the sums right.

mod agents;
mod audit;
mod booking;
mod change;
mod constraints;
mod copy;
mod demands;
mod domains;
mod drains;
mod fair_shares;
mod gatherings;
mod grants;
mod guarantees;
mod inventory;
mod labels;
mod members;
mod outbox;
mod pauses;
mod roles;
mod run_times;
mod shapes;
mod terms;
mod wants;

use std::collections::BTreeMap;

use offerd_model::{Settings, Time};
use slotmap::SecondaryMap;

use crate::baseline::Baseline;
use crate::primitives::{
    Account, AgentKey, Amounts, DemandKey, FrameworkKey, GrantKey, GuaranteeKey, Kinds, MemberKey,
    Rank, RoleKey, Scale, ShapeKey, SortedSet, Stage, Vector,
};

pub use agents::{Absence, CapacityError};
pub(crate) use agents::{Agent, Agents};
pub(crate) use booking::{Answer, Slot};
pub(crate) use change::{Change, Posting};
pub(crate) use constraints::Check;
pub(crate) use copy::StateCopy;
pub(crate) use demands::{Demand, Demands, Place, Status};
pub(crate) use domains::{Domain, Domains};
pub(crate) use fair_shares::{Balance, FairShare, Node, Shares};
pub(crate) use gatherings::{Gathering, Kept};
pub(crate) use grants::{Grant, Grants, VictimKey};
pub(crate) use guarantees::{Coverage, Guarantee, Guarantees};
pub(crate) use labels::{Labels, Tags};
pub(crate) use members::{Member, Members};
pub use outbox::{Decision, Grounds};
pub(crate) use pauses::PauseUnit;
pub(crate) use roles::{Role, Roles};
pub(crate) use shapes::{Shape, Shapes};
pub(crate) use terms::Run;
pub use terms::{Losses, TaskTerms};

#[derive(Debug, Clone, Default)]
pub(crate) struct State {
    settings: Settings,
    baseline: Baseline,
    /// The latest time that the caller has given.
    now: Time,
    kinds: Kinds,
    scale: Scale,

    agents: Agents,
    /// Shared between copies, since it is large and seldom changes.
    domains: std::sync::Arc<Domains>,
    roles: Roles,
    guarantees: Guarantees,
    members: Members,
    demands: Demands,
    shapes: Shapes,
    labels: Labels,
    grants: Grants,
    gatherings: BTreeMap<DemandKey, Gathering>,
    drains: drains::Drains,
    run_times: run_times::RunTimes,
    /// The sum of all grants.
    account: Account,
    /// The sum of all fair shares.
    shared_out: Vector,

    /// Counts the times that a demand was served. Ties in the DRF order go to the earlier turn.
    turn: u64,
    /// Counts the tasks that ended without being told to.
    natural_ends: u64,
    /// The frameworks that have had room taken back.
    losers: SecondaryMap<FrameworkKey, ()>,

    outbox: outbox::Outbox,
    changes: Vec<Change>,
    /// Whether grants are being booked only to try a plan out.
    is_in_trial: bool,
}

impl State {
    /// The agents, and the places for roles, demands and grants. A place is copied even while it is empty.
    pub(crate) fn size_of_a_copy(&self) -> usize {
        self.agents.len() + self.roles.capacity() + self.demands.capacity() + self.grants.capacity()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn baseline(&self) -> Baseline {
        self.baseline
    }

    pub(crate) fn now(&self) -> Time {
        self.now
    }

    pub(crate) fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    pub(crate) fn scale(&self) -> &Scale {
        &self.scale
    }

    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    pub(crate) fn natural_ends(&self) -> u64 {
        self.natural_ends
    }

    pub(crate) fn agents(&self) -> &Agents {
        &self.agents
    }

    pub(crate) fn agent(&self, key: AgentKey) -> &Agent {
        &self.agents[key]
    }

    pub(crate) fn domains(&self) -> &Domains {
        &self.domains
    }

    pub(crate) fn roles(&self) -> &Roles {
        &self.roles
    }

    pub(crate) fn role(&self, key: RoleKey) -> &Role {
        &self.roles[key]
    }

    pub(crate) fn guarantees(&self) -> &Guarantees {
        &self.guarantees
    }

    pub(crate) fn guarantee(&self, key: GuaranteeKey) -> &Guarantee {
        &self.guarantees[key]
    }

    pub(crate) fn members(&self) -> &Members {
        &self.members
    }

    pub(crate) fn member(&self, key: MemberKey) -> &Member {
        &self.members[key]
    }

    pub(crate) fn demands(&self) -> &Demands {
        &self.demands
    }

    pub(crate) fn demand(&self, key: DemandKey) -> &Demand {
        &self.demands[key]
    }

    pub(crate) fn shapes(&self) -> &Shapes {
        &self.shapes
    }

    pub(crate) fn shape(&self, key: ShapeKey) -> &Shape {
        &self.shapes[key]
    }

    pub(crate) fn labels(&self) -> &Labels {
        &self.labels
    }

    pub(crate) fn grants(&self) -> &Grants {
        &self.grants
    }

    pub(crate) fn grant(&self, key: GrantKey) -> &Grant {
        &self.grants[key]
    }

    /// The shape that a demand is waiting for now.
    pub(crate) fn shape_of(&self, key: DemandKey) -> &Shape {
        &self.shapes[self.demands[key].shape]
    }

    /// What a demand is served at a time: one task, or one whole gang.
    pub(crate) fn serving(&self, key: DemandKey) -> Amounts {
        let task = &self.shape_of(key).amounts;
        self.demands[key].gang.map_or(**task, |size| task.times(size))
    }

    pub(crate) fn demands_of(&self, framework: FrameworkKey) -> impl Iterator<Item = DemandKey> {
        self.members.demands_of(framework)
    }

    /// Whether a demand is a job's or a resumption, and so waits in a line.
    pub(crate) fn waits_in_line(&self, key: DemandKey) -> bool {
        let demand = &self.demands[key];
        demand.job_order.is_some() || demand.resumes.is_some()
    }

    #[inline]
    pub(crate) fn place_in_member(&self, key: DemandKey) -> Place {
        let demand = &self.demands[key];
        let share = demand
            .job_order
            .map(|_| Rank::of_share(self.scale.share(&self.held_by_job(demand.framework))));
        Place::of(demand, share.unwrap_or_default())
    }

    pub(crate) fn held_by_job(&self, framework: FrameworkKey) -> Amounts {
        self.members.job(framework).map_or(Amounts::ZERO, |job| job.account.held())
    }

    /// The role that a grant is charged to.
    pub(crate) fn role_of(&self, grant: &Grant) -> RoleKey {
        self.members[grant.member].role
    }

    /// A grant, followed by all that share its fate: the other holds, offers or running tasks of its gang.
    pub(crate) fn with_gang(&self, key: GrantKey) -> impl Iterator<Item = GrantKey> + Clone {
        let grant = &self.grants[key];
        let gang = || self.demands.get(grant.demand).filter(|demand| demand.gang.is_some());
        let promised = match grant.stage {
            Stage::Hold => gang().map(|gang| &gang.holds),
            Stage::Offer => gang().map(|gang| &gang.offers),
            Stage::Running | Stage::Stopping => None,
        };
        let tasks = grant.tags.gang.iter().flat_map(|&gang| self.grants.of_gang(gang));
        let others =
            promised.into_iter().flat_map(SortedSet::iter).map(|(_, other)| other).chain(tasks);
        [key].into_iter().chain(
            others.filter(move |&other| other != key && self.grants[other].stage == grant.stage),
        )
    }

    /// The grants on an agent, in no particular order.
    pub(crate) fn grants_on(&self, agent: AgentKey) -> impl Iterator<Item = &Grant> {
        self.agents[agent].grants.iter().map(|&key| &self.grants[key])
    }

    /// Whether a demand's framework or person has had room taken back.
    pub(crate) fn has_lost_room(&self, demand: &Demand) -> bool {
        self.losers.contains_key(demand.framework) || self.members[demand.member].has_lost_room
    }

    /// Whether room has been made for a demand that it has not used yet.
    pub(crate) fn has_room_made(&self, key: DemandKey) -> bool {
        let demand = &self.demands[key];
        !demand.holds.is_empty()
            || demand.offers.iter().any(|(_, offer)| self.grants[offer].from_hold)
    }

    /// The share that a framework would have within its role with `more`.
    pub(crate) fn share_with(&self, member: MemberKey, more: &Amounts) -> Rank {
        Rank::of_share(self.scale.share(&(self.members[member].account.held() + more)))
    }

    pub(crate) fn set_now(&mut self, now: Time) {
        self.now = now;
    }

    pub(crate) fn set_baseline(&mut self, baseline: Baseline) {
        self.baseline = baseline;
    }

    /// Records something that has happened, though it changes nothing here.
    pub(crate) fn record(&mut self, change: Change) {
        self.changes.push(change);
    }

    /// The changes since they were last taken, oldest first.
    pub(crate) fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// Exchanges those changes for an empty list, whose memory is then used again.
    pub(crate) fn swap_changes(&mut self, empty: &mut Vec<Change>) {
        std::mem::swap(&mut self.changes, empty);
    }

    /// Tells the caller of the offers and the changes of class since the last time.
    pub(crate) fn announce(&mut self) {
        self.outbox.announce_classes(&self.grants);
        self.outbox.announce_offers(&self.grants, &self.demands, &self.shapes, &self.kinds);
    }

    pub(crate) fn take_decisions(&mut self) -> Vec<Decision> {
        self.outbox.take()
    }
}
