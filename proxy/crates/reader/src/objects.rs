//! Finds an object's current version: in the cache, by revalidating it, or with one request to the origin.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::origin::{ByteStream, Opened, Origin};
use awning_core::{Meta, ObjectName, Result, Time, Version, nanos, spawn};
use awning_tiers::{BLOCK, Data, Source};
use futures::{StreamExt, stream};

use crate::account::Payer;
use crate::download::{ATTEMPTS, Download};
use crate::fills::{Fill, FillPermit};
use crate::freshness::Want;
use crate::parts::Parts;
use crate::pending::Pending;
use crate::revalidate::Revalidator;
use crate::store::{Purpose, Store, TRANSIT_WAIT};
use crate::{Bypass, Found, Intent, Need, Outcome, Span};

/// After the origin fails, stale entries that may be served are served without asking it for this long.
const OUTAGE: Duration = Duration::from_secs(2);

enum Fetched {
    Unchanged(Data),
    Whole(Data, Source),
    /// With the fills of a large object's first blocks.
    Headers(Data, Vec<Arc<Fill>>),
    Bypass(Bypass),
}

pub(crate) struct Objects {
    pub(crate) origin: Arc<dyn Origin>,
    pub(crate) store: Arc<Store>,
    revalidator: Revalidator,
    /// How far past the TTL an entry may be served while the origin is down.
    serve_stale: Time,
    origin_failed_at: AtomicU64,
}

impl Objects {
    pub(crate) fn new(origin: Arc<dyn Origin>, store: Arc<Store>, serve_stale: Duration) -> Self {
        Self {
            revalidator: Revalidator::new(origin.clone(), store.clone()),
            origin,
            store,
            serve_stale: nanos(serve_stale),
            origin_failed_at: AtomicU64::new(0),
        }
    }

    pub(crate) fn parts(&self, payer: &Payer) -> Parts {
        Parts { origin: self.origin.clone(), store: self.store.clone(), payer: payer.clone() }
    }

    #[inline]
    fn fresh(&self, name: &ObjectName, hash: u64, want: Want) -> Option<Data> {
        let known = self.store.tiers.object(name, hash)?;
        (known.checked() >= want.since && want.need.is_met_by(&known)).then_some(known)
    }

    /// `spend` counts the read against a plan. It runs once a hit is held, since its last use frees it for
    /// eviction, and before a miss is offered, since the policy must hear of the uses that are left. It
    /// does not run if another node is asked.
    #[inline]
    pub(crate) fn begin(
        self: &Arc<Self>,
        name: &ObjectName,
        hash: u64,
        want: Want,
        payer: &Payer,
        spend: impl FnOnce(),
    ) -> Pending {
        if let Some(asked) = self.ask_owner(name, want) {
            return asked;
        }
        let fresh = self.fresh(name, hash, want);
        spend();
        match fresh {
            Some(data) => Pending::Hit(data),
            None => Pending::claim(self.join_fill(name, want, Intent::Now, payer)),
        }
    }

    #[inline]
    fn ask_owner(&self, name: &ObjectName, want: Want) -> Option<Pending> {
        let peers = self.store.peers.as_ref().filter(|_| !want.is_local)?;
        let freshness = &self.store.freshness;
        let now = freshness.now();
        // The owner's floor is the one that counts for its entries, so this node's own is left out.
        let since =
            if want.since == freshness.floor() { now.saturating_sub(freshness.ttl) } else { want.since };
        let max_age = if freshness.checks_every_read() { 0 } else { now.saturating_sub(since) };
        Some(Pending::asked(peers.ask_for_object(name, want.need, max_age)?, now, None))
    }

    pub(crate) fn prefetch(self: &Arc<Self>, name: &ObjectName, want: Want, payer: &Payer) {
        if !self.store.freshness.checks_every_read() && self.fresh(name, name.hash(), want).is_none() {
            self.join_fill(name, want, Intent::Ahead, payer);
        }
    }

    pub(crate) async fn find(
        self: &Arc<Self>,
        name: &ObjectName,
        want: Want,
        payer: &Payer,
    ) -> Result<Outcome> {
        self.finish(name, want, payer, self.begin(name, name.hash(), want, payer, || {})).await
    }

    /// Waits for what `begin` gave, and begins again until the answer is as complete and as new as wanted.
    pub(crate) async fn finish(
        self: &Arc<Self>,
        name: &ObjectName,
        mut want: Want,
        payer: &Payer,
        mut pending: Pending,
    ) -> Result<Outcome> {
        loop {
            let is_asked = matches!(pending, Pending::Asked(_));
            let (began, was_prefetched) = match &pending {
                Pending::Filling { fill, was_prefetched } => (fill.began, *was_prefetched),
                _ => (want.since, false),
            };
            want.is_local |= is_asked;
            let outcome = pending.wait().await;
            let is_enough = match &outcome {
                // It may have joined a HEAD.
                Ok(Outcome::Found(found)) => want.need.is_met_by(&found.data),
                Ok(Outcome::Bypass(_)) => !is_asked && !was_prefetched,
                // A prefetch may have failed long ago.
                Err(_) => !was_prefetched,
            };
            if is_enough && began >= want.since {
                return outcome;
            }
            pending = self.begin(name, name.hash(), want, payer, || {});
        }
    }

    fn join_fill(
        self: &Arc<Self>,
        name: &ObjectName,
        want: Want,
        intent: Intent,
        payer: &Payer,
    ) -> Arc<Fill> {
        let (fill, permit) = self.store.join(name.hash(), name.as_bytes(), intent);
        if let Some(permit) = permit {
            spawn(self.clone().fill(name.clone(), want, permit, payer.clone()));
        }
        fill
    }

    async fn fill(self: Arc<Self>, name: ObjectName, want: Want, permit: FillPermit, payer: Payer) {
        let turn = self.store.prefetch_turn(&permit).await;
        tracing::debug!(object = %name, "no tier has it at hand and fresh, so a fill begins");
        let fetched = self.fetch(&name, want, permit.fill.began, &payer).await;
        drop(turn);
        match fetched {
            Ok(Fetched::Unchanged(data)) => permit.finish(Ok(Outcome::Found(Found::new(data, Source::Hit)))),
            Ok(Fetched::Whole(data, source)) => {
                let purpose = Purpose { sample: permit.hash, read_length: 0, is_group: false };
                self.store.keep(permit, purpose, data, source).await;
            }
            Ok(Fetched::Headers(head, first_blocks)) => {
                self.store.keep_headers(permit, &name, head, first_blocks).await
            }
            Ok(Fetched::Bypass(reason)) => permit.bypass(reason),
            Err(error) => permit.finish(Err(error)),
        }
    }

    /// Validates the object, and reads it from disk if that is where it is.
    async fn fetch(&self, name: &ObjectName, want: Want, began: Time, payer: &Payer) -> Result<Fetched> {
        for _ in 0..ATTEMPTS {
            let stored = match self.validate(name, want, began, payer).await? {
                Fetched::Unchanged(data) if want.need == Need::Bytes && data.len_on_disk() > 0 => data,
                fetched => return Ok(fetched),
            };
            let Some(transit) = self.store.transit.reserve(stored.len_on_disk() as u64, TRANSIT_WAIT).await
            else {
                return Ok(Fetched::Bypass(Bypass::NoMemory));
            };
            if let Ok(data) = self.store.load(&stored, transit).await {
                return Ok(Fetched::Whole(data, Source::Disk));
            }
        }
        Ok(Fetched::Bypass(Bypass::Uncacheable))
    }

    /// Decides what becomes of the version that is cached.
    async fn validate(&self, name: &ObjectName, want: Want, began: Time, payer: &Payer) -> Result<Fetched> {
        let known = self.store.tiers.object(name, name.hash());
        let usable = known.as_ref().filter(|data| want.need.is_met_by(data) || data.len_on_disk() > 0);
        if let Some(data) = usable
            && self.holds_without_asking(name, data, want, began).await
        {
            return Ok(Fetched::Unchanged(data.clone()));
        }
        let mut attempt = 1;
        loop {
            payer.charge(1, 0);
            let opened = match self.request(name, want.need, usable.map(Data::meta)).await {
                Err(error) if error.is_transient() => {
                    self.origin_failed_at.store(self.store.freshness.now(), Relaxed);
                    let stale = usable.filter(|data| self.may_serve_stale(data, want));
                    return stale.cloned().map(Fetched::Unchanged).ok_or(error);
                }
                Ok(Opened::Unchanged) if let Some(data) = usable => {
                    data.renew(began);
                    return Ok(Fetched::Unchanged(data.clone()));
                }
                opened => opened,
            };
            if known.is_some() {
                self.drop_known(name, usable.is_some()).await?;
            }
            let Opened::Sized { meta, body } = opened? else {
                return Ok(Fetched::Bypass(Bypass::Uncacheable));
            };
            match self.receive(name, want.need, Data::headers(meta, began), body, payer).await {
                Err(_) if attempt < ATTEMPTS => attempt += 1,
                received => return received,
            }
        }
    }

    /// Of a small object that only a HEAD asked for, there is nothing but its headers to drop.
    async fn drop_known(&self, name: &ObjectName, may_have_bytes: bool) -> Result<()> {
        if may_have_bytes {
            // This fill is the object's only one, and it must not revoke itself.
            return self.store.tiers.forget(std::slice::from_ref(name), || {}).await;
        }
        self.store.tiers.forget_headers(name);
        Ok(())
    }

    async fn holds_without_asking(&self, name: &ObjectName, data: &Data, want: Want, began: Time) -> bool {
        let failed_at = self.origin_failed_at.load(Relaxed);
        let is_outage = failed_at > 0 && began < failed_at + nanos(OUTAGE);
        // Another fill may have ended since the read looked.
        data.checked() >= want.since
            || (is_outage && self.may_serve_stale(data, want))
            || Box::pin(self.revalidator.renew(name, data, want)).await
    }

    fn may_serve_stale(&self, data: &Data, want: Want) -> bool {
        self.serve_stale > 0
            && data.checked() >= self.store.freshness.floor()
            && data.checked().saturating_add(self.serve_stale) >= want.since
    }

    async fn request(&self, name: &ObjectName, need: Need, known: Option<Meta<'_>>) -> Result<Opened> {
        if need == Need::Bytes {
            return self.origin.open(name, known).await;
        }
        let Some(meta) = self.origin.stat(name).await? else { return Ok(Opened::Unsized) };
        let seen = Meta::unpack(&meta);
        if known.is_some_and(|known| known.size == seen.size && known.is_version(seen.etag, seen.modified)) {
            return Ok(Opened::Unchanged);
        }
        Ok(Opened::Sized { meta, body: stream::empty().boxed() })
    }

    async fn receive(
        &self,
        name: &ObjectName,
        need: Need,
        head: Data,
        body: ByteStream,
        payer: &Payer,
    ) -> Result<Fetched> {
        let Meta { size, etag, .. } = head.meta();
        if size > BLOCK && (etag.is_empty() || etag.starts_with(b"W/")) {
            return Ok(Fetched::Bypass(Bypass::Uncacheable));
        }
        if need == Need::Headers {
            return Ok(Fetched::Headers(head, Vec::new()));
        }
        let mut download = Download::new(body, 0..size, payer.clone());
        if size > BLOCK {
            let span = Span::of_object(Version { name: name.clone(), etag: etag.to_vec() }, size);
            return Ok(Fetched::Headers(head, self.parts(payer).adopt(&span, download)));
        }
        let Some(transit) = self.store.transit.reserve(size, TRANSIT_WAIT).await else {
            return Ok(Fetched::Bypass(Bypass::NoMemory));
        };
        let bytes = download.take(0..size).await?;
        Ok(Fetched::Whole(
            Data::new(head.packed_meta().to_vec(), bytes, head.checked(), Some(transit)),
            Source::Miss,
        ))
    }
}
