//! Makes requests take turns: for a connection, and more strictly after the origin has asked us to slow down.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

/// However often the origin refuses, this many requests may wait for it at once.
const FEWEST: usize = 4;
/// One more may after this many answers.
const ANSWERS_PER_RAISE: usize = 8;
const REST: Duration = Duration::from_millis(25);

struct Allowance {
    /// The requests that may wait for their headers at once.
    allowed: usize,
    /// Turns in use that will not be given out again, since `allowed` was lowered under them.
    owed: usize,
    answers: usize,
    lowered_at: Instant,
}

pub(super) struct Turns {
    most: usize,
    patience: Duration,
    connections: Arc<Semaphore>,
    asking: Semaphore,
    allowance: Mutex<Allowance>,
    /// Counts replies and pieces of their bodies.
    progress: Arc<AtomicU64>,
}

/// The right to one connection, which is held until the body has ended.
pub(super) struct Connection {
    _permit: OwnedSemaphorePermit,
    progress: Arc<AtomicU64>,
}

impl Connection {
    pub(super) fn note_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }
}

/// The right to wait for one reply's headers.
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    began: Instant,
}

impl Turns {
    pub(super) fn new(most: usize, patience: Duration) -> Self {
        let allowance = Allowance { allowed: most, owed: 0, answers: 0, lowered_at: Instant::now() };
        Self {
            most,
            patience,
            connections: Arc::new(Semaphore::new(most)),
            asking: Semaphore::new(most),
            allowance: Mutex::new(allowance),
            progress: Arc::default(),
        }
    }

    /// Waits for as long as the origin goes on answering others.
    pub(super) async fn take(&self) -> Result<(Turn<'_>, Connection)> {
        let mut both = std::pin::pin!(async {
            let permit = self.connections.clone().acquire_owned().await.map_err(Error::internal)?;
            let connection = Connection { _permit: permit, progress: self.progress.clone() };
            self.asking.acquire().await.map_err(Error::internal)?.forget();
            Ok((Turn { turns: self, began: Instant::now() }, connection))
        });
        loop {
            let before = self.progress.load(Relaxed);
            match timeout(self.patience, &mut both).await {
                Ok(taken) => return taken,
                Err(_) if self.progress.load(Relaxed) != before => {}
                Err(_) => {
                    return Err(Error::unavailable(format!(
                        "No connection to the origin came free in {:?}. Check the origin, or raise --origin-connections from {}.",
                        self.patience, self.most
                    )));
                }
            }
        }
    }
}

impl Turn<'_> {
    pub(super) fn answered(self) {
        let mut allowance = self.turns.allowance.lock();
        self.turns.progress.fetch_add(1, Relaxed);
        allowance.answers += 1;
        if allowance.allowed < self.turns.most && allowance.answers.is_multiple_of(ANSWERS_PER_RAISE) {
            allowance.allowed += 1;
            self.turns.asking.add_permits(1);
        }
    }

    /// The turn rests before it is given out again, since refusals can come far faster than answers.
    pub(super) async fn throttled(self) {
        self.lower();
        sleep(REST).await;
    }

    /// Halves the requests in flight, unless this one was sent before they were last halved.
    fn lower(&self) {
        let mut allowance = self.turns.allowance.lock();
        if self.began < allowance.lowered_at {
            return;
        }
        let in_flight =
            (allowance.allowed + allowance.owed).saturating_sub(self.turns.asking.available_permits());
        let allowed = (in_flight / 2).max(FEWEST).min(allowance.allowed);
        let excess = allowance.allowed - allowed;
        allowance.owed += excess - self.turns.asking.forget_permits(excess);
        allowance.allowed = allowed;
        allowance.lowered_at = Instant::now();
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut allowance = self.turns.allowance.lock();
        match allowance.owed {
            0 => self.turns.asking.add_permits(1),
            _ => allowance.owed -= 1,
        }
    }
}

#[tokio::test]
async fn refusals_that_come_together_halve_the_turns_once_and_answers_bring_them_back() {
    let turns = Turns::new(100, Duration::from_secs(1));
    let taken = futures::future::try_join_all((0..40).map(|_| turns.take())).await.unwrap();
    futures::future::join_all(taken.into_iter().map(|(turn, _)| turn.throttled())).await;
    assert_eq!(turns.asking.available_permits(), 20);
    for _ in 0..1000 {
        turns.take().await.unwrap().0.answered();
    }
    assert_eq!(turns.asking.available_permits(), 100);
}
