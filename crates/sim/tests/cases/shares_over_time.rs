//! Where tasks keep ending and only cpus are scarce, each role gets its fair part of all use, even if
//! that is less than one task.
//!
//! The seeds are chosen as in `properties.rs`. Run with `--nocapture` to see the figures.

use std::sync::Mutex;
use std::time::Duration;

use fastrand::Rng;
use offerd_sim::{Work, World};

use crate::harness::{Case, secs};
use crate::plans::{recipe, work};
use crate::properties::for_seeds;
use crate::reference::{Amounts, Job, Plan, Recipe, fair_tasks};
use crate::storm::pick;

/// A run lasts until the role with the least is owed this many tasks, so that one task more or less
/// is well within the error that is allowed.
const TASKS_OF_THE_LEAST: f64 = 100.0;
/// A random plan is drawn again if its run would have more tasks than this.
const MOST_TASKS: f64 = 30_000.0;
/// It is also drawn again if its run would be longer than this.
const LONGEST_RUN: Duration = Duration::from_secs(2 * 24 * 3600);

/// What the jobs of a plan used in a long run.
struct Use {
    /// The greatest difference between a job's part of all use and its fair part, as a fraction of that.
    error: f64,
    /// The same, of only the jobs that got less than their parts.
    short: f64,
    /// The fraction of all use that was in tasks that were revoked.
    lost: f64,
    /// The fraction of the cluster's cpus that was used.
    busy: f64,
    /// The mean number of tasks of each job.
    tasks: Vec<f64>,
    description: String,
}

/// The length of a run, as a multiple of the length of a task.
fn rounds(plan: &Plan, fair: &[f64]) -> f64 {
    let gangs = plan.jobs.iter().zip(fair).map(|(job, tasks)| tasks / job.gang as f64);
    TASKS_OF_THE_LEAST / gangs.filter(|&gangs| gangs > 1e-4).fold(1.0, f64::min)
}

/// Runs a plan with tasks that last about `length`, and measures it once the first arrivals are past.
fn measure(plan: &Plan, seed: u64, length: Duration) -> Use {
    let (mut case, fair) = (Case::planned_on(World::new(seed), plan), fair_tasks(plan));
    case.play(&plan.jobs, |job| Work { duration: Some(length), jitter: 0.5, ..work(job) });
    let span = length.mul_f64(rounds(plan, &fair));
    // The first to arrive has had the whole cluster, and repaying that takes a while.
    case.run_for(span / 5 + secs(900.0));
    let before: Vec<_> = plan.jobs.iter().map(|job| case.of(&job.role)).collect();
    case.run_for(span);

    let (mut has, mut lost) = (Vec::new(), 0.0);
    for (job, before) in plan.jobs.iter().zip(before) {
        let (now, cpus) = (case.of(&job.role), job.shape.0[0] as f64);
        has.push((now.cpu_seconds - before.cpu_seconds) / span.as_secs_f64() / cpus);
        lost += (now.lost_cpu_seconds - before.lost_cpu_seconds) / span.as_secs_f64();
    }
    let cpus = |tasks: &[f64]| -> f64 {
        plan.jobs.iter().zip(tasks).map(|(job, tasks)| tasks * job.shape.0[0] as f64).sum()
    };
    let (used, owed) = (cpus(&has), cpus(&fair));
    assert!(used > 0.0, "seed {seed}: nothing ran");
    // A job that is owed nothing has no part to be compared with. What it uses is missing from others.
    let errors = has.iter().zip(&fair).filter(|&(_, &fair)| fair > 1e-4);
    let errors = errors.map(|(has, fair)| 1.0 - has / used / (fair / owed));
    let (error, short) =
        (errors.clone().map(f64::abs).fold(0.0, f64::max), errors.fold(0.0, f64::max));
    let (lost, busy) = (lost / used, used / plan.capacity().0[0] as f64);
    let description = format!(
        "seed {seed}, tasks of {length:?}: error {error:.3}, short {short:.3}, lost {lost:.4}, busy {busy:.3}\n{}",
        plan.describe(&has, &fair)
    );
    Use { error, short, lost, busy, tasks: has, description }
}

#[test]
fn a_heavy_role_and_many_light_ones_get_their_parts_with_next_to_no_work_lost() {
    // The agents and their cpus, the number of light roles, and the cpus of a heavy and a light task.
    let cases = [
        (3, 12, 12, 1, 3),
        (3, 12, 12, 3, 3),
        (1, 36, 12, 1, 3),
        (4, 8, 20, 2, 2),
        (2, 16, 7, 1, 4),
    ];
    let mut failures = Vec::new();
    for (agents, cpus, light_roles, heavy, light) in cases {
        let mut plan = Plan { agents: vec![Amounts([cpus, 0]); agents], ..Plan::default() };
        plan.roles.entry("ops".into()).or_default().weight = f64::from(light_roles);
        plan.jobs.push(Job::new("ops", Amounts([heavy, 0])));
        for number in 0..light_roles {
            plan.jobs.push(Job::new(&format!("t{number}"), Amounts([light, 0])));
        }
        for length in [5.0, 1200.0] {
            let Use { error, lost, busy, description, .. } = measure(&plan, 1, secs(length));
            println!("{}", description.lines().next().unwrap());
            if error > 0.05 || lost > 0.01 || busy < 0.9 {
                failures.push(description);
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Agents with these cpus, and for each job its role and the cpus of its tasks.
fn plan_of(agents: &[u64], weights: &[(&str, f64)], jobs: &[(&str, u64)]) -> Plan {
    let agents = agents.iter().map(|&cpus| Amounts([cpus, 0])).collect();
    let jobs = jobs.iter().map(|&(role, cpus)| Job::new(role, Amounts([cpus, 0]))).collect();
    let mut plan = Plan { agents, jobs, ..Plan::default() };
    for &(role, weight) in weights {
        plan.roles.entry(role.into()).or_default().weight = weight;
    }
    plan
}

/// The team has five tasks and sometimes six. Its light child is owed 0.41, and would have over 0.7 if it got every sixth.
fn team_with_a_light_child() -> Plan {
    let jobs = [("ops", 1), ("team/heavy", 1), ("team/light", 1)];
    plan_of(&[16], &[("ops", 2.0), ("team/heavy", 12.0)], &jobs)
}

#[test]
fn room_that_a_team_has_only_now_and_then_does_not_always_go_to_its_lightest_child() {
    let Use { error, lost, description, .. } = measure(&team_with_a_light_child(), 1, secs(60.0));
    assert!(error <= 0.05 && lost == 0.0, "{description}");
}

#[test]
fn a_light_child_gives_way_before_its_heavy_sibling_is_deep_in_debt() {
    let (plan, span) = (team_with_a_light_child(), secs(60.0));
    let mut case = Case::planned_on(World::new(1), &plan);
    case.play(&plan.jobs, |job| Work { duration: Some(secs(0.5)), jitter: 0.5, ..work(job) });
    case.run_for(span);
    let has = case.of("team/light").cpu_seconds / span.as_secs_f64();
    let fair = fair_tasks(&plan)[2];
    assert!((has / fair - 1.0).abs() < 0.2, "it has {has:.2} tasks on average, of {fair:.2}");
}

fn check_no_role_is_short(plan: &Plan) {
    let Use { short, description, .. } = measure(plan, 1, secs(5.0));
    assert!(short <= 0.05, "{description}");
}

#[test]
fn siblings_whose_tasks_need_gathered_room_get_it_by_their_weights() {
    let weights = [("ops", 10.0), ("web", 4.0), ("team/heavy", 2.0)];
    let jobs = [("team/light", 4), ("team/heavy", 4), ("ops", 1), ("web", 3)];
    let Use { tasks, description, .. } =
        measure(&plan_of(&[12, 24], &weights, &jobs), 1, secs(5.0));
    assert!((tasks[1] / tasks[0] - 2.0).abs() < 0.1, "{description}");
}

#[test]
fn small_tasks_do_not_use_up_what_their_team_is_owed_for_large_ones() {
    let weights = [("ops", 7.0), ("team/large", 4.0)];
    let jobs = [("team/small", 1), ("team/large", 4), ("ops", 1)];
    check_no_role_is_short(&plan_of(&[12, 12], &weights, &jobs));
}

#[test]
fn a_role_that_keeps_falling_behind_has_room_gathered_without_delay() {
    let jobs = [("large", 4), ("small", 1), ("medium", 2), ("other", 4)];
    let plan = plan_of(&[12, 12, 24, 12], &[("medium", 2.0), ("other", 2.0)], &jobs);
    check_no_role_is_short(&plan);
}

/// Replays one random tree with several sizes. Gathering leaves cpus idle in these trees, and some role bears that loss.
fn check_at_most_a_tenth_short(seed: u64) {
    let Use { short, description, .. } = random_run(seed, |_| vec![1, 2, 3, 4], false, 1);
    assert!(short <= 0.1, "{description}");
}

/// An agent has one gathering hold at a time, so a third role could then never gather there.
#[test]
fn two_short_roles_do_not_pass_a_hold_back_and_forth_for_good() {
    check_at_most_a_tenth_short(357);
    check_at_most_a_tenth_short(358);
}

#[test]
fn a_child_that_is_in_credit_gathers_no_room_for_its_parents_debt() {
    check_at_most_a_tenth_short(270);
}

/// Runs a random tree whose tasks have one of `sizes` cpus. All those sizes divide every agent.
fn random_run(seed: u64, sizes: impl Fn(&mut Rng) -> Vec<u64>, quotas: bool, gang: u64) -> Use {
    let random = &mut Rng::with_seed(seed);
    let shapes: Vec<_> = sizes(random).into_iter().map(|cpus| Amounts([cpus, 0])).collect();
    let gangs = [gang];
    let recipe = Recipe { bounded_demand: false, quotas, gangs: &gangs, ..recipe(&shapes, random) };
    loop {
        let count = random.usize(2..=4);
        let agents = (0..count).map(|_| Amounts([pick(random, &[12, 24]), 0])).collect();
        let plan = recipe.plan(agents, random);
        let fair = fair_tasks(&plan);
        let (rounds, length) = (rounds(&plan, &fair), secs(pick(random, &[5.0, 60.0, 1200.0])));
        if rounds * fair.iter().sum::<f64>() <= MOST_TASKS && length.mul_f64(rounds) <= LONGEST_RUN
        {
            return measure(&plan, seed, length);
        }
    }
}

/// Makes a [`random_run`] for each seed, and prints the figures.
fn random_runs(
    what: &str,
    sizes: impl Fn(&mut Rng) -> Vec<u64> + std::panic::RefUnwindSafe,
    quotas: bool,
    gang: u64,
) -> Vec<Use> {
    let runs = Mutex::new(Vec::new());
    for_seeds(10, |seed| {
        let run = random_run(seed, &sizes, quotas, gang);
        runs.lock().unwrap().push(run);
    });
    let runs = runs.into_inner().unwrap();
    let worst = |of: fn(&Use) -> f64| runs.iter().map(of).fold(0.0, f64::max);
    let within = |of: fn(&Use) -> f64| runs.iter().filter(|&run| of(run) <= 0.05).count();
    println!(
        "{what}: of {} runs, {} are within a twentieth, and in {} no role is short by more. The worst error is {:.3}, \
         the worst shortfall {:.3}, and at most {:.4} of the work is lost",
        runs.len(),
        within(|run| run.error),
        within(|run| run.short),
        worst(|run| run.error),
        worst(|run| run.short),
        worst(|run| run.lost),
    );
    runs
}

fn check_parts(what: &str, quotas: bool, gang: u64) {
    let runs = random_runs(what, |random| vec![random.u64(1..=4)], quotas, gang);
    let missed: Vec<_> =
        runs.iter().filter(|run| run.error > 0.05).map(|run| &*run.description).collect();
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn with_one_size_each_role_gets_its_part_of_all_use() {
    check_parts("one size", false, 1);
}

#[test]
fn with_one_size_and_quotas_each_role_gets_its_part_of_all_use() {
    check_parts("one size with quotas", true, 1);
}

#[test]
fn with_gangs_of_one_size_each_role_gets_its_part_of_all_use() {
    check_parts("gangs of one size", false, 3);
}

/// Not every mix of sizes packs onto a few small agents. What large tasks leave over then goes to small ones, as it
/// would otherwise be idle.
#[test]
fn with_several_sizes_nearly_every_role_gets_its_part_of_all_use() {
    let runs = random_runs("several sizes", |_| vec![1, 2, 3, 4], false, 1);
    let missed: Vec<_> =
        runs.iter().filter(|run| run.short > 0.05).map(|run| &*run.description).collect();
    assert!(missed.len() <= runs.len() / 4, "{}", missed.join("\n"));
    if let Some(run) = runs.iter().find(|run| run.short > 0.25) {
        panic!("{}", run.description);
    }
}
