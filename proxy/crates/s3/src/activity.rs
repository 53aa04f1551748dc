//! What a connection is doing, for whoever closes those that wait too long. A hit reads no clock for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

#[derive(Default)]
pub struct Activity {
    begun: AtomicU32,
    ended: AtomicU32,
    /// Whether some of the next request has come.
    pub(crate) in_head: AtomicBool,
    /// Whether a reply that has ended still waits for the client to take it.
    pub(crate) is_writing: AtomicBool,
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

    /// Only one thread writes these, so they need no atomic addition.
    pub(crate) fn begin(&self) {
        self.begun.store(self.begun.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub(crate) fn end(&self) {
        self.in_head.store(false, Relaxed);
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
