//! What holds in any cluster. The world panics on an overbooked agent, on a task that starts or
//! ends twice, and on books that fail their audit, which it runs after every step. The audit also
//! fails if a limit is passed, or if room is free that a waiting demand could use.
//!
//! `OFFERD_TEST_SEEDS=N` tries more seeds, and `OFFERD_TEST_SEED=N` replays one.

use fastrand::Rng;
use offerd_model::SettingKey;
use offerd_sim::Answer;

use crate::harness::{Case, DAY, endless, secs, some};
use crate::storm::{Storm, pick};

pub(crate) fn for_each_seed(check: impl Fn(u64) + std::panic::RefUnwindSafe) {
    for_seeds(200, check);
}

/// As [`for_each_seed`], for a slower check that by default gets only `count` seeds.
pub(crate) fn for_seeds(count: u64, check: impl Fn(u64) + std::panic::RefUnwindSafe) {
    let variable = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let seeds = variable("OFFERD_TEST_SEED")
        .map_or(0..variable("OFFERD_TEST_SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    let failed: Vec<_> =
        seeds.filter(|&seed| std::panic::catch_unwind(|| check(seed)).is_err()).take(10).collect();
    assert!(failed.is_empty(), "replay each of {failed:?} with OFFERD_TEST_SEED");
}

fn for_each_storm(check: impl Fn(Storm) + std::panic::RefUnwindSafe) {
    for_each_seed(|seed| storms(seed).for_each(&check));
}

fn storms(seed: u64) -> impl Iterator<Item = Storm> {
    let kinds = [
        (false, false, false),
        (true, false, false),
        (seed.is_multiple_of(2), true, false),
        (seed.is_multiple_of(2), seed.is_multiple_of(3), true),
    ];
    kinds.into_iter().map(move |(with_placement, with_lending, with_jobs)| {
        let mut storm = Storm::new(seed, with_placement);
        (storm.with_lending, storm.with_jobs) = (with_lending, with_jobs);
        if with_jobs {
            storm.case.set(SettingKey::MaxWait, "10m").unwrap();
        }
        storm
    })
}

#[test]
fn no_agent_is_overbooked_and_the_books_return_to_zero() {
    for_each_storm(|mut storm| {
        for answer in [
            Answer::Launch(secs(0.001)),
            Answer::Launch(secs(0.4)),
            Answer::Launch(secs(6.0)),
            Answer::Decline(secs(0.3)),
            Answer::Never,
        ] {
            storm.add_framework(answer);
        }
        (0..40).for_each(|_| storm.step(false));

        storm.connect_all();
        for (framework, demand) in storm.demands {
            storm.case.withdraw(framework, &demand);
        }
        storm.case.rest();
        let status = storm.case.cluster().status("");
        assert!(
            status.tasks == 0
                && status.allocated.is_zero()
                && status.borrowed.is_zero()
                && status.offered.is_zero(),
            "{status:?}"
        );
    });
}

#[test]
fn revocation_always_comes_to_rest() {
    let revocations = std::sync::atomic::AtomicU64::new(0);
    for_each_storm(|storm| {
        _ = revocations.fetch_add(bring_to_rest(storm), std::sync::atomic::Ordering::Relaxed)
    });
    assert!(revocations.into_inner() > 0, "no seed had anything to bring to rest");
}

#[test]
fn revocation_comes_to_rest_among_frameworks_that_withdraw_a_demand_once_it_is_met() {
    assert!(bring_to_rest(Storm::new(7512, false)) > 0);
}

#[test]
fn revocation_comes_to_rest_where_winning_a_task_moves_the_fair_shares_or_leaves_a_tie() {
    for seed in [647, 2791] {
        storms(seed).for_each(|storm| _ = bring_to_rest(storm));
    }
}

#[test]
fn jobs_come_to_rest_with_priorities_gangs_parts_of_gpus_and_agents_that_miss_a_stop() {
    for seed in [53, 98, 281, 898, 986] {
        storms(seed).for_each(|storm| _ = bring_to_rest(storm));
    }
}

#[test]
fn the_order_is_kept_when_a_guarantee_ends_a_gathering_hold_within_a_round() {
    bring_to_rest(Storm::new(5162, true));
}

/// Returns the revocations and pauses after the last change.
fn bring_to_rest(mut storm: Storm) -> u64 {
    for _ in 0..6 {
        let delay = pick(&mut storm.random, &[0.001, 0.4]);
        storm.add_framework(Answer::Launch(secs(delay)));
    }
    (0..40).for_each(|_| storm.step(true));
    storm.connect_all();
    let before = storm.interruptions();
    // A circle shows long before the day is over that `rest` allows, and takes minutes to simulate for that long.
    storm.case.run_for(secs(3600.0));
    assert!(storm.interruptions() - before < 100, "revocation goes in a circle");
    if storm.with_jobs {
        // A job's hold is tried again for as long as it waits, so there is always a timer. And work that has been
        // revoked is safe for longer each time, so a circle has ever longer turns.
        storm.withdraw_work_that_ends();
        storm.case.run_for(3 * DAY);
        let settled = storm.interruptions();
        storm.case.run_for(30 * DAY);
        assert_eq!(storm.interruptions(), settled, "revocation goes in a slow circle");
    } else {
        storm.case.rest();
    }
    storm.check_placement();
    storm.interruptions() - before
}

/// DRF as its paper defines it: one task at a time, to the lowest weighted share, until that has no
/// room. With `leftovers` it goes on with the roles that do have room. Returns the outcome of each
/// way of breaking ties.
fn fill_progressively(
    capacity: [f64; 2],
    roles: &[([f64; 2], f64, u64)],
    leftovers: bool,
) -> Vec<Vec<u64>> {
    let (mut open, mut outcomes) =
        (std::collections::BTreeSet::from([vec![0; roles.len()]]), Vec::new());
    while let Some(tasks) = open.pop_first() {
        let taken = |kind: usize| {
            roles
                .iter()
                .zip(&tasks)
                .map(|((shape, ..), &count)| shape[kind] * count as f64)
                .sum::<f64>()
        };
        let has_room =
            |role: usize| (0..2).all(|kind| taken(kind) + roles[role].0[kind] <= capacity[kind]);
        let rank = |role: usize| {
            let (shape, weight, _) = roles[role];
            tasks[role] as f64 * (shape[0] / capacity[0]).max(shape[1] / capacity[1]) / weight
        };
        let line = (0..roles.len())
            .filter(|&role| tasks[role] < roles[role].2 && (!leftovers || has_room(role)));
        let lowest = line.clone().map(rank).fold(f64::INFINITY, f64::min);
        let first: Vec<_> = line.filter(|&role| rank(role) < lowest + 1e-9).collect();
        for &role in first.iter().filter(|&&role| has_room(role)) {
            let mut next = tasks.clone();
            next[role] += 1;
            open.insert(next);
        }
        if first.is_empty() || !first.iter().all(|&role| has_room(role)) {
            outcomes.push(tasks);
        }
    }
    outcomes
}

#[test]
fn flat_shares_on_one_agent_are_within_a_task_of_progressive_filling() {
    for_each_seed(|seed| {
        let random = &mut Rng::with_seed(seed);
        let text = |[cpus, mem]: [f64; 2]| format!("cpus={cpus},mem={mem}GiB");
        let capacity = [random.u32(20..80), random.u32(20..80)].map(f64::from);
        let role = |_| {
            (
                [random.u32(1..4), random.u32(1..4)].map(f64::from),
                pick(random, &[0.5, 1.0, 2.0, 3.0]),
                pick(random, &[3, 1000, 1000]),
            )
        };
        let roles: Vec<_> = (0..seed % 3 + 2).map(role).collect();
        for together in [true, false] {
            let right = fill_progressively(capacity, &roles, together);
            let mut case = Case::with_agents(1, &text(capacity));
            for (number, &(shape, weight, wanted)) in roles.iter().enumerate() {
                case.weigh(&number.to_string(), &weight.to_string());
                case.arrive(
                    &number.to_string(),
                    if wanted < 1000 { some(wanted, &text(shape)) } else { endless(&text(shape)) },
                );
                if !together {
                    case.rest();
                }
            }
            case.rest();
            let tasks: Vec<_> =
                (0..roles.len()).map(|number| case.of(&number.to_string()).running).collect();
            // A role gets the tasks that its fair share covers before any other gets more. So one of large tasks may
            // end a task short of this filling, and those of small tasks then have that room.
            let largest = roles.iter().flat_map(|role| role.0).fold(0.0, f64::max) as u64;
            let spare = largest * (roles.len() as u64 - 1);
            let near = right.iter().any(|right| {
                tasks.iter().zip(right).all(|(&tasks, &right)| {
                    tasks + 1 >= right && (tasks <= right + spare || !together)
                })
            });
            assert!(
                near,
                "together: {together}: {tasks:?} and not {right:?}, of {capacity:?} for {roles:?}"
            );
        }
    });
}
