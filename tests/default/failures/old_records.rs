//! Records that an earlier release accepted, and that a rule of this one would refuse as new input.

use offerd_proto::v1;
use redb::ReadableTable;
use serde_json::{Value, json};

use crate::harness::old_job::{OldJob, change_spec};
use crate::harness::{Cluster, is_alive, until_eq};

fn one_cpu() -> Cluster {
    Cluster::with_agents(1, "cpus=1,mem=1GiB")
}

/// Changes one record in the store of a master that is not running.
fn change_record(cluster: &Cluster, key: &str, change: impl FnOnce(Value) -> Value) {
    let database = redb::Database::open(cluster.path("data/store.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut table =
        transaction.open_table(redb::TableDefinition::<&str, &[u8]>::new("records")).unwrap();
    let old = table.get(key).unwrap().map(|old| serde_json::from_slice(old.value()).unwrap());
    table.insert(key, change(old.unwrap_or_default()).to_string().as_bytes()).unwrap();
    drop(table);
    transaction.commit().unwrap();
}

fn change_job(cluster: &mut Cluster, job: &OldJob, change: impl FnOnce(&mut v1::JobSpec)) {
    cluster.kill_master();
    change_record(cluster, &job.spec_key(), |spec| change_spec(&spec, change));
}

#[test]
fn after_a_restart_a_job_that_is_no_longer_accepted_finishes_its_tasks_and_starts_no_more() {
    let mut cluster = one_cpu();
    let job = OldJob::submit(&cluster);
    change_job(&mut cluster, &job, |spec| spec.task.as_mut().unwrap().cwd = "relative".into());
    cluster.start_master();
    let rule = "use an absolute path";
    job.assert_runs_out(&cluster, rule);

    cluster.kill_master();
    cluster.start_master();
    job.assert_failed(&cluster, rule);
    cluster.offerd(&format!("job retry {}", job.id)).failed(2, &[rule]);
    cluster.ok("run -- true");
}

#[test]
fn a_store_with_such_a_job_is_backed_up_and_restored() {
    let mut cluster = one_cpu();
    let job = OldJob::submit(&cluster);
    change_job(&mut cluster, &job, |spec| {
        let placement = spec.demand.as_mut().unwrap().placement.get_or_insert_default();
        placement
            .constraints
            .push(v1::Constraint { rule: "cpu-speed=0".into(), ..Default::default() });
    });
    let [file, data] = ["backup", "data"].map(|name| cluster.path(name).display().to_string());
    cluster.ok(&format!("master backup {file} --data-dir {data}"));
    std::fs::remove_file(cluster.path("data/store.redb")).unwrap();
    cluster.ok(&format!("master restore {file}"));
    cluster.start_master();
    job.assert_runs_out(&cluster, "is not a relative speed");
}

#[test]
fn a_job_that_needs_what_only_a_later_release_knows_is_not_run_without_it() {
    let mut cluster = one_cpu();
    let job = OldJob::submit(&cluster);
    change_job(&mut cluster, &job, |spec| spec.demand.as_mut().unwrap().needs.push("later".into()));
    cluster.start_master();
    job.assert_runs_out(&cluster, "this master does not know");
}

#[test]
fn a_job_whose_framework_cannot_subscribe_fails_and_leaves_no_task() {
    let mut cluster = one_cpu();
    let job = OldJob::submit(&cluster);
    change_job(&mut cluster, &job, |spec| spec.task.as_mut().unwrap().name = "n".repeat(300));
    cluster.start_master();
    job.assert_failed(&cluster, "is too long for a task's name");
    until_eq(false, || is_alive(job.pid));
}

#[test]
fn an_agent_and_a_setting_that_are_no_longer_accepted_are_loaded_and_shown() {
    let mut cluster = one_cpu();
    let name = cluster.column("agent", "name").remove(0);
    cluster.kill_master();
    cluster.agents.clear();
    change_record(&cluster, &format!("agent/{name}"), |mut agent| {
        agent["host"] = json!("a,b");
        agent["attributes"] = json!({ "rack": "a=b" });
        agent
    });
    change_record(&cluster, "setting/offer-timeout", |_| json!("50ms"));
    cluster.start_master();

    let agent = cluster.json(&format!("agent show {name}"));
    assert_eq!([&agent["host"], &agent["attributes"]["rack"]], ["a,b", "a=b"]);
    assert_eq!(cluster.column("config", "value")[1], "50ms");
    cluster.offerd("config set offer-timeout 60ms").failed(2, &["too short"]);
}
