//! Each role's share, averaged over time with a half-life.
//!
//! While a share stands still, its average approaches it along a known curve. So a role is touched only when its
//! share changes, and its average at any time is worked out from that moment.

use std::collections::BTreeMap;
use std::time::Duration;

use offerd_model::{RoleName, Time, limits};

use crate::store::StoredPastUse;

/// An average has arrived at its share when it is within this much, plus [`CLOSE_PART`] of the share.
const CLOSE: f64 = 1e-5;
const CLOSE_PART: f64 = 1e-3;

#[derive(Debug, Clone)]
pub(super) struct PastUse {
    half_life: Duration,
    roles: BTreeMap<RoleName, Average>,
}

#[derive(Debug, Clone, Copy)]
struct Average {
    /// What it was at `since`.
    value: f64,
    /// The role's share from then on.
    share: f64,
    since: Time,
}

impl Average {
    fn at(&self, now: Time, half_life: Duration) -> f64 {
        let half_lives = (now - self.since).div_duration_f64(half_life);
        self.share + (self.value - self.share) * (-half_lives).exp2()
    }

    fn is_settled(&self) -> bool {
        self.value == self.share
    }

    /// The share must also have stood still for a half-life. Otherwise a role that uses a little at a time would be
    /// forgotten between its tasks, and its use would never add up.
    fn has_arrived(&self, now: Time, half_life: Duration) -> bool {
        now - self.since >= half_life
            && (self.at(now, half_life) - self.share).abs() <= CLOSE + self.share * CLOSE_PART
    }
}

impl PastUse {
    /// Every role has a share of zero until it is given one, so the time since a value was stored counts as fading.
    ///
    /// A settled value is the exception. It is not stored again while it holds, so its age says how long the cluster
    /// was at rest, and not how long it had no master.
    pub(super) fn restore(
        stored: BTreeMap<RoleName, StoredPastUse>,
        half_life: Duration,
        now: Time,
    ) -> Self {
        let average = |StoredPastUse { value, at, is_settled }| Average {
            value,
            share: 0.0,
            since: if is_settled { now } else { at.min(now) },
        };
        let roles = stored.into_iter().map(|(role, stored)| (role, average(stored))).collect();
        Self { half_life, roles }
    }

    pub(super) fn to_store(&self, role: &RoleName, now: Time) -> Option<StoredPastUse> {
        self.roles.get(role).map(|average| StoredPastUse {
            value: average.at(now, self.half_life),
            at: now,
            is_settled: average.is_settled(),
        })
    }

    pub(super) fn half_life(&self) -> Duration {
        self.half_life
    }

    /// The averages keep their present values, and move at the new pace from now on.
    pub(super) fn set_half_life(&mut self, half_life: Duration, now: Time) {
        for average in self.roles.values_mut() {
            (average.value, average.since) = (average.at(now, self.half_life), now);
        }
        self.half_life = half_life;
    }

    pub(super) fn of(&self, role: &RoleName, now: Time) -> f64 {
        self.roles.get(role).map_or(0.0, |average| average.at(now, self.half_life))
    }

    pub(super) fn all(&self, now: Time) -> BTreeMap<RoleName, f64> {
        let value = |average: &Average| average.at(now, self.half_life);
        self.roles.iter().map(|(role, average)| (role.clone(), value(average))).collect()
    }

    /// The roles whose averages are still moving.
    pub(super) fn moving(&self) -> impl Iterator<Item = &RoleName> {
        self.roles.iter().filter(|(_, average)| !average.is_settled()).map(|(role, _)| role)
    }

    /// Notes a role's new share. Returns the roles that were forgotten to make room for it.
    pub(super) fn set_share(&mut self, role: &RoleName, share: f64, now: Time) -> Vec<RoleName> {
        let share = share.clamp(0.0, 1.0);
        if let Some(average) = self.roles.get_mut(role) {
            *average = Average { value: average.at(now, self.half_life), share, since: now };
            return Vec::new();
        }
        let forgotten = self.make_room(now);
        self.roles.insert(role.clone(), Average { value: 0.0, share, since: now });
        forgotten
    }

    /// Stops the averages that have arrived at their shares. Returns the roles that have faded to nothing, which
    /// are forgotten.
    pub(super) fn settle(&mut self, now: Time) -> Vec<RoleName> {
        for average in self.roles.values_mut() {
            if average.has_arrived(now, self.half_life) {
                average.value = average.share;
            }
        }
        let faded =
            self.roles.extract_if(.., |_, average| average.is_settled() && average.share == 0.0);
        faded.map(|(role, _)| role).collect()
    }

    /// If there is no room for another role, forgets the tenth that have used least. Finding those takes a look at
    /// every role, which is why it does not forget just one.
    fn make_room(&mut self, now: Time) -> Vec<RoleName> {
        if self.roles.len() < limits::PAST_USE_ROLES {
            return Vec::new();
        }
        let size = |average: &Average| average.at(now, self.half_life).max(average.share);
        let mut by_size: Vec<_> =
            self.roles.iter().map(|(role, each)| (size(each), role)).collect();
        by_size.sort_by(|a, b| a.0.total_cmp(&b.0));
        let least = by_size.into_iter().take(limits::PAST_USE_ROLES / 10);
        let forgotten: Vec<_> = least.map(|(_, role)| role.clone()).collect();
        for role in &forgotten {
            self.roles.remove(role);
        }
        forgotten
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn empty() -> PastUse {
        PastUse::restore(BTreeMap::new(), DAY, Time::default())
    }

    #[test]
    fn small_uses_add_up() {
        let (mut past_use, role, mut now) = (empty(), RoleName::default(), Time::default());
        for _ in 0..20_000 {
            past_use.set_share(&role, 0.01, now);
            past_use.set_share(&role, 0.0, now + Duration::from_secs(6));
            now = now + Duration::from_secs(60);
            assert_eq!(past_use.settle(now), []);
        }
        assert!((past_use.of(&role, now) - 0.001).abs() < 1e-6);
    }

    #[test]
    fn the_roles_that_have_used_least_make_room() {
        let (mut past_use, now) = (empty(), Time::default());
        let role = |number: usize| format!("r{number}").parse().unwrap();
        past_use.set_share(&role(0), 0.5, now);
        past_use.set_share(&role(0), 0.0, now + DAY);
        for number in 1..3 * limits::PAST_USE_ROLES {
            past_use.set_share(&role(number), 1e-5, now + DAY);
        }
        assert!(past_use.all(now + DAY).len() <= limits::PAST_USE_ROLES);
        assert_eq!(past_use.of(&role(0), now + DAY), 0.25);
    }
}
