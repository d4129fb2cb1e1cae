//! Past use, and the record of what roles were owed and what they received.

use std::time::Duration;

use offerd_cluster::Error;
use offerd_model::agent::KnownTask;
use offerd_model::explanation::Wait;
use offerd_model::framework::Call;
use offerd_model::past::RolePast;
use offerd_model::{Demand, RoleName, SettingKey, TaskState, Term, Time};

use crate::stage::{AGAIN, AGENT, FRAMEWORK, Stage, agent, in_state, running};

const HOUR: u64 = 3600;

fn set(stage: &mut Stage, key: SettingKey, value: &str) {
    stage.change(|cluster| cluster.plan_set_setting(key, value));
}

/// The role `default` has half the cluster, in the task that is returned. The agent is never missed.
fn half_in_use(half_life: &str) -> (Stage, KnownTask) {
    let mut stage = Stage::new();
    set(&mut stage, SettingKey::AgentTimeout, "3000d");
    set(&mut stage, SettingKey::FairHalfLife, half_life);
    let [task] = stage.launch("cpus=4");
    stage.report(&running(&task));
    pass(&mut stage, 0);
    (stage, running(&task))
}

/// Lets time pass from one deadline to the next, and returns how many there were.
fn pass(stage: &mut Stage, seconds: u64) -> usize {
    let (end, mut deadlines) = (stage.now + Duration::from_secs(seconds), 0);
    stage.outputs();
    while let Some(deadline) = stage.cluster.next_deadline().filter(|&deadline| deadline <= end) {
        (stage.now, deadlines) = (deadline.max(stage.now), deadlines + 1);
        stage.outputs();
    }
    stage.now = end;
    deadlines
}

fn restart_after(stage: &mut Stage, seconds: u64, task: &KnownTask) {
    stage.now = stage.now + Duration::from_secs(seconds);
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), vec![task.clone()]);
    stage.subscribe(AGAIN);
    stage.outputs();
}

fn past_use(stage: &mut Stage) -> Option<f64> {
    stage.cluster.explain("default", stage.now).unwrap().roles[0].past_use
}

fn record(stage: &Stage, role: &str) -> Vec<RolePast> {
    stage.cluster.explain_past(&role.parse().unwrap(), Time::default(), stage.now).unwrap().roles
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= expected * 0.005, "{found} is not near {expected}");
}

#[test]
fn past_use_approaches_the_share_and_then_costs_nothing() {
    let (mut stage, _) = half_in_use("1h");
    assert!((32..=70).contains(&pass(&mut stage, HOUR)));
    assert_near(past_use(&mut stage).unwrap(), 0.25);

    pass(&mut stage, 12 * HOUR);
    let stored = stage.stored.clone();
    assert_eq!(pass(&mut stage, 1000 * HOUR), 0);
    assert_eq!((past_use(&mut stage), &stage.stored), (Some(0.5), &stored));
}

#[test]
fn past_use_outlives_the_frameworks_and_is_forgotten_once_it_has_faded() {
    let (mut stage, task) = half_in_use("1h");
    pass(&mut stage, HOUR);
    stage.cluster.teardown(stage.framework.unwrap(), stage.now).unwrap();
    stage.report(&in_state(&task, TaskState::Killed));
    pass(&mut stage, HOUR);
    assert_eq!(stage.cluster.role(&RoleName::default()), None);
    assert_near(record(&stage, "default")[0].received, HOUR as f64 / 2.0);

    stage.framework = None;
    stage.subscribe(AGAIN);
    stage.want(AGAIN, "default", 1);
    assert_near(past_use(&mut stage).unwrap(), 0.125);
    stage.cluster.teardown(stage.framework.unwrap(), stage.now).unwrap();
    pass(&mut stage, 16 * HOUR);
    assert_eq!((stage.stored.past.past_use.len(), pass(&mut stage, 1000 * HOUR)), (0, 0));
}

#[test]
fn past_use_fades_while_there_is_no_master() {
    let (mut stage, task) = half_in_use("1d");
    pass(&mut stage, 24 * HOUR);
    restart_after(&mut stage, 24 * HOUR, &task);
    assert_near(past_use(&mut stage).unwrap(), 0.125);
}

#[test]
fn a_long_rest_is_not_taken_for_time_with_no_master() {
    let (mut stage, task) = half_in_use("1h");
    pass(&mut stage, 100 * HOUR);
    restart_after(&mut stage, 0, &task);
    assert_near(past_use(&mut stage).unwrap(), 0.5);
    let [role] = &record(&stage, "default")[..] else { panic!("there is one role") };
    assert_near(role.received, 50.0 * HOUR as f64);
    assert_near(role.estimated_seconds, 100.0 * HOUR as f64);
}

#[test]
fn a_master_that_stops_in_order_leaves_nothing_to_estimate() {
    let (mut stage, task) = half_in_use("1h");
    pass(&mut stage, 100 * HOUR);
    stage.cluster.last_checkpoint(stage.now);
    stage.outputs();
    restart_after(&mut stage, 2 * HOUR, &task);
    assert_near(past_use(&mut stage).unwrap(), 0.125);
    assert_near(record(&stage, "default")[0].received, 50.0 * HOUR as f64);
    assert_eq!(record(&stage, "default")[0].estimated_seconds, 0.0);
}

#[test]
fn a_backup_has_all_that_came_before_it_and_claims_nothing_after() {
    let (mut stage, task) = half_in_use("1h");
    pass(&mut stage, HOUR);
    stage.cluster.checkpoint_with_past(stage.now);
    stage.outputs();
    stage.stored.whole_since = Term(2);
    restart_after(&mut stage, HOUR, &task);
    assert_near(past_use(&mut stage).unwrap(), 0.125);
    assert_near(record(&stage, "default")[0].received, HOUR as f64 / 2.0);
    assert_near(record(&stage, "default")[0].estimated_seconds, HOUR as f64);
}

#[test]
fn the_half_life_can_be_turned_on_changed_and_turned_off() {
    let (mut stage, _) = half_in_use("off");
    pass(&mut stage, 60);
    assert_eq!((pass(&mut stage, HOUR), past_use(&mut stage)), (0, None));

    set(&mut stage, SettingKey::FairHalfLife, "1h");
    pass(&mut stage, HOUR);
    set(&mut stage, SettingKey::FairHalfLife, "2h");
    pass(&mut stage, 2 * HOUR);
    assert_near(past_use(&mut stage).unwrap(), 0.375);
    assert_eq!(stage.stored.past.past_use.len(), 1);

    set(&mut stage, SettingKey::FairHalfLife, "off");
    pass(&mut stage, 60);
    assert_eq!((pass(&mut stage, HOUR), past_use(&mut stage)), (0, None));
    assert_eq!(stage.stored.past.past_use.len(), 0);
}

#[test]
fn the_record_says_why_a_role_went_short_and_a_parent_includes_its_children() {
    let mut stage = Stage::new();
    set(&mut stage, SettingKey::AgentTimeout, "3000d");
    set(&mut stage, SettingKey::RevokeAfter, "1d");
    for task in stage.launch::<8>("cpus=1") {
        stage.report(&running(&task));
    }
    pass(&mut stage, HOUR);
    let demand = Demand::counted("e".parse().unwrap(), "cpus=1".parse().unwrap(), 8);
    let demand = demand.in_role("eng/a".parse().unwrap());
    stage.call(FRAMEWORK, Call::SetDemand(demand));
    pass(&mut stage, HOUR);

    let [default] = &record(&stage, "default")[..] else { panic!("it has no children") };
    assert_near(default.owed, 1.5 * HOUR as f64);
    assert_near(default.received, 2.0 * HOUR as f64);
    assert_eq!(default.short, 0.0);
    let rows = record(&stage, "eng");
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.name.as_str())), ["eng", "eng/a"]);
    for row in rows {
        assert_eq!((row.received, row.waits[0].wait), (0.0, Wait::Claim));
        assert_near(row.owed, HOUR as f64 / 2.0);
        assert_near(row.waits[0].short, HOUR as f64 / 2.0);
        assert_near(row.waits[0].short_seconds, HOUR as f64);
    }
    let unknown = stage.cluster.explain_past(&"en".parse().unwrap(), Time::default(), stage.now);
    assert!(matches!(unknown, Err(Error::NotFound(_))));
}

fn want_too_much(stage: &mut Stage, role: &str, count: u64) {
    let demand = Demand::counted("big".parse().unwrap(), "cpus=100".parse().unwrap(), count);
    stage.call(FRAMEWORK, Call::SetDemand(demand.in_role(role.parse().unwrap())));
}

#[test]
fn a_wait_is_recorded_from_its_start_to_its_end_although_no_share_changes() {
    for (role, asked) in [("default", "default"), ("eng/a", "eng/a"), ("eng/a", "eng")] {
        let (mut stage, _) = half_in_use("off");
        stage.want(FRAMEWORK, "eng", 0);
        pass(&mut stage, HOUR);
        want_too_much(&mut stage, role, 1);
        pass(&mut stage, HOUR);
        stage.call(FRAMEWORK, Call::WithdrawDemand("big".parse().unwrap()));
        pass(&mut stage, HOUR);
        let waits = &record(&stage, asked)[0].waits;
        let wait = waits.iter().find(|it| it.wait == Wait::NeverFits).expect(asked);
        assert_near(wait.seconds, HOUR as f64);
    }
}

#[test]
fn a_wait_that_there_was_no_time_to_look_at_is_recorded_soon_after() {
    let (mut stage, _) = half_in_use("off");
    for change in 0..10_000 {
        want_too_much(&mut stage, "eng/a", change % 2);
        stage.outputs();
    }
    for count in [0, 1] {
        want_too_much(&mut stage, "ops", count);
        pass(&mut stage, 0);
    }
    pass(&mut stage, HOUR);
    let [wait] = &record(&stage, "ops")[0].waits[..] else { panic!("it had one wait") };
    assert!(wait.seconds < HOUR as f64, "it was not put off");
    assert_near(wait.seconds, HOUR as f64);
}
