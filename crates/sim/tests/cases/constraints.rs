//! Musts and preferences, in rounds and in revocation.

use offerd_model::explanation::{Cause, Wait};
use offerd_model::framework::Event;
use offerd_sim::{Answer, Machine};

use crate::harness::{Case, endless, in_rack, lasting, placed, resources, secs, some, stream};

fn layout_of(tasks: u64, phrases: &str) -> Vec<usize> {
    let mut case = Case::in_racks("aabb", "cpus=4");
    let cpu_speed = "2".parse().unwrap();
    case.add_agent(Machine { cpu_speed, ..resources("cpus=4").into() }).unwrap();
    case.arrive("db", placed(some(1, "cpus=1"), "agent=agent-0; label db"));
    case.rest();
    case.arrive("a", placed(some(tasks, "cpus=1"), phrases));
    case.rest();
    case.layout("a")
}

#[test]
fn each_kind_of_constraint_holds() {
    for (phrases, layout) in [
        ("rack=b", [0, 0, 4, 4, 0]),
        ("rack!=a", [0, 0, 4, 4, 4]),
        ("has rack", [3, 4, 4, 4, 0]),
        ("agent=agent-1,agent-4", [0, 4, 0, 0, 4]),
        ("cpu-speed>1", [0, 0, 0, 0, 4]),
        ("max 2 per agent", [2, 2, 2, 2, 2]),
        ("max 1 per agent; rack=a", [1, 1, 0, 0, 0]),
        ("near db", [3, 0, 0, 0, 0]),
        ("near db in rack", [3, 4, 0, 0, 0]),
        ("away from db", [0, 4, 4, 4, 4]),
        ("away from db in rack", [0, 0, 4, 4, 0]),
        ("label web; away from web", [1, 1, 1, 1, 1]),
    ] {
        assert_eq!(layout_of(100, phrases), layout, "{phrases}");
    }
    let by_rack = |layout: Vec<usize>| [layout[0] + layout[1], layout[2] + layout[3], layout[4]];
    assert_eq!(by_rack(layout_of(100, "max 3 per rack")), [3, 3, 0]);
    assert!([[7, 0, 0], [0, 8, 0]].contains(&by_rack(layout_of(100, "same rack"))));
}

#[test]
fn a_capped_task_that_ends_makes_way_for_the_next() {
    let mut case = Case::in_racks("aa", "cpus=4");
    case.arrive("a", placed(lasting(10.0, some(3, "cpus=1")), "max 1 per rack"));
    case.rest();
    assert_eq!((case.of("a").finished, case.elapsed().as_secs()), (3, 30));
}

#[test]
fn a_constraint_that_no_agent_meets_is_reported_at_once_and_a_new_agent_ends_the_wait() {
    let mut case = Case::in_racks("ab", "cpus=4");
    let framework = case.arrive_answering("a", Answer::Never, placed(some(1, "cpus=1"), "rack=c"));
    case.run_for(secs(0.0));
    let told = |event| if let Event::Waiting(why) = event { Some(why) } else { None };
    let why = case.take_heard(framework).into_iter().find_map(told).unwrap();
    assert_eq!((why.wait, why.summary.as_str()), (Wait::Constraint, "no agent meets `rack=c`"));
    assert_eq!(case.why("a"), (Wait::Constraint, vec![(Cause::Constraint, 2)]));
    case.add_agent(in_rack("c", "cpus=4")).unwrap();
    assert_eq!(case.offers(framework)[0].agent.as_str(), "agent-2");
}

#[test]
fn a_preference_is_waited_for_so_long_and_no_longer() {
    for (busy_for, waits, layout) in [(4.0, 4, [1, 0]), (60.0, 10, [0, 1])] {
        let mut case = Case::in_racks("ab", "cpus=1");
        case.arrive("other", placed(lasting(busy_for, some(1, "cpus=1")), "rack=a"));
        case.time_until_running("other", 1);
        case.arrive("a", placed(some(1, "cpus=1"), "prefer rack=a"));
        assert_eq!(case.why("a").0, Wait::Preference);
        assert_eq!(
            (case.time_until_running("a", 1).as_secs(), case.layout("a")),
            (waits, layout.into())
        );
    }
}

#[test]
fn a_preference_that_no_agent_could_meet_is_not_waited_for() {
    let mut case = Case::in_racks("ab", "cpus=1");
    case.arrive("a", placed(some(1, "cpus=1"), "prefer rack=c"));
    assert!(case.time_until_running("a", 1) < secs(0.1));
}

#[test]
fn nothing_is_revoked_for_a_preference_while_there_is_room() {
    let mut case = Case::in_racks("ab", "cpus=4");
    case.arrive("other", placed(endless("cpus=1"), "rack=a"));
    case.rest();
    case.arrive("a", placed(some(1, "cpus=1"), "prefer rack=a"));
    case.rest();
    assert_eq!((case.layout("a"), case.revocations()), (vec![0, 1], 0));
}

#[test]
fn room_is_made_only_where_the_claimant_may_run() {
    for (phrases, layout) in
        [("rack=b", [0, 0, 3]), ("prefer rack=b", [0, 0, 3]), ("max 1 per agent", [1, 1, 1])]
    {
        let mut case = Case::in_racks("aab", "cpus=4");
        case.arrive("other", endless("cpus=1"));
        case.rest();
        case.arrive("a", placed(some(3, "cpus=1"), phrases));
        case.rest();
        assert_eq!((case.layout("a"), case.revocations()), (layout.into(), 3), "{phrases}");
    }
}

#[test]
fn room_gathers_only_where_the_large_task_may_run() {
    let mut case = Case::in_racks("ab", "cpus=8");
    case.weigh("other", "10");
    case.arrive("other", stream(10.0, "cpus=1"));
    case.run_for(secs(60.0));
    case.arrive("a", placed(some(1, "cpus=8"), "rack=b"));
    assert!(case.time_until_running("a", 1) < secs(60.0));
    assert_eq!((case.layout("a"), case.revocations()), (vec![0, 1], 0));
}

#[test]
fn a_task_is_not_revoked_by_one_that_wants_to_be_near_it() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.arrive("db", placed(some(1, "cpus=4"), "label db"));
    case.rest();
    case.arrive("a", placed(some(1, "cpus=1"), "near db"));
    case.rest();
    assert_eq!((case.running(["db", "a"]), case.revocations()), ([1, 0], 0));
}

#[test]
fn a_cap_that_is_reached_is_told_from_one_that_cannot_be_met() {
    for (phrases, summary) in [
        (
            "max 1 per rack; prefer agent=agent-0",
            "with the tasks that run now, no agent meets `max 1 per rack`",
        ),
        ("max 1 per rakc", "no agent meets `has rakc`"),
    ] {
        let mut case = Case::in_racks("aa", "cpus=4");
        case.arrive("a", placed(some(2, "cpus=1"), phrases));
        case.run_for(secs(1.0));
        assert_eq!(case.explain("a").demands[0].summary, summary);
    }
}

#[test]
fn a_job_that_wants_more_after_a_long_while_finds_the_room_as_it_is_then() {
    let mut case = Case::with_agents(3, "cpus=4");
    let framework = case.arrive("a", some(0, "cpus=2"));
    let demand = case.add_work(framework, placed(some(1, "cpus=1"), "spread"));
    case.arrive("other", lasting(1.0, some(100, "cpus=1")));
    case.rest();
    case.submit(framework, &demand, 5, None);
    case.rest();
    assert_eq!(case.layout("a"), [2, 2, 2]);
}

#[test]
fn a_cap_cannot_be_passed_by_splitting_an_offer_into_smaller_tasks() {
    for (shapes, running) in [(&["cpus=1"][..], 1), (&["cpus=1", "cpus=1"], 0)] {
        let mut case = Case::with_agents(1, "cpus=4");
        let work = placed(some(2, "cpus=2"), "max 1 per agent");
        let framework = case.arrive_answering("a", offerd_sim::Answer::Never, work);
        let offers = case.offers(framework);
        case.launch(framework, &offers, shapes);
        let status = case.updates(framework).remove(0).status;
        assert_eq!(case.tasks().len(), running);
        assert_eq!(status.message.contains("needs a slot"), running == 0, "{status}");
    }
}
