//! A fill is one fetch that any number of reads share. It runs in a task of its own, so it outlives them.
//!
//! A fill stays in the table until the tiers have been offered its bytes, so a read finds one or the other.
//! A write revokes it and takes it out: those who wait still get its bytes, but the cache and later reads
//! don't.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use awning_core::{Result, Time, key_hash};
use awning_tiers::{Data, Source};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::Account;
use crate::account::Payer;

const SHARDS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// Someone waits for the bytes.
    Now,
    /// The bytes wait outside the cache for their first read, so they displace nothing.
    Ahead,
}

#[derive(Clone)]
pub struct Found {
    pub data: Data,
    pub source: Source,
    /// For a large object: the fills of its first blocks, which the same reply feeds.
    pub(crate) first_blocks: Vec<Arc<Fill>>,
}

impl Found {
    pub(crate) fn new(data: Data, source: Source) -> Self {
        Self { data, source, first_blocks: Vec::new() }
    }
}

/// Why a read must get its bytes without the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bypass {
    /// The budget in transit had no room for them.
    NoMemory,
    /// The origin gives no size, or nothing that could keep an object's blocks to one version.
    Uncacheable,
    /// The fill ended without an answer: a prefetch that nobody came for, or a task that died.
    Abandoned,
    /// The node that owns them did not give them.
    PeerFailed,
}

#[derive(Clone)]
pub enum Outcome {
    Found(Found),
    Bypass(Bypass),
}

pub(crate) struct Fill {
    /// The origin's answer is at least as new as this.
    pub(crate) began: Time,
    pub(crate) intent: Intent,
    payer: Payer,
    is_revoked: AtomicBool,
    /// True for a prefetch until its first read comes.
    is_unclaimed: AtomicBool,
    /// Whether a prefetch has its bytes.
    has_arrived: AtomicBool,
    changed: Notify,
    outcome: SetOnce<Result<Outcome>>,
}

impl Fill {
    /// Says whether this is the first read of a prefetch.
    pub(crate) fn claim(&self) -> bool {
        let is_first = self.is_unclaimed.swap(false, SeqCst);
        if is_first {
            self.changed.notify_one();
        }
        is_first
    }

    pub(crate) fn is_done(&self) -> bool {
        self.outcome.initialized()
    }

    pub(crate) async fn wait(&self) -> Result<Outcome> {
        self.outcome.wait().await.clone()
    }

    fn is_prefetch_of(&self, account: &Arc<Account>) -> bool {
        self.payer.0.as_ref().is_some_and(|payer| Arc::ptr_eq(payer, account))
            && self.is_unclaimed.load(SeqCst)
    }

    fn revoke(&self) {
        self.is_revoked.store(true, SeqCst);
        self.changed.notify_one();
    }
}

type Shard = Mutex<HashMap<Arc<[u8]>, Arc<Fill>>>;

#[derive(Default)]
pub(crate) struct Fills([Shard; SHARDS]);

impl Fills {
    fn shard(&self, hash: u64) -> &Shard {
        &self.0[hash as usize % SHARDS]
    }

    /// The key's fill, and its permit if the caller is the one to run it.
    pub(crate) fn join(
        self: &Arc<Self>,
        hash: u64,
        key: &[u8],
        now: Time,
        intent: Intent,
        payer: &Payer,
    ) -> (Arc<Fill>, Option<FillPermit>) {
        let mut shard = self.shard(hash).lock();
        if let Some(fill) = shard.get(key) {
            return (fill.clone(), None);
        }
        let fill = Arc::new(Fill {
            began: now,
            intent,
            payer: payer.clone(),
            is_revoked: AtomicBool::new(false),
            is_unclaimed: AtomicBool::new(intent == Intent::Ahead),
            has_arrived: AtomicBool::new(false),
            changed: Notify::new(),
            outcome: SetOnce::new(),
        });
        let key: Arc<[u8]> = key.into();
        shard.insert(key.clone(), fill.clone());
        (fill.clone(), Some(FillPermit { fills: self.clone(), key, hash, fill }))
    }

    pub(crate) fn intent_of(&self, hash: u64, key: &[u8]) -> Option<Intent> {
        self.shard(hash).lock().get(key).map(|fill| fill.intent)
    }

    pub(crate) fn revoke(&self, key: &[u8]) {
        if let Some(fill) = self.shard(key_hash(key)).lock().remove(key) {
            fill.revoke();
        }
    }

    pub(crate) fn revoke_prefix(&self, prefix: &[u8]) {
        self.revoke_all(|key, _| key.starts_with(prefix));
    }

    pub(crate) fn recall_prefetches(&self, account: &Arc<Account>) {
        self.revoke_all(|_, fill| fill.is_prefetch_of(account));
    }

    pub(crate) fn count_prefetches(&self, account: &Arc<Account>) -> (u32, u32) {
        let mut ordered = 0;
        let mut arrived = 0;
        for shard in &self.0 {
            for fill in shard.lock().values().filter(|fill| fill.is_prefetch_of(account)) {
                ordered += 1;
                arrived += u32::from(fill.has_arrived.load(SeqCst));
            }
        }
        (ordered, arrived)
    }

    fn revoke_all(&self, is_meant: impl Fn(&[u8], &Fill) -> bool) {
        for shard in &self.0 {
            for (_, fill) in shard.lock().extract_if(|key, fill| is_meant(key, fill)) {
                fill.revoke();
            }
        }
    }
}

/// The duty to finish a fill. Dropping it unfinished tells the reads that it was abandoned.
pub(crate) struct FillPermit {
    fills: Arc<Fills>,
    pub(crate) key: Arc<[u8]>,
    pub(crate) hash: u64,
    pub(crate) fill: Arc<Fill>,
}

impl FillPermit {
    pub(crate) fn is_unclaimed(&self) -> bool {
        self.fill.is_unclaimed.load(SeqCst)
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.fill.is_revoked.load(SeqCst)
    }

    /// Whether it is a prefetch that no read waits for, and that none can find any more.
    pub(crate) fn is_unwanted(&self) -> bool {
        self.is_revoked() && self.is_unclaimed()
    }

    pub(crate) fn note_arrival(&self) {
        self.fill.has_arrived.store(true, SeqCst);
    }

    /// Waits for a prefetch's first read, and says whether one came.
    pub(crate) async fn wait_for_claim(&self, patience: Duration) -> bool {
        if self.is_unclaimed() && !self.is_revoked() {
            let _ = tokio::time::timeout(patience, self.fill.changed.notified()).await;
        }
        !self.is_unclaimed()
    }

    /// No write can revoke the fill while `store` runs.
    pub(crate) fn unless_revoked(&self, store: impl FnOnce()) {
        let _shard = self.fills.shard(self.hash).lock();
        if !self.is_revoked() {
            store();
        }
    }

    /// Leaves the table first, so that a read which needs more than this brought can start another fill.
    pub(crate) fn finish(&self, outcome: Result<Outcome>) {
        if self.fill.is_done() {
            return;
        }
        let mut shard = self.fills.shard(self.hash).lock();
        if !self.is_revoked() {
            shard.remove(&self.key);
        }
        drop(shard);
        let _ = self.fill.outcome.set(outcome);
    }

    pub(crate) fn bypass(&self, reason: Bypass) {
        tracing::debug!(?reason, "the fill has nothing to share");
        self.finish(Ok(Outcome::Bypass(reason)));
    }
}

impl Drop for FillPermit {
    fn drop(&mut self) {
        self.finish(Ok(Outcome::Bypass(Bypass::Abandoned)));
    }
}
