//! The variables that a task sees.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use offerd_model::{TaskRecord, TaskSpec};
use offerd_resources::{Kind, Thousandths};

use crate::measure::GpuNames;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The only variables that a task inherits from the agent. The last decides which device a GPU's number means.
const INHERITED: [&str; 4] = ["PATH", "LANG", "TZ", "CUDA_DEVICE_ORDER"];
pub(super) const SANDBOX: &str = "OFFERD_SANDBOX";
/// The sandbox's path on the machine. It is set only if the task sees its sandbox elsewhere.
pub(super) const HOST_SANDBOX: &str = "OFFERD_HOST_SANDBOX";

#[derive(Debug)]
pub(super) struct Environment {
    /// The name of the agent's own user.
    user: String,
    gpus: GpuNames,
    inherited: Vec<(&'static str, OsString)>,
}

/// The paths of one task's sandbox.
#[derive(Debug)]
pub(super) struct SandboxPaths {
    pub(super) on_host: PathBuf,
    /// A short one, for `TMPDIR`.
    pub(super) short: PathBuf,
    /// Where it is mounted for a task whose user can reach neither of those.
    pub(super) mount: Option<PathBuf>,
}

impl Environment {
    pub(super) fn new(user: String, gpus: GpuNames) -> Self {
        let inherited = INHERITED.into_iter().filter_map(|key| Some((key, std::env::var_os(key)?)));
        Self { user, gpus, inherited: inherited.collect() }
    }

    /// The task's whole environment, each variable as `KEY=VALUE`. The spec can replace the defaults
    /// and what is inherited, but not the variables that say what the task was given.
    pub(super) fn variables(
        &self,
        task: &TaskRecord,
        spec: &TaskSpec,
        paths: &SandboxPaths,
    ) -> Vec<Vec<u8>> {
        let [sandbox, short] =
            [&paths.on_host, &paths.short].map(|path| paths.mount.as_ref().unwrap_or(path));
        let gpus: Vec<_> = task.gpus.iter().map(|&index| self.gpus.name(index)).collect();
        let user = spec.user.as_ref().unwrap_or(&self.user);
        let given = [
            ("OFFERD_TASK_ID", task.id.to_string()),
            ("OFFERD_TASK_INDEX", task.index.to_string()),
            ("OFFERD_AGENT_NAME", task.agent.to_string()),
            ("OFFERD_CPUS", Thousandths(task.allocated.get(&Kind::CPUS)).to_string()),
            ("OFFERD_MEM", task.allocated.get(&Kind::MEM).to_string()),
            ("OFFERD_PORTS", comma_separated(&task.ports)),
            ("CUDA_VISIBLE_DEVICES", comma_separated(&gpus)),
        ];
        let mut variables: BTreeMap<&str, &OsStr> = BTreeMap::from([
            ("PATH", DEFAULT_PATH.as_ref()),
            ("HOME", sandbox.as_os_str()),
            ("TMPDIR", short.as_os_str()),
            ("USER", user.as_ref()),
            ("LOGNAME", user.as_ref()),
        ]);
        variables.extend(self.inherited.iter().map(|(key, value)| (*key, value.as_os_str())));
        variables.extend(spec.env.iter().map(|(key, value)| (key.as_str(), value.as_ref())));
        variables.extend(given.iter().map(|(key, value)| (*key, value.as_ref())));
        variables.insert(SANDBOX, sandbox.as_os_str());
        if paths.mount.is_some() {
            variables.insert(HOST_SANDBOX, paths.on_host.as_os_str());
        }
        variables
            .into_iter()
            .map(|(key, value)| [key.as_bytes(), b"=", value.as_bytes()].concat())
            .collect()
    }
}

fn comma_separated(numbers: &[impl ToString]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}
