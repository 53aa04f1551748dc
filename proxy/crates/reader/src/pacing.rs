//! How many prefetches run at once. The farther the origin is, the more it takes to keep a trainer fed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use awning_core::nanos;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// The requests a second that there are turns for, whatever the delay.
const RATE: f64 = 8192.0;
const FEWEST: usize = 256;
/// The shortest delay stands for this long. A mean would count the queue that prefetch itself makes, and
/// answer it with more prefetch.
const MEMORY: Duration = Duration::from_secs(300);

pub(crate) struct Pacing {
    most: usize,
    free: Semaphore,
    /// When `delay` was measured. The next two change only under its lock, and hits read them without it.
    measured_at: Mutex<Option<Instant>>,
    /// The shortest time to a reply's headers.
    delay: AtomicU64,
    turns: AtomicUsize,
}

impl Pacing {
    /// A quarter of the origin's connections are left for reads that someone waits for.
    pub(crate) fn new(connections: usize) -> Self {
        let most = (connections * 3 / 4).max(1);
        let turns = FEWEST.min(most);
        Self {
            most,
            free: Semaphore::new(turns),
            measured_at: Mutex::default(),
            delay: 0.into(),
            turns: turns.into(),
        }
    }

    pub(crate) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.free.acquire().await.ok()
    }

    pub(crate) fn turns(&self) -> usize {
        self.turns.load(Relaxed)
    }

    pub(crate) fn delay(&self) -> Duration {
        Duration::from_nanos(self.delay.load(Relaxed))
    }

    pub(crate) fn note_reply(&self, asked: Instant) {
        let now = Instant::now();
        let mut measured_at = self.measured_at.lock();
        if now - asked < self.delay() || measured_at.is_none_or(|at| now - at >= MEMORY) {
            *measured_at = Some(now);
            self.delay.store(nanos(now - asked), Relaxed);
        }
        let (turns, wanted) =
            (self.turns(), ((self.delay().as_secs_f64() * RATE) as usize).max(FEWEST).min(self.most));
        if wanted > turns {
            self.free.add_permits(wanted - turns);
            self.turns.store(wanted, Relaxed);
        } else if wanted < turns {
            self.turns.store(turns - self.free.forget_permits(turns - wanted), Relaxed);
        }
    }
}
