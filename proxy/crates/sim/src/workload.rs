//! Synthetic traces.

use awning_core::key_hash;
use fastrand::Rng;

use crate::trace::{Read, Trace};

#[derive(Clone, Copy)]
pub enum Workload {
    /// Every object once, in a new order each time round.
    Epochs,
    /// The object of rank `n` is read in proportion to `1 / n`.
    Zipf,
    /// Zipf reads of a tenth of the objects, taking turns with stretches of a scan through the rest.
    Scan,
    /// Epochs of three jobs at once, on datasets of a seventh, two sevenths and four sevenths.
    Jobs,
}

type Objects = Box<dyn FnMut() -> u32>;

impl Workload {
    pub fn generate(self, objects: u32, reads: usize, size: u32, seed: u64) -> Trace {
        let mut rng = Rng::with_seed(seed);
        let mut next: Objects = match self {
            Self::Epochs => epochs(0, objects, rng),
            Self::Zipf => zipf(objects, rng),
            Self::Scan => {
                let hot = (objects / 10).max(1);
                let (mut popular, mut scan) = (zipf(hot, rng), (hot..objects.max(hot + 1)).cycle());
                let mut turns = (0..2 * hot).cycle();
                Box::new(move || if turns.next() < Some(hot) { popular() } else { scan.next().unwrap_or(0) })
            }
            Self::Jobs => {
                let unit = (objects / 7).max(1);
                let mut jobs = [1, 2, 4].map(|share| epochs((share - 1) * unit, share * unit, rng.fork()));
                Box::new(move || jobs[rng.usize(..3)]())
            }
        };
        Trace { reads: (0..reads).map(|_| Read { key: key_hash(&next().to_le_bytes()), size }).collect() }
    }
}

fn epochs(first: u32, count: u32, mut rng: Rng) -> Objects {
    let mut left = Vec::new();
    Box::new(move || {
        if left.is_empty() {
            left.extend(first..first + count);
            rng.shuffle(&mut left);
        }
        left.pop().unwrap_or(first)
    })
}

fn zipf(count: u32, mut rng: Rng) -> Objects {
    let mut total = 0.0;
    let reach = (1..=count).map(|rank| {
        total += 1.0 / f64::from(rank);
        total
    });
    let reach: Vec<f64> = reach.collect();
    Box::new(move || {
        let point = rng.f64() * total;
        reach.partition_point(|&sum| sum < point) as u32
    })
}
