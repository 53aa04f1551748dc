//! Runs a parser's test on edits of valid inputs, since random bytes never get past its first check.

pub use bolero;

const SEEDED_SCRIPTS: usize = 20_000;

/// Calls `check` with the seeds and with edits of them. `cargo test` tries the same edits every time, and
/// `cargo bolero test` lets coverage guide them.
#[macro_export]
macro_rules! fuzz {
    ($seeds:expr, $check:expr $(,)?) => {{
        let seeds: &[&[u8]] = $seeds;
        let check = std::sync::Mutex::new($crate::run_seeded(seeds, $check));
        $crate::bolero::check!().with_iterations(0).for_each(|script: &[u8]| {
            check.lock().unwrap_or_else(std::sync::PoisonError::into_inner)(&$crate::edited(seeds, script));
        });
    }};
}

/// The script's first byte picks a seed. Each edit is then an offset of two bytes, how many bytes to take
/// out there, how many to put in, and those bytes.
pub fn edited(seeds: &[&[u8]], script: &[u8]) -> Vec<u8> {
    let Some((&choice, mut edits)) = script.split_first() else { return Vec::new() };
    let mut input = seeds[usize::from(choice) % seeds.len()].to_vec();
    while let Some((&[low, high, removed, added], rest)) = edits.split_first_chunk() {
        let start = usize::from(u16::from_le_bytes([low, high])) % (input.len() + 1);
        let end = input.len().min(start + usize::from(removed));
        let (new, rest) = rest.split_at(rest.len().min(added.into()));
        input.splice(start..end, new.iter().copied());
        edits = rest;
    }
    input
}

pub fn run_seeded<F: FnMut(&[u8])>(seeds: &[&[u8]], mut check: F) -> F {
    seeds.iter().for_each(|seed| check(seed));
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..SEEDED_SCRIPTS {
        let mut script = vec![rng.u8(..)];
        for _ in 0..rng.u8(1..4) {
            let added = rng.u8(..5);
            let removed = if rng.bool() { added } else { rng.u8(..) >> rng.u8(..8) };
            script.extend([rng.u8(..), rng.u8(..), removed, added]);
            script.extend((0..added).map(|_| [0, 0xFF, b'9', rng.u8(..)][rng.usize(..4)]));
        }
        check(&edited(seeds, &script));
    }
    check
}
