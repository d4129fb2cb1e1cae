use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use offerd_client::{Invalid, parse_duration};
use offerd_master::{EtcdConfig, EtcdUrl};
use offerd_model::files::Text;
use serde::Deserialize;

use crate::configuration::{self, Mismatch, Options, check_needs};
use crate::input::parse_file;

const PASSWORD_VARIABLE: &str = "OFFERD_ETCD_PASSWORD";

#[derive(Debug, clap::Args, Deserialize)]
#[command(next_help_heading = "Several masters, on etcd")]
pub(crate) struct EtcdFlags {
    /// Keep the state in etcd, which has members at these addresses, as https://HOST:2379
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    etcd: Vec<Text<EtcdUrl>>,
    /// What the cluster's keys start with [default: /offerd]
    #[arg(long, value_name = "PREFIX")]
    etcd_prefix: Option<String>,
    /// The CA of etcd's certificates, for TLS
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "configuration::path")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "configuration::path")]
    etcd_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "configuration::path")]
    etcd_key: Option<PathBuf>,
    /// The etcd user to log in as
    #[arg(long, value_name = "NAME")]
    etcd_user: Option<String>,
    /// A file with that user's password [default: $OFFERD_ETCD_PASSWORD]
    #[arg(long, value_name = "FILE")]
    #[serde(deserialize_with = "configuration::path")]
    etcd_password_file: Option<PathBuf>,
    /// How long the leader may be silent before another takes over [default: 3s]
    #[arg(long, value_name = "DUR")]
    etcd_lease: Option<Text<Lease>>,
    /// Compact etcd as it fills. That drops the old values of all its keys, also those of other programs
    #[arg(long)]
    etcd_compact: bool,
}

#[derive(Debug, Clone)]
struct Lease(Duration);

impl FromStr for Lease {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lease =
            Some(parse_duration(text)?).filter(|lease| (2..=3600).contains(&lease.as_secs()));
        lease.map(Self).ok_or_else(|| Invalid::text(text, "cannot be a lease: use 2s to 1h"))
    }
}

impl Options for EtcdFlags {
    fn check(&self) -> Result<(), Mismatch> {
        let etcd = ("etcd", !self.etcd.is_empty());
        let ca = ("etcd-ca", self.etcd_ca.is_some());
        let cert = ("etcd-cert", self.etcd_cert.is_some());
        let key = ("etcd-key", self.etcd_key.is_some());
        let user = ("etcd-user", self.etcd_user.is_some());
        check_needs(&[
            (("etcd-prefix", self.etcd_prefix.is_some()), etcd),
            (("etcd-lease", self.etcd_lease.is_some()), etcd),
            (("etcd-compact", self.etcd_compact), etcd),
            (ca, etcd),
            (cert, ca),
            (cert, key),
            (key, cert),
            (user, etcd),
            (("etcd-password-file", self.etcd_password_file.is_some()), user),
        ])
    }
}

impl EtcdFlags {
    pub(super) fn resolve(self) -> Result<Option<EtcdConfig>> {
        // `backup` and `restore` take these flags from clap alone, which does not check them.
        self.check().map_err(|mismatch| Invalid::new(mismatch.to_string()))?;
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
        let mut config = EtcdConfig::new(self.etcd.into_iter().map(|Text(url)| url).collect());
        config.prefix = self.etcd_prefix.unwrap_or(config.prefix);
        config.lease = self.etcd_lease.map_or(config.lease, |Text(Lease(lease))| lease);
        config.compacts = self.etcd_compact;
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
