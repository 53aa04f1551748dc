//! The reader's calls.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use awning_core::origin::Origin;
use awning_core::{Clock, Error, ObjectName, Result, Time, Version, nanos, same_etag};
use awning_tiers::{Admission, BLOCK, Data, Source, Tiers};
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::account::Payer;
use crate::declaring::declare_prefix;
use crate::freshness::Want;
use crate::objects::Objects;
use crate::pending::Pending;
use crate::reads::confirm;
use crate::serve::{serve, whole};
use crate::store::{Kind, Purpose, Store};
use crate::{
    Account, Answer, Bypass, Found, Freshness, Intent, Location, Need, Outcome, Peers, PerOrigin, Query,
    RangeSource, Reads, Served, Span, Terms,
};

pub struct Config {
    pub origin: Arc<dyn Origin>,
    pub terms: PerOrigin<Terms>,
    pub tiers: Arc<Tiers>,
    /// With peers, nothing is fresh until `Freshness::trust_until` says so.
    pub peers: Option<Arc<dyn Peers>>,
    pub clock: Clock,
    /// How far past the TTL an entry may be served while the origin is down.
    pub serve_stale: Duration,
}

pub struct Reader {
    objects: Arc<Objects>,
    store: Arc<Store>,
}

const NOBODY: &Payer = &Payer(None);

impl Reader {
    pub fn new(config: Config) -> Self {
        let freshness =
            Freshness::new(config.clock, config.terms.map(|terms| nanos(terms.ttl)), config.peers.is_some());
        let store = Arc::new(Store::new(config.tiers, freshness, config.peers, &config.terms));
        Self { objects: Arc::new(Objects::new(config.origin, store.clone(), config.serve_stale)), store }
    }

    pub fn freshness(&self) -> &Freshness {
        &self.store.freshness
    }

    pub fn origin(&self) -> &Arc<dyn Origin> {
        &self.objects.origin
    }

    /// In a cluster, has later writes under a prefix reach this node. Call it before asking for what is to be kept
    /// outside the reader, and after noting the time of that.
    pub async fn declare(&self, bucket: &str, prefix: &str) {
        if let Some(peers) = &self.store.peers {
            declare_prefix(&**peers, bucket, prefix).await;
        }
    }

    /// Begins reads of any locations in a bucket. Their fills are charged to `account`.
    pub fn reads(&self, bucket: &str, account: Option<Arc<Account>>) -> Reads<'_> {
        Reads::new(&self.objects, bucket, &Payer(account))
    }

    /// An object, as a client asks for it. `spend` is as for `Reads::now`, and is given the name's hash.
    #[inline]
    pub async fn get(&self, name: &ObjectName, query: &Query, spend: impl FnOnce(u64)) -> Result<Served> {
        let hash = name.hash();
        let want = Want {
            is_ranged: query.range.is_some(),
            ..self.store.freshness.want(name.bucket(), query.need())
        };
        match self.objects.begin(name, hash, want, NOBODY, || spend(hash)) {
            // The usual hit, which needs none of the steps that can wait.
            Pending::Hit(data) if query.is_plain() && data.is_whole() => {
                self.store.tiers.record_read(hash, name.as_bytes().len(), &data, Source::Hit);
                Ok(Served::Object(whole(data, Source::Hit, Answer::Whole)))
            }
            pending => Box::pin(serve(&self.objects, name, query, NOBODY, want, pending)).await,
        }
    }

    /// An object for a peer, which never goes to a third node. It has its bytes only if it is small.
    pub async fn object_for_peer(
        &self,
        name: &ObjectName,
        need: Need,
        max_age: Time,
        spend: impl FnOnce(),
    ) -> Result<Outcome> {
        let freshness = &self.store.freshness;
        let since = freshness.since(name.bucket()).max(freshness.now().saturating_sub(max_age));
        let want = Want { need, since, is_local: true, is_ranged: false };
        let found = match self.objects.begin(name, name.hash(), want, NOBODY, spend) {
            Pending::Hit(data) => Found::new(data, Source::Hit),
            pending => match Box::pin(self.objects.finish(name, want, NOBODY, pending)).await? {
                Outcome::Found(found) => found,
                bypass => return Ok(bypass),
            },
        };
        if need == Need::Bytes && found.data.is_whole() {
            self.store.tiers.record_read(name.hash(), name.as_bytes().len(), &found.data, found.source);
            return Ok(Outcome::Found(found));
        }
        let head = Data::headers(found.data.packed_meta().to_vec(), found.data.checked());
        Ok(Outcome::Found(Found::new(head, found.source)))
    }

    pub async fn block_for_peer(
        &self,
        version: Version,
        range: Range<u64>,
        read_length: u64,
    ) -> Result<Outcome> {
        if range.is_empty() || range.end - range.start > BLOCK {
            return Err(Error::invalid("a part is 1 byte to one block long"));
        }
        let span = Span { sample: version.name.hash(), version: Arc::new(version), range, decoding: None };
        let part = span.part(0);
        let purpose = Purpose { sample: span.sample, read_length, kind: Kind::Block(read_length) };
        let pending = match self.store.at_hand(part.hash, &part.key) {
            Some(data) => Pending::Hit(data),
            None => {
                let (parts, mut missing) = (self.objects.parts(NOBODY), Vec::new());
                let fill = parts.join_at_once(&span, &part, purpose, Intent::Now, &mut missing);
                parts.start(missing);
                let Some(fill) = fill else { return Ok(Outcome::Bypass(Bypass::NoMemory)) };
                Pending::claim_part(fill)
            }
        };
        let outcome = pending.wait().await?;
        if let Outcome::Found(found) = &outcome {
            self.store.tiers.record_read(part.hash, part.key.len(), &found.data, found.source);
        }
        Ok(outcome)
    }

    /// The bytes that all jobs together may have fetched ahead just now.
    pub fn prefetch_room(&self) -> u64 {
        self.store.transit.prefetch_room()
    }

    /// Drops what was fetched ahead for this account and has not been read, or is still to be fetched.
    pub fn recall_prefetches(&self, account: &Arc<Account>) {
        self.store.fills.recall_prefetches(account);
    }

    /// How many of this account's prefetches have not been read, and how many of those have their bytes.
    pub fn count_prefetches(&self, account: &Arc<Account>) -> (u32, u32) {
        self.store.fills.count_prefetches(account)
    }

    /// Whether the first of these bytes or rows of a span are in no tier, and on their way to none.
    pub fn lacks(&self, span: &Span, wanted: &Range<u64>) -> bool {
        let part = span.part(span.parts_of(wanted).start);
        let is_absent = || self.tier_of(span, wanted).is_none();
        // A fill that ends meanwhile has reached a tier by then.
        is_absent() && self.store.fills.intent_of(part.hash, &part.key).is_none() && is_absent()
    }

    /// How many prefetches run at once, and how long the origin takes to answer one.
    pub fn prefetch_pace(&self, bucket: &str) -> (usize, Duration) {
        (self.store.pacing(bucket).turns(), self.store.pacing(bucket).delay())
    }

    /// The right to ask for this many bytes ahead of the ones that a client is being sent. Without it, the
    /// later items of many batches would take the memory that their first items are waiting for.
    pub fn window_turn(&self, bucket: &str, bytes: u64) -> Option<OwnedSemaphorePermit> {
        self.store.transit.window_turn(&self.store.traffic.of(bucket).windows, bytes)
    }

    /// The nearest tier that has the first of these bytes or rows of a span, if any has.
    pub fn tier_of(&self, span: &Span, wanted: &Range<u64>) -> Option<Source> {
        let part = span.part(span.parts_of(wanted).start);
        if self.store.at_hand(part.hash, &part.key).is_some() {
            return Some(Source::Hit);
        }
        self.store.tiers.on_disk(part.hash, &part.key).map(|_| Source::Disk)
    }

    /// The same for a sample's own entry. It takes no lock but the index's, since no sample is spilled.
    pub fn tier_of_sample(&self, sample: &Span) -> Option<Source> {
        let (tiers, part) = (&self.store.tiers, sample.part(0));
        let in_memory = tiers.in_memory(part.hash, &part.key).map(|_| Source::Hit);
        in_memory.or_else(|| tiers.on_disk(part.hash, &part.key).map(|_| Source::Disk))
    }

    /// Ranges of one version, straight from the origin.
    pub fn source(&self, version: &Arc<Version>) -> RangeSource {
        self.objects.parts(NOBODY).source(version)
    }

    /// Notes that the origin, asked at that time, gave this as the object's current version.
    pub async fn vouch(&self, version: &Version, asked: Time) -> Result<()> {
        // Cached headers of an earlier version would look like a rewrite.
        let known = self.store.tiers.object(&version.name, version.name.hash());
        if known.is_some_and(|known| !same_etag(known.meta().etag, &version.etag)) {
            return self.forget(std::slice::from_ref(&version.name)).await;
        }
        self.store.versions.vouch(version, asked);
        Ok(())
    }

    /// Offers the tiers all the bytes of a span that has no decoding, which were fetched for another reason.
    pub fn offer(&self, span: &Span, bytes: &Bytes) {
        let admission = Admission { sample: span.sample, to_memory: true, to_disk: true, may_evict: true };
        for part in span.parts().filter(|part| self.store.tiers.in_memory(part.hash, &part.key).is_none()) {
            let range =
                (part.range.start - span.range.start) as usize..(part.range.end - span.range.start) as usize;
            self.store.offer(
                part.hash,
                &part.key,
                admission,
                Data::new(Vec::new(), bytes.slice(range), 0, None),
            );
        }
    }

    /// Offers the disk a sample as an entry of its own, for a client that reads the disk itself.
    pub fn keep_alone_on_disk(&self, sample: &Span, group: &Span) {
        self.parts_on_disk(sample, Some(group));
    }

    /// Offers memory a sample as an entry of its own, if its group has it at hand and it is one part.
    pub fn keep_alone(&self, sample: &Span, group: &Span) {
        if self.tier_of(sample, &sample.range) != Some(Source::Hit)
            && let Some(data) = self.copy_from(sample, group)
        {
            let (part, admission) = (
                sample.part(0),
                Admission { sample: sample.sample, to_memory: true, to_disk: false, may_evict: true },
            );
            self.store.offer(part.hash, &part.key, admission, data);
        }
    }

    fn copy_from(&self, sample: &Span, group: &Span) -> Option<Data> {
        if sample.parts_of(&sample.range).end > 1 {
            return None;
        }
        let mut bytes = Vec::new();
        for part in group.parts_of(&sample.range).map(|number| group.part(number)) {
            let data = self.store.at_hand(part.hash, &part.key)?;
            let range = group.cut(&part, &data, &sample.range).ok()?;
            if sample.decoding.is_some() {
                bytes.extend([8, 8 + range.len() as u32].into_iter().flat_map(u32::to_le_bytes));
            }
            bytes.extend_from_slice(&data.to_bytes(range));
        }
        Some(Data::new(Vec::new(), bytes.into(), 0, None))
    }

    /// The entries on disk that make up an object or a whole span, if all of its current version is there.
    /// What only memory holds, by itself or within `group`, is offered to the disk for the next time.
    pub async fn on_disk(&self, location: Location<'_>, group: Option<&Span>) -> Option<Vec<Data>> {
        let want = |name: &ObjectName| Want {
            is_local: true,
            ..self.store.freshness.want(name.bucket(), Need::Headers)
        };
        let name = match location {
            Location::Object(name) => name,
            Location::Within { span, .. } => {
                let stored = self.parts_on_disk(&span, group).filter(|_| span.decoding.is_none())?;
                return confirm(&self.objects, &span.version, want(&span.version.name), NOBODY, None)
                    .await
                    .ok()
                    .map(|()| stored);
            }
        };
        let tiers = &self.store.tiers;
        tiers.object(name, name.hash())?;
        let Outcome::Found(Found { data: head, .. }) =
            self.objects.find(name, want(name), NOBODY).await.ok()?
        else {
            return None;
        };
        let meta = head.meta();
        if meta.size > tiers.disk_capacity() {
            return None;
        }
        if meta.size > BLOCK {
            return self.parts_on_disk(&Span::of_object(name, &head), None);
        }
        let stored =
            tiers.on_disk(name.hash(), name.as_bytes()).filter(|it| it.packed_meta() == head.packed_meta());
        if stored.is_none() {
            tiers.copy_to_disk(name.hash(), name.hash());
        }
        stored.map(|stored| vec![stored])
    }

    fn parts_on_disk(&self, span: &Span, group: Option<&Span>) -> Option<Vec<Data>> {
        let parts = self.objects.parts(NOBODY);
        let mut found = Vec::new();
        for part in span.parts() {
            let stored = parts.stored(span, &part);
            if stored.is_none() {
                self.store.tiers.copy_to_disk(part.hash, span.sample);
                if let Some(data) = group.and_then(|group| self.copy_from(span, group)) {
                    let admission =
                        Admission { sample: span.sample, to_memory: false, to_disk: true, may_evict: true };
                    self.store.offer(part.hash, &part.key, admission, data);
                }
            }
            found.push(stored);
        }
        found.into_iter().collect()
    }

    /// No read that begins after this sees what was known of the objects before it. After an error they
    /// are gone too, but a restart could find them on disk.
    pub async fn forget(&self, names: &[ObjectName]) -> Result<()> {
        self.store.forget(names).await
    }

    /// The same for every object whose `bucket/key` starts so. Counts the entries.
    pub async fn forget_prefix(&self, prefix: &str) -> Result<usize> {
        self.store.forget_prefix(prefix).await
    }

    /// For a version that the origin no longer has.
    pub async fn forget_version(&self, version: &Version) {
        self.store.forget_version(version).await;
    }
}
