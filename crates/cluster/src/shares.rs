//! A role's share against its fair share: at one moment, and summed over time.

use offerd_model::explanation::Wait;

/// A difference between two shares that is smaller than this is rounding.
const ROUNDING: f64 = 1e-9;

/// Where a role stands with its children. It holds until the next level is noted.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ShareLevel {
    /// What it is owed, from 0 to 1.
    pub fair_share: f64,
    /// What it has, from 0 to 1.
    pub share: f64,
    /// What its first waiting demand waits for.
    pub wait: Option<Wait>,
}

/// Levels summed over some time. An amount is in seconds of the whole cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ShareSums {
    /// The amount of the fair share.
    pub owed: f64,
    /// The amount of the share.
    pub received: f64,
    /// The seconds for which no master recorded the level.
    pub estimated_seconds: f64,
    /// The waits, by cause.
    pub waits: Vec<WaitSums>,
}

/// The part of [`ShareSums`] in which a role waited for one cause.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WaitSums {
    /// The cause.
    pub wait: Wait,
    /// For how long it waited.
    pub seconds: f64,
    /// For how much of that time it had less than its fair share.
    pub short_seconds: f64,
    /// The amount by which it had less.
    pub short: f64,
}

impl ShareLevel {
    /// Whether the role has nothing and wants nothing.
    pub(crate) fn is_idle(&self) -> bool {
        *self == Self::default()
    }
}

impl ShareSums {
    /// Adds a level that held for so long. A role is short only while it waits for more.
    pub(crate) fn add_level(&mut self, level: ShareLevel, seconds: f64) {
        self.owed += level.fair_share * seconds;
        self.received += level.share * seconds;
        if let Some(wait) = level.wait {
            let gap = level.fair_share - level.share;
            let (short_seconds, short) =
                if gap > ROUNDING { (seconds, gap * seconds) } else { (0.0, 0.0) };
            self.add_wait(WaitSums { wait, seconds, short_seconds, short });
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.owed += other.owed;
        self.received += other.received;
        self.estimated_seconds += other.estimated_seconds;
        for &sums in &other.waits {
            self.add_wait(sums);
        }
    }

    fn add_wait(&mut self, more: WaitSums) {
        match self.waits.iter_mut().find(|sums| sums.wait == more.wait) {
            Some(sums) => {
                sums.seconds += more.seconds;
                sums.short_seconds += more.short_seconds;
                sums.short += more.short;
            }
            None => self.waits.push(more),
        }
    }
}
