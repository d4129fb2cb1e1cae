//! In random trees whose tasks never end, revocation brings every role near its fair share and stops.
//!
//! The seeds are chosen as in `properties.rs`. Run with `--nocapture` to see the figures.

use std::sync::Mutex;

use fastrand::Rng;

use crate::harness::Case;
use crate::plans::{ALLOWANCE, REVOKE_AFTER, agents, recipe, shape, work};
use crate::properties::for_each_seed;
use crate::reference::{Job, Plan, Recipe, Shortfall, fair_tasks};
use crate::storm::pick;

fn with_one_shape(seed: u64, quotas: bool, gangs: &[u64]) -> Plan {
    let random = &mut Rng::with_seed(seed);
    let (shapes, gangs) = ([shape(random)], [pick(random, gangs)]);
    Recipe { quotas, gangs: &gangs, ..recipe(&shapes, random) }.plan(agents(random), random)
}

/// Checks that nobody is a task short once the last arrival's victims have had time to stop, nor later.
fn check_under_a_task_short(plan: &Plan, seed: u64) {
    let (mut case, fair) = (Case::planned(plan, seed), fair_tasks(plan));
    case.play(&plan.jobs, work);
    let longest_stop = plan.jobs.iter().map(|job| job.stop_time).max().unwrap();
    // One demand has room made for one gang at a time.
    let gangs = plan.jobs.iter().zip(&fair).filter(|(job, _)| job.gang > 1);
    let steps = gangs.map(|(job, tasks)| (tasks / job.gang as f64).ceil() as u32).fold(1, u32::max);
    let allowed = REVOKE_AFTER + longest_stop * steps + ALLOWANCE;
    case.run_for(allowed);
    let in_time = case.held(plan);
    case.rest_from(plan);
    for (when, has) in
        [("at rest".into(), case.held(plan)), (format!("{allowed:?} after the last job"), in_time)]
    {
        let worst = Shortfall::worst(plan, &has, &fair);
        assert!(
            worst.is_under_a_task(),
            "seed {seed}: {when}, {worst}\n{}",
            plan.describe(&has, &fair)
        );
    }
}

#[test]
fn with_one_shape_no_role_or_parent_is_a_task_short_once_the_victims_have_stopped() {
    for_each_seed(|seed| check_under_a_task_short(&with_one_shape(seed, false, &[1]), seed));
}

#[test]
fn guarantees_reservations_and_limits_leave_no_role_or_parent_a_task_short() {
    for_each_seed(|seed| check_under_a_task_short(&with_one_shape(seed, true, &[1]), seed));
}

#[test]
fn with_gangs_of_one_size_no_role_or_parent_is_a_gang_short() {
    for_each_seed(|seed| {
        check_under_a_task_short(&with_one_shape(seed, seed % 2 == 1, &[2, 3, 4]), seed);
    });
}

#[test]
fn a_gang_that_finds_free_room_does_not_make_the_next_wait_all_over_again() {
    check_under_a_task_short(&with_one_shape(521, true, &[2, 3, 4]), 521);
}

/// Checks that revocation comes to rest, and prints how far short that leaves the worst role. No bound
/// on that holds with several shapes, since the fair shares need not pack onto the agents.
fn check_rest_with_several_shapes(what: &str, quotas: bool, gangs: &[u64]) {
    let outcomes = Mutex::new(Vec::new());
    for_each_seed(|seed| {
        let random = &mut Rng::with_seed(seed);
        let shapes: Vec<_> = (0..random.usize(2..=5)).map(|_| shape(random)).collect();
        let plan = Recipe { quotas, gangs, ..recipe(&shapes, random) }.plan(agents(random), random);
        let mut case = Case::planned(&plan, seed);
        case.play(&plan.jobs, work);
        case.rest_from(&plan);
        let (has, fair) = (case.held(&plan), fair_tasks(&plan));
        let worst = Shortfall::worst(&plan, &has, &fair);
        outcomes.lock().unwrap().push((worst, seed, plan.describe(&has, &fair)));
    });
    let outcomes = outcomes.into_inner().unwrap();
    let under_one = outcomes.iter().filter(|(worst, ..)| worst.is_under_a_task()).count();
    let under_two = outcomes.iter().filter(|(worst, ..)| worst.tasks < 2.0).count();
    let (worst, seed, plan) =
        outcomes.iter().max_by(|a, b| a.0.tasks.total_cmp(&b.0.tasks)).unwrap();
    println!(
        "{what}: of {} clusters, {under_one} are under one task short and {under_two} under two. \
         The worst is seed {seed}, where {worst}",
        outcomes.len()
    );
    if outcomes.len() == 1 {
        println!("{plan}");
    }
}

#[test]
fn with_several_shapes_revocation_comes_to_rest() {
    check_rest_with_several_shapes("several shapes", false, &[1]);
}

#[test]
fn with_several_shapes_quotas_and_gangs_revocation_comes_to_rest() {
    check_rest_with_several_shapes("several shapes, quotas and gangs", true, &[1, 1, 1, 2, 4]);
}

#[test]
fn with_one_shape_the_fair_shares_that_the_master_shows_are_those_of_the_definition() {
    for_each_seed(|seed| {
        let plan = with_one_shape(seed, seed % 2 == 1, &[1]);
        let (mut case, fair) = (Case::planned(&plan, seed), fair_tasks(&plan));
        case.play(&plan.jobs, work);
        case.rest_from(&plan);
        let shares = case.cluster().fair_share_inputs().compute().own;
        let (shape, capacity) = (plan.jobs[0].shape.0, plan.capacity().0);
        let [cpus, mem] = [0, 1].map(|kind| shape[kind] as f64 / capacity[kind] as f64);
        let tasks = |job: &Job| shares[&job.role.parse().unwrap()] / cpus.max(mem);
        let shown: Vec<_> = plan.jobs.iter().map(tasks).collect();
        assert!(
            shown.iter().zip(&fair).all(|(shown, fair)| (shown - fair).abs() < 0.001),
            "seed {seed}: here a job \"has\" the fair share that is shown\n{}",
            plan.describe(&shown, &fair)
        );
    });
}
