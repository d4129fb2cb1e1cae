//! What agents say of their own machines, and agents that share a work folder.

use offerd_cluster::{Error, Link};
use offerd_model::agent::{Health, KnownTask, Measurements, Report};
use offerd_model::{Reason, Status, TaskState};

use crate::stage::{AGAIN, AGENT, FRAMEWORK, Stage, agent, in_state, running};

fn report(stage: &mut Stage, fault: Option<&str>, busy_ports: &str) {
    let health = Health { fault: fault.map(Into::into), busy_ports: busy_ports.parse().unwrap() };
    let sample = Measurements { health, ..Measurements::default() };
    stage.cluster.handle_report(AGENT, Report::Usage(sample.into()), stage.now);
    stage.outputs();
}

#[test]
fn an_agent_that_reports_a_fault_loses_its_offers_until_it_reports_none() {
    let mut stage = Stage::new();
    assert_eq!(stage.want(FRAMEWORK, "a", 1), 1);
    report(&mut stage, Some("no disk"), "[]");
    stage.after(30);
    let shown = stage.cluster.agent(&"a".parse().unwrap()).unwrap();
    assert_eq!((shown.fault.as_deref(), shown.retry_at), (Some("no disk"), None));
    assert_eq!(stage.cluster.offers(None).items.len(), 0);
    assert_eq!(stage.cluster.status("").set_aside_agents, 1);
    report(&mut stage, None, "[]");
    assert_eq!(stage.cluster.offers(None).items.len(), 1);
    assert_eq!(stage.cluster.status("").set_aside_agents, 0);
}

#[test]
fn busy_ports_are_neither_counted_nor_chosen_and_refusing_them_sets_no_agent_aside() {
    let mut stage = Stage::new();
    for task in stage.launch::<3>("cpus=1,ports=1") {
        let status =
            Status::new(TaskState::NeverStarted, stage.now).because(Reason::AgentFault, "");
        stage.report(&KnownTask { status, ..task });
    }
    // Ports outside the agent's range are none of the master's business.
    report(&mut stage, None, "[1-80,91]");
    assert_eq!(stage.cluster.status("").capacity.to_string(), "cpus=8,gpus=2,ports=1");
    assert_eq!(stage.cluster.agent(&"a".parse().unwrap()).unwrap().fault, None);
    report(&mut stage, None, "[]");
    assert_eq!(stage.cluster.status("").capacity.to_string(), "cpus=8,gpus=2,ports=3");

    let mut stage = Stage::new();
    report(&mut stage, None, "[80,91]");
    assert_eq!(stage.launch::<1>("cpus=1,ports=1")[0].record.ports, [90]);
}

#[test]
fn a_start_that_was_only_reported_as_slow_can_still_turn_out_never_to_have_run() {
    let mut stage = Stage::new();
    let [slow, ran] = stage.launch("cpus=1");
    stage.report(&in_state(&slow, TaskState::Starting));
    stage.report(&running(&ran));
    stage.outputs();
    stage.register(AGAIN, agent(1, 8), vec![]);
    assert_eq!(stage.heard(), ["0 is never_started", "1 is lost"]);
}

#[test]
fn a_copy_is_refused_once_the_original_has_shown_life_and_a_rebooted_agent_is_not() {
    let mut stage = Stage::new();
    let knock = |stage: &mut Stage, memory| {
        stage.after(2);
        stage.cluster.register(Link(9), agent(memory, 8), vec![], stage.now)
    };
    for _ in 0..4 {
        assert!(matches!(knock(&mut stage, 2), Err(Error::Unavailable(_))));
        report(&mut stage, None, "[]");
    }
    assert!(matches!(knock(&mut stage, 2), Err(Error::Conflict(why)) if why.contains("a copy")));

    // The original's machine reboots, and its last report arrives late.
    assert!(matches!(knock(&mut stage, 3), Err(Error::Unavailable(_))));
    stage.after(10);
    report(&mut stage, None, "[]");
    assert!(matches!(knock(&mut stage, 3), Err(Error::Unavailable(_))));
    stage.cluster.link_lost(AGENT, stage.now);
    assert!(knock(&mut stage, 3).is_ok());
}
