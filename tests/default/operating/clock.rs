//! A master whose clock is wrong when it starts, and is then corrected. A preloaded library moves the clock of
//! that one process.

use std::fs;
use std::process::Command;
use std::time::{Duration, SystemTime};

use offerd_client::{Demand, Event, Subscription, TaskSpec, TaskState, Time, parse_future};
use serde_json::Value;

use crate::harness::{Cluster, Process, UNTIL_GO, next_where, string, until_eq};

const TWO_HOURS: i64 = 7200;

fn start_master_off_by(cluster: &mut Cluster, seconds: i64) {
    let (source, library) =
        (cluster.write("shim.c", include_str!("clock_shim.c")), cluster.path("shim.so"));
    let mut compile = Command::new("cc");
    assert!(
        compile.args(["-shared", "-fPIC", &source, "-o"]).arg(&library).status().unwrap().success()
    );
    let mut command = cluster.command("master start --tethered --listen 127.0.0.1:0");
    command
        .env("LD_PRELOAD", library)
        .env("CLOCK_SHIFT_FILE", cluster.write("shift", &seconds.to_string()));
    let master = Process::start(command);
    until_eq("ready\n", || master.stdout());
    cluster.master = Some(master);
    cluster.address = cluster.access().masters[0].to_string();
}

fn date(value: &Value) -> Time {
    parse_future(string(value), Time::default()).unwrap()
}

/// Whether a date is right, and not two hours off.
fn is_recent(date: Time) -> bool {
    let now = Time::from(SystemTime::now());
    (now - date).max(date - now) < Duration::from_hours(1)
}

async fn dates_follow_and_timers_do_not(error: i64) {
    let mut cluster = Cluster::unstarted();
    start_master_off_by(&mut cluster, error);
    cluster.ok("config set offer-timeout 10m");
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=3,mem=8GiB"));
    let early = cluster.submit(&format!("--timeout 1h $ {UNTIL_GO}"));
    let task = cluster.only_task();
    cluster.ok("agent drain a --at 5h");
    let drain_at = |cluster: &Cluster| date(&cluster.json("agent show a")["drain_at"]);
    let planned = drain_at(&cluster);
    let mut framework = cluster.client().await.subscribe(Subscription::new("slow")).await.unwrap();
    framework
        .set_demand(Demand::counted("d".parse().unwrap(), "cpus=1".parse().unwrap(), 1))
        .unwrap();
    let offers = |event| if let Event::Offers(offers) = event { Some(offers) } else { None };
    let offer = next_where(&mut framework, offers).await.remove(0);
    assert!(!is_recent(offer.expires_at));

    fs::remove_file(cluster.path("shift")).unwrap();
    let job = cluster.submit("-- echo late");
    assert_eq!(cluster.ok(&format!("job logs -f {job}")), "late\n");
    let (shown, agent) = (cluster.job(&job), cluster.json("agent show a"));
    let tasks = cluster.json(&format!("task list --job {job} --since 1h"));
    for value in [
        &shown["submitted_at"],
        &shown["ended_at"],
        &tasks[0]["launched_at"],
        &tasks[0]["since"],
        &cluster.json(&format!("task show {task}"))["launched_at"],
        &agent["last_heard"],
        &cluster.json("status")["started_at"],
        &cluster.list("offer")[0]["expires_at"],
    ] {
        assert!(is_recent(date(value)), "{value}");
    }
    assert_eq!((drain_at(&cluster), &agent["state"]), (planned, &"active".into()));
    cluster.ok("role set a --weight 2");
    let events = cluster.json("events -n 1");
    assert!(is_recent(date(&events[0]["at"])), "{events}");

    framework.accept(&offer, [TaskSpec::new(["true"])]).unwrap();
    let end = |event| if let Event::TaskEnded(task) = event { Some(task.status) } else { None };
    let status = next_where(&mut framework, end).await;
    assert!(status.state == TaskState::Finished && is_recent(status.since), "{status:?}");
    cluster.write("go", "");
    cluster.ok(&format!("job wait {early}"));
    assert_eq!(cluster.json("events --kind agent"), Value::Array(Vec::new()));

    cluster.master.take().unwrap().end_with(rustix::process::Signal::TERM);
    cluster.start_master();
    let usage = cluster.json("usage --since 1h");
    assert!(
        usage[0]["tasks"] == 3 && usage[0]["longest_seconds"].as_f64().unwrap() < 3600.0,
        "{usage}"
    );
    assert_eq!(drain_at(&cluster), planned);
}

#[tokio::test]
async fn a_clock_that_is_set_forward_moves_dates_and_fires_no_timer() {
    dates_follow_and_timers_do_not(-TWO_HOURS).await;
}

#[tokio::test]
async fn a_clock_that_is_set_back_moves_dates_and_delays_no_timer() {
    dates_follow_and_timers_do_not(TWO_HOURS).await;
}
