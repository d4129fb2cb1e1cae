//! The reference calculation of fair shares gives the answers that are known from elsewhere.

use crate::reference::{Amounts, Job, Plan, Shortfall, fair_tasks};

const CPU: [u64; 2] = [1, 0];
const MEM: [u64; 2] = [0, 1];

fn plan(agents: &[[u64; 2]], jobs: &[(&str, [u64; 2])]) -> Plan {
    Plan {
        agents: agents.iter().copied().map(Amounts).collect(),
        jobs: jobs.iter().map(|&(role, shape)| Job::new(role, Amounts(shape))).collect(),
        ..Plan::default()
    }
}

#[track_caller]
fn check(plan: &Plan, right: &[f64], precision: f64) {
    let fair = fair_tasks(plan);
    let is_near = fair.iter().zip(right).all(|(fair, right)| (fair - right).abs() < precision);
    assert!(is_near && fair.len() == right.len(), "{fair:?} is not {right:?}");
}

#[test]
fn it_gives_the_allocations_of_the_drf_and_h_drf_papers() {
    check(&plan(&[[9, 18]], &[("a", [1, 4]), ("b", [3, 1])]), &[3.0, 2.0], 0.05);
    let jobs = [("n1", MEM), ("n2/a", CPU), ("n2/b", MEM)];
    check(&plan(&[[10, 10]], &jobs), &[5.0, 10.0, 5.0], 0.05);
    let jobs = [("n1", CPU), ("n2", CPU), ("n3/a", CPU), ("n3/b", MEM), ("n4", MEM)];
    check(&plan(&[[12, 12]], &jobs), &[4.0, 4.0, 4.0, 6.0, 6.0], 0.05);
}

#[test]
fn it_follows_weights_demand_limits_and_promises_down_the_tree() {
    let mut plan = plan(&[[24, 0]], &[("ops", CPU), ("eng", CPU), ("eng/a", CPU), ("eng/b", CPU)]);
    plan.roles.entry("eng/b".into()).or_default().weight = 5.0;
    check(&plan, &[12.0, 12.0 / 7.0, 12.0 / 7.0, 60.0 / 7.0], 1e-5);
    plan.jobs[3].tasks = Some(2);
    check(&plan, &[12.0, 5.0, 5.0, 2.0], 1e-5);
    plan.roles.entry("eng/a".into()).or_default().guarantee = Some(Amounts([9, 0]));
    check(&plan, &[12.0, 1.0, 9.0, 2.0], 1e-5);
    plan.roles.entry("eng/a".into()).or_default().reservation = Some((0, Amounts([5, 0])));
    check(&plan, &[10.0, 0.0, 14.0, 0.0], 1e-5);
    plan.jobs[2].guaranteed_only = true;
    plan.roles.entry("ops".into()).or_default().limit = Some(3);
    check(&plan, &[3.0, 5.0, 14.0, 2.0], 1e-5);
}

#[test]
fn it_gives_a_shape_no_more_than_its_agents_could_hold() {
    let mut plan = plan(&[[12, 0]; 3], &[("a", [5, 0]), ("b", [5, 0])]);
    check(&plan, &[3.0, 3.0], 1e-5);
    plan.jobs[0].agents = Some(vec![1]);
    check(&plan, &[2.0, 4.0], 1e-5);
}

#[test]
fn a_parent_can_be_a_task_short_although_none_of_its_children_is() {
    let plan = plan(&[[6, 0]], &[("ops", CPU), ("eng/a", CPU), ("eng/b", CPU)]);
    let worst = |has: [f64; 3]| Shortfall::worst(&plan, &has, &fair_tasks(&plan));
    assert!(worst([3.0, 1.0, 2.0]).is_under_a_task());
    assert!(!worst([4.0, 1.0, 1.0]).is_under_a_task());
    assert_eq!(worst([4.0, 1.0, 1.0]).to_string(), "parent eng is 1.000 tasks short");
}
