//! An etcd that fills up, and one that holds many files.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use super::rig::{Etcd, Master};
use crate::harness::proxy::Proxy;
use crate::harness::{Cluster, number, string, until_eq};

const QUOTA: u32 = 16 << 20;

fn small_etcd(cluster: &Cluster) -> Etcd {
    let [mut etcd] = Etcd::members(cluster, "http", &format!("--quota-backend-bytes {QUOTA}"));
    etcd.start();
    etcd.ctl("endpoint health");
    etcd
}

/// Leaves an old value of about 400 KB in etcd, and returns whether etcd took it.
fn churn(etcd: &Etcd) -> bool {
    let put = || etcd.try_ctl(&format!("put churn {}", "x".repeat(100_000))).is_some();
    (0..4).all(|_| put())
}

fn store(cluster: &Cluster) -> Value {
    cluster.json("status")["store"].clone()
}

fn used(etcd: &Etcd) -> f64 {
    let status: Value = serde_json::from_str(&etcd.ctl("endpoint status -w json")).unwrap();
    number(&status[0]["Status"]["dbSizeInUse"])
}

#[test]
#[ignore = "it needs etcd"]
fn an_etcd_that_fills_is_named_in_time_and_the_steps_of_the_manual_mend_it() {
    let cluster = Cluster::unstarted();
    let etcd = small_etcd(&cluster);
    let mut master = Master::start(&cluster, 0, &etcd.url);
    until_eq(QUOTA, || store(&cluster)["capacity_bytes"].clone());
    assert_eq!(store(&cluster)["state"], "ok");
    while used(&etcd) < f64::from(QUOTA) * 0.72 {
        assert!(churn(&etcd));
    }
    until_eq("nearly_full", || store(&cluster)["state"].clone());
    assert!(string(&store(&cluster)["problem"]).contains("--etcd-compact"));

    while churn(&etcd) {}
    until_eq("failing", || store(&cluster)["state"].clone());
    cluster.offerd("role set a --weight 2").failed(1, &["etcd is full", "alarm disarm"]);
    master.process.end_with(Signal::TERM);
    let _master =
        cluster.start(&format!("master start --listen {} --etcd {}", master.address, etcd.url));
    until_eq(true, || cluster.offerd("status").stderr.contains("etcd is full"));

    let status: Value = serde_json::from_str(&etcd.ctl("endpoint status -w json")).unwrap();
    etcd.ctl(&format!("compact --physical {}", status[0]["Status"]["header"]["revision"]));
    etcd.ctl("defrag --cluster");
    etcd.ctl("alarm disarm");
    until_eq(0, || cluster.offerd("role set a --weight 2").code);
    until_eq("ok", || store(&cluster)["state"].clone());
}

#[test]
#[ignore = "it needs etcd"]
fn a_master_that_compacts_keeps_etcd_from_filling() {
    let cluster = Cluster::unstarted();
    let etcd = small_etcd(&cluster);
    let _master = Master::start(&cluster, 0, &format!("{} --etcd-compact", etcd.url));
    let little = f64::from(QUOTA) / 20.0;
    // Each round adds an eighth of the quota.
    for _ in 0..12 {
        assert!((0..5).all(|_| churn(&etcd)));
        until_eq(true, || {
            // etcd counts the pages that a compaction has freed only when it next writes.
            etcd.ctl("put nudge 1");
            used(&etcd) < little && number(&store(&cluster)["used_bytes"]) < little
        });
    }
    cluster.ok("role set a --weight 2");
}

#[test]
#[ignore = "it needs etcd"]
fn a_backup_of_many_files_comes_over_a_slow_link_and_holds_up_no_write() {
    let cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let link = Proxy::to(etcd.url.trim_start_matches("http://"));
    let _master = Master::start(&cluster, 0, &format!("{} --etcd-lease 20s", link.address));
    let mut noise = vec![0; 12 << 20];
    fastrand::fill(&mut noise);
    fs::write(cluster.path("noise"), noise).unwrap();
    cluster.submit(&format!("--file {} -- true", cluster.path("noise").display()));

    // At this rate the files take more than twice as long as one call to etcd may.
    link.slow_to(2 << 20);
    let mut backup = cluster.start(&format!("master backup {}", cluster.path("backup").display()));
    let mut writes = 0;
    while !backup.has_ended() {
        writes += 1;
        cluster.ok(&format!("role set a --weight {writes}"));
    }
    backup.wait().succeeded();
    assert!(fs::metadata(cluster.path("backup")).unwrap().len() > 16 << 20);
    assert!(writes > 5, "{writes}");
}

#[test]
#[ignore = "it needs etcd"]
fn a_master_that_waits_for_etcd_is_not_taken_for_one_that_must_be_started() {
    let cluster = Cluster::unstarted();
    let mut etcd = Etcd::plain(&cluster);
    let address = Master::start(&cluster, 0, &etcd.url).address;
    etcd.process = None;
    let _master = cluster.start(&format!("master start --listen {address} --etcd {}", etcd.url));
    until_eq(true, || cluster.offerd("status").stderr.contains("until it has reached etcd"));
}
