//! What has been handed out of a paced plan, which is made while trainers read it.
//!
//! Such a plan is an order and a list of stretches, which only grows. A stretch takes its fresh draws from the
//! order, in turn, and mixes in repeats of earlier places in it. Checkpoints hold only the order and the
//! stretches, so the arithmetic here is a format.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use awning_core::policy::Repeat;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::runs::{mix, permute};

/// A stretch is at least one of this many parts of its epoch. That keeps the list short enough to travel with each request.
pub(crate) const SHORTEST: u32 = 2048;
const MAX_REPEATS: usize = 15;
/// Draws are shuffled this many at a time. Otherwise one rank could get all the fresh ones.
const SHUFFLED: u32 = 128;
/// Trainers may still be reading this many of the latest stretches.
const IN_USE: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub(crate) fresh: u32,
    pub(crate) repeats: Vec<Repeat>,
}

struct Placed {
    /// Its positions in the epoch, and the places of its fresh draws in the order.
    positions: Range<u32>,
    places: Range<u32>,
    repeats: Vec<Repeat>,
}

impl Placed {
    /// The place in the order that a position draws.
    fn place(&self, position: u32) -> u32 {
        let mut at = position - self.positions.start;
        if self.repeats.is_empty() {
            return self.places.start + at;
        }
        let mut slots = self.positions.len() as u32;
        let first = at / SHUFFLED * SHUFFLED;
        at = first
            + permute(
                at - first,
                SHUFFLED.min(slots - first),
                mix(self.positions.start.into(), first.into()),
            );
        // Each takes its slots evenly from those that the ones before it have left.
        for repeat in &self.repeats {
            let taken = |at: u32| (u64::from(at) * u64::from(repeat.draws) / u64::from(slots)) as u32;
            if taken(at + 1) > taken(at) {
                let passed = u64::from(taken(at)) * u64::from(repeat.count) / u64::from(repeat.draws);
                return repeat.first + passed as u32;
            }
            at -= taken(at);
            slots -= repeat.draws;
        }
        self.places.start + at
    }

    /// How far its hindmost repeat is behind its fresh draws, and a margin for loaders that read out of order.
    fn hold(&self) -> u32 {
        let lag = |it: &Repeat| (self.places.start - it.first).max(self.places.end - it.first - it.count);
        let lag = self.repeats.iter().map(lag).max().unwrap_or(0);
        let margin = (lag / 4).max((self.places.len() as u32).min(lag.saturating_mul(4)));
        lag.saturating_add(margin).saturating_add(SHUFFLED)
    }
}

/// Reads and keepers look only at the atomics.
pub struct Stretches {
    size: u32,
    list: RwLock<Vec<Placed>>,
    has_repeats: AtomicBool,
    hold: AtomicU32,
}

impl Stretches {
    pub(crate) fn new(size: u32) -> Self {
        Self { size, list: RwLock::default(), has_repeats: false.into(), hold: 0.into() }
    }

    pub fn count(&self) -> usize {
        self.list.read().len()
    }

    /// The draws that have been handed out, and the fresh ones among them.
    pub fn end(&self) -> (u32, u32) {
        self.list.read().last().map_or((0, 0), |last| (last.positions.end, last.places.end))
    }

    /// From this number on.
    pub fn list(&self, first: usize) -> Vec<Stretch> {
        let stretch = |it: &Placed| Stretch { fresh: it.places.len() as u32, repeats: it.repeats.clone() };
        self.list.read().iter().skip(first).map(stretch).collect()
    }

    /// The error completes "the plan ...".
    pub(crate) fn push(&self, Stretch { fresh, repeats }: Stretch) -> Result<(), String> {
        let mut list = self.list.write();
        let (position, place) = list.last().map_or((0, 0), |last| (last.positions.end, last.places.end));
        let draws = u64::from(fresh) + repeats.iter().map(|it| u64::from(it.draws)).sum::<u64>();
        let left = self.size - position;
        if fresh == 0 || !(self.size.div_ceil(SHORTEST).min(left).into()..=left.into()).contains(&draws) {
            return Err("has a stretch that is too short, is too long, or has no fresh draw".into());
        }
        let is_behind = |it: &Repeat| it.first <= place && it.count <= place + fresh - it.first;
        if repeats.len() > MAX_REPEATS
            || !repeats.iter().all(|it| (1..=it.count).contains(&it.draws) && is_behind(it))
        {
            return Err(format!(
                "needs at most {MAX_REPEATS} repeats in a stretch, each of 1 to `count` places that were drawn before"
            ));
        }
        self.has_repeats.fetch_or(!repeats.is_empty(), Relaxed);
        list.push(Placed {
            positions: position..position + draws as u32,
            places: place..place + fresh,
            repeats,
        });
        self.hold.store(list.iter().rev().take(IN_USE).map(Placed::hold).max().unwrap_or(0), Relaxed);
        Ok(())
    }

    /// The place that each position draws. All have been handed out.
    pub(crate) fn places(&self, positions: impl Iterator<Item = usize>) -> Vec<usize> {
        let list = self.list.read();
        let place =
            |position: u32| list[list.partition_point(|it| it.positions.end <= position)].place(position);
        positions.map(|position| place(position as u32) as usize).collect()
    }

    /// The positions of the stretch that holds this one, which has been handed out.
    pub(crate) fn around(&self, position: usize) -> Range<usize> {
        let list = self.list.read();
        let positions = &list[list.partition_point(|it| it.positions.end as usize <= position)].positions;
        positions.start as usize..positions.end as usize
    }

    /// About where the fresh draws stand at a position. Past what was handed out, the last stretch's rate holds.
    pub(crate) fn place_at(&self, position: u32) -> u32 {
        let list = self.list.read();
        let Some(it) = list.get(list.partition_point(|it| it.positions.end <= position)).or(list.last())
        else {
            return position;
        };
        let passed =
            u64::from(position - it.positions.start) * it.places.len() as u64 / it.positions.len() as u64;
        it.places.start + passed as u32
    }

    /// Whether samples must stay cached after their fresh draws.
    #[inline]
    pub(crate) fn has_repeats(&self) -> bool {
        self.has_repeats.load(Relaxed)
    }

    /// For how many places they must.
    pub(crate) fn hold(&self) -> u32 {
        self.hold.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stretch(fresh: u32, repeats: &[(u32, u32, u32)]) -> Stretch {
        let repeat = |&(first, count, draws)| Repeat { first, count, draws };
        Stretch { fresh, repeats: repeats.iter().map(repeat).collect() }
    }

    #[test]
    fn a_stretch_draws_each_fresh_place_once_and_the_repeats_that_it_lists() {
        let stretches = Stretches::new(2000);
        stretches.push(stretch(400, &[])).unwrap();
        stretches.push(stretch(400, &[(200, 400, 400), (0, 400, 200)])).unwrap();
        assert!(stretches.places(0..400).into_iter().eq(0..400));
        let mut drawn = stretches.places(400..1400);
        assert!(drawn[..250].iter().all(|&place| place < 510), "each goes through its places in order");
        drawn.sort_unstable();
        let mut expected: Vec<_> = (400..800).chain(200..600).chain((0..400).step_by(2)).collect();
        expected.sort_unstable();
        assert_eq!(drawn, expected);
        assert_eq!(
            (stretches.end(), stretches.place_at(900), stretches.place_at(2000)),
            ((1400, 800), 600, 1040)
        );
    }

    #[test]
    fn a_repeat_of_what_was_not_drawn_is_refused() {
        let stretches = Stretches::new(100);
        stretches.push(stretch(10, &[])).unwrap();
        let repeats = [(11, 1, 1), (5, 16, 1), (0, 5, 6), (0, 5, 0), (1, u32::MAX, 1)];
        for wrong in
            repeats.map(|it| stretch(10, &[it])).into_iter().chain([stretch(0, &[]), stretch(91, &[])])
        {
            assert!(stretches.push(wrong).is_err());
        }
        assert_eq!(stretches.count(), 1);
    }

    #[test]
    fn the_order_that_checkpoints_rely_on_never_changes() {
        let stretches = Stretches::new(100);
        stretches.push(stretch(4, &[])).unwrap();
        stretches.push(stretch(4, &[(0, 6, 3)])).unwrap();
        assert_eq!(stretches.places(4..11), [7, 0, 4, 2, 5, 4, 6]);
    }
}
