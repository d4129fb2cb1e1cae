//! Schedules on a real clock. `offerd_jobs::schedule` tests summer time and missed times on a virtual one.

use std::collections::BTreeSet;

use crate::harness::{Cluster, UNTIL_GO, number, until_eq};

const EVERY_SECOND: &str = "* * * * * *";

/// `line` is the schedule's name and flags, and then ` $ ` and a script.
pub(crate) fn add_for_every_second(cluster: &Cluster, line: &str) {
    let (head, script) = line.split_once(" $ ").unwrap();
    let mut command = cluster.command(&format!("cron add {head} --mem 16 --cpus 0.1"));
    command.args([
        EVERY_SECOND,
        "--env",
        &format!("T={}", cluster.path("").display()),
        "--",
        "sh",
        "-c",
        script,
    ]);
    crate::harness::Process::start(command).wait().succeeded();
}

/// The lines that runs have appended to `$T/times`.
pub(crate) fn times(cluster: &Cluster) -> Vec<String> {
    std::fs::read_to_string(cluster.path("times"))
        .unwrap_or_default()
        .lines()
        .map(Into::into)
        .collect()
}

#[test]
fn each_time_fires_once_through_restarts_and_none_after_removal() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=1GiB");
    add_for_every_second(&cluster, "tick --overlap $ echo $OFFERD_SCHEDULED_AT >> $T/times");
    for _ in 0..2 {
        let before = times(&cluster).len();
        until_eq(true, || times(&cluster).len() >= before + 2);
        cluster.restart_master();
    }
    cluster.ok("cron remove tick");
    let jobs = || cluster.list("job");
    until_eq(true, || jobs().iter().all(|job| job["state"] == "finished"));
    let times = times(&cluster);
    assert_eq!((BTreeSet::from_iter(&times).len(), jobs().len()), (times.len(), times.len()));
    cluster.offerd("cron remove tick").failed(1, &["tick"]);
}

#[test]
fn a_time_is_skipped_and_reported_while_the_last_run_is_under_way() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=1GiB");
    add_for_every_second(&cluster, &format!("slow $ {UNTIL_GO}"));
    let count = |key| number(&cluster.list("cron")[0][key]);
    until_eq(true, || count("skipped") >= 2.0);
    assert_eq!(count("runs"), 1.0);
    until_eq(true, || cluster.ok("events --kind schedule").contains("skipped"));
    cluster.write("go", "");
    until_eq(true, || count("runs") >= 2.0);
}

#[test]
fn a_run_has_the_files_that_came_with_its_schedule() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=1GiB");
    let file = cluster.write("input", "kept\n");
    add_for_every_second(&cluster, &format!("copy --file {file} $ cat input >> $T/times"));
    cluster.restart_from_backup();
    let before = times(&cluster).len();
    until_eq(true, || times(&cluster).len() >= before + 2);
    assert!(times(&cluster).iter().all(|line| line == "kept"));
}

#[test]
fn a_wrong_schedule_is_refused_with_its_cause() {
    let cluster = Cluster::with_agents(0, "");
    cluster.ok("cron add report @daily -- true");
    for (line, code, cause) in [
        ("report @hourly", 1, "--replace"),
        ("other @daily --timezone Mars/Olympus", 2, "Mars/Olympus"),
        ("other sometimes", 2, "sometimes"),
    ] {
        cluster.offerd(&format!("cron add {line} -- true")).failed(code, &[cause]);
    }
    assert_eq!(cluster.column("cron", "times"), ["@daily"]);
    cluster.ok("cron add report @hourly --replace -- true");
    assert_eq!(cluster.column("cron", "times"), ["@hourly"]);
}
