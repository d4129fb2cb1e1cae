//! Tasks too large to revoke for.

use offerd_model::explanation::{Cause, Wait};
use offerd_model::framework::Event;
use offerd_sim::{Answer, Work};

use crate::harness::{Case, DAY, endless, secs, some, stream};
use crate::plans::{ALLOWANCE, REVOKE_AFTER};

fn under_a_stream_of(seconds: f64) -> Case {
    let mut case = Case::with_agents(1, "cpus=8");
    case.arrive("a", stream(seconds, "cpus=1"));
    case.run_for(secs(60.0));
    case
}

#[test]
fn a_task_that_needs_the_whole_agent_finishes_in_bounded_time() {
    // The longer one outlasts its first min-run, is revoked, and is safe for longer each time. Between its
    // tries, `a` is repaid for the time in which it had nothing.
    for (length, revoked, within) in [(30.0, 0, 60.0), (200.0, 2, 700.0)] {
        let mut case = under_a_stream_of(10.0);
        case.arrive("b", Work { duration: Some(secs(length)), ..some(1, "cpus=8") });
        let b = "b".parse().unwrap();
        assert!(case.run_until(secs(within), |world| world.tally(&b).finished == 1), "{length} s");
        assert_eq!((case.of("a").revoked, case.of("b").revoked), (0, revoked));
    }
}

#[test]
fn a_task_that_no_agent_could_fit_holds_nothing_and_is_told_so() {
    let mut case = under_a_stream_of(10.0);
    let (framework, before) =
        (case.arrive_answering("b", Answer::Never, some(1, "cpus=9")), case.of("a"));
    case.run_for(secs(600.0));
    let told = |event| if let Event::Waiting(why) = event { Some(why.wait) } else { None };
    assert_eq!(
        case.take_heard(framework).into_iter().filter_map(told).collect::<Vec<_>>(),
        [Wait::NeverFits]
    );
    assert_eq!(case.why("b"), (Wait::NeverFits, vec![(Cause::TooSmall, 1)]));
    assert!(case.of("a").cpu_seconds - before.cpu_seconds > 0.999 * 8.0 * 600.0);
}

#[test]
fn a_hold_that_does_not_fill_is_let_go() {
    let mut case = Case::with_agents(1, "cpus=8");
    let a = case.arrive("a", some(1, "cpus=1"));
    case.add_work(a, stream(10.0, "cpus=1"));
    case.run_for(secs(60.0));
    case.arrive("b", some(1, "cpus=8"));
    case.time_until_running("a", 1);
    assert_eq!(case.why("b").0, Wait::Gathering);
    assert!(case.time_until_running("a", 8) <= secs(300.0));
}

#[test]
fn a_hold_that_is_gathering_does_not_delay_a_claim_that_a_new_weight_brings() {
    for work in [some(1, "cpus=6"), endless("cpus=6")] {
        let mut case = Case::with_agents(1, "cpus=8");
        let a = case.arrive("a", some(3, "cpus=1"));
        case.add_work(a, stream(10.0, "cpus=1"));
        case.run_for(secs(60.0));
        case.arrive("b", work);
        case.run_for(secs(60.0));
        assert_eq!(case.why("b").0, Wait::Gathering);
        case.weigh("b", "3");
        let waited = case.time_until_running("b", 1);
        assert!(waited <= REVOKE_AFTER + ALLOWANCE, "{waited:?}");
    }
}

/// The fair share goes from 6 cpus to 8. Both cover the large task, but only 8 covers it beside the small one.
#[test]
fn a_new_weight_ends_the_hold_of_a_role_that_has_tasks_of_another_size_too() {
    let mut case = Case::with_agents(1, "cpus=12");
    let b = case.arrive("b", some(1, "cpus=2"));
    let a = case.arrive("a", some(5, "cpus=1"));
    case.run_for(secs(1.0));
    case.add_work(a, stream(10.0, "cpus=1"));
    case.run_for(secs(60.0));
    case.add_work(b, some(1, "cpus=6"));
    case.run_for(secs(60.0));
    assert!(case.explain("b").demands.iter().any(|demand| demand.wait == Wait::Gathering));
    case.weigh("b", "2");
    let waited = case.time_until_running("b", 2);
    assert!(waited <= REVOKE_AFTER + ALLOWANCE, "{waited:?}");
}

#[test]
fn a_share_that_wavers_does_not_keep_a_hold_from_filling() {
    let mut case = under_a_stream_of(100.0);
    case.arrive("b", some(1, "cpus=6"));
    // The greater weight never lasts long enough for a claim to ripen.
    for weight in ["3", "1"].repeat(50) {
        case.weigh("b", weight);
        case.run_for(secs(3.0));
    }
    assert_eq!((case.running(["b"]), case.of("a").revoked), ([1], 0));
}

#[test]
fn nothing_is_gathered_where_no_task_ends() {
    let mut case = Case::with_agents(1, "cpus=8");
    case.arrive("a", some(3, "cpus=1"));
    case.rest();
    case.arrive("b", some(1, "cpus=8"));
    case.run_for(DAY);
    case.arrive("c", endless("cpus=1"));
    case.rest();
    assert_eq!(case.running(["a", "b", "c"]), [3, 0, 5]);
}

#[test]
fn room_is_gathered_only_once_beside_a_task_that_never_ends() {
    let mut case = Case::with_agents(1, "cpus=8");
    case.arrive("a", some(1, "cpus=1"));
    case.arrive("a", stream(10.0, "cpus=1"));
    case.run_for(secs(1.0));
    for role in ["b", "c"] {
        case.arrive(role, some(1, "cpus=8"));
    }
    case.run_for(secs(6000.0));
    let busy = case.of("a").cpu_seconds / (8.0 * 6000.0);
    assert!((0.94..0.99).contains(&busy), "{busy}");
}
