//! `run --file`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use redb::ReadableTable;
use serde_json::Value;

use crate::harness::{Cluster, own_user, until_eq};

#[test]
fn a_script_and_a_folder_reach_every_sandbox_and_are_sent_to_each_agent_once() {
    let cluster = Cluster::with_agents(2, "cpus=2,mem=8GiB");
    fs::create_dir_all(cluster.path("input/deep")).unwrap();
    cluster.write("input/deep/words", "clean\n");
    let script =
        cluster.write("go.sh", "#!/bin/sh\ncat input/deep/words; echo spoilt > input/deep/words\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    let line =
        format!("-n 12 --file {script} --file {}/ -- ./go.sh", cluster.path("input").display());

    assert_eq!(cluster.ok(&format!("run {line}")), "clean\n".repeat(12));
    let job = cluster.submit(&line);
    assert_eq!(cluster.ok(&format!("job logs -f {job}")), "clean\n".repeat(12));
    for agent in &cluster.agents {
        assert_eq!(agent.stderr().matches("fetched files").count(), 1);
    }
}

#[test]
fn a_job_keeps_its_files_through_a_restart_and_a_damaged_copy_is_fetched_again() {
    let mut cluster = Cluster::with_agents(0, "");
    let file = cluster.write("words", "kept\n");
    let job = cluster.submit(&format!("--file {file} $ cat words; false"));
    fs::remove_file(file).unwrap();
    cluster.kill_master();
    cluster.start_master();
    let agent = cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB");
    assert_eq!(cluster.ok(&format!("job logs -f {job}")), "kept\n");

    let copies = fs::read_dir(cluster.path("data/agents/a/private/files")).unwrap();
    copies.for_each(|copy| fs::write(copy.unwrap().path(), "damaged").unwrap());
    cluster.ok(&format!("job retry {job}"));
    assert_eq!(cluster.ok(&format!("job logs -f {job}")), "kept\nkept\n");
    until_eq(2, || agent.stderr().matches("fetched files").count());
}

#[test]
fn files_that_cannot_be_sent_are_refused_before_anything_runs() {
    let cluster = Cluster::with_agents(0, "");
    let large = cluster.path("large");
    fs::File::create(&large).unwrap().set_len(1 << 40).unwrap();
    for (path, cause) in [(cluster.path("absent"), "No such file"), (large, "4096 MiB")] {
        let outcome = cluster.offerd(&format!("run --detach --file {} -- true", path.display()));
        outcome.failed(2, &[cause]);
    }
    assert!(cluster.list("job").is_empty());
}

/// Makes the stored archive count as this large. Sending so much through a debug build would take minutes.
fn inflate_only_archive(cluster: &Cluster, bytes: usize) {
    let database = redb::Database::open(cluster.path("data/store.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut table =
        transaction.open_table(redb::TableDefinition::<&str, &[u8]>::new("records")).unwrap();
    let (key, value) = table.range("files/"..).unwrap().next().unwrap().unwrap();
    let (name, mut record) =
        (key.value().to_owned(), serde_json::from_slice::<Value>(value.value()).unwrap());
    drop((key, value));
    record["bytes"] = bytes.into();
    table.insert(name.as_str(), record.to_string().as_bytes()).unwrap();
    drop(table);
    transaction.commit().unwrap();
}

#[test]
fn a_team_that_fills_its_quota_of_files_leaves_room_for_its_neighbour() {
    let mut cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let [a, b] = ["a", "b"]
        .map(|team| cluster.credential(&format!("{team} --role eng/{team} --user {}", own_user())));
    let queue = |cluster: &Cluster, flags: &str, role: &str| {
        let file = cluster.write("words", role);
        cluster
            .offerd(&format!("run --detach {flags} --role {role} --cpus 2 --file {file} -- true"))
    };
    queue(&cluster, &a, "eng/a/first").succeeded();
    cluster.kill_master();
    inflate_only_archive(&cluster, 128 << 20);

    for restores in [false, true] {
        if restores {
            let backup = cluster.write("backup", &cluster.ok("master backup -"));
            cluster.kill_master();
            cluster.ok(&format!("master restore {backup} --force"));
        }
        cluster.start_master();
        queue(&cluster, &a, "eng/a/made-up").failed(1, &["role eng/a keeps 128 MiB", "quota"]);
        queue(&cluster, &a, "eng/b/other").failed(1, &["does not cover"]);
        queue(&cluster, &b, "eng/b").succeeded();
        queue(&cluster, "", "ops").succeeded();
    }
}
