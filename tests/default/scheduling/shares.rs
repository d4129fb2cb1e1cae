//! On real daemons, roles get the fair shares that are worked out without offerd's help.
//!
//! `OFFERD_TEST_SEED=N` replays one of the random trees.

use std::time::Duration;

use fastrand::Rng;

use super::reference::{Amounts, Job, Plan, Recipe};
use super::stage::{REVOKE_AFTER, Stage};

const CPU: Amounts = Amounts([1, 0]);
const AGENT: Amounts = Amounts([12, 0]);

fn plan(agents: usize, weights: &[(&str, f64)], jobs: Vec<Job>) -> Plan {
    let mut plan = Plan { agents: vec![AGENT; agents], jobs, ..Plan::default() };
    for &(role, weight) in weights {
        plan.roles.entry(role.into()).or_default().weight = weight;
    }
    plan
}

/// Lets the first job fill the cluster.
fn fill_with_the_first_job(stage: &mut Stage, plan: &Plan) {
    stage.set_up(plan);
    stage.play(&plan.jobs[..1]);
    stage.until_fair(&Plan { jobs: plan.jobs[..1].to_vec(), ..plan.clone() });
}

#[test]
fn room_that_is_made_for_one_newcomer_does_not_go_to_another() {
    let job = |role| Job { stop_time: Duration::from_secs(1), ..Job::new(role, CPU) };
    let plan = plan(2, &[("a", 2.0), ("c", 3.0)], ["b", "c", "a"].map(job).into());
    let mut stage = Stage::new(2, AGENT);
    fill_with_the_first_job(&mut stage, &plan);
    // However slow the machine is, nothing is revoked for c before a has arrived too.
    stage.cluster.ok("config set revoke-after 1h");
    stage.play(&plan.jobs[1..]);
    stage.cluster.ok(&format!("config set revoke-after {REVOKE_AFTER}"));
    assert_eq!(stage.until_fair(&plan), [4.0, 12.0, 8.0]);
    assert_eq!(stage.cluster.revocations(), 20);
}

#[test]
fn a_parent_gets_its_half_although_each_child_is_owed_less_than_a_task() {
    let children = (0..12).map(|number| Job::new(&format!("eng/t{number}"), Amounts([3, 0])));
    let plan = plan(3, &[], [Job::new("ops", CPU)].into_iter().chain(children).collect());
    let mut stage = Stage::new(3, AGENT);
    fill_with_the_first_job(&mut stage, &plan);
    stage.play(&plan.jobs[1..]);
    let has = stage.until_fair(&plan);
    assert_eq!((has[0], has[1..].iter().sum::<f64>() * 3.0), (18.0, 18.0));
}

#[test]
fn nested_roles_that_submit_within_a_moment_get_their_shares_in_any_order() {
    let shares = [("lab/a", 12.0), ("lab/b", 4.0), ("web", 8.0)];
    let mut stage = Stage::new(2, AGENT);
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let delay = Duration::from_millis(20);
        let jobs = order.map(|index| Job { delay, ..Job::new(shares[index].0, CPU) });
        let plan = plan(2, &[("lab", 2.0), ("lab/a", 3.0)], jobs.into());
        stage.set_up(&plan);
        stage.play(&plan.jobs);
        assert_eq!(stage.until_fair(&plan), order.map(|index| shares[index].1));
    }
}

#[test]
fn in_random_trees_with_one_shape_no_role_or_parent_ends_a_task_short() {
    const AGENTS: [Amounts; 3] = [Amounts([5, 16]); 3];
    let replayed = std::env::var("OFFERD_TEST_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let mut stage = Stage::new(AGENTS.len(), AGENTS[0]);
    for seed in replayed.map_or(0..30, |seed| seed..seed + 1) {
        let random = &mut Rng::with_seed(seed);
        let shape = Amounts([if seed % 5 == 4 { 2 } else { 1 }, random.u64(..=2)]);
        let recipe = Recipe {
            most_jobs: 12,
            shapes: &[shape],
            gangs: if seed % 5 == 2 { &[2] } else { &[1] },
            bounded_demand: true,
            quotas: seed % 2 == 1,
            stop_times: &[0, 0, 200].map(Duration::from_millis),
            delays: &[0, 0, 2, 20, 150].map(Duration::from_millis),
        };
        let plan = recipe.plan(AGENTS.into(), random);
        println!("seed {seed}");
        stage.set_up(&plan);
        stage.play(&plan.jobs);
        let tasks: f64 = stage.until_fair(&plan).iter().sum();
        assert!(tasks > 0.0, "seed {seed} runs nothing, so it shows nothing");
    }
}
