//! Paused tasks that a new master adopts, and that cannot resume where they are.

use std::sync::Arc;

use offerd_model::Demand;
use offerd_model::agent::{KnownTask, Measurements, Report};
use offerd_model::framework::Call;

use crate::stage::{AGAIN, AGENT, FRAMEWORK, Stage, agent, in_rack, running};

fn paused(task: &KnownTask, stage: &Stage) -> KnownTask {
    let mut task = running(task);
    Arc::make_mut(&mut task.record).pauses.set(true, stage.now);
    task
}

/// Lets time pass, while the agents report. Returns the orders to stop a task.
fn stops_within(stage: &mut Stage, seconds: u64) -> Vec<String> {
    let mut heard = Vec::new();
    for _ in 0..seconds / 10 {
        for link in [AGENT, AGAIN] {
            let report = Report::Usage(Measurements::default().into());
            stage.cluster.handle_report(link, report, stage.now);
        }
        heard.extend(stage.after(10).into_iter().filter(|said| said.starts_with("stop")));
    }
    heard
}

#[test]
fn a_paused_task_is_revoked_if_its_agent_comes_back_too_small_for_it() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=4");
    stage.restart_master();
    stage.register(AGENT, agent(1, 3), vec![paused(&task, &stage)]);
    stage.subscribe(FRAMEWORK);
    assert_eq!(stops_within(&mut stage, 590), [""; 0]);
    assert_eq!(stops_within(&mut stage, 70), ["stop t1-1: fairness"]);
}

#[test]
fn a_paused_task_is_moved_though_its_framework_states_its_demand_late() {
    let mut stage = Stage::new();
    let [task, other] = stage.launch("cpus=4");
    stage.restart_master();
    stage.register(AGENT, agent(1, 4), vec![running(&other), paused(&task, &stage)]);
    stage.register(AGAIN, in_rack("b"), vec![]);
    stage.subscribe(FRAMEWORK);
    assert_eq!(stops_within(&mut stage, 700), [""; 0]);
    let demand = Demand::counted("d".parse().unwrap(), "cpus=4".parse().unwrap(), 0);
    stage.call(FRAMEWORK, Call::SetDemand(demand));
    assert_eq!(stops_within(&mut stage, 70), ["stop t1-1: fairness"]);
}
