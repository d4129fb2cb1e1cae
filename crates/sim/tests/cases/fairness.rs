//! Who ends up with what.

use offerd_model::SettingKey;
use offerd_sim::{Answer, Work, World};

use crate::harness::{Case, DAY, endless, secs, some};

#[test]
fn dominant_shares_are_equal_as_in_the_drf_paper() {
    Case::in_any_order(
        || Case::with_agents(1, "cpus=9,mem=18GiB"),
        &[("a", endless("cpus=1,mem=4GiB")), ("b", endless("cpus=3,mem=1GiB"))],
        |case| assert_eq!(case.running(["a", "b"]), [3, 2]),
    );
}

#[test]
fn a_newcomer_gets_its_half_with_no_revocation_to_spare() {
    for open_ended in [false, true] {
        let mut case = Case::with_agents(1, "cpus=12");
        case.arrive("a", Work { open_ended, ..endless("cpus=1") });
        case.rest();
        case.arrive("b", Work { open_ended, ..endless("cpus=1") });
        case.run_for(DAY);
        assert!(case.is_at_rest());
        assert_eq!((case.running(["a", "b"]), case.revocations()), ([6, 6], 6));
    }
}

#[test]
fn weights_hold_and_follow_a_live_change() {
    let weighted = || {
        let mut case = Case::with_agents(5, "cpus=4");
        case.weigh("a", "4");
        case
    };
    Case::in_any_order(weighted, &[("a", endless("cpus=1")), ("b", endless("cpus=1"))], |case| {
        assert_eq!(case.running(["a", "b"]), [16, 4]);

        let mut changed = Case(case.0.clone());
        changed.weigh("a", "1");
        changed.weigh("b", "4");
        changed.rest();
        assert_eq!(changed.running(["a", "b"]), [4, 16]);
        assert_eq!(changed.revocations() - case.revocations(), 12);
    });
}

/// The ratios of a's to b's CPU-seconds held and running, and the revocations, in the steady state.
fn steady_state(
    cpus: &str,
    durations: [f64; 2],
    answers: [f64; 2],
    open_ended: bool,
) -> (f64, f64, u64) {
    let mut case = Case::on(World::new(7), 10, &format!("cpus={cpus},mem=64GiB"));
    case.weigh("a", "4");
    for index in [1, 0] {
        let work = Work {
            duration: Some(secs(durations[index])),
            jitter: 0.5,
            open_ended,
            ..endless("cpus=1,mem=1GiB")
        };
        case.arrive_answering(["a", "b"][index], Answer::Launch(secs(answers[index])), work);
        case.run_for(secs(1.0));
    }
    // An open-ended demand claims one task at a time, and must answer for each of its 64.
    case.run_for(secs(8.0 + if open_ended { 64.0 * answers[0] } else { 0.0 }));
    let (a, b, revocations) = (case.of("a"), case.of("b"), case.revocations());
    let (shortest, longest) = (durations[0].min(durations[1]), durations[0].max(durations[1]));
    case.run_for(secs((longest * 10.0).clamp(10.0, shortest * 200.0)));
    let grown = |role, before: offerd_sim::Tally| {
        let running = case.of(role).cpu_seconds - before.cpu_seconds;
        (running + case.of(role).offered_cpu_seconds - before.offered_cpu_seconds, running)
    };
    let (a, b) = (grown("a", a), grown("b", b));
    (a.0 / b.0, a.1 / b.1, case.revocations() - revocations)
}

fn weights_hold_whatever_the_pace(open_ended: bool) {
    let pairs = |values: &[f64]| {
        values.iter().flat_map(|&a| values.iter().map(move |&b| [a, b])).collect::<Vec<_>>()
    };
    for durations in pairs(&[0.05, 1.0, 60.0]) {
        for answers in pairs(&[0.001, 0.5]) {
            let (held, running, revocations) = steady_state("8", durations, answers, open_ended);
            let pairing = format!("tasks of {durations:?} s, answers in {answers:?} s");
            assert!((held / 4.0 - 1.0).abs() < 0.02, "{pairing}: held {held}");
            assert!(
                answers != [0.001; 2] || (running / 4.0 - 1.0).abs() < 0.02,
                "{pairing}: ran {running}"
            );
            assert_eq!(revocations, 0, "{pairing}");
        }
    }
}

#[test]
fn weights_hold_whatever_the_length_of_tasks_and_the_speed_of_answers() {
    weights_hold_whatever_the_pace(false);
}

#[test]
fn weights_hold_whatever_the_pace_of_open_ended_frameworks() {
    weights_hold_whatever_the_pace(true);
}

#[test]
fn a_slot_that_does_not_divide_by_the_weights_is_not_fought_over() {
    for extra in 1..5 {
        let mut case = Case::on(World::new(3), 10, "cpus=8");
        case.add_agent(crate::harness::resources(&format!("cpus={extra}"))).unwrap();
        case.weigh("a", "4");
        for role in ["a", "b"] {
            case.arrive(
                role,
                Work { duration: Some(secs(60.0)), jitter: 0.5, ..endless("cpus=1") },
            );
        }
        case.run_for(secs(3600.0));
        assert_eq!(case.revocations(), 0, "with {extra} more cpus");
    }
}

#[test]
fn what_a_modest_role_leaves_is_split_among_the_others() {
    Case::in_any_order(
        || Case::with_agents(1, "cpus=12"),
        &[("a", endless("cpus=1")), ("b", some(2, "cpus=1")), ("c", endless("cpus=1"))],
        |case| assert_eq!(case.running(["a", "b", "c"]), [5, 2, 5]),
    );
}

#[test]
fn claimants_that_arrive_together_take_nothing_from_one_another() {
    let mut case = Case::with_agents(3, "cpus=4");
    case.arrive("a", endless("cpus=1"));
    case.rest();
    case.arrive("b", endless("cpus=1"));
    case.arrive("c", endless("cpus=1"));
    case.rest();
    assert_eq!((case.running(["a", "b", "c"]), case.revocations()), ([4, 4, 4], 8));
}

#[test]
fn holding_the_gpus_does_not_expose_a_role_to_cpu_tasks() {
    let mut case = Case::with_agents(1, "cpus=100,gpus=8");
    case.arrive("a", endless("cpus=2,gpus=1"));
    case.rest();
    case.arrive("b", endless("cpus=1"));
    case.rest();
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([8, 84], 0));
}

#[test]
fn a_role_that_wants_the_gpus_gets_them_from_one_that_has_all_the_cpus() {
    let mut case = Case::with_agents(1, "cpus=100,gpus=8");
    case.arrive("b", endless("cpus=1"));
    case.rest();
    case.arrive("a", endless("cpus=2,gpus=1"));
    case.rest();
    // A seventh gpu would be 7/8 of them, and b is down to 88/100 and then 87/100.
    assert_eq!((case.running(["a", "b"]), case.of("a").revoked), ([6, 88], 0));
}

#[test]
fn the_frameworks_of_a_role_split_its_share() {
    let mut case = Case::with_agents(1, "cpus=12");
    for role in ["a", "a", "a", "b"] {
        case.arrive(role, endless("cpus=1"));
    }
    case.rest();
    let cpus = case
        .cluster()
        .frameworks(None)
        .items
        .iter()
        .map(|framework| framework.tasks)
        .collect::<Vec<_>>();
    assert_eq!(cpus, [2, 2, 2, 6]);
}

#[test]
fn ties_rotate() {
    let mut case = Case::with_agents(1, "cpus=1");
    for role in ["a", "b", "c"] {
        case.arrive(role, Work { duration: Some(secs(0.999)), ..endless("cpus=1") });
    }
    case.run_for(secs(30.0));
    assert_eq!(["a", "b", "c"].map(|role| case.of(role).finished), [10; 3]);
}

#[test]
fn only_the_fair_resources_count() {
    let set_up = || {
        let mut case = Case::with_agents(1, "cpus=10,mem=100GiB");
        case.set(SettingKey::FairResources, "cpus").unwrap();
        case
    };
    Case::in_any_order(
        set_up,
        &[("a", endless("cpus=1,mem=15GiB")), ("b", endless("cpus=1,mem=1GiB"))],
        |case| {
            assert_eq!(case.running(["a", "b"]), [5, 5]);
        },
    );
    assert!(set_up().set(SettingKey::FairResources, "cpsu").is_err());
}

#[test]
fn a_framework_takes_its_part_back_from_another_of_its_role() {
    let mut case = Case::with_agents(1, "cpus=12");
    for role in ["a", "b", "a"] {
        case.arrive(role, endless("cpus=1"));
        case.rest();
    }
    let tasks: Vec<_> =
        case.cluster().frameworks(None).items.iter().map(|framework| framework.tasks).collect();
    assert_eq!((tasks, case.of("b").revoked), (vec![3, 6, 3], 0));
}
