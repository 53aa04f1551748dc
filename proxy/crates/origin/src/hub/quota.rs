//! Keeps within one of the Hub's rate limits, by what its `RateLimit` header says is left of the window.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// With fewer requests left than this, they are spread over the rest of the window. A job then slows down, where
/// it would otherwise stop for minutes.
const LOW: u32 = 64;
/// The Hub's windows last five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(330);
const USUAL_WAIT: Duration = Duration::from_secs(1);

struct Window {
    left: u32,
    ends: Instant,
    /// When the last request was let through.
    last: Instant,
}

#[derive(Default)]
pub(super) struct Quota {
    window: Mutex<Option<Window>>,
    /// Those who wait go in order.
    queue: tokio::sync::Mutex<()>,
}

impl Quota {
    pub(super) async fn take(&self) {
        let _first = self.queue.lock().await;
        while let Some(wait) = self.take_or_wait() {
            sleep(wait).await;
        }
    }

    fn take_or_wait(&self) -> Option<Duration> {
        let now = Instant::now();
        let mut window = self.window.lock();
        let window = window.as_mut().filter(|it| now < it.ends)?;
        let due =
            window.last + window.ends.saturating_duration_since(window.last) / window.left.saturating_add(1);
        if window.left < LOW && now < due {
            return Some(due - now);
        }
        (window.left, window.last) = (window.left.saturating_sub(1), now);
        None
    }

    pub(super) fn note(&self, status: StatusCode, headers: &HeaderMap) {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let field = |name: &str| {
            text("ratelimit")?.split([';', ',']).find_map(|it| it.trim().strip_prefix(name)?.parse().ok())
        };
        let seconds = |seconds: u32| Duration::from_secs(seconds.into()).clamp(USUAL_WAIT, LONGEST_WAIT);
        let (left, time) = match (status, field("r="), field("t=")) {
            (StatusCode::TOO_MANY_REQUESTS, _, time) => {
                (0, time.or_else(|| text(RETRY_AFTER.as_str())?.parse().ok()).map_or(USUAL_WAIT, seconds))
            }
            (_, Some(left), Some(time)) => (left, seconds(time)),
            _ => return,
        };
        let now = Instant::now();
        let mut window = self.window.lock();
        // The reply does not count the requests that are still on their way.
        let left = window.as_ref().filter(|it| now < it.ends).map_or(left, |it| it.left.min(left));
        *window = Some(Window { left, ends: now + time, last: window.as_ref().map_or(now, |it| it.last) });
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_requests_of_a_window_are_spread_over_it_and_a_refusal_waits_for_its_end() {
    let (quota, began) = (Quota::default(), Instant::now());
    let header = |text: &str| HeaderMap::from_iter([("ratelimit".parse().unwrap(), text.parse().unwrap())]);
    quota.note(StatusCode::OK, &header("\"api\";r=100;t=300"));
    let mut times = Vec::new();
    for _ in 0..100 {
        quota.take().await;
        times.push(began.elapsed().as_secs());
    }
    assert!(times[30] == 0 && times[99] < 300 && times.windows(2).all(|it| it[1] - it[0] <= 5));
    quota.note(StatusCode::TOO_MANY_REQUESTS, &header("\"api\";r=0;t=20"));
    quota.take().await;
    assert_eq!(began.elapsed().as_secs(), times[99] + 20);
}
