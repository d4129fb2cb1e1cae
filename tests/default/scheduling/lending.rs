//! Lending with real processes. An agent lends only cpus that are really idle, so these run alone.

use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::harness::{Cluster, Process, Turn, is_alive, until_eq};

const SPIN: &str = "while :; do :; done";

/// An agent that offers one cpu. It and its tasks are all kept to one, so they really contend.
fn on_one_cpu() -> Cluster {
    let mut cluster = Cluster::with_agents(0, "");
    let allowed = sched_getaffinity(None).unwrap();
    let mut one = CpuSet::new();
    one.set((0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap());
    let mut agent = cluster
        .command("agent start --name a --tethered --resources cpus=1,mem=8GiB --lend-warmup 1s");
    #[expect(unsafe_code, reason = "there is no safe way to act between fork and exec")]
    // SAFETY: it is one system call.
    unsafe {
        agent.pre_exec(move || Ok(sched_setaffinity(None, &one)?))
    };
    cluster.agents = vec![Process::start(agent)];
    cluster.until_connected(1);
    cluster
}

/// Starts a task that holds the cpu, and sleeps until there is a file `go`. Returns its pid too.
fn sleepy_owner(cluster: &Cluster) -> (Process, i32) {
    let run = cluster.start(&format!(
        "run --role owner $ echo $$ > $T/owner; until test -e $T/go; do sleep 0.1; done; {SPIN}"
    ));
    cluster.ok("role set owner --guarantee cpus=1");
    (run, cluster.number_in("owner"))
}

fn stat(pid: i32) -> procfs::process::Stat {
    procfs::process::Process::new(pid).unwrap().stat().unwrap()
}

#[test]
fn an_owner_that_wakes_gets_its_cpu_back_from_busy_borrowers() {
    let _alone = Turn::alone();
    let cluster = on_one_cpu();
    let (_owner, owner) = sleepy_owner(&cluster);
    // They ignore SIGTERM, so that it is their priority that is tested, and not their eviction.
    let _borrowers = cluster.start(&format!("run --borrow --role b -n 3 --cpus 0.25 $ trap '' TERM; echo $$ > $T/pid$OFFERD_TASK_INDEX; {SPIN}"));
    let borrowers = ["pid0", "pid1", "pid2"].map(|name| cluster.number_in(name));
    let status = cluster.json("status");
    assert_eq!([&status["allocated"]["cpus"], &status["borrowed"]["cpus"]], [1.0, 0.75]);
    assert_eq!(cluster.last_task()["class"], "borrowed");
    let first_to_die =
        std::fs::read_to_string(format!("/proc/{}/oom_score_adj", borrowers[0])).unwrap();
    assert_eq!(first_to_die, "1000\n");

    // With no borrowers the owner would get all of the cpu, so compare its time with the total.
    let ticks = |pids: &[i32]| {
        pids.iter().map(|&pid| stat(pid)).map(|stat| stat.utime + stat.stime).sum::<u64>()
    };
    cluster.write("go", "");
    let idle = ticks(&[owner]);
    until_eq(true, || ticks(&[owner]) > idle + 2);
    let before = [ticks(&[owner]), ticks(&borrowers)];
    until_eq(true, || {
        // Looking more often would take time from the cpu that is being measured.
        std::thread::sleep(Duration::from_millis(200));
        ticks(&[owner]) >= before[0] + 200
    });
    let [own, theirs] = [ticks(&[owner]) - before[0], ticks(&borrowers) - before[1]];
    assert!(
        own * 10 >= (own + theirs) * 9,
        "the owner got {own} ticks, and the borrowers {theirs}"
    );
}

#[test]
fn an_agent_evicts_borrowers_with_no_master_and_their_job_takes_that_as_no_failure() {
    let _alone = Turn::alone();
    let mut cluster = on_one_cpu();
    let (owner, _) = sleepy_owner(&cluster);
    let mut run = cluster.start(
        "run --borrow --role b --cpus 0.5 $ test -e $T/go || { echo $$ > $T/pid; sleep 600; }",
    );
    let borrower = cluster.number_in("pid");
    cluster.kill_master();
    cluster.write("go", "");
    until_eq(false, || is_alive(borrower));

    cluster.start_master();
    until_eq(true, || {
        run.stderr()
            .contains("revoked: the cpus that it borrowed are needed again; it will run again")
    });
    assert_eq!(cluster.last_task()["reason"], "evicted");
    until_eq(true, || owner.stderr().contains("reconnected"));
    drop(owner);
    run.wait().succeeded();
}

#[test]
fn batch_work_borrows_the_cpu_of_an_idle_service() {
    let _alone = Turn::alone();
    let cluster = on_one_cpu();
    cluster.deploy(&cluster.service_file(
        "web",
        "sleep 600",
        "cpus = 1\nupdate.min-healthy = '0s'",
    ));
    let copy = cluster.endpoints("web", "task");
    // With the whole cpu guaranteed to the service, the batch task cannot have it by revocation.
    cluster.ok("role set default --guarantee cpus=1");
    cluster.ok("run --borrow --role batch --cpus 0.5 -- true");
    assert_eq!(cluster.last_task()["class"], "borrowed");
    assert_eq!(cluster.endpoints("web", "task"), copy);
}
