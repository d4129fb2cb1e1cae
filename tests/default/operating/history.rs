//! What the master remembers of tasks that have ended.

use std::fs;
use std::time::SystemTime;

use offerd_client::{GapCause, TaskFilter, Time};
use serde_json::Value;

use crate::harness::{Cluster, UNTIL_GO, until_eq};

fn past(cluster: &Cluster, flags: &str) -> Vec<Value> {
    cluster.json(&format!("task list {flags}")).as_array().unwrap().clone()
}

fn bytes_of_history(cluster: &Cluster) -> u64 {
    let files = fs::read_dir(cluster.path("data/history")).unwrap().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

fn restart(cluster: &mut Cluster) {
    cluster.master.take().unwrap().end_with(rustix::process::Signal::TERM);
    cluster.start_master();
}

#[test]
fn ended_tasks_and_their_hours_outlast_the_master() {
    let mut cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB,gpus=1");
    cluster.ok("run --role a -n 2 --cpus 2 --mem 512MiB --gpus 0.5 -- sleep 0.2");
    assert_eq!(cluster.offerd("run --role b $ exit 3").code, 3);
    restart(&mut cluster);

    let tasks = past(&cluster, "--since 1h");
    assert_eq!(
        Vec::from_iter(tasks.iter().map(|task| &task["state"])),
        ["finished", "finished", "failed"]
    );
    assert_eq!(past(&cluster, "--since 1h --role b"), tasks[2..]);
    assert!(past(&cluster, "--since 0s").is_empty() && past(&cluster, "").is_empty());

    let usage = cluster.json("usage --since 1h");
    let hours = |side: &str, kind: &str| usage[0][side][kind].as_f64().unwrap();
    let task_hours = 2.0 * usage[0]["mean_seconds"].as_f64().unwrap() / 3600.0;
    assert!(task_hours >= 0.4 / 3600.0 && usage[0]["name"] == "a", "{usage}");
    for (kind, each) in [("cpu_hours", 2.0), ("mem_gib_hours", 0.5), ("gpu_hours", 0.5)] {
        assert!((hours("allocated", kind) / task_hours - each).abs() < 1e-6, "{usage}");
    }
    assert!(hours("used", "cpu_hours") < hours("allocated", "cpu_hours") / 2.0);
    let is_warned =
        |since| cluster.offerd(&format!("usage --since {since}")).stderr.contains("whole only");
    assert_eq!(["30d", "31d"].map(is_warned), [false, true]);
    cluster.offerd("usage --since yesterday").failed(2, &["is not a time"]);
}

#[test]
fn a_job_shows_how_long_it_waited_and_why() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    cluster.ok("role set a --limit cpus=1");
    let job = cluster.submit(&format!("--role a -n 2 $ {UNTIL_GO}"));
    let wait = |cluster: &Cluster| cluster.job(&job)["history"]["waits"][0].clone();
    until_eq(true, || wait(&cluster)["seconds"].as_f64().is_some_and(|seconds| seconds >= 1.0));
    cluster.write("go", "");
    cluster.ok(&format!("job wait {job}"));
    restart(&mut cluster);
    assert_eq!(wait(&cluster)["wait"], "limit");
    let shown = cluster.ok(&format!("job show {job}"));
    assert!(shown.contains("Waited:") && shown.contains("limit"), "{shown}");
}

#[test]
fn the_oldest_go_when_the_history_is_too_large_or_too_old() {
    let mut cluster = Cluster::with_agents(1, "cpus=8,mem=64GiB");
    cluster.ok("config set history-size 64KiB");
    for _ in 0..30 {
        let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(200));
        cluster.ok(&format!("run -n 80 --discard-output -- true {noise}"));
        if cluster.path("data/history/cut").exists() {
            break;
        }
    }
    let last = cluster.last_task()["id"].clone();
    restart(&mut cluster);
    let kept = past(&cluster, "--since 1h");
    let oldest = kept[0]["id"].as_str().unwrap().parse::<offerd_client::TaskId>().unwrap();
    assert!(oldest.serial() > 8 && kept.iter().any(|task| task["id"] == last), "{oldest}");
    assert!(cluster.offerd("usage --since 1h").stderr.contains("whole only from"));
    assert!((32 << 10..=65 << 10).contains(&bytes_of_history(&cluster)));

    cluster.ok("config set history-age 1s");
    // An idle master prunes only every 30 s, and also when it starts.
    until_eq(true, || {
        restart(&mut cluster);
        bytes_of_history(&cluster) < 100
    });
}

#[test]
fn a_torn_end_loses_only_itself_and_is_told() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    cluster.ok("run --role first -- true");
    until_eq(true, || cluster.path("data/history").exists() && bytes_of_history(&cluster) > 0);
    let whole = bytes_of_history(&cluster);
    cluster.ok("run --role torn -- true");
    restart(&mut cluster);
    let segment =
        fs::read_dir(cluster.path("data/history")).unwrap().next().unwrap().unwrap().path();
    fs::File::options().write(true).open(segment).unwrap().set_len(whole + 20).unwrap();
    cluster.ok("run --role last -- true");
    restart(&mut cluster);
    assert_eq!(
        Vec::from_iter(past(&cluster, "--since 1h").iter().map(|task| &task["role"])),
        ["first", "last"]
    );
    assert!(cluster.offerd("usage --since 1h").stderr.contains("is torn"));
}

#[tokio::test]
async fn a_listing_of_tasks_says_what_it_lacks() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let job = cluster.submit("-- echo line");
    cluster.ok(&format!("job wait {job}"));
    until_eq(0, || cluster.list("framework").len());
    let gaps = async |cluster: &Cluster, since| {
        let mut filter = TaskFilter::default();
        (filter.include_ended, filter.since) = (true, since);
        let listing = cluster.client().await.tasks(&filter).await.unwrap();
        Vec::from_iter(listing.all_with_gaps().await.unwrap().1.iter().map(|gap| gap.cause))
    };
    let (start, long_ago) = (Some(SystemTime::now().into()), Some(Time::from_micros(1)));
    assert_eq!(gaps(&cluster, None).await, []);
    restart(&mut cluster);
    assert_eq!(gaps(&cluster, None).await, [GapCause::NotInMemory]);
    assert_eq!(gaps(&cluster, start).await, []);
    assert_eq!(gaps(&cluster, long_ago).await, [GapCause::Retention]);
    let listed = cluster.offerd("task list --since 2001-01-01");
    assert!(listed.code == 0 && listed.stderr.contains("history"), "{listed:?}");

    let backup = cluster.write("backup", &cluster.ok("master backup -"));
    cluster.kill_master();
    for folder in ["history", "events", "gaps"] {
        fs::remove_dir_all(cluster.path(&format!("data/{folder}"))).unwrap();
    }
    for file in ["store.redb", "store-position"] {
        fs::remove_file(cluster.path(&format!("data/{file}"))).unwrap();
    }
    cluster.ok(&format!("master restore {backup}"));
    cluster.start_master();
    assert_eq!(gaps(&cluster, start).await, [GapCause::NotCopied]);
    let logs = cluster.offerd(&format!("job logs {job}"));
    assert!(logs.code == 1 && logs.stderr.contains("lacks 1 task"), "{logs:?}");
}
