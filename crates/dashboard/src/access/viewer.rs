//! One credential that looks at the dashboard, with its connection to the master.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use offerd_client::{Client, CredentialKind, CredentialView, Error, ErrorKind};
use offerd_model::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

/// A page waits no longer than this for the master to confirm its credential.
const PATIENCE: Duration = Duration::from_millis(500);
/// Asking at every refresh would be most of what an open page costs the master.
const CONFIRM_REFRESHES_EVERY: Duration = Duration::from_secs(5);
/// A confirmation holds for what is read this long after it, which is longer than any page takes.
const CONFIRMED_FOR: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Viewer {
    client: Client,
    credential: CredentialView,
    /// When the master last confirmed the credential, or why it has refused it.
    verdict: Mutex<Result<Instant, Error>>,
    downloads: Arc<Semaphore>,
}

impl Viewer {
    pub(super) async fn of(client: Client) -> Result<Self, Error> {
        let credential = client.credential().await?;
        if matches!(credential.kind, CredentialKind::Join | CredentialKind::Agent) {
            let why =
                "that credential is for agents: use a team's, a read-only one or an operator's";
            return Err(Error::new(ErrorKind::Denied, why));
        }
        let downloads = Semaphore::new(limits::DOWNLOADS).into();
        Ok(Self { client, credential, verdict: Ok(Instant::now()).into(), downloads })
    }

    /// Asks the master whether the credential still holds. It fails only if the answer is no.
    pub(super) async fn confirm(self: &Arc<Self>, is_refresh: bool) -> Result<(), Error> {
        if is_refresh
            && self.verdict().as_ref().is_ok_and(|at| at.elapsed() < CONFIRM_REFRESHES_EVERY)
        {
            return Ok(());
        }
        let this = self.clone();
        // The call goes on if the page stops waiting, or a distant master would never confirm anyone.
        let ask = tokio::spawn(async move {
            let asked_at = Instant::now();
            match this.client.credential().await {
                Err(error) if error.kind() != ErrorKind::Denied => {}
                answer => *this.verdict() = answer.map(|_| asked_at),
            }
        });
        _ = timeout(PATIENCE, ask).await;
        self.verdict().clone().map(drop)
    }

    /// While the master cannot confirm a credential, that sees only what was read while it could.
    pub(crate) fn may_see_what_was_read_at(&self, at: Instant) -> bool {
        self.verdict().as_ref().is_ok_and(|&confirmed_at| at <= confirmed_at + CONFIRMED_FOR)
    }

    fn verdict(&self) -> MutexGuard<'_, Result<Instant, Error>> {
        self.verdict.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn credential(&self) -> &CredentialView {
        &self.credential
    }

    pub(crate) fn is_operator(&self) -> bool {
        self.credential.kind == CredentialKind::Operator
    }

    /// Whether the master would let it kill or retry what `owner` has submitted in one of its roles.
    pub(crate) fn may_stop(&self, owner: Option<&str>) -> bool {
        let CredentialView { kind, name, own_jobs_only, .. } = &self.credential;
        *kind != CredentialKind::ReadOnly && (!own_jobs_only || owner == Some(name))
    }

    /// A download of outputs counts as under way until the permit is dropped.
    pub(crate) fn begin_download(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.downloads.clone().try_acquire_owned().map_err(|_| {
            let why = format!(
                "you have {} downloads under way, which is the most: let one end",
                limits::DOWNLOADS
            );
            Error::new(ErrorKind::Conflict, why)
        })
    }
}
