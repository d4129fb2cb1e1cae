//! Limits.

use offerd_model::explanation::Wait;
use offerd_sim::{Answer, Work};

use crate::harness::{Case, DAY, endless, placed, resources, secs, some, stream};

#[test]
fn a_role_never_passes_its_limit_however_much_is_free() {
    for open_ended in [false, true] {
        let mut case = Case::with_agents(1, "cpus=10");
        case.weigh("a", "100");
        case.limit("a", "cpus=3");
        case.arrive("a", Work { open_ended, ..stream(1.0, "cpus=1") });
        let role = "a".parse().unwrap();
        assert!(!case.run_until(secs(60.0), |world| world.tally(&role).running > 3));
        assert!(case.of("a").cpu_seconds > 175.0);
    }
}

#[test]
fn a_role_at_its_cpu_limit_is_not_offered_memory_alone() {
    let mut case = Case::with_agents(2, "cpus=8,mem=64GiB");
    case.limit("a", "cpus=2");
    let framework = case.arrive_answering(
        "a",
        Answer::Never,
        Work { open_ended: true, ..endless("cpus=1,mem=1GiB") },
    );
    let offers = case.offers(framework);
    assert_eq!(offers.len(), 1);
    case.launch(framework, &offers, &["cpus=2,mem=1GiB"]);
    case.run_for(DAY);
    assert_eq!((case.offers(framework), case.why("a").0), (vec![], Wait::Limit));
}

#[test]
fn children_share_their_parents_limit() {
    let set_up = || {
        let mut case = Case::with_agents(2, "cpus=10");
        case.limit("eng", "cpus=6");
        case
    };
    Case::in_any_order(
        set_up,
        &[("eng/a", endless("cpus=1")), ("eng/b", endless("cpus=1"))],
        |case| {
            assert_eq!(case.running(["eng/a", "eng/b"]), [3, 3]);
        },
    );
}

#[test]
fn lowering_a_limit_takes_back_the_excess_and_lifting_it_gives_that_back() {
    let mut case = Case::with_agents(1, "cpus=10");
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.limit("a", "cpus=4");
    case.rest();
    assert_eq!((case.view("a").allocated, case.revocations()), (resources("cpus=4"), 6));
    case.limit("a", "");
    case.rest();
    assert_eq!(case.running(["a"]), [10]);
}

#[test]
fn tasks_that_a_guarantee_kept_beyond_a_limit_go_when_it_is_lowered() {
    let mut case = Case::with_agents(1, "cpus=8");
    case.guarantee("a", "cpus=4");
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.limit("a", "cpus=2");
    case.rest();
    assert_eq!(case.running(["a"]), [4]);
    case.guarantee("a", "cpus=1");
    case.rest();
    assert_eq!(case.running(["a"]), [2]);
}

#[test]
fn room_that_is_gathering_is_not_counted_twice_against_a_limit() {
    for work in [some(1, "cpus=8"), placed(some(2, "cpus=4"), "gang 2")] {
        let mut case = Case::with_agents(1, "cpus=8");
        case.limit("b", "cpus=8");
        let a = case.arrive("a", some(1, "cpus=1"));
        case.add_work(a, stream(10.0, "cpus=1"));
        case.run_for(secs(60.0));
        case.arrive("b", work.clone());
        case.time_until_running("a", 1);
        case.limit("a", "cpus=1");
        case.add_agent(resources("cpus=8")).unwrap();
        assert!(case.time_until_running("b", work.tasks.unwrap()) < secs(1.0));
    }
}
