//! Daemons come and go, and tasks and policy stay.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, is_alive, until_eq};

const UNTIL_GO: &str =
    "echo $$ > $T/pid$OFFERD_TASK_INDEX; until test -e $T/go; do sleep 0.02; done";

#[test]
fn a_master_killed_right_after_a_change_has_it_and_finds_its_tasks_again() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let mut run =
        cluster.start(&format!("run --role a -n 4 $ {UNTIL_GO}; echo $OFFERD_TASK_INDEX"));
    let pids = ["pid0", "pid1"].map(|name| cluster.number_in(name));
    let access = cluster.access();
    cluster.ok("role set a --weight 7");
    cluster.kill_master();
    cluster.start_master();

    assert_eq!(cluster.access(), access);
    assert_eq!(
        [
            &cluster.list("role")[0]["weight"].to_string(),
            cluster.list("config")[0]["value"].as_str().unwrap()
        ],
        ["7", "200ms"]
    );
    until_eq([2], || cluster.running(["a"]));
    assert_eq!(pids.map(is_alive), [true; 2]);
    cluster.write("go", "");
    let mut lines: Vec<_> = run.wait().succeeded().lines().map(String::from).collect();
    lines.sort();
    assert_eq!(lines, ["0", "1", "2", "3"]);
}

#[test]
fn a_master_stops_cleanly_on_sigterm_and_keeps_its_secrets_to_its_owner() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let _run = cluster.start(&format!("run $ {UNTIL_GO}"));
    let pid = cluster.number_in("pid0");
    let outcome = cluster.master.take().unwrap().end_with(Signal::TERM);
    assert!(
        outcome.code == 0 && outcome.stderr.ends_with("master has stopped\n") && is_alive(pid),
        "{outcome:?}"
    );

    let token = cluster.access().token;
    let store = fs::read(cluster.path("data/store.redb")).unwrap();
    assert!(
        !outcome.stderr.contains(&token)
            && !store.windows(token.len()).any(|bytes| bytes == token.as_bytes())
    );
    for name in ["operator.access", "agent.access", "store.redb"] {
        assert_eq!(
            fs::metadata(cluster.path("data").join(name)).unwrap().permissions().mode() & 0o777,
            0o600
        );
    }
}

#[test]
fn a_lost_access_file_is_made_again() {
    let mut cluster = Cluster::with_agents(0, "");
    cluster.kill_master();
    fs::remove_file(cluster.path("data/operator.access")).unwrap();
    cluster.start_master();
    cluster.ok("status");
}

#[test]
fn an_agent_started_before_its_master_waits_for_it() {
    let mut cluster = Cluster::with_agents(0, "");
    cluster.kill_master();
    let agent = cluster.start_agent("early --tethered");
    until_eq(true, || agent.stderr().contains("trying again"));
    cluster.start_master();
    cluster.until_connected(1);
}

#[test]
fn an_exit_status_from_while_the_agent_was_dead_is_reported() {
    let mut cluster = Cluster::with_agents(0, "");
    let mut first = cluster.start_agent("a --resources cpus=1,mem=1GiB");
    // This agent is not tethered, so the task ends by itself if the test has gone.
    let mut run = cluster.start("run $ echo $$ > $T/pid; until test -e $T/go || ! test -d $T; do sleep 0.02; done; echo bye; exit 7");
    let pid = cluster.number_in("pid");
    first.end_with(Signal::KILL);
    cluster.write("go", "");
    until_eq(false, || is_alive(pid));

    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    let outcome = run.wait();
    assert_eq!((outcome.code, outcome.stdout.as_str()), (7, "bye\n"));
}

#[test]
fn the_tasks_of_a_keeper_that_dies_are_ended_reported_lost_and_run_again() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let mut run = cluster.start("run $ test -e $T/keeper && exit; timeout 600 sleep 600 & echo $! > $T/child; echo $PPID > $T/keeper; wait");
    let keeper = cluster.number_in("keeper");
    cluster.only_task();
    kill_process(Pid::from_raw(keeper).unwrap(), Signal::KILL).unwrap();
    let outcome = run.wait();
    assert!(outcome.code == 0 && outcome.stderr.contains(" lost: "), "{outcome:?}");
    until_eq(false, || is_alive(cluster.number_in("child")));
}

#[test]
fn run_says_when_an_agent_is_away_and_can_still_be_stopped() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("config set agent-timeout 1s");
    let mut run = cluster.start(&format!("run --grace 0s $ {UNTIL_GO}"));
    let task = cluster.only_task();

    cluster.agents[0].signal(Signal::STOP);
    until_eq(true, || run.stderr().contains("may or may not be running"));
    let killed = cluster.offerd(&format!("task kill {task}"));
    assert!((killed.stdout + &killed.stderr).contains("unreachable"));
    assert_eq!(run.end_with(Signal::INT).code, 130);
}

#[test]
fn output_can_be_read_after_the_master_has_forgotten_its_task() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("run -- echo kept");
    let task = cluster.json("task list --all")[0]["id"].as_str().unwrap().to_owned();
    cluster.kill_master();
    cluster.start_master();
    cluster.until_connected(1);

    assert_eq!(cluster.ok(&format!("task logs {task} --agent agent-0")), "kept\n");
}
