//! `offerd demo` and `offerd dev`.

use rustix::process::Signal;

use crate::harness::{Cluster, is_alive, until_eq};

#[test]
fn the_demo_shows_both_splits_and_cleans_up() {
    let cluster = Cluster::unstarted();
    let outcome = cluster.offerd("demo");
    assert_eq!((outcome.code, outcome.stderr.as_str()), (0, ""), "{outcome:?}");
    for step in ["prod 16  batch  4  revoked 16", "prod  4  batch 16  revoked 28"] {
        assert!(outcome.stdout.contains(step), "{outcome:?}");
    }
    assert_eq!(std::fs::read_dir(cluster.path("")).unwrap().count(), 0);
}

#[test]
fn a_dev_cluster_is_found_with_no_flags_and_takes_its_tasks_with_it_however_it_ends() {
    for (signal, code) in [(Signal::INT, 0), (Signal::KILL, -9)] {
        let cluster = Cluster::unstarted();
        let mut dev =
            cluster.start("dev --agents 2 --resources cpus=1,mem=1GiB --listen 127.0.0.1:0");
        until_eq(true, || dev.stderr().contains("is ready"));
        assert_eq!(cluster.list("agent").len(), 2);
        cluster.offerd("dev --listen 127.0.0.1:0").failed(1, &["another master"]);

        let _run = cluster
            .start("run $ echo $PPID > $T/keeper; setsid sleep 600 & echo $! > $T/pid; wait");
        let pids = ["pid", "keeper"].map(|name| cluster.number_in(name));
        assert_eq!(dev.end_with(signal).code, code);
        until_eq([false; 2], || pids.map(is_alive));
    }
}
