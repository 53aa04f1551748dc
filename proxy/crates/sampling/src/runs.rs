//! The draws of a plan by group, computed on demand. It takes memory for each group, and none for a sample.
//!
//! Time passes in rounds. A run of neighbouring samples spreads its draws evenly over the rounds of its
//! stay, in an order of its own, and each round's draws are shuffled together. Checkpoints hold only the
//! runs and the seed, so all the arithmetic here is a format.

use std::ops::Range;

use awning_core::policy::SampleId;
use serde::{Deserialize, Serialize};

const MAX_ROUNDS: u32 = 1 << 23;
/// A round is held in memory while it is dealt.
const MAX_ROUND: u64 = 1 << 22;
/// Bounds the runs times the longest stay, which is what dealing a whole epoch costs.
const MAX_WORK: u64 = 1 << 32;
/// The draws in a round of a plain shuffle.
const SHUFFLE_ROUND: u32 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub(crate) first: SampleId,
    pub(crate) count: u32,
    /// More than `count` repeats the samples evenly, and fewer leaves some out.
    pub(crate) draws: u32,
    pub(crate) enter: u32,
    pub(crate) stay: u32,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Runs {
    seed: u64,
    /// Whether a miss fetches its sample's whole group.
    pub is_by_group: bool,
    /// Whether a reported sample is offered to the cache as an entry of its own.
    pub keeps_samples: bool,
    /// In the order in which they enter.
    runs: Vec<Run>,
    /// The draws of the runs up to each.
    ends: Vec<u32>,
    longest_stay: u32,
    rounds: u32,
}

/// In columns, which compress well.
#[derive(Serialize, Deserialize)]
struct Stored {
    seed: u64,
    is_by_group: bool,
    keeps_samples: bool,
    firsts: Vec<SampleId>,
    counts: Vec<u32>,
    draws: Vec<u32>,
    /// The rounds since the run before entered.
    gaps: Vec<u32>,
    stays: Vec<u32>,
}

impl From<Runs> for Stored {
    fn from(Runs { seed, is_by_group, keeps_samples, runs, .. }: Runs) -> Self {
        let column = |field: fn(&Run) -> u32| runs.iter().map(field).collect::<Vec<_>>();
        let enters = column(|run| run.enter);
        let before = std::iter::once(&0).chain(&enters);
        Self {
            seed,
            is_by_group,
            keeps_samples,
            firsts: column(|run| run.first),
            counts: column(|run| run.count),
            draws: column(|run| run.draws),
            gaps: enters.iter().zip(before).map(|(enter, before)| enter - before).collect(),
            stays: column(|run| run.stay),
        }
    }
}

impl TryFrom<Stored> for Runs {
    type Error = String;

    fn try_from(stored: Stored) -> Result<Self, String> {
        let Stored { seed, is_by_group, keeps_samples, firsts, counts, draws, gaps, stays } = stored;
        if [counts.len(), draws.len(), gaps.len(), stays.len()] != [firsts.len(); 4] {
            return Err("has columns of different lengths".into());
        }
        let mut enter = 0u32;
        let mut runs = Vec::with_capacity(firsts.len());
        for (at, first) in firsts.into_iter().enumerate() {
            enter = enter.saturating_add(gaps[at]);
            runs.push(Run { first, count: counts[at], draws: draws[at], enter, stay: stays[at] });
        }
        Ok(Self { is_by_group, keeps_samples, ..Self::new(seed, runs)? })
    }
}

/// SplitMix64's finaliser, over two numbers.
pub(crate) fn mix(one: u64, other: u64) -> u64 {
    let mut bits = one.wrapping_add(other.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// The place of `index` in a permutation of `0..count`: a Feistel network, run until it lands in range.
pub(crate) fn permute(mut index: u32, count: u32, key: u64) -> u32 {
    let half = (32 - (count - 1).leading_zeros()).div_ceil(2);
    let mask = (1 << half) - 1;
    loop {
        let (mut left, mut right) = (index >> half, index & mask);
        for round in 0..4 {
            (left, right) = (right, left ^ (mix(key, u64::from(right) * 4 + round) as u32 & mask));
        }
        index = (left << half) | right;
        if index < count {
            return index;
        }
    }
}

impl Runs {
    /// The error completes "the plan ...".
    pub(crate) fn new(seed: u64, mut runs: Vec<Run>) -> Result<Self, String> {
        runs.sort_by_key(|run| run.enter);
        let mut ends = Vec::with_capacity(runs.len());
        let mut total = 0u32;
        for run in &runs {
            if run.count == 0 || run.draws == 0 || run.stay == 0 {
                return Err("visits a group with no draws, or for no round".into());
            }
            if run.enter.saturating_add(run.stay) > MAX_ROUNDS {
                return Err(format!("has more than {MAX_ROUNDS} rounds"));
            }
            total = total.checked_add(run.draws).ok_or("has 2^32 draws or more")?;
            ends.push(total);
        }
        let longest_stay = runs.iter().map(|run| run.stay).max().unwrap_or(0);
        if runs.len() as u64 * u64::from(longest_stay) > MAX_WORK {
            return Err(format!(
                "has {} visits and a stay of {longest_stay} rounds, whose product is over 2^32",
                runs.len()
            ));
        }
        let rounds = runs.iter().map(|run| run.enter + run.stay).max().unwrap_or(0);
        let mut changes = vec![0i64; rounds as usize + 1];
        for run in &runs {
            changes[run.enter as usize] += i64::from(run.draws.div_ceil(run.stay));
            changes[(run.enter + run.stay) as usize] -= i64::from(run.draws.div_ceil(run.stay));
        }
        let mut in_round = 0;
        for change in changes {
            in_round += change;
            if in_round as u64 > MAX_ROUND {
                return Err(format!("has a round of more than {MAX_ROUND} draws"));
            }
        }
        Ok(Self { seed, is_by_group: false, keeps_samples: false, runs, ends, longest_stay, rounds })
    }

    /// Each of `samples` once, in an order that owes nothing to where they lie.
    pub(crate) fn shuffle(seed: u64, samples: u32) -> Self {
        let run =
            Run { first: 0, count: samples, draws: samples, enter: 0, stay: samples.div_ceil(SHUFFLE_ROUND) };
        Self::new(seed, vec![run]).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(crate) fn draws(&self) -> u32 {
        self.ends.last().copied().unwrap_or(0)
    }

    pub(crate) fn runs(&self) -> &[Run] {
        &self.runs
    }

    fn key(&self, number: usize) -> u64 {
        mix(self.seed, number as u64)
    }

    /// Keeps runs with fewer draws than rounds from all drawing in the same ones.
    fn phase(&self, number: usize) -> u64 {
        ((self.key(number) >> 32) * u64::from(self.runs[number].stay)) >> 32
    }

    /// How many of a run's draws come before a round.
    fn drawn_by(&self, number: usize, round: u32) -> u32 {
        let run = &self.runs[number];
        let stayed = round.saturating_sub(run.enter).min(run.stay);
        ((u64::from(run.draws) * u64::from(stayed) + self.phase(number)) / u64::from(run.stay)) as u32
    }

    /// The round of one of a run's draws.
    pub(crate) fn round_of(&self, number: usize, draw: u32) -> u32 {
        let run = &self.runs[number];
        let needed = (u64::from(draw) + 1) * u64::from(run.stay) - self.phase(number);
        run.enter + needed.div_ceil(run.draws.into()) as u32 - 1
    }

    pub(crate) fn sample(&self, number: usize, draw: u32) -> SampleId {
        let run = &self.runs[number];
        run.first + permute(draw % run.count, run.count, self.key(number))
    }

    /// The runs that may draw in a round. Those before them have left.
    fn around(&self, round: u32) -> Range<usize> {
        let first = self.runs.partition_point(|run| run.enter + self.longest_stay <= round);
        first..self.runs.partition_point(|run| run.enter <= round)
    }

    /// About where a round begins: the draws of all the runs that entered before it.
    pub(crate) fn draws_entered_before(&self, round: u32) -> u32 {
        self.runs.partition_point(|run| run.enter < round).checked_sub(1).map_or(0, |last| self.ends[last])
    }

    fn draws_before(&self, round: u32) -> u32 {
        let around = self.around(round);
        let of_those_gone = around.start.checked_sub(1).map_or(0, |last| self.ends[last]);
        of_those_gone + around.map(|number| self.drawn_by(number, round)).sum::<u32>()
    }

    /// The round that holds a position.
    pub(crate) fn round_at(&self, position: u32) -> u32 {
        let mut rounds = 0..self.rounds;
        while rounds.len() > 1 {
            let middle = rounds.start + rounds.len() as u32 / 2;
            if self.draws_before(middle) <= position {
                rounds.start = middle;
            } else {
                rounds.end = middle;
            }
        }
        rounds.start
    }

    /// A round's draws in their order, each as a run's number and one of its draws.
    fn round(&self, round: u32) -> Vec<(u32, u32)> {
        let mut draws = Vec::new();
        for number in self.around(round) {
            let own = self.drawn_by(number, round)..self.drawn_by(number, round + 1);
            draws.extend(own.map(|draw| (number as u32, draw)));
        }
        let key = mix(!self.seed, round.into());
        for last in 1..draws.len() {
            draws.swap(last, (((mix(key, last as u64) >> 32) * (last as u64 + 1)) >> 32) as usize);
        }
        draws
    }

    /// Finds samples by position, most quickly if the positions ascend.
    pub(crate) fn cursor(&self) -> Cursor<'_> {
        Cursor { runs: self, round: 0, start: 0, draws: Vec::new() }
    }

    /// What is left from a position on: the rest of that round's samples, and for each run the draws that
    /// later rounds hold.
    pub(crate) fn rest(&self, position: u32) -> (Vec<SampleId>, impl Iterator<Item = (usize, Range<u32>)>) {
        let round = self.round_at(position);
        let draws = self.round(round).into_iter().skip((position - self.draws_before(round)) as usize);
        let current = draws.map(|(number, draw)| self.sample(number as usize, draw)).collect();
        let later =
            (0..self.runs.len()).map(move |it| (it, self.drawn_by(it, round + 1)..self.runs[it].draws));
        (current, later.filter(|(_, draws)| !draws.is_empty()))
    }
}

pub(crate) struct Cursor<'a> {
    runs: &'a Runs,
    round: u32,
    /// The position of the first of `draws`.
    start: u32,
    draws: Vec<(u32, u32)>,
}

impl Cursor<'_> {
    /// The position is below the count of draws.
    pub(crate) fn at(&mut self, position: u32) -> SampleId {
        let end = self.start + self.draws.len() as u32;
        if !self.draws.is_empty() && (end..end.saturating_add(self.draws.len() as u32)).contains(&position) {
            self.load(self.round + 1, end);
        }
        if !(self.start..self.start + self.draws.len() as u32).contains(&position) {
            let round = self.runs.round_at(position);
            self.load(round, self.runs.draws_before(round));
        }
        let (number, draw) = self.draws[(position - self.start) as usize];
        self.runs.sample(number as usize, draw)
    }

    fn load(&mut self, round: u32, start: u32) {
        self.round = round;
        self.start = start;
        self.draws = self.runs.round(round);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(runs: &Runs) -> Vec<SampleId> {
        let mut cursor = runs.cursor();
        (0..runs.draws()).map(|position| cursor.at(position)).collect()
    }

    fn random_runs(rng: &mut fastrand::Rng) -> Runs {
        let mut first = 0;
        let run = |_| {
            let count = rng.u32(1..40);
            first += count;
            let draws = count * rng.u32(1..4);
            Run { first: first - count, count, draws, enter: rng.u32(..60), stay: rng.u32(1..50) }
        };
        Runs::new(7, (0..30).map(run).collect()).unwrap()
    }

    #[test]
    fn each_sample_is_drawn_as_often_as_its_run_says_from_any_position() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..30 {
            let runs = random_runs(&mut rng);
            let ids = all(&runs);
            for run in runs.runs() {
                for id in run.first..run.first + run.count {
                    assert_eq!(
                        ids.iter().filter(|&&drawn| drawn == id).count() as u32,
                        run.draws / run.count
                    );
                }
            }
            let position = rng.u32(..runs.draws());
            assert_eq!(runs.cursor().at(position), ids[position as usize]);

            let (mut rest, later) = runs.rest(position);
            for (number, draws) in later {
                assert!(runs.drawn_by(number, runs.round_of(number, draws.start) + 1) > draws.start);
                rest.extend(draws.map(|draw| runs.sample(number, draw)));
            }
            let mut expected = ids[position as usize..].to_vec();
            rest.sort_unstable();
            expected.sort_unstable();
            assert_eq!(rest, expected);
        }
    }

    #[test]
    fn a_shuffle_of_four_billion_samples_is_dealt_from_the_middle() {
        let runs = Runs::shuffle(1, u32::MAX);
        let mut cursor = runs.cursor();
        let ids: std::collections::HashSet<_> = (0..50_000).map(|at| cursor.at(3_000_000_000 + at)).collect();
        assert_eq!(ids.len(), 50_000);
        assert!((24_000..26_000).contains(&ids.iter().filter(|&&id| id < u32::MAX / 2).count()));
    }

    #[test]
    fn the_order_that_checkpoints_rely_on_never_changes() {
        let run = |first, enter| Run { first, count: 5, draws: 5, enter, stay: 3 };
        assert_eq!(all(&Runs::new(42, vec![run(0, 0), run(5, 1)]).unwrap()), [2, 1, 3, 9, 4, 0, 7, 6, 8, 5]);
    }

    #[test]
    fn a_round_that_would_not_fit_in_memory_is_refused() {
        let run = Run { first: 0, count: 1 << 30, draws: 1 << 30, enter: 0, stay: 2 };
        assert!(Runs::new(0, vec![run]).err().unwrap().contains("a round of more than"));
    }
}
