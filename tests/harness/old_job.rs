//! Stands in for a job that an earlier release accepted, and that a rule of this one would refuse.
//!
//! No released master has stored such a job yet. So the tests store a good job, and then change its spec.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use offerd_proto::v1;
use prost::Message;
use serde_json::Value;

use super::cluster::Cluster;
use super::scripts::{MARK, UNTIL_GO};
use super::wait::until_eq;

/// Changes the value of a record `job/ID/spec`.
pub(crate) fn change_spec(value: &Value, change: impl FnOnce(&mut v1::JobSpec)) -> Value {
    let bytes = BASE64.decode(value.as_str().unwrap()).unwrap();
    let mut spec = v1::JobSpec::decode(&*bytes).unwrap();
    change(&mut spec);
    BASE64.encode(spec.encode_to_vec()).into()
}

/// A job of three tasks on a cluster with one cpu, so that one runs and two wait.
pub(crate) struct OldJob {
    pub(crate) id: String,
    pub(crate) pid: i32,
}

impl OldJob {
    pub(crate) fn submit(cluster: &Cluster) -> Self {
        let id = cluster.submit(&format!("-n 3 --cpus 1 $ {UNTIL_GO}; {MARK}"));
        Self { id, pid: cluster.number_in("pid0") }
    }

    pub(crate) fn spec_key(&self) -> String {
        format!("job/{}/spec", self.id)
    }

    /// Checks that the job shows the `rule` that it breaks, lets its running task finish, and then fails
    /// without starting the other two.
    #[track_caller]
    pub(crate) fn assert_runs_out(&self, cluster: &Cluster, rule: &str) {
        let job = cluster.job(&self.id);
        assert_eq!(job["state"], "running");
        assert!(job["last_failure"]["message"].as_str().unwrap().contains(rule), "{job}");

        cluster.write("go", "");
        self.assert_failed(cluster, rule);
        let job = cluster.job(&self.id);
        assert_eq!([&job["succeeded"], &job["failed"]], [1, 2]);
        assert_eq!(cluster.marks(), [0]);
    }

    /// Waits for the job to fail for breaking `rule`, and to leave no framework behind.
    #[track_caller]
    pub(crate) fn assert_failed(&self, cluster: &Cluster, rule: &str) {
        let id = &self.id;
        let waited = cluster.offerd(&format!("job wait {id}"));
        let is_told = ["no longer accepts this job", rule].map(|part| waited.stderr.contains(part));
        assert_eq!((waited.code, is_told), (1, [true; 2]), "{waited:?}");
        assert_eq!(cluster.job(id)["state"], "failed");
        until_eq(0, || cluster.list("framework").len());
    }
}
