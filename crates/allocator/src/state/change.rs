//! The record of what has happened to the state.
//!
//! Changes are read a few at a time, after the method that made them has returned. By then a grant or a
//! role that one names may be gone, so a change carries the facts that its readers need.

use std::mem::ManuallyDrop;
use std::time::Duration;

use offerd_model::{Class, Time};

use super::{Domain, PauseUnit, Shape, Status, VictimKey};
use crate::primitives::{
    AgentKey, DemandKey, FrameworkKey, GrantKey, GuaranteeKey, MemberKey, RoleKey, ShapeKey,
};

#[derive(Debug, Clone)]
pub(crate) enum Change {
    // The cluster as a whole.
    /// The settings or a role's policy were set.
    PolicyChanged,
    /// The cluster's totals or the kinds that count have changed, and with them every share.
    Rescaled,
    /// More of the tasks of an earlier master are now known, so held-back demands may go ahead.
    RecoveryAdvanced,

    // Agents.
    AgentAdded,
    CapacityChanged(AgentKey),
    AttributesChanged(AgentKey),
    OnlineChanged(AgentKey),
    LendableChanged(AgentKey),
    /// The holds on an agent were blocked by a limit, and should be tried again.
    HoldsUnblocked(AgentKey),
    /// A gathering hold has begun or ended on an agent.
    KeptChanged(AgentKey),
    /// A planned drain was set, moved or called off.
    DrainPlanned,

    // Roles and frameworks.
    RoleAdded {
        role: RoleKey,
        is_borrower: bool,
    },
    RoleRemoved {
        role: RoleKey,
        parent: Option<RoleKey>,
    },
    FairShareChanged(RoleKey),
    FrameworkAdded(FrameworkKey),
    FrameworkRemoved(FrameworkKey),
    MemberAdded {
        member: MemberKey,
        role: RoleKey,
    },
    MemberRemoved(MemberKey),
    /// A job holds more or less than it did.
    JobShareChanged(FrameworkKey),

    // Guarantees and limits.
    GuaranteeAdded(GuaranteeKey),
    /// A guarantee, or one that is carved out of it, was given another size in the policy.
    GuaranteeRestated(GuaranteeKey),
    /// Its size was computed again, from the policy and the agents.
    GuaranteeSized(GuaranteeKey),
    /// The policy no longer has it. It is removed once nothing is charged to it.
    GuaranteeRetired(GuaranteeKey),
    GuaranteeRemoved(GuaranteeKey),
    /// A role's limit was set or removed, or now covers another kind.
    LimitRestated(RoleKey),
    /// A grant that counted toward this role's limit was released.
    RoomUnderLimit(RoleKey),
    /// A demand could not be served because of this role's limit.
    BlockedByLimit {
        demand: DemandKey,
        role: RoleKey,
    },

    // Shapes.
    ShapeAdded(ShapeKey),
    /// An agent has reported the last kind that the shape was missing.
    ShapeResolved(ShapeKey),
    /// One of the shape's demands began to want more launches, or ceased to.
    ShapeWanted {
        shape: ShapeKey,
        is_wanted: bool,
    },
    ShapeRemoved {
        key: ShapeKey,
        shape: Box<Shape>,
    },
    /// A constraint of the shape may now give another verdict in this domain. `None` is everywhere.
    ConstraintTipped {
        shape: ShapeKey,
        domain: Option<Domain>,
    },
    /// A grant that a gang's constraints count has gone, so the whole gang may fit now.
    GangCountFell(ShapeKey),

    // Demands.
    DemandAdded(DemandKey),
    /// Its framework stated it again.
    DemandRestated(DemandKey),
    /// The number of launches that it wants was set.
    WantedSet(DemandKey),
    /// One launch was counted against it.
    Launched(DemandKey),
    DemandRemoved(DemandKey),
    WaitBegan(DemandKey),
    WaitEnded(DemandKey),
    /// It has come to the front of its line.
    SteppedForward(DemandKey),
    /// It was put on one of its tiers of preferences, and so may have another shape.
    TierChosen(DemandKey),
    StatusChanged {
        demand: DemandKey,
        role: RoleKey,
        shape: ShapeKey,
        from: Status,
        to: Status,
    },
    /// It is to be served from a guarantee, ahead of the DRF order.
    Entitled {
        demand: DemandKey,
        shape: ShapeKey,
        turn: u64,
    },
    Disentitled {
        demand: DemandKey,
        shape: ShapeKey,
        turn: u64,
    },
    /// Something that blocked an entitled demand of this shape has gone.
    EntitledUnblocked(ShapeKey),
    /// It was served. `free_room_on` is the agent, unless it was served only from its own holds.
    TurnTaken {
        demand: DemandKey,
        member: MemberKey,
        free_room_on: Option<AgentKey>,
    },

    // Grants. Any other change to a grant is recorded as its release and a new booking.
    Booked(Posting),
    /// An offer that is not announced yet got one more slot.
    Grown(Posting),
    Released(Posting),

    // Why grants were booked or released.
    /// A demand was offered one slot.
    Offered(DemandKey),
    OfferClosed(DemandKey),
    /// A demand turned down room on an agent, and is to be kept off it for `filter`.
    Declined {
        demand: DemandKey,
        agent: AgentKey,
        filter: Duration,
    },
    /// A framework answered offers. `used_hold` is whether it launched on room that was made for it.
    Answered {
        framework: FrameworkKey,
        launched: bool,
        used_hold: bool,
    },
    /// A framework put offered room on this agent to use.
    OfferUsed(AgentKey),
    /// A gang or an open-ended demand launched on room that was made for it, and wants more.
    StepTaken(DemandKey),
    /// Room was made for a framework, and it did not use it.
    HoldWasted {
        framework: FrameworkKey,
        at: Time,
    },
    /// The demand's gathering hold is gone, whether it filled or not.
    GatheringEnded(DemandKey),
    /// A task of the demand that started in gathered room is about to be revoked.
    GatheredTaskLost(DemandKey),
    /// An agent reported a task that was not in the books, and which had this class.
    TaskAdopted {
        task: GrantKey,
        role: RoleKey,
        class: Class,
    },
    TaskResized {
        role: RoleKey,
    },
    /// A task of this role lost its place in a guarantee, and runs on.
    TaskDemoted {
        role: RoleKey,
    },
    TaskEnded,
    /// A task has ended by itself, so the guesses for its member's other tasks may have changed.
    GuessChanged(MemberKey),
    /// Other tasks of a unit are paused than before.
    PauseChanged(PauseUnit),
}

impl Change {
    /// Calls `observe` with this change.
    ///
    /// Some twenty observers each match on every change, and most ignore it. Asking them all in turn would be a
    /// tenth of the cost of a placement. So each change that every launch makes is built again in an arm of its own,
    /// and `observe` functions are `#[inline(always)]`. The compiler then knows the variant in each arm, and keeps
    /// only the code that acts on it.
    #[inline(always)]
    pub(crate) fn dispatch(&self, mut observe: impl FnMut(&Self)) {
        macro_rules! one_arm_each {
            ($($variant:ident $fields:tt,)*) => {
                match *self {
                    $(Self::$variant $fields => observe(&ManuallyDrop::new(Self::$variant $fields)),)*
                    _ => {
                        std::hint::cold_path();
                        observe(self)
                    }
                }
            };
        }
        one_arm_each! {
            ShapeWanted { shape, is_wanted },
            DemandRestated(demand),
            WantedSet(demand),
            Launched(demand),
            WaitBegan(demand),
            WaitEnded(demand),
            TierChosen(demand),
            StatusChanged { demand, role, shape, from, to },
            TurnTaken { demand, member, free_room_on },
            Booked(posting),
            Released(posting),
            Offered(demand),
            OfferClosed(demand),
            Declined { demand, agent, filter },
            Answered { framework, launched, used_hold },
            OfferUsed(agent),
            TaskEnded {},
        }
    }
}

/// A grant as it was when it was added to the sums, or taken off them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Posting {
    /// It holds the grant's key and its stage.
    pub(crate) grant: VictimKey,
    pub(crate) agent: AgentKey,
    pub(crate) member: MemberKey,
    pub(crate) demand: DemandKey,
    pub(crate) guarantee: Option<GuaranteeKey>,
    /// Whether it is part of a trial, and so will be undone.
    pub(crate) is_trial: bool,
}
