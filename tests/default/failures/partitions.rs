//! Peers that are cut off from the master, or that stop listening to it.

use futures_util::stream::{self, StreamExt};
use offerd_client::{Client, ErrorKind, Event, Subscription};
use offerd_proto::v1;
use offerd_proto::v1::framework_call::Call;
use offerd_proto::v1::framework_event::Event as WireEvent;
use offerd_proto::v1::framework_service_client::FrameworkServiceClient;
use tokio::sync::mpsc;
use tokio::task::block_in_place;

use crate::harness::proxy::Proxy;
use crate::harness::{Cluster, PATIENCE, UNTIL_GO, is_alive, next_where, until_eq};

/// Each agent has one cpu, and reaches the master only through the proxy.
fn with_agents_behind_a_proxy(count: usize) -> (Cluster, Proxy) {
    let mut cluster = Cluster::with_agents(0, "");
    let proxy = Proxy::to(&cluster.address);
    for index in 0..count {
        let line = format!(
            "far-{index} --tethered --resources cpus=1,mem=1GiB --master {}",
            proxy.address
        );
        cluster.agents.push(cluster.start_agent(&line));
    }
    cluster.until_connected(count);
    cluster.ok("config set agent-timeout 2s");
    (cluster, proxy)
}

#[test]
fn agents_that_are_all_cut_off_are_unreachable_and_have_their_tasks_adopted_again() {
    let (cluster, proxy) = with_agents_behind_a_proxy(3);
    // Even with no patience, the job does not give up on its tasks, since no other agent has room.
    let mut run = cluster.start(&format!("run -n 3 --give-up-after 0s $ {UNTIL_GO}"));
    let pids = || ["pid0", "pid1", "pid2"].map(|name| cluster.number_in(name));
    let before = pids();
    proxy.cut();
    until_eq(["unreachable"; 3], || cluster.column("agent", "state"));
    assert_eq!(cluster.column("task", "state"), ["unknown"; 3]);

    proxy.heal();
    until_eq([3], || cluster.running(["default"]));
    assert_eq!(before.map(is_alive), [true; 3]);
    cluster.write("go", "");
    run.wait().succeeded();
    assert_eq!(pids(), before);
}

#[test]
fn run_gives_up_on_an_agent_and_kills_the_stale_copy_when_it_returns_to_a_later_master() {
    let (mut cluster, proxy) = with_agents_behind_a_proxy(1);
    let mut run = cluster
        .start(&format!("run --give-up-after 0s $ echo $$ > $T/$OFFERD_AGENT_NAME; {UNTIL_GO}"));
    let stale = cluster.number_in("far-0");
    cluster.agents.push(cluster.start_agent("near --tethered --resources cpus=1,mem=1GiB"));
    proxy.cut();
    let fresh = cluster.number_in("near");
    until_eq(true, || run.stderr().contains("has been given up on; it will run again"));
    cluster.kill_master();
    cluster.start_master();
    assert!(is_alive(stale));

    proxy.heal();
    until_eq([false, true], || [stale, fresh].map(is_alive));
    cluster.write("go", "");
    run.wait().succeeded();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_process_that_was_taken_over_while_cut_off_stays_shut_out() {
    let mut cluster = Cluster::with_agents(0, "");
    let (proxy, mut access) = (Proxy::to(&cluster.address), cluster.access());
    access.masters = vec![proxy.address.into()];
    let mut old =
        Client::connect(access).await.unwrap().subscribe(Subscription::new("old")).await.unwrap();
    proxy.cut();
    let mut subscription = Subscription::new("new");
    subscription.resume = Some(old.id());
    let mut new = cluster.client().await.subscribe(subscription).await.unwrap();
    cluster.kill_master();
    cluster.start_master();

    proxy.heal();
    let end = async {
        loop {
            if let Err(error) = old.next().await {
                return error;
            }
        }
    };
    assert_eq!(tokio::time::timeout(PATIENCE, end).await.unwrap().kind(), ErrorKind::Ended);
    next_where(&mut new, |event| matches!(event, Event::Reconnected).then_some(())).await;
    assert_eq!(cluster.column("framework", "name"), ["new"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_framework_that_stops_reading_is_dropped_harms_nobody_and_misses_no_end() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let (calls, mut queue) = mpsc::channel(1);
    let subscribe = Call::Subscribe(v1::Subscribe { name: "deaf".into(), ..Default::default() });
    let outbound =
        stream::iter([subscribe]).chain(stream::poll_fn(move |context| queue.poll_recv(context)));
    let outbound = outbound
        .map(|call| v1::FrameworkCalls { calls: vec![v1::FrameworkCall { call: Some(call) }] });
    let mut service =
        FrameworkServiceClient::new(offerd_proto::connect(&cluster.access()).await.unwrap());
    let mut events = service.subscribe(outbound).await.unwrap().into_inner();
    let shape = Some((&"cpus=1".parse::<offerd_client::Resources>().unwrap()).into());
    calls
        .send(Call::SetDemand(v1::Demand {
            id: "d".into(),
            shape,
            count: Some(1),
            ..Default::default()
        }))
        .await
        .unwrap();
    let offer = loop {
        let mut batch = events.message().await.unwrap().unwrap().events;
        if let Some(WireEvent::Offers(offers)) = batch.pop().unwrap().event {
            break offers.offers[0].id.clone();
        }
    };
    let accept = |numbers: std::ops::Range<u64>| {
        let task = Some(v1::TaskSpec {
            command: ["sh", "-c", "exit 7"].map(String::from).into(),
            ..Default::default()
        });
        let launches = numbers.map(|launch_id| v1::Launch {
            launch_id,
            demand_id: "d".into(),
            task: task.clone(),
        });
        Call::Accept(v1::Accept {
            offer_ids: vec![offer.clone()],
            launches: launches.collect(),
            filter: None,
        })
    };
    calls.send(accept(0..1)).await.unwrap();

    // Each launch on the spent offer is refused, and the refusals pile up until they pass the bound.
    for _ in 0..40 {
        calls.send(accept(1..5001)).await.unwrap();
    }
    block_in_place(|| {
        assert_eq!(cluster.ok("run -- echo served"), "served\n");
        until_eq(["false"], || cluster.column("framework", "connected"));
    });
    let mut subscription = Subscription::new("again");
    subscription.resume = cluster.column("framework", "id")[0].parse().ok();
    let mut again = cluster.client().await.subscribe(subscription).await.unwrap();
    let end =
        next_where(
            &mut again,
            |event| if let Event::TaskEnded(task) = event { Some(task) } else { None },
        )
        .await;
    assert_eq!((end.launch.0, end.status.exit_code), (0, Some(7)));
}
