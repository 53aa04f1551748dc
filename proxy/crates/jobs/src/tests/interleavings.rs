//! Two jobs plan, read, hang up and close in seeded orders, through swaps, failed saves and crashes. In the
//! model a plan never changes once it has been handed out, and an id always gives the same bytes.

use std::sync::Arc;

use awning_testing::FifoPolicy;
use serde_json::json;

use super::rig::{ANYONE, Rig};
use crate::{JobName, Route};

const SAMPLES: u32 = 200;
const SAMPLE_BYTES: usize = 2000;

fn sample(id: u32) -> Vec<u8> {
    id.to_le_bytes().repeat(SAMPLE_BYTES / 4)
}

struct Trainer {
    job: &'static str,
    epoch: u32,
    /// Empty until the epoch's plan has been handed out.
    plan: Vec<u32>,
    position: usize,
}

impl Trainer {
    async fn ask_for_plan(&mut self, rig: &Rig) {
        let Ok(plan) = rig.plan(self.job, self.epoch).await else { return };
        assert!(self.plan.is_empty() || self.plan == plan, "the plan of {} changed", self.job);
        let mut sorted = plan.clone();
        sorted.sort_unstable();
        assert!(sorted.into_iter().eq(0..SAMPLES));
        self.plan = plan;
    }

    fn next_ids(&self, count: usize) -> &[u32] {
        &self.plan[self.position..self.plan.len().min(self.position + count)]
    }

    async fn step(&mut self, rig: &Rig, count: usize) {
        if self.plan.is_empty() {
            return self.ask_for_plan(rig).await;
        }
        let ids = self.next_ids(count).to_vec();
        let expected: Vec<_> = ids.iter().map(|&id| (id, 200, sample(id))).collect();
        assert!(rig.batch(self.job, &ids).await == expected, "{} got other bytes", self.job);
        let report = json!({ "job": self.job, "ids": ids, "losses": vec![1.0; ids.len()] });
        assert_eq!(rig.call(Route::Importance, report).await.unwrap()["accepted"], ids.len());
        self.position += ids.len();
        if self.position == self.plan.len() {
            *self = Self { job: self.job, epoch: self.epoch + 1, plan: Vec::new(), position: 0 };
        }
    }
}

#[tokio::test(start_paused = true)]
async fn plans_stay_frozen_and_samples_stay_right() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new().await;
        (0..SAMPLES).for_each(|id| rig.origin.put(&format!("loose/{id:03}"), sample(id)));
        for (file, ids) in [("tokens/0.bin", 0..70), ("tokens/1.bin", 70..SAMPLES)] {
            rig.origin.put(file, ids.flat_map(sample).collect::<Vec<_>>());
        }
        let loose = json!({ "job": "loose", "bucket": "data", "prefix": "loose/", "seed": seed });
        let tokens = json!({
            "job": "tokens", "bucket": "data", "prefix": "tokens/", "seed": seed,
            "format": "tokens", "dtype": "uint16", "length": SAMPLE_BYTES / 2,
        });
        for definition in [loose, tokens] {
            assert_eq!(rig.call(Route::Job, definition).await.unwrap()["samples"], SAMPLES);
        }
        let mut trainers =
            ["loose", "tokens"].map(|job| Trainer { job, epoch: 0, plan: Vec::new(), position: 0 });
        for _ in 0..120 {
            let trainer = &mut trainers[rng.usize(..2)];
            match rng.u8(..20) {
                0 => trainer.ask_for_plan(&rig).await,
                1 => drop(rig.begin_batch(trainer.job, trainer.next_ids(30)).await),
                2 => drop(rig.jobs.close(ANYONE, &JobName { job: trainer.job.into() }).await.unwrap()),
                3 => {
                    let policy = rng.bool().then(|| Arc::new(FifoPolicy::default()) as _);
                    rig.tiers.install(policy).await.unwrap().unwrap();
                }
                4 => drop(rig.logs.fail_next_write()),
                5 => rig.jobs.keep_up().await,
                6 => rig = rig.restarted().await,
                _ => trainer.step(&rig, rng.usize(1..50)).await,
            }
        }
        assert!(trainers.iter().all(|trainer| trainer.epoch > 0), "seed {seed} never ended an epoch");
    }
}
