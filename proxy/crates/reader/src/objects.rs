//! Finds an object's current version: in the cache, by revalidating it, or with one request to the origin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::origin::{ByteStream, Opened, Origin};
use awning_core::{Meta, ObjectName, Result, Time, nanos, spawn};
use awning_tiers::{BLOCK, Data, Source};
use tokio::time::Instant;

use crate::account::Payer;
use crate::declaring::Declaring;
use crate::download::{ATTEMPTS, Download};
use crate::fills::{Fill, FillPermit};
use crate::freshness::Want;
use crate::parts::{BEGUN_AT_ONCE, HEAD_BLOCKS, Parts, RUN};
use crate::pending::Pending;
use crate::revalidate::Revalidator;
use crate::store::{Kind, Purpose, Store, TRANSIT_WAIT};
use crate::{Bypass, Found, Intent, Need, Outcome, Span};

/// After the origin fails, stale entries that may be served are served without asking it for this long.
const OUTAGE: Duration = Duration::from_secs(2);

enum Reply {
    Unchanged,
    Unsized,
    /// A packed [`Meta`], and the body unless only the headers were asked for.
    Version(Vec<u8>, Option<ByteStream>),
}

enum Fetched {
    Unchanged(Data),
    Whole(Data, Source),
    /// With the fills of a large object's first blocks.
    Headers(Data, Vec<Arc<Fill>>),
    Bypass(Bypass),
}

/// What one fill is for.
#[derive(Clone, Copy)]
struct Errand<'a> {
    name: &'a ObjectName,
    want: Want,
    began: Time,
    intent: Intent,
    payer: &'a Payer,
}

pub(crate) struct Objects {
    pub(crate) origin: Arc<dyn Origin>,
    pub(crate) store: Arc<Store>,
    revalidator: Revalidator,
    /// How far past the TTL an entry may be served while the origin is down.
    serve_stale: Time,
}

impl Objects {
    pub(crate) fn new(origin: Arc<dyn Origin>, store: Arc<Store>, serve_stale: Duration) -> Self {
        Self {
            revalidator: Revalidator::new(origin.clone(), store.clone()),
            origin: match store.peers.clone() {
                Some(peers) => Arc::new(Declaring { origin, peers }),
                None => origin,
            },
            store,
            serve_stale: nanos(serve_stale),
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
        let since = if want.since == freshness.floor() {
            now.saturating_sub(freshness.ttl(name.bucket()))
        } else {
            want.since
        };
        let max_age = if freshness.checks_every_read(name.bucket()) { 0 } else { now.saturating_sub(since) };
        Some(Pending::asked(peers.ask_for_object(name, want.need, max_age)?, now, None))
    }

    pub(crate) fn prefetch(self: &Arc<Self>, name: &ObjectName, want: Want, payer: &Payer) {
        if self.store.freshness.checks_every_read(name.bucket()) {
            return;
        }
        match self.fresh(name, name.hash(), want) {
            Some(known) => self.prefetch_blocks(name, &known, payer),
            None => drop(self.join_fill(name, want, Intent::Ahead, payer)),
        }
    }

    fn prefetch_blocks(&self, name: &ObjectName, head: &Data, payer: &Payer) {
        if head.meta().size > BLOCK {
            self.parts(payer).prefetch_blocks(&Span::of_object(name, head));
        }
    }

    /// Has the origin asked for the object's version, unless it has vouched for one recently enough.
    pub(crate) fn renew(self: &Arc<Self>, name: &ObjectName, since: Time, payer: &Payer) {
        let want = Want { need: Need::Headers, since, is_local: true, is_ranged: false };
        if self.fresh(name, name.hash(), want).is_none() {
            self.join_fill(name, want, Intent::Now, payer);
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
        let (fill, permit) = self.store.join(name.hash(), name.as_bytes(), intent, payer);
        if let Some(permit) = permit {
            spawn(self.clone().fill(name.clone(), want, permit, payer.clone()));
        }
        fill
    }

    async fn fill(self: Arc<Self>, name: ObjectName, want: Want, permit: FillPermit, payer: Payer) {
        let turn = self.store.prefetch_turn(name.bucket(), &permit).await;
        if permit.is_unwanted() {
            return;
        }
        tracing::debug!(object = %name, "no tier has it at hand and fresh, so a fill begins");
        let errand =
            Errand { name: &name, want, began: permit.fill.began, intent: permit.fill.intent, payer: &payer };
        let fetched = self.fetch(&errand).await;
        drop(turn);
        if let Ok(Fetched::Unchanged(head) | Fetched::Headers(head, _)) = &fetched
            && errand.intent == Intent::Ahead
        {
            self.prefetch_blocks(&name, head, &payer);
        }
        match fetched {
            Ok(Fetched::Unchanged(data)) => permit.finish(Ok(Outcome::Found(Found::new(data, Source::Hit)))),
            Ok(Fetched::Whole(data, source)) => {
                let purpose = Purpose { sample: permit.hash, read_length: 0, kind: Kind::Sample };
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
    async fn fetch(&self, errand: &Errand<'_>) -> Result<Fetched> {
        let want = errand.want;
        for _ in 0..ATTEMPTS {
            let stored = match self.validate(errand).await? {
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
    async fn validate(&self, errand: &Errand<'_>) -> Result<Fetched> {
        let Errand { name, want, began, .. } = *errand;
        let known = self.store.tiers.object(name, name.hash());
        let usable = known.as_ref().filter(|data| want.need.is_met_by(data) || data.len_on_disk() > 0);
        if let Some(data) = usable
            && self.holds_without_asking(name, data, want, began).await
        {
            return Ok(Fetched::Unchanged(data.clone()));
        }
        let mut attempt = 1;
        loop {
            let opened = match self.request(errand, usable.map(Data::meta)).await {
                Err(error) if error.is_transient() => {
                    self.store.traffic.of(name.bucket()).failed_at.store(self.store.freshness.now(), Relaxed);
                    let stale = usable.filter(|data| self.may_serve_stale(data, want));
                    return stale.cloned().map(Fetched::Unchanged).ok_or(error);
                }
                Ok(Reply::Unchanged) if let Some(data) = usable => {
                    data.renew(began);
                    return Ok(Fetched::Unchanged(data.clone()));
                }
                opened => opened,
            };
            if known.is_some() {
                self.drop_known(name, usable.is_some()).await?;
            }
            let Reply::Version(meta, body) = opened? else {
                return Ok(Fetched::Bypass(Bypass::Uncacheable));
            };
            match self.receive(errand, Data::headers(meta, began), body).await {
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
        let failed_at = self.store.traffic.of(name.bucket()).failed_at.load(Relaxed);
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

    /// The most blocks that are read from a request without a range. Of a larger object, the rest of that
    /// reply is wasted, and so is its connection.
    fn most_adopted(&self, want: Want) -> u64 {
        if want.is_ranged || self.store.peers.is_some() { HEAD_BLOCKS } else { BEGUN_AT_ONCE }
    }

    /// Asks for the headers first if the object was too large for that, or its neighbours were.
    async fn request(&self, errand: &Errand<'_>, known: Option<Meta<'_>>) -> Result<Reply> {
        let Errand { name, want, payer, .. } = *errand;
        let is_large = |size: u64| size > self.most_adopted(want) * BLOCK;
        let expects_large =
            known.map_or_else(|| self.store.history.expects_large(name), |known| is_large(known.size));
        if want.need == Need::Headers || expects_large {
            payer.charge(1, 0);
            let Some(meta) = self.origin.stat(name).await? else { return Ok(Reply::Unsized) };
            let seen = Meta::unpack(&meta);
            if known
                .is_some_and(|known| known.size == seen.size && known.is_version(seen.etag, seen.modified))
            {
                return Ok(Reply::Unchanged);
            }
            if want.need == Need::Headers || is_large(seen.size) {
                return Ok(Reply::Version(meta, None));
            }
            self.store.history.note_size(name, false);
        }
        payer.charge(1, 0);
        let asked = Instant::now();
        Ok(match self.origin.open(name, known).await? {
            Opened::Unchanged => Reply::Unchanged,
            Opened::Unsized(_) => Reply::Unsized,
            Opened::Sized { meta, body } => {
                self.store.pacing(name.bucket()).note_reply(asked);
                Reply::Version(meta, Some(body))
            }
        })
    }

    /// Takes what is worth taking from a large object's body. Gives the fills that a read should wait for.
    fn adopt(&self, errand: &Errand<'_>, head: &Data, download: Download) -> Vec<Arc<Fill>> {
        let Errand { name, want, intent, payer, .. } = *errand;
        let span = Span::of_object(name, head);
        let mut blocks = span.size().div_ceil(BLOCK);
        if blocks > self.most_adopted(want) {
            self.store.history.note_size(name, true);
            blocks = if want.is_ranged { 1 } else { RUN.min(self.most_adopted(want)) };
        }
        let parts = self.parts(payer);
        let mut purpose =
            parts.purpose_of_blocks(&span, if want.is_ranged { blocks * BLOCK } else { span.size() });
        if intent == Intent::Ahead {
            purpose.kind = Kind::Sample;
        }
        let fills = parts.adopt(&span, blocks, purpose, intent, download);
        // A prefetch's blocks wait in the table of fills, where its read claims them.
        if intent == Intent::Now { fills } else { Vec::new() }
    }

    async fn receive(&self, errand: &Errand<'_>, head: Data, body: Option<ByteStream>) -> Result<Fetched> {
        let Meta { size, etag, .. } = head.meta();
        if size > BLOCK && (etag.is_empty() || etag.starts_with(b"W/")) {
            return Ok(Fetched::Bypass(Bypass::Uncacheable));
        }
        let Some(body) = body else { return Ok(Fetched::Headers(head, Vec::new())) };
        let mut download = Download::new(body, 0..size, errand.payer.clone());
        if size > BLOCK {
            let first_blocks = self.adopt(errand, &head, download);
            return Ok(Fetched::Headers(head, first_blocks));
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
