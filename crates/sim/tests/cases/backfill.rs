//! Using the room that gathers for a large task, or that a planned drain will empty.

use offerd_model::SettingKey;
use offerd_model::explanation::{Basis, Cause, Wait};
use offerd_sim::Work;

use crate::harness::{Case, DAY, HOUR, batch, lasting, no_pause, placed, punctual, secs};

/// A task of 4 cpus has an hour left on an agent of 8, and one of 8 cpus is next in line.
fn with_a_hold(blocker: Work) -> Case {
    let mut case = Case::with_agents(1, "cpus=8,mem=64GiB");
    case.job("a", "ann", blocker);
    case.run_for(secs(HOUR));
    case.job("a", "ann", lasting(HOUR, batch(1, "cpus=8,mem=1GiB")));
    case.run_for(secs(1.0));
    case
}

fn ends_in_an_hour() -> Work {
    punctual(2.0 * HOUR, batch(1, "cpus=4,mem=1GiB"))
}

fn time_until_the_large_task_runs(case: &mut Case) -> u64 {
    let start = case.elapsed();
    assert!(case.run_until(DAY, |world| Case::count(world, "cpus=8,mem=1GiB") == 1));
    (case.elapsed() - start).as_secs()
}

#[test]
fn tasks_that_will_end_in_time_run_in_a_hold_and_the_others_wait() {
    let mut case = with_a_hold(ends_in_an_hour());
    case.job("a", "ann", punctual(2.0 * HOUR, batch(4, "cpus=1,mem=2GiB")));
    case.job("a", "ann", punctual(1790.0, batch(100, "cpus=1,mem=3GiB")));
    case.run_for(secs(10.0));
    assert_eq!(["cpus=1,mem=2GiB", "cpus=1,mem=3GiB"].map(|each| Case::count(&case, each)), [0, 4]);
    let demands = case.explain("a").demands;
    let long = demands.iter().find(|each| each.shape.to_string() == "cpus=1,mem=2GiB").unwrap();
    assert!(long.advice[0].contains("A `--timeout` that ends before"), "{long:?}");
    let large = demands.into_iter().find(|each| each.wait == Wait::Gathering);
    let start = large.unwrap().expected_start.unwrap();
    assert_eq!((case.seconds_until(start.at), start.basis), (3589, Basis::Timeouts));

    assert_eq!(time_until_the_large_task_runs(&mut case), 3589);
    assert_eq!((case.of("a").finished, case.of("a").pauses, case.revocations()), (9, 0, 0));
}

#[test]
fn a_task_that_fits_beside_the_large_one_runs_however_long_it_is() {
    let mut case = Case::with_agents(1, "cpus=8");
    case.job("a", "ann", punctual(HOUR, batch(1, "cpus=4")));
    case.run_for(secs(100.0));
    case.job("a", "ann", batch(1, "cpus=6"));
    case.job("a", "ann", no_pause(punctual(10.0 * HOUR, batch(4, "cpus=1"))));
    case.run_for(secs(10.0));
    assert_eq!(Case::count(&case, "cpus=1"), 2);
    case.run_for(secs(HOUR - 100.0));
    assert_eq!((Case::count(&case, "cpus=6"), case.revocations()), (1, 0));
}

#[test]
fn a_task_with_no_timeout_fills_a_hold_and_is_paused_when_it_is_in_the_way() {
    let mut case = with_a_hold(ends_in_an_hour());
    case.job("a", "ann", lasting(3.0 * HOUR, batch(4, "cpus=1,mem=2GiB")));
    case.run_for(secs(10.0));
    assert_eq!(case.of("a").running, 5);
    assert!((3589..3600).contains(&time_until_the_large_task_runs(&mut case)));
    case.rest();
    assert_eq!((case.of("a").finished, case.of("a").pauses, case.revocations()), (6, 4, 0));
}

/// A person's earlier tasks ran for ten minutes.
fn after_short_runs() -> Case {
    let mut case = with_a_hold(ends_in_an_hour());
    case.job("a", "ann", punctual(600.0, batch(2, "cpus=1")));
    case.run_for(secs(601.0));
    case
}

#[test]
fn a_task_that_cannot_pause_fills_a_hold_only_if_earlier_runs_say_that_it_will_end_in_time() {
    let work = no_pause(lasting(600.0, batch(4, "cpus=1")));
    for (mut case, running) in [(with_a_hold(ends_in_an_hour()), 0), (after_short_runs(), 4)] {
        case.job("a", "ann", work.clone());
        case.run_for(secs(10.0));
        assert_eq!(Case::count(&case, "cpus=1"), running);
    }
}

#[test]
fn a_wrong_guess_does_not_delay_a_start_that_was_promised() {
    let mut case = after_short_runs();
    case.job("a", "ann", no_pause(lasting(5.0 * HOUR, batch(2, "cpus=1"))));
    assert!((2998..3010).contains(&time_until_the_large_task_runs(&mut case)));
    assert_eq!(case.revocations(), 2);
    case.rest();
    assert_eq!((case.of("a").finished, case.revocations()), (6, 2));
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_a_gang() {
    let mut case = Case::with_agents(4, "cpus=4");
    for role in ["a", "b"] {
        case.job(
            role,
            "ann",
            Work { jitter: 0.5, ..no_pause(lasting(900.0, batch(9999, "cpus=1"))) },
        );
    }
    case.run_for(secs(HOUR));
    case.job("c", "cy", placed(lasting(600.0, batch(4, "cpus=4")), "gang 4"));
    let waited = case.time_until_running("c", 4);
    assert!(waited < secs(HOUR), "{waited:?}");
}

fn with_a_drain_in_three_days() -> Case {
    let mut case = Case::with_agents(1, "cpus=8");
    let at = case.operate(|_, now| now + 3 * DAY);
    case.drain("agent-0", |drain| {
        (drain.at, drain.deadline, drain.until) = (Some(at), Some(at), Some(at + DAY))
    });
    case
}

#[test]
fn an_agent_that_is_to_be_drained_takes_what_will_end_in_time() {
    let mut case = with_a_drain_in_three_days();
    case.job("long", "ann", punctual(80.0 * HOUR, batch(1, "cpus=1")));
    case.job("short", "bob", punctual(10.0 * HOUR, batch(1000, "cpus=1")));
    case.run_for(secs(10.0));
    assert_eq!(case.running(["long", "short"]), [0, 8]);
    assert_eq!(case.why("long"), (Wait::Drain, vec![(Cause::DrainPlanned, 1)]));
    let start = case.explain("long").demands[0].expected_start.unwrap();
    assert_eq!((case.seconds_until(start.at), start.basis), (96 * 3600 - 10, Basis::Drain));

    case.run_for(secs(95.0 * HOUR));
    assert_eq!((case.of("short").finished, case.tasks().len(), case.revocations()), (7 * 8, 0, 0));
    case.run_for(secs(HOUR));
    assert_eq!(case.running(["long", "short"]), [1, 7]);
}

#[test]
fn tasks_with_no_timeout_run_up_to_a_drain_by_how_long_earlier_ones_ran() {
    let mut case = with_a_drain_in_three_days();
    case.job("a", "ann", lasting(10.0 * HOUR, batch(1000, "cpus=1")));
    case.run_for(secs(73.0 * HOUR));
    assert_eq!((case.of("a").finished, case.tasks().len(), case.revocations()), (7 * 8, 0, 0));
}

#[test]
fn what_is_left_at_the_deadline_of_a_planned_drain_is_revoked() {
    let mut case = with_a_drain_in_three_days();
    case.job("a", "ann", batch(2, "cpus=1"));
    case.run_for(secs(72.0 * HOUR - 1.0));
    assert_eq!(case.of("a").running, 2);
    case.run_for(secs(2.0));
    assert_eq!((case.of("a").running, case.of("a").revoked), (0, 2));
}

#[test]
fn a_long_task_goes_to_the_agent_that_is_not_to_be_drained() {
    let mut case = with_a_drain_in_three_days();
    case.add_agent(crate::harness::resources("cpus=2")).unwrap();
    case.job("a", "ann", punctual(80.0 * HOUR, batch(3, "cpus=1")));
    case.run_for(secs(10.0));
    assert_eq!(case.layout("a"), [0, 2]);

    // Calling the drain off opens the agent again.
    let change = case.cluster().plan_resume(&["agent-0".parse().unwrap()]).unwrap();
    case.operate(|cluster, now| cluster.apply(change, now));
    case.run_for(secs(1.0));
    assert_eq!(case.layout("a"), [1, 2]);
}

#[test]
fn a_claim_does_not_break_a_promised_start_by_taking_the_room_of_a_filler() {
    let mut case = Case::with_agents(1, "cpus=8");
    case.set(SettingKey::RevokeUnder, "4s").unwrap();
    let submit = |case: &mut Case, person, seconds, shape| {
        case.job("a", person, no_pause(punctual(seconds, batch(1, shape))));
        case.run_for(secs(3.0));
    };
    submit(&mut case, "ann", 60.0, "cpus=6");
    submit(&mut case, "ann", 10.0, "cpus=8");
    submit(&mut case, "ann", 10.0, "cpus=8");
    submit(&mut case, "ann", HOUR, "cpus=1");
    submit(&mut case, "bob", HOUR, "cpus=1");
    submit(&mut case, "ann", 5.0, "cpus=1");
    case.run_for(secs(43.0));
    assert_eq!((Case::count(&case, "cpus=8"), case.of("a").finished), (1, 2));
}
