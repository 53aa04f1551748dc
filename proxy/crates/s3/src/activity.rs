//! What a connection is doing, for whoever closes those that wait too long. A hit reads no clock for it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::task::Poll;

#[derive(Default)]
pub struct Activity {
    begun: AtomicU32,
    ended: AtomicU32,
    /// Whether some of the next request has come.
    pub(crate) in_head: AtomicBool,
    /// Whether a reply waits for the client to take it, which it may do even after it has ended.
    is_writing: AtomicBool,
    /// Whether a request waits for more of its body.
    is_reading: AtomicBool,
    /// The bytes that those waits have brought.
    moved: AtomicU64,
}

/// Each wait carries the count of requests before it, which tells it from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Busy,
    /// For the first request, or for the rest of a head.
    Head(u32),
    Idle(u32),
}

impl Activity {
    pub fn phase(&self) -> Phase {
        match self.ended.load(Relaxed) {
            ended if ended != self.begun.load(Relaxed) || self.is_writing.load(Relaxed) => Phase::Busy,
            ended if ended == 0 || self.in_head.load(Relaxed) => Phase::Head(ended),
            ended => Phase::Idle(ended),
        }
    }

    /// If a body waits for the client, a count that grows with each byte that the client sends or takes.
    pub fn progress(&self) -> Option<u64> {
        (self.is_writing.load(Relaxed) || self.is_reading.load(Relaxed)).then(|| self.moved.load(Relaxed))
    }

    pub(crate) fn note_write(&self, write: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        self.is_writing.store(write.is_pending(), Relaxed);
        write.map_ok(|bytes| self.count(bytes))
    }

    pub(crate) fn note_read(&self, read: Poll<usize>) {
        self.is_reading.store(read.map(|bytes| self.count(bytes)).is_pending(), Relaxed);
    }

    pub(crate) fn count(&self, bytes: usize) -> usize {
        self.moved.store(self.moved.load(Relaxed).wrapping_add(bytes as u64), Relaxed);
        bytes
    }

    /// Only one thread writes these, so they need no atomic addition.
    pub(crate) fn begin(&self) {
        self.begun.store(self.begun.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub(crate) fn end(&self) {
        self.in_head.store(false, Relaxed);
        self.is_reading.store(false, Relaxed);
        self.ended.store(self.ended.load(Relaxed).wrapping_add(1), Relaxed);
    }
}

/// A request, for as long as this lives.
pub(crate) struct Busy(Arc<Activity>);

impl Busy {
    pub(crate) fn new(activity: Arc<Activity>) -> Self {
        activity.begin();
        Self(activity)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.end();
    }
}
