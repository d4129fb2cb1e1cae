//! The placement flags of `offerd run`.

use std::collections::{BTreeMap, BTreeSet};

use rustix::process::Signal;

use crate::harness::{Cluster, until_eq};

#[test]
fn ten_tasks_take_ten_agents_when_spread_and_two_when_packed() {
    let cluster = Cluster::with_agents(10, "cpus=8,mem=8GiB");
    for (flag, agents) in [("--spread", 10), ("--pack", 2)] {
        let output = cluster.ok(&format!("run -n 10 {flag} $ echo $OFFERD_AGENT_NAME"));
        assert_eq!(output.lines().collect::<BTreeSet<_>>().len(), agents, "{flag}: {output}");
    }
}

#[test]
fn constraints_test_an_agents_name_attributes_and_speed() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let _fast = cluster.start_agent(
        "fast --tethered --resources cpus=1,mem=1GiB --attribute rack=b --cpu-speed 1.5",
    );
    cluster.until_connected(2);
    for flags in [
        "--constraint rack=b",
        "--constraint cpu-speed>1.2",
        "--constraint agent!=agent-0",
        "--prefer rack=b",
    ] {
        assert_eq!(cluster.ok(&format!("run {flags} $ echo $OFFERD_AGENT_NAME")), "fast\n");
    }
}

#[test]
fn a_bad_constraint_is_refused_and_one_that_nothing_meets_is_reported() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.offerd("run --constraint rack:a -- true").failed(2, &["rack:a", "is not a constraint"]);
    cluster.offerd("run --spread rack -- true").failed(2, &["--spread=rack"]);
    assert_eq!(cluster.ok("run -- echo -- a"), "-- a\n");
    let mut run = cluster.start("run --constraint rack=z -- true");
    until_eq(true, || run.stderr().contains("no agent meets `rack=z`"));
    assert_eq!(run.end_with(Signal::INT).code, 130);
}

#[test]
fn each_task_of_a_gang_finds_itself_and_the_others_among_its_peers() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB,ports=42000-42009");
    let output = cluster.ok("run -n 4 --gang $ echo $OFFERD_RANK $OFFERD_PORTS $OFFERD_PEERS");
    let words = output.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let tasks: BTreeMap<usize, _> =
        words.map(|words| (words[0].parse().unwrap(), (words[1], words[2]))).collect();
    assert_eq!(tasks.values().map(|(port, _)| port).collect::<BTreeSet<_>>().len(), 4);
    for (rank, (port, peers)) in &tasks {
        assert_eq!(*peers, tasks[&0].1);
        assert!(peers.split(',').nth(*rank).unwrap().ends_with(&format!(":{port}")), "{output}");
    }
}

#[test]
fn when_a_task_of_a_gang_fails_the_others_stop_and_all_are_tried_again() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB,ports=42000-42009");
    let fails_once = "$ echo >> $T/$OFFERD_TASK_INDEX; test $(wc -l < $T/$OFFERD_TASK_INDEX) = 2 && exit; \
        test $OFFERD_TASK_INDEX = 0 && exec sleep 600; until test -s $T/0; do sleep 0.01; done; exit 1";
    cluster.ok(&format!("run -n 2 --gang --retries 1 {fails_once}"));
    assert_eq!(["0", "1"].map(|name| std::fs::read(cluster.path(name)).unwrap().len()), [2, 2]);
}

#[test]
fn parts_of_a_gpu_name_the_device_that_they_share() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB,gpus=2");
    let output = cluster.ok("run -n 4 --gpus 0.5 $ echo $CUDA_VISIBLE_DEVICES");
    let mut devices: Vec<_> = output.lines().collect();
    devices.sort_unstable();
    assert_eq!(devices, ["0", "0", "1", "1"]);
}
