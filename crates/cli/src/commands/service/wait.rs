//! `--wait`: follows a service through changes of master, until its update has come out one way or the other.

use anyhow::{Result, bail};
use offerd_client::{Client, ErrorKind, ServiceState, ServiceView, VersionState};

use super::show::copies;
use crate::commands::retry_while_unavailable;
use crate::render::{Format, remark, say};

/// `changed` is the service just after the change.
pub(super) async fn until_settled(
    client: &Client,
    changed: &ServiceView,
    format: Format,
) -> Result<()> {
    let ServiceView { name, role, version, .. } = changed;
    let (mut watch, mut last_line) = (client.watch_service(name, Some(role)), String::new());
    loop {
        let service = retry_while_unavailable(async || watch.next().await).await?;
        let (state, own) =
            (service.state, service.versions.iter().find(|own| own.version == *version));
        let (outcome, why) =
            own.map_or((VersionState::Superseded, ""), |own| (own.state, &own.message));
        let see = format!("`offerd service logs {name} --failed` has the output");
        match (outcome, state) {
            (_, ServiceState::Removing) => bail!("service {name} is being removed"),
            (VersionState::RolledBack, ServiceState::RollingBack) => {}
            (VersionState::RolledBack, _) if service.last_failure.is_none() => {
                bail!("version {version} of service {name} was rolled back: {why}")
            }
            (VersionState::RolledBack, _) => {
                bail!("version {version} of service {name} was rolled back: {why}. {see}")
            }
            (VersionState::Failed, _) => {
                bail!("service {name} is failing, and keeps trying: {why}. {see}")
            }
            _ if service.version != *version && outcome != VersionState::Succeeded => {
                bail!(
                    "version {} of service {name} was applied before version {version} was complete",
                    service.version
                )
            }
            (_, ServiceState::Failing) => {
                bail!("service {name} is failing, and keeps trying: {}. {see}", service.message)
            }
            _ if state == ServiceState::Healthy || service.version != *version => {
                if !format.json {
                    say!(
                        "Service {name} is healthy, with {} of version {version}",
                        copies(service.copies)
                    )?;
                }
                return Ok(());
            }
            _ => {}
        }
        let ServiceView { up_to_date, copies, version, message, .. } = &service;
        let colon = if message.is_empty() { "" } else { ": " };
        let line = format!("{up_to_date} of {copies} healthy at version {version}{colon}{message}");
        if std::mem::replace(&mut last_line, line.clone()) != line {
            remark!("{line}");
        }
    }
}

pub(super) async fn until_gone(client: &Client, removed: &ServiceView) -> Result<()> {
    let mut watch = client.watch_service(&removed.name, Some(&removed.role));
    loop {
        match retry_while_unavailable(async || watch.next().await).await {
            Ok(service) if service.state == ServiceState::Removing => {}
            Ok(service) => bail!("service {} has been applied again", service.name),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}
