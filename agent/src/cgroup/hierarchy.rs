//! Finds out whether the agent has been given a cgroup, and lays it out.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use offerd_model::{AgentName, Class, TaskId, TaskRecord};
use procfs::process::Process;

use super::{TaskCgroup, naming, read, write};

const DAEMONS: &str = "daemons";
/// How long killed processes are waited for.
const DYING_TIME: Duration = Duration::from_secs(3);
const NEEDED: [&str; 3] = ["cpu", "memory", "pids"];

#[derive(Debug, Clone)]
pub(crate) struct Hierarchy {
    base: PathBuf,
    tasks: PathBuf,
    borrowed: PathBuf,
    /// A lock on `tasks`. A second agent of this name would take the tasks there for leftovers, and kill them.
    lock: Option<Arc<File>>,
}

impl Hierarchy {
    /// Takes over the agent's cgroup, and moves this process into `daemons` beneath it. An error says
    /// why the agent cannot use cgroups.
    ///
    /// Nothing marks a cgroup as delegated on every system. So one is taken to be the agent's if the
    /// agent may write to it and is alone in it, or is in its `daemons` already. A login session's or
    /// the machine's root is therefore never touched.
    ///
    /// A cgroup that is `given` is the agent's on the operator's word. The agent stays out of it, and moves
    /// the processes that hold it open into `daemons`.
    pub(crate) fn claim(given: Option<&Path>, agent: &AgentName) -> Result<Self, String> {
        let own = own_cgroup().ok_or("no cgroup v2 file system is mounted")?;
        let base = given.or(own.parent().filter(|_| own.ends_with(DAEMONS))).unwrap_or(&own);
        if !base.is_dir() {
            return Err(format!("there is no cgroup {}", base.display()));
        }
        let (controllers, shown) = (read(base, "cgroup.controllers"), base.display());
        let controllers: Vec<_> = controllers.split_whitespace().collect();
        if let Some(missing) = NEEDED.iter().find(|needed| !controllers.contains(needed)) {
            return Err(format!("its cgroup {shown} has no {missing} controller"));
        }
        if !base.join("cgroup.type").exists() {
            return Err("it is in the machine's root cgroup, which is not its own".into());
        }
        let (pid, inside) = (std::process::id().to_string(), read(base, "cgroup.procs"));
        if given.is_none() && inside.lines().any(|other| other != pid) {
            return Err(format!("it shares its cgroup {shown} with other processes"));
        }
        let [tasks, borrowed] =
            ["tasks", "borrowed"].map(|kind| base.join(format!("{agent}.{kind}")));
        let mut hierarchy = Self { base: base.into(), tasks, borrowed, lock: None };
        let wanted = NEEDED.into_iter().chain(controllers.contains(&"io").then_some("io"));
        let enable = wanted.map(|controller| format!("+{controller} ")).collect::<String>();
        hierarchy
            .lay_out(&inside, &enable)
            .map_err(|error| format!("its cgroup is not delegated to it ({error})"))?;
        let lock = File::open(&hierarchy.tasks).ok().filter(|folder| folder.try_lock().is_ok());
        let lock =
            lock.ok_or(format!("another agent named {agent} is using its cgroup {shown}"))?;
        hierarchy.lock = Some(Arc::new(lock));
        Ok(hierarchy)
    }

    pub(crate) fn base(&self) -> &Path {
        &self.base
    }

    pub(crate) fn path_for(&self, task: &TaskRecord) -> PathBuf {
        let parent = if task.class == Class::Borrowed { &self.borrowed } else { &self.tasks };
        parent.join(task.id.to_string())
    }

    /// Kills and removes the cgroups of unknown tasks, which a dead keeper has left behind.
    pub(crate) async fn clear_all_but(&self, is_known: impl Fn(TaskId) -> bool) {
        let entries =
            [&self.tasks, &self.borrowed].into_iter().flat_map(fs::read_dir).flatten().flatten();
        let unknown = entries.filter(|entry| {
            entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok())
                .is_some_and(|id| !is_known(id))
        });
        let left: Vec<_> = unknown.map(|entry| TaskCgroup::at(entry.path())).collect();
        for cgroup in &left {
            cgroup.kill();
        }
        let deadline = Instant::now() + DYING_TIME;
        while !left.iter().all(TaskCgroup::is_empty) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        for cgroup in &left {
            cgroup.remove();
        }
    }

    fn lay_out(&self, inside: &str, enable: &str) -> io::Result<()> {
        let create =
            |path: &Path| DirBuilder::new().recursive(true).create(path).map_err(naming(path));
        let daemons = self.base.join(DAEMONS);
        create(&daemons)?;
        for pid in inside.lines() {
            write(&daemons, "cgroup.procs", pid)?;
        }
        for parent in [&self.base, &self.tasks, &self.borrowed] {
            create(parent)?;
            write(parent, "cgroup.subtree_control", enable)?;
        }
        // Linux has had `cpu.idle` since 5.15, and refuses a weight once it is set.
        write(&self.borrowed, "cpu.idle", 1).or_else(|_| write(&self.borrowed, "cpu.weight", 1))?;
        // Only some disk schedulers have weights.
        _ = write(&self.borrowed, "io.weight", 1);
        Ok(())
    }
}

fn own_cgroup() -> Option<PathBuf> {
    let me = Process::myself().ok()?;
    let own = me.cgroups().ok()?.into_iter().find(|cgroup| cgroup.hierarchy == 0)?;
    let mounts = me.mountinfo().ok()?.into_iter().filter(|mount| mount.fs_type == "cgroup2");
    let mut paths = mounts.filter_map(|mount| {
        Some(mount.mount_point.join(Path::new(&own.pathname).strip_prefix(&mount.root).ok()?))
    });
    paths.next().map(|path| path.components().collect())
}
