use std::time::Duration;

use offerd_model::history::Happening;
use offerd_model::{TaskState, Time};

use crate::stage::{FRAMEWORK, Stage, in_state, running};

#[test]
fn an_end_is_recorded_once_and_dated_by_the_agent_if_it_was_held_up() {
    for (ended_after, seconds) in [(34, 36.0), (18, 18.0)] {
        let mut stage = Stage::new();
        let [task] = stage.launch("cpus=2,gpus=1");
        stage.report(&running(&task));
        stage.after(36);
        let mut end = in_state(&task, TaskState::Finished);
        end.status.since = Time::default() + Duration::from_secs(ended_after);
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
