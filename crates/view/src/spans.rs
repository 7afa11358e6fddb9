//! Sets of bytes in a text.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Rising ranges of offsets, of which none is empty and no two touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u32, u32)>")]
pub struct Spans(Vec<(u32, u32)>);

impl From<Vec<(u32, u32)>> for Spans {
    fn from(pairs: Vec<(u32, u32)>) -> Self {
        pairs.into_iter().map(|(start, end)| start..end).collect()
    }
}

impl FromIterator<Range<u32>> for Spans {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(ranges: I) -> Self {
        let ranges = ranges.into_iter().filter(|range| !range.is_empty());
        let mut pairs: Vec<_> = ranges.map(|range| (range.start, range.end)).collect();
        pairs.sort();
        pairs.dedup_by(|next, last| {
            let joins = next.0 <= last.1;
            if joins {
                last.1 = last.1.max(next.1);
            }
            joins
        });
        Spans(pairs)
    }
}

impl Spans {
    /// The ranges.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Range<u32>> + '_ {
        self.0.iter().map(|&(start, end)| start..end)
    }

    /// How many bytes of a range are in the set.
    pub fn bytes_in(&self, range: Range<u32>) -> u32 {
        let first = self.0.partition_point(|&(_, end)| end <= range.start);
        let overlapping = self.0[first..].iter().take_while(|&&(start, _)| start < range.end);
        overlapping.map(|&(start, end)| end.min(range.end) - start.max(range.start)).sum()
    }

    pub(crate) fn add(&mut self, more: impl IntoIterator<Item = Range<u32>>) {
        *self = self.iter().chain(more).collect();
    }

    pub(crate) fn end(&self) -> u32 {
        self.0.last().map_or(0, |&(_, end)| end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_count_as_a_set_of_bytes_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut range = || {
                let start = random.u32(..60);
                start..start + random.u32(..9)
            };
            let ranges: Vec<_> = (0..8).map(|_| range()).collect();
            let mut spans: Spans = ranges[..4].iter().cloned().collect();
            spans.add(ranges[4..].iter().cloned());
            assert!(spans.0.windows(2).all(|pair| pair[0].1 < pair[1].0), "{spans:?}");
            let asked = range();
            let inside = asked.clone().filter(|byte| ranges.iter().any(|it| it.contains(byte)));
            assert_eq!(spans.bytes_in(asked) as usize, inside.count());
        }
    }
}
