//! Looks up the users that tasks run as. A directory service can take any time, so that happens on other threads.

use std::collections::HashMap;
use std::ffi::CString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use nix::unistd::{Uid, User, geteuid, getgrouplist};
use offerd_model::Reason;
use tokio::time::timeout;

use super::Failure;
use crate::disk::WorkDir;
use crate::keeper::protocol::Account;
use crate::pool::Pool;

/// For this long, the tasks of one user share one lookup.
const SHARED_FOR: Duration = Duration::from_secs(5);
/// How long an agent that is starting waits for the name of its own user.
const OWN_NAME_TIMEOUT: Duration = Duration::from_secs(5);
const AT_ONCE: usize = 4;

/// Whom a task runs as. The default is the agent's own user.
#[derive(Debug, Clone, Default)]
pub(super) struct Identity {
    pub(super) account: Option<Account>,
    /// Whether a folder above the sandboxes is closed to this user.
    pub(super) is_shut_out: bool,
}

pub(super) type Lookup = Shared<BoxFuture<'static, Result<Identity, Failure>>>;

pub(super) struct Users {
    pool: Pool,
    work_dir: Arc<WorkDir>,
    own_name: Arc<str>,
    lookups: HashMap<String, (Instant, Lookup)>,
}

impl Users {
    pub(super) async fn new(work_dir: Arc<WorkDir>) -> Self {
        let (pool, uid) = (Pool::new("offerd-users", AT_ONCE), geteuid());
        let own = timeout(OWN_NAME_TIMEOUT, pool.run(move || User::from_uid(uid))).await;
        let own_name = match own {
            Ok(Ok(Some(user))) => user.name,
            _ => uid.to_string(),
        };
        Self { pool, work_dir, own_name: own_name.into(), lookups: HashMap::new() }
    }

    /// The name of the agent's own user.
    pub(super) fn own_name(&self) -> &str {
        &self.own_name
    }

    /// Returns `None` for the agent's own user, which needs no lookup.
    pub(super) fn look_up(&mut self, name: Option<&str>) -> Option<Lookup> {
        let name = name.filter(|&name| name != self.own_name())?;
        // A failure is not kept, so a user who has just been added can be used at once.
        self.lookups.retain(|_, (at, lookup)| {
            at.elapsed() < SHARED_FOR && !matches!(lookup.peek(), Some(Err(_)))
        });
        let begin = || {
            let (name, own) = (name.to_owned(), self.own_name.clone());
            let sandboxes = self.work_dir.sandboxes();
            (
                Instant::now(),
                self.pool.run(move || identify(&name, &own, &sandboxes)).boxed().shared(),
            )
        };
        Some(self.lookups.entry(name.into()).or_insert_with(begin).1.clone())
    }
}

fn identify(name: &str, own: &str, sandboxes: &Path) -> Result<Identity, Failure> {
    let cannot_look_up =
        |error| (Reason::AgentFault, format!("cannot look up user {name:?} ({error})"));
    let user = User::from_name(name).map_err(cannot_look_up)?.ok_or_else(|| {
        let why = format!("the agent's machine has no user {name:?}: name another with --user");
        (Reason::BadCommand, why)
    })?;
    if user.uid == geteuid() {
        return Ok(Identity::default());
    }
    if !geteuid().is_root() {
        let why = format!(
            "the agent runs as {own} and cannot become {name}: use --user {own}, or run the agent as root"
        );
        return Err((Reason::BadCommand, why));
    }
    let groups =
        getgrouplist(&CString::new(name).unwrap_or_default(), user.gid).map_err(cannot_look_up)?;
    let groups: Vec<u32> = groups.into_iter().map(Into::into).collect();
    let is_shut_out = !sandboxes.ancestors().all(|folder| may_pass(folder, user.uid, &groups));
    let account = Account { uid: user.uid.into(), gid: user.gid.into(), groups };
    Ok(Identity { account: Some(account), is_shut_out })
}

fn may_pass(folder: &Path, uid: Uid, groups: &[u32]) -> bool {
    let Ok(folder) = folder.metadata() else { return true };
    let bit = match (folder.uid() == uid.as_raw(), groups.contains(&folder.gid())) {
        (true, _) => 0o100,
        (false, true) => 0o010,
        (false, false) => 0o001,
    };
    folder.mode() & bit != 0
}
