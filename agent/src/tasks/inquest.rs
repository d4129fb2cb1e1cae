//! Looks whether a task that has just failed was let down by the agent's disk.
//!
//! A program that cannot write just exits with an error or runs out of time, like any other. Its job would then fail for a fault
//! of the machine. So the agent checks its disk before it reports a failure.

use std::sync::Arc;

use offerd_model::{Reason, Status, TaskRecord, TaskState};
use offerd_resources::Kind;
use tokio::time::timeout;

use crate::disk::{Retention, WorkDir, health, tree};

/// The status with which a shell says that it may not run a file.
const CANNOT_EXECUTE: i32 = 126;

pub(super) fn is_due(status: &Status) -> bool {
    status.state == TaskState::Failed
        && matches!(status.reason, Some(Reason::Exited | Reason::Signaled | Reason::TimedOut))
}

/// The status to report in place of `status`.
pub(super) fn hold(
    work_dir: &Arc<WorkDir>,
    retention: Retention,
    record: &TaskRecord,
    status: Status,
) -> impl Future<Output = Status> + use<> {
    let (id, allocated, exit_code) =
        (record.id, record.allocated.get(&Kind::DISK), status.exit_code);
    let fault = work_dir.run(move |work_dir| {
        let sandbox = work_dir.sandbox(id);
        match health::check(work_dir, 1) {
            // A task that has filled the disk by itself would do the same to the next agent.
            Err(why) => {
                (tree::size(&sandbox) <= retention.reserve(work_dir).max(allocated)).then_some(why)
            }
            Ok(()) => {
                let has_files = || sandbox.read_dir().is_ok_and(|mut files| files.next().is_some());
                (exit_code == Some(CANNOT_EXECUTE) && health::is_noexec(&sandbox) && has_files())
                    .then(|| health::NOEXEC.into())
            }
        }
    });
    async move {
        let fault = timeout(health::HUNG_AFTER, fault).await;
        match fault.unwrap_or_else(|_| Some("its disk does not answer".into())) {
            Some(why) => {
                let message =
                    format!("{}, probably through a fault of its agent: {why}", status.message);
                status.because(Reason::DiskFault, message)
            }
            None => status,
        }
    }
}
