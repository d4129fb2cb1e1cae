//! A task never goes to an agent that cannot do what it needs.

use std::time::Duration;

use offerd_cluster::{Link, Output};
use offerd_model::agent::{AgentSpec, Order};
use offerd_model::explanation::{Cause, DemandExplanation, Wait};
use offerd_model::framework::{Accept, Call, Event, Launch};
use offerd_model::{
    Capabilities, Capability, Demand, LaunchId, Offer, Placement, Reason, TaskSpec,
};

use crate::stage::{AGAIN, FRAMEWORK, Stage, agent};

/// Its one agent, `a`, can do nothing that a task may need.
fn stage_with_an_old_agent() -> Stage {
    let mut stage = Stage::new();
    stage.register(
        AGAIN,
        AgentSpec { capabilities: Capabilities::default(), ..agent(1, 8) },
        vec![],
    );
    stage
}

fn add_agent(stage: &mut Stage, name: &str, link: Link, capabilities: Capabilities) {
    let spec = AgentSpec { name: name.parse().unwrap(), capabilities, ..agent(1, 8) };
    stage.register(link, spec, vec![]);
}

fn needy_task() -> TaskSpec {
    let mut spec = TaskSpec::new(["x"]);
    spec.files = Some("0f".repeat(32).parse().unwrap());
    spec.signal_first_only = true;
    spec.env.insert("TOKEN".into(), "a secret".into());
    spec
}

fn demand(count: u64) -> Demand {
    Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), count)
}

fn offers(stage: &mut Stage) -> Vec<Offer> {
    let batch = |output| match output {
        Output::Event(_, Event::Offers(offers)) => offers,
        _ => vec![],
    };
    stage.outputs().into_iter().flat_map(batch).collect()
}

fn accept(stage: &mut Stage, offer: &Offer) -> Vec<Output> {
    let launches =
        vec![Launch { id: LaunchId(0), demand: offer.demand.clone(), spec: needy_task() }];
    let accept = Accept { offers: vec![offer.id], launches, filter: Duration::ZERO };
    stage.call(FRAMEWORK, Call::Accept(accept));
    stage.outputs()
}

fn why(stage: &mut Stage) -> DemandExplanation {
    stage.cluster.explain("f", stage.now).unwrap().demands.remove(0)
}

#[test]
fn a_demand_with_needs_is_offered_only_capable_agents_and_its_spec_arrives_whole() {
    let mut stage = stage_with_an_old_agent();
    add_agent(&mut stage, "partly", Link(10), Capability::Files.into());
    add_agent(&mut stage, "new", Link(11), Capabilities::KNOWN);
    stage.call(FRAMEWORK, Call::SetDemand(demand(24).needing(needy_task().needs())));
    let [offer] = &offers(&mut stage)[..] else { panic!("there should be one offer") };
    assert_eq!((offer.agent.as_str(), offer.slots), ("new", 8));
    assert_eq!(
        why(&mut stage).summary,
        "no agent that can copy files and signal only a task's first process has cpus=1 free, \
         and it may revoke nothing that would make room"
    );

    let started = accept(&mut stage, offer).into_iter().find_map(|output| match output {
        Output::Order(Link(11), Order::Start(start)) => Some(*start.spec),
        _ => None,
    });
    assert_eq!(started, Some(needy_task()));
    let listed = format!("{:?}", stage.cluster.explain("f", stage.now));
    assert!(!listed.contains("lacks"), "{listed}");
}

#[test]
fn a_demand_that_no_agent_can_serve_is_told_why_and_is_served_after_an_upgrade() {
    let mut stage = stage_with_an_old_agent();
    stage.call(FRAMEWORK, Call::SetDemand(demand(1).needing(Capability::Files.into())));
    let told = stage.outputs().into_iter().find_map(|output| match output {
        Output::Event(_, Event::Waiting(why)) => Some(*why),
        _ => None,
    });
    let told = told.expect("the framework should be told unasked");
    assert_eq!((told.wait, told.summary.as_str()), (Wait::Constraint, "no agent can copy files"));
    let counts: Vec<_> = told
        .agents
        .iter()
        .map(|count| (count.cause, count.constraint.clone(), count.agents))
        .collect();
    assert_eq!((counts, told.placement), (vec![(Cause::Incapable, None, 1)], Placement::default()));
    let [advice] = &told.advice[..] else { panic!("{:?}", told.advice) };
    assert!(advice.starts_with("Upgrade the agents that are too old to copy files"), "{advice}");

    add_agent(&mut stage, "a", Link(10), Capabilities::KNOWN);
    assert_eq!(offers(&mut stage).len(), 1);
}

#[test]
fn a_constraint_and_a_need_that_rule_out_different_agents_are_both_named() {
    let mut stage = stage_with_an_old_agent();
    add_agent(&mut stage, "new", Link(10), Capabilities::KNOWN);
    let stated =
        demand(1).needing(Capability::Files.into()).constrained("agent=a".parse().unwrap());
    stage.call(FRAMEWORK, Call::SetDemand(stated));
    assert_eq!(offers(&mut stage), []);
    assert_eq!(why(&mut stage).summary, "no agent meets `agent=a` and can copy files");
}

#[test]
fn stating_a_need_later_takes_back_the_offer_of_an_agent_that_lacks_it() {
    let mut stage = stage_with_an_old_agent();
    stage.call(FRAMEWORK, Call::SetDemand(demand(1)));
    assert_eq!(offers(&mut stage).len(), 1);
    stage.call(FRAMEWORK, Call::SetDemand(demand(1).needing(Capability::Files.into())));
    stage.outputs();
    assert_eq!(stage.cluster.offers(None).items, []);
}

#[test]
fn a_launch_whose_demand_stated_no_needs_is_refused_on_an_agent_that_lacks_one() {
    let mut stage = stage_with_an_old_agent();
    stage.call(FRAMEWORK, Call::SetDemand(demand(1)));
    let offer = offers(&mut stage).remove(0);
    let [Output::Event(_, Event::Update(update))] = &accept(&mut stage, &offer)[..] else {
        panic!("only a refusal should be sent")
    };
    assert_eq!(update.status.reason, Some(Reason::InvalidLaunch));
    assert!(update.status.message.starts_with("agent a or its keeper is too old to copy files"));
}
