use std::time::Duration;

use offerd_cluster::{Link, Output};
use offerd_model::agent::{AgentSpec, Measurements, Order, Report};
use offerd_model::framework::Call;
use offerd_model::{Consumed, TaskState, Usage};

use crate::stage::*;

fn add_agents(stage: &mut Stage, numbers: std::ops::Range<u64>) {
    for number in numbers {
        let spec = AgentSpec::new(format!("b{number}").parse().unwrap(), "mem=1".parse().unwrap());
        stage.register(Link(100 + number), spec, vec![]);
    }
    stage.outputs();
}

fn report_usage(stage: &mut Stage) {
    stage.cluster.handle_report(AGENT, Report::Usage(Measurements::default().into()), stage.now);
}

/// The seconds between reports that the agent is told on reporting.
fn told(stage: &mut Stage) -> Option<u64> {
    report_usage(stage);
    stage.outputs().into_iter().find_map(|output| match output {
        Output::Order(AGENT, Order::Registered { report_every, .. }) => {
            Some(report_every.as_secs())
        }
        _ => None,
    })
}

#[test]
fn agents_report_less_often_as_the_cluster_grows() {
    let mut stage = Stage::new();
    for (numbers, seconds) in
        [(1..1000, None), (1000..1001, Some(2)), (1001..2001, Some(4)), (2001..8001, Some(10))]
    {
        add_agents(&mut stage, numbers);
        assert_eq!([told(&mut stage), told(&mut stage)], [seconds, None]);
    }
}

#[test]
fn in_a_large_cluster_an_order_to_forget_goes_with_the_next_launch_or_report() {
    let mut stage = Stage::new();
    add_agents(&mut stage, 1..1001);
    told(&mut stage);
    let [first, second] = stage.launch("cpus=1");
    let end = |stage: &mut Stage, task| {
        stage.report(&in_state(task, TaskState::Finished));
        stage.outputs();
        stage.call(FRAMEWORK, Call::Acknowledge(task.record.id));
        assert_eq!(stage.heard(), [""; 0]);
    };
    end(&mut stage, &first);
    report_usage(&mut stage);
    assert_eq!(stage.heard(), [format!("forget {}", first.record.id)]);

    end(&mut stage, &second);
    stage.call(FRAMEWORK, Call::WithdrawDemand("d".parse().unwrap()));
    stage.launch::<1>("cpus=1");
    report_usage(&mut stage);
    assert_eq!(stage.heard(), [""; 0], "it went with the launch");
}

#[test]
fn a_task_that_reports_leave_out_is_unchanged_and_only_its_agents_silence_is_a_gap() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.report(&in_state(&task, TaskState::Running));
    let (id, start) = (task.record.id, stage.now);
    let report = |stage: &mut Stage, second: u64, mem: Option<u64>| {
        let mut used = Usage::default();
        used.mem = mem.unwrap_or(0);
        let tasks = Vec::from_iter(mem.map(|_| (id, used, Consumed::default())));
        let report = Report::Usage(Measurements { tasks, ..Measurements::default() }.into());
        stage.now = start + Duration::from_secs(second);
        stage.cluster.handle_report(AGENT, report, stage.now);
    };
    let chart = |stage: &Stage| {
        let steps = stage.cluster.task(id).unwrap().usage_history.unwrap().steps;
        Vec::from_iter(steps.iter().map(|step| step.map_or(0, |step| step.mem)))
    };
    report(&mut stage, 1, Some(64));
    for second in [11, 21, 24] {
        report(&mut stage, second, None);
    }
    assert_eq!(chart(&stage), [64; 25]);

    for (second, mem) in [(26, Some(128)), (27, None), (50, Some(32)), (52, None)] {
        report(&mut stage, second, mem);
    }
    stage.report(&in_state(&task, TaskState::Finished));
    report(&mut stage, 55, None);
    assert_eq!(chart(&stage), [&[64; 25][..], &[128; 3], &[0; 22], &[32; 3]].concat());
}
