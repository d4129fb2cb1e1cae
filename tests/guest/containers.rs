//! Containers in their tasks' cgroups, with each runtime.

use std::fs;

use super::cgroups::{Confined, SPIN};
use crate::harness::registry::Registry;
use crate::harness::{is_alive, until, until_eq};

#[test]
#[ignore = "run by tests/guest/run"]
fn runc_keeps_a_container_within_its_tasks_limits() {
    check("runc");
}

#[test]
#[ignore = "run by tests/guest/run"]
fn crun_keeps_a_container_within_its_tasks_limits() {
    check("crun");
}

fn check(runtime: &str) {
    let confined =
        Confined::with_user(0, &format!("--tethered --max-pids 40 --runtime /runtimes/{runtime}"));
    let cluster = &confined.cluster;
    let agent = cluster.json("agent show a");
    assert_eq!(
        (&agent["isolation"], &agent["containers"]),
        (&"cgroup".into(), &true.into()),
        "{agent}"
    );
    let registry = Registry::start(cluster);
    let image = format!("--image {}", registry.image("busybox:1"));

    // A program such as Java sizes itself by the limit that it reads.
    let script = "id -un; cat /sys/fs/cgroup/memory.max; dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 600";
    let outcome = confined.run(&image, script).wait();
    assert_eq!((outcome.code, &*outcome.stdout), (137, "nobody\n67108864\n"), "{outcome:?}");
    assert_eq!(cluster.last_task()["reason"], "out_of_memory");

    let outcome = confined.run(&image, "while :; do sleep 600 & echo; done").wait();
    assert!(outcome.stdout.len() == 38 && outcome.stderr.contains("can't fork"), "{outcome:?}");

    cluster.ok("config set revoke-under 0s");
    cluster.ok("role set b --guarantee cpus=2");
    let mut run = confined.run(
        &format!("{image} --role a --cpus 0.2 --cap-cpus"),
        &format!("trap 'exit 7' TERM; echo; {SPIN}"),
    );
    let task = cluster.only_task();
    let figure = |file, key| confined.figure(&format!("a.tasks/{task}/{file}"), key);
    until_eq("\n", || run.stdout());
    until(|| {
        cluster.last_task()["used"]["cpus"].as_f64().filter(|cpus| (0.15..0.25).contains(cpus))
    });
    let pids = confined.file(&format!("a.tasks/{task}/cgroup.procs"));
    assert_eq!(pids.lines().count(), 2, "{pids}");
    let within = |command| cluster.ok(&format!("task exec {task} -- {command}"));
    assert_eq!(within("cat /proc/self/cgroup /sys/fs/cgroup/memory.max"), "0::/\n67108864\n");
    let other = cluster.submit("--role b --cpus 2 --mem 64MiB -- sleep 600");
    until_eq(1, || figure("cgroup.events", "frozen"));
    cluster.ok(&format!("job kill {other}"));
    until_eq(0, || figure("cgroup.events", "frozen"));
    cluster.ok(&format!("task kill {task}"));
    run.wait();
    assert_eq!(cluster.json(&format!("task show {task}"))["exit_code"], 7);
    assert!(!pids.lines().any(|pid| is_alive(pid.parse().unwrap())));

    until_eq(0, || confined.task_cgroups());
    let made = fs::read_dir("/sys/fs/cgroup").unwrap().flatten().map(|entry| entry.file_name());
    assert!(!Vec::from_iter(made).contains(&"task".into()), "the runtime has made a cgroup");
}
