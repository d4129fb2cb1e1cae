use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use offerd_client::{Invalid, parse_duration};
use offerd_master::{EtcdConfig, EtcdUrl};

use crate::input::parse_file;

const PASSWORD_VARIABLE: &str = "OFFERD_ETCD_PASSWORD";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Several masters, on etcd")]
pub(crate) struct EtcdFlags {
    /// Keep the state in etcd, which has members at these addresses, as https://HOST:2379
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    etcd: Vec<EtcdUrl>,
    /// What the cluster's keys start with [default: /offerd]
    #[arg(long, value_name = "PREFIX", requires = "etcd")]
    etcd_prefix: Option<String>,
    /// The CA of etcd's certificates, for TLS
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// The etcd user to log in as
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// A file with that user's password [default: $OFFERD_ETCD_PASSWORD]
    #[arg(long, value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
    /// How long the leader may be silent before another takes over [default: 3s]
    #[arg(long, value_name = "DUR", value_parser = lease, requires = "etcd")]
    etcd_lease: Option<Duration>,
}

fn lease(text: &str) -> Result<Duration, Invalid> {
    let lease = Some(parse_duration(text)?).filter(|lease| (2..=3600).contains(&lease.as_secs()));
    lease.ok_or_else(|| Invalid::text(text, "cannot be a lease: use 2s to 1h"))
}

impl EtcdFlags {
    pub(super) fn resolve(self) -> Result<Option<EtcdConfig>> {
        if self.etcd.is_empty() {
            return Ok(None);
        }
        let read = |path: Option<PathBuf>| {
            path.map(|path| {
                parse_file(&path, |text| {
                    Ok(text
                        .trim_start_matches('\u{feff}')
                        .trim_end_matches(['\r', '\n'])
                        .to_owned())
                })
            })
            .transpose()
        };
        let mut config = EtcdConfig::new(self.etcd);
        config.prefix = self.etcd_prefix.unwrap_or(config.prefix);
        config.lease = self.etcd_lease.unwrap_or(config.lease);
        config.ca = read(self.etcd_ca)?;
        config.identity = read(self.etcd_cert)?.zip(read(self.etcd_key)?);
        if let Some(user) = self.etcd_user {
            let password =
                read(self.etcd_password_file)?.or_else(|| std::env::var(PASSWORD_VARIABLE).ok());
            let missing = || {
                Invalid::new(format!(
                    "--etcd-user needs a password: give --etcd-password-file or {PASSWORD_VARIABLE}"
                ))
            };
            config.login = Some((user, password.ok_or_else(missing)?));
        }
        Ok(Some(config))
    }
}
