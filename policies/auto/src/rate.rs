//! The rate: how many draws to make of each place in the order.
//!
//! While reads wait, their speed is what the origin can give, and the rate rises to match the trainer's. While
//! they don't, the prefetches that have arrived are the gauge: the rate falls for as long as those pile up.

use awning_policy::Pace;

/// A shorter look says too little.
const LEAST_SECONDS: f64 = 0.25;
/// Averages reach about this many seconds back.
const MEMORY: f64 = 2.0;
/// A job is starved if its reads waited for more than this share of the time.
const STARVED: f64 = 0.05;
/// Repeats begin after this many seconds of waiting beyond that share. No one look counts for more than
/// `LONGEST_WAIT` of them, so a hiccup costs no accuracy.
const PATIENCE: f64 = 1.5;
const LONGEST_WAIT: f64 = 0.9;
/// A starved job's rate is set this much above its need, so that prefetch gets ahead again.
const MARGIN: f64 = 1.08;
/// The origin has time to spare if this share of the prefetches has arrived, and no fewer than lately.
const AHEAD: f64 = 0.5;
/// It is falling behind if that share is this much below its average.
const SLIPPING: f64 = 0.03;
/// The factors by which one look changes the rate. A fall steepens for as long as it goes on.
const RISE: (f64, f64) = (1.03, 1.5);
const FALL: f64 = 0.97;
const STEEPER: f64 = 0.99;

#[derive(Clone, Copy)]
struct Look {
    place: u32,
    pace: Pace,
}

pub(crate) struct Rate {
    rate: f64,
    most_for_a_fetch: f64,
    /// The share of the samples that were cached when the epoch was planned.
    cached: f64,
    /// The places before this one are all cached, so their reads say nothing of the origin.
    cached_until: u32,
    last: Option<Look>,
    /// Every epoch begins with a wait, whatever the origin's speed.
    is_first_look: bool,
    /// The draws a second that the trainer took when it last was fed.
    demand: Option<f64>,
    /// Averages: the fresh draws a second, and the share of the prefetches that have arrived.
    supply: f64,
    arrived: f64,
    waited: f64,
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
            is_first_look: true,
            demand: None,
            supply: 0.0,
            arrived: 0.0,
            waited: 0.0,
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
        let Some(last) = self.last.filter(|last| last.place < place) else {
            (self.last, self.is_first_look) = (Some(Look { place, pace }), true);
            return;
        };
        let seconds = pace.seconds - last.pace.seconds;
        if seconds < LEAST_SECONDS || pace.drawn <= last.pace.drawn {
            return;
        }
        self.last = Some(Look { place, pace });
        let speed = (pace.drawn - last.pace.drawn) as f64 / seconds;
        let arrived = if pace.ordered == 0 { 1.0 } else { f64::from(pace.arrived) / f64::from(pace.ordered) };
        let weight = if self.is_first_look { 1.0 } else { seconds / (seconds + MEMORY) };
        self.supply += weight * (speed / self.rate - self.supply);
        self.arrived += weight * (arrived - self.arrived);
        if std::mem::take(&mut self.is_first_look) {
            return;
        }

        let stalled = (pace.stalled - last.pace.stalled).min(seconds);
        self.waited = (self.waited + (stalled - STARVED * seconds).min(LONGEST_WAIT)).clamp(0.0, PATIENCE);
        let fall = std::mem::replace(&mut self.fall, FALL);
        if stalled > STARVED * seconds {
            return self.rise(speed, stalled / seconds);
        }
        self.demand = Some(speed.max(0.95 * self.demand.unwrap_or(0.0)));
        // Fewer are ordered as the epoch's end comes near.
        let is_ending = f64::from(pace.ordered) < 0.97 * f64::from(last.pace.ordered);
        if self.rate == 1.0 || is_ending || place < self.cached_until {
            return;
        }
        if arrived < self.arrived - SLIPPING {
            self.set(self.rate * RISE.0);
        } else if arrived >= AHEAD.max(self.arrived - SLIPPING / 3.0) {
            self.set(self.rate * fall);
            self.fall = (fall * STEEPER).max(1.0 / RISE.1);
            self.waited = 0.0;
        }
    }

    /// One reader loses just the time that it waits. Among many, some read waits nearly always, however little the
    /// origin falls short, so there the speed that the trainer had is the better guide.
    fn rise(&mut self, speed: f64, stalled: f64) {
        if self.rate == 1.0 && self.waited < PATIENCE {
            return;
        }
        // If the trainer is starved well above the speed that it had, it has become faster.
        self.demand = self.demand.filter(|demand| speed < MARGIN * demand);
        let needed = self.demand.map_or(self.rate / (1.0 - stalled), |demand| demand / self.supply);
        self.set((MARGIN * needed).clamp(RISE.0 * self.rate, RISE.1 * self.rate));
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
        assert!(looks[70..100].iter().all(|&(rate, _)| rate == 4.0));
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
