use offerd_client::GapCause;

use super::rig::{Etcd, Master, kill_leader};
use crate::default::services::schedules::{add_for_every_second, times};
use crate::harness::{Cluster, MARK, UNTIL_GO, own_user, until_eq};

#[test]
#[ignore = "it needs etcd"]
fn a_job_its_files_and_the_history_outlast_two_leaders() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1, 2].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(3, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=8,mem=64GiB"));
    let early = cluster.submit("--role early -- echo early");
    cluster.ok(&format!("job wait {early}"));
    until_eq(0, || cluster.list("framework").len());

    // It takes several of etcd's transactions.
    let noise = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(3 << 20));
    let file = cluster.write("noise", &noise);
    let late = cluster.submit(&format!("--constraint agent=b --file {file} $ cmp noise $T/noise"));
    let script = format!("{MARK}; test $OFFERD_TASK_INDEX != 0 || {{ {UNTIL_GO}; }}");
    let job = cluster.submit(&format!("-n 2000 --discard-output $ {script}"));
    for mark in [500, 1300] {
        until_eq(true, || cluster.marks().len() >= mark);
        kill_leader(&cluster, &mut masters);
    }
    cluster.write("go", "");
    cluster.agents.push(cluster.start_agent("b --tethered --resources cpus=1,mem=1GiB"));
    for id in [&job, &late] {
        cluster.ok(&format!("job wait {id}"));
    }
    assert_eq!(cluster.marks(), Vec::from_iter(0..2000));
    assert_eq!(cluster.ok(&format!("job logs {early}")), "early\n");
    assert_eq!(cluster.job(&job)["history"]["tasks"], 2000);
}

#[test]
#[ignore = "it needs etcd"]
fn a_standby_that_takes_over_tells_of_what_the_leader_could_not_write() {
    let cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    // A file in the place of the folder makes every write of an event fail.
    cluster.write("data/events", "");
    cluster.ok("role set a --weight 2");
    let unwritten = format!("{}-", GapCause::Unwritten.code());
    until_eq(true, || {
        let marks = std::fs::read_dir(cluster.path("data-1/gaps/events")).into_iter().flatten();
        marks.flatten().any(|mark| mark.file_name().to_string_lossy().starts_with(&unwritten))
    });
    kill_leader(&cluster, &mut masters);
    let events = cluster.offerd("events");
    assert!(events.stderr.contains("could not write to its disk"), "{events:?}");
}

#[test]
#[ignore = "it needs etcd"]
fn checkpoints_attempts_and_limited_credentials_outlast_a_leader() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=8,mem=64GiB"));
    let guest =
        cluster.credential(&format!("guest --own-jobs-only --expires 1d --user {}", own_user()));
    cluster.ok("config set artifact-quota 1GiB");
    let script = format!("cat state/n && exit; echo saved > state/n; {UNTIL_GO}");
    let job = cluster.submit(&format!("--checkpoint state $ echo $OFFERD_ATTEMPT; {script}"));
    cluster.number_in("pid0");
    cluster.ok(&format!("job kill {job}"));
    cluster.offerd(&format!("job wait {job}"));

    kill_leader(&cluster, &mut masters);
    cluster.offerd(&format!("{guest} job retry {job}")).failed(1, &["only for its own jobs"]);
    assert!(cluster.json(&format!("{guest} access show"))["expires_at"].is_string());
    assert_eq!(cluster.json("job storage")["quota"], 1 << 30);
    cluster.until_connected(1);
    cluster.ok(&format!("job retry {job}"));
    assert_eq!(cluster.ok(&format!("job logs -f {job}")), "1\n2\nsaved\n");
}

#[test]
#[ignore = "it needs etcd"]
fn each_time_of_a_schedule_fires_once_through_two_failovers() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1, 2].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(3, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=8,mem=64GiB"));
    add_for_every_second(&cluster, "tick --overlap $ echo $OFFERD_SCHEDULED_AT >> $T/times");
    for failovers in 0..3 {
        let before = times(&cluster).len();
        until_eq(true, || times(&cluster).len() >= before + 3);
        if failovers < 2 {
            kill_leader(&cluster, &mut masters);
        }
    }
    let times = times(&cluster);
    assert_eq!(std::collections::BTreeSet::from_iter(&times).len(), times.len(), "{times:?}");
}
