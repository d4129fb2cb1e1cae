use offerd_cluster::{Link, Output};
use offerd_model::TaskState;
use offerd_model::agent::{AgentSpec, Measurements, Order, Report};
use offerd_model::framework::Call;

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
