use std::time::Duration;

use offerd_cluster::Drain;
use offerd_cluster::Output;
use offerd_model::agent::AgentSpec;
use offerd_model::framework::Event;
use offerd_model::{AgentName, TaskState, Time};

use crate::stage::{AGAIN, AGENT, FRAMEWORK, Stage, agent, running};

fn a() -> AgentName {
    "a".parse().unwrap()
}

#[test]
fn a_draining_agent_keeps_its_tasks_and_gets_no_more_until_it_is_resumed() {
    let mut stage = Stage::new();
    stage.launch::<1>("cpus=1");
    assert_eq!(stage.want(FRAMEWORK, "more", 1), 1);
    stage.cluster.propose(stage.cluster.plan_drain(&[a()], Drain::default()).unwrap());
    let updates = stage.outputs().into_iter().filter_map(|output| match output {
        Output::Event(_, Event::Update(update)) => Some((update.status.state, update.draining)),
        Output::Order(_, order) => panic!("the agent is told {order:?}"),
        _ => None,
    });
    assert_eq!(Vec::from_iter(updates), [(TaskState::Starting, true)]);
    assert_eq!(stage.want(FRAMEWORK, "more", 1), 0);
    assert_eq!(
        stage.cluster.explain("more", stage.now).unwrap().demands[0].summary,
        "every agent is draining"
    );
    stage.change(|cluster| cluster.plan_resume(&[a()]));
    assert_eq!(stage.cluster.offers(None).items.len(), 1);
}

#[test]
fn a_deadline_outlives_the_master_and_is_ended_by_a_resume() {
    // An agent with no stamp is of a release that knows no drains.
    for (stamp, is_resumed, heard) in [
        (1, false, vec!["stop t1-1: drained"]),
        (0, false, vec!["stop t1-1: revoked_by_operator"]),
        (1, true, vec![]),
    ] {
        let mut stage = Stage::new();
        let [task] = stage.launch("cpus=1");
        let deadline = stage.now + Duration::from_secs(30);
        stage.change(|cluster| {
            cluster.plan_drain(&[a()], Drain { deadline: Some(deadline), ..Drain::default() })
        });
        stage.restart_master();
        stage.register(
            AGENT,
            AgentSpec { stamp: Time::from_micros(stamp), ..agent(1, 8) },
            vec![running(&task)],
        );
        assert_eq!(stage.after(29), [""; 0]);
        if is_resumed {
            stage.change(|cluster| cluster.plan_resume(&[a()]));
        }
        assert_eq!(stage.after(1), heard);
    }
}

#[test]
fn the_tasks_of_a_removed_agent_are_lost_and_are_killed_whenever_it_returns() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    assert!(stage.cluster.plan_remove_agent(&a()).is_err());
    stage.cluster.link_lost(AGENT, stage.now);
    assert_eq!(stage.change(|cluster| cluster.plan_remove_agent(&a())), ["0 is lost"]);
    assert!(
        stage.cluster.agents(None).items.is_empty() && stage.cluster.status("").capacity.is_zero()
    );
    for _ in 0..3 {
        stage.register(AGAIN, agent(1, 8), vec![running(&task)]);
        assert_eq!(
            (stage.heard(), stage.allocated()),
            (vec!["stop t1-1: agent_forgot".into()], String::new())
        );
        stage.restart_master();
    }
}
