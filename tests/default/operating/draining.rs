//! Taking agents out of service.

use rustix::process::Signal;

use crate::harness::{Cluster, UNTIL_GO, is_alive, until_eq};

#[test]
fn a_drain_lets_tasks_finish_and_lasts_through_a_restart_until_it_is_resumed() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let mut first = cluster.start(&format!("run $ {UNTIL_GO}"));
    cluster.only_task();
    let mut drain = cluster.start("agent drain agent-0 --wait");
    until_eq(true, || drain.stdout().contains("1 task left"));
    cluster.kill_master();
    cluster.start_master();
    until_eq(["draining"], || cluster.column("agent", "state"));
    let mut second = cluster.start("run -- true");
    until_eq(true, || second.stderr().contains("every agent is draining"));

    cluster.write("go", "");
    first.wait().succeeded();
    assert!(drain.wait().succeeded().ends_with("is drained\n"));
    cluster.ok("agent resume agent-0");
    second.wait().succeeded();
}

#[test]
fn at_the_deadline_even_a_guaranteed_task_moves_and_the_empty_agent_can_be_removed() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("role set default --guarantee cpus=1");
    let mut run = cluster
        .start(&format!("run --guaranteed $ test $OFFERD_AGENT_NAME = other && exit; {UNTIL_GO}"));
    cluster.only_task();
    cluster.agents.push(cluster.start_agent("other --tethered --resources cpus=1,mem=1GiB"));
    cluster
        .offerd("agent remove agent-0")
        .failed(1, &["still in service", "offerd agent drain agent-0"]);

    cluster.ok("agent drain agent-0 --deadline 100ms --wait");
    let outcome = run.wait();
    assert!(
        outcome.code == 0 && outcome.stderr.contains("revoked: agent agent-0 is being drained"),
        "{outcome:?}"
    );
    cluster.ok("agent remove agent-0");
    assert!(cluster.agents[0].wait().stderr.contains("an operator has removed this agent"));
    assert_eq!(cluster.column("agent", "name"), ["other"]);
    cluster.offerd("agent drain agent-0").failed(1, &["there is no agent"]);
}

#[test]
fn removing_an_agent_that_is_gone_loses_its_tasks_and_they_are_killed_if_it_returns() {
    let mut cluster = Cluster::with_agents(0, "");
    let mut agent = cluster.start_agent("a --until-eof --resources cpus=1,mem=1GiB");
    let mut run = cluster.start(&format!("run $ test -e $T/pid0 && exit; {UNTIL_GO}"));
    let stale = cluster.number_in("pid0");
    agent.end_with(Signal::KILL);
    cluster.until_connected(0);
    assert!(cluster.ok("agent remove a").contains("reported 1 task lost"));
    until_eq(true, || run.stderr().contains("lost: an operator removed agent a"));
    cluster.kill_master();
    cluster.start_master();
    assert!(cluster.list("agent").is_empty());

    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    run.wait().succeeded();
    until_eq(false, || is_alive(stale));
}
