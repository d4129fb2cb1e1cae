//! Limits without a cgroup, and what tasks leave on the disk.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, UNTIL_GO, is_alive, number, until, until_eq};

fn with_flags(flags: &str) -> Cluster {
    Cluster::with_agents(1, &format!("cpus=4,mem=8GiB,disk=1GiB {flags}"))
}

#[test]
fn an_agent_says_why_it_has_no_cgroups_and_does_not_start_if_they_were_asked_for() {
    let cluster = with_flags("");
    let agent = cluster.json("agent show agent-0");
    let why = agent["isolation_reason"].as_str().unwrap();
    assert!(agent["isolation"] == "processes" && why.contains("cgroup"), "{agent}");
    assert!(cluster.ok("agent show agent-0").contains(&format!("processes, since {why}")));
    cluster
        .offerd("agent start --name b --isolation cgroup")
        .failed(1, &["cannot use cgroups", why]);
}

#[test]
fn a_task_over_its_memory_is_killed_with_that_reason_even_while_there_is_no_master() {
    let mut cluster = with_flags("");
    let mut run = cluster.start("run --mem 50MiB $ echo $$ > $T/pid; until test -e $T/go; do sleep 0.02; done; dd if=/dev/zero bs=100M count=1 | sleep 600");
    let pid = cluster.number_in("pid");
    cluster.kill_master();
    cluster.write("go", "");
    until_eq(false, || is_alive(pid));
    cluster.start_master();
    let outcome = run.wait();
    assert!(
        outcome.code != 0
            && outcome.stderr.contains("ran out of memory: it was allocated 50MiB, and used"),
        "{outcome:?}"
    );
    let task = cluster.last_task();
    assert_eq!([&task["state"], &task["reason"]], ["failed", "out_of_memory"]);
}

#[test]
fn memory_that_forked_processes_share_is_held_against_the_task_once() {
    let cluster = with_flags("");
    let mut run = cluster.start("run --mem 150MiB $ big=$(head -c 20000000 /dev/zero | tr '\\0' x); for i in 1 2 3 4 5 6 7 8 9 10; do (until test -e $T/go; do sleep 0.2; done) & done; wait");
    let task = cluster.only_task();
    let shown = || cluster.json(&format!("task show {task}"));
    let seen_over =
        until(|| Some(shown()).filter(|task| number(&task["used"]["mem"]) > f64::from(150 << 20)));
    // If the agent took it to be over its limit, it would be stopped before the next sample.
    until(|| (shown()["consumed"] != seen_over["consumed"]).then_some(()));
    cluster.write("go", "");
    run.wait().succeeded();
}

#[test]
fn a_task_over_its_disk_is_stopped_with_that_reason() {
    let cluster = with_flags("");
    let outcome = cluster.offerd(
        "run --resources disk=1MiB $ head -c 3000000 /dev/urandom > big; sync big; sleep 600",
    );
    assert!(
        outcome.stderr.contains("ran out of disk: it was allocated 1MiB, and used 2.9MiB"),
        "{outcome:?}"
    );
    assert_eq!(cluster.last_task()["reason"], "out_of_disk");
}

#[test]
fn only_the_end_of_long_output_is_kept_and_a_follower_sees_it_across_rotations() {
    let cluster = with_flags("--max-output 8KiB");
    let _run = cluster.start("run $ seq 1000; until test -e $T/go; do sleep 0.02; done; seq 1001 2000; until test -e $T/more; do sleep 0.02; done; seq 2001 99999");
    let task = cluster.only_task();
    let mut follower = cluster.start(&format!("task logs -f {task}"));
    let up_to = |last| (1..=last).map(|number| format!("{number}\n")).collect::<String>();
    until_eq(up_to(1000), || follower.stdout());
    cluster.write("go", "");
    until_eq(up_to(2000), || follower.stdout());
    cluster.write("more", "");
    assert!(follower.wait().succeeded().ends_with("\n99999\n"));

    let late = cluster.offerd(&format!("task logs {task}"));
    assert!(
        (6 << 10..=8 << 10).contains(&late.stdout.len()) && up_to(99999).ends_with(&late.stdout)
    );
    assert!(
        late.stderr.contains("KiB of the output of task") && late.stderr.contains("--max-output"),
        "{}",
        late.stderr
    );
}

#[test]
fn what_an_ended_task_left_is_removed_by_age_and_what_a_running_one_has_is_not() {
    let cluster = with_flags("--keep-sandboxes 1s");
    let running = cluster.start("run $ echo running | tee result; sleep 600");
    until_eq("running\n", || running.stdout());
    let task = cluster.only_task();
    cluster.ok("run $ echo ended | tee result");
    let names = |folder: &str| {
        let entries = fs::read_dir(cluster.path("data/agents/agent-0").join(folder)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect::<Vec<_>>()
    };
    until_eq([vec![task.clone()], vec![format!("{task}.out")]], || ["tasks", "output"].map(names));
    running.signal(Signal::TERM);
}

#[test]
fn shared_memory_that_a_task_fills_counts_toward_its_memory_and_what_it_only_reads_does_not() {
    let cluster = with_flags("");
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let name = file.path().display();
    let outcome = cluster
        .offerd(&format!("run --mem 20MiB $ exec 3> {name}; head -c 60M /dev/zero >&3; sleep 600"));
    assert!(outcome.stderr.contains("ran out of memory: it was allocated 20MiB"), "{outcome:?}");

    let mut reader = cluster.start(&format!("run --mem 20MiB $ exec 3< {name}; {UNTIL_GO}"));
    for _ in 0..2 {
        let seen = cluster.json(&format!("task show {}", cluster.only_task()))["used"].clone();
        until(|| (cluster.last_task()["used"] != seen).then_some(()));
    }
    cluster.write("go", "");
    reader.wait().succeeded();
}

#[test]
fn folders_of_any_depth_count_toward_the_disk_and_are_removed() {
    let cluster = with_flags("--keep-sandboxes 1s");
    // Each round puts all that there is beneath a further thousand levels, since no path may be as long as the whole.
    let nest = "p=$(printf 'd/%.0s' $(seq 1000)); mkdir top; head -c 99000000 /dev/zero > top/big; \
        for i in $(seq 16); do mkdir -p new/$p; mv top new/$p; mv new top; done";
    let outside = format!("cd $T; {nest}; mv top $OFFERD_SANDBOX; sleep 600");
    let outcome = cluster.offerd(&format!("run --resources disk=90MiB $ {outside}"));
    assert!(outcome.stderr.contains("ran out of disk"), "{outcome:?}");
    until_eq(0, || fs::read_dir(cluster.path("data/agents/agent-0/tasks")).unwrap().count());
    cluster.ok("run -- true");
}
