//! The time of a simulated run. The origin sends one thing after another, a little ahead of the trainer.

use awning_core::policy::Pace;

use super::cache::Fetch;
use super::setting::{Link, Training};

/// How far prefetch runs ahead: at most this many seconds, and this many loose objects or bytes of groups.
const HORIZON: f64 = 10.0;
const OBJECTS_AHEAD: f64 = 2048.0;
const BYTES_AHEAD: (u64, u64) = (24 << 20, 120 << 20);
/// The most that one request asks for.
const LARGEST_REQUEST: f64 = (8 << 20) as f64;
const ORDERED: u32 = 1000;

pub(super) struct Clock {
    link: Link,
    /// The seconds that one draw takes the trainer, and the origin.
    step: f64,
    transfer: f64,
    /// A real sample's bytes, and the real requests that one for a group stands for.
    stored_size: f64,
    group_samples: f64,
    ahead: f64,
    now: f64,
    /// When the origin will have sent all that has been asked of it.
    sent: f64,
    drawn: u64,
    pub(super) waited: f64,
    /// Both count as if each sample of the miniature were one real one.
    pub(super) fetched: f64,
    pub(super) requests: f64,
}

impl Clock {
    /// Each draw stands for `scale` real ones, so the clock shows the real run's time.
    pub(super) fn new(training: &Training, scale: f64) -> Self {
        let Training { dataset, pace, link, memory, .. } = *training;
        let stored_size = dataset.bytes as f64 / dataset.samples as f64;
        let room = (memory / 16).clamp(BYTES_AHEAD.0, BYTES_AHEAD.1).max(memory / 32) as f64;
        let most = if dataset.sharding.is_some() { f64::MAX } else { OBJECTS_AHEAD.min(HORIZON * pace) };
        Self {
            link,
            step: scale / pace,
            transfer: scale * stored_size / link.rate,
            stored_size,
            group_samples: dataset.sharding.map_or(1.0, |it| dataset.samples as f64 / it.groups as f64),
            ahead: scale * (room / stored_size.max(1.0)).min(most).max(1.0) / pace,
            now: 0.0,
            sent: 0.0,
            drawn: 0,
            waited: 0.0,
            fetched: 0.0,
            requests: 0.0,
        }
    }

    /// Nothing is fetched for an epoch before it has a plan.
    pub(super) fn begin_epoch(&mut self) {
        self.sent = self.now;
    }

    pub(super) fn draw(&mut self, fetch: Fetch) {
        let (samples, in_request) = match fetch {
            Fetch::Nothing => (0.0, 1.0),
            Fetch::Sample => (1.0, 1.0),
            Fetch::Groups { samples } => (f64::from(samples), self.group_samples),
        };
        if samples > 0.0 {
            self.fetched += samples;
            self.requests +=
                samples / in_request * (in_request * self.stored_size / LARGEST_REQUEST).round().max(1.0);
            self.sent = self.sent.max(self.now - self.ahead) + samples * self.transfer;
            let wait = (self.sent + self.link.delay - self.now).max(0.0);
            self.waited += wait;
            self.now += wait;
        }
        self.now += self.step;
        self.drawn += 1;
    }

    pub(super) fn pace(&self) -> Pace {
        let arrived = ((self.now - self.sent) / self.ahead).clamp(0.0, 1.0);
        Pace {
            seconds: self.now,
            drawn: self.drawn,
            stalled: self.waited,
            ordered: ORDERED,
            arrived: (arrived * f64::from(ORDERED)) as u32,
        }
    }
}
