//! etcd is restored from a snapshot while masters run.

use std::fs;

use rustix::process::Signal;

use super::rig::{Etcd, Master, kill_leader, leader};
use crate::harness::{Cluster, UNTIL_GO, is_alive, number, until_eq};

fn save(cluster: &Cluster, etcd: &Etcd) {
    etcd.ctl(&format!("snapshot save {}", cluster.path("snapshot").display()));
}

fn restore(cluster: &Cluster, etcd: &mut Etcd) {
    etcd.process.take().unwrap().end_with(Signal::KILL);
    fs::remove_dir_all(cluster.path("etcd-0")).unwrap();
    let same = ["--name", "--data-dir", "--initial-cluster", "--initial-advertise-peer-urls"];
    let flags = etcd.arguments.chunks(2).filter(|pair| same.contains(&pair[0].as_str()));
    let flags = Vec::from_iter(flags.map(|pair| pair.join(" "))).join(" ");
    etcd.ctl(&format!("snapshot restore {} {flags}", cluster.path("snapshot").display()));
    etcd.start();
}

fn until_told(cluster: &Cluster) {
    until_eq(true, || cluster.offerd("events --kind store").stdout.contains("gone back in time"));
}

#[test]
#[ignore = "it needs etcd"]
fn a_leader_whose_etcd_goes_back_writes_nothing_and_begins_a_new_term() {
    let mut cluster = Cluster::unstarted();
    let mut etcd = Etcd::plain(&cluster);
    let mut master = Master::start(&cluster, 0, &etcd.url);
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=2,mem=4GiB"));
    cluster.until_connected(1);
    cluster.ok("role set default --weight 2");
    save(&cluster, &etcd);
    cluster.ok("role set default --weight 3");
    let mut run = cluster.start(&format!("run $ {UNTIL_GO}"));
    let (pid, term) = (cluster.number_in("pid0"), number(&cluster.json("status")["term"]));
    // This job has progress to store at every moment.
    let job = cluster.submit("-n 1000000 -- sleep 0.05");
    until_eq(true, || number(&cluster.job(&job)["succeeded"]) > 0.0);

    restore(&cluster, &mut etcd);
    until_told(&cluster);
    assert!(number(&cluster.json("status")["term"]) > term);
    assert_eq!(cluster.column("role", "weight"), ["2"]);
    assert_eq!(etcd.ctl("get --prefix --keys-only /offerd/records/job/"), "");
    assert!(!master.process.stderr().contains("progress of a job"));
    cluster.ok("master backup -");

    master.process.end_with(Signal::TERM);
    let _master = Master::start_at(&cluster, 0, master.address, &etcd.url);
    cluster.until_connected(1);
    assert!(is_alive(pid));
    cluster.write("go", "");
    run.wait().succeeded();
}

#[test]
#[ignore = "it needs etcd"]
fn a_master_that_only_stood_by_knows_the_terms_that_a_snapshot_lacks() {
    let cluster = Cluster::unstarted();
    let mut etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    save(&cluster, &etcd);
    // The next term is as that of a master whose clock is years ahead.
    etcd.ctl("put /offerd/records/term 4000000000");
    kill_leader(&cluster, &mut masters);
    let _standby = Master::start_at(&cluster, 0, masters[0].address.clone(), &etcd.url);
    until_eq(true, || {
        fs::read_to_string(cluster.path("data/store-position")).unwrap().contains("4000000001")
    });

    masters[1].process.end_with(Signal::KILL);
    restore(&cluster, &mut etcd);
    until_told(&cluster);
    assert!(number(&cluster.json("status")["term"]) > 4_000_000_001.0);
}

#[test]
#[ignore = "it needs etcd"]
fn a_replaced_leader_that_a_snapshot_gives_its_key_back_does_not_go_on_in_its_old_term() {
    let mut cluster = Cluster::unstarted();
    let mut etcd = Etcd::plain(&cluster);
    let masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=2,mem=4GiB"));
    cluster.until_connected(1);
    masters[0].process.freeze();
    save(&cluster, &etcd);
    until_eq(masters[1].address.clone(), || leader(&cluster, ""));
    // From now on the agent refuses the first term.
    cluster.until_connected(1);
    let term = number(&cluster.json("status")["term"]);

    restore(&cluster, &mut etcd);
    masters[0].process.signal(Signal::CONT);
    until_told(&cluster);
    assert!(number(&cluster.json("status")["term"]) > term);
    assert_eq!(cluster.ok("run -- echo well"), "well\n");
}
