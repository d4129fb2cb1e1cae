//! Threads for calls that can block in the kernel for ever, as on a file server that does not answer.
//!
//! A pool of a fixed size fails here: once all its threads are stuck, every other task waits behind them. A thread for
//! each call fails too, since a burst of launches would make thousands. So this pool runs only a few calls at a time,
//! but a call that has stalled no longer counts, and even makes room for one more. The number of threads thus doubles
//! for as long as all of them stall, and a healthy call behind a thousand stuck ones waits about two seconds.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

/// A call that has run for this long has stalled.
pub(crate) const STALL: Duration = Duration::from_millis(250);
/// How long a spare thread waits for work before it ends.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// The most threads of a pool whose threads can end. Further calls wait, and their callers time out.
const MOST_THREADS: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct Pool(Arc<Owner>);

/// Tells the threads when the last handle has gone.
#[derive(Debug)]
struct Owner(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    name: &'static str,
    /// How many calls run at a time while none has stalled.
    width: usize,
    keeps_threads: bool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    queue: VecDeque<Box<dyn Call>>,
    /// When each call that is under way began, oldest first. Every other thread is looking for work.
    running: VecDeque<Instant>,
    threads: usize,
    is_closed: bool,
}

trait Call: Send {
    fn is_wanted(&self) -> bool;
    fn run(self: Box<Self>);
}

impl std::fmt::Debug for dyn Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Call")
    }
}

impl<T: Send, F: FnOnce() -> T + Send> Call for (F, oneshot::Sender<T>) {
    fn is_wanted(&self) -> bool {
        !self.1.is_closed()
    }

    fn run(self: Box<Self>) {
        let (work, answer) = *self;
        _ = answer.send(work());
    }
}

impl Pool {
    pub(crate) fn new(name: &'static str, width: usize) -> Self {
        Self::with(name, width, false)
    }

    /// A pool whose threads never end, for calls that start processes. A process that is to die with its parent gets
    /// its signal when the *thread* that started it ends.
    pub(crate) fn keeping_threads(name: &'static str, width: usize) -> Self {
        Self::with(name, width, true)
    }

    fn with(name: &'static str, width: usize, keeps_threads: bool) -> Self {
        let (state, changed) = Default::default();
        let shared = Arc::new(Shared { name, width, keeps_threads, state, changed });
        // One thread is always there, so the pool still works when a task has used up the machine's.
        shared.add_thread(&mut shared.lock());
        Self(Arc::new(Owner(shared)))
    }

    /// Queues `work` at once. If the result is dropped before a thread has begun it, it is never done.
    pub(crate) fn run<T, F>(&self, work: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let ((answer, result), shared) = (oneshot::channel(), &self.0.0);
        let mut state = shared.lock();
        if state.threads >= MOST_THREADS {
            state.queue.retain(|call| call.is_wanted());
        }
        state.queue.push_back(Box::new((work, answer)));
        shared.attend(state);
        async { result.await.expect("a call on another thread has panicked") }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sees to it that some thread looks at the queue, if that is not empty.
    fn attend(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.queue.is_empty() {
            return;
        }
        if state.threads > state.running.len() {
            drop(state);
            return self.changed.notify_one();
        }
        if self.keeps_threads || state.threads < MOST_THREADS {
            self.add_thread(&mut state);
        }
    }

    /// If the machine is out of threads, calls wait for those that there are.
    fn add_thread(self: &Arc<Self>, state: &mut State) {
        let (shared, thread) = (self.clone(), std::thread::Builder::new().name(self.name.into()));
        state.threads += usize::from(thread.spawn(move || shared.work()).is_ok());
    }

    fn work(self: Arc<Self>) {
        let mut state = self.lock();
        loop {
            let now = Instant::now();
            let stalled = state.running.partition_point(|&began| began + STALL <= now);
            let has_room = state.running.len() - stalled < self.width + stalled;
            if has_room && let Some(call) = state.queue.pop_front() {
                state.running.push_back(now);
                self.attend(state);
                if call.is_wanted() {
                    call.run();
                }
                state = self.lock();
                if let Ok(index) = state.running.binary_search(&now) {
                    state.running.remove(index);
                }
                continue;
            }
            let is_idle = state.queue.is_empty();
            if is_idle && state.is_closed && !self.keeps_threads {
                break;
            }
            let wait = if is_idle { IDLE_TIME } else { state.running[stalled] + STALL - now };
            let woken = self.changed.wait_timeout(state, wait);
            let timer;
            (state, timer) = woken.unwrap_or_else(PoisonError::into_inner);
            let is_spare = state.threads > state.running.len() + 1 && !self.keeps_threads;
            if is_idle && timer.timed_out() && state.queue.is_empty() && is_spare {
                break;
            }
        }
        state.threads -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::future::join_all;
    use tokio::sync::RwLock;

    use super::*;

    #[tokio::test]
    async fn a_call_runs_however_many_are_stuck_before_it() {
        let (pool, gate) = (Pool::new("test", 2), Arc::new(RwLock::new(())));
        let closed = gate.write().await;
        let stuck = [(); 100].map(|()| {
            let gate = gate.clone();
            pool.run(move || drop(gate.blocking_read()))
        });
        let last = tokio::time::timeout(Duration::from_secs(60), pool.run(|| 7));
        assert_eq!(last.await, Ok(7));
        drop(closed);
        join_all(stuck).await;
    }

    #[tokio::test]
    async fn a_burst_of_quick_calls_takes_few_threads_and_an_unwanted_one_is_not_made() {
        let (pool, made) = (Pool::new("test", 1), Arc::new(AtomicUsize::new(0)));
        let count = || {
            let made = made.clone();
            pool.run(move || made.fetch_add(1, Ordering::SeqCst))
        };
        join_all([(); 1000].map(|()| count())).await;
        assert!(pool.0.0.lock().threads < 100);

        let (answer, result) = oneshot::channel();
        let unwanted = made.clone();
        drop(result);
        let work = move || unwanted.fetch_add(1, Ordering::SeqCst);
        pool.0.0.lock().queue.push_back(Box::new((work, answer)));
        assert_eq!(count().await, 1000);
    }
}
