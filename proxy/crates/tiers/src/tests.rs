//! The tiers with keepers that run only when a test steps them.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use awning_core::policy::NoHints;
use awning_core::{ErrorKind, Meta, ObjectName};
use awning_numa::Node;
use awning_testing::FifoPolicy;
use futures::FutureExt;

use crate::{Admission, Config, Data, DiskConfig, PartitionKeeper, Permit, Tiers};

const MEMORY: u64 = 1 << 20;

struct TestPermit {
    key: Arc<[u8]>,
    is_revoked: Arc<AtomicBool>,
}

impl Permit for TestPermit {
    fn key(&self) -> &Arc<[u8]> {
        &self.key
    }

    fn is_revoked(&self) -> bool {
        self.is_revoked.load(SeqCst)
    }

    fn unless_revoked(&self, store: impl FnOnce()) {
        if !self.is_revoked() {
            store();
        }
    }

    fn finish(self, _: Data) {}
}

struct Rig {
    tiers: Arc<Tiers>,
    keepers: Vec<PartitionKeeper>,
}

fn name(key: u8) -> ObjectName {
    ObjectName::new("b", &key.to_string())
}

impl Rig {
    async fn new() -> Self {
        let config = Config {
            memory: MEMORY,
            partitions: vec![Node { id: None, cpus: Vec::new() }; 2],
            disk: DiskConfig::default(),
            hints: Arc::new(NoHints),
            faults: tokio::sync::mpsc::unbounded_channel().0,
        };
        let (tiers, keepers) = Tiers::open(config).await.unwrap();
        Self { tiers, keepers }
    }

    /// Offers `size` bytes that are all `version`. Setting the flag that it gives revokes the offer.
    fn offer(&self, key: u8, version: u8, size: usize) -> Arc<AtomicBool> {
        let is_revoked = Arc::<AtomicBool>::default();
        let permit = TestPermit { key: name(key).as_bytes().into(), is_revoked: is_revoked.clone() };
        let data =
            Data::new(Meta::pack(size as u64, &Default::default()), vec![version; size].into(), 0, None);
        self.tiers.admit(
            permit,
            Admission { sample: name(key).hash(), to_memory: true, to_disk: false, may_evict: true },
            data,
        );
        is_revoked
    }

    fn get(&self, key: u8) -> Option<Data> {
        self.tiers.object(&name(key), name(key).hash())
    }

    /// Steps the keepers until the call has ended.
    fn run<T>(&mut self, call: impl AsyncFnOnce(&Tiers) -> T) -> T {
        let mut call = pin!(tokio::task::unconstrained(call(&self.tiers)));
        loop {
            if let Some(outcome) = call.as_mut().now_or_never() {
                return outcome;
            }
            let busy = self.keepers.iter_mut().map(PartitionKeeper::step).filter(|&ran| ran).count();
            assert!(busy > 0, "the call waits, and no keeper has anything to do");
        }
    }

    fn settle(&mut self) {
        for keeper in &mut self.keepers {
            while keeper.step() {}
        }
    }
}

#[tokio::test]
async fn without_a_policy_the_cache_fills_once_and_a_policy_then_evicts_what_it_found() {
    let mut rig = Rig::new().await;
    (0..40).for_each(|key| drop(rig.offer(key, 1, 100_000)));
    rig.settle();
    assert!(rig.get(0).is_some() && rig.get(39).is_none());

    rig.run(async |tiers| tiers.install(Some(Arc::new(FifoPolicy::default()))).await).unwrap().unwrap();
    (40..80).for_each(|key| drop(rig.offer(key, 1, 100_000)));
    rig.settle();
    assert!(rig.get(0).is_none() && rig.get(79).is_some());
}

#[tokio::test]
async fn a_dead_keeper_fails_the_check_a_swap_and_an_invalidation() {
    let mut rig = Rig::new().await;
    rig.tiers.check().unwrap();
    rig.keepers.pop();
    assert_eq!(rig.tiers.check().unwrap_err().kind(), ErrorKind::Internal);
    assert!(rig.run(async |tiers| tiers.install(None).await).is_err());
    assert!(rig.run(async |tiers| tiers.forget(&[name(0)], || {}).await).is_err());
}

#[tokio::test]
async fn only_current_bytes_are_found_and_held_ones_never_change() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new().await;
        let mut versions = [0; 16];
        let mut offers = HashMap::<u8, Vec<Arc<AtomicBool>>>::new();
        let mut held = Vec::new();
        let mut hits = 0;
        for _ in 0..400 {
            let key = rng.u8(..16);
            let version = &mut versions[usize::from(key)];
            match rng.u8(..12) {
                0..4 => offers.entry(key).or_default().push(rig.offer(key, *version, rng.usize(1..120_000))),
                4..7 => _ = rig.keepers[rng.usize(..2)].step(),
                7 => {
                    *version += 1;
                    let open = offers.remove(&key).unwrap_or_default();
                    let revoke = || open.iter().for_each(|offer| offer.store(true, SeqCst));
                    rig.run(async |tiers| tiers.forget(&[name(key)], revoke).await).unwrap();
                }
                8 => {
                    let policy = rng.bool().then(|| Arc::new(FifoPolicy::default()) as _);
                    rig.run(async |tiers| tiers.install(policy).await).unwrap().unwrap();
                }
                _ => {
                    hits += usize::from(rig.get(key).is_some());
                    held.extend(rig.get(key).map(|data| (*version, data)));
                    held.drain(..held.len().saturating_sub(3));
                }
            }
            for (version, data) in &held {
                assert!(
                    data.to_bytes(0..data.len()) == vec![*version; data.meta().size as usize],
                    "seed {seed}"
                );
            }
            assert!(rig.tiers.partitions().all(|(_, usage)| usage.bytes <= MEMORY / 2), "seed {seed}");
        }
        assert!(hits > 10, "seed {seed} hardly hit");
    }
}
