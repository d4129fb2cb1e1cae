//! Resources as fixed arrays, so that the hot paths compare and add without looking at names.

use std::ops::{Add, AddAssign, Index, IndexMut, Sub, SubAssign};

use offerd_resources::{Kind, MAX_KINDS, Resources, UNIT};

/// The indices of the built-in kinds that some rule treats specially.
pub(crate) const CPUS: usize = 0;
pub(crate) const MEM: usize = 1;
pub(crate) const GPUS: usize = 3;
const PORTS: usize = 4;

/// Idle cpus and memory are already booked to their owners. Lending them books them a second time, as
/// two extra kinds that come after all the real ones.
pub(crate) const LENT_CPUS: usize = MAX_KINDS;
pub(crate) const LENT_MEM: usize = MAX_KINDS + 1;
pub(crate) const PLACES: usize = MAX_KINDS + 2;
/// The index of each lent kind, with the index of the real kind that it comes from.
pub(crate) const LENT: [(usize, usize); 2] = [(LENT_CPUS, CPUS), (LENT_MEM, MEM)];

/// A floating-point figure for each kind, such as its fraction of the cluster's total.
pub(crate) type Vector = [f64; PLACES];

/// An amount of each kind, indexed by the kind's place in [`Kinds`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Amounts([u64; PLACES]);

impl Amounts {
    pub(crate) const ZERO: Self = Self([0; PLACES]);
    pub(crate) const MAX: Self = Self([u64::MAX; PLACES]);

    pub(crate) fn from_fn(amount: impl FnMut(usize) -> u64) -> Self {
        Self(std::array::from_fn(amount))
    }

    /// The lesser of each kind.
    pub(crate) fn least(&self, other: &Self) -> Self {
        self.zip(other, u64::min)
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(has, needs)| has >= needs)
    }

    pub(crate) fn saturating_sub(&self, other: &Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    pub(crate) fn saturating_add(&self, other: &Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    /// Saturates at 2^63. That is more than any cluster has, and a cluster's total can still be added to it.
    pub(crate) fn times(&self, count: u64) -> Self {
        Self(self.0.map(|amount| amount.saturating_mul(count).min(1 << 63)))
    }

    /// With every other kind at zero.
    pub(crate) fn only(&self, kinds: KindSet) -> Self {
        let mut part = Self::ZERO;
        for kind in kinds.iter() {
            part[kind] = self[kind];
        }
        part
    }

    /// Without what is lent.
    pub(crate) fn unlent(mut self) -> Self {
        for (lent, _) in LENT {
            self[lent] = 0;
        }
        self
    }

    /// Only what is lent, as ordinary cpus and memory.
    pub(crate) fn lent(&self) -> Self {
        let mut part = Self::ZERO;
        for (lent, kind) in LENT {
            part[kind] = self[lent];
        }
        part
    }

    /// The same, as if all its cpus and memory were also lent.
    pub(crate) fn all_lent(mut self) -> Self {
        for (lent, kind) in LENT {
            self[lent] = self[kind];
        }
        self
    }

    /// Each kind as a fraction of `total`, or zero where the total is zero.
    pub(crate) fn fractions_of(&self, total: &Self) -> Vector {
        std::array::from_fn(|kind| match total[kind] {
            0 => 0.0,
            total => self[kind] as f64 / total as f64,
        })
    }

    /// The kinds of which there is any.
    pub(crate) fn kinds(&self) -> KindSet {
        KindSet((0..PLACES).fold(0, |set, kind| set | u32::from(self.0[kind] > 0) << kind))
    }

    pub(crate) fn largest(&self) -> u64 {
        self.0.into_iter().max().unwrap_or(0)
    }

    fn zip(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|kind| combine(self.0[kind], other.0[kind])))
    }
}

impl Index<usize> for Amounts {
    type Output = u64;

    fn index(&self, kind: usize) -> &u64 {
        &self.0[kind]
    }
}

impl IndexMut<usize> for Amounts {
    fn index_mut(&mut self, kind: usize) -> &mut u64 {
        &mut self.0[kind]
    }
}

impl Add<&Self> for Amounts {
    type Output = Self;

    fn add(self, other: &Self) -> Self {
        self.zip(other, u64::add)
    }
}

impl Sub<&Self> for Amounts {
    type Output = Self;

    fn sub(self, other: &Self) -> Self {
        self.zip(other, u64::sub)
    }
}

impl AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(has, more)| *has += more);
    }
}

impl SubAssign<&Self> for Amounts {
    fn sub_assign(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(has, less)| *has -= less);
    }
}

/// A set of kinds. Iterating over it yields their indices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct KindSet(u32);

const _: () = assert!(PLACES < u32::BITS as usize);

impl KindSet {
    pub(crate) const ALL: Self = Self((1 << PLACES) - 1);
    pub(crate) const CPUS_AND_MEM: Self = Self(1 << CPUS | 1 << MEM);

    pub(crate) fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(crate) fn contains(self, kind: usize) -> bool {
        self.0 >> kind & 1 == 1
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn first(self) -> Option<usize> {
        self.iter().next()
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let kind = (rest != 0).then_some(rest.trailing_zeros() as usize);
            rest &= rest.wrapping_sub(1);
            kind
        })
    }
}

impl FromIterator<usize> for KindSet {
    fn from_iter<I: IntoIterator<Item = usize>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |set, kind| set | 1 << kind))
    }
}

/// The kinds that agents have reported. Only an agent adds one, so a framework's typing mistake
/// cannot use up the places.
#[derive(Debug, Clone)]
pub(crate) struct Kinds(Vec<Kind>);

impl Default for Kinds {
    fn default() -> Self {
        Self(vec![Kind::CPUS, Kind::MEM, Kind::DISK, Kind::GPUS, Kind::PORTS])
    }
}

impl Kinds {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The smallest amount of a kind that is worth offering: gpus and ports come whole.
    pub(crate) fn grain(&self, kind: usize) -> u64 {
        if [GPUS, PORTS].contains(&kind) { UNIT } else { 1 }
    }

    pub(crate) fn round_to_grains(&self, amounts: &mut Amounts) {
        for kind in [GPUS, PORTS] {
            amounts[kind] -= amounts[kind] % UNIT;
        }
    }

    /// Whether a kind is built in, or some agent has reported it.
    pub(crate) fn contains(&self, kind: &Kind) -> bool {
        self.0.contains(kind)
    }

    pub(crate) fn matching(&self, test: impl Fn(&Kind) -> bool) -> KindSet {
        (0..self.0.len()).filter(|&kind| test(&self.0[kind])).collect()
    }

    /// These kinds and those of `resources`, or the first kind for which there is no place.
    pub(crate) fn including(&self, resources: &Resources) -> Result<Self, Kind> {
        let mut kinds = self.0.clone();
        for (kind, amount) in resources.iter() {
            if amount > 0 && !kinds.contains(kind) {
                if kinds.len() == MAX_KINDS {
                    return Err(kind.clone());
                }
                kinds.push(kind.clone());
            }
        }
        Ok(Self(kinds))
    }

    /// `None` if `resources` has any of a kind that no agent has reported.
    pub(crate) fn amounts(&self, resources: &Resources) -> Option<Amounts> {
        let mut amounts = Amounts::ZERO;
        for (kind, amount) in resources.iter().filter(|(_, amount)| *amount > 0) {
            amounts[self.0.iter().position(|known| known == kind)?] = amount;
        }
        Some(amounts)
    }

    /// What `resources` has of the kinds that are known, and which of those it names.
    pub(crate) fn known_amounts(&self, resources: &Resources) -> (Amounts, KindSet) {
        let (mut amounts, named) = (Amounts::ZERO, self.matching(|kind| resources.names(kind)));
        for kind in named.iter() {
            amounts[kind] = resources.get(&self.0[kind]);
        }
        (amounts, named)
    }

    pub(crate) fn name(&self, kind: usize) -> Kind {
        let lent = LENT.into_iter().find(|&(lent, _)| lent == kind);
        self.0[lent.map_or(kind, |(_, kind)| kind)].clone()
    }

    /// The amounts by name. Lent cpus and memory are added to the ordinary ones.
    pub(crate) fn resources(&self, amounts: &Amounts) -> Resources {
        let mut amounts = *amounts;
        for (lent, kind) in LENT {
            amounts[kind] += amounts[lent];
        }
        let kinds = self.0.iter().zip(amounts.0).filter(|&(_, amount)| amount > 0);
        kinds.map(|(kind, amount)| (kind.clone(), amount)).collect()
    }
}
