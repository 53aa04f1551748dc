//! The budget for bytes that are fetched but not cached: fills, read-ahead and prefetch.

use std::sync::Arc;
use std::time::Duration;

use awning_tiers::BLOCK;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The budget is an eighth of the memory within these bounds, and never under a sixteenth.
const BOUNDS: (u64, u64) = (48 << 20, 240 << 20);

pub(crate) struct Transit {
    /// Counts KiB, and serves those who wait in order.
    budget: Arc<Semaphore>,
    size: u64,
    /// Blocks that streams may hold beyond the one that each is sending.
    read_ahead: Arc<Semaphore>,
}

impl Transit {
    pub(crate) fn new(memory: u64) -> Self {
        let size = (memory / 8).clamp(BOUNDS.0, BOUNDS.1).max(memory / 16);
        Self {
            budget: Arc::new(Semaphore::new((size >> 10) as usize)),
            size,
            read_ahead: Arc::new(Semaphore::new((size / 2 / BLOCK) as usize)),
        }
    }

    fn free(&self) -> u64 {
        (self.budget.available_permits() as u64) << 10
    }

    pub(crate) fn in_use(&self) -> u64 {
        self.size.saturating_sub(self.free())
    }

    /// No one fill takes more than half, so that the largest can still run.
    fn permits(&self, bytes: u64) -> u32 {
        bytes.min(self.size / 2).div_ceil(1024) as u32
    }

    pub(crate) async fn reserve(&self, bytes: u64, patience: Duration) -> Option<OwnedSemaphorePermit> {
        if let Ok(permit) = self.budget.clone().try_acquire_many_owned(self.permits(bytes)) {
            return Some(permit);
        }
        let permit = self.budget.clone().acquire_many_owned(self.permits(bytes));
        tokio::time::timeout(patience, permit).await.ok()?.ok()
    }

    /// A stream's blocks leave the last quarter alone, so that slow readers of large objects cannot starve
    /// those of small ones.
    pub(crate) fn reserve_for_stream(&self, bytes: u64) -> Option<OwnedSemaphorePermit> {
        if self.free() <= self.size / 4 {
            return None;
        }
        self.budget.clone().try_acquire_many_owned(self.permits(bytes)).ok()
    }

    pub(crate) fn read_ahead_turns(&self, blocks: u32) -> Option<OwnedSemaphorePermit> {
        self.read_ahead.clone().try_acquire_many_owned(blocks).ok()
    }

    /// The budget of the batches of one origin.
    pub(crate) fn windows(&self) -> Arc<Semaphore> {
        Arc::new(Semaphore::new((self.size >> 12) as usize))
    }

    pub(crate) fn window_turn(&self, windows: &Arc<Semaphore>, bytes: u64) -> Option<OwnedSemaphorePermit> {
        windows.clone().try_acquire_many_owned(self.permits(bytes.min(self.size / 8))).ok()
    }

    /// The bytes that all jobs together may have fetched ahead just now.
    pub(crate) fn prefetch_room(&self) -> u64 {
        if self.free() > self.size / 4 { self.size / 2 } else { 0 }
    }
}
