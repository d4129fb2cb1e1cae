//! The variables that a task sees.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use offerd_model::TaskSpec;
use offerd_model::agent::Start;
use offerd_model::secret::SecretUse;
use offerd_resources::{Kind, Thousandths};

use crate::containers;
use crate::images::RunConfig;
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

/// Where a task runs.
#[derive(Debug, Clone, Copy)]
pub(super) enum Surroundings<'a> {
    Host {
        sandbox: &'a Path,
        /// A short path to the sandbox, for `TMPDIR`.
        short: &'a Path,
        /// Where the sandbox is mounted for a task whose user can reach neither of those.
        mount: Option<&'a Path>,
        secret_files: Option<&'a Path>,
    },
    /// In a container of this image. It inherits the image's variables, and none of the agent's.
    Container(&'a RunConfig),
}

impl Environment {
    pub(super) fn new(user: String, gpus: GpuNames) -> Self {
        let inherited = INHERITED.into_iter().filter_map(|key| Some((key, std::env::var_os(key)?)));
        Self { user, gpus, inherited: inherited.collect() }
    }

    pub(super) fn user_of<'a>(&'a self, spec: &'a TaskSpec) -> &'a str {
        spec.user.as_ref().unwrap_or(&self.user)
    }

    /// The task's whole environment, each variable as `KEY=VALUE`. The spec can replace the defaults
    /// and what is inherited, but not the variables that say what the task was given.
    pub(super) fn variables(&self, start: &Start, surroundings: Surroundings<'_>) -> Vec<Vec<u8>> {
        let Start { record: task, spec, secrets } = start;
        let (inherited, gpus, secret_files): (Vec<(&str, &OsStr)>, Vec<_>, _) = match surroundings {
            Surroundings::Host { secret_files, .. } => (
                self.inherited.iter().map(|(key, value)| (*key, value.as_os_str())).collect(),
                task.gpus.iter().map(|&index| self.gpus.name(index)).collect(),
                secret_files.unwrap_or(Path::new("")),
            ),
            Surroundings::Container(image) => (
                image
                    .env
                    .iter()
                    .filter_map(|own| own.split_once('='))
                    .map(|(key, value)| (key, value.as_ref()))
                    .collect(),
                self.gpus.names_in_container(&task.gpus),
                containers::SECRETS.as_ref(),
            ),
        };
        let [sandbox, short] = match surroundings {
            Surroundings::Host { sandbox, short, mount, .. } => {
                [sandbox, short].map(|path| mount.unwrap_or(path))
            }
            Surroundings::Container(_) => [Path::new(containers::SANDBOX); 2],
        };
        let secret = |own: &'_ SecretUse| -> OsString {
            let value =
                secrets.as_ref().and_then(|secrets| secrets.values.get(&own.name)?.expose_text());
            if own.as_file {
                secret_files.join(own.name.as_str()).into()
            } else {
                value.unwrap_or_default().into()
            }
        };
        let secrets: Vec<_> =
            spec.secrets.iter().map(|own| (own.variable.as_str(), secret(own))).collect();
        let user = self.user_of(spec);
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
        variables.extend(inherited);
        variables.extend(spec.env.iter().map(|(key, value)| (key.as_str(), value.as_ref())));
        variables.extend(secrets.iter().map(|(key, value)| (*key, value.as_os_str())));
        variables.extend(given.iter().map(|(key, value)| (*key, value.as_ref())));
        variables.insert(SANDBOX, sandbox.as_os_str());
        if let Surroundings::Host { sandbox, mount: Some(_), .. } = surroundings {
            variables.insert(HOST_SANDBOX, sandbox.as_os_str());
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
