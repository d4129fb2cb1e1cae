//! Tests run side by side, but one that needs idle cpus has the machine to itself.

use std::cell::Cell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// Every cluster holds this lock for reading. A test that needs idle cpus holds it for writing.
static MACHINE: RwLock<()> = RwLock::new(());
thread_local!(static HAS_MACHINE: Cell<bool> = const { Cell::new(false) });

/// A test's hold on the machine. Only its first turn takes the lock: a test that makes a second
/// cluster would otherwise queue behind a writer that is waiting for the first.
#[expect(dead_code, reason = "the guards are only held")]
pub(crate) enum Turn {
    Shared(RwLockReadGuard<'static, ()>),
    Alone(RwLockWriteGuard<'static, ()>),
    Again,
}

impl Turn {
    /// Waits until no other test has a cluster, and keeps them out.
    pub(crate) fn alone() -> Self {
        assert!(!HAS_MACHINE.replace(true), "call this before making a cluster");
        Self::Alone(MACHINE.write().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn shared() -> Self {
        if HAS_MACHINE.replace(true) {
            Self::Again
        } else {
            Self::Shared(MACHINE.read().unwrap_or_else(PoisonError::into_inner))
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_MACHINE.set(matches!(self, Self::Again) && HAS_MACHINE.get());
    }
}
