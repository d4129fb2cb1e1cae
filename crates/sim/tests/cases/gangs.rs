//! Gangs are offered, launched and revoked whole.

use offerd_model::TaskState;
use offerd_model::explanation::Wait;
use offerd_sim::Answer;

use crate::harness::{Case, DAY, endless, lasting, placed, secs, some, stream};

fn gang(size: u64) -> offerd_sim::Work {
    placed(some(size, "cpus=1"), &format!("gang {size}"))
}

#[test]
fn of_two_gangs_that_do_not_fit_together_one_runs_whole_and_then_the_other() {
    for agents in [1, 4] {
        let mut case = Case::with_agents(agents, &format!("cpus={}", 8 / agents));
        for role in ["a", "b"] {
            case.arrive(role, lasting(10.0, gang(6)));
        }
        let mut seen = Vec::new();
        case.run_until(DAY, |world| {
            seen.push(["a", "b"].map(|role| world.tally(&role.parse().unwrap()).running));
            world.is_at_rest()
        });
        seen.retain(|running| *running != [0, 0]);
        seen.dedup();
        assert_eq!((seen, case.elapsed().as_secs()), (vec![[6, 0], [0, 6]], 20));
    }
}

#[test]
fn a_gang_that_waits_hoards_nothing() {
    let mut case = Case::with_agents(2, "cpus=4");
    case.arrive("a", some(3, "cpus=1"));
    case.rest();
    let framework = case.arrive_answering("b", Answer::Never, gang(6));
    case.rest();
    assert!(case.offers(framework).is_empty());
    assert!(case.explain("b").demands[0].summary.contains("room for 5 of the gang's 6"));
    case.arrive("c", some(5, "cpus=1"));
    assert!(case.time_until_running("c", 5) < secs(0.1));
}

#[test]
fn a_gang_larger_than_the_cluster_or_its_caps_never_fits() {
    for work in [gang(9), placed(gang(3), "max 1 per agent"), placed(gang(5), "same rack")] {
        let mut case = Case::in_racks("ab", "cpus=4");
        case.arrive("a", work);
        assert_eq!(case.why("a").0, Wait::NeverFits);
    }
}

#[test]
fn a_gang_that_must_be_together_finds_the_rack_that_holds_it() {
    let mut case = Case::in_racks("abbc", "cpus=4");
    case.arrive("a", placed(gang(6), "same rack; spread"));
    case.rest();
    assert_eq!(case.layout("a"), [0, 3, 3, 0]);
}

#[test]
fn part_of_a_gang_cannot_be_launched_and_declining_one_offer_ends_all() {
    let mut case = Case::with_agents(2, "cpus=1");
    let framework = case.arrive_answering("a", Answer::Never, placed(some(4, "cpus=1"), "gang 2"));
    let offers = case.offers(framework);
    case.decline(framework, &offers[0], secs(5.0));
    case.run_for(secs(1.0));
    assert!(case.cluster().offers(None).items.is_empty());

    case.run_for(secs(5.0));
    let offers = case.offers(framework);
    case.launch(framework, &offers[..1], &["cpus=1"]);
    let refused = case.updates(framework).remove(0).status;
    assert!(
        refused.state == TaskState::NeverStarted && refused.to_string().contains("gang of 2"),
        "{refused}"
    );
    assert!(case.tasks().is_empty());
}

#[test]
fn a_gang_is_revoked_whole() {
    let mut case = Case::with_agents(4, "cpus=2");
    case.arrive("a", gang(8));
    case.rest();
    case.arrive("b", some(1, "cpus=1"));
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([0, 1], 8));
}

#[test]
fn an_operator_who_revokes_one_task_revokes_its_gang() {
    let mut case = Case::with_agents(2, "cpus=2");
    case.arrive("a", gang(4));
    case.rest();
    let task = case.tasks()[2].record.id;
    case.operate(|cluster, now| cluster.revoke(task, None, now)).unwrap();
    case.rest();
    assert_eq!((case.of("a").revoked, case.of("a").running), (4, 4));
}

#[test]
fn a_lone_task_goes_before_a_gang_that_has_more_to_lose() {
    let mut case = Case::with_agents(2, "cpus=4");
    let framework = case.arrive("a", some(2, "cpus=1"));
    case.run_for(secs(1.0));
    case.add_work(framework, gang(6));
    case.run_for(secs(100.0));
    case.arrive("b", some(1, "cpus=1"));
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([7, 1], 1));
}

#[test]
fn room_is_taken_back_for_all_of_a_gang_or_for_none() {
    for (size, running, revocations) in [(4, [4, 4], 4), (6, [8, 0], 0)] {
        let mut case = Case::with_agents(4, "cpus=2");
        case.arrive("a", endless("cpus=1"));
        case.rest();
        case.arrive("b", gang(size));
        case.rest();
        assert_eq!((case.running(["a", "b"]), case.revocations()), (running, revocations));
    }
}

#[test]
fn gangs_too_large_to_revoke_for_gather_room_in_turn_and_finish() {
    let mut case = Case::with_agents(4, "cpus=2");
    case.arrive("a", stream(10.0, "cpus=1"));
    case.run_for(secs(60.0));
    for role in ["b", "c"] {
        case.arrive(role, lasting(30.0, gang(7)));
    }
    case.run_for(secs(240.0));
    assert_eq!(["b", "c"].map(|role| (case.of(role).finished, case.of(role).revoked)), [(7, 0); 2]);
}

#[test]
fn only_one_gang_gathers_at_a_time() {
    let mut case = Case::in_racks("aaaabbbb", "cpus=2");
    case.weigh("a", "1000");
    case.arrive("a", stream(60.0, "cpus=1"));
    case.run_for(secs(120.0));
    for (role, rack) in [("b", "rack=a"), ("c", "rack=b")] {
        case.arrive(role, lasting(30.0, placed(gang(7), rack)));
    }
    let mut most = 0;
    for _ in 0..400 {
        case.run_for(secs(1.0));
        let demands = ["b", "c"].map(|role| case.explain(role).demands).concat();
        most = most.max(demands.iter().filter(|demand| demand.wait == Wait::Gathering).count());
    }
    assert_eq!((most, case.of("b").finished, case.of("c").finished), (1, 7, 7));
}
