//! Revalidation in bulk: one page of a listing renews up to a thousand neighbours of a stale object.
//!
//! Listings run in the background. `sweeps` decides when one starts, and whether a read waits for it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use awning_core::origin::{Origin, PageStart};
use awning_core::{ObjectName, Result, nanos, spawn};
use awning_tiers::Data;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::declaring::declare_prefix;
use crate::freshness::Want;
use crate::store::Store;
use crate::sweeps::{Sweeps, WORTHWHILE, Yield};

/// The longest that one read waits, however well the sweeps are going.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

struct Bucket {
    origin: Arc<dyn Origin>,
    store: Arc<Store>,
    sweeps: Mutex<Sweeps>,
    /// Told after each page, and when a sweep ends.
    progress: Notify,
}

pub(crate) struct Revalidator {
    origin: Arc<dyn Origin>,
    store: Arc<Store>,
    buckets: Cache<String, Arc<Bucket>>,
}

impl Revalidator {
    pub(crate) fn new(origin: Arc<dyn Origin>, store: Arc<Store>) -> Self {
        Self { origin, store, buckets: Cache::new(1000) }
    }

    /// Says whether a listing renewed the object. If not, the caller asks for the object itself.
    pub(crate) async fn renew(&self, name: &ObjectName, stale: &Data, want: Want) -> bool {
        let freshness = &self.store.freshness;
        if freshness.checks_every_read(name.bucket()) || want.since > freshness.since_ahead(name.bucket()) {
            return false;
        }
        let new = || {
            let (origin, store) = (self.origin.clone(), self.store.clone());
            Ok::<_, ()>(Arc::new(Bucket { origin, store, sweeps: Mutex::default(), progress: Notify::new() }))
        };
        let Ok(bucket) = self.buckets.get_or_insert_with(name.bucket(), new) else { return false };
        let is_flood = bucket.sweeps.lock().note_stale(
            freshness.now(),
            freshness.ttl(name.bucket()),
            self.store.pacing(name.bucket()).delay(),
        );
        let deadline = freshness.now() + nanos(LONGEST_WAIT);
        let mut has_swept = false;
        loop {
            let mut progress = pin!(bucket.progress.notified());
            progress.as_mut().enable();
            if stale.checked() >= want.since {
                return true;
            }
            let now = freshness.now();
            if !has_swept && bucket.sweeps.lock().try_start(now) {
                has_swept = true;
                spawn(bucket.clone().sweep_around(name.clone()));
            }
            let Some(until) = bucket.sweeps.lock().wait_until(now).filter(|_| is_flood && now < deadline)
            else {
                return false;
            };
            let _ = timeout(Duration::from_nanos(until.min(deadline) - now), progress).await;
        }
    }
}

impl Bucket {
    /// Sweeps on from a key. If that finds little to do, the reader may be going backwards, so the key's
    /// folder is swept from its start.
    async fn sweep_around(self: Arc<Self>, name: ObjectName) {
        let (bucket, key) = (name.bucket(), name.key());
        let folder = &key[..key.rfind('/').map_or(0, |slash| slash + 1)];
        if let Some(peers) = &self.store.peers {
            declare_prefix(&**peers, bucket, folder).await;
        }
        let mut outcome = self.sweep(bucket, just_before(key)).await;
        if outcome.as_ref().is_ok_and(|&renewed| renewed < WORTHWHILE)
            && self.sweeps.lock().take_folder(folder)
        {
            outcome = self.sweep(bucket, folder.to_owned()).await;
        }
        let mut sweeps = self.sweeps.lock();
        if let Err(error) = outcome {
            tracing::debug!(error = error.message(), "cannot revalidate by listing");
            sweeps.note_waste();
        }
        sweeps.end();
        self.progress.notify_waiters();
    }

    /// Counts the entries that it renewed.
    async fn sweep(&self, bucket: &str, mut after: String) -> Result<usize> {
        let freshness = &self.store.freshness;
        let mut total = 0;
        loop {
            let (began, asked) = (freshness.now(), Instant::now());
            let ageing = began.saturating_sub(freshness.ttl(bucket) / 2).max(freshness.floor());
            // The listing is of the whole bucket, so it renews only what writes are sure to be told of.
            let declared = self.store.peers.as_ref().map(|peers| peers.declared());
            let mut page = self.origin.list(bucket, "", PageStart::After(&after)).await?;
            let mut found =
                Yield { listed: page.objects.len(), cached: 0, renewed: 0, took: asked.elapsed() };
            for listed in &page.objects {
                let name = ObjectName::new(bucket, &listed.key);
                let Some(known) = self.store.tiers.object(&name, name.hash()) else { continue };
                let meta = known.meta();
                if declared.as_ref().is_none_or(|is_declared| is_declared(name.path()))
                    && meta.size == listed.size
                    && meta.is_version(listed.etag.as_bytes(), listed.modified)
                {
                    found.cached += 1;
                    found.renewed += usize::from(known.checked() < ageing);
                    known.renew(began);
                }
            }
            total += found.renewed;
            self.sweeps.lock().note_page(&found, self.store.pacing(bucket).delay(), freshness.now());
            self.progress.notify_waiters();
            match page.objects.pop() {
                Some(last)
                    if found.renewed >= WORTHWHILE && page.next_token.is_some() && last.key > after =>
                {
                    after = last.key
                }
                _ => return Ok(total),
            }
        }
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
