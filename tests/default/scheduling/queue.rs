//! The queue within a role, and who submitted what.

use std::fs;

use crate::harness::{Cluster, UNTIL_GO, own_user, until_eq};

#[test]
fn a_persons_short_jobs_leave_their_long_one_alone() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB");
    let mut long = cluster.start(&format!("run --cpus 4 $ {UNTIL_GO}"));
    let id = cluster.only_task();
    let mut short = cluster.start("run -- true");
    // It says why it waits only after some time, which is longer than `revoke-after`.
    until_eq(true, || short.stderr().contains("behind other jobs of the same person"));
    assert_eq!((cluster.only_task(), cluster.revocations()), (id, 0));
    cluster.write("go", "");
    long.wait().succeeded();
    short.wait().succeeded();
    assert_eq!(fs::read_to_string(cluster.path("pid0")).unwrap().lines().count(), 1);
}

#[test]
fn a_job_gives_way_only_to_a_higher_priority() {
    let cluster = Cluster::with_agents(1, "cpus=4,mem=8GiB,gpus=2");
    let first = cluster.start(&format!("run --priority 100 --gpus 2 $ {UNTIL_GO}"));
    let id = cluster.only_task();
    let lower = cluster.start("run --priority -100 --gpus 1 -- true");
    until_eq(true, || lower.stderr().contains("behind other jobs of the same person"));
    assert_eq!((cluster.only_task(), cluster.revocations()), (id, 0));

    cluster.ok("run --priority 101 --gpus 1 -- true");
    until_eq(true, || first.stderr().contains("revoked"));
}

#[test]
fn equal_jobs_run_in_the_order_of_submission_even_after_a_restart() {
    let mut cluster = Cluster::with_agents(1, "cpus=2,mem=8GiB");
    let submit =
        |number| cluster.submit(&format!("--cpus 2 $ {UNTIL_GO}; echo {number} >> $T/order"));
    let jobs = Vec::from_iter((1..=12).map(submit));
    cluster.kill_master();
    cluster.start_master();
    cluster.until_connected(1);
    until_eq(11, || cluster.json("explain default")["waiting_demands"].clone());
    cluster.write("go", "");
    jobs.iter().for_each(|job| drop(cluster.ok(&format!("job wait {job}"))));
    let order = fs::read_to_string(cluster.path("order")).unwrap();
    assert_eq!(order, String::from_iter((1..=12).map(|number| format!("{number}\n"))));
}

#[test]
fn people_share_a_role_and_their_work_has_their_names_through_a_restore() {
    let mut cluster = Cluster::with_agents(1, "cpus=16,mem=64GiB");
    let [ann, bob] = ["ann", "bob"]
        .map(|name| cluster.credential(&format!("{name} --role lab --user {}", own_user())));
    for _ in 0..7 {
        cluster.submit(&format!("{ann} --role lab -n 16 $ {UNTIL_GO}"));
    }
    let mut run = cluster.start(&format!("run {bob} --role lab -n 16 $ {UNTIL_GO}"));
    let tasks_of = |cluster: &Cluster| {
        let people = cluster.column("task", "submitted_by");
        ["ann", "bob"].map(|name| people.iter().filter(|&person| person == name).count())
    };
    until_eq(([8, 8], [16]), || (tasks_of(&cluster), cluster.running(["lab"])));

    let backup = cluster.path("backup").display().to_string();
    cluster.ok(&format!("master backup {backup}"));
    cluster.kill_master();
    cluster.ok(&format!("master restore {backup} --force"));
    cluster.start_master();
    until_eq([8, 8], || tasks_of(&cluster));
    assert_eq!(cluster.column("job", "submitted_by"), ["ann"; 7]);

    cluster.write("go", "");
    run.wait().succeeded();
    until_eq(16, || {
        let history = cluster.json("task list --since 1h");
        let tasks = history.as_array().unwrap().iter();
        tasks.filter(|task| task["submitted_by"] == "bob" && task["state"] == "finished").count()
    });
}
