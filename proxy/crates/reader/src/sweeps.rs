//! When listings of one bucket are worth making, and worth waiting for. It does no I/O.
//!
//! A sweep lists page after page for as long as that renews enough. A stale read asks for its own object,
//! and does not wait for one. The exception is a flood of stale reads while pages are quick and full of
//! cached objects: waiting then ends sooner than asking would, and spares the origin a request for each.

use std::collections::HashSet;
use std::time::Duration;

use awning_core::{Time, nanos};

/// A page costs the origin about as much as ten conditional reads, and takes as long as five.
pub(crate) const WORTHWHILE: usize = 50;
const AT_ONCE: usize = 8;
/// Stale reads before the first listing, and the fewest and most after one that was not worthwhile.
const AT_FIRST: u32 = 2;
const PAUSES: (u32, u32) = (30, 10_000);
/// A flood is more than this many stale reads at once, or more than one in this time.
const FLOOD: (u64, Duration) = (4, Duration::from_millis(20));
/// The first page may be of no use. So this many reads for each millisecond of the origin's delay, and at most
/// this many, do not wait for it.
const EARLY_READS: (u32, u32) = (20, 512);
/// A page that takes longer is waited for only if the origin is far anyway.
const QUICK: Duration = Duration::from_millis(250);
const MOST_FOLDERS: usize = 10_000;

/// What one page found.
pub(crate) struct Yield {
    pub(crate) listed: usize,
    pub(crate) cached: usize,
    /// Those that were in the second half of their TTL, or later.
    pub(crate) renewed: usize,
    pub(crate) took: Duration,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Pages {
    #[default]
    Untried,
    /// Quick, and at least half cached.
    Rich,
    Fair,
    /// Failing, or holding too few cached objects.
    Poor,
}

#[derive(Default)]
pub(crate) struct Sweeps {
    pages: Pages,
    running: usize,
    /// How many more than one may run. Readers who go in order would have them all list the same pages.
    spare: usize,
    /// The stale reads before the bucket's first page came.
    early_reads: u32,
    /// When this round of revalidation began. The next four fields are of the round.
    round: Time,
    /// The stale reads that must still go by before a sweep starts, and how many that was last.
    pause: u32,
    last_pause: u32,
    quickest: Option<Duration>,
    folders: HashSet<String>,
    /// The time at which the stale reads so far would have come without a flood.
    calm_at: Time,
    /// Nobody waits for a sweep past this.
    wait_until: Time,
}

impl Sweeps {
    /// Counts a stale read, and says whether it is part of a flood. `delay` is that of a conditional read.
    pub(crate) fn note_stale(&mut self, now: Time, ttl: Time, delay: Duration) -> bool {
        if self.running == 0 && (self.round == 0 || now.saturating_sub(self.round) > ttl / 2) {
            *self = Self { pages: self.pages, round: now, pause: AT_FIRST + 1, ..Self::default() };
        }
        self.pause = self.pause.saturating_sub(1);
        let is_flood = self.calm_at >= now + FLOOD.0 * nanos(FLOOD.1);
        if !is_flood {
            self.calm_at = self.calm_at.max(now) + nanos(FLOOD.1);
        }
        if self.pages == Pages::Untried {
            self.early_reads = self.early_reads.saturating_add(1);
            return is_flood
                && self.early_reads
                    > EARLY_READS.1.min(EARLY_READS.0.saturating_mul(delay.as_millis() as u32));
        }
        is_flood
    }

    /// Says whether a sweep may start. If so, `end` must follow.
    pub(crate) fn try_start(&mut self, now: Time) -> bool {
        if self.pause > 0 || self.running > self.spare {
            return false;
        }
        if self.running == 0 && matches!(self.pages, Pages::Untried | Pages::Rich) {
            self.wait_until = now + nanos(QUICK);
        }
        self.running += 1;
        true
    }

    pub(crate) fn end(&mut self) {
        self.running -= 1;
    }

    /// Until when a read in a flood may wait for the next page. `None` if it should ask for its own object.
    pub(crate) fn wait_until(&self, now: Time) -> Option<Time> {
        Some(self.wait_until).filter(|&until| self.running > 0 && until > now)
    }

    /// `delay` is that of a conditional read.
    pub(crate) fn note_page(&mut self, page: &Yield, delay: Duration, now: Time) {
        self.spare =
            if 2 * page.renewed > page.cached { (self.spare + 1).min(AT_ONCE - 1) } else { self.spare / 4 };
        // Sweeps slow each other down, so it is the quickest page that shows what the origin can do.
        let quickest = *self.quickest.insert(self.quickest.map_or(page.took, |it| it.min(page.took)));
        if 2 * page.cached >= page.listed && quickest <= QUICK.max(8 * delay) {
            self.pages = Pages::Rich;
            self.wait_until = now + nanos(2 * QUICK.max(page.took));
        } else if page.cached >= WORTHWHILE {
            self.pages = Pages::Fair;
            self.wait_until = 0;
        } else {
            self.note_waste();
        }
    }

    pub(crate) fn note_waste(&mut self) {
        self.pages = Pages::Poor;
        self.spare = 0;
        self.wait_until = 0;
        self.last_pause = (4 * self.last_pause).clamp(PAUSES.0, PAUSES.1);
        self.pause = self.last_pause;
    }

    /// Says whether to sweep a folder from its start, which is done once in a round.
    pub(crate) fn take_folder(&mut self, folder: &str) -> bool {
        self.pages != Pages::Poor
            && self.folders.len() < MOST_FOLDERS
            && self.folders.insert(folder.to_owned())
    }
}
