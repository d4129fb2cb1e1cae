//! Each client launches tasks that finish, fail and are killed, and prints every state that it hears.

use super::{cluster_of, command, script, tool};
use crate::harness::servers::start_mesos_gateway;
use crate::harness::{Cluster, Process, until_eq};

/// Returns the cluster, the gateway and the client.
fn run_three_tasks(program: &str, name: &str) -> (Cluster, Process, Process) {
    let cluster = cluster_of(&["cpus=2,mem=2GiB,disk=1GiB,gpus=0"]);
    let (gateway, address) = start_mesos_gateway(&cluster, "");
    let mut command = command(&cluster, program);
    command
        .args([&script(name), &address, &cluster.access().token])
        .env("NODE_PATH", tool("node/node_modules"));
    let client = Process::start(command);
    for line in
        ["finish TASK_FINISHED", "fail TASK_FAILED", "kill TASK_RUNNING", "kill TASK_KILLED"]
    {
        until_heard(&client, line);
    }
    let mut ended = Vec::from_iter(
        cluster
            .json("task list --all")
            .as_array()
            .unwrap()
            .iter()
            .map(|task| task["state"].to_string()),
    );
    ended.retain(|state| !["\"running\"", "\"starting\""].contains(&state.as_str()));
    ended.sort();
    assert_eq!(ended, ["\"failed\"", "\"finished\"", "\"killed\""]);
    (cluster, gateway, client)
}

#[track_caller]
fn until_heard(client: &Process, line: &str) {
    until_eq(Ok::<_, String>(()), || {
        Some(client.stdout()).filter(|heard| !heard.contains(line)).map_or(Ok(()), Err)
    });
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn mesoshttp_runs_tasks() {
    run_three_tasks(&tool("python/bin/python"), "with_mesoshttp.py");
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn mesos_framework_runs_tasks() {
    run_three_tasks("node", "with_mesos_framework.js");
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn pymesos_runs_tasks_and_reconciles_after_a_master_restart() {
    let (mut cluster, _gateway, mut client) =
        run_three_tasks(&tool("conda/bin/python"), "with_pymesos.py");
    until_heard(&client, "stay TASK_RUNNING");
    cluster.kill_master();
    cluster.start_master();

    cluster.write("reconcile", "");
    until_heard(&client, "stay TASK_RUNNING REASON_RECONCILIATION");
    until_heard(&client, "never TASK_LOST REASON_RECONCILIATION");
    cluster.write("stop", "");
    assert!(!client.wait().succeeded().contains("stay TASK_LOST"));
    until_eq([0, 0], || ["task", "framework"].map(|noun| cluster.list(noun).len()));
}
