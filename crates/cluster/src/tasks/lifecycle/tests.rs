use offerd_allocator::Allocator;
use offerd_model::{Classes, LaunchId, Lends, TaskRecordParts, Term};

use super::*;
use crate::policy::Policy;

const TERM: Term = Term(2);
const GRACE: Duration = Duration::from_secs(10);

/// The table of tasks with one agent, and no cluster around it.
struct Bench {
    tasks: Tasks,
    policy: ActivePolicy,
    agent: AgentKey,
}

fn id(serial: u64) -> TaskId {
    TaskId::new(TERM, serial)
}

impl Bench {
    /// Has a task for each entry of `tasks`, which is the serial of its framework and that of its gang.
    fn new(tasks: &[(u64, Option<u64>)]) -> Self {
        let mut allocator = Allocator::default();
        let agent = allocator.add_agent(&"a".parse().unwrap(), &Resources::default()).unwrap();
        let policy = ActivePolicy::new(Policy::default(), &mut allocator);
        let mut bench = Self { tasks: Tasks::new(TERM), policy, agent };
        for (serial, &(framework, gang)) in (1..).zip(tasks) {
            let record = record(id(serial), FrameworkId::new(TERM, framework), gang.map(id));
            bench.change(|tasks| tasks.add(record, agent, GrantKey::default()));
        }
        bench
    }

    /// Returns the changes in short.
    fn change(&mut self, change: impl FnOnce(&mut Lifecycle<'_>)) -> Vec<String> {
        let mut lifecycle = Lifecycle::new(&mut self.tasks, &self.policy, Time::default());
        change(&mut lifecycle);
        let short = |change| match change {
            TaskChange::Updated { record, status, .. } => {
                Some(format!("{} is {}", record.id.serial(), status.state))
            }
            TaskChange::Revoked { record, .. } => Some(format!("revoke {}", record.id.serial())),
            TaskChange::Stopping { task, reason, grace, .. } => {
                Some(format!("stop {} in {grace:?}: {reason}", task.serial()))
            }
            TaskChange::Released(_) => Some("release".into()),
            _ => None,
        };
        lifecycle.finish().into_iter().filter_map(short).collect()
    }

    fn stop(&mut self, reason: Reason, seconds: u64) -> Vec<String> {
        self.change(|tasks| tasks.stop(id(1), reason, "why", Some(Duration::from_secs(seconds))))
    }

    fn observe(&mut self, state: TaskState) -> Vec<String> {
        self.change(|tasks| tasks.observe(id(1), Status::new(state, Time::default())))
    }
}

fn record(id: TaskId, framework: FrameworkId, gang: Option<TaskId>) -> Arc<TaskRecord> {
    let parts = TaskRecordParts {
        id,
        framework,
        gang,
        grace: GRACE,
        launch: LaunchId(id.serial()),
        demand: "d".parse().unwrap(),
        agent: "a".parse().unwrap(),
        class: Class::Revocable,
        classes: Classes::default(),
        lends: Lends::default(),
        name: String::new(),
        index: 0,
        failover_timeout: Duration::ZERO,
        role: Default::default(),
        allocated: Resources::default(),
        borrowed: Resources::default(),
        ports: Vec::new(),
        gpus: Vec::new(),
        labels: Vec::new(),
        command: Vec::new(),
        user: None,
        priority: 0,
        launched_at: Time::default(),
        submitted_by: None,
        is_job: false,
        timeout: None,
        preemption: Default::default(),
        pauses: Default::default(),
        image: None,
        volumes: Vec::new(),
        job: None,
        attempt: 0,
        keep: None,
        health_check: None,
        shutdown_delay: Duration::ZERO,
    };
    Arc::new(parts.into())
}

#[test]
fn a_second_stop_can_only_hasten_the_first() {
    let mut bench = Bench::new(&[(1, None)]);
    assert_eq!(
        bench.stop(Reason::Fairness, 5),
        ["revoke 1", "stop 1 in 5s: fairness", "1 is stopping"]
    );
    assert_eq!(bench.stop(Reason::KilledByFramework, 9), [""; 0]);
    assert_eq!(bench.stop(Reason::Limit, 2), ["stop 1 in 2s: fairness", "1 is stopping"]);
    assert_eq!(bench.observe(TaskState::Killed), ["release", "1 is revoked"]);
    assert_eq!((bench.tasks.revocations(), bench.tasks.live()), (1, 0));
}

#[test]
fn an_operators_kill_replaces_a_revocation() {
    let mut bench = Bench::new(&[(1, None)]);
    bench.stop(Reason::Fairness, 5);
    assert_eq!(
        bench.stop(Reason::KilledByOperator, 9),
        ["stop 1 in 5s: killed_by_operator", "1 is stopping"]
    );
    assert_eq!(bench.observe(TaskState::Revoked), ["release", "1 is killed"]);
}

#[test]
fn a_stop_waits_for_an_unreachable_agent() {
    let mut bench = Bench::new(&[(1, None)]);
    let agent = bench.agent;
    assert_eq!(
        bench.change(|tasks| tasks.mark_unknown(agent, "silent")),
        ["release", "1 is unknown"]
    );
    assert_eq!(bench.stop(Reason::Fairness, 5), ["revoke 1"]);
    bench.tasks.book(id(1), GrantKey::default());
    assert_eq!(
        bench.change(|tasks| tasks.catch_up(id(1), false)),
        ["stop 1 in 5s: fairness", "1 is stopping"]
    );
}

#[test]
fn a_lost_task_breaks_its_gang_and_a_failed_one_does_not() {
    let tasks = [(1, Some(1)), (1, Some(1)), (1, None)];
    assert_eq!(Bench::new(&tasks).observe(TaskState::Failed), ["release", "1 is failed"]);
    assert_eq!(
        Bench::new(&tasks).observe(TaskState::Lost),
        ["release", "1 is lost", "revoke 2", "stop 2 in 10s: gang", "2 is stopping"]
    );
}

#[test]
fn a_gang_is_revoked_only_within_its_framework() {
    let mut bench = Bench::new(&[(1, Some(1)), (2, Some(1)), (1, Some(1))]);
    assert_eq!(
        bench.change(|tasks| tasks.revoke_rest_of_gang(id(1), "was lost")),
        ["revoke 3", "stop 3 in 10s: gang", "3 is stopping"]
    );
}
