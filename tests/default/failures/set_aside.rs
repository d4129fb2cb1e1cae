//! Agents that cannot start tasks.

use std::fs;

use crate::harness::{Cluster, MARK, Process, until_eq};

/// Puts a file in the place of the folder for sandboxes, so that the agent can make none.
fn break_sandboxes(cluster: &Cluster) {
    fs::remove_dir_all(cluster.path("data/agents/agent-0/tasks")).unwrap();
    cluster.write("data/agents/agent-0/tasks", "");
}

#[test]
fn one_broken_agent_among_five_fails_no_job_and_comes_back_when_it_is_mended() {
    let cluster = Cluster::with_agents(5, "cpus=4,mem=64GiB");
    break_sandboxes(&cluster);
    let job = cluster.submit(&format!("-n 100 $ {MARK}"));
    cluster.ok(&format!("job wait {job}"));
    assert_eq!(cluster.marks(), Vec::from_iter(0..100));
    assert_eq!(cluster.job(&job)["history"]["setbacks"][0]["reason"], "agent_fault");
    let log = cluster.master.as_ref().unwrap().stderr();
    assert!(log.contains("set aside") && log.contains("Not a directory"), "{log}");
    cluster.ok("run -n 40 -- true");

    let mut pinned = cluster.start("run --constraint agent=agent-0 -- true");
    until_eq(true, || pinned.stderr().contains("set aside"));
    fs::remove_file(cluster.path("data/agents/agent-0/tasks")).unwrap();
    fs::create_dir(cluster.path("data/agents/agent-0/tasks")).unwrap();
    cluster.ok("agent resume agent-0");
    pinned.wait().succeeded();
    assert_eq!(cluster.column("agent", "state"), ["active"; 5]);
}

#[test]
fn an_agent_that_alone_lacks_the_program_fails_no_job_and_three_that_lack_it_do() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=64GiB");
    let start_bare = |cluster: &Cluster, name: &str| {
        let mut command = cluster
            .command(&format!("agent start --tethered --name {name} --resources cpus=2,mem=64GiB"));
        command.env("PATH", cluster.path("no-programs"));
        Process::start(command)
    };
    cluster.agents.push(start_bare(&cluster, "bare"));
    cluster.until_connected(2);
    cluster.ok(&format!("run -n 12 $ {MARK}; sleep 0.1"));
    assert_eq!(cluster.marks(), Vec::from_iter(0..12));

    let _more = ["b", "c", "d"].map(|name| start_bare(&cluster, name));
    cluster.until_connected(5);
    let outcome = cluster.offerd("run -n 2 --cpus 2 -- /no/such/program");
    assert!(
        outcome.code == 1
            && (1..=4).contains(&outcome.stderr.matches("there is no program").count()),
        "{outcome:?}"
    );
    assert_eq!(cluster.column("agent", "state"), ["active"; 5]);
}

#[test]
fn a_users_failing_command_never_sets_an_agent_aside() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=64GiB");
    let text = cluster.write("text", "not a program");
    for line in [
        "-- false".into(),
        "-- /no/such/program".into(),
        format!("-- {text}"),
        "--cwd /no/such/folder -- true".into(),
        "--user no-such-user -- true".into(),
    ] {
        let outcome = cluster.offerd(&format!("run -n 8 {line}"));
        assert!(
            outcome.code == 1 && outcome.stderr.ends_with("8 of 8 tasks failed\n"),
            "{line}: {outcome:?}"
        );
    }
    assert!(!cluster.master.as_ref().unwrap().stderr().contains("set aside"));
    assert_eq!(cluster.column("agent", "state"), ["active"]);
}
