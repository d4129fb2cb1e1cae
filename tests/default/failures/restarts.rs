//! Daemons come and go, and tasks and policy stay.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use offerd_client::{Demand, Event, Subscription, TaskSpec};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Cluster, UNTIL_GO, is_alive, next_where, number, string, until_eq};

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
fn commands_that_reach_a_new_master_before_the_agent_does_wait_for_it() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let ended = cluster.submit("$ echo ended | tee file");
    cluster.ok(&format!("job wait {ended}"));
    let ended_task = string(&cluster.last_task()["id"]).to_owned();
    let [kept, killed] =
        [(); 2].map(|()| cluster.task_of(&cluster.submit(&format!("$ echo running; {UNTIL_GO}"))));
    until_eq("running\n", || cluster.ok(&format!("task logs {kept}")));
    cluster.agents[0].freeze();
    cluster.master.take().unwrap().end_with(Signal::TERM);
    cluster.start_master();

    let mut calls = [
        (format!("job logs {ended}"), "ended"),
        (format!("task cp {ended_task}:file {}", cluster.path("copy").display()), ""),
        (format!("task logs {kept}"), "running"),
        (format!("task show {kept}"), "agent-0"),
        (format!("task exec {kept} -- echo inside"), "inside"),
        (format!("task kill {killed}"), killed.as_str()),
    ]
    .map(|(line, expected)| (cluster.start(&line), expected));
    // A call that does not wait has failed by now.
    std::thread::sleep(std::time::Duration::from_millis(500));
    cluster.agents[0].signal(Signal::CONT);
    for (call, expected) in &mut calls {
        assert!(call.wait().succeeded().contains(*expected));
    }
    assert_eq!(cluster.read("copy"), "ended\n");
}

#[test]
fn a_command_does_not_wait_long_for_an_agent_that_stays_away_from_a_new_master() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("config set agent-timeout 10m");
    let job = cluster.submit("-- echo ended");
    cluster.ok(&format!("job wait {job}"));
    cluster.agents[0].freeze();
    cluster.master.take().unwrap().end_with(Signal::TERM);
    cluster.start_master();
    let logs = cluster.offerd(&format!("job logs {job}"));
    cluster.agents[0].signal(Signal::CONT);
    assert!(logs.code == 1 && logs.stderr.contains("is not connected"), "{logs:?}");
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
fn a_new_agent_adopts_the_tasks_with_the_exit_status_and_the_output_from_the_gap() {
    let mut cluster = Cluster::with_agents(0, "");
    let mut first = cluster.start_agent("a --until-eof --resources cpus=2,mem=2GiB");
    let mut other = cluster.start(&format!("run $ {UNTIL_GO}"));
    let mut run = cluster.start("run $ echo $$ > $T/pid; until test -e $T/end || ! test -d $T; do sleep 0.02; done; echo bye; exit 7");
    let pids = ["pid", "pid0"].map(|name| cluster.number_in(name));
    first.end_with(Signal::KILL);
    cluster.write("end", "");
    until_eq(false, || is_alive(pids[0]));

    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=2,mem=2GiB"));
    let outcome = run.wait();
    assert_eq!((outcome.code, outcome.stdout.as_str()), (7, "bye\n"));
    cluster.only_task();
    cluster.write("go", "");
    other.wait().succeeded();
    assert_eq!(cluster.number_in("pid0"), pids[1]);
}

#[test]
fn when_an_agent_and_its_keeper_both_die_the_next_kills_what_they_left_and_nothing_else() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB,other=1");
    let _bystander =
        cluster.start("run --resources other=1 $ echo $$ > $T/bystander; exec sleep 600");
    let bystander = cluster.number_in("bystander");
    let mut first = cluster.start_agent("a --until-eof --resources cpus=1,mem=1GiB");
    let mut run = cluster.start(&format!(
        "run $ test -e $T/keeper && exit; echo $PPID > $T/keeper; setsid sh -c '{UNTIL_GO}' & wait"
    ));
    let [keeper, orphan] = ["keeper", "pid0"].map(|name| cluster.number_in(name));
    until_eq([2], || cluster.running(["default"]));
    first.end_with(Signal::KILL);
    kill_process(Pid::from_raw(keeper).unwrap(), Signal::KILL).unwrap();
    until_eq([false, true], || [keeper, orphan].map(is_alive));

    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    assert!(run.wait().stderr.contains(" lost: "));
    until_eq([false, true], || [orphan, bystander].map(is_alive));
}

#[test]
fn an_agent_comes_back_larger_or_smaller_with_its_tasks() {
    let mut cluster = Cluster::with_agents(0, "");
    let mut agent = cluster.start_agent("a --until-eof --resources cpus=8,mem=1TiB");
    let _run = cluster.start(&format!("run -n 6 $ {UNTIL_GO}"));
    until_eq([6], || cluster.running(["default"]));
    let (ids, mut more) = (cluster.column("task", "id"), cluster.start("run --cpus 6 -- true"));

    agent.end_with(Signal::TERM);
    let mut agent =
        cluster.start_agent("a --until-eof --resources cpus=12,mem=1TiB --attribute rack=b");
    more.wait().succeeded();
    agent.end_with(Signal::KILL);
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=4,mem=1TiB"));
    until_eq(4, || cluster.list("agent")[0]["capacity"]["cpus"].clone());
    cluster.ok("config set revoke-after 1h");
    let mut more = cluster.start("run -- true");
    until_eq(true, || more.stderr().contains("waiting"));
    assert_eq!(cluster.column("task", "id"), ids);
    cluster.write("go", "");
    more.wait().succeeded();
}

#[tokio::test]
async fn the_tasks_of_a_dead_framework_are_charged_and_then_killed_by_a_later_master() {
    let mut cluster = Cluster::with_agents(2, "cpus=1");
    let mut subscription = Subscription::new("mortal");
    subscription.failover_timeout = std::time::Duration::from_secs(10);
    let mut framework = cluster.client().await.subscribe(subscription).await.unwrap();
    let demand = Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 2);
    framework.set_demand(demand.in_role("r".parse().unwrap())).unwrap();
    let offers = next_where(&mut framework, |event| {
        if let Event::Offers(offers) = event { Some(offers) } else { None }
    })
    .await;
    for offer in &offers {
        let script =
            format!("echo $$ > {}; exec sleep 600", cluster.path(offer.agent.as_str()).display());
        framework.accept(offer, [TaskSpec::new(["sh", "-c", &script])]).unwrap();
    }
    next_where(&mut framework, |event| matches!(event, Event::TaskUpdated(_)).then_some(())).await;
    let pids = ["agent-0", "agent-1"].map(|name| cluster.number_in(name));
    drop(framework);
    cluster.agents[1].freeze();
    cluster.kill_master();
    cluster.start_master();

    until_eq([1], || cluster.running(["r"]));
    assert_eq!(cluster.column("framework", "name"), ["mortal"]);
    assert_eq!(cluster.list("role")[0]["allocated"]["cpus"], 1);
    until_eq([false, true], || pids.map(is_alive));
    cluster.kill_master();
    cluster.start_master();
    cluster.agents[1].signal(Signal::CONT);
    until_eq([false, false], || pids.map(is_alive));
}

#[test]
fn every_task_of_a_short_soak_runs_once() {
    let outcome = Cluster::unstarted().json("bench soak --tasks 2500");
    assert!(outcome["wrong"] == 0 && number(&outcome["master_kills"]) > 0.0, "{outcome}");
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

    cluster.agents[0].freeze();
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
