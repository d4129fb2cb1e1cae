//! What a master does before all its agents are back.

use offerd_cluster::{Change, Error, Link};
use offerd_model::agent::{AgentSpec, KnownTask};
use offerd_model::framework::{Return, Subscription};
use offerd_model::{RoleChange, Time};

use crate::stage::{AGAIN, AGENT, FRAMEWORK, Stage, agent, running};

/// Agent a is full. The others are too small to matter, and the master has restarted.
fn restarted_with(others: u64, limit: Option<&str>) -> (Stage, Vec<KnownTask>) {
    let mut stage = Stage::new();
    let tasks = stage.launch::<8>("cpus=1").map(|task| running(&task)).into();
    (0..others).for_each(|number| stage.register(Link(10 + number), other(number), vec![]));
    stage.change(|cluster| cluster.plan_set_setting("agent-timeout".parse().unwrap(), "100s"));
    let mut change = RoleChange::default();
    change.limit = limit.map(|limit| limit.parse().unwrap());
    stage.change(|cluster| {
        cluster.plan_set_role(&"default".parse().unwrap(), &change, false).map(Change::Roles)
    });
    stage.restart_master();
    (stage, tasks)
}

fn other(number: u64) -> AgentSpec {
    AgentSpec::new(format!("other-{number}").parse().unwrap(), "cpus=0.5".parse().unwrap())
}

#[test]
fn nothing_is_revoked_until_all_agents_are_back_or_most_have_stopped_coming_or_the_rest_are_unreachable()
 {
    for (back, first_revocation) in [(3, 6), (2, 11), (1, 106), (0, 106)] {
        let (mut stage, tasks) = restarted_with(3, None);
        stage.after(1);
        stage.register(AGENT, agent(1, 8), tasks);
        (0..back).for_each(|number| stage.register(Link(10 + number), other(number), vec![]));
        stage.subscribe(FRAMEWORK);
        stage.want(FRAMEWORK, "newcomer", 1);
        let is_revoking = |_: &u64| {
            for link in [AGENT].into_iter().chain((0..back).map(|number| Link(10 + number))) {
                stage.cluster.handle_report(
                    link,
                    offerd_model::agent::Report::Usage(Box::default()),
                    stage.now,
                );
            }
            stage.after(1).iter().any(|heard| heard.ends_with("fairness"))
        };
        let second = (2..200).find(is_revoking).unwrap();
        assert!(
            (first_revocation - 1..=first_revocation).contains(&second),
            "{back} back: at {second} s"
        );
    }
}

#[test]
fn a_role_does_not_pass_its_limit_while_its_tasks_are_unreported() {
    let (mut stage, tasks) = restarted_with(0, Some("cpus=8"));
    stage.register(
        AGAIN,
        AgentSpec::new("new".parse().unwrap(), "cpus=4".parse().unwrap()),
        vec![],
    );
    stage.subscribe(FRAMEWORK);
    assert_eq!(stage.want(FRAMEWORK, "default", 1), 0);
    assert_eq!(stage.want(FRAMEWORK, "unlimited", 1), 1);
    stage.register(AGENT, agent(1, 8), tasks);
    assert_eq!(stage.want(FRAMEWORK, "default", 1), 1);
}

#[test]
fn an_agent_that_was_unreachable_is_listed_and_not_waited_for() {
    let mut stage = Stage::new();
    stage.restart_master();
    let counts = |stage: &Stage| {
        let status = stage.cluster.status("");
        (status.agents, status.unreachable_agents, status.awaited_agents, status.capacity.is_zero())
    };
    assert_eq!(counts(&stage), (0, 1, 1, false));
    stage.after(60);
    stage.restart_master();
    assert_eq!(counts(&stage), (0, 1, 0, true));
    stage.register(AGENT, agent(1, 8), vec![]);
    assert_eq!(counts(&stage), (1, 0, 0, false));
}

#[test]
fn a_launch_on_an_agent_that_stays_away_is_unknown_even_if_its_id_was_never_heard() {
    let mut stage = Stage::new();
    stage.restart_master();
    stage.subscribe(AGAIN);
    stage.ask_after(0, None);
    assert_eq!([stage.after(59), stage.after(1)], [vec![], vec!["0 is unknown"]]);
}

#[test]
fn an_operators_kill_and_a_teardown_reach_an_agent_that_returns_to_a_later_master() {
    for reason in ["killed_by_operator", "framework_removed"] {
        let mut stage = Stage::new();
        let [task] = stage.launch("cpus=1");
        stage.cluster.link_lost(AGENT, stage.now);
        match reason {
            "killed_by_operator" => stage.cluster.kill(task.record.id, None, stage.now).unwrap(),
            _ => stage.cluster.teardown(stage.framework.unwrap(), stage.now).unwrap(),
        }
        stage.outputs();
        stage.restart_master();
        stage.register(AGENT, agent(1, 8), vec![running(&task)]);
        assert_eq!(stage.heard(), [format!("stop t1-1: {reason}")]);
    }
}

#[test]
fn tasks_and_frameworks_that_came_after_a_backup_outlive_its_restore() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.restore();
    stage.register(AGENT, agent(1, 8), vec![running(&task)]);
    stage.subscribe(FRAMEWORK);
    assert_eq!(stage.heard(), ["0 is running"]);

    stage.cluster.teardown(stage.framework.unwrap(), stage.now).unwrap();
    stage.outputs();
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), vec![running(&task)]);
    assert_eq!(stage.heard(), ["stop t1-1: framework_removed"]);
}

#[test]
fn a_process_that_was_taken_over_cannot_return_to_a_later_master() {
    let mut stage = Stage::new();
    stage.subscribe(AGAIN);
    stage.outputs();
    stage.restart_master();
    let mut come_back = |incarnation, attempt| {
        let mut subscription = Subscription::new("f");
        (subscription.resume, subscription.returning) =
            (stage.framework, Some(Return { incarnation, attempt }));
        stage.cluster.subscribe(Link(10 + attempt), subscription, stage.now).err()
    };
    assert_eq!([come_back(1, 1), come_back(2, 3)], [Some(Error::TakenOver), None]);
    assert!(matches!(come_back(2, 2), Some(Error::Unavailable(_))));
}

#[test]
fn a_registration_that_was_overtaken_is_refused_unless_the_clock_seems_to_have_gone_back() {
    let mut stage = Stage::new();
    let stamped = |micros| AgentSpec { stamp: Time::from_micros(micros), ..agent(1, 8) };
    stage.register(AGAIN, stamped(20), vec![]);
    assert!(stage.cluster.register(Link(10), stamped(10), vec![], stage.now).is_err());
    stage.after(60);
    stage.register(Link(11), stamped(10), vec![]);
}
