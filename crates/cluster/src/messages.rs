//! Builds what frameworks are told of their offers and tasks.

use offerd_allocator::Grounds;
use offerd_model::framework::{Event, Launch, Reconcile};
use offerd_model::{
    AgentName, Class, DemandId, LaunchId, Offer, OfferId, OfferParts, Reason, RoleName, Status,
    TaskId, TaskRecord, TaskUpdateParts, limits,
};
use offerd_resources::Resources;

use crate::agents::Agent;
use crate::demands::Demands;
use crate::offers::OpenOffer;
use crate::policy::ActivePolicy;
use crate::volume_rules::VolumeRules;

pub(crate) fn offer(
    id: OfferId,
    offer: &OpenOffer,
    volumes: VolumeRules<'_>,
    demands: &Demands,
    policy: &ActivePolicy,
) -> Offer {
    let (agent, demand) = (volumes.agents[offer.agent].spec(), &demands[offer.demand]);
    OfferParts {
        id,
        framework: offer.framework,
        demand: demand.id().clone(),
        role: demand.spec().role.clone(),
        agent: agent.name.clone(),
        host: agent.host.clone(),
        attributes: agent.attributes.clone(),
        cpu_speed: agent.cpu_speed,
        resources: offer.resources.clone(),
        ports: offer.ports.clone(),
        slots: offer.resources.count_of(&demand.spec().shape),
        class: offer.class,
        expires_at: offer.made_at + policy.settings().offer_timeout,
        volumes: volumes.offered(&agent.name, &demand.spec().role),
    }
    .into()
}

pub(crate) fn task_update(record: &TaskRecord, status: Status, agent: &Agent) -> Event {
    let update = TaskUpdateParts {
        id: record.id,
        launch: record.launch,
        name: record.name.clone(),
        index: record.index,
        demand: record.demand.clone(),
        agent: Some(record.agent.clone()),
        host: agent.spec().host.clone(),
        draining: agent.is_draining(),
        ports: record.ports.clone(),
        class: record.class,
        allocated: record.allocated.clone(),
        paused: record.pauses.is_paused(),
        status,
    };
    Event::Update(update.into())
}

/// The update for a launch that was refused. The launch may be invalid, so its name is cut to the limit.
pub(crate) fn refused_launch(
    id: TaskId,
    launch: Launch,
    agent: Option<AgentName>,
    status: Status,
) -> Event {
    let name = launch.spec.name.chars().take(limits::NAME_BYTES).collect();
    let unknown = UnknownTask {
        launch: launch.id,
        name,
        index: launch.spec.index,
        demand: launch.demand,
        agent,
    };
    unknown.update(id, status)
}

/// The answer to a question about a launch that the master has no task for.
pub(crate) fn reconciled(id: TaskId, question: Reconcile, status: Status) -> Event {
    let Reconcile { launch, name, index, demand, agent, .. } = question;
    UnknownTask { launch, name, index, demand, agent: Some(agent) }.update(id, status)
}

/// The reason and the message with which a task of role `victim` is revoked or paused.
pub(crate) fn revocation(grounds: Grounds, victim: &RoleName) -> (Reason, String) {
    match grounds {
        Grounds::Fairness(role) if role == *victim => {
            (Reason::Fairness, format!("another job or framework of role {role} is owed the room"))
        }
        Grounds::Fairness(role) => (Reason::Fairness, format!("role {role} is owed the room")),
        Grounds::Guarantee(role) => {
            (Reason::Guarantee, format!("role {role} is guaranteed the room"))
        }
        Grounds::Priority => {
            (Reason::Fairness, "a job of the same person has a higher priority".into())
        }
        Grounds::Backfill(role) => (
            Reason::Fairness,
            format!("it was backfilled into room that was gathered for role {role}"),
        ),
        Grounds::Stranded => (
            Reason::Fairness,
            "it has been paused for far longer than it ran, and another agent has room".into(),
        ),
        Grounds::AgentShrank => (
            Reason::Fairness,
            "it was paused, and its agent now has too few cpus to resume it".into(),
        ),
        Grounds::Limit(role) => (Reason::Limit, format!("role {role} is over its limit")),
    }
}

/// A launch that has no task here, so that its update can only repeat what the framework said of it.
struct UnknownTask {
    launch: LaunchId,
    name: String,
    index: u64,
    demand: DemandId,
    agent: Option<AgentName>,
}

impl UnknownTask {
    fn update(self, id: TaskId, status: Status) -> Event {
        let Self { launch, name, index, demand, agent } = self;
        let update = TaskUpdateParts {
            id,
            launch,
            name,
            index,
            demand,
            agent,
            host: String::new(),
            draining: false,
            ports: Vec::new(),
            class: Class::Revocable,
            allocated: Resources::default(),
            paused: false,
            status,
        };
        Event::Update(update.into())
    }
}
