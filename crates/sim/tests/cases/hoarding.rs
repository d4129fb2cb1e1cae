//! No order of submission, constraint or use of a reservation lets a role keep more than its share
//! from another that waits.
//!
//! The seeds are chosen as in `properties.rs`.

use std::time::Duration;

use fastrand::Rng;
use offerd_model::Classes;
use offerd_sim::{Answer, Work, World};

use crate::harness::{Case, PROMPTLY, endless, in_rack, placed, secs};
use crate::plans::{agents, recipe, shape, work};
use crate::properties::for_seeds;
use crate::reference::{Job, Plan, Recipe, Shortfall, fair_tasks};
use crate::storm::pick;

const SEEDS: u64 = 60;

#[track_caller]
fn check_under_a_task_short(plan: &Plan, has: &[f64], context: &str) {
    let fair = fair_tasks(plan);
    let worst = Shortfall::worst(plan, has, &fair);
    assert!(worst.is_under_a_task(), "{context}: {worst}\n{}", plan.describe(has, &fair));
}

/// Two to six roles with no children, which all want everything and have one shape.
fn flat(random: &mut Rng) -> Plan {
    let (mut plan, shape) = (Plan { agents: agents(random), ..Plan::default() }, shape(random));
    for number in 0..random.usize(2..=6) {
        let role = format!("r{number}");
        let delay = secs(pick(random, &[0.0, 0.01, 2.0, 60.0]));
        let stop_time = secs(pick(random, &[0.0, 10.0]));
        plan.jobs.push(Job { delay, stop_time, ..Job::new(&role, shape) });
        plan.roles.entry(role).or_default().weight = pick(random, &[1.0, 1.0, 2.0, 3.0]);
    }
    plan
}

#[test]
fn the_order_of_submission_changes_what_a_role_gets_by_at_most_a_task() {
    for_seeds(SEEDS, |seed| {
        let random = &mut Rng::with_seed(seed);
        let shapes = [shape(random)];
        let recipe = Recipe { quotas: seed % 2 == 1, ..recipe(&shapes, random) };
        let mut plan = recipe.plan(agents(random), random);
        for order in 0..4 {
            let mut case = Case::planned(&plan, seed);
            case.play(&plan.jobs, work);
            case.rest_from(&plan);
            let (has, fair) = (case.held(&plan), fair_tasks(&plan));
            let context = format!("seed {seed}, order {order}");
            check_under_a_task_short(&plan, &has, &context);
            // Every order ends at the fair share rounded down or up, so any two are within a task.
            for ((job, own), owed) in plan.jobs.iter().zip(&has).zip(&fair) {
                let role = &job.role;
                assert!(
                    own - owed < 1.0,
                    "{context}: {role} keeps a task too many\n{}",
                    plan.describe(&has, &fair)
                );
            }
            random.shuffle(&mut plan.jobs);
        }
    });
}

/// Plays a plan in which one job may use only some of the agents.
///
/// That job may end one task short. Its last task could need a role at its share to give way and then
/// take from a third, and the first of those steps would only swap who goes without.
fn check_confined(plan: &Plan, seed: u64) {
    let mut case = Case::planned(plan, seed);
    case.play(&plan.jobs, work);
    case.rest_from(plan);
    let (has, fair) = (case.held(plan), fair_tasks(plan));
    let description = format!("seed {seed}\n{}", plan.describe(&has, &fair));
    for (index, job) in plan.jobs.iter().enumerate() {
        let short = fair[index] - has[index];
        if short < 0.999 {
            continue;
        }
        assert!(job.agents.is_some() && short < 1.999, "{} is short: {description}", job.role);
        for (index, other) in plan.jobs.iter().enumerate() {
            let layout = case.layout(&other.role);
            let is_in_the_way = (0..layout.len()).any(|at| layout[at] > 0 && job.may_use(at));
            assert!(
                !is_in_the_way || has[index] < fair[index] + 0.001,
                "{} keeps more than its share from {}: {description}",
                other.role,
                job.role
            );
        }
    }
}

fn some_agents(plan: &Plan, random: &mut Rng) -> Vec<usize> {
    let mut agents: Vec<_> = (0..plan.agents.len()).collect();
    random.shuffle(&mut agents);
    agents.truncate(random.usize(1..plan.agents.len()));
    agents
}

#[test]
fn a_role_that_confines_itself_to_some_agents_keeps_only_its_share() {
    for_seeds(SEEDS, |seed| {
        let random = &mut Rng::with_seed(seed);
        let mut plan = flat(random);
        plan.jobs[0].agents = Some(some_agents(&plan, random));
        check_confined(&plan, seed);
    });
}

#[test]
fn roles_that_hold_the_only_agents_another_may_use_give_way() {
    for_seeds(SEEDS, |seed| {
        let random = &mut Rng::with_seed(seed);
        let mut plan = flat(random);
        let agents = some_agents(&plan, random);
        let last = plan.jobs.last_mut().unwrap();
        (last.agents, last.delay) = (Some(agents), secs(120.0));
        check_confined(&plan, seed);
    });
}

#[test]
fn a_role_that_fills_up_and_then_draws_on_its_reservation_gives_back_as_much() {
    for_seeds(SEEDS, |seed| {
        let random = &mut Rng::with_seed(seed);
        let mut plan = flat(random);
        let (index, agent) = (random.usize(..plan.jobs.len()), random.usize(..plan.agents.len()));
        let owner = plan.jobs[index].clone();
        let reserved = owner.shape.times(random.u64(1..=owner.shape.fits_in(plan.agents[agent])));
        plan.roles.get_mut(&owner.role).unwrap().reservation = Some((agent, reserved));

        let mut case = Case::planned(&plan, seed);
        case.play(&plan.jobs, |job| Work { classes: Classes::REVOCABLE, ..work(job) });
        case.rest_from(&plan);
        case.arrive(&owner.role, Work { classes: Classes::GUARANTEED, ..work(&owner) });
        case.rest_from(&plan);
        assert_eq!(case.guaranteed(&owner.role).len() as u64, owner.shape.fits_in(reserved));
        check_under_a_task_short(&plan, &case.held(&plan), &format!("seed {seed}"));
    });
}

/// `vast` wants everything, but `phrases` or its `answer` keep it from most of that. `early` has the
/// cluster first. Checks that `early` and `late` split by their weights all that `vast` does not use.
///
/// There is a rack for each agent, and one more agent, in the rack `drained`, is draining.
fn check_the_rest_is_shared(phrases: &str, answer: Answer) {
    const SPAN: Duration = Duration::from_secs(1200);
    for_seeds(SEEDS / 4, |seed| {
        let random = &mut Rng::with_seed(seed);
        let (agents, cpus) = (random.u64(3..=6), random.u64(8..=16));
        let mut case = Case(World::new(seed));
        for rack in (0..agents).map(|rack| rack.to_string()).chain(["drained".into()]) {
            case.add_agent(in_rack(&rack, &format!("cpus={cpus}"))).unwrap();
        }
        case.operate(|cluster, now| {
            let drain = cluster
                .plan_drain(&[format!("agent-{agents}").parse().unwrap()], Default::default());
            cluster.apply(drain.unwrap(), now);
        });
        let weights = [[1, 2, 3], [1, 2, 3], [1, 4, 50]].map(|weights| pick(random, &weights));
        for (role, weight) in ["early", "late", "vast"].into_iter().zip(weights) {
            case.weigh(role, &weight.to_string());
        }
        let mut arrivals = [
            ("early", PROMPTLY, endless("cpus=1")),
            ("vast", answer, placed(endless("cpus=1"), phrases)),
            ("late", PROMPTLY, endless("cpus=1")),
        ];
        random.shuffle(&mut arrivals[1..]);
        for (role, answer, work) in arrivals {
            case.arrive_answering(role, answer, work);
            case.run_for(secs(pick(random, &[0.01, 1.0, 60.0])));
        }

        // A framework that declines is offered room again and again, so this takes an average.
        case.run_for(SPAN);
        let used = |case: &Case| ["early", "late", "vast"].map(|role| case.of(role).cpu_seconds);
        let before = used(&case);
        case.run_for(SPAN);
        let has = [0, 1, 2].map(|role| (used(&case)[role] - before[role]) / SPAN.as_secs_f64());
        let rest = (agents * cpus) as f64 - has[2];
        for role in 0..2 {
            let fair = rest * f64::from(weights[role]) / f64::from(weights[0] + weights[1]);
            assert!(
                fair - has[role] < 0.999,
                "seed {seed}: on {agents} agents of {cpus} cpus, early, late and vast have \
                 {has:.2?} at weights {weights:?}, and one of them is owed {fair:.2}"
            );
        }
    });
}

#[test]
fn a_vast_demand_for_an_attribute_that_few_or_no_agents_have_shields_nobody() {
    check_the_rest_is_shared("rack=none", PROMPTLY);
    check_the_rest_is_shared("rack=0", PROMPTLY);
}

#[test]
fn a_vast_demand_with_a_maximum_for_each_agent_shields_nobody() {
    check_the_rest_is_shared("max 1 per agent", PROMPTLY);
    check_the_rest_is_shared("max 2 per rack", PROMPTLY);
}

#[test]
fn a_vast_demand_that_must_stay_in_one_rack_shields_nobody() {
    check_the_rest_is_shared("same rack", PROMPTLY);
}

#[test]
fn a_vast_demand_to_be_near_a_label_that_nobody_has_shields_nobody() {
    check_the_rest_is_shared("near nobody", PROMPTLY);
}

#[test]
fn a_vast_demand_for_a_draining_agent_shields_nobody() {
    check_the_rest_is_shared("rack=drained", PROMPTLY);
}

#[test]
fn a_vast_demand_whose_framework_declines_every_offer_shields_nobody() {
    check_the_rest_is_shared("", Answer::Decline(secs(0.001)));
}
