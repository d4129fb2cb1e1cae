use offerd_cluster::{Closed, Output};
use offerd_model::framework::{Accept, Call, Event, Launch, Subscription};
use offerd_model::{Demand, LaunchId, Reason, TaskSpec, TaskState};

use crate::stage::{AGAIN, AGENT, FRAMEWORK, Stage, agent, in_rack, in_state, running};

#[test]
fn tasks_get_distinct_ports_and_gpus() {
    let [a, b] = Stage::new().launch("cpus=1,gpus=1,ports=1").map(|task| task.record);
    assert_eq!([&a.gpus[..], &b.gpus], [[0], [1]]);
    assert_eq!([&a.ports[..], &b.ports], [[90], [91]]);
}

#[test]
fn an_end_is_kept_by_master_and_agent_until_the_framework_acknowledges_it() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.report(&in_state(&task, TaskState::Finished));
    stage.report(&in_state(&task, TaskState::Failed));
    assert_eq!((stage.heard(), stage.allocated()), (vec!["0 is finished".into()], String::new()));

    stage.subscribe(AGAIN);
    assert_eq!(stage.heard(), ["0 is finished"]);
    stage.call(AGAIN, Call::Acknowledge(task.record.id));
    assert_eq!(stage.heard(), ["forget t1-1"]);
}

#[test]
fn a_launch_that_the_agent_does_not_list_never_started_unless_the_agent_may_have_forgotten() {
    for (memory, state) in [(1, "never_started"), (2, "lost")] {
        let mut stage = Stage::new();
        let [_, seen] = stage.launch("cpus=1");
        stage.report(&running(&seen));
        stage.cluster.link_lost(AGENT, stage.now);
        assert_eq!(stage.heard(), ["1 is running"]);
        stage.register(AGAIN, agent(memory, 8), vec![]);
        assert_eq!(stage.heard(), [format!("0 is {state}"), "1 is lost".into()]);
    }
}

#[test]
fn a_silent_agent_leaves_the_books_and_its_tasks_are_adopted_when_it_returns() {
    let mut stage = Stage::new();
    let [kept, killed] = stage.launch("cpus=1");
    assert_eq!(stage.after(59), [""; 0]);
    assert_eq!(stage.after(1), ["0 is unknown", "1 is unknown"]);
    assert!(stage.cluster.status("").capacity.is_zero() && stage.allocated().is_empty());

    stage.call(FRAMEWORK, Call::Kill { task: killed.record.id, grace: None });
    stage.register(AGAIN, agent(1, 8), vec![running(&kept), running(&killed)]);
    assert_eq!(stage.heard(), ["0 is running", "stop t1-2: killed_by_framework", "1 is stopping"]);
    assert_eq!(stage.allocated(), "cpus=2");
}

#[test]
fn an_agent_that_has_shrunk_keeps_its_tasks_and_gets_no_more() {
    let mut stage = Stage::new();
    let tasks: [_; 6] = stage.launch("cpus=1");
    stage.register(AGAIN, agent(1, 4), tasks.iter().map(running).collect());
    stage.call(
        FRAMEWORK,
        Call::SetDemand(Demand::open_ended("more".parse().unwrap(), "cpus=1".parse().unwrap())),
    );
    stage.outputs();
    assert_eq!((stage.allocated(), stage.cluster.offers(None).items.len()), ("cpus=6".into(), 0));
}

#[test]
fn a_framework_that_stays_away_has_its_tasks_killed_and_cannot_return() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), vec![running(&task)]);
    stage.cluster.apply(
        stage.cluster.plan_set_setting("agent-timeout".parse().unwrap(), "1h").unwrap(),
        stage.now,
    );
    assert_eq!((stage.after(599), stage.allocated()), (vec![], "cpus=1".into()));
    assert_eq!(stage.after(1), ["stop t1-1: framework_removed"]);

    let mut subscription = Subscription::new("f");
    subscription.resume = stage.framework;
    assert!(stage.cluster.subscribe(AGAIN, subscription, stage.now).is_err());
    stage.report(&in_state(&task, TaskState::Killed));
    assert_eq!(stage.heard(), ["forget t1-1"]);
}

#[test]
fn a_launch_that_never_reached_the_master_never_started() {
    let mut stage = Stage::new();
    stage.subscribe(AGAIN);
    assert!(stage.outputs().contains(&Output::Close(FRAMEWORK, Closed::TakenOver)));
    stage.ask_after(5, None);
    assert_eq!(stage.heard(), ["5 is never_started"]);
}

#[test]
fn after_a_restart_only_the_agent_can_say_what_became_of_a_launch() {
    for (memory, state) in [(1, "never_started"), (2, "lost")] {
        let mut stage = Stage::new();
        let [there, gone] = stage.launch("cpus=1");
        stage.restart_master();
        stage.subscribe(AGAIN);
        stage.ask_after(0, None);
        stage.ask_after(1, Some(gone.record.id));
        assert_eq!(stage.heard(), [""; 0]);
        stage.register(AGENT, agent(memory, 8), vec![running(&there)]);
        assert_eq!(stage.heard(), ["0 is running".into(), format!("1 is {state}")]);
    }
}

#[test]
fn an_operators_kill_outranks_a_revocation_so_that_the_task_is_not_run_again() {
    let mut stage = Stage::new();
    let [task] = stage.launch("cpus=1");
    stage.cluster.revoke(task.record.id, None, stage.now).unwrap();
    stage.cluster.kill(task.record.id, None, stage.now).unwrap();
    stage.report(&in_state(&task, TaskState::Revoked));
    let status = stage.cluster.task(task.record.id).unwrap().status;
    assert_eq!((status.state, status.reason), (TaskState::Killed, Some(Reason::KilledByOperator)));
}

#[test]
fn after_a_restart_a_cap_per_rack_waits_for_the_tasks_of_agents_that_are_not_back() {
    for (cap, waits) in [("max 1 per rack", true), ("max 1 per agent", false)] {
        let mut stage = Stage::new();
        stage.register(AGAIN, in_rack("b"), vec![]);
        stage.outputs();
        stage.restart_master();
        stage.register(AGENT, in_rack("a"), vec![]);
        stage.subscribe(FRAMEWORK);
        let demand = Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1);
        stage.call(FRAMEWORK, Call::SetDemand(demand.constrained(cap.parse().unwrap())));
        stage.outputs();
        assert_eq!(stage.cluster.offers(None).items.is_empty(), waits);
        if waits {
            let why = stage.cluster.explain("default", stage.now).unwrap().demands.remove(0);
            assert!(why.summary.contains("has restarted"), "{why:?}");
            stage.register(AGAIN, in_rack("b"), vec![]);
            stage.outputs();
            assert_eq!(stage.cluster.offers(None).items.len(), 1);
        }
    }
}

#[test]
fn a_task_that_a_new_master_finds_after_its_gang_has_broken_is_revoked() {
    let mut stage = Stage::new();
    let mut tasks = stage.launch::<2>("cpus=1").map(|task| running(&task));
    let first = tasks[0].record.id;
    for (task, agent) in tasks.iter_mut().zip(["a", "b"]) {
        let record = std::sync::Arc::make_mut(&mut task.record);
        (record.gang, record.agent) = (Some(first), agent.parse().unwrap());
    }
    stage.restore();
    stage.register(AGENT, in_rack("a"), vec![tasks[0].clone()]);
    stage.cluster.revoke(first, None, stage.now).unwrap();
    stage.outputs();
    stage.register(AGAIN, in_rack("b"), vec![tasks[1].clone()]);
    assert_eq!(stage.heard(), [format!("stop {}: {}", tasks[1].record.id, Reason::Gang)]);
}

#[test]
fn when_a_task_of_a_gang_is_lost_the_rest_is_revoked() {
    let mut stage = Stage::new();
    let mut tasks = stage.launch::<2>("cpus=1").map(|task| running(&task));
    let first = tasks[0].record.id;
    tasks.iter_mut().for_each(|task| std::sync::Arc::make_mut(&mut task.record).gang = Some(first));
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), tasks.to_vec());
    stage.outputs();
    stage.report(&in_state(&tasks[0], TaskState::Lost));
    assert_eq!(stage.heard(), [format!("stop {}: {}", tasks[1].record.id, Reason::Gang)]);
}

#[test]
fn a_port_that_is_in_use_is_passed_over() {
    let mut stage = Stage::new();
    let [mut task] = stage.launch("cpus=1,ports=1").map(|task| running(&task));
    std::sync::Arc::make_mut(&mut task.record).ports = vec![90];
    stage.restart_master();
    stage.register(AGENT, agent(1, 8), vec![task]);
    stage.framework = None;
    stage.subscribe(FRAMEWORK);
    stage.outputs();
    let [next] = stage.launch("cpus=1,ports=2");
    assert_eq!(next.record.ports, [91, 80]);
}

#[test]
fn a_refused_launch_counts_but_does_not_take_back_the_offer_that_replaced_its_own() {
    let mut stage = Stage::new();
    stage.want(FRAMEWORK, "r", 1);
    let first = stage.cluster.offers(None).items[0].id;
    stage.cluster.rescind(first, stage.now).unwrap();
    stage.after(1);
    let second = stage.cluster.offers(None).items;
    let launches =
        vec![Launch { id: LaunchId(0), demand: "r".parse().unwrap(), spec: TaskSpec::new(["x"]) }];
    stage.call(
        FRAMEWORK,
        Call::Accept(Accept { offers: vec![first], launches, filter: Default::default() }),
    );
    assert!(matches!(&stage.outputs()[..], [Output::Event(_, Event::Update(_))]));
    assert_eq!(stage.cluster.offers(None).items, second);

    stage.call(FRAMEWORK, Call::Decline { offers: vec![second[0].id], filter: Default::default() });
    stage.after(1);
    assert_eq!([1, 2].map(|count| stage.want(FRAMEWORK, "r", count)), [0, 1]);
}

#[test]
fn a_reboot_is_named_as_the_cause_of_a_loss() {
    let mut stage = Stage::new();
    let booted = |boot| offerd_model::agent::AgentSpec { boot, ..agent(boot, 8) };
    stage.register(AGENT, booted(1), vec![]);
    stage.outputs();
    let [task] = stage.launch("cpus=1");
    stage.cluster.link_lost(AGENT, stage.now);
    stage.register(AGAIN, booted(2), vec![]);
    assert_eq!(
        stage.cluster.task(task.record.id).unwrap().status.to_string(),
        "lost: its machine was rebooted"
    );
}
