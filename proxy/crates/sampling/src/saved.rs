//! A plan, or only its stretches, in the compact form that checkpoints hold: a version, and then postcard's
//! encoding under Zstandard. Errors complete "the plan ...".

use std::io::Read;

use awning_core::log::encode;
use awning_core::policy::{Draws, SampleId};

use crate::{Dealing, INSTALLED, Plan, Runs, Stretch, Stretches};

/// The first byte: of a plan that is whole, of one that is paced, of stretches alone, and of a dealing that
/// is followed by either of the first two with its byte.
const WHOLE: u8 = 1;
const PACED: u8 = 2;
const STRETCHES: u8 = 3;
const DEALT: u8 = 4;
/// The most bytes that a plan may unpack to, beside 12 for each sample, and in all.
const MAX_PLAN: (u64, u64) = (64 << 20, 2 << 30);
const MAX_STRETCHES: u64 = 1 << 20;

fn pack(version: u8, plain: &[u8]) -> Vec<u8> {
    // It fails only if reading from memory does.
    [vec![version], zstd::encode_all(plain, 1).unwrap_or_default()].concat()
}

fn unpack(saved: &[u8], versions: &[u8], most: u64) -> Result<(u8, Vec<u8>), String> {
    let Some((&version, packed)) = saved.split_first().filter(|(version, _)| versions.contains(version))
    else {
        return Err("was not saved by this version of Awning or an earlier one".into());
    };
    let mut plain = Vec::new();
    let unpacked = zstd::Decoder::new(packed).and_then(|it| it.take(most).read_to_end(&mut plain));
    unpacked.map_err(|error| format!("is damaged: {error}"))?;
    Ok((version, plain))
}

impl Plan {
    /// The same for plans with the same order, however much of each has been handed out.
    pub fn digest(&self) -> u64 {
        awning_core::key_hash(&encode(&(self.listed(), &self.runs, &self.dealing)))
    }

    pub fn save(&self) -> Vec<u8> {
        let order = (self.listed(), &self.draws.weights, &self.runs);
        let (version, plain) = match &self.stretches {
            Some(stretches) => (PACED, encode(&(order, stretches.list(0)))),
            None => (WHOLE, encode(&order)),
        };
        match &self.dealing {
            Some(dealing) => pack(DEALT, &[encode(&(dealing, version)), plain].concat()),
            None => pack(version, &plain),
        }
    }

    pub fn restore(epoch: u32, samples: usize, saved: &[u8]) -> Result<Self, String> {
        let (version, plain) =
            unpack(saved, &[WHOLE, PACED, DEALT], (MAX_PLAN.0 + 12 * samples as u64).min(MAX_PLAN.1))?;
        if version != DEALT {
            return Self::decode(epoch, samples, &plain, version == PACED);
        }
        let ((dealing, version), rest): ((Dealing, u8), _) =
            postcard::take_from_bytes(&plain).map_err(|_| "is damaged")?;
        Self::decode(epoch, samples, rest, version == PACED)?.dealt(dealing)
    }

    fn decode(epoch: u32, samples: usize, plain: &[u8], is_paced: bool) -> Result<Self, String> {
        let ((ids, weights, runs), rest): ((Vec<SampleId>, _, Runs), _) =
            postcard::take_from_bytes(plain).map_err(|_| "is damaged")?;
        if runs.draws() as usize > samples {
            return Err(format!("has {} draws by group, but the job has {samples} samples", runs.draws()));
        }
        let listed = ids.len();
        let plan = Self::new(epoch, INSTALLED.to_owned(), samples, Draws { ids, weights }, listed, runs)?;
        if is_paced { plan.paced(postcard::from_bytes(rest).map_err(|_| "is damaged")?) } else { Ok(plan) }
    }
}

impl Stretches {
    pub fn save(&self) -> Vec<u8> {
        pack(STRETCHES, &encode(&self.list(0)))
    }

    pub fn restore(saved: &[u8]) -> Result<Vec<Stretch>, String> {
        let (_, plain) = unpack(saved, &[STRETCHES], MAX_STRETCHES)?;
        postcard::from_bytes(&plain).map_err(|_| "is damaged".into())
    }
}

#[test]
fn fuzz_a_saved_plan_is_refused_or_draws_only_the_jobs_samples() {
    let draws = Draws { ids: vec![1, 2], weights: Vec::new() };
    let repeats = vec![awning_core::policy::Repeat { first: 0, count: 4, draws: 3 }];
    let plan = Plan::new(0, String::new(), 9, draws, 2, Runs::shuffle(5, 9)).unwrap();
    let plan = plan.paced(vec![Stretch { fresh: 6, repeats }]).unwrap();
    awning_testing::fuzz!(&[&zstd::decode_all(&plan.save()[1..]).unwrap()], |bytes| {
        for plan in [false, true].into_iter().flat_map(|is_paced| Plan::decode(0, 9, bytes, is_paced)) {
            assert!(plan.share(crate::Deal::WHOLE, 0, plan.made().min(20)).ids.iter().all(|&id| id < 9));
        }
    });
}
