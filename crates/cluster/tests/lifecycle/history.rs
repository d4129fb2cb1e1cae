use std::time::Duration;

use offerd_model::history::Happening;
use offerd_model::{TaskState, Time};

use crate::stage::{AGENT, FRAMEWORK, Stage, agent, in_state, running};

#[test]
fn an_end_is_recorded_once_and_dated_by_the_agent_if_it_was_held_up() {
    for (is_held_up, seconds) in [(false, 36.0), (true, 18.0)] {
        let mut stage = Stage::new();
        let [task] = stage.launch("cpus=2,gpus=1");
        stage.report(&running(&task));
        stage.after(36);
        let mut end = in_state(&task, TaskState::Finished);
        end.status.since = Time::default() + Duration::from_secs(18);
        if is_held_up {
            stage.cluster.link_lost(AGENT, stage.now);
            stage.register(AGENT, agent(1, 8), vec![end.clone()]);
        }
        stage.report(&end);
        stage.report(&end);
        stage.outputs();
        let [entry] = &stage.history[..] else { panic!("{:?}", stage.history) };
        let Happening::Task { allocated, .. } = entry.event else { panic!("{entry:?}") };
        assert_eq!(
            [allocated.cpu_hours, allocated.gpu_hours],
            [seconds / 1800.0, seconds / 3600.0]
        );
    }
}

#[test]
fn a_wait_is_recorded_when_it_ends_unless_it_was_brief() {
    for (waited, recorded) in [(0, vec![]), (3, vec![3])] {
        let mut stage = Stage::new();
        let [task] = stage.launch("cpus=8");
        assert_eq!(stage.want(FRAMEWORK, "late", 1), 0);
        stage.after(waited);
        stage.report(&in_state(&task, TaskState::Finished));
        stage.outputs();
        let waits =
            stage.history.iter().filter(|entry| matches!(entry.event, Happening::Wait { .. }));
        assert_eq!(
            Vec::from_iter(waits.map(|entry| (entry.until - entry.from).as_secs())),
            recorded
        );
    }
}

#[test]
fn a_task_is_not_charged_while_its_agent_is_unreachable() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.report(&running(&task));
    stage.after(60);
    stage.after(3600);
    let minute = Time::default() + Duration::from_secs(60);
    assert_eq!(stage.cluster.recent_entries(None, stage.now).items[0].until, minute);
    stage.change(|cluster| cluster.plan_remove_agent(&"a".parse().unwrap()));
    assert_eq!(stage.history[0].until, minute);
}
