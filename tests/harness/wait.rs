//! Waiting for a condition. A test never waits for a length of time.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use offerd_client::{Event, Framework};

/// How long a wait lasts before it fails the test. A test that passes never comes near it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `look` gives `goal`.
#[track_caller]
pub(crate) fn until_eq<T: PartialEq<G> + Debug, G: Debug>(goal: G, look: impl FnMut() -> T) {
    within(PATIENCE, goal, look);
}

/// As [`until_eq`], for something that may take longer than [`PATIENCE`].
#[track_caller]
pub(crate) fn within<T: PartialEq<G> + Debug, G: Debug>(
    patience: Duration,
    goal: G,
    mut look: impl FnMut() -> T,
) {
    let (start, deadline) = (Instant::now(), Instant::now() + patience);
    loop {
        let seen = look();
        if seen == goal {
            return;
        }
        assert!(Instant::now() < deadline, "waited for {goal:?}, and last saw {seen:?}");
        // Looking often costs cpu, so the pause grows as the wait goes on.
        std::thread::sleep(Duration::from_millis(20) + start.elapsed().min(PATIENCE) / 50);
    }
}

/// Waits until `look` finds something, and returns it.
#[track_caller]
pub(crate) fn until<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    until_eq(true, || {
        found = look();
        found.is_some()
    });
    found.unwrap()
}

/// Skips the framework's events until `choose` finds something in one, and returns that.
pub(crate) async fn next_where<T>(
    framework: &mut Framework,
    mut choose: impl FnMut(Event) -> Option<T>,
) -> T {
    let chosen = async {
        loop {
            if let Some(chosen) = choose(framework.next().await.unwrap()) {
                return chosen;
            }
        }
    };
    tokio::time::timeout(PATIENCE, chosen).await.expect("the event never came")
}
