//! A copy of an agent's work folder, as in an image of a machine.

use std::fs;

use crate::harness::{Cluster, UNTIL_GO, is_alive, until_eq};

#[test]
fn a_copy_of_a_work_folder_is_refused_while_the_original_is_connected() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let job = cluster.submit(&format!("--name it $ {UNTIL_GO}"));
    let (pid, task) = (cluster.number_in("pid0"), cluster.only_task());
    let (original, copy) =
        (cluster.path("data/agents/agent-0/private"), cluster.path("copy/private"));
    fs::create_dir_all(&copy).unwrap();
    for file in ["instance", "term", "agent-0.access"] {
        fs::copy(original.join(file), copy.join(file)).unwrap();
    }

    let folder = cluster.path("copy");
    let outcome = cluster
        .offerd(&format!("agent start --tethered --name agent-0 --work-dir {}", folder.display()));
    assert!(outcome.code == 1 && outcome.stderr.contains("is a copy of its own"), "{outcome:?}");
    assert_eq!(cluster.only_task(), task);
    cluster.ok(&format!("job kill {job}"));
    until_eq(false, || is_alive(pid));
}

#[test]
fn an_agent_can_tell_a_service_manager_whether_starting_again_would_help() {
    let cluster = Cluster::with_agents(1, "cpus=1,mem=1GiB");
    let start =
        |flags: &str| cluster.offerd(&format!("agent start --name agent-0 --sysexits {flags}"));
    start("").failed(1, &["another agent is using the work folder"]);
    let taken = start(&format!("--work-dir {}", cluster.path("other").display()));
    assert!(taken.code == 78 && taken.stderr.contains("another agent named agent-0"), "{taken:?}");
}
