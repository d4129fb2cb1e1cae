use super::{cluster_of, command, script, tool};
use crate::harness::{Cluster, Process, until_eq};

/// The job's whole output. It ends with the sum of the squares of the numbers below 100,000.
const PRINTED: &str = "midway\n333328333350000\n";

fn start(cluster: &Cluster, mode: &str) -> Process {
    let mut command = command(cluster, &tool("python/bin/python"));
    command.args([&script("dask_job.py"), mode]);
    let job = Process::start(command);
    until_eq("midway\n", || job.stdout());
    job
}

fn finish(cluster: &Cluster, mut job: Process, workers_left: usize) {
    cluster.write("go", "");
    until_eq(PRINTED, || job.stdout());
    until_eq(workers_left, || cluster.list("task").len());
    cluster.write("end", "");
    job.wait().succeeded();
    until_eq([0, 0], || ["task", "framework"].map(|noun| cluster.list(noun).len()));
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn the_answer_is_right_though_half_the_workers_are_revoked_midway() {
    let cluster = cluster_of(&["cpus=2,mem=8GiB"; 2]);
    let job = start(&cluster, "scale");
    let mut other = cluster.start("run --role other -n 2 -- sleep 600");
    until_eq([2, 2], || cluster.running(["science", "other"]));
    assert_eq!(cluster.revocations(), 2);

    cluster.write("go", "");
    until_eq(PRINTED, || job.stdout());
    // The workers that left handed their results over, so nothing was worked out twice.
    assert_eq!(cluster.marks(), Vec::from_iter(0..20));
    other.end_with(rustix::process::Signal::TERM);
    finish(&cluster, job, 1);
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn an_adaptive_cluster_grows_and_shrinks_through_a_master_restart_and_a_drain() {
    let mut cluster = cluster_of(&["cpus=3,mem=8GiB"; 2]);
    let job = start(&cluster, "adapt");
    until_eq([3], || cluster.running(["science"]));
    let workers = cluster.column("task", "id");
    cluster.kill_master();
    cluster.start_master();
    until_eq(["true"], || cluster.column("framework", "connected"));
    until_eq(workers, || cluster.column("task", "id"));

    cluster.ok("agent drain agent-0 --wait");
    until_eq(["agent-1"; 3], || cluster.column("task", "agent"));
    finish(&cluster, job, 0);
}

#[test]
#[ignore = "needs the engines: see tests/engines/run"]
fn workers_hash_alike_and_have_the_variables_of_a_nanny_unless_the_user_sets_them() {
    let cluster = cluster_of(&["cpus=3,mem=8GiB"]);
    let mut command = command(&cluster, &tool("python/bin/python"));
    for name in ["PYTHONHASHSEED", "OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"] {
        command.env_remove(name);
    }
    command
        .arg(script("dask_groups.py"))
        .envs([("MKL_NUM_THREADS", "2"), ("OPENBLAS_NUM_THREADS", "2")]);
    assert_eq!(Process::start(command).wait().succeeded(), "10 groups\n1 3 2 65536\n");
}
