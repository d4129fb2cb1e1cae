//! How many bytes each role keeps in the artifact store.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offerd_model::RoleName;
use offerd_resources::Kind;
use tonic::Status;

use crate::quota::Tally;

#[derive(Debug, Default)]
pub(crate) struct Ledger(Mutex<Tally>);

/// Room for an upload that is under way. It is given back when this is dropped.
#[derive(Debug)]
pub(super) struct Reservation {
    ledger: Arc<Ledger>,
    role: RoleName,
    bytes: u64,
}

impl Ledger {
    /// `freed` is the bytes that the upload will replace.
    pub(super) fn reserve(
        self: &Arc<Self>,
        role: &RoleName,
        bytes: u64,
        freed: u64,
        quota: u64,
    ) -> Result<Reservation, Status> {
        let mut tally = self.lock();
        let kept = tally.of(role) as u64;
        if kept.saturating_sub(freed).saturating_add(bytes) > quota {
            let [kept, quota, bytes] =
                [kept, quota, bytes].map(|bytes| Kind::DISK.format_rounded(bytes));
            return Err(Status::out_of_range(format!(
                "role {role} keeps {kept} of artifacts, and its quota of {quota} has no room for {bytes} more: delete some with `offerd job clean`, or have artifact-quota raised"
            )));
        }
        tally.add(Some(role), bytes as usize);
        Ok(Reservation { ledger: self.clone(), role: role.clone(), bytes })
    }

    pub(super) fn add(&self, role: Option<&RoleName>, bytes: u64) {
        self.lock().add(role, bytes as usize);
    }

    pub(super) fn remove(&self, role: Option<&RoleName>, bytes: u64) {
        self.lock().remove(role, bytes as usize);
    }

    pub(crate) fn by_role(&self) -> BTreeMap<RoleName, u64> {
        self.lock().roles().map(|(role, bytes)| (role.clone(), bytes as u64)).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.remove(Some(&self.role), self.bytes);
    }
}
