//! What users are told while the master's disk is full. A limit on the size of its files stands in for that.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::harness::metrics::metrics;
use crate::harness::{Cluster, UNTIL_GO, string, until_eq};

fn limit_files_to(cluster: &Cluster, bytes: Option<u64>) {
    let master = Pid::from_raw(cluster.master.as_ref().unwrap().pid());
    prlimit(master, Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

fn is_failing(cluster: &Cluster) -> bool {
    cluster.json("status")["store"]["state"] == "failing"
}

#[test]
fn a_store_that_is_nearly_full_or_failing_is_named_until_it_has_room() {
    let mut cluster = Cluster::unstarted();
    cluster.start_master_with("--metrics-listen 127.0.0.1:0");
    limit_files_to(&cluster, Some(fs::metadata(cluster.path("data/store.redb")).unwrap().len()));
    until_eq(true, || cluster.ok("status").contains("nearly full: the store"));
    assert_eq!(metrics(&cluster)["offerd_store_nearly_full"], 1.0);

    // Nothing tries an upload again, so the master must find out by itself when there is room.
    limit_files_to(&cluster, Some(4096));
    let submit = format!("run --detach --file {} -- true", cluster.write("file", ""));
    cluster.offerd(&submit).failed(1, &["cannot write to the store"]);
    let store = &cluster.json("status")["store"];
    assert_eq!(store["state"], "failing");
    assert!(
        ["store.redb", "make room"].iter().all(|part| string(&store["problem"]).contains(part))
    );
    assert!(cluster.ok("status").contains("failing: cannot write to the store"));
    limit_files_to(&cluster, None);
    until_eq(false, || is_failing(&cluster));
    assert_eq!(metrics(&cluster)["offerd_store_failing"], 0.0);
}

#[test]
fn a_job_that_waits_for_the_store_says_so_and_goes_on_when_there_is_room() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let job = cluster.submit(&format!("-n 3 $ {UNTIL_GO}"));
    cluster.only_task();
    limit_files_to(&cluster, Some(4096));
    cluster.write("go", "");
    until_eq("store", || cluster.job(&job)["waiting"]["wait"].clone());
    for line in [format!("job show {job}"), format!("explain {job}")] {
        let text = cluster.ok(&line);
        assert!(text.contains("store.redb") && !text.contains("declined"), "{text}");
    }
    limit_files_to(&cluster, None);
    cluster.ok(&format!("job wait {job}"));
}

/// Runs a job of 20 tasks, of which 10 end while the history cannot be written. The store is left writable, as it is
/// while it has free pages. So the history's folder is replaced by a file, which `mend` undoes.
fn run_with_no_history(cluster: &Cluster) -> (String, impl FnOnce() + use<>) {
    let (folder, aside) = (cluster.path("data/history"), cluster.path("data/aside"));
    let script = format!("test $OFFERD_TASK_INDEX -lt 10 || {{ {UNTIL_GO}; }}; echo line");
    let job = cluster.submit(&format!("-n 20 $ {script}"));
    let is_written = || fs::read_dir(cluster.path("data/gaps/history")).unwrap().count() == 0;
    until_eq(true, || cluster.job(&job)["succeeded"] == 10 && folder.exists() && is_written());
    fs::rename(&folder, &aside).and_then(|()| fs::write(&folder, "")).unwrap();
    cluster.write("go", "");
    cluster.ok(&format!("job wait {job}"));
    until_eq(0, || cluster.list("framework").len());
    (job, move || fs::remove_file(&folder).and_then(|()| fs::rename(&aside, &folder)).unwrap())
}

#[test]
fn history_that_could_not_be_written_is_written_when_there_is_room() {
    let mut cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let (job, mend) = run_with_no_history(&cluster);
    mend();
    cluster.master.take().unwrap().end_with(Signal::TERM);
    cluster.start_master();
    let logs = cluster.offerd(&format!("job logs {job}"));
    assert_eq!((logs.code, logs.stdout.lines().count(), logs.stderr.as_str()), (0, 20, ""));
}

#[test]
fn history_that_was_never_written_is_a_gap_to_every_reader() {
    let mut cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let (job, mend) = run_with_no_history(&cluster);
    cluster.kill_master();
    mend();
    cluster.start_master();
    let logs = cluster.offerd(&format!("job logs {job}"));
    assert!(logs.code == 1 && logs.stderr.contains("the history lacks 10 tasks"), "{logs:?}");
    for line in [format!("job logs {job}"), format!("job show {job}"), "usage --since 1h".into()] {
        let outcome = cluster.offerd(&line);
        assert!(outcome.stderr.contains("could not write to its disk"), "{outcome:?}");
    }

    let later = cluster.submit("-- echo later");
    let logs = cluster.offerd(&format!("job logs -f {later}"));
    assert_eq!((logs.code, logs.stdout.as_str(), logs.stderr.as_str()), (0, "later\n", ""));
}

#[test]
fn a_gap_in_the_events_is_marked_even_if_no_byte_can_be_written() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let _run = cluster.start(&format!("run $ {UNTIL_GO}"));
    let task = cluster.only_task();
    limit_files_to(&cluster, Some(0));
    cluster.offerd(&format!("task kill {task}"));
    let is_told =
        |cluster: &Cluster| cluster.offerd("events").stderr.contains("could not write to its disk");
    until_eq(true, || is_told(&cluster));
    cluster.kill_master();
    cluster.start_master();
    assert!(is_told(&cluster));
}
