//! Volumes, for tasks on the host. `tests/containers` has them in containers.

use std::fs;

use offerd_client::{Demand, Event, Reason, Subscription, TaskSpec};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Cluster, UNTIL_GO, next_where, until_eq};

const READ: &str = "run --volume v:data $ cat data/file";

/// Two agents. The volume `v` is on the second, and has a file.
fn with_volume() -> Cluster {
    let cluster = Cluster::with_agents(2, "cpus=4,mem=8GiB,disk=100MiB");
    cluster.ok("volume create v --size 60MiB --agent agent-1");
    cluster.ok("run --volume v:data $ echo kept > data/file");
    cluster
}

fn folders_of_volumes(cluster: &Cluster) -> usize {
    fs::read_dir(cluster.path("data/agents/agent-1/volumes")).unwrap().count()
}

#[test]
fn it_holds_its_disk_and_pins_its_tasks_which_write_one_at_a_time() {
    let cluster = with_volume();
    assert_eq!(cluster.json("status")["capacity"]["disk"], 140 << 20);
    cluster
        .offerd("volume create w --size 50MiB --agent agent-1")
        .failed(1, &["the most is 40MiB"]);
    cluster.offerd("volume create v --size 1MiB").failed(1, &["has a volume v already"]);
    let script = "mkdir data/lock && sleep 0.1 && rmdir data/lock && echo $OFFERD_AGENT_NAME";
    let line = format!("run -n 3 --volume v:data $ {script}");
    for mut run in [cluster.start(&line), cluster.start(&line)] {
        assert_eq!(run.wait().succeeded(), "agent-1\n".repeat(3));
    }
}

#[test]
fn it_is_deleted_only_when_asked_and_never_under_a_task() {
    let cluster = with_volume();
    let mut run = cluster.start(&format!("run --volume v:data $ {UNTIL_GO}"));
    let task = cluster.only_task();
    assert_eq!(cluster.column("volume", "writer"), [&*task]);
    cluster.offerd("volume remove v").failed(1, &[&task]);
    cluster.write("go", "");
    run.wait().succeeded();
    assert_eq!(folders_of_volumes(&cluster), 1);
    cluster.ok("volume remove v");
    until_eq((0, 0), || (folders_of_volumes(&cluster), cluster.list("volume").len()));
    cluster.offerd(READ).failed(1, &["has no volume v", "offerd volume create"]);
    cluster.ok("volume create v --size 100MiB --agent agent-1");
    assert_eq!(cluster.ok("run --volume v:data -- ls data/"), "");
}

#[test]
fn a_writer_that_passes_the_size_is_stopped_and_the_next_can_clear_it() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("volume create v --size 1MiB");
    let outcome =
        cluster.offerd("run --volume v:data --grace 4s $ trap '' TERM; while head -c 500000 /dev/zero >> data/big; do sleep 0.2; done");
    assert!(outcome.stderr.contains("volume v"), "{outcome:?}");
    assert_eq!(cluster.last_task()["reason"], "out_of_disk");
    cluster.ok("run --volume v:data $ sleep 1.5; rm data/big");
    until_eq(true, || cluster.list("volume")[0]["used"].as_u64().unwrap() < 1 << 20);
}

#[test]
fn writers_too_short_to_be_stopped_cannot_go_on_filling_it() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("volume create v --size 1MiB");
    let append = "run --volume v:data $ head -c 600000 /dev/zero >> data/big";
    until_eq(true, || cluster.offerd(append).stderr.contains("takes no writer for a minute"));
    assert!(
        cluster.ok("volume list").contains("too much")
            && cluster.list("agent")[0]["fault"].is_null()
    );
}

#[test]
fn the_cluster_of_dev_starts_again_with_its_volumes() {
    let cluster = Cluster::unstarted();
    for (first, script) in
        [("volume create v --size 1MiB", "echo kept | tee data/file"), ("status", "cat data/file")]
    {
        let mut dev = cluster.start("dev --listen 127.0.0.1:0");
        until_eq(true, || (dev.stdout() + &dev.stderr()).contains("Ctrl-C"));
        cluster.ok(first);
        assert_eq!(
            cluster.ok(&format!("run --cpus 0.1 --mem 10MiB --volume v:data $ {script}")),
            "kept\n"
        );
        dev.end_with(Signal::INT);
    }
}

#[test]
fn it_outlasts_restarts_and_a_drain() {
    let mut cluster = with_volume();
    let drain = cluster.offerd("agent drain agent-1 --wait");
    assert!(drain.code == 0 && drain.stderr.contains("volumes of agent-1 stay on it"), "{drain:?}");
    let mut run = cluster.start(READ);
    until_eq(true, || run.stderr().contains("which is out of service"));
    cluster.agents[1].end_with(Signal::TERM);
    cluster.kill_master();
    cluster.start_master();
    assert_eq!(cluster.column("volume", "state"), ["away"]);
    cluster.offerd("agent remove agent-1").failed(1, &["has volumes"]);
    cluster.agents[1] =
        cluster.start_agent("agent-1 --tethered --resources cpus=4,mem=8GiB,disk=100MiB");
    cluster.ok("agent resume agent-1");
    assert_eq!(run.wait().succeeded(), "kept\n");
}

#[test]
fn a_restore_keeps_those_in_the_backup_and_finds_those_that_were_made_since() {
    let mut cluster = with_volume();
    cluster.ok("volume create unused --size 1MiB");
    let backup = cluster.path("backup").display().to_string();
    cluster.ok(&format!("master backup {backup}"));
    cluster.ok("volume create later --size 1MiB --role ml");
    cluster.ok("run --role ml --volume later:data $ echo later > data/file");
    cluster.kill_master();
    cluster.ok(&format!("master restore {backup} --force"));
    cluster.start_master();
    until_eq(["v", "unused", "later"], || cluster.column("volume", "name"));
    assert_eq!(cluster.ok(READ), "kept\n");
    assert_eq!(cluster.ok("run --role ml --volume later:data -- cat data/file"), "later\n");
}

#[test]
fn one_whose_agent_has_lost_its_disk_is_not_silently_empty() {
    let mut cluster = with_volume();
    cluster.agents[1].end_with(Signal::TERM);
    fs::rename(cluster.path("data/agents/agent-1/volumes"), cluster.path("elsewhere")).unwrap();
    cluster.until_connected(1);
    cluster.agents[1] =
        cluster.start_agent("agent-1 --tethered --resources cpus=4,mem=8GiB,disk=100MiB");
    cluster.until_connected(2);
    until_eq(["lost"], || cluster.column("volume", "state"));
    cluster.offerd("run --volume v:data -- true").failed(1, &["volume v is lost"]);

    cluster.agents[1].end_with(Signal::TERM);
    _ = fs::remove_dir(cluster.path("data/agents/agent-1/volumes"));
    fs::rename(cluster.path("elsewhere"), cluster.path("data/agents/agent-1/volumes")).unwrap();
    cluster.until_connected(1);
    cluster.agents[1] =
        cluster.start_agent("agent-1 --tethered --resources cpus=4,mem=8GiB,disk=100MiB");
    until_eq(["ready"], || cluster.column("volume", "state"));
    assert_eq!(cluster.ok(READ), "kept\n");
}

#[tokio::test]
async fn only_its_role_sees_it_in_listings_and_offers_or_can_mount_it() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let (ml, web) = (cluster.team("ml"), cluster.team("web"));
    cluster.ok(&format!("volume create v --size 1MiB {ml}"));
    assert_eq!(cluster.json(&format!("volume list {web}")), json!([]));
    for line in ["volume remove v --role ml", "volume create w --size 1MiB --role ml"] {
        cluster.offerd(&format!("{line} {web}")).failed(1, &["role ml"]);
    }
    let mut task = TaskSpec::new(["test", "-d", "data"]);
    task.volumes.push("v:data".parse().unwrap());
    for (role, listed, reason) in [("ml", 1, Reason::Exited), ("web", 0, Reason::InvalidLaunch)] {
        let client = offerd_client::Client::connect(cluster.access_of(role)).await.unwrap();
        let mut framework = client.subscribe(Subscription::new(role)).await.unwrap();
        framework
            .set_demand(Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1))
            .unwrap();
        let Event::Offers(offers) = next_where(&mut framework, Some).await else { panic!() };
        assert_eq!(offers[0].volumes.len(), listed);
        framework.accept(&offers[0], [task.clone()]).unwrap();
        let end = |event| if let Event::TaskEnded(task) = event { Some(task.status) } else { None };
        let status = next_where(&mut framework, end).await;
        assert_eq!(
            (status.reason.unwrap_or(Reason::Exited), status.exit_code),
            (reason, (listed == 1).then_some(0))
        );
    }
}
