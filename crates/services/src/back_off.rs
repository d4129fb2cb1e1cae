//! When, and where, a copy that has failed is tried again.
//!
//! Failures are counted for each index of each version. So a hundred copies that fail together wait no longer than one
//! would, and one that keeps failing does not hold up the others. None of this is stored.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{AgentName, Time, doubled};

use crate::copy::SavedCopy;

/// The pause doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// A copy that has been healthy for this long wipes out the failures before it.
pub(crate) const STABLE: Duration = Duration::from_secs(60);
/// After so many failures in a row at one index, the version is to blame.
pub(crate) const FAILURES: u32 = 3;

#[derive(Debug, Default)]
pub(crate) struct BackOff(BTreeMap<(u32, u64), Failures>);

#[derive(Debug)]
struct Failures {
    count: u32,
    retry_at: Time,
    avoid: Option<AgentName>,
}

impl BackOff {
    /// Returns how many failures in a row the copy's index has had. One that is its agent's fault is not counted.
    pub(crate) fn note_failure(&mut self, copy: &SavedCopy, is_own_fault: bool, now: Time) -> u32 {
        let earlier = self.failures(copy.version, copy.index);
        let (count, retry_at) =
            (earlier + u32::from(is_own_fault), now + doubled(PAUSES[0], earlier, PAUSES[1]));
        // One crash may be chance, and to move for it could put all the copies on one agent for good.
        let avoid = (earlier > 0 || !is_own_fault).then(|| copy.agent.clone());
        self.0.insert((copy.version, copy.index), Failures { count, retry_at, avoid });
        count
    }

    pub(crate) fn forgive(&mut self, copy: &SavedCopy) {
        self.0.remove(&(copy.version, copy.index));
    }

    pub(crate) fn failures(&self, version: u32, index: u64) -> u32 {
        self.0.get(&(version, index)).map_or(0, |failures| failures.count)
    }

    pub(crate) fn is_failing(&self, version: u32) -> bool {
        self.0
            .range((version, 0)..=(version, u64::MAX))
            .any(|(_, failures)| failures.count >= FAILURES)
    }

    pub(crate) fn allows(&self, version: u32, index: u64, now: Time) -> bool {
        self.0.get(&(version, index)).is_none_or(|failures| failures.retry_at <= now)
    }

    /// Where this index last failed, if not for the first time. The fault may be that agent's even if it does not say so.
    pub(crate) fn agent_to_avoid(&self, version: u32, index: u64) -> Option<&AgentName> {
        self.0.get(&(version, index))?.avoid.as_ref()
    }

    pub(crate) fn deadlines(&self) -> impl Iterator<Item = Time> {
        self.0.values().map(|failures| failures.retry_at)
    }
}
