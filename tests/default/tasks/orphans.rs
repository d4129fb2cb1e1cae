//! Processes of a task whose parents have exited.

use std::fs;

use crate::harness::{Cluster, UNTIL_GO, is_alive, number, until, until_eq};

/// A daemon with no parent, no variables and a session of its own. It writes its pid to `$T/NAME`.
fn daemon(name: &str, script: &str) -> String {
    format!("(setsid env -i T=$T sh -c 'echo $$ > $T/{name}; {script}' &)")
}

#[test]
fn orphans_that_exit_leave_no_zombies_under_a_program_that_never_reaps() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let orphans =
        format!("for i in $(seq 50); do (sh -c 'echo $$ >> $T/marks; {UNTIL_GO}' &); done");
    let _run = cluster.start(&format!("run $ {orphans}; echo $$ > $T/first; exec sleep 600"));
    let first = cluster.number_in("first");
    until_eq("sleep\n", || fs::read_to_string(format!("/proc/{first}/comm")).unwrap());
    until_eq(50, || cluster.marks().len());
    cluster.write("go", "");
    // A zombie keeps its folder.
    let is_listed = |pid: &&u64| fs::exists(format!("/proc/{pid}")).unwrap();
    until_eq(0, || cluster.marks().iter().filter(is_listed).count());
    assert!(is_alive(first));
}

#[test]
fn a_daemon_is_measured_and_stopped_with_its_own_task_and_no_other() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let saver = "trap \"echo saved > $T/saved; exit\" TERM; dd if=/dev/zero bs=30M count=1 | sleep 600 & wait";
    let mut run = cluster.start(&format!("run --grace 1m $ {}; sleep 600", daemon("own", saver)));
    let (own, task) = (cluster.number_in("own"), cluster.only_task());
    until(|| (number(&cluster.last_task()["used"]["mem"]) > f64::from(30 << 20)).then_some(()));

    let wait = "until test -s $T/other; do sleep 0.01; done";
    cluster.ok(&format!("run $ {}; {wait}", daemon("other", "exec sleep 600")));
    assert_eq!([own, cluster.number_in("other")].map(is_alive), [true, false]);

    cluster.ok(&format!("task kill {task}"));
    run.wait();
    assert_eq!(fs::read_to_string(cluster.path("saved")).unwrap(), "saved\n");
}

#[test]
fn a_daemon_that_cannot_be_traced_lives_as_long_as_any_task_that_may_own_it() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let untraceable = daemon("daemon", "exec sleep 600");
    let mut run =
        cluster.start(&format!("run $ ulimit -S -m unlimited; {untraceable}; {UNTIL_GO}"));
    let pid = cluster.number_in("daemon");
    cluster.ok("run -- true");
    assert!(is_alive(pid));
    cluster.write("go", "");
    run.wait().succeeded();
    assert!(!is_alive(pid));
}
