//! A set of places in a log, at about a bit each where they lie close together.

use std::ops::Range;

use weft_room::LogPos;

/// Up to 64 neighbours: the place that the lowest bit stands for, and the bits, of which some are set.
type Run = (LogPos, u64);

/// Oldest first.
#[derive(Clone, Default)]
pub(super) struct Places(Vec<Run>);

fn split(pos: LogPos) -> Run {
    (LogPos { offset: pos.offset & !63, ..pos }, 1 << (pos.offset & 63))
}

fn members((first, bits): Run) -> impl DoubleEndedIterator<Item = LogPos> {
    let span = bits.trailing_zeros()..u64::BITS - bits.leading_zeros();
    span.filter(move |bit| bits >> bit & 1 == 1)
        .map(move |bit| LogPos { offset: first.offset + i64::from(bit), ..first })
}

impl Places {
    pub fn union<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        let mut runs = Vec::from_iter(sets.flat_map(|set| &set.0).copied());
        runs.sort_unstable();
        Self(
            runs.chunk_by(|a, b| a.0 == b.0)
                .map(|same| (same[0].0, same.iter().fold(0, |all, run| all | run.1)))
                .collect(),
        )
    }

    fn find(&self, first: LogPos) -> Result<usize, usize> {
        self.0.binary_search_by_key(&first, |(first, _)| *first)
    }

    pub fn insert(&mut self, pos: LogPos) {
        let (first, bit) = split(pos);
        match self.find(first) {
            Ok(index) => self.0[index].1 |= bit,
            Err(index) => self.0.insert(index, (first, bit)),
        }
    }

    pub fn contains(&self, pos: LogPos) -> bool {
        let (first, bit) = split(pos);
        self.find(first).is_ok_and(|index| self.0[index].1 & bit != 0)
    }

    pub fn remove(&mut self, range: Range<LogPos>) {
        let below = |first: LogPos, bound: LogPos| match split(bound) {
            (run, bit) if run == first => bit - 1,
            (run, _) => u64::MAX * u64::from(first < run),
        };
        self.0.retain_mut(|(first, bits)| {
            *bits &= !(below(*first, range.end) & !below(*first, range.start));
            *bits != 0
        });
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(_, bits)| bits.count_ones() as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = LogPos> {
        self.0.iter().copied().flat_map(members)
    }

    /// The places from `start` on.
    pub fn from(&self, start: LogPos) -> impl Iterator<Item = LogPos> {
        let index = self.find(split(start).0).unwrap_or_else(|index| index);
        self.0[index..].iter().copied().flat_map(members).skip_while(move |pos| *pos < start)
    }

    /// The oldest of the newest `count`, or if there are no more than that, the start of the log.
    pub fn start_of_newest(&self, mut count: usize) -> LogPos {
        for run in self.0.iter().rev() {
            if count <= run.1.count_ones() as usize {
                return members(*run).nth_back(count.saturating_sub(1)).unwrap_or(LogPos::START);
            }
            count -= run.1.count_ones() as usize;
        }
        LogPos::START
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn it_holds_what_a_plain_set_does() {
        let (mut places, mut plain) = (Places::default(), BTreeSet::new());
        for step in 0..5000_u32 {
            let dice = Sha256::digest(step.to_be_bytes());
            let [one, other] = [1, 3].map(|at| LogPos { segment: (dice[at] % 2).into(), offset: dice[at + 1].into() });
            if dice[0] < 8 {
                let start = if dice[0] < 2 { LogPos::START } else { one };
                places.remove(start..other);
                plain.retain(|pos| !(start..other).contains(pos));
            } else {
                places.insert(one);
                plain.insert(one);
            }
            let count = 1 + usize::from(dice[5] % 64);
            assert!(Places::union([&places, &places].into_iter()).iter().eq(plain.iter().copied()));
            assert!(places.from(other).eq(plain.range(other..).copied()));
            assert_eq!((places.len(), places.contains(other)), (plain.len(), plain.contains(&other)));
            assert_eq!(places.start_of_newest(count), *plain.iter().nth_back(count - 1).unwrap_or(&LogPos::START));
        }
    }
}
