use super::rig::{Etcd, Master, kill_leader};
use crate::harness::{Cluster, until_eq};

#[test]
#[ignore = "it needs etcd"]
fn secrets_and_volumes_outlast_the_leader_and_etcd_has_no_value_or_key() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    cluster.until_connected(1);
    cluster.ok("volume create v --size 1MiB");
    cluster.ok("run --volume v:data $ echo kept > data/file");
    cluster.ok("volume create unused --size 1MiB");
    cluster.set_secret("TOKEN", "open-sesame");

    kill_leader(&cluster, &mut masters);
    let line = "run --secret TOKEN --volume v:data $ cat data/file; echo $TOKEN";
    assert_eq!(cluster.ok(line), "kept\nopen-sesame\n");
    assert_eq!(cluster.column("volume", "name"), ["v", "unused"]);
    let keys = std::fs::read_to_string(cluster.path("data-1/secrets.key")).unwrap();
    let (stored, key) = (etcd.ctl("get --prefix /"), keys.lines().last().unwrap());
    assert!(
        stored.contains("TOKEN") && !stored.contains("open-sesame") && !stored.contains(key),
        "{stored}"
    );
}
