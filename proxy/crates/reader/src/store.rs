//! The tiers as fills see them: what is offered to which tier, and what a write takes away.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use awning_core::{ObjectName, Result, Version};
use awning_tiers::{Admission, Data, Permit, Source, Tiers};
use tokio::sync::{Notify, OwnedSemaphorePermit, SemaphorePermit};

use crate::account::Payer;
use crate::fills::{Fill, FillPermit, Fills};
use crate::history::History;
use crate::origins::Traffic;
use crate::pacing::Pacing;
use crate::spill::Spill;
use crate::transit::Transit;
use crate::versions::Versions;
use crate::{Found, Freshness, Intent, Outcome, Peers, PerOrigin, Terms};

/// How long an object's fill waits for memory in transit before its reads go to the origin themselves.
pub(crate) const TRANSIT_WAIT: Duration = Duration::from_secs(1);
/// How long prefetched bytes wait for their first read: those of a plan, and those ahead of a plain reader.
const PARKING: Duration = Duration::from_secs(120);
const SHORT_PARKING: Duration = Duration::from_secs(10);
/// With this many entries' worth in transit, only one disk hit in `PROMOTED_ONE_IN` is offered to memory.
const BUSY: u64 = 4;
const PROMOTED_ONE_IN: u64 = 16;

/// What decides where a fill's bytes are offered.
#[derive(Clone, Copy)]
pub(crate) struct Purpose {
    /// The hash by which jobs know them.
    pub(crate) sample: u64,
    /// Of the whole read that they are for. One that is larger than a tier would only flush it.
    pub(crate) read_length: u64,
    pub(crate) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A small object, or any sample of a job.
    Sample,
    /// Many samples, each of which will be read from them.
    Group,
    /// Some of a large object of this size, for a plain reader.
    Block(u64),
}

pub(crate) struct Store {
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) freshness: Freshness,
    pub(crate) transit: Transit,
    pub(crate) versions: Versions,
    pub(crate) peers: Option<Arc<dyn Peers>>,
    pub(crate) fills: Arc<Fills>,
    pub(crate) traffic: PerOrigin<Traffic>,
    pub(crate) history: History,
    pub(crate) spill: Arc<Spill>,
    starved: Notify,
}

/// A fill on its way through the tiers.
struct Admitting {
    permit: FillPermit,
    source: Source,
    first_blocks: Vec<Arc<Fill>>,
    spill: Option<(Arc<Spill>, Kind)>,
}

impl Permit for Admitting {
    fn key(&self) -> &Arc<[u8]> {
        &self.permit.key
    }

    fn is_revoked(&self) -> bool {
        self.permit.is_revoked()
    }

    fn unless_revoked(&self, store: impl FnOnce()) {
        self.permit.unless_revoked(store);
    }

    fn finish(self, mut data: Data) {
        match self.spill.filter(|_| !data.is_in_memory()) {
            Some((spill, Kind::Group)) => data = spill.keep(self.permit.key.clone(), &data),
            Some((spill, Kind::Block(_))) => spill.share(self.permit.key.clone(), &data),
            _ => {}
        }
        let found = Found { data, source: self.source, first_blocks: self.first_blocks };
        self.permit.finish(Ok(Outcome::Found(found)));
    }
}

impl Store {
    pub(crate) fn new(
        tiers: Arc<Tiers>,
        freshness: Freshness,
        peers: Option<Arc<dyn Peers>>,
        terms: &PerOrigin<Terms>,
    ) -> Self {
        let transit = Transit::new(tiers.memory_capacity());
        let traffic = |terms: &Terms| Traffic {
            pacing: Pacing::new(terms.connections),
            windows: transit.windows(),
            failed_at: 0.into(),
        };
        Self {
            traffic: terms.map(traffic),
            transit,
            tiers,
            freshness,
            versions: Versions::new(),
            peers,
            fills: Arc::default(),
            history: History::new(),
            spill: Arc::default(),
            starved: Notify::new(),
        }
    }

    pub(crate) fn pacing(&self, bucket: &str) -> &Pacing {
        &self.traffic.of(bucket).pacing
    }

    /// A part that needs no fill.
    #[inline]
    pub(crate) fn at_hand(&self, hash: u64, key: &[u8]) -> Option<Data> {
        self.tiers.in_memory(hash, key).or_else(|| self.spill.get(key))
    }

    pub(crate) fn join(
        &self,
        hash: u64,
        key: &[u8],
        intent: Intent,
        payer: &Payer,
    ) -> (Arc<Fill>, Option<FillPermit>) {
        self.fills.join(hash, key, self.freshness.now(), intent, payer)
    }

    /// Makes a prefetch wait its turn at the origin, unless its first read comes sooner.
    pub(crate) async fn prefetch_turn(
        &self,
        bucket: &str,
        permit: &FillPermit,
    ) -> Option<SemaphorePermit<'_>> {
        if !permit.is_unclaimed() {
            return None;
        }
        tokio::select! {
            biased;
            turn = self.pacing(bucket).turn() => turn,
            _ = permit.wait_for_claim(PARKING) => None,
        }
    }

    /// For bytes that cannot be read past the cache. Prefetches could hold all of the memory in transit while
    /// their reads wait for this one, so they are then made to go to the tiers.
    pub(crate) async fn insist_on_transit(
        &self,
        bytes: u64,
        patience: Duration,
        is_awaited: impl Fn() -> bool,
    ) -> Option<OwnedSemaphorePermit> {
        let mut transit = pin!(self.transit.reserve(bytes, patience));
        loop {
            match tokio::time::timeout(TRANSIT_WAIT, &mut transit).await {
                Ok(transit) => return transit,
                Err(_) if is_awaited() => self.starved.notify_waiters(),
                Err(_) => {}
            }
        }
    }

    /// Reads an entry's bytes from disk. If they are damaged, the entry is gone and `transit` comes back.
    pub(crate) async fn load(
        &self,
        stored: &Data,
        transit: OwnedSemaphorePermit,
    ) -> Result<Data, OwnedSemaphorePermit> {
        match self.tiers.load(stored).await {
            Some(bytes) => {
                Ok(Data::new(stored.packed_meta().to_vec(), bytes, stored.checked(), Some(transit)))
            }
            None => Err(transit),
        }
    }

    /// Offers a fill's bytes to the tiers once they have a reader, and then gives them to the reads.
    pub(crate) async fn keep(&self, permit: FillPermit, purpose: Purpose, data: Data, source: Source) {
        permit.note_arrival();
        let parking = if matches!(purpose.kind, Kind::Block(_)) { SHORT_PARKING } else { PARKING };
        let is_offered = tokio::select! {
            biased;
            is_claimed = permit.wait_for_claim(parking) => is_claimed,
            () = self.starved.notified() => true,
        };
        if is_offered {
            let admission = self.admission(&permit, purpose, &data, source);
            let is_spilled =
                purpose.kind == Kind::Group || (purpose.kind != Kind::Sample && source == Source::Miss);
            let spill = is_spilled.then(|| (self.spill.clone(), purpose.kind));
            self.tiers.admit(Admitting { permit, source, first_blocks: Vec::new(), spill }, admission, data);
        }
    }

    fn admission(&self, permit: &FillPermit, purpose: Purpose, data: &Data, source: Source) -> Admission {
        let nodes = self.peers.as_ref().map_or(1, |peers| peers.count()) as u64;
        let (memory, disk) = (self.tiers.memory_capacity() * nodes, self.tiers.disk_capacity() * nodes);
        let is_passing =
            source == Source::Disk && purpose.kind != Kind::Group && self.skips_promotion(permit, data);
        let to_memory = purpose.read_length <= memory && !is_passing;
        let mut may_evict = true;
        let mut to_disk = source == Source::Miss && purpose.read_length < disk;
        // Until it is asked for again and again, a block may be part of a scan, however that is cut into
        // ranges. It then displaces nothing where its object cannot fit, or where jobs need the room.
        if let Kind::Block(size) = purpose.kind
            && !self.history.note_fetch(permit.hash)
        {
            may_evict = size <= memory && !self.tiers.is_stranger(purpose.sample);
            to_disk &= size < disk;
        }
        Admission { sample: purpose.sample, to_memory, to_disk, may_evict }
    }

    pub(crate) async fn keep_headers(
        &self,
        permit: FillPermit,
        name: &ObjectName,
        head: Data,
        first_blocks: Vec<Arc<Fill>>,
    ) {
        permit.note_arrival();
        if permit.wait_for_claim(PARKING).await {
            self.tiers.admit_headers(
                Admitting { permit, source: Source::Miss, first_blocks, spill: None },
                name,
                head,
            );
        }
    }

    /// Offers bytes that are at hand anyway, and that no read waits for.
    pub(crate) fn offer(&self, hash: u64, key: &[u8], admission: Admission, data: Data) {
        if let (_, Some(permit)) = self.join(hash, key, Intent::Now, &Payer(None)) {
            let admitting = Admitting { permit, source: Source::Hit, first_blocks: Vec::new(), spill: None };
            self.tiers.admit(admitting, admission, data);
        }
    }

    /// Copying a disk hit into a full partition costs more than reading it. So while other reads are under
    /// way only some are offered, and an entry that is read often soon gets its turn.
    fn skips_promotion(&self, permit: &FillPermit, data: &Data) -> bool {
        let len = data.len() as u64;
        self.transit.in_use() > BUSY * len.next_multiple_of(1024)
            && self.tiers.is_full_for(permit.hash, len)
            && fastrand::u64(..PROMOTED_ONE_IN) > 0
    }

    /// No read that begins after this sees what was known of the objects before it.
    pub(crate) async fn forget(&self, names: &[ObjectName]) -> Result<()> {
        let revoke = || {
            for name in names {
                self.fills.revoke(name.as_bytes());
                self.versions.forget(name, self.freshness.now());
            }
        };
        self.tiers.forget(names, revoke).await
    }

    /// The same for every object whose `bucket/key` starts so. Counts the entries.
    pub(crate) async fn forget_prefix(&self, prefix: &str) -> Result<usize> {
        let revoke = || {
            self.fills.revoke_prefix(prefix.as_bytes());
            self.versions.forget_prefix(prefix.as_bytes(), self.freshness.now());
            self.spill.forget_prefix(prefix.as_bytes());
        };
        self.tiers.forget_prefix(prefix, revoke).await
    }

    /// For a version that the origin no longer has.
    pub(crate) async fn forget_version(&self, version: &Version) {
        let name = &version.name;
        self.versions.forget(name, self.freshness.now());
        if self.tiers.object(name, name.hash()).is_some_and(|known| known.meta().etag == version.etag) {
            let _ = self.forget(std::slice::from_ref(name)).await;
        }
    }
}
