//! A cluster of the release before, upgraded piece by piece and taken back, while a job runs.

use rustix::process::Signal;

use crate::harness::{Cluster, UNTIL_GO, is_alive, until_eq};

#[test]
#[ignore = "run by tests/upgrade/run"]
fn tasks_run_through_an_upgrade_and_the_way_back() {
    let mut cluster = Cluster::unstarted();
    let (new, old) =
        (cluster.program.clone(), std::env::var("OFFERD_PREVIOUS").expect("run tests/upgrade/run"));
    let start_agent = |cluster: &Cluster| cluster.start_agent("a --resources cpus=2,mem=8GiB");
    cluster.program.clone_from(&old);
    cluster.start_master();
    let mut agent = start_agent(&cluster);
    cluster.ok("role set kept --weight 2");
    let mut run = cluster.start(&format!("run --role kept $ {UNTIL_GO}; echo $OFFERD_AGENT_NAME"));
    let (pid, old_version) = (cluster.number_in("pid0"), cluster.column("agent", "version"));
    let check = |cluster: &mut Cluster| {
        for program in [&old, &new] {
            cluster.program.clone_from(program);
            until_eq([1], || cluster.running(["kept"]));
            assert_eq!(
                (cluster.ok("run -- echo hello"), cluster.column("role", "weight")),
                ("hello\n".into(), vec!["2".into()])
            );
        }
        assert!(is_alive(pid));
    };

    cluster.program.clone_from(&new);
    cluster.kill_master();
    cluster.start_master();
    check(&mut cluster);
    assert_eq!(cluster.column("agent", "version"), old_version);
    agent.end_with(Signal::TERM);
    agent = start_agent(&cluster);
    until_eq([env!("CARGO_PKG_VERSION")], || cluster.column("agent", "version"));
    check(&mut cluster);
    assert_ne!(cluster.column("agent", "keeper_version"), [env!("CARGO_PKG_VERSION")]);

    // The copy does not know this term, so only the clock keeps the next one from being the same.
    let term = cluster.json("status")["term"].as_u64().unwrap();
    until_eq(true, || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() > term);
    cluster.kill_master();
    let mut copies =
        std::fs::read_dir(cluster.path("data")).unwrap().map(|entry| entry.unwrap().path());
    if let Some(copy) = copies.find(|path| path.to_string_lossy().contains("store.format-")) {
        std::fs::rename(copy, cluster.path("data/store.redb")).unwrap();
    }
    cluster.program.clone_from(&old);
    cluster.start_master();
    check(&mut cluster);
    cluster.kill_master();
    cluster.start_master();
    cluster.write("go", "");
    assert_eq!(run.wait().succeeded(), "a\n");
    until_eq([env!("CARGO_PKG_VERSION")], || cluster.column("agent", "keeper_version"));
    agent.end_with(Signal::TERM);
}
