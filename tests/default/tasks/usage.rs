//! What the agent measures of real processes.

use std::time::{Duration, Instant};

use crate::harness::{Cluster, number, until, until_eq};

const MIB: f64 = (1 << 20) as f64;

/// `dd` fills its one buffer over and over. It gets a whole core only on an idle machine, so its
/// use is compared with the kernel's own count for that process.
fn shows_one_core_and_200_mib(wrapper: &str) {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    cluster
        .write("burn", "echo $$ > $T/pid; exec dd if=/dev/zero of=/dev/null bs=200M count=100000");
    let _run = cluster.start(&format!("run --role hot $ {wrapper}"));
    let burner = procfs::process::Process::new(cluster.number_in("pid")).unwrap();
    let cpu_seconds = || {
        burner
            .stat()
            .map(|stat| (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
            .unwrap()
    };

    until_eq("about right", || {
        let (start, before) = (Instant::now(), cpu_seconds());
        // This waits for nothing. A rate needs an interval, and the agent's is a second too.
        std::thread::sleep(Duration::from_secs(1));
        let truth = (cpu_seconds() - before) / start.elapsed().as_secs_f64();
        let used = cluster.list("task")[0]["used"].clone();
        let (cpus, mem) = (used["cpus"].as_f64().unwrap(), used["mem"].as_f64().unwrap() / MIB);
        let right = (0.85..1.15).contains(&(cpus / truth)) && (200.0..205.0).contains(&mem);
        if right { "about right".into() } else { format!("{used} for {truth} cpus") }
    });
    for sum in [
        &cluster.list("role")[0],
        &cluster.list("agent")[0],
        &cluster.list("framework")[0],
        &cluster.json("status"),
    ] {
        assert!(
            sum["used"]["mem"].as_f64().unwrap() >= 200.0 * MIB && sum["allocated"]["cpus"] == 1,
            "{sum}"
        );
    }
    until(|| cluster.list("agent")[0]["host_used"]["cpus"].as_f64().filter(|&cpus| cpus > 0.0));
}

#[test]
fn a_task_that_burns_a_core_and_touches_200_mib_shows_that() {
    shows_one_core_and_200_mib("exec sh $T/burn");
}

#[test]
fn so_does_one_whose_orphaned_grandchild_does_the_work() {
    shows_one_core_and_200_mib("sh -c 'setsid sh $T/burn &'; sleep 600");
}

#[test]
fn capacity_is_detected_less_the_reserve() {
    let mut cluster = Cluster::with_agents(0, "");
    cluster.agents =
        ["a --tethered", "b --tethered --system-reserve mem=100MiB --attribute rack=r1"]
            .map(|line| cluster.start_agent(line))
            .into();
    cluster.until_connected(2);
    let [a, b] = ["a", "b"].map(|name| cluster.json(&format!("agent show {name}")));
    let allowed = std::thread::available_parallelism().unwrap().get() as f64;
    assert_eq!(a["capacity"]["cpus"].as_f64().unwrap().floor().max(1.0), allowed);
    assert_eq!(
        a["capacity"]["mem"].as_f64().unwrap() - b["capacity"]["mem"].as_f64().unwrap(),
        100.0 * MIB
    );
    assert_eq!(b["attributes"]["rack"], "r1");
}

#[test]
fn usage_ranks_frameworks_by_what_they_leave_idle_and_suggests_a_shape() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    let _runs = [
        cluster.start("run --name snug --role a --cpus 0.1 --mem 20MiB -- sleep 600"),
        cluster.start(
            "run --name roomy --role b --cpus 4 $ dd if=/dev/zero bs=100M count=1 | sleep 600",
        ),
    ];
    let ranked = |flags: &str| cluster.json(&format!("usage {flags}")).as_array().unwrap().clone();
    let suggested = |view: &serde_json::Value| view["suggestions"][0]["suggested"].clone();
    let snug = serde_json::json!({"cpus": 0.1, "mem": 16 << 20});
    let roomy = serde_json::json!({"cpus": 0.1, "mem": 128 << 20});
    until_eq(vec![roomy, snug], || ranked("").iter().map(suggested).collect::<Vec<_>>());
    let roles = ranked("--roles");
    assert_eq!([&roles[0]["name"], &roles[1]["name"]], ["b", "a"]);
    assert!((0.4..=0.5).contains(&roles[0]["idle_share"].as_f64().unwrap()), "{}", roles[0]);
    assert!(cluster.ok("usage").contains("cpus=4,mem=1GiB -> cpus=0.1,mem=128MiB"));
}

#[test]
fn a_task_too_short_to_be_sampled_still_has_its_cpu_time_and_its_peak() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    cluster.ok("run -- dd if=/dev/zero of=/dev/null bs=100M count=1");
    let consumed = cluster.last_task()["consumed"].clone();
    let peak = consumed["peak_mem"].as_f64().unwrap() / MIB;
    assert!((100.0..110.0).contains(&peak) && number(&consumed["cpu_time"]) > 0.001, "{consumed}");
}
