use super::rig::{Etcd, Master, kill_leader};
use crate::harness::paused::Paused;
use crate::harness::{Cluster, until_eq};

#[test]
#[ignore = "it needs etcd"]
fn pauses_timeouts_patience_and_planned_drains_outlast_the_leader() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=8,mem=64GiB"));
    let paused = Paused::by_another_role(&cluster);
    cluster.ok("role set c --max-wait 1h --revoke-under 10s");
    cluster.ok("agent drain a --at 3d --for 4h --reason new-kernel");
    let stored = |cluster: &Cluster| {
        let drain = ["drain_at", "drain_until", "drain_reason"];
        (
            [cluster.ok("role export"), cluster.ok("config list")],
            drain.map(|field| cluster.values("agent", field)),
            [cluster.values("job", "submitted_by"), cluster.values("task", "timeout")],
        )
    };
    let before = stored(&cluster);
    assert!(before.0[1].contains("12h") && before.2[1].contains(&3600.0.into()), "{before:?}");

    kill_leader(&cluster, &mut masters);
    paused.assert_still_paused(&cluster);
    assert_eq!(stored(&cluster), before);
    paused.assert_resumes(&cluster);
}
