//! Shares out a bound that all roles draw on, such as the room for files.
//!
//! A fixed quota would have to be small for many teams to fit, and a team that is alone could then use little of
//! the room. So the quota moves: a role may hold up to half of what the others leave. Alone, it gets half of the
//! bound. Next to one that holds half it gets a quarter, and something is always left for a newcomer.
//!
//! A role's use includes that of the roles beneath it, so making up new roles gains a team nothing.

use std::collections::BTreeMap;

use offerd_model::RoleName;
use tonic::Status;

pub(crate) fn top_level(role: &RoleName) -> RoleName {
    std::iter::successors(Some(role.clone()), RoleName::parent).last().unwrap_or_default()
}

/// How much each role holds of one thing.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    total: usize,
    /// Each includes the roles beneath it. None is zero.
    by_role: BTreeMap<RoleName, usize>,
}

impl Tally {
    /// Counts one for each.
    pub(crate) fn of_each<'a>(roles: impl Iterator<Item = &'a RoleName>) -> Self {
        let mut tally = Self::default();
        for role in roles {
            tally.add(Some(role), 1);
        }
        tally
    }

    /// Fails unless `role` has room for one more of `things`.
    pub(crate) fn check_one_more(
        &self,
        role: &RoleName,
        bound: usize,
        things: &str,
    ) -> Result<(), Status> {
        if self.has_room(role, 1, bound) {
            return Ok(());
        }
        let (own, quota) = (self.of(role), self.quota(role, bound));
        Err(Status::failed_precondition(format!(
            "role {role} has {own} {things}, and a quota of {quota}: remove some"
        )))
    }

    /// What has no role counts only toward the total.
    pub(crate) fn add(&mut self, role: Option<&RoleName>, amount: usize) {
        self.total += amount;
        for role in role.into_iter().flat_map(RoleName::lineage).filter(|_| amount > 0) {
            *self.by_role.entry(role).or_default() += amount;
        }
    }

    pub(crate) fn remove(&mut self, role: Option<&RoleName>, amount: usize) {
        self.total -= amount;
        for role in role.into_iter().flat_map(RoleName::lineage) {
            match self.of(&role) - amount {
                0 => self.by_role.remove(&role),
                left => self.by_role.insert(role, left),
            };
        }
    }

    pub(crate) fn total(&self) -> usize {
        self.total
    }

    pub(crate) fn roles(&self) -> impl Iterator<Item = (&RoleName, usize)> {
        self.by_role.iter().map(|(role, &amount)| (role, amount))
    }

    pub(crate) fn of(&self, role: &RoleName) -> usize {
        self.by_role.get(role).copied().unwrap_or(0)
    }

    /// The most that `role` may now hold, if all together may hold `bound`.
    pub(crate) fn quota(&self, role: &RoleName, bound: usize) -> usize {
        bound.saturating_sub(self.total - self.of(role)) / 2
    }

    pub(crate) fn has_room(&self, role: &RoleName, more: usize, bound: usize) -> bool {
        self.of(role) + more <= self.quota(role, bound)
    }

    /// The role that should give something up first: the lowest that holds over half of all, or else the one that
    /// holds the most.
    pub(crate) fn heaviest(&self) -> Option<&RoleName> {
        let roles = || self.by_role.iter();
        // Those over half are all on one line of descent, and a role sorts after its parent.
        let over_half = roles().rfind(|&(_, &amount)| amount > self.total / 2);
        over_half.or_else(|| roles().rev().max_by_key(|&(_, amount)| amount)).map(|(role, _)| role)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role(name: &str) -> RoleName {
        name.parse().unwrap()
    }

    #[test]
    fn each_role_gets_half_of_what_the_others_leave_however_many_children_it_has() {
        let mut tally = Tally::default();
        let mut fill = |team: &str| {
            while tally.has_room(&role(team), 1, 64) {
                tally.add(Some(&role(&format!("{team}/{}", tally.total()))), 1);
            }
            tally.of(&role(team))
        };
        assert_eq!(["eng/a", "eng/b", "ops", "eng/a"].map(&mut fill), [32, 16, 8, 32]);
        assert_eq!(tally.heaviest(), Some(&role("eng/a")));
        for number in 0..32 {
            tally.remove(Some(&role(&format!("eng/a/{number}"))), 1);
        }
        assert_eq!((tally.heaviest(), tally.quota(&role("ops"), 64)), (Some(&role("eng/b")), 24));
    }
}
