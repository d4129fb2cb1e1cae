use super::rig::{Etcd, Master, kill_leader};
use crate::harness::metrics::metrics_of;
use crate::harness::workloads::is_written;
use crate::harness::{Cluster, until_eq};

#[test]
#[ignore = "it needs etcd"]
fn credentials_and_events_outlast_the_leader_and_a_revoked_token_does_not_return() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let flags = format!("{} --metrics-listen 127.0.0.1:0", etcd.url);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &flags));
    until_eq(2, || cluster.access().masters.len());
    assert_eq!(
        masters.each_ref().map(|master| metrics_of(&master.process)["offerd_leader"]),
        [1.0, 0.0]
    );
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    cluster.until_connected(1);
    let (ml, web) = (cluster.team("ml"), cluster.team("web"));
    cluster.ok("access revoke web");
    cluster.ok("access revoke join");
    until_eq(true, || is_written(&cluster, "data-1/events", "agent a joined"));

    kill_leader(&cluster, &mut masters);
    cluster.ok(&format!("run {ml} -- true"));
    cluster.offerd(&format!("status {web}")).failed(1, &["revoked"]);
    assert!(cluster.ok("events").contains("agent a joined"));
    let join =
        format!("agent start --name b --log error --access {}/agent.access", masters[1].data_dir);
    cluster.offerd(&join).failed(1, &["has been revoked"]);

    let revoked = cluster.access_of("data/agent").token;
    let _first = Master::start_at(&cluster, 0, masters[0].address.clone(), &flags);
    assert_ne!(cluster.access_of("data/agent").token, revoked);
    cluster.agents.push(cluster.start_agent("b --tethered"));
    cluster.until_connected(2);
}
