//! Bounds what one team can have the agent do for it at once.
//!
//! A pull takes the agent's memory, which no task's limit covers, and a registry can make it last. Each top-level role has
//! turns of its own, so one team's slow registry holds up no other team.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use offerd_model::RoleName;
use offerd_model::agent::PullFailure;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::passing;

const MOST_WAITING: usize = 1024;

#[derive(Debug)]
pub(super) struct Turns {
    at_once: usize,
    teams: Mutex<BTreeMap<RoleName, Weak<Semaphore>>>,
}

impl Turns {
    pub(super) fn new(at_once: usize) -> Self {
        Self { at_once, teams: Mutex::default() }
    }

    /// The turn lasts until the result is dropped.
    pub(super) async fn take(&self, role: &RoleName) -> Result<OwnedSemaphorePermit, PullFailure> {
        let turns = self.of_team(role);
        if Arc::strong_count(&turns) > self.at_once + MOST_WAITING {
            return Err(passing("too many of its team's requests are waiting for registries"));
        }
        Ok(turns.acquire_owned().await.expect("it is never closed"))
    }

    fn of_team(&self, role: &RoleName) -> Arc<Semaphore> {
        let team =
            role.lineage().min_by_key(|role| role.as_str().len()).expect("it includes the role");
        let mut teams = self.teams.lock().unwrap_or_else(PoisonError::into_inner);
        teams.retain(|_, turns| turns.strong_count() > 0);
        let turns = teams.get(&team).and_then(Weak::upgrade);
        let turns = turns.unwrap_or_else(|| Semaphore::new(self.at_once).into());
        teams.insert(team, Arc::downgrade(&turns));
        turns
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_team_waits_only_for_itself_and_not_without_bound() {
        let (turns, [a, a_child, b]) =
            (Turns::new(1), ["a", "a/x", "b"].map(|name| name.parse().unwrap()));
        let _first = turns.take(&a).now_or_never().unwrap().unwrap();
        let mut waiting = Vec::from_iter((0..MOST_WAITING).map(|_| turns.take(&a_child).boxed()));
        assert!(waiting.iter_mut().all(|turn| turn.now_or_never().is_none()));
        assert!(turns.take(&a).now_or_never().unwrap().is_err());
        assert!(turns.take(&b).now_or_never().unwrap().is_ok());
    }
}
