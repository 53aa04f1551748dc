//! Revalidation in bulk: one page of a listing renews up to a thousand neighbours of a stale object.
//!
//! Pages begin where earlier ones ended whenever that reaches the object, so they hardly overlap, in
//! whatever order the objects are read.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use awning_core::origin::{Origin, PageStart};
use awning_core::{ObjectName, Result, Time};
use awning_tiers::Data;
use parking_lot::Mutex;

use crate::freshness::Want;
use crate::store::Store;

/// A page costs the origin about as much as this many conditional reads.
const WORTHWHILE: usize = 10;
/// Conditional reads before the first listing, after one that was not worthwhile, and after a failed one.
const AT_FIRST: u32 = 2;
const AFTER_WASTE: u32 = 30;
const AFTER_FAILURE: u32 = 1000;
const MAX_BUCKETS: usize = 1000;
const MAX_PAGE_ENDS: usize = 50_000;

struct Bucket {
    /// How many more stale reads go without a listing.
    pause: u32,
    /// When that was decided.
    paused_at: Option<Time>,
    page_ends: BTreeSet<String>,
    /// One listing at a time, since each may make the ones behind it needless.
    turn: Arc<tokio::sync::Mutex<()>>,
}

pub(crate) struct Revalidator {
    origin: Arc<dyn Origin>,
    store: Arc<Store>,
    buckets: Mutex<HashMap<String, Bucket>>,
}

impl Revalidator {
    pub(crate) fn new(origin: Arc<dyn Origin>, store: Arc<Store>) -> Self {
        Self { origin, store, buckets: Mutex::default() }
    }

    fn with<T>(&self, bucket: &str, change: impl FnOnce(&mut Bucket) -> T) -> T {
        let mut buckets = self.buckets.lock();
        if buckets.len() > MAX_BUCKETS {
            buckets.clear();
        }
        let new =
            || Bucket { pause: AT_FIRST, paused_at: None, page_ends: BTreeSet::new(), turn: Arc::default() };
        change(buckets.entry(bucket.to_owned()).or_insert_with(new))
    }

    /// Counts a stale read against the pause, and says whether it must go without a listing. A pause lasts
    /// a TTL at most, so the end of one round of revalidation does not slow the next.
    fn spend_pause(&self, bucket: &str, want: Want) -> bool {
        self.with(bucket, |bucket| {
            let is_paused = bucket.pause > 0 && bucket.paused_at.is_none_or(|at| at >= want.since);
            bucket.pause = bucket.pause.saturating_sub(1);
            is_paused
        })
    }

    /// Says whether a listing renewed the object. If not, the caller asks for the object itself.
    pub(crate) async fn renew(&self, name: &ObjectName, stale: &Data, want: Want) -> bool {
        let (freshness, bucket) = (&self.store.freshness, name.bucket());
        if freshness.checks_every_read() || want.since > freshness.since() || self.spend_pause(bucket, want) {
            return false;
        }
        let _turn = self.with(bucket, |bucket| bucket.turn.clone()).lock_owned().await;
        if stale.checked() < want.since && !self.spend_pause(bucket, want) {
            let pause = match self.list_around(name).await {
                Ok(renewed) if renewed >= WORTHWHILE => 0,
                Ok(_) => AFTER_WASTE,
                Err(_) => AFTER_FAILURE,
            };
            self.with(bucket, |bucket| {
                bucket.pause = pause;
                bucket.paused_at = Some(freshness.now());
            });
        }
        stale.checked() >= want.since
    }

    /// Counts the entries that it renewed in the second half of their TTL, or later.
    async fn list_around(&self, name: &ObjectName) -> Result<usize> {
        let (freshness, bucket, key) = (&self.store.freshness, name.bucket(), name.key());
        let earlier_end = self
            .with(bucket, |it| it.page_ends.range::<str, _>((Unbounded, Excluded(key))).next_back().cloned());
        let mut renewed = 0;
        for after in [earlier_end.unwrap_or_default(), just_before(key)] {
            let began = freshness.now();
            let ageing = began.saturating_sub(freshness.ttl / 2).max(freshness.floor());
            let page = self.origin.list(bucket, "", PageStart::After(&after)).await?;
            for listed in &page.objects {
                let name = ObjectName::new(bucket, &listed.key);
                let Some(known) = self.store.tiers.object(&name, name.hash()) else { continue };
                let meta = known.meta();
                if meta.size == listed.size && meta.is_version(listed.etag.as_bytes(), listed.modified) {
                    renewed += usize::from(known.checked() < ageing);
                    known.renew(began);
                }
            }
            let Some(end) = page.objects.last().filter(|_| page.next_token.is_some()) else { break };
            self.with(bucket, |Bucket { page_ends, .. }| {
                // An end within this page would only start one that overlaps it.
                page_ends.retain(|other| *other <= after || *other > end.key);
                if page_ends.len() < MAX_PAGE_ENDS {
                    page_ends.insert(end.key.clone());
                }
            });
            if end.key.as_str() >= key {
                break;
            }
        }
        Ok(renewed)
    }
}

/// A listing starts after a key, so this is one that sorts just before `key`, with few keys between.
fn just_before(key: &str) -> String {
    let mut before = key.to_owned();
    if let Some(last @ '1'..='~') = before.pop() {
        before.extend([char::from(last as u8 - 1), '~']);
    }
    before
}

#[test]
fn the_marker_sorts_before_its_key() {
    assert_eq!(["a/17.png", "a/10", "고"].map(just_before), ["a/17.pnf~", "a/1", ""]);
}
