//! The client library, as a framework's author uses it.

#[path = "../../../examples/hello/src/main.rs"]
#[expect(dead_code, reason = "its `main` finds the cluster by the environment")]
mod hello;

use std::time::Duration;

use offerd_client::{
    Client, Demand, ErrorKind, Event, Framework, Offer, Reason, RescindReason, Subscription,
    TaskSpec, TaskState, TaskUpdate,
};

use rustix::process::Signal;

use crate::harness::{Cluster, is_alive, next_where, until_eq};

async fn wanting_one(client: &Client) -> (Framework, Offer) {
    let mut framework = client.subscribe(Subscription::new("test")).await.unwrap();
    framework
        .set_demand(Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1))
        .unwrap();
    let offer = next_offer(&mut framework).await;
    (framework, offer)
}

async fn next_offer(framework: &mut Framework) -> Offer {
    next_where(
        framework,
        |event| if let Event::Offers(mut offers) = event { offers.pop() } else { None },
    )
    .await
}

async fn next_end(framework: &mut Framework) -> TaskUpdate {
    next_where(
        framework,
        |event| if let Event::TaskEnded(task) = event { Some(task) } else { None },
    )
    .await
}

fn sleeper() -> [TaskSpec; 1] {
    [TaskSpec::new(["sleep", "600"])]
}

#[tokio::test]
async fn the_example_runs_its_ten_tasks() {
    let cluster = Cluster::with_agents(2, "cpus=1,mem=1GiB");
    hello::greet(&cluster.client().await).await.unwrap();
    let states: Vec<_> = cluster
        .json("task list --all")
        .as_array()
        .unwrap()
        .iter()
        .map(|task| task["state"].clone())
        .collect();
    assert_eq!(states, ["finished"; 10]);
}

#[tokio::test]
async fn a_kill_right_after_the_launch_ends_the_task() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    let (mut framework, offer) = wanting_one(&cluster.client().await).await;
    let launch = framework.accept(&offer, sleeper()).unwrap()[0];
    framework.kill(launch, None);
    let status = next_end(&mut framework).await.status;
    assert_eq!((status.state, status.reason), (TaskState::Killed, Some(Reason::KilledByFramework)));
}

#[tokio::test]
async fn a_launch_on_a_rescinded_offer_never_starts_and_can_be_made_again() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    let (mut framework, offer) = wanting_one(&cluster.client().await).await;
    cluster.ok(&format!("offer rescind {}", offer.id));
    framework.accept(&offer, sleeper()).unwrap();
    let refused = next_end(&mut framework).await;
    assert_eq!(
        (refused.status.state, refused.status.was_interrupted()),
        (TaskState::NeverStarted, true)
    );

    framework.demand_more(&refused.demand, 1);
    let offer = next_offer(&mut framework).await;
    framework.accept(&offer, [TaskSpec::new(["true"])]).unwrap();
    assert_eq!(next_end(&mut framework).await.status.state, TaskState::Finished);
}

#[tokio::test]
async fn a_revocation_is_announced_with_its_deadline() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    let client = cluster.client().await;
    let (mut framework, offer) = wanting_one(&client).await;
    framework.accept(&offer, sleeper()).unwrap();
    let task = next_where(&mut framework, |event| {
        if let Event::TaskUpdated(task) = event { Some(task.id) } else { None }
    })
    .await;
    client.revoke_task(task, Some(Duration::from_secs(3))).await.unwrap();
    let notice = next_where(&mut framework, |event| {
        if let Event::Revoking(task) = event { Some(task.status) } else { None }
    })
    .await;
    assert_eq!(notice.kill_at, Some(notice.since + Duration::from_secs(3)));
    assert_eq!(next_end(&mut framework).await.status.state, TaskState::Revoked);
}

#[tokio::test]
async fn an_invalid_or_outsize_accept_is_refused_at_once_and_leaves_the_offer_open() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    let (mut framework, offer) = wanting_one(&cluster.client().await).await;
    for tasks in [vec![TaskSpec::new([""])], vec![TaskSpec::new(["x".repeat(200_000)]); 25]] {
        assert_eq!(framework.accept(&offer, tasks).unwrap_err().kind(), ErrorKind::Invalid);
    }
    framework.accept(&offer, [TaskSpec::new(["true"])]).unwrap();
    assert_eq!(next_end(&mut framework).await.status.state, TaskState::Finished);
}

#[tokio::test]
async fn a_demand_outlives_the_master_and_its_offer_does_not() {
    let mut cluster = Cluster::with_agents(1, "cpus=1");
    let (mut framework, old) = wanting_one(&cluster.client().await).await;
    cluster.kill_master();
    cluster.start_master();
    let first = next_where(&mut framework, Some).await;
    assert!(
        matches!(first, Event::Rescinded { offer, reason: RescindReason::Disconnected, .. } if offer == old.id)
    );
    assert!(matches!(next_where(&mut framework, Some).await, Event::Disconnected(_)));
    assert_eq!(next_where(&mut framework, Some).await, Event::Reconnected);
    assert_eq!(next_offer(&mut framework).await.framework, old.framework);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_successor_hears_an_end_that_was_not_dealt_with_and_shuts_the_old_process_out() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    let client = cluster.client().await;
    let (mut old, offer) = wanting_one(&client).await;
    old.accept(&offer, [TaskSpec::new(["false"]).named("mine")]).unwrap();
    let end = next_end(&mut old).await;

    let mut subscription = Subscription::new("successor");
    subscription.resume = Some(old.id());
    let mut new = client.subscribe(subscription).await.unwrap();
    assert_eq!(next_end(&mut new).await, end);
    assert_eq!(old.next().await.unwrap_err().kind(), ErrorKind::Ended);
    drop(new);
    until_eq(false, || cluster.list("framework")[0]["connected"].clone());
}

#[tokio::test]
async fn kills_around_the_start_end_each_task_once_and_leave_nothing() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let (mut framework, mut offer) = wanting_one(&cluster.client().await).await;
    let script = format!(
        "(setsid sleep 600 & echo $! >> {0}); echo $$ >> {0}; exec sleep 600",
        cluster.write("pids", "")
    );
    let pids = || -> Vec<i32> {
        let text = std::fs::read_to_string(cluster.path("pids")).unwrap();
        text.lines().map(|pid| pid.parse().unwrap()).collect()
    };
    // The kills sweep over the first 20 ms. On a slow machine no script gets to run in that time, so
    // the last kill waits until both of its processes are there.
    for delay in (0..40).map(|step| Some(Duration::from_micros(step * 500))).chain([None]) {
        let before = pids().len();
        let launch = framework.accept(&offer, [TaskSpec::new(["sh", "-c", &script])]).unwrap()[0];
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        } else {
            next_where(&mut framework, Some).await;
            until_eq(before + 2, || pids().len());
        }
        framework.kill(launch, Some(Duration::ZERO));
        let ended = next_end(&mut framework).await;
        assert_eq!((ended.launch, ended.status.reason), (launch, Some(Reason::KilledByFramework)));
        assert!(!pids().into_iter().any(is_alive));
        framework.demand_more(&offer.demand, 1);
        offer = next_offer(&mut framework).await;
    }
    assert_eq!((offer.slots, &cluster.json("status")["tasks"]), (1, &0.into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_shrinks_and_grows_and_keeps_its_size_when_both_daemons_restart() {
    let mut cluster = Cluster::with_agents(0, "");
    let mut agent = cluster.start_agent("a --resources cpus=1,mem=1GiB");
    let (mut framework, offer) = wanting_one(&cluster.client().await).await;
    framework.accept(&offer, sleeper()).unwrap();
    let task = cluster.only_task().parse().unwrap();
    let sized = |cpus: &'static str| {
        move |event| {
            matches!(event, Event::TaskUpdated(task) if task.allocated.to_string() == cpus)
                .then_some(())
        }
    };

    framework.shrink(task, "cpus=2".parse().unwrap());
    let refused = next_where(&mut framework, |event| {
        if let Event::ResizeRefused(why) = event { Some(why) } else { None }
    })
    .await;
    assert_eq!((refused.task, refused.reason), (task, Reason::InvalidLaunch));
    framework.shrink(task, "cpus=0.25".parse().unwrap());
    next_where(&mut framework, sized("cpus=0.25")).await;
    framework
        .set_demand(Demand::counted("more".parse().unwrap(), "cpus=0.5".parse().unwrap(), 1))
        .unwrap();
    let more = next_offer(&mut framework).await;
    framework.grow(task, "cpus=0.75".parse().unwrap(), &more);
    next_where(&mut framework, sized("cpus=0.75")).await;

    // An agent handles orders in turn, so once it has answered this read it has the new size.
    cluster.ok(&format!("task logs {task}"));
    agent.end_with(Signal::TERM);
    cluster.kill_master();
    cluster.start_master();
    cluster.agents = vec![cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB")];
    until_eq(0.75, || cluster.json("status")["allocated"]["cpus"].clone());
    next_where(&mut framework, |event| matches!(event, Event::Reconnected).then_some(())).await;
    // The launch that growing used up is not asked for again.
    until_eq(serde_json::json!([0, 0]), || {
        let demands = cluster.list("framework")[0]["demands"].clone();
        serde_json::json!([demands[0]["waiting"], demands[1]["waiting"]])
    });
}

#[tokio::test]
async fn offers_that_list_their_ports_share_none_and_a_launch_takes_those_that_it_names() {
    let cluster = Cluster::with_agents(1, "cpus=4,ports=31000-31003");
    let client = cluster.client().await;
    let wanting_two_ports = async || {
        let mut framework = client.subscribe(Subscription::new("test")).await.unwrap();
        let demand = Demand::counted("d".parse().unwrap(), "cpus=1,ports=2".parse().unwrap(), 1);
        framework.set_demand(demand.naming_ports()).unwrap();
        let offer = next_offer(&mut framework).await;
        let ports = Vec::from_iter(offer.ports.iter());
        (framework, offer, ports)
    };
    let (mut first, mut offer, own) = wanting_two_ports().await;
    let (_second, _, others) = wanting_two_ports().await;
    let mut all = [own.clone(), others.clone()].concat();
    all.sort();
    assert_eq!(all, [31000, 31001, 31002, 31003]);

    for (ports, state, message) in [
        (vec![own[0], others[0]], TaskState::NeverStarted, "not one that the offers list"),
        (vec![own[0], own[0]], TaskState::NeverStarted, "named twice"),
        (vec![own[0]], TaskState::NeverStarted, "has 2 ports and names 1"),
        (vec![own[1], own[0]], TaskState::Finished, ""),
    ] {
        let script = format!("test $OFFERD_PORTS = {},{}", own[1], own[0]);
        let mut task = TaskSpec::new(["sh", "-c", &script]);
        task.ports = ports;
        first.accept(&offer, [task]).unwrap();
        let status = next_end(&mut first).await.status;
        assert!(status.state == state && status.message.contains(message), "{status}");
        first.demand_exactly(&offer.demand, 1);
        offer = next_offer(&mut first).await;
    }
}

#[tokio::test]
async fn a_task_can_keep_sigterm_to_its_first_process() {
    let cluster = Cluster::with_agents(1, "cpus=1");
    let (mut framework, offer) = wanting_one(&cluster.client().await).await;
    // The child's exit status tells which signal it had first.
    let script = format!(
        "sleep 600 & trap 'sleep 0.2; kill -USR2 $!; wait $!; echo $? > {}' TERM; echo 1 > {}; wait",
        cluster.path("status").display(),
        cluster.path("ready").display()
    );
    let mut task = TaskSpec::new(["sh", "-c", &script]);
    task.signal_first_only = true;
    let launch = framework.accept(&offer, [task]).unwrap()[0];
    next_where(&mut framework, Some).await;
    cluster.number_in("ready");
    framework.kill(launch, None);
    next_end(&mut framework).await;
    assert_eq!(cluster.number_in("status"), 128 + Signal::USR2.as_raw());
}

#[tokio::test]
async fn a_framework_hears_where_its_task_is_and_when_that_agent_is_draining() {
    let cluster = Cluster::with_agents(0, "");
    let _agent = cluster.start_agent("a --tethered --host node.test --resources cpus=1");
    let (mut framework, offer) = wanting_one(&cluster.client().await).await;
    framework.accept(&offer, sleeper()).unwrap();
    let running = |event| match event {
        Event::TaskUpdated(task) if task.status.state == TaskState::Running => {
            Some((task.host, task.draining))
        }
        _ => None,
    };
    assert_eq!(next_where(&mut framework, running).await, ("node.test".into(), false));
    for (verb, draining) in [("drain", true), ("resume", false)] {
        cluster.ok(&format!("agent {verb} a"));
        assert_eq!(next_where(&mut framework, running).await.1, draining);
    }
}
