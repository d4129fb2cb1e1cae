//! A demand waits for its image's tag to be looked up, and for its volume to have no other writer.

use std::time::Duration;

use offerd_cluster::{Link, Output};
use offerd_model::agent::{AgentSpec, KeptVolume, KnownTask, Order, PullFailure, Report, Stock};
use offerd_model::framework::{Accept, Call, Event, Launch};
use offerd_model::volume::VolumeSpec;
use offerd_model::{Demand, Digest, Image, LaunchId, Offer, Reason, Status, TaskSpec, TaskState};

use crate::stage::{AGAIN, AGENT, FRAMEWORK, Stage, agent, in_state, running};

fn state(stage: &mut Stage, id: &str, task: &TaskSpec) {
    let demand = Demand::counted(id.parse().unwrap(), "cpus=1".parse().unwrap(), 4);
    stage.call(FRAMEWORK, Call::SetDemand(demand.for_tasks_like(task)));
}

fn offers_in(outputs: Vec<Output>) -> Vec<Offer> {
    let batch = |output| match output {
        Output::Event(_, Event::Offers(offers)) => offers,
        _ => vec![],
    };
    outputs.into_iter().flat_map(batch).collect()
}

/// The task as its agent is told to start it, or why it is not.
fn accept(
    stage: &mut Stage,
    offer: &Offer,
    launch: u64,
    spec: &TaskSpec,
) -> Result<KnownTask, Option<Reason>> {
    let launch = Launch { id: LaunchId(launch), demand: offer.demand.clone(), spec: spec.clone() };
    let accept = Accept { offers: vec![offer.id], launches: vec![launch], filter: Duration::ZERO };
    stage.call(FRAMEWORK, Call::Accept(accept));
    let status = Status::new(TaskState::Starting, stage.now);
    let outcome = stage.outputs().into_iter().find_map(|output| match output {
        Output::Order(_, Order::Start(start)) => {
            Some(Ok(KnownTask { record: start.record, status: status.clone() }))
        }
        Output::Event(_, Event::Update(update)) if update.status.state.is_terminal() => {
            Some(Err(update.status.reason))
        }
        _ => None,
    });
    outcome.unwrap()
}

fn with_disk() -> AgentSpec {
    AgentSpec { capacity: "cpus=8,disk=1GiB".parse().unwrap(), ..agent(1, 8) }
}

/// Its agent has the volume `v`. Returns a task that writes to it, and the agent's report of it.
fn stage_with_volume() -> (Stage, TaskSpec, Report) {
    let mut stage = Stage::new();
    stage.register(AGENT, with_disk(), vec![]);
    let spec = VolumeSpec::new("v".parse().unwrap(), 1 << 20);
    let (change, view) = stage.cluster.plan_create_volume(&spec, stage.now).unwrap();
    stage.change(|_| Ok(change));
    let kept =
        KeptVolume { id: view.id, name: view.name, role: view.role, size: view.size, used: 0 };
    let mut writer = TaskSpec::new(["x"]);
    writer.volumes.push("v:data".parse().unwrap());
    (stage, writer, Report::Stock(Stock { images: vec![], volumes: vec![kept] }))
}

#[test]
fn of_two_writers_that_both_have_an_offer_the_second_may_try_again() {
    let (mut stage, writer, _) = stage_with_volume();
    state(&mut stage, "one", &writer);
    state(&mut stage, "two", &TaskSpec::new(["x"]));
    let mut offers = offers_in(stage.outputs());
    offers.sort_by_key(|offer| offer.demand.clone());
    assert_eq!(offers[0].slots, 1);
    accept(&mut stage, &offers[0], 0, &writer).unwrap();
    assert_eq!(accept(&mut stage, &offers[1], 1, &writer), Err(Some(Reason::OfferGone)));
}

#[test]
fn a_new_master_lets_no_second_writer_start_beside_one_that_it_has_adopted() {
    let (mut stage, writer, stock) = stage_with_volume();
    state(&mut stage, "one", &writer);
    let offer = offers_in(stage.outputs()).remove(0);
    let first = accept(&mut stage, &offer, 0, &writer).unwrap();
    stage.cluster.handle_report(AGENT, stock.clone(), stage.now);
    stage.outputs();

    stage.restart_master();
    stage.subscribe(FRAMEWORK);
    state(&mut stage, "two", &writer);
    assert_eq!(offers_in(stage.outputs()), []);
    stage.register(AGENT, with_disk(), vec![running(&first)]);
    assert_eq!(offers_in(stage.outputs()), []);
    stage.cluster.handle_report(AGENT, stock, stage.now);
    assert_eq!(offers_in(stage.outputs()), []);
    stage.report(&in_state(&first, TaskState::Stopping));
    assert_eq!(offers_in(stage.outputs()), []);
    stage.report(&in_state(&first, TaskState::Killed));
    assert_eq!(offers_in(stage.outputs()).len(), 1);
}

#[test]
fn a_volume_that_was_made_is_offered_only_once_its_agent_says_that_it_still_has_it() {
    let (mut stage, writer, stock) = stage_with_volume();
    stage.cluster.handle_report(AGENT, stock.clone(), stage.now);
    stage.register(AGAIN, with_disk(), vec![]);
    state(&mut stage, "one", &writer);
    assert_eq!(offers_in(stage.outputs()), []);
    stage.cluster.handle_report(AGAIN, Report::Stock(Stock::default()), stage.now);
    assert_eq!(offers_in(stage.outputs()), []);
    stage.cluster.handle_report(AGAIN, stock, stage.now);
    assert_eq!(offers_in(stage.outputs()).len(), 1);
}

/// It has five agents, and a demand for tasks like the one that is returned.
fn stage_with_tag() -> (Stage, TaskSpec) {
    let mut stage = Stage::new();
    for number in 10..14 {
        let name = format!("n{number}").parse().unwrap();
        stage.register(Link(number), AgentSpec { name, ..agent(1, 8) }, vec![]);
    }
    let task = TaskSpec::new(["x"]).in_image("a:1".parse().unwrap());
    state(&mut stage, "d", &task);
    (stage, task)
}

#[track_caller]
fn asked(stage: &mut Stage) -> (Link, u64) {
    let mut outputs = stage.outputs();
    outputs
        .retain(|output| matches!(output, Output::Order(_, Order::LookUp(_)) | Output::Event(..)));
    let [Output::Order(link, Order::LookUp(order))] = &outputs[..] else { panic!("{outputs:?}") };
    (*link, order.request)
}

fn answer(stage: &mut Stage, (link, request): (Link, u64), answer: Result<Digest, PullFailure>) {
    stage.cluster.handle_report(link, Report::LookedUp(request, answer), stage.now);
}

#[test]
fn a_tag_is_asked_of_another_agent_if_the_first_goes_and_its_digest_is_what_runs() {
    let (mut stage, task) = stage_with_tag();
    let digest = |digit: &str| format!("sha256:{}", digit.repeat(64)).parse::<Digest>().unwrap();
    let first = asked(&mut stage);
    stage.cluster.link_lost(first.0, stage.now);
    let second = asked(&mut stage);
    let bystander =
        [Link(10), Link(11), Link(12)].into_iter().find(|link| ![first.0, second.0].contains(link));
    answer(&mut stage, (bystander.unwrap(), second.1), Ok(digest("0")));
    answer(&mut stage, second, Ok(digest("1")));
    let offer = offers_in(stage.outputs()).remove(0);
    let pinned: Image = format!("a:1@{}", digest("1")).parse().unwrap();
    assert_eq!(accept(&mut stage, &offer, 0, &task).unwrap().record.image, Some(pinned));
}

#[test]
fn a_lookup_fails_at_a_final_answer_or_after_three_agents() {
    for (is_final, tries) in [(true, 1), (false, 3)] {
        let (mut stage, _) = stage_with_tag();
        let mut links = std::collections::BTreeSet::new();
        for _ in 0..tries {
            let question = asked(&mut stage);
            assert!(links.insert(question.0));
            answer(&mut stage, question, Err(PullFailure { message: "why".into(), is_final }));
        }
        let outputs = stage.outputs();
        let Output::Event(_, Event::ImageLookedUp(lookup)) = &outputs[0] else {
            panic!("{outputs:?}")
        };
        assert_eq!(lookup.outcome, Err("why".into()));
        assert_eq!(offers_in(outputs), []);
    }
}

#[test]
fn only_an_agent_that_meets_the_constraints_is_asked() {
    let (mut stage, task) = stage_with_tag();
    asked(&mut stage);
    for number in 10..14 {
        let demand =
            Demand::counted(format!("d{number}").parse().unwrap(), "cpus=1".parse().unwrap(), 1);
        let demand = demand.for_tasks_like(&task).constrained("agent=n12".parse().unwrap());
        stage.call(FRAMEWORK, Call::SetDemand(demand));
        assert_eq!(asked(&mut stage).0, Link(12));
    }
}
