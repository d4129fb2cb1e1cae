//! A start that hangs in the kernel holds up no other task, and can be ended.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, Lease, UNTIL_GO, string, until, until_eq};

/// A program that prints `ran`, and that cannot be opened until the lease is dropped.
fn hanging_program(cluster: &Cluster) -> (String, Lease) {
    let path = cluster.path("hangs");
    fs::copy("/bin/echo", &path).unwrap();
    (format!("{} ran", path.display()), Lease::on(&path))
}

fn slow_starts(cluster: &Cluster) -> Vec<String> {
    let is_slow = |task: &serde_json::Value| {
        task["state"] == "starting" && string(&task["message"]).contains("to open \"/")
    };
    cluster
        .list("task")
        .into_iter()
        .filter(is_slow)
        .map(|task| string(&task["id"]).into())
        .collect()
}

#[test]
fn other_tasks_start_print_and_time_out_however_many_starts_hang() {
    let cluster = Cluster::with_agents(1, "cpus=128,mem=128GiB");
    let (program, lease) = hanging_program(&cluster);
    let mut stuck = cluster.start(&format!("run -n 100 -- {program}"));
    until_eq(100, || slow_starts(&cluster).len());

    assert_eq!(cluster.ok("run -- echo well"), "well\n");
    let outcome = cluster.offerd("run --timeout 100ms -- sleep 600");
    assert!(outcome.stderr.contains("ran past its timeout"), "{outcome:?}");
    assert_eq!(slow_starts(&cluster).len(), 100);
    assert_eq!(stuck.stderr().matches("is slow to start: it is waiting for the file").count(), 1);

    drop(lease);
    assert_eq!(stuck.wait().succeeded(), "ran\n".repeat(100));
}

#[test]
fn a_start_that_hangs_is_killed_or_times_out_and_its_program_never_runs() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let (program, _lease) = hanging_program(&cluster);
    let mut killed = cluster.start(&format!("run --grace 1h -- {program}"));
    let task = until(|| slow_starts(&cluster).pop());
    cluster.ok(&format!("task kill {task}"));
    let outcome = killed.wait();
    assert!(outcome.stdout.is_empty() && outcome.stderr.contains("killed"), "{outcome:?}");

    let job = cluster.submit(&format!("-- {program}"));
    let told = until(|| Some(cluster.job(&job)["slow_start"].as_str()?.to_owned()));
    assert!(told.starts_with("task 0 on agent-0 is waiting for the file system"), "{told}");
    cluster.ok(&format!("job kill {job}"));
    until_eq("killed", || cluster.job(&job)["state"].clone());

    let outcome = cluster.offerd(&format!("run --timeout 2s -- {program}"));
    let why = "did not start within 2s: it was waiting for the file system to open";
    assert!(outcome.code != 0 && outcome.stderr.contains(why), "{outcome:?}");
    assert_eq!(cluster.last_task()["reason"], "timed_out");
    assert_eq!(cluster.json("status")["allocated"]["cpus"], 0);
    assert_eq!(cluster.column("agent", "state"), ["active"]);
}

#[test]
fn a_start_that_hangs_past_the_agents_limit_runs_on_another_agent_and_costs_no_retry() {
    let mut cluster = Cluster::with_agents(0, "");
    let (_, _lease) = hanging_program(&cluster);
    let start = |cluster: &Cluster, name: &str, folder: &str| {
        let mut agent = cluster.command(&format!(
            "agent start --tethered --name {name} --resources cpus=1,mem=1GiB --start-timeout 1s"
        ));
        agent.env("PATH", cluster.path(folder));
        crate::harness::Process::start(agent)
    };
    cluster.agents.push(start(&cluster, "broken", ""));
    let mut run = cluster.start("run -- hangs ran");
    until_eq(true, || run.stderr().contains("did not start within 1s"));
    assert_eq!(cluster.last_task()["reason"], "start_timed_out");
    let explanation = || cluster.ok("explain default");
    until_eq(true, || explanation().contains("where its tasks have lately failed"));

    fs::create_dir(cluster.path("bin")).unwrap();
    std::os::unix::fs::symlink("/bin/echo", cluster.path("bin/hangs")).unwrap();
    cluster.agents.push(start(&cluster, "sound", "bin"));
    assert_eq!(run.wait().succeeded(), "ran\n");
}

#[test]
fn an_agent_restarts_while_a_start_hangs_and_adopts_it() {
    let mut cluster = Cluster::with_agents(0, "");
    cluster.agents.push(cluster.start_agent("a --until-eof --resources cpus=4,mem=8GiB"));
    let (program, lease) = hanging_program(&cluster);
    let mut other = cluster.start(&format!("run $ {UNTIL_GO}"));
    cluster.number_in("pid0");
    let mut stuck = cluster.start(&format!("run --timeout 1m -- {program}"));
    let task = until(|| slow_starts(&cluster).pop());

    cluster.agents[0].end_with(Signal::KILL);
    cluster.until_connected(0);
    cluster.agents[0] = cluster.start_agent("a --tethered --resources cpus=4,mem=8GiB");
    cluster.until_connected(1);
    cluster.write("go", "");
    other.wait().succeeded();
    assert_eq!(slow_starts(&cluster), [task]);
    drop(lease);
    assert_eq!(stuck.wait().succeeded(), "ran\n");
}
