//! Claims on tasks that cannot be paused, and would lose their work.

use offerd_model::explanation::{Basis, Cause, Wait};
use offerd_model::{Preemption, SettingKey};
use offerd_sim::Work;

use crate::harness::{Case, HOUR, batch, lasting, no_pause, secs, some, timed};

/// Eight of these take all the memory, so pausing frees nothing of use.
const LARGE: &str = "cpus=1,mem=8GiB";

/// Role `a` has had the whole agent for so many seconds.
fn busy_for(seconds: f64, work: Work) -> Case {
    let mut case = Case::with_agents(1, "cpus=8,mem=64GiB");
    case.job("a", "ann", work);
    case.run_for(secs(seconds));
    case
}

fn minutes_until_running(case: &mut Case, role: &str, tasks: u64) -> u64 {
    case.time_until_running(role, tasks).as_secs_f64().div_euclid(60.0) as u64
}

#[test]
fn tasks_with_timeouts_are_left_to_finish_and_the_claimant_is_told_when() {
    let mut case = busy_for(3.0 * HOUR, timed(3.0 * HOUR + 1200.0, batch(100, LARGE)));
    case.job("b", "bob", batch(4, LARGE));
    case.run_for(secs(10.0));
    let demand = case.explain("b").demands.remove(0);
    let start = demand.expected_start.unwrap();
    assert_eq!((case.seconds_until(start.at), start.basis), (1190, Basis::Timeouts));
    assert!(demand.summary.contains("in 20m at the latest"), "{}", demand.summary);

    assert_eq!(case.time_until_running("b", 4).as_secs(), 1190);
    assert_eq!((case.revocations(), case.of("a").pauses), (0, 0));
}

#[test]
fn a_task_with_no_timeout_goes_when_it_would_lose_a_quarter_of_what_the_claim_has() {
    // After a wait of t, 2 × (1 h + t) = 16 × t / 4.
    let mut case = Case::with_agents(1, "cpus=18");
    case.weigh("b", "100");
    case.job("a", "ann", no_pause(batch(2, "cpus=2")));
    case.run_for(secs(HOUR));
    case.job("b", "bob", batch(1, "cpus=16"));
    case.run_for(secs(10.0));
    assert_eq!(case.why("b"), (Wait::Patience, vec![(Cause::WouldLoseWork, 1)]));
    assert_eq!(minutes_until_running(&mut case, "b", 1), 59);
}

#[test]
fn no_claim_waits_for_longer_than_max_wait_whatever_the_tasks_state() {
    for work in [batch(8, LARGE), timed(1000.0 * HOUR, batch(8, LARGE))] {
        let mut case = busy_for(100.0 * HOUR, work);
        case.job("b", "bob", batch(4, LARGE));
        case.run_for(secs(10.0));
        let start = case.explain("b").demands[0].expected_start.unwrap();
        assert_eq!((case.seconds_until(start.at), start.basis), (12 * 3600 - 10, Basis::Claim));
        assert_eq!(minutes_until_running(&mut case, "b", 4), 12 * 60 - 1);
        assert_eq!(case.revocations(), 4);
    }
}

#[test]
fn max_wait_is_the_shorter_that_the_two_roles_state_or_else_the_setting() {
    let minutes = |of_victim: Option<f64>, of_claimant: Option<f64>| {
        let mut case = busy_for(100.0 * HOUR, batch(8, LARGE));
        case.set(SettingKey::MaxWait, "2h").unwrap();
        for (role, hours) in [("a", of_victim), ("b", of_claimant)] {
            case.change_role(role, |change| {
                change.max_wait = hours.map(|hours| secs(hours * HOUR))
            });
        }
        case.job("b", "bob", batch(4, LARGE));
        minutes_until_running(&mut case, "b", 4)
    };
    assert_eq!(
        [minutes(None, None), minutes(Some(3.0), None), minutes(Some(3.0), Some(1.0))],
        [120, 180, 60]
    );
}

#[test]
fn with_a_max_wait_of_zero_a_claim_is_met_as_soon_as_it_ripens() {
    let mut case = busy_for(HOUR, timed(2.0 * HOUR, batch(8, LARGE)));
    case.set(SettingKey::MaxWait, "0s").unwrap();
    case.job("b", "bob", batch(4, LARGE));
    assert_eq!(case.time_until_running("b", 4).as_secs(), 5);
}

#[test]
fn a_lowered_max_wait_applies_to_claims_that_are_waiting() {
    let mut case = busy_for(100.0 * HOUR, batch(8, LARGE));
    case.job("b", "bob", batch(4, LARGE));
    case.run_for(secs(2.0 * HOUR));
    case.set(SettingKey::MaxWait, "1h").unwrap();
    assert!(case.time_until_running("b", 4) < secs(1.0));
}

#[test]
fn tasks_that_lose_nothing_go_while_the_others_are_waited_for() {
    let mut case = busy_for(1.0, some(2, LARGE));
    case.job("a", "ann", batch(6, LARGE));
    case.run_for(secs(HOUR));
    case.job("b", "bob", batch(4, LARGE));
    case.run_for(secs(10.0));
    assert_eq!((case.running(["a", "b"]), case.revocations()), ([6, 2], 2));
    assert!(case.tasks().iter().all(|task| task.record.preemption == Preemption::Pause));
}

#[test]
fn a_lowered_limit_does_not_wait() {
    let mut case = busy_for(HOUR, timed(2.0 * HOUR, batch(8, LARGE)));
    case.limit("a", "mem=32GiB");
    assert!(case.time_until_running("a", 4) < secs(6.0));
}

#[test]
fn a_framework_that_says_nothing_is_revoked_at_once_even_if_it_has_a_timeout() {
    let mut case = Case::with_agents(1, "cpus=8,mem=64GiB");
    case.arrive("a", timed(2.0 * HOUR, some(8, LARGE)));
    case.run_for(secs(HOUR));
    case.job("b", "bob", batch(4, LARGE));
    assert_eq!(case.time_until_running("b", 4).as_secs(), 5);
}

#[test]
fn a_claim_has_the_room_of_tasks_that_end_before_their_timeouts() {
    let work = Work { jitter: 0.2, ..lasting(HOUR, batch(100, LARGE)) };
    let mut case = busy_for(600.0, timed(2.0 * HOUR, work));
    case.job("b", "bob", batch(1, "cpus=4,mem=32GiB"));
    assert!(case.time_until_running("b", 1) < secs(1.2 * HOUR - 600.0));
    assert_eq!((case.of("a").running, case.revocations()), (4, 0));
}
