//! The rate: how many draws to make of each place in the order.
//!
//! It rises while reads wait for the origin, and falls while prefetch is well ahead. In between it rests.

use awning_policy::Pace;

/// A shorter look says too little.
const LEAST_SECONDS: f64 = 0.25;
/// A job is starved if its reads waited for more than this share of the time.
const STARVED: f64 = 0.04;
/// The origin has time to spare if this share of the prefetches has arrived.
const AHEAD: f64 = 0.4;
/// Repeats begin only after this many looks in a row at a starved job, so a hiccup costs no accuracy.
const PATIENCE: u32 = 3;
/// The factors by which one look changes the rate.
const LEAST_RISE: f64 = 1.05;
const MOST_RISE: f64 = 1.5;
const FALL: f64 = 0.96;
/// The fall steepens by this factor for as long as the origin stays ahead.
const STEEPER: f64 = 0.99;

pub(crate) struct Rate {
    rate: f64,
    most_for_a_fetch: f64,
    /// The share of the samples that were cached when the epoch was planned.
    cached: f64,
    /// The places before this one are all cached, so their reads say nothing of the origin.
    cached_until: u32,
    last: Option<Pace>,
    /// The draws a second that the trainer took when it last was fed.
    demand: Option<f64>,
    starved_looks: u32,
    fall: f64,
}

impl Rate {
    pub(crate) fn new(most_for_a_fetch: u32) -> Self {
        Self {
            rate: 1.0,
            most_for_a_fetch: most_for_a_fetch.into(),
            cached: 0.0,
            cached_until: 0,
            last: None,
            demand: None,
            starved_looks: 0,
            fall: FALL,
        }
    }

    pub(crate) fn get(&self) -> f64 {
        self.rate
    }

    /// For an order in which this share is cached, evenly spread. The origin is expected to send as much as before.
    pub(crate) fn begin_epoch(&mut self, cached: f64) {
        let fetched = (1.0 / self.rate - self.cached).max(0.0);
        self.cached = cached;
        if self.rate > 1.0 {
            self.set(1.0 / (fetched + cached));
        }
    }

    /// For an order that begins with its cached samples.
    pub(crate) fn begin_epoch_with(&mut self, cached: u32, samples: u32) {
        self.cached = f64::from(cached) / f64::from(samples);
        self.cached_until = cached;
        self.set(self.rate);
    }

    fn set(&mut self, rate: f64) {
        let most = 1.0 / (1.0 / self.most_for_a_fetch + self.cached);
        self.rate = rate.min(most).max(1.0);
    }

    pub(crate) fn observe(&mut self, place: u32, pace: Pace) {
        // Every epoch begins with a wait, whatever the origin's speed.
        if place == 0 {
            self.last = None;
            return;
        }
        let last = *self.last.get_or_insert(pace);
        let seconds = pace.seconds - last.seconds;
        if seconds < LEAST_SECONDS || pace.drawn == last.drawn {
            return;
        }
        self.last = Some(pace);
        let speed = pace.drawn.saturating_sub(last.drawn) as f64 / seconds;
        let stalled = ((pace.stalled - last.stalled) / seconds).min(1.0);
        let is_ahead = f64::from(pace.arrived) >= AHEAD * f64::from(pace.ordered);
        if stalled > STARVED && (pace.ordered == 0 || !is_ahead) {
            return self.rise(speed, stalled);
        }
        self.starved_looks = 0;
        self.demand = Some(speed.max(0.9 * self.demand.unwrap_or(0.0)));
        if is_ahead && place >= self.cached_until {
            self.set(self.rate * self.fall);
            self.fall = (self.fall * STEEPER).max(1.0 / MOST_RISE);
        } else {
            self.fall = FALL;
        }
    }

    /// One reader loses just the time that it waits. Among many, some read waits nearly always, however little the
    /// origin falls short, so there the speed that the trainer had is the better guide.
    fn rise(&mut self, speed: f64, stalled: f64) {
        self.starved_looks += 1;
        self.fall = FALL;
        if self.rate == 1.0 && self.starved_looks < PATIENCE {
            return;
        }
        let by_waits = 1.0 / (1.0 - stalled);
        let by_speed = self.demand.map_or(f64::INFINITY, |demand| demand / speed);
        // If the trainer is starved at the speed that it had, it has become faster.
        self.demand = self.demand.filter(|_| self.starved_looks <= PATIENCE || by_speed > 1.0);
        self.set(self.rate * by_waits.min(by_speed).clamp(LEAST_RISE, MOST_RISE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEMAND: f64 = 2000.0;
    const WINDOW: f64 = 2048.0;

    /// Each half second's rate, and the trainer's busy share. `supply` gives the link as a share of the demand.
    fn run(has_workers: bool, looks: u32, supply: impl Fn(u32) -> f64) -> Vec<(f64, f64)> {
        let mut rate = Rate::new(4);
        let mut pace = Pace::default();
        let mut ready = 0.0;
        let look = |number| {
            rate.observe(number, pace);
            let wanted = 0.5 * DEMAND / rate.get();
            ready += 0.5 * DEMAND * supply(number);
            let busy = (ready / wanted).min(1.0);
            ready = (ready - busy * wanted).min(WINDOW);
            pace.seconds += 0.5;
            pace.drawn += (0.5 * DEMAND * busy) as u64;
            pace.stalled += if has_workers && busy < 1.0 { 0.5 } else { 0.5 * (1.0 - busy) };
            pace.ordered = WINDOW as u32;
            pace.arrived = ready as u32;
            (rate.get(), busy)
        };
        (0..looks).map(look).collect()
    }

    #[test]
    fn it_settles_near_what_a_thin_link_needs() {
        for has_workers in [false, true] {
            let settled = &run(has_workers, 400, |_| 0.4)[40..];
            let mean =
                |of: fn(&(f64, f64)) -> f64| settled.iter().map(of).sum::<f64>() / settled.len() as f64;
            assert!(mean(|it| it.1) > 0.97 && mean(|it| it.0) < 2.7, "{settled:?}");
            assert!(settled.iter().all(|&(rate, _)| (1.7..3.2).contains(&rate)), "{settled:?}");
        }
    }

    #[test]
    fn a_wide_link_makes_no_repeats_even_after_a_short_stall() {
        let looks = run(true, 100, |look| if (50..54).contains(&look) { 0.0 } else { 2.0 });
        assert!(looks.iter().any(|&(_, busy)| busy < 1.0) && looks.iter().all(|&(rate, _)| rate == 1.0));
    }

    #[test]
    fn it_follows_an_origin_that_slows_down_and_recovers() {
        let looks = run(true, 150, |look| if (50..100).contains(&look) { 0.1 } else { 2.0 });
        assert!(looks[65..100].iter().all(|&(rate, _)| rate == 4.0));
        assert!(looks[100..].is_sorted_by(|one, next| one.0 >= next.0) && looks[120].0 == 1.0);
    }

    #[test]
    fn cached_samples_count_towards_the_draws_of_a_fetch() {
        let mut rate = Rate::new(4);
        rate.set(4.0);
        rate.begin_epoch(0.25);
        assert_eq!(rate.get(), 2.0);
        rate.begin_epoch(0.8);
        assert_eq!(rate.get(), 1.0);
    }
}
