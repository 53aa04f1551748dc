//! How recently the origin must have vouched for an entry.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use awning_core::{Clock, Time, nanos};
use awning_tiers::{BLOCK, Data};

use crate::PerOrigin;

/// What is about to be read is renewed this long before it expires, or a quarter of the TTL if that is less.
const RENEWED_AHEAD: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Headers,
    /// The whole of a small object, or the headers of a large one.
    Bytes,
}

impl Need {
    #[inline]
    pub(crate) fn is_met_by(self, data: &Data) -> bool {
        self == Self::Headers || data.is_whole() || data.meta().size > BLOCK
    }
}

/// What a read of an object asks for.
#[derive(Clone, Copy)]
pub(crate) struct Want {
    pub(crate) need: Need,
    /// The origin must have vouched for it at this time or later.
    pub(crate) since: Time,
    /// Whether to pass over the node that owns it.
    pub(crate) is_local: bool,
    /// Whether only a range of it will be read.
    pub(crate) is_ranged: bool,
}

pub struct Freshness {
    pub(crate) clock: Clock,
    ttls: PerOrigin<Time>,
    /// An entry checked before this may have missed an invalidation, whatever the TTL.
    floor: AtomicU64,
    /// The end of the node's lease in a cluster.
    trusted_until: AtomicU64,
}

impl Freshness {
    pub(crate) fn new(clock: Clock, ttls: PerOrigin<Time>, needs_lease: bool) -> Self {
        let trusted_until = if needs_lease { 0 } else { Time::MAX };
        Self { clock, ttls, floor: 1.into(), trusted_until: trusted_until.into() }
    }

    #[inline]
    pub(crate) fn ttl(&self, bucket: &str) -> Time {
        *self.ttls.of(bucket)
    }

    #[inline]
    pub(crate) fn floor(&self) -> Time {
        self.floor.load(SeqCst)
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// What the origin vouched for at this time or later may answer a read that begins now.
    #[inline]
    pub fn since(&self, bucket: &str) -> Time {
        let now = self.now();
        if now > self.trusted_until.load(SeqCst) {
            now
        } else {
            now.saturating_sub(self.ttl(bucket)).max(self.floor())
        }
    }

    #[inline]
    pub(crate) fn want(&self, bucket: &str, need: Need) -> Want {
        Want { need, since: self.since(bucket), is_local: false, is_ranged: false }
    }

    /// The same for a read that is planned, and may begin only some time from now.
    pub(crate) fn since_ahead(&self, bucket: &str) -> Time {
        let margin = (self.ttl(bucket) / 4).min(nanos(RENEWED_AHEAD));
        self.since(bucket).max(self.now().saturating_add(margin).saturating_sub(self.ttl(bucket)))
    }

    /// If so, no object that was fetched ahead of a read can answer it.
    pub(crate) fn checks_every_read(&self, bucket: &str) -> bool {
        let until = self.trusted_until.load(SeqCst);
        self.ttl(bucket) == 0 || (until != Time::MAX && self.now() > until)
    }

    /// This node may have missed invalidations, so all that it holds must be revalidated.
    pub fn distrust(&self) {
        self.floor.fetch_max(self.now(), SeqCst);
    }

    /// No write will be acknowledged without this node's knowledge before then.
    pub fn trust_until(&self, until: Instant) {
        self.trusted_until.store(self.clock.at(until.into()), SeqCst);
    }
}
