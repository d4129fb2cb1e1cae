//! Runs the real logic of the master, the agent, the client library, both kinds of job and a service on a virtual clock,
//! with a model network, store and keeper that fail at random. `checker.rs` has what must always hold,
//! and `healing.rs` what must hold once the faults have stopped.
//!
//! `OFFERD_TEST_SEEDS=N` tries more seeds, from `OFFERD_TEST_FIRST_SEED` on. `OFFERD_TEST_SEED=N` replays one, and prints each step.

mod agent;
mod checker;
mod copies;
mod detached;
mod framework;
mod healing;
mod injection;
mod master;
mod network;
mod operator;
mod owner;
mod services;
mod store;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::world::{Bug, World};

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// Runs one seed. Returns how often each kind of thing happened, or what went wrong.
fn simulate(
    seed: u64,
    bug: Option<Bug>,
    is_traced: bool,
) -> Result<BTreeMap<&'static str, u64>, String> {
    let mut world = World::new(seed, bug, is_traced);
    let outcome =
        catch_unwind(AssertUnwindSafe(|| world.run())).unwrap_or(Err("it panicked".into()));
    outcome.map_err(|problem| {
        format!("at {:?}: {problem}. OFFERD_TEST_SEED={seed} replays it", world.elapsed())
    })?;
    Ok(world.checker.tally)
}

#[test]
fn nothing_is_lost_or_done_twice_and_the_cluster_converges() {
    if let Some(seed) = variable("OFFERD_TEST_SEED") {
        return drop(simulate(seed, None, true).unwrap_or_else(|failure| panic!("{failure}")));
    }
    let seeds = variable("OFFERD_TEST_SEEDS").unwrap_or(400);
    let first_seed = variable("OFFERD_TEST_FIRST_SEED").unwrap_or(0);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let (sum, failures) = (Mutex::new(BTreeMap::<_, u64>::new()), AtomicU64::new(0));
    let share = |first| {
        for seed in (first..seeds).step_by(threads).map(|number| first_seed + number) {
            match simulate(seed, None, false) {
                Ok(tally) => {
                    for (what, count) in tally {
                        *sum.lock().unwrap().entry(what).or_default() += count;
                    }
                }
                Err(failure) if failures.fetch_add(1, Ordering::Relaxed) < 20 => {
                    println!("{failure}")
                }
                Err(_) => {}
            }
        }
    };
    std::thread::scope(|scope| {
        for first in 0..threads as u64 {
            scope.spawn(move || share(first));
        }
    });
    let sum = sum.into_inner().unwrap();
    assert_eq!(failures.into_inner(), 0, "so many seeds failed");
    println!("{sum:#?}");
    // If one of these never happened, the simulation would pass without having tested it.
    for what in [
        "agent removed",
        "attempt given up",
        "copy that fell ill",
        "detached job",
        "drained",
        "finished",
        "lost",
        "never_started",
        "overtaken",
        "paused",
        "resumed",
        "revoked",
        "rival",
        "rollback",
        "shut out",
        "start on a full disk",
        "start that timed out",
        "start that was stopped",
        "term on a store that went back",
        "write failed",
        "write fenced",
        "write stored in spite of its error",
        "write to a full store",
        "write to a store that went back",
    ] {
        assert!(sum.get(what).is_some_and(|&count| count >= seeds / 200), "too few of: {what}");
    }
}

#[test]
fn a_seed_replays() {
    assert_eq!(simulate(7, None, false), simulate(7, None, false));
}

#[test]
fn the_checker_catches_planted_bugs() {
    for (bug, symptom) in [
        (Bug::AnswersBeforeStoring, "was acknowledged"),
        (Bug::StoreIsNotFenced, "was acknowledged"),
        (Bug::AgentIgnoresTerms, "never started"),
        (Bug::RegistrationsHaveNoStamps, "never started"),
        (Bug::KeeperHidesAReboot, "never started"),
        (Bug::AgentHidesATask, "capacity"),
        (Bug::AgentObeysRepeats, "started twice"),
        (Bug::FrameworkReturnsAsATakeover, "taken over"),
        (Bug::JobLaunchesBeforeStoring, "times with"),
        (Bug::MasterTrustsARestoredStore, "and not the job"),
        (Bug::NewTermTrustsARestoredStore, "got Refused(NotFound"),
        (Bug::KeeperIgnoresPauses, "capacity"),
        (Bug::ServiceActsBeforeStoring, "the update allows"),
        (Bug::ServiceActsBeforeStoring, "is an endpoint"),
    ] {
        let is_caught =
            |seed| simulate(seed, Some(bug), false).is_err_and(|failure| failure.contains(symptom));
        let seed = (0..3000).find(|&seed| is_caught(seed));
        println!("{bug:?}: caught by seed {seed:?}");
        assert!(seed.is_some(), "{bug:?} went unnoticed");
    }
}
