//! Long commands, which the master keeps apart from the records.

use std::time::Duration;

use offerd_cluster::Output;
use offerd_model::agent::{KnownTask, Order};
use offerd_model::framework::{Accept, Call, Launch};
use offerd_model::views::TaskFilter;
use offerd_model::{Demand, LaunchId, Status, TaskSpec, TaskState};

use crate::stage::{AGAIN, FRAMEWORK, Stage, agent, in_state, running};

fn launch(stage: &mut Stage, number: u64, command: &[String]) -> KnownTask {
    let demand = Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), number + 1);
    stage.call(FRAMEWORK, Call::SetDemand(demand.clone()));
    stage.outputs();
    let accept = Accept {
        offers: vec![stage.cluster.offers(None).items[0].id],
        launches: vec![Launch {
            id: LaunchId(number),
            demand: demand.id,
            spec: TaskSpec::new(command),
        }],
        filter: Duration::ZERO,
    };
    stage.call(FRAMEWORK, Call::Accept(accept));
    let record = stage.outputs().into_iter().find_map(|output| match output {
        Output::Order(_, Order::Start(start)) => Some(start.record),
        _ => None,
    });
    KnownTask { record: record.unwrap(), status: Status::new(TaskState::Starting, stage.now) }
}

#[test]
fn the_agent_and_listings_get_the_whole_command_also_from_the_next_master() {
    let mut stage = Stage::new();
    let command = ["x", "", "a b"].repeat(1000).into_iter().map(String::from).collect::<Vec<_>>();
    let task = launch(&mut stage, 0, &command);
    assert_eq!(task.record.command, command);
    stage.restart_master();
    stage.register(AGAIN, agent(1, 8), vec![running(&task)]);
    let amends = |output: &Output| matches!(output, Output::Order(_, Order::Amend(_)));
    assert!(!stage.outputs().iter().any(amends));
    assert_eq!(stage.cluster.tasks(&TaskFilter::default(), None).items[0].record.command, command);
}

#[test]
fn ended_tasks_are_forgotten_sooner_if_their_long_commands_differ() {
    for (differ, kept) in [(false, 400), (true, 335)] {
        let mut stage = Stage::new();
        let tasks = (0..400).map(|number| {
            let command = ["x".repeat(100_000), format!("{:03}", number * u64::from(differ))];
            let task = launch(&mut stage, number, &command);
            stage.report(&in_state(&task, TaskState::Finished));
            stage.call(FRAMEWORK, Call::Acknowledge(task.record.id));
            task.record.id
        });
        let tasks = Vec::from_iter(tasks);
        assert_eq!(tasks.iter().filter(|&&id| stage.cluster.task(id).is_ok()).count(), kept);
        assert_eq!(stage.cluster.remembered_ends().1, differ);
        let mut ended = TaskFilter::default();
        ended.include_ended = true;
        let page = stage.cluster.tasks(&ended, None);
        assert!(page.items.len() == 3 && page.next.is_some());
    }
}
