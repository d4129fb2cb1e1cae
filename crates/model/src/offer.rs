use offerd_resources::{Ports, Resources};

use crate::volume::VolumeView;
use crate::{
    AgentName, Attributes, Class, CpuSpeed, DemandId, FrameworkId, OfferId, RoleName, Time,
};

record! {
    /// Resources on one agent, held for one framework until it answers.
    #[derive(serde::Serialize)]
    pub struct Offer from OfferParts {
        /// Names the offer.
        pub id: OfferId,
        /// The framework that has it.
        pub framework: FrameworkId,
        /// The demand that it answers.
        pub demand: DemandId,
        /// The role that is charged for it.
        pub role: RoleName,
        /// Where the resources are.
        pub agent: AgentName,
        /// The agent's host name, for reaching tasks there.
        pub host: String,
        /// The agent's attributes.
        pub attributes: Attributes,
        /// How fast the agent's cpus are.
        pub cpu_speed: CpuSpeed,
        /// What is on offer.
        pub resources: Resources,
        /// The numbers of those ports, if the demand [names its own](crate::Demand::names_ports).
        pub ports: Ports,
        /// How many tasks of the demand's shape fit in it.
        pub slots: u64,
        /// The class of the tasks that are launched on it.
        pub class: Class,
        /// When it lapses, by the master's clock.
        pub expires_at: Time,
        /// The role's volumes on the agent. A task can mount them.
        pub volumes: Vec<VolumeView>,
    }
}

coded_enum! {
    /// Why the master took an offer back.
    pub enum RescindReason {
        /// A reason that this release does not know.
        Other = (0, "other"),
        /// It went unanswered for `offer-timeout`.
        Expired = (1, "expired"),
        /// It went unanswered for `revoke-after` while another framework waited for it.
        Unanswered = (2, "unanswered"),
        /// A role below its share needed the room.
        Fairness = (3, "fairness"),
        /// The demand was changed or withdrawn.
        DemandChanged = (4, "demand_changed"),
        /// The agent lost its connection.
        AgentGone = (5, "agent_gone"),
        /// An operator took it back.
        Operator = (6, "operator"),
        /// The framework lost its connection.
        Disconnected = (7, "disconnected"),
        /// The role's limit or guarantee was lowered.
        Policy = (8, "policy"),
        /// Another offer of its gang has ended.
        Gang = (9, "gang"),
        /// It was of borrowed resources, and the agent no longer lends so much.
        NoLongerLent = (10, "no_longer_lent"),
    }
}
