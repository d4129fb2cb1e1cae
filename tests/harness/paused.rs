//! A job of which half is paused, for the tests that look whether it stays so.

use super::{Cluster, MARK, UNTIL_GO, string, until_eq};

/// Role `a` had all 8 cpus of a cluster, and four of its tasks have been paused for role `b`.
pub(crate) struct Paused {
    pub(crate) job: String,
    other_job: String,
    /// For each of `a`'s tasks: a child that has left its process group.
    pub(crate) pids: Vec<i32>,
    paused: Vec<String>,
}

impl Paused {
    pub(crate) fn by_another_role(cluster: &Cluster) -> Self {
        cluster.until_connected(1);
        cluster.ok("config set revoke-under 0s");
        let child = format!("setsid sh -c '{UNTIL_GO}' & trap '{MARK}; exit' TERM; wait");
        let job = cluster.submit(&format!("--role a -n 8 --timeout 1h $ {child}"));
        let pids = (0..8).map(|index| cluster.number_in(&format!("pid{index}"))).collect();
        let other_job = cluster.submit("--role b -n 4 -- sleep 600");
        until_eq(([8, 4], 4), || (cluster.running(["a", "b"]), paused_tasks(cluster).len()));
        let this = Self { job, other_job, pids, paused: paused_tasks(cluster) };
        until_eq(4, || this.stopped());
        this
    }

    #[track_caller]
    pub(crate) fn assert_still_paused(&self, cluster: &Cluster) {
        until_eq([8, 4], || cluster.running(["a", "b"]));
        assert_eq!((&paused_tasks(cluster), self.stopped()), (&self.paused, 4));
        assert_eq!(cluster.json("status")["allocated"]["cpus"], 8);
    }

    /// Ends `b`'s job, and then `a`'s, in which no task has started twice.
    #[track_caller]
    pub(crate) fn assert_resumes(&self, cluster: &Cluster) {
        cluster.ok(&format!("job kill {}", self.other_job));
        until_eq((0, 0), || (paused_tasks(cluster).len(), self.stopped()));
        cluster.write("go", "");
        cluster.ok(&format!("job wait {}", self.job));
        let pids = Vec::from_iter((0..8).map(|index| cluster.number_in(&format!("pid{index}"))));
        assert_eq!((&pids, cluster.revocations()), (&self.pids, 0));
    }

    /// A shell that is stopped while it starts a command waits for its stopped child, in state `D`.
    fn stopped(&self) -> usize {
        let state = |pid| procfs::process::Process::new(pid)?.stat().map(|stat| stat.state);
        let is_stopped = |&&pid: &&i32| {
            let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
            let children = children.unwrap_or_default();
            let mut pids = children.split_whitespace().flat_map(str::parse).chain([pid]);
            pids.any(|pid| state(pid).is_ok_and(|state| state == 'T'))
        };
        self.pids.iter().filter(is_stopped).count()
    }
}

pub(crate) fn paused_tasks(cluster: &Cluster) -> Vec<String> {
    let tasks = cluster.list("task").into_iter().filter(|task| task["paused"] == true);
    tasks.map(|task| string(&task["id"]).to_owned()).collect()
}
