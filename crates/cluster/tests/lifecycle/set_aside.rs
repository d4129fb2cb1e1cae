use offerd_model::agent::KnownTask;
use offerd_model::{Reason, Status, TaskState};

use crate::stage::{FRAMEWORK, Stage, running};

fn fail(stage: &mut Stage, task: &KnownTask, reason: Reason) {
    let status = Status::new(TaskState::Failed, stage.now).because(reason, "the disk is full");
    stage.report(&KnownTask { record: task.record.clone(), status });
    stage.outputs();
}

fn is_set_aside(stage: &Stage) -> bool {
    stage.cluster.agent(&"a".parse().unwrap()).unwrap().fault.is_some()
}

#[test]
fn three_faults_in_a_row_earn_a_rest_and_each_further_one_doubles_it() {
    let mut stage = Stage::new();
    let tasks = stage.launch::<5>("cpus=1");
    tasks[..2].iter().for_each(|task| fail(&mut stage, task, Reason::AgentFault));
    for (task, rest) in tasks[2..].iter().zip([10, 20, 40]) {
        assert!(!is_set_aside(&stage));
        fail(&mut stage, task, Reason::AgentFault);
        stage.now = stage.now + std::time::Duration::from_secs(rest - 1);
        stage.report(task);
        stage.outputs();
        assert!(is_set_aside(&stage));
        stage.after(1);
    }
    assert_eq!(stage.want(FRAMEWORK, "more", 1), 1);
}

#[test]
fn an_agent_that_is_set_aside_is_not_offered_and_a_wait_says_so() {
    let mut stage = Stage::new();
    stage.launch::<3>("cpus=1").iter().for_each(|task| fail(&mut stage, task, Reason::AgentFault));
    assert_eq!(stage.want(FRAMEWORK, "more", 1), 0);
    let summary = &stage.cluster.explain("more", stage.now).unwrap().demands[0].summary;
    assert!(summary.contains("set aside"), "{summary}");
}

#[test]
fn a_task_that_starts_clears_the_faults_and_a_bad_command_adds_none() {
    let mut stage = Stage::new();
    let tasks = stage.launch::<8>("cpus=1");
    tasks[..2].iter().for_each(|task| fail(&mut stage, task, Reason::AgentFault));
    stage.report(&running(&tasks[2]));
    tasks[3..5].iter().for_each(|task| fail(&mut stage, task, Reason::AgentFault));
    tasks[5..7].iter().for_each(|task| fail(&mut stage, task, Reason::BadCommand));
    assert!(!is_set_aside(&stage));
    fail(&mut stage, &tasks[7], Reason::AgentFault);
    assert!(is_set_aside(&stage));
}
