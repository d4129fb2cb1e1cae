//! What is taken back, when, and from whom.

use offerd_model::{Reason, TaskState};
use offerd_sim::{Answer, Work};

use crate::harness::{Case, DAY, endless, resources, secs, some};

/// An 8-cpu agent full of a's 1-cpu tasks, which take from 1 to 9 s to stop.
fn full_of_slow_stoppers() -> Case {
    let mut case = Case::with_agents(1, "cpus=8");
    case.arrive("a", Work { stop_time: secs(5.0), jitter: 0.8, ..endless("cpus=1") });
    case.rest();
    case
}

#[test]
fn room_is_held_for_the_claimant_while_its_victims_end_one_by_one() {
    let mut case = full_of_slow_stoppers();
    let offers = case.of("a").offers;
    case.arrive("b", some(1, "cpus=4"));
    for left in [7, 6, 5, 4] {
        case.time_until_running("a", left);
    }
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([4, 1], 4));
    assert_eq!(case.of("a").offers, offers, "a was offered a gap");
}

#[test]
fn a_hold_ends_when_its_claimant_withdraws() {
    let mut case = full_of_slow_stoppers();
    let b = case.add_framework("b".parse().unwrap(), crate::harness::PROMPTLY).unwrap();
    let demand = case.add_work(b, some(1, "cpus=4"));
    case.time_until_running("a", 6);
    assert_eq!(case.view("b").offered, resources("cpus=4"));

    case.withdraw(b, &demand);
    assert!(case.time_until_running("a", 8) < secs(0.01));
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([8, 0], 4));
}

#[test]
fn free_room_elsewhere_is_taken_rather_than_waiting_out_a_grace() {
    let mut case = Case::with_agents(1, "cpus=8");
    case.arrive("a", Work { stop_time: secs(10.0), ..some(8, "cpus=1") });
    case.rest();
    case.arrive("b", some(1, "cpus=4"));
    case.run_for(secs(6.0));
    case.add_agent(resources("cpus=4")).unwrap();
    assert!(case.time_until_running("b", 1) < secs(0.01));
    assert!(case.view("b").offered.is_zero());
}

#[test]
fn a_claim_waits_once_and_then_takes_all_that_it_is_owed() {
    let mut case = Case::with_agents(25, "cpus=8");
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.arrive("b", endless("cpus=1"));
    case.run_for(secs(4.99));
    assert_eq!(case.revocations(), 0);
    assert!(case.time_until_running("b", 100) < secs(0.2));
}

#[test]
fn short_tasks_simply_finish() {
    let mut case = Case::with_agents(1, "cpus=12");
    case.arrive("a", Work { duration: Some(secs(3.0)), jitter: 0.3, ..endless("cpus=1") });
    case.run_for(secs(10.0));
    case.arrive("b", endless("cpus=1"));
    case.run_for(secs(60.0));
    assert_eq!((case.running(["b"]), case.revocations()), ([6], 0));
}

#[test]
fn nothing_is_revoked_unless_the_claimant_would_then_fit() {
    let mut case = Case::with_agents(1, "cpus=8");
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.arrive("b", some(1, "cpus=5"));
    case.arrive("c", some(1, "cpus=9"));
    case.arrive("d", some(1, "cpus=1,licences=1"));
    case.run_for(DAY);
    assert_eq!(case.revocations(), 0);
}

#[test]
fn the_lowest_priority_goes_first_and_then_the_newest() {
    let mut case = Case::with_agents(2, "cpus=2");
    let a = case.arrive("a", Work { priority: -1, ..some(1, "cpus=1") });
    for _ in 0..3 {
        case.run_for(secs(10.0));
        case.add_work(a, some(1, "cpus=1"));
    }
    case.rest();
    let before: Vec<_> = case.tasks().iter().map(|task| task.record.id).collect();
    case.arrive("b", endless("cpus=1"));
    case.rest();
    let states =
        before.iter().map(|&id| case.cluster().task(id).unwrap().status.state).collect::<Vec<_>>();
    assert_eq!(
        states,
        [TaskState::Revoked, TaskState::Running, TaskState::Running, TaskState::Revoked]
    );
}

#[test]
fn a_victim_that_proves_unneeded_is_put_back() {
    let mut case = Case::with_agents(1, "cpus=13");
    let a = case.arrive("a", some(3, "cpus=4"));
    case.run_for(secs(1.0));
    case.add_work(a, some(1, "cpus=1"));
    case.rest();
    case.arrive("b", some(1, "cpus=3"));
    case.run_until(DAY, |world| world.cluster().status("").revocations > 0);
    assert_eq!((case.revocations(), case.view("a").allocated), (1, resources("cpus=9")));
}

#[test]
fn only_tasks_that_free_something_lacking_are_taken() {
    let mut case = Case::with_agents(1, "cpus=4,mem=8GiB");
    let a = case.arrive("a", some(4, "cpus=1"));
    case.run_for(secs(1.0));
    case.add_work(a, some(4, "mem=1GiB"));
    case.rest();
    case.arrive("b", some(1, "cpus=1,mem=1GiB"));
    case.rest();
    assert_eq!((case.revocations(), case.view("a").allocated), (1, resources("cpus=3,mem=4GiB")));
}

#[test]
fn a_task_on_its_way_out_counts_as_gone() {
    let mut case = Case::with_agents(2, "cpus=2");
    case.arrive("a", Work { stop_time: secs(60.0), grace: secs(60.0), ..some(4, "cpus=1") });
    case.rest();
    let oldest = case.tasks()[0].record.id;
    case.operate(|cluster, now| cluster.kill(oldest, None, now)).unwrap();
    case.arrive("b", some(1, "cpus=1"));
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([3, 1], 0));
}

#[test]
fn the_victims_framework_hears_why_and_by_when_within_the_roles_cap() {
    let mut case = Case::with_agents(1, "cpus=2");
    case.change_role("a", |change| change.max_grace = Some(secs(3.0)));
    let a = case.arrive_answering("a", Answer::Never, some(2, "cpus=1"));
    let offers = case.offers(a);
    case.launch(a, &offers, &["cpus=1", "cpus=1"]);
    case.updates(a);
    case.arrive("b", some(1, "cpus=1"));
    case.rest();

    let [notice, end] = &case.updates(a)[..] else { panic!("a should hear of one task, twice") };
    assert_eq!(
        (notice.status.state, notice.status.reason),
        (TaskState::Stopping, Some(Reason::Fairness))
    );
    assert_eq!(notice.status.message, "role b is owed the room");
    assert_eq!(notice.status.kill_at, Some(notice.status.since + secs(3.0)));
    assert_eq!((end.id, end.status.state), (notice.id, TaskState::Revoked));
}

#[test]
fn roles_with_several_shapes_do_not_revoke_in_circles() {
    for b_first in [true, false] {
        let mut case = Case::with_agents(1, "cpus=11,mem=12GiB");
        for role in if b_first { ["b", "a"] } else { ["a", "b"] } {
            if role == "a" {
                case.arrive("a", some(1, "cpus=5,mem=7GiB"));
            } else {
                let b = case.arrive("b", some(1, "cpus=2,mem=4GiB"));
                case.add_work(b, some(5, "cpus=2,mem=2GiB"));
            }
            case.rest();
        }
        assert!(case.revocations() <= 12, "{} revocations", case.revocations());
    }
}

#[test]
fn a_framework_that_wastes_its_holds_revokes_ever_more_seldom() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.arrive_answering("b", Answer::Decline(secs(0.001)), some(1, "cpus=1"));
    case.run_for(secs(3600.0));
    // Waits of 10 s, 20 s and so on up to 10 minutes, where no back-off would revoke 700 times.
    assert_eq!(case.revocations(), 11);
}

#[test]
fn nothing_is_revoked_on_an_agent_that_cannot_be_told() {
    let mut case = Case::with_agents(0, "");
    let agent = case.add_agent(resources("cpus=4")).unwrap();
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.cut_agent(agent);
    case.arrive("b", endless("cpus=1"));
    case.rest();
    assert_eq!(case.revocations(), 0);
    case.connect_agent(agent).unwrap();
    case.rest();
    assert_eq!(case.running(["a", "b"]), [2, 2]);
}

#[test]
fn the_one_agent_with_room_to_be_made_is_found_among_thousands() {
    let mut case = Case::on(offerd_sim::World::new(1), 2000, "cpus=1");
    case.add_agent(resources("cpus=2")).unwrap();
    case.arrive("a", Work { priority: 1, ..some(1, "cpus=2") });
    case.rest();
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.arrive("b", some(1, "cpus=2"));
    assert!(case.time_until_running("b", 1) < secs(7.0));
}
