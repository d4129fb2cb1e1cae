//! Receives archives of files from clients, and puts them in the artifact store.

use std::io::{ErrorKind, Write};
use std::pin::pin;
use std::sync::Arc;

use futures_util::Stream;
use offerd_cluster::Cluster;
use offerd_files::{Spool, Tier};
use offerd_model::{FilesId, FrameworkId, RoleName, limits};
use offerd_proto::transfer::next_piece;
use offerd_proto::{convert, v1};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use tonic::Status;

use super::Backend;
use super::replies::to_completion;
use crate::access::Caller;
use crate::driver::DriverHandle;
use crate::error::status::{internal, invalid};
use crate::stores::{ArtifactStore, Charge};

#[derive(Debug, Clone)]
pub(super) struct Uploads {
    driver: DriverHandle,
    artifacts: Arc<ArtifactStore>,
    tier: Tier,
    /// An upload is in memory or in a file until it is stored, so only a few are under way at once.
    slots: Arc<Semaphore>,
}

/// An upload that has been read. It holds its slot, and its team's turn, until it is dropped.
struct Upload {
    spool: Spool,
    /// The framework for which the archive is to be kept.
    framework: Option<FrameworkId>,
    role: Option<RoleName>,
    permits: (Option<OwnedSemaphorePermit>, OwnedSemaphorePermit),
}

impl Uploads {
    /// Each tier has slots of its own, so that no small upload waits for large ones.
    pub(super) fn new(backend: &Backend, tier: Tier) -> Self {
        let tier = if backend.artifacts.takes_large() { tier } else { Tier::Small };
        let (driver, artifacts) = (backend.driver.clone(), backend.artifacts.clone());
        Self { driver, artifacts, tier, slots: Semaphore::new(limits::UPLOADS).into() }
    }

    /// Returns once the archive is stored.
    pub(super) async fn accept(
        &self,
        pieces: impl Stream<Item = Result<v1::UploadPiece, Status>>,
        by: Arc<Caller>,
    ) -> Result<FilesId, Status> {
        let Upload { spool, framework, mut role, permits } =
            read(&self.slots, (self.tier, self.artifacts.spool()), pieces, &by).await?;
        if let Some(id) = framework {
            let reach = by.reach().clone();
            let check = move |cluster: &mut Cluster, _| {
                cluster.check_owner(id, &reach).map(|()| cluster.sole_role_of(id).cloned())
            };
            role = role.or(self.driver.request(check).await?);
        }
        by.admit_role(&mut role)?;
        let quota = self.driver.read(|cluster, _| cluster.settings().artifact_quota).await?;
        let (charge, tier) =
            (Charge { role: by.quota_role(&role.unwrap_or_default()), quota }, self.tier);
        let checked = spawn_blocking(move || {
            let files = spool.finish();
            files.check(tier).map(|()| files)
        });
        let files = checked.await.map_err(internal)?.map_err(invalid)?;
        let artifacts = self.artifacts.clone();
        to_completion(async move {
            let (_permits, id) = (permits, files.id().clone());
            artifacts.files.add(files, framework, charge).await.map(|()| id)
        })
        .await
        .map_err(|error| match error.code() {
            tonic::Code::OutOfRange => Status::failed_precondition(error.message()),
            _ => error,
        })
    }
}

async fn read(
    slots: &Arc<Semaphore>,
    (tier, folder): (Tier, std::path::PathBuf),
    pieces: impl Stream<Item = Result<v1::UploadPiece, Status>>,
    by: &Caller,
) -> Result<Upload, Status> {
    let turn = by.take_turn().await;
    let slot = slots.clone().acquire_owned().await.map_err(internal)?;
    let mut upload = Upload {
        spool: Spool::new(tier, folder),
        framework: None,
        role: None,
        permits: (turn, slot),
    };
    let mut pieces = pin!(pieces);
    while let Some(piece) = next_piece(&mut pieces).await? {
        if let Some(framework) = convert::optional(&piece.framework_id).map_err(invalid)? {
            upload.framework = Some(framework);
        }
        if let Some(role) = convert::optional(&piece.role).map_err(invalid)? {
            upload.role = Some(role);
        }
        tokio::task::block_in_place(|| upload.spool.write_all(&piece.data)).map_err(|error| {
            match error.kind() {
                ErrorKind::FileTooLarge => invalid(tier.too_large_packed()),
                _ => Status::unavailable(format!("the master cannot take the files in ({error})")),
            }
        })?;
    }
    Ok(upload)
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use offerd_model::credential::{CredentialKind, CredentialSpec};

    use super::*;
    use crate::records::Credential;

    #[tokio::test]
    async fn a_team_whose_uploads_stall_holds_up_only_itself() {
        let team =
            |name| Caller::from(Credential::from(CredentialSpec::new(name, CredentialKind::Team)));
        let (stalling, other) = (team("stalling"), team("other"));
        let slots = Arc::new(Semaphore::new(limits::UPLOADS));
        let mut stalled = Vec::new();
        for _ in 0..limits::UPLOADS {
            let mut upload =
                read(&slots, (Tier::Small, "".into()), stream::pending(), &stalling).boxed();
            assert!(upload.as_mut().now_or_never().is_none());
            stalled.push(upload);
        }

        let is_read_at_once = |by| {
            read(&slots, (Tier::Small, "".into()), stream::empty(), by).now_or_never().is_some()
        };
        assert!(is_read_at_once(&other));
        assert!(!is_read_at_once(&stalling));
        drop(stalled);
        assert!(is_read_at_once(&stalling));
    }
}
