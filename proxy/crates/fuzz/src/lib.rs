//! A seeded mutation fuzzer for the parsers' own tests, so that it needs no second build.
//!
//! Each test tries 20,000 inputs, the same ones every time. With `AWNING_FUZZ_SECONDS` set, it tries new
//! ones for that long. An input that fails is printed, to become a test of its own.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const ROUNDS: u64 = 20_000;
const TOKENS: [&[u8]; 16] = [
    b"\r\n",
    b"\0\0\0\0",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\x80",
    "é".as_bytes(),
    b"18446744073709551615",
    b"18446744073709551616",
    b"ffffffffffffffff",
    b"77777777777",
    b"0",
    b"-",
    b",",
    b";",
    b"=",
    b"/",
];

/// Calls `check` with the seeds, and with mutations of them.
pub fn run(seeds: &[&[u8]], mut check: impl FnMut(&[u8])) {
    let limit =
        std::env::var("AWNING_FUZZ_SECONDS").ok().and_then(|text| text.parse().ok()).map(Duration::from_secs);
    let (mut rng, began) = (if limit.is_some() { Rng::new() } else { Rng::with_seed(0) }, Instant::now());
    let mut rounds = 0;
    while limit.map_or(rounds < ROUNDS, |limit| began.elapsed() < limit) {
        let mut input = seeds[rounds as usize % seeds.len()].to_vec();
        if rounds >= seeds.len() as u64 {
            (0..1 << rng.u32(..4)).for_each(|_| mutate(&mut input, seeds, &mut rng));
        }
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| check(&input))) {
            eprintln!("the input was b\"{}\"", input.escape_ascii());
            resume_unwind(panic);
        }
        rounds += 1;
    }
    eprintln!("{rounds} inputs");
}

fn mutate(input: &mut Vec<u8>, seeds: &[&[u8]], rng: &mut Rng) {
    let at = rng.usize(..=input.len());
    let most = 1 << rng.u32(..8);
    let span = at..input.len().min(at + rng.usize(..=most));
    let (token, other) = (TOKENS[rng.usize(..TOKENS.len())], seeds[rng.usize(..seeds.len())]);
    let (place, new) = match rng.u8(..7) {
        0 if at < input.len() => (at..at + 1, vec![input[at] ^ (1 << rng.u8(..8))]),
        1 => (span.clone(), span.map(|_| rng.u8(..)).collect()),
        2 => (span, Vec::new()),
        3 => (at..at, input[span].to_vec()),
        4 => (at..input.len().min(at + token.len()), token.to_vec()),
        5 => (at..input.len(), other[rng.usize(..=other.len())..].to_vec()),
        _ => (span, token.to_vec()),
    };
    input.splice(place, new);
}
