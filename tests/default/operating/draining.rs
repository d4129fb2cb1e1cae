//! Taking agents out of service.

use rustix::process::Signal;
use serde_json::Value;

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

fn in_racks() -> Cluster {
    let mut cluster = Cluster::with_agents(0, "");
    for (name, rack) in [("a1", "a"), ("a2", "a"), ("b1", "b")] {
        let line = format!("{name} --tethered --resources cpus=1,mem=1GiB --attribute rack={rack}");
        cluster.agents.push(cluster.start_agent(&line));
    }
    cluster.until_connected(3);
    cluster
}

#[test]
fn agents_that_are_to_be_drained_take_what_will_end_in_time_through_a_restart_and_a_restore() {
    let mut cluster = in_racks();
    cluster.ok("agent drain --where rack=a --at 3d --for 4h --reason new-kernel");
    let plans = |cluster: &Cluster| {
        ["drain_at", "drain_until", "drain_reason"].map(|field| cluster.values("agent", field))
    };
    let planned = plans(&cluster);
    assert_eq!(planned[2], ["new-kernel".into(), "new-kernel".into(), Value::Null]);
    let backup = cluster.path("backup").display().to_string();
    cluster.ok(&format!("master backup {backup}"));
    for restores in [false, true] {
        cluster.kill_master();
        if restores {
            cluster.ok(&format!("master restore {backup} --force"));
        }
        cluster.start_master();
        cluster.until_connected(3);
        assert_eq!(plans(&cluster), planned);
    }

    cluster.ok("run --constraint rack=a --timeout 2d -- true");
    let mut long = cluster.start("run --constraint rack=a --timeout 4d -- true");
    until_eq(true, || long.stderr().contains("when a drain ends"));
    cluster.ok("agent resume --where rack=a");
    long.wait().succeeded();
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(cluster.values("agent", "drain_at"), [const { Value::Null }; 3]);
}

#[test]
fn a_planned_drain_begins_at_its_date_and_ends_by_itself() {
    let cluster = in_racks();
    let mut run = cluster.start(&format!("run --constraint agent=a1 $ {UNTIL_GO}"));
    cluster.only_task();
    cluster.ok("agent drain a1 b1 --at 1s --for 3s --reason new-kernel");
    until_eq(true, || run.stderr().contains("agent a1 is being drained (new-kernel)"));
    cluster.write("go", "");
    run.wait().succeeded();
    assert_eq!(cluster.values("agent", "drain_reason"), [const { Value::Null }; 3]);
}

#[test]
fn a_drain_with_a_mistake_in_it_drains_no_agent() {
    let cluster = in_racks();
    for (line, code, cause) in [
        ("a1 a3", 1, "there is no agent a3"),
        ("--where rack=c", 1, "no such agent meets `rack=c`"),
        ("a1 --at 2020-01-01", 2, "is in the past"),
        ("a1 --deadline 2h --for 1h", 2, "make --for longer"),
    ] {
        cluster.offerd(&format!("agent drain {line}")).failed(code, &[cause]);
    }
    assert_eq!(cluster.column("agent", "draining"), ["false"; 3]);
    assert_eq!(cluster.values("agent", "drain_at"), [const { Value::Null }; 3]);
}
