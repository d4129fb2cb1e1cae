//! Tasks of other users than the agent's, which needs root.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::{Cluster, Lease, string, until_eq};

/// The agent's work folder is in the master's data folder, which only root may enter.
fn cluster() -> Cluster {
    super::assert_in_guest();
    Cluster::with_agents(1, "cpus=8,mem=8GiB")
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_user_who_cannot_reach_the_work_folder_still_has_a_sandbox() {
    let cluster = cluster();
    let file = cluster.write("given", "given\n");
    let script = "id -un > $HOME/a; cat $TMPDIR/a $OFFERD_SANDBOX/given; test $PWD = $HOME";
    assert_eq!(
        cluster.ok(&format!("run --user nobody --file {file} $ {script}")),
        "nobody\ngiven\n"
    );
    let task = cluster.last_task();
    assert!(cluster.path(&format!("data/agents/agent-0/tasks/{}/a", string(&task["id"]))).exists());
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains("sandbox"));
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_folder_on_path_that_the_user_cannot_read_is_not_taken_for_the_program() {
    let cluster = cluster();
    let closed = cluster.path("closed");
    fs::create_dir(&closed).unwrap();
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
    let run = format!("run --user nobody --env PATH={}:/bin --", closed.display());
    cluster.ok(&format!("{run} true"));
    let outcome = cluster.offerd(&format!("{run} missing"));
    let says = |part| outcome.stderr.contains(part);
    assert!(
        outcome.code == 127 && says("there is no program \"missing\"") && says("closed"),
        "{outcome:?}"
    );
}

#[test]
#[ignore = "run by tests/guest/run"]
fn a_directory_service_that_hangs_holds_up_only_the_tasks_that_need_it() {
    let cluster = cluster();
    // Only an agent looks up groups.
    let lease = Lease::on(Path::new("/etc/group"));
    let mut waiting = cluster.start("run --user nobody -- id -un");
    until_eq(true, || waiting.stderr().contains("waiting for the directory service"));
    assert_eq!(cluster.ok("run -- echo well"), "well\n");
    let outcome = cluster.offerd("run --user nobody --timeout 2s -- true");
    assert!(outcome.stderr.contains("did not start within 2s"), "{outcome:?}");
    drop(lease);
    assert_eq!(waiting.wait().succeeded(), "nobody\n");
}

#[test]
#[ignore = "run by tests/guest/run"]
fn what_reaches_into_a_task_or_keeps_its_outputs_has_only_its_users_rights() {
    let cluster = cluster();
    let closed = "/etc/only-for-root";
    fs::write(closed, "secret").unwrap();
    fs::set_permissions(closed, Permissions::from_mode(0o600)).unwrap();
    let script =
        format!("echo mine > made; ln -s {closed} link; until test -e go; do sleep 0.1; done");
    cluster.submit(&format!("--name it --user nobody --output * $ {script}"));
    let task = cluster.task_of("it");
    until_eq(0, || cluster.offerd(&format!("task exec {task} -- test -L link")).code);
    assert_eq!(cluster.ok(&format!("task exec {task} -- id -un")), "nobody\n");
    cluster.here(&format!("task cp {task}:made copy")).succeeded();
    assert_eq!(cluster.read("copy"), "mine\n");
    cluster.here(&format!("task cp {task}:link stolen")).failed(1, &["Permission denied"]);

    cluster.ok(&format!("task exec {task} -- touch go"));
    cluster.ok("job wait it");
    let script = "cd inputs/it/0; echo more >> made; cat made; test ! -e link";
    assert_eq!(
        cluster.ok(&format!("run --user nobody --input-from it $ {script}")),
        "mine\nmore\n"
    );
}
