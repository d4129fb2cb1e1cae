//! Whom a task runs as, and the variables that it sees.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::unistd::{Uid, User, geteuid, getgrouplist};
use offerd_model::{TaskRecord, TaskSpec};
use offerd_resources::{Kind, Thousandths};

use crate::keeper::protocol::Account;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The only variables that a task inherits from the agent.
const INHERITED: [&str; 3] = ["PATH", "LANG", "TZ"];

#[derive(Debug)]
pub(super) struct Environment {
    uid: Uid,
    user: String,
    inherited: Vec<(&'static str, OsString)>,
}

impl Environment {
    pub(super) fn of_this_process() -> Self {
        let uid = geteuid();
        Self {
            uid,
            user: User::from_uid(uid)
                .ok()
                .flatten()
                .map_or_else(|| uid.to_string(), |user| user.name),
            inherited: INHERITED
                .into_iter()
                .filter_map(|key| Some((key, std::env::var_os(key)?)))
                .collect(),
        }
    }

    /// The account to change to, if the task's user is not the agent's own.
    pub(super) fn account(&self, name: Option<&str>) -> Result<Option<Account>, String> {
        let Some(name) = name.filter(|&name| name != self.user) else { return Ok(None) };
        let cannot_look_up = |error| format!("cannot look up user {name:?} ({error})");
        let user = User::from_name(name).map_err(cannot_look_up)?;
        let user = user.ok_or_else(|| {
            format!("the agent's machine has no user {name:?}: name another with --user")
        })?;
        if user.uid == self.uid {
            return Ok(None);
        }
        if !self.uid.is_root() {
            let own = &self.user;
            return Err(format!(
                "the agent runs as {own} and cannot become {name}: use --user {own}, or run the agent as root"
            ));
        }
        let groups = getgrouplist(&CString::new(name).unwrap_or_default(), user.gid)
            .map_err(cannot_look_up)?;
        Ok(Some(Account {
            uid: user.uid.into(),
            gid: user.gid.into(),
            groups: groups.into_iter().map(Into::into).collect(),
        }))
    }

    /// The task's whole environment, each variable as `KEY=VALUE`. The spec can replace the defaults
    /// and what is inherited, but not the variables that say what the task was given.
    pub(super) fn variables(
        &self,
        task: &TaskRecord,
        spec: &TaskSpec,
        sandbox: &Path,
    ) -> Vec<Vec<u8>> {
        let user = spec.user.as_ref().unwrap_or(&self.user);
        let given = [
            ("OFFERD_TASK_ID", task.id.to_string()),
            ("OFFERD_TASK_INDEX", task.index.to_string()),
            ("OFFERD_AGENT_NAME", task.agent.to_string()),
            ("OFFERD_CPUS", Thousandths(task.allocated.get(&Kind::CPUS)).to_string()),
            ("OFFERD_MEM", task.allocated.get(&Kind::MEM).to_string()),
            ("OFFERD_PORTS", comma_separated(&task.ports)),
            ("CUDA_VISIBLE_DEVICES", comma_separated(&task.gpus)),
        ];
        let mut variables: BTreeMap<&str, &OsStr> = BTreeMap::from([
            ("PATH", DEFAULT_PATH.as_ref()),
            ("HOME", sandbox.as_os_str()),
            ("TMPDIR", sandbox.as_os_str()),
            ("USER", user.as_ref()),
            ("LOGNAME", user.as_ref()),
        ]);
        variables.extend(self.inherited.iter().map(|(key, value)| (*key, value.as_os_str())));
        variables.extend(spec.env.iter().map(|(key, value)| (key.as_str(), value.as_ref())));
        variables.extend(given.iter().map(|(key, value)| (*key, value.as_ref())));
        variables.insert("OFFERD_SANDBOX", sandbox.as_os_str());
        variables
            .into_iter()
            .map(|(key, value)| [key.as_bytes(), b"=", value.as_bytes()].concat())
            .collect()
    }
}

fn comma_separated(numbers: &[impl ToString]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}
