//! A write that waits in a drive's queue.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

/// What a queued fill takes beside its data.
pub(crate) const QUEUED: u64 = 512;

/// Bytes that wait to be offered to the drive.
pub(crate) struct Fill {
    pub(crate) key: Arc<[u8]>,
    pub(crate) meta: Vec<u8>,
    pub(crate) data: Bytes,
    pub(crate) sample: u64,
    pub(crate) checked: u64,
    /// The bytes of the whole queue. Dropping the fill takes its own from them.
    pub(crate) queued: Arc<AtomicU64>,
}

impl Drop for Fill {
    fn drop(&mut self) {
        self.queued.fetch_sub(self.data.len() as u64 + QUEUED, Relaxed);
    }
}
