//! Some of a longer list of samples, numbered anew from 0.

use std::ops::Range;

use awning_core::{Error, Result};

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Selection {
    /// Ascending, and none is empty.
    ranges: Vec<Range<u32>>,
    /// How many are selected before each.
    before: Vec<u32>,
}

impl Selection {
    /// Of a list of `len` samples.
    pub(crate) fn new(ranges: &[(u32, u32)], len: usize) -> Result<Self> {
        let mut selection = Self::default();
        for &(start, end) in ranges {
            let least = selection.ranges.last().map_or(0, |last| last.end);
            if start < least || end <= start || end as usize > len {
                return Err(Error::invalid(format!(
                    "subset has [{start}, {end}], but its ranges must ascend, not be empty, and end by {len}"
                )));
            }
            selection.push(start..end);
        }
        if ranges.is_empty() {
            Err(Error::invalid("the job has no samples; its subset is empty"))
        } else {
            Ok(selection)
        }
    }

    fn push(&mut self, range: Range<u32>) {
        self.before.push(self.len());
        self.ranges.push(range);
    }

    pub(crate) fn len(&self) -> u32 {
        self.ranges.last().zip(self.before.last()).map_or(0, |(last, before)| before + last.len() as u32)
    }

    pub(crate) fn pairs(&self) -> Vec<(u32, u32)> {
        self.ranges.iter().map(|range| (range.start, range.end)).collect()
    }

    /// Its place in the longer list.
    pub(crate) fn place(&self, id: u32) -> u32 {
        let at = self.before.partition_point(|&before| before <= id) - 1;
        self.ranges[at].start + (id - self.before[at])
    }

    /// How many are selected below a place.
    pub(crate) fn count_below(&self, place: u32) -> u32 {
        let at = self.ranges.partition_point(|range| range.end <= place);
        self.ranges.get(at).map_or(self.len(), |range| self.before[at] + place.saturating_sub(range.start))
    }

    pub(crate) fn id(&self, place: u32) -> Option<u32> {
        let id = self.count_below(place);
        (id < self.len() && self.place(id) == place).then_some(id)
    }

    /// Some of these, as a selection from the longer list.
    pub(crate) fn narrowed(&self, inner: &Self) -> Self {
        let mut narrowed = Self::default();
        for mut ids in inner.ranges.iter().cloned() {
            while !ids.is_empty() {
                let start = self.place(ids.start);
                let own = &self.ranges[self.ranges.partition_point(|range| range.end <= start)];
                let count = (own.end - start).min(ids.len() as u32);
                narrowed.push(start..start + count);
                ids.start += count;
            }
        }
        narrowed
    }
}

#[test]
fn a_selection_of_a_selection_names_the_same_places() {
    let outer = Selection::new(&[(2, 5), (7, 8), (10, 14)], 14).unwrap();
    let inner = outer.narrowed(&Selection::new(&[(1, 5), (7, 8)], 8).unwrap());
    assert_eq!((0..inner.len()).map(|id| inner.place(id)).collect::<Vec<_>>(), [3, 4, 7, 10, 13]);
    assert_eq!([2, 4, 10, 11, 14].map(|place| inner.id(place)), [None, Some(1), Some(3), None, None]);
}
