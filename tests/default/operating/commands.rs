//! The operator's commands, on a cluster at work.

use crate::harness::{Cluster, Process, is_alive, until, until_eq};

#[test]
fn role_set_changes_only_what_is_named_and_says_when_the_role_is_new() {
    let cluster = Cluster::with_agents(0, "");
    assert_eq!(cluster.ok("role set eng --weight 3.2"), "Created new role eng: weight 3.2\n");
    assert_eq!(
        cluster.ok("role set eng --max-grace 5s"),
        "Updated role eng: weight 3.2, max-grace 5s\n"
    );
    let role = &cluster.list("role")[0];
    assert_eq!(
        [&role["weight"], &role["share"], &role["waiting"], &role["used"]["mem"]],
        [3.2, 0.0, 0.0, 0.0]
    );
    cluster.ok("role remove eng");
    assert_eq!(cluster.ok("role list --json"), "[]\n");
}

#[test]
fn a_revoked_task_runs_again_and_is_no_failure() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let mut run = cluster.start("run $ test -e $T/ran && exit; echo 1 > $T/ran; sleep 600");
    cluster.number_in("ran");
    cluster.ok(&format!("task revoke {}", cluster.only_task()));
    let outcome = run.wait();
    assert!(
        outcome.code == 0 && outcome.stderr.contains("revoked: an operator or its team asked"),
        "{outcome:?}"
    );
}

#[test]
fn logs_can_be_followed_and_read_again_after_the_end() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let _run =
        cluster.start("run $ echo one; until test -e $T/go; do sleep 0.02; done; echo two >&2");
    let task = cluster.only_task();
    let mut follower = cluster.start(&format!("task logs -f {task}"));
    until_eq("one\n", || follower.stdout());
    assert_eq!(cluster.ok(&format!("task logs {task}")), "one\n");
    cluster.write("go", "");
    for outcome in [follower.wait(), cluster.offerd(&format!("task logs {task}"))] {
        assert_eq!(
            (outcome.code, outcome.stdout.as_str(), outcome.stderr.as_str()),
            (0, "one\n", "two\n")
        );
    }
}

#[test]
fn a_teardown_kills_the_tasks_and_tells_the_framework() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let mut run = cluster.start("run $ echo $$ > $T/pid; exec sleep 600");
    let pid = cluster.number_in("pid");
    cluster.ok(&format!(
        "framework teardown {}",
        cluster.list("framework")[0]["id"].as_str().unwrap()
    ));
    run.wait().failed(1, &["an operator or its team tore this framework down"]);
    until_eq((false, 0), || (is_alive(pid), cluster.list("task").len()));
}

#[test]
fn a_command_cannot_drive_the_terminal_of_whoever_lists_it() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let mut command = cluster.command("run --");
    command.args(["sh", "-c", "sleep 600", "\x1b[2J\n"]);
    let _run = Process::start(command);
    let task = cluster.only_task();
    for listing in [cluster.ok("task list"), cluster.ok(&format!("task show {task}"))] {
        assert!(listing.contains(r"sh -c 'sleep 600' '\u{1b}[2J\n'"), "{listing}");
    }
    until(|| cluster.ok("task list").contains("0 / 1 ").then_some(()));
}
