//! A standby takes over a job that a rule of its release would refuse, as in a rolling upgrade.

use super::rig::{Etcd, Master, kill_leader};
use crate::harness::old_job::{OldJob, change_spec};
use crate::harness::{Cluster, until_eq};

#[test]
#[ignore = "it needs etcd"]
fn a_new_leader_lets_a_job_that_it_would_refuse_finish_its_tasks() {
    let mut cluster = Cluster::unstarted();
    let etcd = Etcd::plain(&cluster);
    let mut masters = [0, 1].map(|number| Master::start(&cluster, number, &etcd.url));
    until_eq(2, || cluster.access().masters.len());
    cluster.agents.push(cluster.start_agent("a --tethered --resources cpus=1,mem=1GiB"));
    let job = OldJob::submit(&cluster);

    let key = format!("/offerd/records/{}", job.spec_key());
    let spec = serde_json::from_str(&etcd.ctl(&format!("get --print-value-only {key}"))).unwrap();
    let spec = change_spec(&spec, |spec| {
        spec.demand.as_mut().unwrap().placement.get_or_insert_default().gang = 2;
    });
    etcd.ctl(&format!("put {key} {spec}"));
    kill_leader(&cluster, &mut masters);
    job.assert_runs_out(&cluster, "a gang must be all the tasks of its job");
}
