//! The free pages of a drive, or of its buffers. An extent is the smallest hole that fits, and never spans
//! two segments.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) const PAGE: usize = 4096;
pub(crate) const SEGMENT_PAGES: u32 = 1 << 18;

pub(crate) fn pages(len: usize) -> u32 {
    len.div_ceil(PAGE) as u32
}

#[derive(Default)]
struct Holes {
    /// Start to length, and the same pairs the other way round.
    by_start: BTreeMap<u32, u32>,
    by_length: BTreeSet<(u32, u32)>,
}

impl Holes {
    fn add(&mut self, hole: Range<u32>) {
        if !hole.is_empty() {
            self.by_start.insert(hole.start, hole.end - hole.start);
            self.by_length.insert((hole.end - hole.start, hole.start));
        }
    }

    fn take(&mut self, start: u32) -> Option<Range<u32>> {
        let length = self.by_start.remove(&start)?;
        self.by_length.remove(&(length, start));
        Some(start..start + length)
    }

    fn around(&self, page: u32) -> Option<Range<u32>> {
        let (&start, &length) = self.by_start.range(..=page).next_back()?;
        Some(start..start + length).filter(|hole| hole.contains(&page))
    }
}

pub(crate) struct Space {
    holes: Mutex<Holes>,
    size: u32,
}

/// Its pages are not used again until it is dropped.
pub(crate) struct Extent {
    pub(crate) pages: Range<u32>,
    space: Arc<Space>,
}

impl Space {
    pub(crate) fn new(size: u32) -> Arc<Self> {
        let mut holes = Holes::default();
        for start in (0..size).step_by(SEGMENT_PAGES as usize) {
            holes.add(start..size.min(start.saturating_add(SEGMENT_PAGES)));
        }
        Arc::new(Self { holes: Mutex::new(holes), size })
    }

    pub(crate) fn allocate(self: &Arc<Self>, count: u32) -> Option<Extent> {
        let mut holes = self.holes.lock();
        let fitting = holes.by_length.range((count, 0)..).next().map(|&(_, start)| start);
        self.cut(&mut holes, fitting.or((count == 0).then_some(0))?, count)
    }

    /// These very pages, if they are free.
    pub(crate) fn claim(self: &Arc<Self>, start: u32, count: u32) -> Option<Extent> {
        self.cut(&mut self.holes.lock(), start, count)
    }

    fn cut(self: &Arc<Self>, holes: &mut Holes, start: u32, count: u32) -> Option<Extent> {
        let pages = start..start.checked_add(count)?;
        if count > 0 {
            let hole = holes.around(start).filter(|hole| hole.end >= pages.end)?;
            holes.take(hole.start);
            holes.add(hole.start..start);
            holes.add(pages.end..hole.end);
        }
        Some(Extent { pages, space: self.clone() })
    }

    /// The pages to clear for an extent that no hole fits: the largest hole and its neighbours.
    pub(crate) fn cheapest_place(&self, count: u32) -> Option<Range<u32>> {
        let &(_, hole) = self.holes.lock().by_length.last()?;
        let segment = hole - hole % SEGMENT_PAGES;
        let start = hole.min(self.size.min(segment.saturating_add(SEGMENT_PAGES)).checked_sub(count)?);
        (start >= segment).then_some(start..start + count)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if self.pages.is_empty() {
            return;
        }
        let (mut holes, Range { mut start, mut end }) = (self.space.holes.lock(), self.pages.clone());
        if !start.is_multiple_of(SEGMENT_PAGES)
            && let Some(before) = holes.around(start - 1)
        {
            holes.take(before.start);
            start = before.start;
        }
        if !end.is_multiple_of(SEGMENT_PAGES) {
            end = holes.take(end).map_or(end, |after| after.end);
        }
        holes.add(start..end);
    }
}

#[test]
fn extents_never_overlap_or_span_segments_and_all_space_comes_back() {
    let (size, mut rng) = (2 * SEGMENT_PAGES + 1000, fastrand::Rng::with_seed(1));
    let (space, mut live) = (Space::new(size), Vec::<Extent>::new());
    for _ in 0..5000 {
        match space.allocate(rng.u32(1..20_000)) {
            Some(new) => {
                let Range { start, end } = new.pages;
                assert!(end <= size && start / SEGMENT_PAGES == (end - 1) / SEGMENT_PAGES);
                assert!(live.iter().all(|old| old.pages.end <= start || end <= old.pages.start));
                assert!(space.claim(end - 1, 1).is_none());
                live.push(new);
            }
            None => drop(live.swap_remove(rng.usize(..live.len()))),
        }
    }
    live.clear();
    assert_eq!(space.holes.lock().by_start, Space::new(size).holes.lock().by_start);
}
