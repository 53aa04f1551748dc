//! Sends a second copy of a read that is far slower than usual, and takes whichever answers first.

use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

const SOONEST: Duration = Duration::from_secs(1);
const TIMES_USUAL: u32 = 8;
/// A hedge is paid for by this many reads, so a slow origin gets at most 5% more.
const PRICE: u64 = 20;
const MOST_SAVED: u64 = 10 * PRICE;

#[derive(Default)]
pub(super) struct Hedger {
    credit: AtomicU64,
    usual_micros: AtomicU64,
}

impl Hedger {
    pub(super) async fn run<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, E> {
        let began = Instant::now();
        let mut first = pin!(attempt());
        // What is usual may show only while the first reads of a distant origin wait.
        let due =
            || began + SOONEST.max(Duration::from_micros(self.usual_micros.load(Relaxed)) * TIMES_USUAL);
        let mut outcome = timeout_at(due(), &mut first).await;
        while outcome.is_err() && Instant::now() < due() {
            outcome = timeout_at(due(), &mut first).await;
        }
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(_)
                if self.credit.fetch_update(Relaxed, Relaxed, |credit| credit.checked_sub(PRICE)).is_ok() =>
            {
                tokio::select! {
                    outcome = &mut first => outcome,
                    Ok(answer) = Box::pin(attempt()) => Ok(answer),
                }
            }
            Err(_) => first.await,
        };
        if outcome.is_ok() {
            let (usual, took) = (self.usual_micros.load(Relaxed), began.elapsed().as_micros() as u64);
            self.usual_micros.store(if usual == 0 { took } else { (usual * 31 + took) / 32 }, Relaxed);
            let _ = self
                .credit
                .fetch_update(Relaxed, Relaxed, |credit| (credit < MOST_SAVED).then_some(credit + 1));
        }
        outcome
    }
}
