//! Shares and ranks.
//!
//! A share is the largest held/total over the kinds that count, and a rank is a share divided by a
//! weight. Revocation turns on whether one rank is strictly below another, so ranks that are equal
//! as fractions must compare equal: 16/20 at weight 4 and 4/20 at weight 1 do not in floating
//! point, nor when the share is rounded first. A rank is therefore the exact fraction, rounded
//! down once, to 64 binary places.

use offerd_model::Weight;
use offerd_resources::UNIT;

use super::{Account, Amounts, KindSet, LENT_CPUS, Vector};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u128);

/// Added to a borrower's rank. No ordinary rank comes near it.
const BORROWING: u128 = 1 << 120;

impl Rank {
    /// The rank of a role that holds nothing.
    pub(crate) fn lowest(borrows: bool) -> Self {
        Self(if borrows { BORROWING } else { 0 })
    }

    pub(crate) fn is_borrowing(self) -> bool {
        self.0 >= BORROWING
    }

    pub(crate) fn times(self, factor: u128) -> u128 {
        self.0.saturating_mul(factor)
    }

    /// For people to read. No decision uses it.
    pub(crate) fn ratio_to(self, other: Self) -> f64 {
        self.0 as f64 / other.0 as f64
    }
}

/// An effective weight: that of a top-level role, divided by a stretch of 1 or more. The stretch is
/// kept apart so that the ranks of a flat tree stay exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Weighting {
    weight: Weight,
    /// In units of `1 / UNSTRETCHED`.
    stretch: u64,
    borrows: bool,
}

const UNSTRETCHED: u64 = 1 << 20;
/// The least part of its top-level ancestor's weight that a role can have.
const LEAST_PART: f64 = 1e-9;

impl Weighting {
    pub(crate) fn part_of(weight: Weight, part: f64) -> Self {
        let stretch = (UNSTRETCHED as f64 / part.clamp(LEAST_PART, 1.0)).round() as u64;
        Self { weight, stretch, borrows: false }
    }

    fn rank(self, (held, total): (u128, u128)) -> Rank {
        let exact = (held << 64) / (total * u128::from(self.weight.thousandths()));
        let stretched = exact.saturating_mul(self.stretch.into()) / u128::from(UNSTRETCHED);
        Rank(stretched + if self.borrows { BORROWING } else { 0 })
    }

    /// The same weight for a role's borrower, which ranks above every ordinary role.
    pub(crate) fn borrowing(self) -> Self {
        Self { borrows: true, ..self }
    }

    pub(crate) fn borrows(self) -> bool {
        self.borrows
    }

    /// For people, and for sizing offers. Ranks are never computed from it.
    pub(crate) fn as_float(self) -> f64 {
        self.weight.thousandths() as f64 / UNIT as f64 * UNSTRETCHED as f64 / self.stretch as f64
    }
}

impl From<Weight> for Weighting {
    fn from(weight: Weight) -> Self {
        Self { weight, stretch: UNSTRETCHED, borrows: false }
    }
}

impl Default for Weighting {
    fn default() -> Self {
        Weight::default().into()
    }
}

/// The largest `part / whole` over `kinds`, as its two terms.
pub(crate) fn largest_fraction(kinds: KindSet, part: &Amounts, whole: &Amounts) -> (u128, u128) {
    largest(kinds.iter().map(|kind| (part[kind], whole[kind])))
}

fn largest(fractions: impl Iterator<Item = (u64, u64)>) -> (u128, u128) {
    let wide = |a: u64, b: u64| u128::from(a) * u128::from(b);
    let (part, whole) = fractions.fold((0, 1), |best, next| {
        if wide(next.0, best.1) > wide(best.0, next.1) { next } else { best }
    });
    (part.into(), whole.into())
}

/// What shares are measured against.
#[derive(Debug, Clone, Default)]
pub(crate) struct Scale {
    pub(crate) total: Amounts,
    /// The kinds in `fair-resources` of which the cluster has any.
    pub(crate) counted: KindSet,
    /// For placement: the worth of one smallest unit of each kind, which is its fraction of the total.
    pub(crate) worth: Vector,
}

impl Scale {
    pub(crate) fn rank(&self, held: &Amounts, weight: Weighting) -> Rank {
        self.rank_in(KindSet::ALL, held, weight)
    }

    /// The rank that counts only `kinds`.
    pub(crate) fn rank_in(&self, kinds: KindSet, held: &Amounts, weight: Weighting) -> Rank {
        weight.rank(self.dominant(kinds, held))
    }

    /// [`Scale::rank_in`] for all that a role or a framework holds. It is quicker, as it reads only the kinds
    /// that count.
    pub(crate) fn rank_by(
        &self,
        kinds: KindSet,
        account: &Account,
        borrows: bool,
        weight: Weighting,
    ) -> Rank {
        if borrows {
            return self.rank_in(kinds, &account.held(), weight);
        }
        weight.rank(largest(
            self.counted.and(kinds).iter().map(|kind| (account.held_of(kind), self.total[kind])),
        ))
    }

    /// The rank at weight 1, which orders the frameworks within a role.
    pub(crate) fn share(&self, held: &Amounts) -> Rank {
        self.rank(held, Weighting::default())
    }

    /// For people, and for sizing offers. Ranks are never computed from it.
    pub(crate) fn share_as_float(&self, held: &Amounts) -> f64 {
        let (held, total) = self.dominant(KindSet::ALL, held);
        held as f64 / total as f64
    }

    /// Each kind as a fraction of the cluster's total.
    pub(crate) fn fractions(&self, amounts: &Amounts) -> Vector {
        amounts.fractions_of(&self.total)
    }

    /// The most of one kind that a holder can have without passing `rank`.
    pub(crate) fn allowance(
        &self,
        kind: usize,
        rank: Rank,
        Weighting { weight, stretch, .. }: Weighting,
    ) -> u64 {
        // The rank was rounded down, so the holdings that reach it exactly lie just under rank + 1.
        let scaled = (rank.times(UNSTRETCHED.into()) / u128::from(stretch) + 1)
            .saturating_mul(weight.thousandths().into())
            .saturating_mul(self.total[kind].into());
        (scaled.saturating_sub(1) >> 64) as u64
    }

    /// The dominant share, as a fraction. For a borrower only what is lent counts. That is measured against
    /// the cluster's totals and not against what agents lend, which changes all the time and would
    /// reorder everyone.
    fn dominant(&self, kinds: KindSet, held: &Amounts) -> (u128, u128) {
        if held[LENT_CPUS] == 0 {
            return largest_fraction(self.counted.and(kinds), held, &self.total);
        }
        largest_fraction(self.total.kinds(), &held.only(kinds).lent(), &self.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amounts(cpus: u64, mem: u64) -> Amounts {
        let mut amounts = Amounts::ZERO;
        (amounts[0], amounts[1]) = (cpus, mem);
        amounts
    }

    fn weight(text: &str) -> Weighting {
        text.parse::<Weight>().unwrap().into()
    }

    #[test]
    fn equal_fractions_are_equal_ranks_whatever_the_kind_and_weight() {
        let total = amounts(21_000, 7 << 40);
        let scale = Scale { total, counted: total.kinds(), ..Scale::default() };
        let third = scale.rank(&amounts(7000, 0), weight("1"));
        assert_eq!(scale.rank(&amounts(21_000, 1), weight("3")), third);
        assert_eq!(scale.rank(&amounts(1, 7 << 39), weight("1.5")), third);
        assert!(scale.rank(&amounts(1, (7 << 39) - 1), weight("1.5")) < third);
    }

    #[test]
    fn the_allowance_reaches_a_rank_and_does_not_pass_it() {
        let total = amounts(21_000, 0);
        let scale = Scale { total, counted: total.kinds(), ..Scale::default() };
        let rank = scale.rank(&amounts(1000, 0), weight("1"));
        assert_eq!(scale.allowance(0, rank, weight("4")), 4000);
        assert_eq!(scale.allowance(0, rank, weight("0.001")), 1);
    }
}
