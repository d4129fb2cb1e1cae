//! How a command finds its cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use offerd_client::{Access, Client, MasterAddress};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Finding the cluster")]
pub(crate) struct Target {
    /// The access file [default: $OFFERD_ACCESS, else the one in the default data folder]
    #[arg(long, global = true, value_name = "FILE")]
    access: Option<PathBuf>,
    /// The masters' addresses, in place of those in the access file
    #[arg(long, global = true, value_name = "ADDR", value_delimiter = ',')]
    master: Vec<MasterAddress>,
}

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
    pub(crate) fn agent_access(&self) -> Result<Access> {
        let named = self.access.clone().or_else(|| {
            std::env::var_os("OFFERD_ACCESS").filter(|path| !path.is_empty()).map(Into::into)
        });
        let local =
            || Some(Access::default_data_dir()?.join("agent.access")).filter(|path| path.exists());
        let path = named.or_else(local).context("an agent needs an access file: copy agent.access from the master's data folder, and name it with --access")?;
        Ok(self.redirect(Access::load(path)?))
    }

    fn redirect(&self, mut access: Access) -> Access {
        if !self.master.is_empty() {
            access.masters.clone_from(&self.master);
        }
        access
    }
}

/// `flag` is the one that makes the default needless.
pub(crate) fn default_data_dir(flag: &str) -> Result<PathBuf> {
    Access::default_data_dir()
        .with_context(|| format!("this user has no home folder: name a folder with {flag}"))
}
