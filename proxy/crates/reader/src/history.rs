//! What is remembered of how large objects have been read, so that fetches can follow the reader.
//!
//! All of it is advice. An entry that is lost or miscounted costs a request, and never a wrong byte.

use std::ops::Range;

use awning_core::{ObjectName, key_hash};
use awning_tiers::BLOCK;
use quick_cache::sync::Cache;

const REMEMBERED: usize = 1 << 16;
/// A block is fetched whole once pieces of it have missed this often, and for this many bytes. Scattered
/// ranges then cost at most nine times their bytes.
const PIECES_BEFORE_WHOLE: (u64, u64) = (8, BLOCK / 8);
/// Ranges count as sequential once this many have followed each other, for this many bytes.
const STREAK: (u64, u64) = (3, BLOCK / 4);

/// How many reads, and their bytes.
type Tally = (u64, u64);

fn reaches(tally: Tally, least: Tally) -> bool {
    tally.0 >= least.0 && tally.1 >= least.1
}

pub(crate) struct History {
    /// By an object's hash and the offset at which ranges that followed each other have ended.
    streaks: Cache<(u64, u64), Tally>,
    /// By a block's hash: its pieces that were fetched by themselves.
    pieces: Cache<u64, Tally>,
    /// By the hash of a block or a piece.
    fetches: Cache<u64, u32>,
    /// The folders whose last new object was too large to read from one request.
    large_folders: Cache<u64, ()>,
}

fn folder_of(name: &ObjectName) -> u64 {
    let path = name.as_bytes();
    key_hash(&path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)])
}

impl History {
    pub(crate) fn new() -> Self {
        Self {
            streaks: Cache::new(4096),
            pieces: Cache::new(REMEMBERED),
            fetches: Cache::new(REMEMBERED),
            large_folders: Cache::new(1024),
        }
    }

    /// Notes a range. If the reader is going through the object in order, gives the bytes of its streak.
    pub(crate) fn note_range(&self, object: u64, range: &Range<u64>) -> Option<u64> {
        let before = self.streaks.remove(&(object, range.start)).map_or((0, 0), |(_, streak)| streak);
        self.streaks.insert((object, range.end), (before.0 + 1, before.1 + (range.end - range.start)));
        reaches(before, STREAK).then_some(before.1)
    }

    /// Notes a miss of a piece of a block, and says whether it is time to fetch the whole block.
    pub(crate) fn note_piece(&self, block: u64, length: u64) -> bool {
        let before = self.pieces.get(&block).unwrap_or_default();
        self.pieces.insert(block, (before.0 + 1, before.1 + length));
        reaches(before, PIECES_BEFORE_WHOLE)
    }

    /// Notes a fetch of a block or a piece, and says whether it has been asked for again and again.
    pub(crate) fn note_fetch(&self, part: u64) -> bool {
        let before = self.fetches.get(&part).unwrap_or(0);
        self.fetches.insert(part, before.saturating_add(1));
        before >= 2 || self.pieces.get(&part).is_some_and(|pieces| reaches(pieces, PIECES_BEFORE_WHOLE))
    }

    pub(crate) fn expects_large(&self, name: &ObjectName) -> bool {
        self.large_folders.contains_key(&folder_of(name))
    }

    pub(crate) fn note_size(&self, name: &ObjectName, is_large: bool) {
        if is_large {
            self.large_folders.insert(folder_of(name), ());
        } else {
            self.large_folders.remove(&folder_of(name));
        }
    }
}
