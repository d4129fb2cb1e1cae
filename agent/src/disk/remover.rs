//! Removes what ended tasks have left. It all happens on other threads, and one folder that hangs holds up no other.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use offerd_model::TaskId;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::retention::Leftovers;
use super::{WorkDir, tree};

/// How long the removal of one task's files is waited for, before that of the next begins beside it.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Remover {
    work_dir: Arc<WorkDir>,
    busy: Busy,
    untidy: Arc<Mutex<Untidy>>,
    tidying: JoinSet<()>,
}

/// The ended tasks that are yet to be tidied, each with whether it has output.
#[derive(Debug, Default)]
struct Untidy {
    tasks: Vec<(Claim, bool)>,
    /// Whether a call for them is in the pool, and has not begun. One call serves a whole burst of ends.
    is_queued: bool,
}

/// The tasks whose files some thread is working on.
#[derive(Debug, Clone, Default)]
struct Busy(Arc<Mutex<BTreeSet<TaskId>>>);

/// A task's entry in [`Busy`], which it leaves on drop.
#[derive(Debug)]
struct Claim(Busy, TaskId);

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Busy {
    fn claim(&self, task: TaskId) -> Claim {
        lock(&self.0).insert(task);
        Claim(self.clone(), task)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1);
    }
}

impl Remover {
    pub(crate) fn new(work_dir: Arc<WorkDir>) -> Self {
        Self { work_dir, busy: Busy::default(), untidy: Arc::default(), tidying: JoinSet::new() }
    }

    /// Removes the sandbox of a task that has ended if it is empty, and starts the clock for what stays.
    pub(crate) fn tidy(&mut self, task: TaskId, has_output: bool) {
        let mut untidy = lock(&self.untidy);
        untidy.tasks.push((self.busy.claim(task), has_output));
        if std::mem::replace(&mut untidy.is_queued, true) {
            return;
        }
        while self.tidying.try_join_next().is_some() {}
        let (work_dir, untidy) = (self.work_dir.clone(), self.untidy.clone());
        let tidy_all = move |work_dir: &WorkDir| {
            lock(&untidy).is_queued = false;
            let next = || lock(&untidy).tasks.pop();
            while let Some((claim, has_output)) = next() {
                work_dir.tidy(claim.1, has_output);
            }
        };
        // It is queued only once the main loop has taken in the rest of the burst.
        self.tidying.spawn(async move { work_dir.run(tidy_all).await });
    }

    /// Removes the files of the tasks that ended over `keep_for` ago, and then of the oldest others for as long as
    /// `is_disk_low`. `known` are the tasks that the agent has at `now`. Returns of how many it removed them.
    pub(crate) fn collect<F: Fn(&WorkDir) -> bool + Clone + Send + 'static>(
        &self,
        mut known: BTreeSet<TaskId>,
        keep_for: Duration,
        is_disk_low: F,
        now: SystemTime,
    ) -> impl Future<Output = usize> + Send + use<F> {
        let (work_dir, busy) = (self.work_dir.clone(), self.busy.clone());
        known.extend(lock(&busy.0).iter());
        async move {
            let list = move |work_dir: &_| Leftovers::list(work_dir, |id| known.contains(&id), now);
            let mut removed = 0;
            for left in work_dir.run(list).await {
                let (claim, is_disk_low) = (busy.claim(left.task), is_disk_low.clone());
                let removal = work_dir.run(move |work_dir| {
                    let _claim = claim;
                    left.is_due(keep_for, || is_disk_low(work_dir)).then(|| remove(&left))
                });
                match timeout(PATIENCE, removal).await {
                    Ok(Some(is_gone)) => removed += usize::from(is_gone),
                    Ok(None) => break,
                    Err(_) => {}
                }
            }
            removed
        }
    }

    /// Waits a while for the tidying that is under way.
    pub(crate) async fn finish(self) {
        _ = timeout(PATIENCE, self.tidying.join_all()).await;
    }
}

fn remove(left: &Leftovers) -> bool {
    let mut is_gone = true;
    for path in &left.paths {
        if let Err(error) = tree::remove(path) {
            tracing::warn!(?path, %error, "cannot remove what a task left");
            is_gone = false;
        }
    }
    is_gone
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;
    use std::sync::atomic::{AtomicI32, Ordering};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn the_old_go_and_then_the_oldest_while_the_disk_is_low_but_never_a_known_or_fresh_one() {
        let folder = tempfile::tempdir().unwrap();
        let (work_dir, now) =
            (Arc::new(WorkDir::open(folder.path()).unwrap()), SystemTime::now() + HOUR);
        let tasks = [9, 9, 3, 2, 0].into_iter().enumerate().map(|(serial, hours)| {
            let id = format!("t1-{serial}").parse().unwrap();
            let (sandbox, [output, _]) = (work_dir.sandbox(id), work_dir.output(id));
            fs::create_dir_all(sandbox.join("read-only/inner")).unwrap();
            fs::set_permissions(sandbox.join("read-only"), Permissions::from_mode(0o500)).unwrap();
            fs::File::create(&output).unwrap().set_modified(now - 9 * HOUR).unwrap();
            fs::File::open(&sandbox).unwrap().set_modified(now - hours * HOUR).unwrap();
            (id, sandbox, output)
        });
        let (tasks, remover) = (Vec::from_iter(tasks), Remover::new(work_dir.clone()));
        let kept_after = async |known: &[TaskId], low_for: i32, now| {
            let low_for = Arc::new(AtomicI32::new(low_for));
            let is_low = move |_: &WorkDir| low_for.fetch_sub(1, Ordering::SeqCst) > 0;
            remover.collect(known.iter().copied().collect(), 5 * HOUR, is_low, now).await;
            tasks
                .iter()
                .map(|(_, sandbox, output)| u8::from(sandbox.exists()) + u8::from(output.exists()))
                .collect::<Vec<_>>()
        };
        assert_eq!(kept_after(&[], 9, now - HOUR).await, [2; 5], "they were all made after that");
        assert_eq!(kept_after(&[tasks[0].0], 0, now).await, [2, 0, 2, 2, 2]);
        assert_eq!(kept_after(&[tasks[0].0], 1, now).await, [2, 0, 0, 2, 2]);
        assert_eq!(kept_after(&[tasks[0].0], 9, now).await, [2, 0, 0, 0, 2]);
        assert_eq!(kept_after(&[], 0, now + 5 * HOUR).await, [0; 5]);
    }
}
