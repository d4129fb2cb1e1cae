//! Tasks in images, with a real registry and real runtimes. `tests/containers/run` builds the images and runs these.

mod benchmark;
mod cache;
mod copies;
mod engines;
mod formats;
mod front;
mod mounts;
mod refusals;
mod registries;
mod runtimes;
mod streams;
mod tasks;

use std::fs;
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::PermissionsExt;

use crate::harness::registry::Registry;
use crate::harness::{Cluster, Process};

/// A cluster beside a registry that has `busybox:1`.
struct Rig {
    registry: Registry,
    cluster: Cluster,
}

impl Rig {
    fn without_agents() -> Self {
        assert!(
            std::env::var_os("OFFERD_IMAGES").is_some(),
            "these are run by tests/containers/run"
        );
        let cluster = Cluster::with_agents(0, "");
        // Tasks of other users write to it.
        fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        Self { registry: Registry::start(&cluster), cluster }
    }

    /// It has one agent, `a`, with these flags.
    fn new(flags: &str) -> Self {
        let mut rig = Self::without_agents();
        rig.add_agent(&format!("a --tethered {flags}"));
        rig
    }

    /// `line` is the agent's name and flags. It lets containers mount the test's folder.
    fn add_agent(&mut self, line: &str) {
        let resources =
            if line.contains("--resources") { "" } else { "--resources cpus=8,mem=16GiB" };
        let folder = self.path("").display().to_string();
        let agent = self.start_agent(&format!(
            "{line} {resources} --isolation processes --allow-mount {folder}"
        ));
        self.cluster.agents.push(agent);
        self.until_connected(self.agents.len());
        let shown = self.json(&format!("agent show {}", line.split(' ').next().unwrap()));
        assert!(shown["containers"] == true || line.contains("--runtime"), "{shown}");
    }

    /// The flags of `run` for a task in busybox that has the test's folder in `$T`, as one without an image does.
    fn in_busybox(&self) -> String {
        let folder = self.path("").display().to_string();
        format!("--image {} --mount {folder}:{folder}", self.registry.image("busybox:1"))
    }

    fn run(&self, line: &str) -> Process {
        self.start(&format!("run {} {line}", self.in_busybox()))
    }

    #[track_caller]
    fn output_of(&self, line: &str) -> String {
        self.run(line).wait().succeeded()
    }

    /// Checks that a job of several tasks fails for `cause` with no retry, attached and detached, and costs no agent its place.
    #[track_caller]
    fn assert_refused(&self, line: &str, cause: &str) {
        let attempts = || self.json("task list --all").as_array().unwrap().len();
        let before = attempts();
        let line = format!("-n 50 --retries 3 {line}");
        let outcome = self.offerd(&format!("run {line}"));
        assert!(outcome.code == 1 && outcome.stderr.contains(cause), "{outcome:?}");
        let job = self.submit(&line);
        let outcome = self.offerd(&format!("job wait {job}"));
        let shown = self.ok(&format!("job show {job}"));
        assert!(outcome.code == 1 && shown.contains(cause), "{outcome:?} {shown}");
        // An agent has room for 8.
        assert!(attempts() - before <= 2 * 8);
        assert!(self.values("agent", "fault").iter().all(|why| why.is_null()));
    }

    /// The names of what agent `a` has in a folder of its own.
    fn private(&self, folder: &str) -> Vec<String> {
        let entries =
            fs::read_dir(self.path("data/agents/a/private").join(folder)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

impl Deref for Rig {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

/// A script for [`Registry::build`] that adds a layer with a file `/NAME` of so many MiB, which do not compress.
fn layer_of(name: &str, mib: u32) -> String {
    format!("mkdir {name}; head -c {mib}M /dev/urandom > {name}/{name}; layer {name}")
}
