use super::rig::{Etcd, Master, kill_leader};
use crate::harness::workloads::{past_of, use_and_leave};
use crate::harness::{Cluster, until_eq};

#[test]
#[ignore = "it needs etcd"]
fn past_use_and_the_record_of_shares_outlast_the_leader() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=2,mem=4GiB"));
    cluster.until_connected(1);
    let (received, past_use) = use_and_leave(&cluster, "eng/a");

    // The leader stores this by itself, within a few seconds.
    until_eq(true, || {
        let stored = etcd.ctl("get --prefix /offerd/ --print-value-only");
        let records = Vec::from_iter(stored.lines().filter(|line| line.contains("known-from")));
        records.len() == 2
            && records.iter().all(|line| line.contains(r#""fair-share":0,"share":0}"#))
    });
    kill_leader(&cluster, &mut masters);
    let after = past_of(&cluster, "eng/a");
    assert!((after.0 - received).abs() < 1e-3, "{after:?}, not {received}");
    assert!((past_use * 0.9..=past_use).contains(&after.1), "{after:?}, not {past_use}");
}
