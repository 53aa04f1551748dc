//! Sends a second copy of a read that is far slower than usual, and takes whichever answers first.

use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout};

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
        let (began, usual) = (Instant::now(), self.usual_micros.load(Relaxed));
        let mut first = pin!(attempt());
        let outcome = match timeout(SOONEST.max(Duration::from_micros(usual) * TIMES_USUAL), &mut first).await
        {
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
            self.usual_micros.store((usual * 31 + began.elapsed().as_micros() as u64) / 32, Relaxed);
            let _ = self
                .credit
                .fetch_update(Relaxed, Relaxed, |credit| (credit < MOST_SAVED).then_some(credit + 1));
        }
        outcome
    }
}
