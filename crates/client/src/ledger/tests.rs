use offerd_model::{Attributes, OfferParts, Status, TaskId, TaskUpdateParts, Time};

use super::*;
use crate::ErrorKind;

/// Its launches are numbered across the point where the numbers wrap.
fn subscribed_with_a_demand_for(count: u64) -> Ledger {
    let mut ledger = Ledger::new(u64::MAX);
    resubscribe(&mut ledger, 1);
    ledger.set_demand(demand(count));
    ledger
}

fn demand(count: u64) -> Demand {
    Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), count)
}

fn resubscribe(ledger: &mut Ledger, term: u64) {
    ledger.calls.clear();
    ledger.hear(framework::Event::Subscribed {
        framework: "f1-1".parse().unwrap(),
        term: Term(term),
        incarnation: 1,
    });
    ledger.events.clear();
}

fn offer() -> Offer {
    let parts = OfferParts {
        id: "o1-1".parse().unwrap(),
        framework: "f1-1".parse().unwrap(),
        demand: demand(0).id,
        role: "r".parse().unwrap(),
        agent: "a".parse().unwrap(),
        host: String::new(),
        attributes: Attributes::default(),
        cpu_speed: Default::default(),
        resources: demand(0).shape,
        ports: Default::default(),
        slots: 1,
        class: Class::Revocable,
        expires_at: Time::default(),
        volumes: Vec::new(),
    };
    parts.into()
}

fn launch(ledger: &mut Ledger) -> LaunchId {
    let accept = ledger.draft_accept(&[offer()], [(demand(0).id, TaskSpec::new(["true"]))]);
    ledger.accept(&accept, &[offer()]);
    accept.launches[0].id
}

fn task(launch: LaunchId) -> TaskId {
    TaskId::new(Term(1), launch.0)
}

/// The calls and the number of events that an update brings about.
fn tell(ledger: &mut Ledger, launch: LaunchId, state: TaskState) -> (Vec<Call>, usize) {
    ledger.calls.clear();
    ledger.hear(update(launch, state));
    (std::mem::take(&mut ledger.calls), ledger.events.drain(..).count())
}

fn update(launch: LaunchId, state: TaskState) -> framework::Event {
    let (status, agent) = (Status::new(state, Time::default()), Some(offer().agent));
    let update = TaskUpdateParts {
        allocated: Default::default(),
        id: task(launch),
        launch,
        name: String::new(),
        index: 0,
        demand: demand(0).id,
        agent,
        host: String::new(),
        draining: false,
        paused: false,
        ports: vec![],
        class: Class::Revocable,
        status,
    };
    framework::Event::Update(update.into())
}

#[test]
fn a_new_stream_is_told_only_what_is_still_wanted() {
    let mut ledger = subscribed_with_a_demand_for(5);
    launch(&mut ledger);
    launch(&mut ledger);
    resubscribe(&mut ledger, 2);
    launch(&mut ledger);
    ledger.set_demand(demand(6));
    assert_eq!(ledger.calls, [Call::SetDemand(demand(3)), Call::SetDemand(demand(4))]);
}

#[test]
fn only_the_launches_that_the_master_does_not_list_are_asked_after() {
    let mut ledger = subscribed_with_a_demand_for(5);
    let [listed, unlisted] = [(); 2].map(|()| launch(&mut ledger));
    resubscribe(&mut ledger, 2);
    launch(&mut ledger);
    tell(&mut ledger, listed, TaskState::Running);
    ledger.hear(framework::Event::Synced);
    let [Call::Reconcile(question)] = &ledger.calls[..] else { panic!("{:?}", ledger.calls) };
    assert_eq!((question.launch, question.term), (unlisted, Term(1)));
}

#[test]
fn a_state_is_passed_on_once_and_a_repeated_end_is_acknowledged_in_silence() {
    let mut ledger = subscribed_with_a_demand_for(5);
    let inherited = LaunchId(77);
    for launch in [launch(&mut ledger), launch(&mut ledger), inherited] {
        assert_eq!(tell(&mut ledger, launch, TaskState::Running), (vec![], 1));
        assert_eq!(tell(&mut ledger, launch, TaskState::Running), (vec![], 0));
        assert_eq!(tell(&mut ledger, launch, TaskState::Finished), (vec![], 1));
        assert_eq!(
            tell(&mut ledger, launch, TaskState::Finished),
            (vec![Call::Acknowledge(task(launch))], 0)
        );
    }
}

#[test]
fn a_kill_waits_for_the_tasks_id_and_is_sent_again_on_a_new_stream() {
    let mut ledger = subscribed_with_a_demand_for(1);
    let launch = launch(&mut ledger);
    ledger.kill(launch, None);
    let kill = vec![Call::Kill { task: task(launch), grace: None }];
    assert_eq!(tell(&mut ledger, launch, TaskState::Starting).0, kill);
    assert_eq!(tell(&mut ledger, launch, TaskState::Running).0, []);
    resubscribe(&mut ledger, 1);
    assert_eq!(tell(&mut ledger, launch, TaskState::Running).0, kill);
}

#[test]
fn open_offers_are_rescinded_when_the_stream_breaks() {
    let mut ledger = subscribed_with_a_demand_for(1);
    ledger.hear(framework::Event::Offers(vec![offer()]));
    ledger.events.clear();
    let error = Error::new(ErrorKind::Unavailable, "");
    ledger.stream_broke(error.clone());
    let rescinded = Event::Rescinded { offer: offer().id, reason: RescindReason::Disconnected };
    assert_eq!(ledger.events, [rescinded, Event::Disconnected(error)]);
}

#[test]
fn a_kill_is_sent_again_when_a_new_master_finds_the_task() {
    for overdue in [false, true] {
        let mut ledger = subscribed_with_a_demand_for(1);
        let launch = launch(&mut ledger);
        tell(&mut ledger, launch, TaskState::Running);
        resubscribe(&mut ledger, 2);
        if overdue {
            tell(&mut ledger, launch, TaskState::Unknown);
        }
        ledger.kill(launch, None);
        ledger.calls.clear();
        let kill = Call::Kill { task: task(launch), grace: None };
        assert_eq!(tell(&mut ledger, launch, TaskState::Running).0, [kill]);
    }
}

#[test]
fn an_exact_demand_is_on_top_of_the_launches_made_and_is_not_repeated() {
    let mut ledger = subscribed_with_a_demand_for(5);
    launch(&mut ledger);
    resubscribe(&mut ledger, 2);
    launch(&mut ledger);
    ledger.calls.clear();
    for more in [2, 2, 0] {
        ledger.demand_exactly(&demand(0).id, more);
    }
    assert_eq!(ledger.calls, [Call::SetDemand(demand(3)), Call::SetDemand(demand(1))]);
}

#[test]
fn an_end_that_is_kept_is_acknowledged_only_when_the_framework_says() {
    let mut ledger = subscribed_with_a_demand_for(1);
    let launch = launch(&mut ledger);
    ledger.hear(update(launch, TaskState::Finished));
    assert!(matches!(ledger.next_event(), Some(Event::TaskEnded(_))));
    ledger.keep_end();
    ledger.calls.clear();
    assert_eq!((ledger.next_event(), &ledger.calls), (None, &vec![]));

    resubscribe(&mut ledger, 2);
    assert_eq!(tell(&mut ledger, launch, TaskState::Finished), (vec![], 0));
    ledger.acknowledge(task(launch));
    assert_eq!(ledger.calls, [Call::Acknowledge(task(launch))]);
}
