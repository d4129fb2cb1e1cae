//! An agent whose disk cannot be written. A limit on the size of files stands in for a full disk here, and
//! `tests/guest/disks.rs` has real ones.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::harness::http::fetch;
use crate::harness::servers::start_dashboard;
use crate::harness::{Cluster, Lease, MARK, is_alive, number, string, until, until_eq};

fn let_write(process: Pid, may_write: bool) {
    let usual = getrlimit(Resource::Fsize);
    let limit = if may_write { usual } else { Rlimit { current: Some(0), ..usual } };
    prlimit(Some(process), Resource::Fsize, limit).unwrap();
}

fn after(file: &str) -> String {
    format!("until test -e $T/{file}; do sleep 0.02; done")
}

#[test]
fn output_that_cannot_be_stored_is_counted_and_every_reader_says_so_and_fails() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let keeper = cluster.keeper();
    let script = format!(
        "echo first; {}; head -c 3072 /dev/zero; {}; echo last",
        after("full"),
        after("mended")
    );
    let job = cluster.submit(&format!("--name detached $ {script}"));
    let task = cluster.only_task();
    let mut run = cluster.start(&format!("run $ {script}"));
    until_eq(["first\n"; 2], || [run.stdout(), cluster.ok(&format!("task logs {task}"))]);

    let_write(keeper, false);
    cluster.write("full", "");
    until_eq([3072; 2], || cluster.values("task", "output_lost"));
    assert_eq!(cluster.offerd(&format!("task logs {task}")).code, 1);
    let_write(keeper, true);
    cluster.write("mended", "");
    cluster.ok(&format!("job wait {job}"));

    let readers =
        [format!("job logs {job}"), format!("job logs -f {job}"), format!("task logs {task}")];
    for outcome in readers.map(|line| cluster.offerd(&line)).into_iter().chain([run.wait()]) {
        let is_told = outcome.stderr.contains("could not store 3KiB");
        assert!(outcome.code == 1 && outcome.stdout == "first\nlast\n" && is_told, "{outcome:?}");
    }
    let shown = cluster.ok(&format!("job show {job}"));
    assert!(shown.contains("3KiB, which could not be stored"), "{shown}");
    let (_dashboard, url) = start_dashboard(&cluster, "");
    let (_, page) = fetch(&format!("{url}output?id={task}"), &[], None);
    assert!(
        page.contains("[3072 bytes are missing here]") && page.contains("could not store 3KiB"),
        "{page}"
    );
    let record = cluster.json(&format!("task show {task}"));
    assert_eq!((string(&record["state"]), number(&record["output_lost"])), ("finished", 3072.0));
    assert!(string(&record["message"]).contains("File too large"), "{record}");
}

#[test]
fn a_loss_at_the_end_is_still_told_after_the_master_has_restarted() {
    let mut cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let_write(cluster.keeper(), false);
    let job = cluster.submit("-- echo 12345");
    cluster.ok(&format!("job wait {job}"));
    cluster.master.take().unwrap().end_with(rustix::process::Signal::TERM);
    cluster.start_master();
    cluster.until_connected(1);
    let outcome = cluster.offerd(&format!("job logs {job}"));
    assert!(outcome.code == 1 && outcome.stderr.contains("could not store 6B"), "{outcome:?}");
}

#[test]
fn an_agent_that_cannot_write_steps_aside_fails_no_job_and_returns_by_itself() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let agent = Pid::from_raw(cluster.agents[0].pid()).unwrap();
    let script = format!("{MARK}; test -e $T/mended && exit; {}; exit 9", after("full"));
    let mut run = cluster.start(&format!("run $ {script}"));
    until_eq([0], || cluster.marks());

    let_write(agent, false);
    let shown =
        until(|| Some(cluster.json("agent show agent-0")).filter(|it| it["state"] == "set_aside"));
    assert!(
        string(&shown["fault"]).contains("File too large") && shown["retry_at"].is_null(),
        "{shown}"
    );
    cluster.write("full", "");
    until_eq(true, || run.stderr().contains("status 9, probably through a fault of its agent"));
    assert_eq!(cluster.last_task()["reason"], "disk_fault");

    cluster.write("mended", "");
    let_write(agent, true);
    run.wait().succeeded();
    assert_eq!(cluster.marks(), [0, 0]);
}

#[test]
fn an_agent_makes_its_folders_again_when_they_have_been_removed() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let (work, keeper) = (cluster.path("data/agents/agent-0"), cluster.keeper());
    until(|| fs::remove_dir_all(&work).ok());
    // The old keeper's socket has gone, so the next agent could not have reached it.
    until_eq((true, false), || {
        (work.join("private/keeper.sock").exists(), is_alive(keeper.as_raw_pid()))
    });
    cluster
        .offerd("agent start --name agent-0")
        .failed(1, &["another agent is using the work folder"]);
    assert_eq!(cluster.ok("run $ echo well > file; cat file"), "well\n");
}

#[test]
fn a_keeper_that_is_short_of_descriptors_takes_no_more_tasks_and_loses_no_output() {
    let cluster = Cluster::with_agents(1, "cpus=64,mem=64GiB");
    let few = Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) };
    prlimit(Some(cluster.keeper()), Resource::Nofile, few).unwrap();
    let mut run = cluster.start(&format!("run -n 16 $ {}; echo well", after("go")));
    until_eq(true, || run.stderr().contains("may have only 64 open files"));
    cluster.write("go", "");
    assert_eq!(run.wait().succeeded(), "well\n".repeat(16));
}

#[test]
fn the_output_of_an_attempt_that_was_lost_is_printed_with_the_rest() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let keeper = cluster.keeper();
    let job =
        cluster.submit("--name it $ test -e $T/go && exec echo second; echo first; sleep 600");
    until_eq("first\n", || cluster.ok(&format!("job logs {job}")));
    cluster.write("go", "");
    rustix::process::kill_process(keeper, rustix::process::Signal::KILL).unwrap();
    cluster.ok(&format!("job wait {job}"));
    assert_eq!(cluster.ok(&format!("job logs {job}")), "first\nsecond\n");
}

#[test]
fn an_agent_whose_disk_hangs_goes_on_reporting_steps_aside_and_returns() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    // The agent's next check hangs when it opens this. A check that is under way removes it instead.
    let (own, probe) = (cluster.path("probe"), cluster.path("data/agents/agent-0/private/probe"));
    cluster.write("probe", "");
    let lease = Lease::on(&own);
    let fault = until(|| {
        _ = fs::hard_link(&own, &probe);
        Some(cluster.json("agent show agent-0")["fault"].as_str()?.to_owned())
    });
    assert!(fault.contains("does not answer"), "{fault}");
    assert!(cluster.ok("status").contains("1 set aside"));

    let _small = cluster.start_agent("small --tethered --resources cpus=1,mem=8GiB");
    cluster.until_connected(2);
    let mut run = cluster.start("run --cpus 2 -- echo well");
    until_eq(true, || run.stderr().contains("every agent that suits it is set aside"));
    drop(lease);
    assert_eq!(run.wait().succeeded(), "well\n");
}
