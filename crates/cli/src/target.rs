//! How a command finds its cluster.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use offerd_client::{Access, Client, MasterAddress};
use offerd_model::files::Text;
use serde::Deserialize;

use crate::configuration::{self, Options};

#[derive(Debug, clap::Args, Deserialize)]
#[command(next_help_heading = "Finding the cluster")]
pub(crate) struct Target {
    /// The access file [default: $OFFERD_ACCESS, else the one in the default data folder]
    #[arg(long, global = true, value_name = "FILE")]
    #[serde(deserialize_with = "configuration::path")]
    access: Option<PathBuf>,
    /// The masters' addresses, in place of those in the access file
    #[arg(long, global = true, value_name = "ADDR", value_delimiter = ',')]
    master: Vec<Text<MasterAddress>>,
}

impl Options for Target {}

impl Target {
    pub(crate) async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(self.access()?).await?)
    }

    pub(crate) fn access(&self) -> Result<Access> {
        Ok(self.redirect(self.access.as_ref().map_or_else(Access::find, Access::load)?))
    }

    pub(crate) async fn connect_by(&self, access: &Path) -> Result<Client> {
        Ok(Client::connect(self.redirect(Access::load(access)?)).await?)
    }

    /// An agent on the master's own host falls back on the agent's file, not the operator's.
    /// Once it has joined, it needs none: it has `kept` its own.
    pub(crate) fn agent_access(&self, kept: Option<Access>) -> Result<Access> {
        let local =
            || Some(Access::default_data_dir()?.join("agent.access")).filter(|path| path.exists());
        let access = match (self.access.clone().or_else(local), kept) {
            (path, Some(kept)) if path.as_ref().is_none_or(|path| !path.exists()) => kept,
            (path, _) => {
                let path = path.context("an agent needs an access file: copy agent.access from the master's data folder, and name it with --access")?;
                Access::load(&path).inspect(|_| keep_from_tasks(&path))?
            }
        };
        Ok(self.redirect(access))
    }

    fn redirect(&self, mut access: Access) -> Access {
        if !self.master.is_empty() {
            access.masters = self.master.iter().map(|Text(address)| address.clone()).collect();
        }
        access
    }
}

/// A copy is often left readable by all, and any task could then join the cluster as an agent.
fn keep_from_tasks(path: &Path) {
    if fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o077 != 0) {
        match fs::set_permissions(path, Permissions::from_mode(0o600)) {
            Ok(()) => tracing::warn!(
                ?path,
                "other users could read the access file, so its mode is now 0600"
            ),
            Err(error) => {
                tracing::warn!(?path, %error, "tasks may be able to read the access file: give it mode 0600")
            }
        }
    }
}

/// `flag` is the one that makes the default needless.
pub(crate) fn default_data_dir(flag: &str) -> Result<PathBuf> {
    Access::default_data_dir()
        .with_context(|| format!("this user has no home folder: name a folder with {flag}"))
}
