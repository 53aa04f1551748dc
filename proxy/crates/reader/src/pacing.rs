//! How many prefetches run at once. The farther the origin is, the more it takes to keep a trainer fed.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// The requests a second that there are turns for, whatever the delay.
const RATE: f64 = 8192.0;
const FEWEST: usize = 256;
/// The shortest delay stands for this long. A mean would count the queue that prefetch itself makes, and
/// answer it with more prefetch.
const MEMORY: Duration = Duration::from_secs(300);

struct Measured {
    /// The shortest time to a reply's headers, and when that was.
    shortest: Option<(Duration, Instant)>,
    turns: usize,
}

pub(crate) struct Pacing {
    most: usize,
    turns: Semaphore,
    measured: Mutex<Measured>,
}

impl Pacing {
    /// A quarter of the origin's connections are left for reads that someone waits for.
    pub(crate) fn new(connections: usize) -> Self {
        let most = (connections * 3 / 4).max(1);
        let turns = FEWEST.min(most);
        Self { most, turns: Semaphore::new(turns), measured: Mutex::new(Measured { shortest: None, turns }) }
    }

    pub(crate) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }

    pub(crate) fn turns(&self) -> usize {
        self.measured.lock().turns
    }

    pub(crate) fn delay(&self) -> Duration {
        self.measured.lock().shortest.map_or(Duration::ZERO, |(delay, _)| delay)
    }

    pub(crate) fn note_reply(&self, asked: Instant) {
        let now = Instant::now();
        let mut measured = self.measured.lock();
        let standing = measured.shortest.filter(|&(delay, at)| delay <= now - asked && now - at < MEMORY);
        let (delay, _) = *measured.shortest.insert(standing.unwrap_or((now - asked, now)));
        let wanted = ((delay.as_secs_f64() * RATE) as usize).max(FEWEST).min(self.most);
        if wanted > measured.turns {
            self.turns.add_permits(wanted - measured.turns);
            measured.turns = wanted;
        } else if wanted < measured.turns {
            measured.turns -= self.turns.forget_permits(measured.turns - wanted);
        }
    }
}
