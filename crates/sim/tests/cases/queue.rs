//! The order of the jobs within one role.

use offerd_model::SettingKey;
use offerd_model::explanation::{Basis, Wait};
use offerd_sim::Work;

use crate::harness::{Case, DAY, HOUR, batch, lasting, placed, punctual, secs, some};

fn tasks_of(case: &Case, person: &str) -> usize {
    let tasks = case.tasks().into_iter().map(|task| task.record);
    tasks
        .filter(|task| task.submitted_by.as_deref() == Some(person) && !task.pauses.is_paused())
        .count()
}

/// The jobs' numbers from zero, in the order in which they get the agent. Each has one task.
fn order_of_starts(case: &mut Case, jobs: usize) -> Vec<usize> {
    let mut started = Vec::new();
    case.run_until(DAY, |world| {
        let tasks = world.cluster().tasks(&Default::default(), None).items;
        let ids = tasks.into_iter().map(|task| task.record.framework);
        let new: Vec<_> = ids.filter(|id| !started.contains(id)).collect();
        started.extend(new);
        started.len() == jobs
    });
    started.iter().map(|id| started.iter().filter(|&other| other < id).count()).collect()
}

#[test]
fn short_jobs_do_not_take_the_room_of_the_same_persons_long_one() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.job("a", "ann", lasting(15.0, batch(1, "cpus=4")));
    for _ in 0..6 {
        case.run_for(secs(2.0));
        case.job("a", "ann", lasting(0.2, batch(1, "cpus=1")));
        case.run_for(secs(8.0));
    }
    assert_eq!((case.of("a").finished, case.of("a").pauses, case.revocations()), (7, 0, 0));
}

#[test]
fn a_job_gives_way_only_to_one_of_higher_priority() {
    for (first, second, revoked) in [(100, -100, 0), (0, 0, 0), (-100, 100, 1)] {
        let mut case = Case::with_agents(1, "cpus=4,gpus=2");
        case.job("a", "ann", Work { priority: first, ..batch(2, "cpus=1,gpus=1") });
        case.run_for(secs(1.0));
        case.job("a", "ann", Work { priority: second, ..batch(1, "cpus=0.5,gpus=1") });
        case.run_for(secs(HOUR));
        let started = Case::count(&case, "cpus=0.5,gpus=1") as u64;
        assert_eq!((case.revocations(), started), (revoked, revoked), "{first} and {second}");
    }
}

#[test]
fn a_job_of_higher_priority_pauses_long_tasks_of_its_person() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.job("a", "ann", batch(4, "cpus=1"));
    case.run_for(secs(HOUR));
    case.job("a", "ann", Work { priority: 1, ..lasting(100.0, batch(2, "cpus=2")) });
    case.run_for(secs(10.0));
    assert_eq!((Case::count(&case, "cpus=2"), case.of("a").paused), (2, 4));
    case.rest();
    assert_eq!((case.of("a").running, case.revocations()), (4, 0));
}

#[test]
fn equal_jobs_start_in_the_order_of_submission() {
    // Whether or not they ask for just the same.
    for step in [0, 1] {
        let mut case = Case::with_agents(1, "cpus=4,mem=1GiB");
        for number in 0..6 {
            let shape = format!("cpus=4,mem={}MiB", 100 - step * number);
            case.job("a", "ann", lasting(20.0, batch(1, &shape)));
            case.run_for(secs(0.05));
        }
        assert_eq!(
            (order_of_starts(&mut case, 6), case.revocations()),
            (vec![0, 1, 2, 3, 4, 5], 0)
        );
    }
}

#[test]
fn waiting_jobs_start_by_priority() {
    let mut case = Case::with_agents(1, "cpus=4");
    for priority in [9, 0, 2, 1, 2] {
        case.job("a", "ann", Work { priority, ..lasting(20.0, batch(1, "cpus=4")) });
        case.run_for(secs(0.05));
    }
    assert_eq!(order_of_starts(&mut case, 5), [0, 2, 4, 3, 1]);
}

#[test]
fn people_share_a_role_however_many_jobs_each_has() {
    let mut case = Case::with_agents(1, "cpus=16");
    for person in ["ann"; 7].into_iter().chain(["bob"]) {
        case.job("a", person, batch(100, "cpus=1"));
        case.run_for(secs(100.0));
    }
    assert_eq!(["ann", "bob"].map(|person| tasks_of(&case, person)), [8, 8]);
}

#[test]
fn a_priority_counts_only_among_one_persons_jobs() {
    let mut case = Case::with_agents(1, "cpus=16");
    case.job("a", "ann", batch(100, "cpus=1"));
    case.rest();
    case.job("a", "bob", Work { priority: 100, ..batch(100, "cpus=1") });
    case.rest();
    assert_eq!(["ann", "bob"].map(|person| tasks_of(&case, person)), [8, 8]);
}

#[test]
fn one_persons_jobs_share_the_room_that_comes_free() {
    let mut case = Case::with_agents(1, "cpus=8,mem=64GiB");
    let shapes = ["cpus=1,mem=1GiB", "cpus=1,mem=2GiB"];
    for shape in shapes {
        case.job("a", "ann", lasting(100.0, batch(100, shape)));
        case.run_for(secs(10.0));
    }
    assert_eq!(shapes.map(|shape| Case::count(&case, shape)), [8, 0]);
    case.run_for(secs(100.0));
    assert_eq!((shapes.map(|shape| Case::count(&case, shape)), case.revocations()), ([4, 4], 0));
}

#[test]
fn a_persons_second_gang_waits_for_the_first_until_max_wait() {
    let mut case = Case::with_agents(1, "cpus=4,mem=64GiB");
    case.set(SettingKey::MaxWait, "2h").unwrap();
    case.job("a", "ann", placed(batch(4, "cpus=1"), "gang 4"));
    case.run_for(secs(10.0));
    case.job("a", "ann", placed(lasting(600.0, batch(3, "cpus=1,mem=1GiB")), "gang 3"));
    case.run_for(secs(2.0 * HOUR - 1.0));
    assert_eq!((Case::count(&case, "cpus=1"), case.why("a").0), (4, Wait::Queue));

    case.run_for(secs(10.0));
    assert_eq!(Case::count(&case, "cpus=1,mem=1GiB"), 3);
    case.rest();
    assert_eq!((Case::count(&case, "cpus=1"), case.of("a").pauses, case.revocations()), (4, 4, 0));
}

#[test]
fn a_job_that_no_agent_would_take_is_not_told_that_it_waits_for_its_turn() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.drain("agent-0", |_| {});
    for _ in 0..3 {
        case.job("a", "ann", batch(1, "cpus=1"));
    }
    case.run_for(secs(10.0));
    let demands = case.explain("a").demands;
    assert_eq!(demands.len(), 3);
    for demand in demands {
        assert_eq!((demand.wait, &*demand.summary), (Wait::Room, "every agent is draining"));
        assert!(demand.advice[0].contains("offerd agent resume"), "{:?}", demand.advice);
    }
}

#[test]
fn a_persons_jobs_do_not_trade_room_back_and_forth_after_max_wait() {
    // One large task would take two small ones, and leave that job with less than its own.
    let mut case = Case::with_agents(1, "cpus=4");
    case.set(SettingKey::MaxWait, "10m").unwrap();
    case.job("a", "ann", some(100, "cpus=2"));
    case.run_for(secs(1.0));
    case.job("a", "ann", some(100, "cpus=3"));
    case.run_for(secs(HOUR));
    assert_eq!(case.revocations(), 0);
}

#[test]
fn each_waiting_job_is_told_when_it_should_start_and_does() {
    let mut case = Case::with_agents(1, "cpus=4");
    for _ in 0..4 {
        case.job("a", "ann", punctual(HOUR, batch(1, "cpus=4")));
    }
    case.run_for(secs(600.0));
    let demands = case.explain("a").demands;
    let mut starts: Vec<_> = demands.iter().map(|each| each.expected_start.unwrap()).collect();
    starts.sort_by_key(|start| start.at);
    let told =
        starts.iter().map(|start| (case.seconds_until(start.at), start.jobs_ahead, start.basis));
    assert_eq!(
        told.collect::<Vec<_>>(),
        [(3000, 0), (6600, 1), (10_200, 2)].map(|(after, ahead)| (after, ahead, Basis::Timeouts))
    );
    case.run_for(secs(10_201.0));
    assert_eq!((case.of("a").finished, case.of("a").running), (3, 1));
}

#[test]
fn a_job_ahead_that_waits_for_gpus_does_not_put_off_the_start_on_other_agents() {
    let mut case = Case::with_agents(1, "cpus=4");
    case.add_agent(crate::harness::resources("cpus=4,gpus=4")).unwrap();
    case.job("a", "ann", punctual(2.0 * HOUR, batch(1, "cpus=4,gpus=3")));
    case.run_for(secs(1.0));
    case.job("a", "ann", punctual(HOUR, batch(1, "cpus=4,gpus=4")));
    case.job("a", "ann", punctual(600.0, batch(2, "cpus=4")));
    case.run_for(secs(100.0));
    let demands = case.explain("a").demands;
    let starts = demands.iter().map(|each| case.seconds_until(each.expected_start.unwrap().at));
    assert_eq!(std::collections::BTreeSet::from_iter(starts), [500, 7099].into());
}

#[test]
fn with_no_timeouts_a_start_is_told_only_once_there_are_runs_to_go_by() {
    let mut case = Case::with_agents(1, "cpus=4");
    for _ in 0..3 {
        case.job("a", "ann", lasting(HOUR, batch(1, "cpus=4")));
    }
    case.run_for(secs(600.0));
    assert_eq!(case.explain("a").demands[0].expected_start, None);
    case.run_for(secs(HOUR));
    let start = case.explain("a").demands[0].expected_start.unwrap();
    assert_eq!((case.seconds_until(start.at), start.basis), (3000, Basis::Guesses));
}
