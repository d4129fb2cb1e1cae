//! Roles that arrive together, or in numbers, get their fair shares as soon as the victims have stopped.

use std::time::Duration;

use offerd_model::{Classes, SettingKey};
use offerd_sim::{Baseline, Work, parse_scenario};

use crate::harness::{Case, DAY, endless, permutations, secs};
use crate::plans::{ALLOWANCE, REVOKE_AFTER};

fn stopping_in(stop_time: Duration, shape: &str) -> Work {
    Work { stop_time, grace: stop_time, ..endless(shape) }
}

#[test]
fn room_that_is_made_for_one_newcomer_does_not_go_to_another() {
    // The agents and their cpus, the weights of a, b and c, the stop time, and the fair shares.
    for (agents, cpus, weights, stop_time, shares) in [
        (2, 12, ["2", "1", "3"], 10.0, [8, 4, 12]),
        (4, 10, ["1", "2", "5"], 30.0, [5, 10, 25]),
        (1, 18, ["4", "1", "4"], 2.0, [8, 2, 8]),
    ] {
        for newcomers in [["c", "a"], ["a", "c"]] {
            for gap in [0.0, 0.001, 0.3] {
                let mut case = Case::with_agents(agents, &format!("cpus={cpus}"));
                for (role, weight) in ["a", "b", "c"].into_iter().zip(weights) {
                    case.weigh(role, weight);
                }
                let work = stopping_in(secs(stop_time), "cpus=1");
                case.arrive("b", work.clone());
                for (role, delay) in newcomers.into_iter().zip([1.0, gap]) {
                    case.run_for(secs(delay));
                    case.arrive(role, work.clone());
                }
                let outcome = |case: &Case| (case.running(["a", "b", "c"]), case.revocations());
                let right = (shares, shares[0] + shares[2]);
                case.run_for(REVOKE_AFTER + secs(stop_time) + ALLOWANCE);
                assert_eq!(outcome(&case), right, "{newcomers:?}, {gap} s apart");
                case.rest();
                assert_eq!(outcome(&case), right, "{newcomers:?}, {gap} s apart, at rest");
            }
        }
    }
}

#[test]
fn a_parent_gets_its_half_although_each_child_is_owed_less_than_a_task() {
    // The agents and their cpus, the number of children, and the cpus of a task of `ops` and a child.
    for (agents, cpus, children, theirs, size) in
        [(3, 12, 12, 1, 3), (3, 12, 12, 3, 3), (2, 16, 30, 1, 4), (5, 8, 11, 2, 2)]
    {
        for gap in [0.0, 0.02, 10.0] {
            let mut case = Case::with_agents(agents, &format!("cpus={cpus}"));
            case.arrive("ops", endless(&format!("cpus={theirs}")));
            case.rest();
            let children: Vec<_> = (0..children).map(|number| format!("eng/t{number}")).collect();
            for child in &children {
                case.run_for(secs(gap));
                case.arrive(child, endless(&format!("cpus={size}")));
            }
            let outcome = |case: &Case| {
                let tasks = || children.iter().map(|child| case.of(child).running);
                (case.of("ops").running * theirs, tasks().sum::<u64>() * size, tasks().max())
            };
            let half = agents as u64 * cpus / 2;
            let context = format!("{} children, {gap} s apart", children.len());
            case.run_for(REVOKE_AFTER + ALLOWANCE);
            assert_eq!(outcome(&case), (half, half, Some(1)), "{context}");
            case.rest();
            assert_eq!(outcome(&case), (half, half, Some(1)), "{context}, at rest");
        }
    }
}

#[test]
fn nested_roles_that_submit_within_a_moment_get_their_shares_in_any_order() {
    const ROLES: [&str; 3] = ["lab/a", "lab/b", "web"];
    // The agents and their cpus, the weights of `lab` and `lab/a`, and the fair shares.
    for (agents, cpus, lab, a, shares) in [
        (2, 12, "2", "3", [12, 4, 8]),
        (1, 24, "2", "3", [12, 4, 8]),
        (5, 8, "3", "4", [24, 6, 10]),
    ] {
        for order in permutations(ROLES.len()) {
            for (gap, stop_time) in [(0.0, 0.0), (0.001, 0.0), (0.05, 0.0), (0.05, 10.0)] {
                let mut case = Case::with_agents(agents, &format!("cpus={cpus}"));
                case.weigh("lab", lab);
                case.weigh("lab/a", a);
                for &index in &order {
                    case.run_for(secs(gap));
                    case.arrive(ROLES[index], stopping_in(secs(stop_time), "cpus=1"));
                }
                let context = format!("order {order:?}, {gap} s apart, stops in {stop_time} s");
                case.run_for(REVOKE_AFTER + secs(stop_time) + ALLOWANCE);
                assert_eq!(case.running(ROLES), shares, "{context}");
                case.rest();
                assert_eq!(case.running(ROLES), shares, "{context}, at rest");
            }
        }
    }
}

/// The agent, the shape of a task, the gpus guaranteed to `serving`, and its fair share.
const GUARANTEES: [(&str, &str, u64, f64); 3] = [
    ("gpus=8", "gpus=1", 4, 0.5),
    ("cpus=32,mem=64GiB,gpus=8", "cpus=1,mem=1GiB,gpus=1", 4, 0.5),
    ("cpus=32,mem=64GiB,gpus=8", "cpus=1,gpus=2", 2, 0.25),
];

#[test]
fn a_role_that_waits_for_its_guarantee_has_that_as_its_fair_share() {
    for (capacity, shape, gpus, fair) in GUARANTEES {
        let mut case = Case::with_agents(1, capacity);
        case.guarantee("serving", &format!("gpus={gpus}"));
        case.arrive("ml", stopping_in(secs(10.0), shape));
        case.rest();
        case.arrive("serving", Work { classes: Classes::GUARANTEED, ..endless(shape) });
        // It is looked at while its claim waits, while the victims stop, and once it has its tasks.
        for (wait, has_tasks) in [(1.0, false), (6.0, false), (20.0, true)] {
            case.run_for(secs(wait));
            assert_eq!(case.of("serving").running > 0, has_tasks);
            let computed = case.cluster().fair_share_inputs().compute();
            for (role, right) in [("serving", fair), ("ml", 1.0 - fair)] {
                let name = role.parse().unwrap();
                let explained = case.explain(role).roles[0].fair_share;
                let shown = [explained, computed.own[&name], computed.with_children[&name]];
                assert!(
                    shown.iter().all(|shown| (shown - right).abs() < 1e-6),
                    "{role} has {shown:?} and not {right}, at {:?} on {capacity}",
                    case.elapsed()
                );
            }
        }
    }
}

#[test]
fn the_fairness_error_counts_a_guarantee_that_is_waited_for() {
    for (capacity, shape, gpus, fair) in GUARANTEES {
        // `serving` waits for all but the first second, since nothing is revoked within the run.
        let scenario = format!(
            r#"duration = "1000s"
[settings]
revoke-after = "1h"
[roles.serving]
guarantee = "gpus={gpus}"
[[agents]]
resources = "{capacity}"
[[frameworks]]
role = "ml"
shape = "{shape}"
[[frameworks]]
role = "serving"
shape = "{shape}"
class = "guaranteed"
arrives = "1s"
"#
        );
        let run = parse_scenario(&scenario, None).unwrap().run(Baseline::None, drop).unwrap();
        let [ml, serving] = [0, 1].map(|role| run.roles[role].shares.fair_share);
        let (shown, right) = ([run.fairness_error.unwrap(), serving, ml], [fair, fair, 1.0 - fair]);
        assert!(
            shown.iter().zip(right).all(|(shown, right)| (shown - right).abs() < 0.005),
            "{shown:?} and not {right:?}, on {capacity}"
        );
    }
}

#[test]
fn a_role_that_had_the_cluster_alone_last_week_yields_at_first_and_then_draws_level() {
    let mut case = Case::with_agents(4, "cpus=25");
    case.set(SettingKey::FairHalfLife, "1d").unwrap();
    case.arrive("a", endless("cpus=1"));
    case.run_for(DAY * 7);
    case.arrive("b", endless("cpus=1"));
    case.run_for(secs(10.0));
    let mut seen = vec![case.running(["a", "b"])];
    for _ in 0..7 {
        case.run_for(DAY);
        seen.push(case.running(["a", "b"]));
    }
    assert_eq!((seen[0], seen[7]), ([26, 74], [50, 50]));
    assert!(seen.is_sorted_by_key(|[a, _]| a) && seen[1][0] < 45, "{seen:?}");
    assert_eq!(
        case.revocations(),
        74 + 24,
        "b takes 74 tasks and gives 24 back, with none to and fro"
    );
    assert_eq!(case.explain("a").roles[0].past_use.map(|used| (used * 100.0).round()), Some(50.0));
    case.run_for(DAY * 30);
    case.rest();
}

#[test]
fn a_weight_within_a_team_takes_nothing_from_a_role_outside_that_has_just_its_share() {
    for weight in ["1.5", "1.7", "2", "5"] {
        let mut case = Case::with_agents(3, "cpus=8");
        case.weigh("eng/b", "2");
        for (role, shape) in [("ops", "cpus=1"), ("eng/a", "cpus=1"), ("eng/b", "cpus=2")] {
            case.arrive(role, endless(shape));
            case.run_for(secs(0.1));
        }
        case.rest();
        assert_eq!(case.running(["ops", "eng/a", "eng/b"]), [12, 4, 4]);
        let lost = case.of("ops").lost_cpu_seconds;
        case.weigh("eng/a", weight);
        case.rest();
        assert_eq!(
            (case.running(["ops"]), case.of("ops").lost_cpu_seconds),
            ([12], lost),
            "{weight}"
        );
    }
}

#[test]
fn a_role_that_is_nearly_served_revokes_no_long_task_of_one_that_has_just_its_share() {
    let scenario = include_str!("../../../../examples/scenarios/mixed.toml");
    let scenario = scenario.replace(r#"duration = "4h""#, "duration = \"80m\"\nseed = 3");
    let run = parse_scenario(&scenario, None).unwrap().run(Baseline::None, drop).unwrap();
    let analytics = run.roles.iter().find(|role| role.name.as_str() == "analytics").unwrap();
    assert_eq!(analytics.tasks.revocations, 0);
    assert!(run.fairness_error.unwrap() < 0.01, "{:?}", run.fairness_error);
}
