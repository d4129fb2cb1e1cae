//! Keeps checking that the work folder can serve tasks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep_until};

use crate::disk::WorkDir;
use crate::disk::health::{self, HUNG_AFTER};

const CHECK_EVERY: Duration = Duration::from_secs(3);

/// What is wrong, and the bytes in use.
type Findings = (Result<(), String>, Option<u64>);

pub(super) struct DiskWatch {
    work_dir: Arc<WorkDir>,
    /// Only one check is under way at a time, so a disk that hangs takes one thread.
    check: Option<BoxFuture<'static, Findings>>,
    /// When the next check is due, or when the one that is under way has hung.
    due_at: Instant,
    fault: Option<String>,
    used_bytes: u64,
}

impl DiskWatch {
    pub(super) fn new(work_dir: Arc<WorkDir>) -> Self {
        Self { work_dir, check: None, due_at: Instant::now(), fault: None, used_bytes: 0 }
    }

    pub(super) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(super) fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    /// A task has met trouble that may be the disk's.
    pub(super) fn suspect(&mut self) {
        if self.check.is_none() && self.fault.is_none() {
            self.due_at = Instant::now();
        }
    }

    /// Completes after each check, and when one has hung. It is safe to cancel.
    pub(super) async fn next(&mut self) {
        if self.check.is_none() {
            sleep_until(self.due_at).await;
        }
        let check = self.check.get_or_insert_with(|| {
            // A disk that is only just not full would be in and out of service all the time.
            let margin = if self.fault.is_some() { 2 } else { 1 };
            self.due_at = Instant::now() + HUNG_AFTER;
            let check = move |work_dir: &WorkDir| {
                (health::check(work_dir, margin), health::used_bytes(work_dir.path()))
            };
            self.work_dir.run(check).boxed()
        });
        let fault = tokio::select! {
            (outcome, used) = check => {
                (self.check, self.due_at) = (None, Instant::now() + CHECK_EVERY);
                self.used_bytes = used.unwrap_or(self.used_bytes);
                outcome.err()
            }
            () = sleep_until(self.due_at) => {
                self.due_at = Instant::now() + HUNG_AFTER;
                Some(format!("the disk of {:?} does not answer", self.work_dir.path()))
            }
        };
        match (&self.fault, &fault) {
            (old, Some(why)) if *old != fault => tracing::warn!(why, "taking no tasks for now"),
            (Some(_), None) => tracing::info!("the disk is in order again, and tasks are welcome"),
            _ => {}
        }
        self.fault = fault;
    }
}
