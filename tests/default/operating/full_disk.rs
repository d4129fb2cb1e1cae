//! What users are told while the master's disk is full. A limit on the size of its files stands in for that.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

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
