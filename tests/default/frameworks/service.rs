//! The service keeper of `examples/service`.

#[path = "../../../examples/service/src/main.rs"]
#[expect(dead_code, reason = "its `main` finds the cluster by the environment")]
mod example;

use clap::Parser;
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;

use crate::harness::{Cluster, string, until_eq};

/// Runs the example. Dropping the result ends it as a crash would.
fn keep(cluster: &Cluster, copies: &str) -> Runtime {
    let (state, folder) = (cluster.path("web.id"), cluster.path(""));
    let server =
        format!("echo $$ > {}/$OFFERD_AGENT_NAME-$OFFERD_PORTS; exec sleep 600", folder.display());
    let line = [
        "service",
        "--copies",
        copies,
        "--state",
        state.to_str().unwrap(),
        "--",
        "sh",
        "-c",
        &server,
    ];
    let (service, runtime) = (example::Service::parse_from(line), Runtime::new().unwrap());
    let client = runtime.block_on(cluster.client());
    runtime.spawn(async move { service.keep(&client).await.unwrap() });
    runtime
}

/// A cluster with an agent of each name. The first letter of its name is its rack.
fn in_racks(names: &[&str]) -> Cluster {
    let mut cluster = Cluster::with_agents(0, "");
    for name in names {
        let flags = format!(
            "--tethered --resources cpus=2,mem=2GiB,ports=31000-31009 --attribute rack={}",
            &name[..1]
        );
        cluster.agents.push(cluster.start_agent(&format!("{name} {flags}")));
    }
    cluster.until_connected(names.len());
    cluster
}

/// A letter for each task that has not ended: that of its rack, or `?` if it is not running.
fn racks(cluster: &Cluster) -> String {
    let letter = |task: &serde_json::Value| match task["state"].as_str() {
        Some("running") => task["agent"].as_str().unwrap().chars().next().unwrap(),
        _ => '?',
    };
    let mut letters = Vec::from_iter(cluster.list("task").iter().map(letter));
    letters.sort();
    letters.into_iter().collect()
}

#[test]
fn copies_are_spread_over_racks_and_leave_a_draining_agent_without_a_gap() {
    let cluster = in_racks(&["a1", "a2", "a3", "b1", "c1"]);
    let _keeper = keep(&cluster, "3");
    until_eq("abc", || racks(&cluster));

    cluster.ok("agent drain b1 --wait");
    let tasks = cluster.json("task list --all");
    let [old, new] =
        [tasks.as_array().unwrap().iter().find(|task| task["agent"] == "b1").unwrap(), &tasks[3]];
    assert_eq!([&old["state"], &new["state"]], ["killed", "running"]);
    assert!(new["since"].as_str().unwrap() <= old["since"].as_str().unwrap(), "{tasks}");
    assert_eq!(racks(&cluster).len(), 3);
}

#[test]
fn a_keeper_that_starts_again_adopts_its_copies_and_replaces_one_that_died_meanwhile() {
    let cluster = in_racks(&["a1", "b1"]);
    let keeper = keep(&cluster, "2");
    until_eq("ab", || racks(&cluster));
    drop(keeper);
    let [lost, kept] = <[_; 2]>::try_from(cluster.list("task")).unwrap();
    let pid =
        cluster.number_in(&format!("{}-{}", lost["agent"].as_str().unwrap(), lost["ports"][0]));
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    until_eq(1, || racks(&cluster).len());

    let keeper = keep(&cluster, "2");
    until_eq("ab", || racks(&cluster));
    assert_eq!(cluster.list("task")[0]["id"], string(&kept["id"]));
    assert_eq!(cluster.json("task list --all").as_array().unwrap().len(), 3);

    drop(keeper);
    let _fewer = keep(&cluster, "1");
    until_eq(1, || racks(&cluster).len());
    assert_eq!(cluster.list("framework").len(), 1);
}
