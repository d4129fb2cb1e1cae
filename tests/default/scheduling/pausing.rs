//! Giving way without losing work: pausing, patience and backfill.

use std::fs;
use std::time::Instant;

use offerd_client::{Demand, Event, Preemption, Subscription, TaskSpec};
use rustix::process::Signal;

use crate::harness::paused::Paused;
use crate::harness::{Cluster, UNTIL_GO, is_alive, next_where, number, until, until_eq};

const AGENT: &str = "a --resources cpus=8,mem=64GiB";

#[test]
fn tasks_pause_for_another_role_and_resume_with_nothing_lost_through_restarts() {
    let mut cluster = Cluster::with_agents(0, "");
    let mut agent = cluster.start_agent(&format!("{AGENT} --until-eof"));
    let paused = Paused::by_another_role(&cluster);
    assert_eq!(cluster.ok("task list").matches(" paused ").count(), 4);
    assert!(cluster.ok(&format!("job show {}", paused.job)).contains("4 running, 4 paused"));
    assert!(cluster.ok("explain a").contains("Paused:      4 tasks"));
    until_eq(true, || cluster.ok("events --kind pause").contains("role b is owed the room"));

    cluster.kill_master();
    agent.end_with(Signal::KILL);
    cluster.start_master();
    cluster.agents.push(cluster.start_agent(&format!("{AGENT} --tethered")));
    paused.assert_still_paused(&cluster);
    paused.assert_resumes(&cluster);
    assert!(number(&cluster.job(&paused.job)["history"]["paused_seconds"]) > 0.0);
}

#[test]
fn a_paused_task_is_killed_with_its_grace_and_is_paused_after_a_restore() {
    let mut cluster = Cluster::with_agents(1, "cpus=8,mem=64GiB");
    let paused = Paused::by_another_role(&cluster);
    let backup = cluster.path("backup").display().to_string();
    cluster.ok(&format!("master backup {backup}"));
    cluster.kill_master();
    cluster.ok(&format!("master restore {backup} --force"));
    cluster.start_master();
    paused.assert_still_paused(&cluster);

    // A process that stayed frozen could not run its handler for SIGTERM.
    cluster.ok(&format!("job kill {}", paused.job));
    until_eq(Vec::from_iter(0..8), || cluster.marks());
    until_eq(0, || paused.pids.iter().filter(|&&pid| is_alive(pid)).count());
}

#[test]
fn the_time_that_a_task_is_paused_does_not_count_toward_its_timeout() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=8GiB");
    cluster.ok("config set revoke-under 0s");
    cluster.ok("role set b --weight 100 --guarantee cpus=1");
    let start = Instant::now();
    let mut run = cluster.start("run --role a --timeout 6s -- sleep 600");
    cluster.only_task();
    cluster.ok("run --role b -- sleep 7");
    let outcome = run.wait();
    assert!(outcome.stderr.contains("is paused") && outcome.stderr.contains("past its timeout"));
    assert!(start.elapsed().as_secs() >= 6 + 7, "{:?}", start.elapsed());
}

#[test]
fn the_flags_of_run_say_how_a_task_gives_way() {
    let cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    cluster.ok("config set revoke-under 0s");
    cluster.ok("role set b --weight 100");
    let _stays = cluster.start(&format!("run --role a --no-pause $ {UNTIL_GO}"));
    let stays = cluster.only_task();
    let goes = cluster.start(&format!("run --role a --restartable $ {UNTIL_GO}"));
    until_eq([2], || cluster.running(["a"]));
    cluster.ok("run --role b -- true");
    until_eq(true, || goes.stderr().contains("revoked: role b is owed the room"));
    let task = cluster.json(&format!("task show {stays}"));
    assert_eq!([&task["state"], &task["preemption"]], ["running", "wait"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_framework_that_asks_for_pauses_hears_of_each_and_of_its_end() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=8GiB");
    cluster.ok("role set default --revoke-under 0s");
    cluster.ok("role set b --guarantee cpus=1");
    let mut framework = cluster.client().await.subscribe(Subscription::new("test")).await.unwrap();
    let mut task = TaskSpec::new(["sleep", "600"]);
    task.preemption = Preemption::Pause;
    let demand = Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1);
    framework.set_demand(demand.for_tasks_like(&task)).unwrap();
    let offers = |event| if let Event::Offers(mut offers) = event { offers.pop() } else { None };
    let offer = next_where(&mut framework, offers).await;
    framework.accept(&offer, [task]).unwrap();
    next_where(&mut framework, Some).await;
    let id = cluster.only_task();

    cluster.ok("run --role b -- true");
    for paused in [true, false] {
        let is_change = |event| match event {
            Event::TaskUpdated(update) => (update.paused == paused).then_some(update.id),
            _ => None,
        };
        assert_eq!(next_where(&mut framework, is_change).await.to_string(), id);
    }
    assert_eq!((cluster.only_task(), cluster.revocations()), (id, 0));
}

#[test]
fn tasks_that_hold_the_memory_are_left_to_their_timeouts_and_a_new_master_knows_them() {
    let mut cluster = Cluster::with_agents(1, "cpus=8,mem=8GiB");
    cluster.ok("config set revoke-under 0s");
    cluster.submit(&format!("--role a -n 8 --mem 1GiB --timeout 20m $ {UNTIL_GO}"));
    until_eq([8], || cluster.running(["a"]));
    cluster.kill_master();
    cluster.start_master();
    let mut run = cluster.start("run --role b -n 4 --mem 1GiB -- true");

    let promise = "m at the latest, going by the timeouts of the tasks in its way";
    until_eq(true, || run.stderr().contains(promise));
    until_eq(true, || cluster.ok("explain b").contains(promise));
    let job = cluster.submit("--role c --mem 1GiB -- true");
    until_eq(true, || cluster.ok(&format!("job show {job}")).contains("going by the timeouts"));
    assert_eq!((cluster.running(["a", "b"]), cluster.revocations()), ([8, 0], 0));
    cluster.write("go", "");
    run.wait().succeeded();
}

#[test]
fn short_tasks_run_in_the_room_that_is_held_for_a_large_one() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=64GiB");
    cluster.submit(&format!("--cpus 4 --timeout 1h $ {UNTIL_GO}"));
    cluster.only_task();
    let large = cluster.submit("--cpus 8 $ echo large >> $T/order");
    let long = cluster.submit("--timeout 2h $ echo long >> $T/order");
    cluster.ok("run -n 2 --timeout 30m $ echo short >> $T/order");
    let start = until(|| cluster.job(&large)["expected_start"].as_object().cloned());
    assert_eq!(start["basis"], "timeouts");

    cluster.write("go", "");
    cluster.ok(&format!("job wait {long}"));
    assert_eq!(fs::read_to_string(cluster.path("order")).unwrap(), "short\nshort\nlarge\nlong\n");
}

#[test]
fn a_dry_run_tells_pauses_from_revocations() {
    let cluster = Cluster::with_agents(1, "cpus=8,mem=64GiB");
    let _paused = Paused::by_another_role(&cluster);
    cluster.submit(&format!("--role b -n 4 --priority -1 $ {UNTIL_GO}"));
    let forecast = until(|| {
        let forecast = cluster.json("role set b --weight 3 --dry-run")["forecast"].clone();
        (forecast["pauses"] != 0).then_some(forecast)
    });
    assert_eq!([&forecast["pauses"], &forecast["revocations"]], [2, 0]);
    assert!(cluster.ok("role set b --weight 3 --dry-run").contains("2 tasks would be paused"));
}
