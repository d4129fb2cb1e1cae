//! Sets of agents as bits, so that "fits here, and has not declined it" is a few word operations.

use super::AgentKey;

const BITS: usize = u64::BITS as usize;

/// One bit per agent, and above those one bit per word that is not zero. Finding a member of a
/// nearly empty set of 50,000 agents reads 13 words.
#[derive(Debug, Clone, Default)]
pub(crate) struct AgentSet {
    words: Vec<u64>,
    occupied: Vec<u64>,
    len: usize,
}

impl AgentSet {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn contains(&self, agent: AgentKey) -> bool {
        self.word(agent.index() / BITS) >> (agent.index() % BITS) & 1 == 1
    }

    /// Adds or removes the agent, and says whether that changed anything.
    pub(crate) fn set(&mut self, agent: AgentKey, member: bool) -> bool {
        if self.contains(agent) == member {
            return false;
        }
        let word = agent.index() / BITS;
        if word >= self.words.len() {
            self.words.resize(word + 1, 0);
            self.occupied.resize(word / BITS + 1, 0);
        }
        self.words[word] ^= 1 << (agent.index() % BITS);
        let summary = &mut self.occupied[word / BITS];
        *summary =
            *summary & !(1 << (word % BITS)) | u64::from(self.words[word] != 0) << (word % BITS);
        self.len = if member { self.len + 1 } else { self.len - 1 };
        true
    }

    pub(crate) fn intersection(&self, other: &Self) -> Self {
        let words: Vec<_> =
            self.words.iter().zip(&other.words).map(|(own, other)| own & other).collect();
        let summary = |words: &[u64]| {
            words.iter().rev().fold(0, |bits, &word| bits << 1 | u64::from(word != 0))
        };
        let len = words.iter().map(|word| word.count_ones() as usize).sum();
        Self { occupied: words.chunks(BITS).map(summary).collect(), words, len }
    }

    /// Each member that is in none of `except`, once: from `start` on, then from the beginning.
    pub(crate) fn cycle<'a>(
        &'a self,
        start: usize,
        except: &'a [&'a Self],
    ) -> impl Iterator<Item = AgentKey> + 'a {
        let onward = move |from| {
            let mut next = from;
            std::iter::from_fn(move || self.next(next, except).inspect(|found| next = found + 1))
        };
        onward(start)
            .chain(onward(0).take_while(move |&index| index < start))
            .map(AgentKey::from_index)
    }

    /// Adds the first of [`AgentSet::cycle`] to `list`, until that has `most`. It goes a word at a time.
    pub(crate) fn fill(
        &self,
        list: &mut Vec<AgentKey>,
        most: usize,
        start: usize,
        except: &[&Self],
    ) {
        for (mut from, end) in [(start, usize::MAX), (0, start)] {
            while list.len() < most
                && let Some((word, mut bits)) = self.next_word(from, except).filter(|_| from < end)
            {
                while bits != 0 && list.len() < most {
                    let index = word * BITS + bits.trailing_zeros() as usize;
                    if index < end {
                        list.push(AgentKey::from_index(index));
                    }
                    bits &= bits - 1;
                }
                from = (word + 1) * BITS;
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = AgentKey> {
        self.cycle(0, &[])
    }

    fn next(&self, from: usize, except: &[&Self]) -> Option<usize> {
        self.next_word(from, except)
            .map(|(word, bits)| word * BITS + bits.trailing_zeros() as usize)
    }

    fn next_word(&self, from: usize, except: &[&Self]) -> Option<(usize, u64)> {
        let mut word = from / BITS;
        let mut mask = u64::MAX << (from % BITS);
        loop {
            let bits =
                except.iter().fold(self.word(word) & mask, |bits, set| bits & !set.word(word));
            if bits != 0 {
                return Some((word, bits));
            }
            word = self.next_occupied(word + 1)?;
            mask = u64::MAX;
        }
    }

    fn next_occupied(&self, from: usize) -> Option<usize> {
        let mut mask = u64::MAX << (from % BITS);
        (from / BITS..self.occupied.len()).find_map(|group| {
            let bits = self.occupied[group] & std::mem::replace(&mut mask, u64::MAX);
            (bits != 0).then(|| group * BITS + bits.trailing_zeros() as usize)
        })
    }

    fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_an_ordered_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut sets = [AgentSet::default(), AgentSet::default()];
        let mut models = [BTreeSet::new(), BTreeSet::new()];
        for _ in 0..3000 {
            // Clumps with wide gaps, so that both levels have empty words.
            let index = random.usize(..4) * 4090 + random.usize(..70);
            let (which, member) = (random.usize(..2), random.bool());
            let changed =
                if member { models[which].insert(index) } else { models[which].remove(&index) };
            assert_eq!(sets[which].set(AgentKey::from_index(index), member), changed);
            assert_eq!(sets[which].len(), models[which].len());

            let start = random.usize(..17_000);
            let mut expected: Vec<_> = models[0].difference(&models[1]).copied().collect();
            expected.sort_by_key(|&index| index < start);
            let found: Vec<_> = sets[0].cycle(start, &[&sets[1]]).map(AgentKey::index).collect();
            assert_eq!(found, expected);
            let (mut filled, most) = (Vec::new(), random.usize(..200));
            sets[0].fill(&mut filled, most, start, &[&sets[1]]);
            expected.truncate(most);
            assert_eq!(Vec::from_iter(filled.into_iter().map(AgentKey::index)), expected);
        }
    }
}
