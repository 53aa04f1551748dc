//! Puts a batch's samples into a buffer that the client shares with the proxy.
//!
//! A client that gives up on a request may use its buffer for the next, while the first is still being answered.
//! So each request takes its part of the buffer from any earlier one, which writes nothing from then on.

use std::ops::Range;
use std::sync::{Arc, Weak};

use awning_core::{Error, Result};
use awning_numa::SharedMemory;
use awning_tiers::Chunk;
use bytes::Buf;
use parking_lot::Mutex;

const LARGEST_ALIGNMENT: usize = 1 << 21;

/// Its lock is taken before any claim's.
static CLAIMS: Mutex<Vec<Weak<Claim>>> = Mutex::new(Vec::new());

struct Claim {
    identity: u64,
    range: Range<usize>,
    /// Locked during each write.
    is_lost: Mutex<bool>,
}

pub struct Placer {
    memory: Arc<SharedMemory>,
    claim: Arc<Claim>,
    alignment: usize,
    /// Where the next sample begins, and the next byte of the one that is being written.
    next: usize,
    at: usize,
}

impl Placer {
    /// `header` is `OFFSET,LENGTH,ALIGNMENT`.
    pub fn claim(memory: Arc<SharedMemory>, header: &str) -> Result<Self> {
        let numbers: Option<Vec<usize>> = header.split(',').map(|it| it.trim().parse().ok()).collect();
        let Some(&[start, length, alignment @ 1..=LARGEST_ALIGNMENT]) = numbers.as_deref() else {
            return Err(Error::invalid(format!(
                "x-awning-buffer must be OFFSET,LENGTH,ALIGNMENT, with an alignment from 1 to {LARGEST_ALIGNMENT}"
            )));
        };
        let end = start.checked_add(length).filter(|&end| end <= memory.size());
        let end =
            end.ok_or_else(|| Error::invalid(format!("the buffer has only {} bytes", memory.size())))?;
        let claim =
            Arc::new(Claim { identity: memory.identity(), range: start..end, is_lost: Mutex::new(false) });
        let mut claims = CLAIMS.lock();
        claims.retain(|earlier| {
            let Some(earlier) = earlier.upgrade() else { return false };
            let overlaps =
                earlier.identity == claim.identity && earlier.range.start < end && start < earlier.range.end;
            if overlaps {
                *earlier.is_lost.lock() = true;
            }
            !overlaps
        });
        claims.push(Arc::downgrade(&claim));
        Ok(Self { memory, claim, alignment, next: start, at: start })
    }

    /// Gives the next sample its place, and says whether that lies within the buffer.
    pub(crate) fn begin(&mut self, length: u64) -> bool {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        self.at = self.next;
        self.next =
            self.at.saturating_add(length.checked_next_multiple_of(self.alignment).unwrap_or(usize::MAX));
        self.at.saturating_add(length) <= self.claim.range.end
    }

    /// The next bytes of the sample. `None` if a later request has the buffer.
    pub(crate) fn write(&mut self, mut chunk: Chunk) -> Option<()> {
        let is_lost = self.claim.is_lost.lock();
        if *is_lost || self.at + chunk.remaining() > self.claim.range.end {
            return None;
        }
        while chunk.has_remaining() {
            let length = chunk.chunk().len();
            self.memory.write(self.at, chunk.chunk())?;
            self.at += length;
            chunk.advance(length);
        }
        Some(())
    }
}
