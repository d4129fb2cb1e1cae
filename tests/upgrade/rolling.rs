//! The steps of an upgrade in `docs/masters.md`, and the way back, while tasks run.

use rustix::process::Signal;
use serde_json::Value;

use super::Release::{self, New, Old};
use super::{start_agent, until_running};
use crate::harness::{Cluster, UNTIL_GO, is_alive, string, until_eq};

fn restart_master(cluster: &mut Cluster, release: Release) {
    cluster.master.take().unwrap().end_with(Signal::TERM);
    release.on(cluster).start_master();
}

/// What was fixed at a task's launch, as the client of the earlier release shows it. A master that
/// has restarted has this only from the agent, and an agent that has restarted only from the keeper.
fn record(cluster: &mut Cluster, task: &str) -> Value {
    let mut shown = Old.on(cluster).json(&format!("task show {task}"));
    for changing in ["used", "consumed", "since", "output_bytes"] {
        shown.as_object_mut().unwrap().remove(changing);
    }
    shown
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn a_task_keeps_its_process_and_its_record_through_an_upgrade_and_the_way_back() {
    let mut cluster = Cluster::unstarted();
    Old.on(&mut cluster).start_master();
    let mut agent = start_agent(&cluster);
    cluster.ok("role set kept --weight 2 --guarantee cpus=1 --force");
    let mut run = cluster.start(&format!(
        "run --role kept --name long --priority 3 --grace 7s --timeout 1h --label db --gpus 0.5 \
         --ports 2 --expected-use cpus=0.2 --cap-cpus --file {} $ {UNTIL_GO}; cat words",
        cluster.write("words", "from the start\n")
    ));
    let (pid, task) = (cluster.number_in("pid0"), cluster.only_task());
    let first_record = record(&mut cluster, &task);
    assert_eq!(first_record["class"], "guaranteed", "{first_record}");
    let check = |cluster: &mut Cluster, [master, agent]: [Release; 2]| {
        until_running(cluster, [master, agent, Old]);
        for client in [Old, New] {
            assert_eq!(client.on(cluster).ok("run -- echo hello"), "hello\n");
            assert_eq!(cluster.column("role", "weight"), ["2"]);
        }
        until_eq([1], || cluster.running(["kept"]));
        assert_eq!(record(cluster, &task), first_record, "{master:?} master, {agent:?} agent");
        assert!(is_alive(pid));
    };

    restart_master(&mut cluster, New);
    check(&mut cluster, [New, Old]);
    agent.end_with(Signal::TERM);
    agent = start_agent(New.on(&mut cluster));
    check(&mut cluster, [New, New]);
    New.on(&mut cluster).ok("config set fair-half-life 1h");
    restart_master(&mut cluster, New);
    check(&mut cluster, [New, New]);

    // Both releases write the same format, so the earlier one opens the store as it is. It passes over the half-life,
    // the past use and the record of shares.
    restart_master(&mut cluster, Old);
    check(&mut cluster, [Old, New]);

    cluster.write("go", "");
    assert_eq!(run.wait().succeeded(), "from the start\n");
    assert_eq!(cluster.number_in("pid0"), pid);
    // The agent replaces a keeper of another release once that has no tasks.
    until_running(&cluster, [Old, New, New]);
    agent.end_with(Signal::TERM);
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn each_release_reads_the_jobs_credentials_history_and_events_of_the_other() {
    for [writer, reader] in [[Old, New], [New, Old]] {
        let mut cluster = Cluster::unstarted();
        writer.on(&mut cluster).start_master();
        let team = cluster.team("ml");
        cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
        let ended = cluster.submit(&format!("{team} $ echo early; exit 3"));
        assert_eq!(cluster.offerd(&format!("job wait {ended}")).code, 3);
        let file = cluster.write("words", "stored\n");
        let waiting = cluster.submit(&format!(
            "{team} -n 2 --constraint agent=b --env K=v --file {file} $ echo $K $(cat words)"
        ));
        let past = |cluster: &mut Cluster| {
            ["task list --since 1h", "events --kind access"].map(|line| Old.on(cluster).json(line))
        };
        // The job's framework goes once its end has been acknowledged, and so will not be reported again.
        until_eq(1, || cluster.list("framework").len());
        restart_master(&mut cluster, writer);
        let written = past(&mut cluster);
        assert_eq!(written[0][0]["exit_code"], 3, "{written:?}");
        assert!(string(&written[1][0]["summary"]).contains("ml"), "{written:?}");

        restart_master(&mut cluster, reader);
        assert_eq!(past(&mut cluster), written, "written by the {writer:?} master");
        let agent = reader.on(&mut cluster).start_agent("b --tethered --resources cpus=1,mem=1GiB");
        cluster.agents.push(agent);
        cluster.until_connected(2);
        assert_eq!(cluster.ok(&format!("job logs {ended} {team}")), "early\n");
        assert_eq!(cluster.ok(&format!("job logs -f {waiting} {team}")), "v stored\n".repeat(2));
    }
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn the_backup_from_before_an_upgrade_is_a_way_back() {
    let mut cluster = Cluster::unstarted();
    Old.on(&mut cluster).start_master();
    cluster.agents.push(start_agent(&cluster));
    cluster.until_connected(1);
    cluster.ok("role set kept --weight 2");
    let backup = cluster.write("backup", "");
    cluster.ok(&format!("master backup {backup}"));

    restart_master(&mut cluster, New);
    cluster.ok("role set kept --weight 3");
    let mut run = cluster.start(&format!("run --role kept $ {UNTIL_GO}"));
    let pid = cluster.number_in("pid0");

    // The backup does not know the new master's term, so only the clock keeps it from being used again.
    let term = cluster.json("status")["term"].as_u64().unwrap();
    until_eq(true, || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() > term);
    cluster.kill_master();
    Old.on(&mut cluster).ok(&format!("master restore {backup} --force"));
    cluster.start_master();
    until_eq([1], || cluster.running(["kept"]));
    assert_eq!(cluster.column("role", "weight"), ["2"]);
    cluster.write("go", "");
    run.wait().succeeded();
    assert_eq!(cluster.number_in("pid0"), pid);
}

#[test]
#[ignore = "run by tests/upgrade/run"]
fn a_service_and_a_schedule_outlast_a_short_return_to_the_old_master() {
    let mut cluster = Cluster::for_services(&["a"]);
    cluster.deploy(&cluster.web(1, crate::harness::services::BRISK));
    cluster.ok("cron add report @yearly -- true");
    let state = |cluster: &Cluster| (cluster.service("web"), cluster.list("cron"));
    let before = state(&cluster);
    for release in [Old, New] {
        restart_master(&mut cluster, release);
        cluster.until_connected(1);
        until_eq([1], || cluster.running(["default"]));
    }
    assert_eq!(state(&cluster), before);
    cluster.ok("service restart web --wait");
    assert_eq!(cluster.list("task").len(), 1);
}
