//! Revalidation in bulk: one page of a listing renews up to a thousand neighbours of a stale object.

use std::collections::HashMap;

use awning_core::ObjectName;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Want;
use crate::{Data, Engine};

/// A page costs the origin about as much as this many conditional reads.
const WORTHWHILE: usize = 10;
/// Conditional reads before the first listing, after one that was not worthwhile, and after a failed one.
const AT_FIRST: u32 = 2;
const AFTER_WASTE: u32 = 50;
const AFTER_FAILURE: u32 = 1000;
const MAX_BUCKETS: usize = 10_000;

pub(super) struct Revalidation {
    /// By bucket: how many more stale reads go without a listing.
    pauses: Mutex<HashMap<String, u32>>,
    /// Few at a time, since each may make the ones behind it needless.
    listing: Semaphore,
}

impl Default for Revalidation {
    fn default() -> Self {
        Self { pauses: Mutex::default(), listing: Semaphore::new(2) }
    }
}

impl Revalidation {
    fn is_paused(&self, bucket: &str) -> bool {
        let mut pauses = self.pauses.lock();
        if pauses.len() > MAX_BUCKETS {
            pauses.clear();
        }
        let pause = pauses.entry(bucket.to_owned()).or_insert(AT_FIRST);
        std::mem::replace(pause, pause.saturating_sub(1)) > 0
    }
}

impl Engine {
    /// Says whether a listing renewed the object. If not, the caller asks for the object itself.
    pub(super) async fn revalidate_by_listing(&self, name: &ObjectName, stale: &Data, want: Want) -> bool {
        let (state, bucket) = (&self.reads.revalidation, name.bucket());
        if self.clock.ttl == 0 || want.since > self.clock.fresh_since() || state.is_paused(bucket) {
            return false;
        }
        let _turn = state.listing.acquire().await;
        if stale.checked() < want.since && !state.is_paused(bucket) {
            let began = self.clock.now();
            let pause = match self.origin.list(bucket, "", &just_before(name.key()), None).await {
                Ok(page) => {
                    let renewed = page.objects.iter().filter(|listed| {
                        let known = self.known(&ObjectName::new(bucket, &listed.key)).filter(|known| {
                            let meta = known.meta();
                            meta.size == listed.size
                                && meta.is_version(listed.etag.as_bytes(), listed.modified())
                        });
                        known.inspect(|known| known.renew(began)).is_some()
                    });
                    // The last page is short wherever it starts, which says nothing of the bucket.
                    if renewed.count() < WORTHWHILE.min(page.objects.len().max(2)) { AFTER_WASTE } else { 0 }
                }
                Err(_) => AFTER_FAILURE,
            };
            state.pauses.lock().insert(bucket.to_owned(), pause);
        }
        stale.checked() >= want.since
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
