use std::path::Path;

use rustix::process::Signal;

use super::{LONG, cluster_of, command, script, tool};
use crate::harness::{Cluster, Process, within};

/// The sum of the squares of the numbers below 100,000.
const SUM: &str = "333328333350000\n";

/// Starts a Spark job. The role is also the job's name.
fn submit(cluster: &Cluster, role: &str, flags: &str, mode: &str) -> Process {
    let program = Path::new(&cluster.program).with_file_name("offerd-spark");
    let mut command = command(cluster, program.to_str().unwrap());
    command.env("PATH", format!("{}:{}", tool("python/bin"), std::env::var("PATH").unwrap()));
    command
        .env_remove("SPARK_HOME")
        .args(["--host", "127.0.0.1", "--role", role])
        .args(flags.split_whitespace());
    command.args([
        "--",
        "--conf",
        "spark.log.level=WARN",
        "--conf",
        "spark.dynamicAllocation.executorIdleTimeout=5s",
    ]);
    command.arg(script("spark_job.py")).arg(cluster.path("")).args([role, mode]);
    Process::start(command)
}

/// The tasks of a role that are running, and on which its job has done work.
fn at_work(cluster: &Cluster, role: &str) -> Vec<serde_json::Value> {
    let mut tasks = cluster.list("task");
    tasks.retain(|task| {
        task["state"] == "running"
            && cluster.path(&format!("{role}-on-{}", task["id"].as_str().unwrap())).exists()
    });
    tasks
}

#[track_caller]
fn finish(mut job: Process) {
    within(LONG, true, || job.has_ended());
    assert!(job.wait().succeeded().ends_with(SUM), "{}", job.stdout());
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn two_jobs_settle_at_their_weights_and_both_are_right() {
    let cluster = cluster_of(&["cpus=3,mem=16GiB", "cpus=2,mem=16GiB"]);
    cluster.ok("role set heavy --weight 4");
    let cores = || ["heavy", "light"].map(|role| at_work(&cluster, role).len());
    let flags = "--worker cpus=1,mem=1536MiB --grace 10s";
    let light = submit(&cluster, "light", flags, "busy");
    within(LONG, [0, 5], cores);

    let heavy = submit(&cluster, "heavy", flags, "busy");
    within(LONG, [4, 1], cores);
    assert_eq!(cluster.running(["heavy", "light"]), [4, 1]);
    // How often room changes hands on the way depends on how fast Spark's stages follow one another.
    let decommissioned =
        [&heavy, &light].map(|job| job.stderr().matches("decommissioning worker").count() as u64);
    assert!(
        decommissioned == [0, cluster.revocations()] && decommissioned[1] >= 4,
        "{decommissioned:?}"
    );

    cluster.write("go", "");
    finish(heavy);
    finish(light);
    within(LONG, [0, 0], || ["task", "framework"].map(|noun| cluster.list(noun).len()));
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn a_job_runs_on_the_cpus_that_another_holds_idle() {
    let cluster = cluster_of(&["cpus=1,mem=16GiB"]);
    cluster.ok("role set owner --guarantee cpus=1,mem=2GiB");
    let owner = submit(&cluster, "owner", "--max-workers 1", "idle");
    within(LONG, true, || owner.stdout().contains("idle"));

    finish(submit(
        &cluster,
        "borrower",
        "--borrow --max-workers 1 --worker cpus=0.25,mem=2GiB",
        "brief",
    ));
    let tasks = cluster.json("task list --all --role borrower");
    let tasks = tasks.as_array().unwrap();
    assert!(!tasks.is_empty() && tasks.iter().all(|task| task["class"] == "borrowed"), "{tasks:?}");
    assert_eq!(at_work(&cluster, "owner").len(), 1);

    cluster.write("go", "");
    finish(owner);
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn workers_go_when_the_job_has_no_use_for_them_or_is_interrupted() {
    let cluster = cluster_of(&["cpus=2,mem=16GiB"]);
    let mut job = submit(&cluster, "etl", "", "busy-then-idle");
    within(LONG, 2, || at_work(&cluster, "etl").len());
    cluster.write("go", "");
    within(LONG, [1], || cluster.running(["etl"]));

    assert_eq!(job.end_with(Signal::TERM).code, 143);
    within(LONG, [0, 0], || ["task", "framework"].map(|noun| cluster.list(noun).len()));
}
