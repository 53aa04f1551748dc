//! Fills, writes, evictions, swaps and hang-ups in seeded orders, against a model of what a read may see:
//! all of one version, and none older than the last write that had been acknowledged when it began.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use awning_core::Error;
use awning_testing::FifoPolicy;
use awning_tiers::BLOCK;
use tokio::task::JoinHandle;

use super::rig::{Rig, name, read};
use crate::Location;

/// By key. Together they do not fit, and the last is cached in blocks.
const SIZES: [usize; 5] = [10, 3000, 700_000, 900_000, BLOCK as usize + 5000];
const MEMORY: u64 = 3 << 20;

/// The versions of one key. Every byte of a version is its number.
#[derive(Default)]
struct Versions {
    acknowledged: AtomicU8,
    stored: AtomicU8,
}

struct World {
    rig: Rig,
    model: [Arc<Versions>; SIZES.len()],
    reads: Vec<JoinHandle<()>>,
    others: Vec<JoinHandle<()>>,
}

impl World {
    fn read(&mut self, key: usize) {
        let (reader, versions) = (self.rig.reader.clone(), self.model[key].clone());
        self.reads.push(tokio::spawn(async move {
            let oldest = versions.acknowledged.load(SeqCst);
            match read(&reader, Location::Object(&name(&key.to_string()))).await {
                Ok((_, bytes)) => {
                    assert!(bytes == vec![bytes[0]; SIZES[key]], "key {key} mixes versions");
                    assert!(bytes[0] >= oldest, "key {key} gave version {} after {oldest}", bytes[0]);
                }
                Err(error) if error.is_version_gone() => assert!(versions.stored.load(SeqCst) > oldest),
                Err(error) => assert_eq!(error.message(), "injected"),
            }
        }));
    }

    /// As the node passes a write through.
    fn write(&mut self, key: usize) {
        let (reader, origin, versions) =
            (self.rig.reader.clone(), self.rig.origin.clone(), self.model[key].clone());
        self.others.push(tokio::spawn(async move {
            let names = [name(&key.to_string())];
            reader.forget(&names).await.unwrap();
            let version = versions.stored.fetch_add(1, SeqCst) + 1;
            origin.put(names[0].key(), vec![version; SIZES[key]]);
            reader.forget(&names).await.unwrap();
            versions.acknowledged.fetch_max(version, SeqCst);
        }));
    }

    fn swap(&mut self, evicts: bool) {
        let tiers = self.rig.tiers.clone();
        let policy = evicts.then(|| Arc::new(FifoPolicy::default()) as _);
        self.others.push(tokio::spawn(async move { tiers.install(policy).await.unwrap().unwrap() }));
    }

    /// Lets everything end, and fails if any of it has failed or hangs.
    async fn settle(&mut self, seed: u64) {
        let tasks: Vec<_> = self.reads.drain(..).chain(self.others.drain(..)).collect();
        for _ in 0..1000 {
            while self.rig.origin.release(0) || self.rig.keepers.iter_mut().any(|keeper| keeper.step()) {}
            tokio::time::advance(Duration::from_millis(1)).await;
            if tasks.iter().all(JoinHandle::is_finished) {
                break;
            }
        }
        for task in tasks {
            assert!(task.is_finished(), "seed {seed} hangs");
            assert!(!task.await.is_err_and(|error| error.is_panic()), "seed {seed} fails");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_read_is_stale_mixed_or_stuck() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rig = Rig::new(MEMORY, Duration::MAX).await;
        SIZES.iter().enumerate().for_each(|(key, &size)| rig.origin.put(&key.to_string(), vec![0; size]));
        rig.origin.hold();
        let mut world = World { rig, model: Default::default(), reads: Vec::new(), others: Vec::new() };
        for _ in 0..200 {
            let key = rng.usize(..SIZES.len());
            match rng.u8(..40) {
                0..7 => world.read(key),
                7 => world
                    .rig
                    .reader
                    .reads(name("").bucket(), None)
                    .ahead(Location::Object(&name(&key.to_string()))),
                8..10 => world.write(key),
                10 => world.swap(rng.u8(..4) > 0),
                11 => rng.choice(&world.reads).into_iter().for_each(JoinHandle::abort),
                12 => world.rig.origin.fail_next_call(Error::unavailable("injected")),
                13..19 => _ = world.rig.origin.release(rng.usize(..)),
                _ => _ = world.rig.keepers[rng.usize(..2)].step(),
            }
            tokio::time::advance(Duration::from_micros(100)).await;
        }
        world.settle(seed).await;
        (0..SIZES.len()).for_each(|key| world.read(key));
        world.settle(seed).await;
    }
}
