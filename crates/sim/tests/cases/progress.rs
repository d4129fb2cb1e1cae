//! All work finishes, whatever else arrives.

use std::collections::BTreeMap;

use fastrand::Rng;
use offerd_model::{Preemption, SettingKey};
use offerd_sim::{Work, World};

use crate::harness::{Case, HOUR, batch, lasting, placed, secs};
use crate::properties::for_seeds;
use crate::storm::pick;

/// The longest that a task runs.
const LONGEST: f64 = 2.0 * HOUR;
/// Each revocation halves the minute in which work may be revoked for being new, and a claim takes 5 s to ripen. That
/// allows four. After two, a revocation needs a run twice as long as all that was lost: from 5 s to 2 h, seven more.
const MOST_REVOCATIONS: usize = 13;
/// How many jobs of the stream may wait or run at once.
const BACKLOG: u64 = 12;

fn job(random: &mut Rng, agents: u64) -> Work {
    let shape = format!(
        "cpus={},mem={}GiB,gpus={}",
        pick(random, &[1, 1, 2, 4, 8]),
        pick(random, &[1, 1, 4, 16]),
        pick(random, &[0, 0, 0, 1])
    );
    let length = pick(random, &[1.0, 20.0, 300.0, 1800.0, LONGEST]);
    let work = match random.u8(..4) {
        0 => placed(batch(agents, &shape), &format!("gang {agents}")),
        _ => batch(random.u64(1..=3), &shape),
    };
    Work {
        timeout: pick(random, &[None, None, Some(secs(length + 1.0)), Some(secs(length * 5.0))]),
        preemption: pick(random, &[Preemption::Pause, Preemption::Wait]),
        ..lasting(length, work)
    }
}

#[test]
fn under_any_stream_of_arrivals_every_task_finishes_and_none_is_revoked_without_end() {
    for_seeds(10, |seed| {
        let random = &mut Rng::with_seed(seed);
        let agents = random.u64(1..=3);
        let mut case =
            Case::on(World::new(seed).audited(), agents as usize, "cpus=8,mem=16GiB,gpus=1");
        case.set(SettingKey::MaxWait, pick(random, &["1m", "1h", "12h"])).unwrap();
        case.weigh("b", pick(random, &["0.5", "1", "4"]));

        // The marked jobs come among the first. The stream goes on until they are done, and often outranks them.
        let (mut marked, mut attempts) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut left = 6;
        while left > 0 || marked.iter().any(|&job| !case.is_done(job)) {
            assert!(case.elapsed() < secs(60.0 * 24.0 * HOUR), "a job has not finished in 60 days");
            let (role, person) =
                (pick(random, &["a", "a", "b", "c/x"]), pick(random, &["ann", "bob"]));
            let work = job(random, agents);
            if left > 0 && random.bool() {
                left -= 1;
                marked.push(case.job(role, person, Work { priority: 1, ..work }));
            } else if case.cluster().status("").frameworks < BACKLOG + 6 {
                case.job(role, person, Work { priority: random.i32(0..=1), ..work });
            }
            case.run_until(secs(pick(random, &[0.0, 3.0, 10.0, 70.0, 900.0])), |world| {
                for task in world.cluster().tasks(&Default::default(), None).items {
                    let ids =
                        attempts.entry((task.record.framework, task.record.index)).or_default();
                    if !ids.contains(&task.record.id) {
                        ids.push(task.record.id);
                    }
                }
                false
            });
            case.run_for(secs(pick(random, &[0.0, 3.0])));
        }
        let most = attempts.values().map(Vec::len).max().unwrap() - 1;
        assert!(most <= MOST_REVOCATIONS, "a task was revoked {most} times");

        // Once the stream stops, the rest finishes too.
        assert!(case.run_until(secs(60.0 * 24.0 * HOUR), World::is_at_rest));
        assert_eq!(case.cluster().status("").frameworks, 0);
    });
}

#[test]
fn work_that_keeps_being_revoked_is_left_alone_in_the_end() {
    // The long task needs both gpus, and another role's job comes before it can finish.
    for (every, max_wait) in [(20.0, "12h"), (100.0, "10s"), (1000.0, "10s")] {
        let mut case = Case::with_agents(1, "cpus=4,gpus=2");
        case.set(SettingKey::MaxWait, max_wait).unwrap();
        case.weigh("b", "100");
        let long = case.job("a", "ann", lasting(HOUR, batch(1, "cpus=1,gpus=2")));
        while !case.is_done(long) {
            assert!(case.elapsed() < secs(10.0 * HOUR), "with a job every {every} s");
            case.run_for(secs(every));
            case.job("b", "bob", lasting(1.0, batch(1, "cpus=1,gpus=1")));
        }
        let revoked = case.of("a").revoked as usize;
        assert!((1..=MOST_REVOCATIONS).contains(&revoked), "{revoked}, with a job every {every} s");
    }
}
