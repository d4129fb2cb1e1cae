//! Agents that report what no real one would.

use std::sync::Arc;

use offerd_model::framework::{Call, Resize};
use offerd_model::{FrameworkId, Reason, TaskState, Term};

use crate::stage::{AGENT, FRAMEWORK, Stage, agent, in_state, running};

#[test]
fn a_task_that_is_said_to_be_evicted_and_running_is_running() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=2");
    let mut report = running(&task);
    report.status.reason = Some(Reason::Evicted);
    stage.report(&report);
    let resize = Resize { task: task.record.id, resources: "cpus=1".parse().unwrap(), offer: None };
    stage.call(FRAMEWORK, Call::Resize(resize));
    stage.outputs();
    let state = stage.cluster.task(task.record.id).unwrap().status.state;
    assert_eq!(
        (state, stage.allocated(), stage.cluster.status("").revocations),
        (TaskState::Running, "cpus=1".into(), 0)
    );
}

#[test]
fn a_task_that_is_older_than_its_framework_is_stopped() {
    let mut stage = Stage::new();
    let [mut task] = stage.launch("cpus=1");
    Arc::make_mut(&mut task.record).framework = FrameworkId::new(Term(2), 1);
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), vec![running(&task)]);
    assert_eq!(stage.heard(), [format!("stop {}: agent_forgot", task.record.id)]);
    assert_eq!(stage.cluster.status("").tasks, 0);
}

#[test]
fn a_task_that_claims_another_frameworks_gang_cannot_have_it_revoked() {
    let mut stage = Stage::new();
    let mut tasks: [_; 3] = stage.launch("cpus=1");
    let first = tasks[0].record.id;
    for task in &mut tasks {
        Arc::make_mut(&mut task.record).gang = Some(first);
    }
    let intruder = Arc::make_mut(&mut tasks[2].record);
    intruder.framework = FrameworkId::new(Term(1), 9);
    stage.restore();
    stage.register(AGENT, agent(1, 8), tasks.iter().map(running).collect());
    assert_eq!(stage.heard(), [""; 0]);

    stage.report(&in_state(&tasks[2], TaskState::Lost));
    assert_eq!(stage.heard(), [""; 0]);
    stage.report(&in_state(&tasks[0], TaskState::Lost));
    assert_eq!(stage.heard(), [format!("stop {}: gang", tasks[1].record.id)]);
}
