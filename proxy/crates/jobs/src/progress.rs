//! How far the indexing of a job has come.

use std::sync::atomic::AtomicU64;

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) samples: AtomicU64,
    /// 0 until they are known, and for loose objects.
    pub(crate) shards: AtomicU64,
    pub(crate) shards_done: AtomicU64,
}
