//! What `explain` advises does start a task, and nothing is advised that would not.
//!
//! The seeds are chosen as in `properties.rs`.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use offerd_model::{Classes, SettingKey, parse_duration};
use offerd_sim::Work;

use crate::harness::{Case, endless, placed, resources, secs, some};
use crate::plans::{agents, recipe, shape, work};
use crate::properties::for_seeds;
use crate::reference::Recipe;

impl Case {
    fn advice(&mut self, role: &str) -> Vec<String> {
        let mut demands = self.explain(role).demands.into_iter();
        demands.find(|demand| demand.role.as_str() == role).map(|it| it.advice).unwrap_or_default()
    }

    /// Runs the commands in a line of advice, and returns whether that started a task of the role.
    #[track_caller]
    fn follow(&mut self, line: &str, role: &str) -> bool {
        let (role, before) = (role.parse().unwrap(), self.of(role).running);
        for command in commands(line) {
            match command.split(' ').collect::<Vec<_>>()[..] {
                ["role", "set", role, "--weight", weight] => self.weigh(role, weight),
                ["role", "set", role, "--limit", limit] => self.limit(role, limit),
                ["role", "set", role, "--guarantee", amounts] => self.guarantee(role, amounts),
                ["role", "set", role, "--min-run", time] => {
                    self.change_role(role, |change| change.min_run = parse_duration(time).ok());
                }
                ["config", "set", "fair-resources", kinds] => {
                    self.set(SettingKey::FairResources, kinds).unwrap();
                }
                ["agent", "resume", agent] => self.operate(|cluster, now| {
                    let change = cluster.plan_resume(&[agent.parse().unwrap()]).unwrap();
                    cluster.apply(change, now);
                }),
                _ => panic!("unknown command in: {line}"),
            }
        }
        self.run_until(secs(60.0), |world| world.tally(&role).running > before)
    }
}

fn commands(line: &str) -> impl Iterator<Item = &str> {
    line.split('`').filter_map(|text| text.strip_prefix("offerd "))
}

/// Checks that the advice has just these commands, and that each line starts a task in a new cluster.
#[track_caller]
fn check(set_up: impl Fn() -> Case, role: &str, expected: &[&str]) {
    let advice = set_up().advice(role);
    assert_eq!(advice.iter().flat_map(|line| commands(line)).collect::<Vec<_>>(), expected);
    for line in advice.iter().filter(|line| commands(line).next().is_some()) {
        assert!(set_up().follow(line, role), "{line}");
    }
}

/// `batch` fills eight cpus, and then `role` wants a task.
fn behind_batch(role: &str, work: Work, prepare: impl Fn(&mut Case)) -> impl Fn() -> Case {
    move || {
        let mut case = Case::with_agents(1, "cpus=8");
        prepare(&mut case);
        case.arrive("batch", endless("cpus=1"));
        case.run_for(secs(1.0));
        case.arrive(role, work.clone());
        case.run_for(secs(10.0));
        case
    }
}

#[test]
fn the_weight_is_advised_with_which_the_role_is_owed_the_whole_task() {
    let set_up = behind_batch("lo", some(1, "cpus=4"), |case| case.weigh("lo", "0.1"));
    check(set_up, "lo", &["role set lo --weight 1", "role set lo --guarantee cpus=4"]);
}

#[test]
fn the_weight_of_a_parent_is_advised_where_that_of_its_only_child_would_do_nothing() {
    let set_up = behind_batch("lab/a", some(1, "cpus=4"), |case| case.weigh("lab", "0.1"));
    check(set_up, "lab/a", &["role set lab --weight 1", "role set lab/a --guarantee cpus=4"]);
}

#[test]
fn a_min_run_in_the_way_is_advised_against_on_the_role_that_states_it() {
    let set_up =
        behind_batch("b", Work { classes: Classes::REVOCABLE, ..some(1, "cpus=1") }, |case| {
            case.change_role("batch", |change| change.min_run = Some(Duration::from_hours(1)));
        });
    check(set_up, "b", &["role set batch --min-run 0s"]);
}

#[test]
fn a_limit_is_raised_by_what_the_task_needs_and_keeps_its_other_resources() {
    let set_up = behind_batch("b", endless("cpus=2"), |case| case.limit("b", "cpus=3,gpus=1"));
    check(set_up, "b", &["role set b --limit cpus=4,gpus=1"]);
}

#[test]
fn a_guarantee_that_the_policy_would_refuse_is_not_advised() {
    let only_guaranteed = Work { classes: Classes::GUARANTEED, ..some(1, "cpus=2") };
    let set_up =
        behind_batch("b", only_guaranteed.clone(), |case| case.guarantee("idle", "cpus=7"));
    assert_eq!(set_up().advice("b"), ["Take revocable resources too: leave out `--guaranteed`."]);
    check(behind_batch("b", only_guaranteed, |_| {}), "b", &["role set b --guarantee cpus=2"]);
}

#[test]
fn a_guarantee_that_was_lowered_is_raised_past_the_tasks_that_it_would_promote() {
    let set_up = || {
        let only_guaranteed = Work { classes: Classes::GUARANTEED, ..endless("cpus=1") };
        let mut case = behind_batch("b", only_guaranteed, |case| {
            case.weigh("b", "9");
            case.guarantee("b", "cpus=4");
        })();
        case.guarantee("b", "cpus=2");
        case.run_for(secs(10.0));
        case
    };
    check(set_up, "b", &["role set b --guarantee cpus=5"]);
}

/// `ml` holds all four gpus of agent-0. The other agents have none, and one is draining and one is away.
fn with_all_gpus_held() -> Case {
    let mut case = Case::with_agents(1, "cpus=8,gpus=4");
    case.add_agent(resources("cpus=8")).unwrap();
    let away = case.add_agent(resources("cpus=8")).unwrap();
    case.drain("agent-1", |_| ());
    case.cut_agent(away);
    case.arrive("ml", endless("cpus=1,gpus=1"));
    case.run_for(secs(1.0));
    case
}

#[test]
fn an_agent_that_could_not_run_the_task_is_not_to_be_brought_back() {
    let mut case = with_all_gpus_held();
    let advice = case.advice("ml");
    assert_eq!(advice, ["Wait for tasks to end, or add agents that have cpus=1,gpus=1."]);
}

#[test]
fn an_agent_that_could_run_the_task_is_named() {
    let set_up = || {
        let mut case = with_all_gpus_held();
        case.arrive("big", Work { classes: Classes::REVOCABLE, ..some(1, "cpus=8") });
        case.weigh("ml", "1000");
        case.change_role("ml", |change| change.guarantee = Some(resources("gpus=4")));
        case.run_for(secs(10.0));
        case
    };
    check(set_up, "big", &["agent resume agent-1"]);
    assert!(
        set_up()
            .advice("big")
            .contains(&"Bring back agent agent-2, which is not connected.".into())
    );
}

#[test]
fn a_child_that_waits_behind_its_parent_is_advised_on_its_own_weight() {
    let set_up = || {
        let mut case = with_all_gpus_held();
        case.weigh("ml/infer", "0.01");
        case.arrive("ml/infer", Work { classes: Classes::REVOCABLE, ..some(1, "cpus=1,gpus=2") });
        case.run_for(secs(10.0));
        case
    };
    check(set_up, "ml/infer", &["role set ml/infer --weight 1"]);
}

#[test]
fn a_gang_is_told_of_all_the_agents_that_it_needs_back() {
    let set_up = || {
        let mut case = Case::with_agents(4, "cpus=2");
        ["agent-1", "agent-2", "agent-3"].iter().for_each(|agent| case.drain(agent, |_| ()));
        case.arrive("mpi", placed(some(3, "cpus=2"), "gang 3"));
        case.run_for(secs(10.0));
        case
    };
    check(set_up, "mpi", &["agent resume agent-1", "agent resume agent-2"]);
}

#[test]
fn in_random_trees_every_command_that_is_advised_starts_a_task() {
    let followed = AtomicU64::new(0);
    for_seeds(40, |seed| {
        let random = &mut Rng::with_seed(seed);
        let shapes: Vec<_> = (0..random.usize(1..=3)).map(|_| shape(random)).collect();
        let gangs = if seed % 4 == 3 { &[1, 1, 2][..] } else { &[1] };
        let recipe =
            Recipe { most_jobs: 12, quotas: seed % 2 == 1, gangs, ..recipe(&shapes, random) };
        let plan = recipe.plan(agents(random), random);
        let set_up = || {
            let mut case = Case::planned(&plan, seed);
            case.play(&plan.jobs, work);
            case.rest_from(&plan);
            case
        };
        let mut case = set_up();
        for job in &plan.jobs {
            for line in case.advice(&job.role).iter().filter(|line| commands(line).next().is_some())
            {
                followed.fetch_add(1, Ordering::Relaxed);
                let description = plan.describe(&case.held(&plan), &case.held(&plan));
                assert!(
                    set_up().follow(line, &job.role),
                    "seed {seed}, {}: {line}\n{description}",
                    job.role
                );
            }
        }
    });
    let followed = followed.into_inner();
    println!("{followed} pieces of advice were followed");
    assert!(followed > 0);
}
