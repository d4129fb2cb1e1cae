//! Receives archives of files from clients, and puts them in the artifact store.

use std::pin::pin;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use offerd_cluster::Cluster;
use offerd_files::Files;
use offerd_model::{FilesId, FrameworkId, RoleName, limits};
use offerd_proto::{convert, v1};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use tonic::Status;

use super::replies::to_completion;
use crate::access::Caller;
use crate::driver::DriverHandle;
use crate::error::status::{internal, invalid};
use crate::stores::ArtifactStore;

#[derive(Debug, Clone)]
pub(super) struct Uploads {
    driver: DriverHandle,
    artifacts: Arc<ArtifactStore>,
    /// An upload is in memory until it is stored, so only a few are under way at once.
    slots: Arc<Semaphore>,
}

/// An upload that has been read. It holds its slot, and its team's turn, until it is dropped.
struct Upload {
    bytes: Vec<u8>,
    /// The framework for which the archive is to be kept.
    framework: Option<FrameworkId>,
    role: Option<RoleName>,
    permits: (Option<OwnedSemaphorePermit>, OwnedSemaphorePermit),
}

impl Uploads {
    pub(super) fn new(driver: DriverHandle, artifacts: Arc<ArtifactStore>) -> Self {
        Self { driver, artifacts, slots: Semaphore::new(limits::UPLOADS).into() }
    }

    /// Returns once the archive is stored.
    pub(super) async fn accept(
        &self,
        pieces: impl Stream<Item = Result<v1::UploadPiece, Status>>,
        by: Arc<Caller>,
    ) -> Result<FilesId, Status> {
        let Upload { bytes, framework, mut role, permits } = read(&self.slots, pieces, &by).await?;
        if let Some(id) = framework {
            let reach = by.reach().clone();
            let check = move |cluster: &mut Cluster, _| {
                cluster.check_owner(id, &reach).map(|()| cluster.sole_role_of(id).cloned())
            };
            role = role.or(self.driver.request(check).await?);
        }
        by.admit_role(&mut role)?;
        let role = by.quota_role(&role.unwrap_or_default());
        let checked = spawn_blocking(|| {
            let files = Files::from_bytes(bytes);
            files.check().map(|()| files)
        });
        let files = checked.await.map_err(internal)?.map_err(invalid)?;
        let artifacts = self.artifacts.clone();
        to_completion(async move {
            let (_permits, id) = (permits, files.id().clone());
            artifacts.add(files, framework, role).await.map(|()| id)
        })
        .await
    }
}

async fn read(
    slots: &Arc<Semaphore>,
    pieces: impl Stream<Item = Result<v1::UploadPiece, Status>>,
    by: &Caller,
) -> Result<Upload, Status> {
    let turn = by.take_turn().await;
    let slot = slots.clone().acquire_owned().await.map_err(internal)?;
    let mut upload =
        Upload { bytes: Vec::new(), framework: None, role: None, permits: (turn, slot) };
    let mut pieces = pin!(pieces);
    while let Some(piece) = pieces.try_next().await? {
        upload.bytes.extend(piece.data);
        if let Some(framework) = convert::optional(&piece.framework_id).map_err(invalid)? {
            upload.framework = Some(framework);
        }
        if let Some(role) = convert::optional(&piece.role).map_err(invalid)? {
            upload.role = Some(role);
        }
        if upload.bytes.len() > limits::FILES_BYTES {
            return Err(invalid(offerd_files::too_large_packed()));
        }
    }
    Ok(upload)
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use offerd_model::credential::{CredentialKind, CredentialSpec};

    use super::*;
    use crate::records::Credential;

    #[test]
    fn a_team_whose_uploads_stall_holds_up_only_itself() {
        let team =
            |name| Caller::from(Credential::from(CredentialSpec::new(name, CredentialKind::Team)));
        let (stalling, other) = (team("stalling"), team("other"));
        let slots = Arc::new(Semaphore::new(limits::UPLOADS));
        let mut stalled = Vec::new();
        for _ in 0..limits::UPLOADS {
            let mut upload = read(&slots, stream::pending(), &stalling).boxed();
            assert!(upload.as_mut().now_or_never().is_none());
            stalled.push(upload);
        }

        let is_read_at_once = |by| read(&slots, stream::empty(), by).now_or_never().is_some();
        assert!(is_read_at_once(&other));
        assert!(!is_read_at_once(&stalling));
        drop(stalled);
        assert!(is_read_at_once(&stalling));
    }
}
