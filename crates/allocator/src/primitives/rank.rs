//! Shares and ranks.
//!
//! A share is the largest held/total over the kinds that count. A role's rank is its share divided by its fair
//! share, so it is 1 when the role has just what it should.

use super::{Amounts, KindSet, LENT, LENT_CPUS, Vector};

/// A rank, or a framework's share, in a form that can be sorted. It holds the bits of a float that is not
/// negative, and those sort as the floats do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank(u64);

/// Set in a borrower's rank, which so lies above every ordinary rank.
const BORROWING: u64 = 1 << 63;
/// The low bits that a rank is rounded to. Fair shares are good to about nine digits, and ranks that differ only
/// beyond those must be a tie.
const GRAIN: u64 = 1 << 26;
/// Stands for a fair share of zero, so that roles which are owed nothing still rank by what they hold.
const NEXT_TO_NOTHING: f64 = 1e-18;

impl Rank {
    pub(crate) fn of(share: f64, fair_share: f64, borrows: bool) -> Self {
        let bits = (share / fair_share.max(NEXT_TO_NOTHING)).to_bits();
        Self(Self::lowest(borrows).0 | (bits + GRAIN / 2) & !(GRAIN - 1))
    }

    /// Shares are not rounded: a division gives the same float for equal fractions.
    pub(crate) fn of_share(share: f64) -> Self {
        Self(share.to_bits())
    }

    /// The rank of a role that holds nothing.
    pub(crate) fn lowest(borrows: bool) -> Self {
        Self(if borrows { BORROWING } else { 0 })
    }

    /// Above every ordinary role, or above every borrower too.
    pub(crate) fn highest(borrows: bool) -> Self {
        Self(Self::lowest(borrows).0 | !BORROWING)
    }

    pub(crate) fn is_borrowing(self) -> bool {
        self.0 >= BORROWING
    }
}

/// The largest `part / whole` over `kinds`, as its two terms.
pub(crate) fn largest_fraction(kinds: KindSet, part: &Amounts, whole: &Amounts) -> (u128, u128) {
    let fractions = kinds.iter().map(|kind| (u128::from(part[kind]), u128::from(whole[kind])));
    fractions.fold((0, 1), |best, next| if next.0 * best.1 > best.0 * next.1 { next } else { best })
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
    /// The kinds that make a share. For a borrower that is only the cpus that are lent to it.
    pub(crate) fn measured(&self, borrows: bool) -> KindSet {
        if borrows { [LENT_CPUS].into_iter().collect() } else { self.counted }
    }

    /// An amount of one kind as a fraction of the cluster. What is lent is measured against the cluster's
    /// total too, and not against what agents lend, which changes all the time.
    pub(crate) fn fraction(&self, kind: usize, amount: f64) -> f64 {
        let real = LENT.into_iter().find(|&(lent, _)| lent == kind).map_or(kind, |(_, real)| real);
        amount / self.total[real].max(1) as f64
    }

    /// The largest fraction of the cluster among `kinds`.
    #[inline]
    pub(crate) fn share_in(&self, kinds: KindSet, amount: impl Fn(usize) -> f64) -> f64 {
        kinds.iter().map(|kind| self.fraction(kind, amount(kind))).fold(0.0, f64::max)
    }

    pub(crate) fn share(&self, held: &Amounts) -> f64 {
        self.share_in(self.measured(held[LENT_CPUS] > 0), |kind| held[kind] as f64)
    }

    /// Each kind as a fraction of the cluster's total.
    pub(crate) fn fractions(&self, amounts: &Amounts) -> Vector {
        amounts.fractions_of(&self.total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_differ_only_by_rounding_are_a_tie() {
        let rank = |share, fair_share| Rank::of(share, fair_share, false);
        assert_eq!(rank(0.1 + 0.2, 0.9), rank(1.0 / 21.0, 1.0 / 7.0));
        assert!(rank(0.999_999, 1.0) < rank(1.0, 1.0));
        assert!(rank(0.1, 0.0) < rank(0.2, 0.0));
        assert!(rank(1.0, 0.0) < Rank::highest(false) && Rank::highest(false) < Rank::lowest(true));
    }
}
