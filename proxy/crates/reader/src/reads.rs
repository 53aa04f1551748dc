//! Reads of locations: begun together, so that neighbours share a request, and finished one by one.

use std::ops::Range;
use std::sync::Arc;

use awning_core::origin::Opened;
use awning_core::{Error, Meta, ObjectName, Result, Time, Version};
use awning_tiers::{Body, Chunk, Source};
use futures::TryStreamExt;

use crate::account::Payer;
use crate::freshness::Want;
use crate::objects::Objects;
use crate::parts::{BEGUN_AT_ONCE, Missing, Parts};
use crate::pending::Pending;
use crate::serve::serve;
use crate::store::{Kind, Purpose};
use crate::stream::SpanStream;
use crate::{Intent, Location, Need, Outcome, Query, Served, Span};

/// The most that is gathered of a body whose length the origin does not give.
const LONGEST_UNSIZED: usize = 64 << 20;

/// The fills that its reads need start when it is dropped.
pub struct Reads<'a> {
    objects: &'a Arc<Objects>,
    parts: Parts,
    want: Want,
    /// What has not been vouched for since then will soon be stale.
    ageing: Time,
    missing: Vec<Missing>,
}

pub enum Read {
    /// It was at hand and fresh, and the policy has been told.
    Hit(Chunk),
    Waiting(Box<Waiting>),
}

/// Dropping it leaves its fills running.
pub struct Waiting {
    objects: Arc<Objects>,
    payer: Payer,
    want: Want,
    target: Target,
}

enum Target {
    Object(ObjectName, Pending),
    Span {
        stream: Box<SpanStream>,
        version: Arc<Version>,
        /// The object's headers, if they were asked for to learn whether the version is current.
        check: Option<Pending>,
    },
}

pub struct Delivery {
    pub source: Source,
    pub length: u64,
    pub body: Body,
}

impl<'a> Reads<'a> {
    pub(crate) fn new(objects: &'a Arc<Objects>, bucket: &str, payer: &Payer) -> Self {
        let want = objects.store.freshness.want(bucket, Need::Bytes);
        Self {
            objects,
            parts: objects.parts(payer),
            want,
            ageing: objects.store.freshness.since_ahead(bucket),
            missing: Vec::new(),
        }
    }

    /// `spend` counts the read against a plan, once the bytes can no longer be evicted from under it.
    #[inline]
    pub fn now(&mut self, location: Location<'_>, spend: impl FnOnce()) -> Read {
        match location {
            Location::Object(name) => self.object(name, spend),
            Location::Within { span, wanted, with_rest } => self.within(span, wanted, with_rest, spend),
        }
    }

    /// Fetches it for a read that is planned. Nothing happens to what is at hand.
    pub fn ahead(&mut self, location: Location<'_>) {
        match location {
            Location::Object(name) => {
                self.objects.prefetch(name, Want { since: self.ageing, ..self.want }, &self.parts.payer)
            }
            Location::Within { span, wanted, with_rest } => {
                self.renew_ahead(&span, &wanted);
                drop(self.join(&span, &wanted, with_rest, Intent::Ahead))
            }
        }
    }

    /// For bytes that are cached, since no request for them will vouch for their version.
    fn renew_ahead(&self, span: &Span, wanted: &Range<u64>) {
        let store = &self.parts.store;
        if store.freshness.checks_every_read(span.version.name.bucket())
            || store.versions.is_vouched(&span.version, self.ageing)
        {
            return;
        }
        let part = span.part(span.parts_of(wanted).start);
        if store.at_hand(part.hash, &part.key).is_some() || self.parts.stored(span, &part).is_some() {
            self.objects.renew(&span.version.name, self.ageing, &self.parts.payer);
        }
    }

    /// Fetches a span into the tiers, for reads that may be too far off to hold it in transit.
    pub fn on_the_way(&mut self, span: &Span) {
        drop(self.join(span, &span.range, true, Intent::Now));
    }

    #[inline]
    fn object(&mut self, name: &ObjectName, spend: impl FnOnce()) -> Read {
        let hash = name.hash();
        match self.objects.begin(name, hash, self.want, &self.parts.payer, spend) {
            Pending::Hit(data) if data.is_whole() => {
                self.parts.store.tiers.record_read(hash, name.as_bytes().len(), &data, Source::Hit);
                Read::Hit(Chunk::whole(data))
            }
            pending => self.waiting(Target::Object(name.clone(), pending)),
        }
    }

    fn within(&mut self, span: Span, wanted: Range<u64>, with_rest: bool, spend: impl FnOnce()) -> Read {
        let store = &self.objects.store;
        let is_vouched = self.is_vouched(&span.version);
        let numbers = span.parts_of(&wanted);
        let part = span.part(numbers.start);
        let first = store.at_hand(part.hash, &part.key);
        let is_at_hand = first.is_some();
        if let Some(data) = first.filter(|_| is_vouched && numbers.end == numbers.start + 1)
            && let Ok(range) = span.cut(&part, &data, &wanted)
        {
            spend();
            store.tiers.record_read(part.hash, part.key.len(), &data, Source::Hit);
            return Read::Hit(Chunk::of(data, range));
        }
        let begun = self.join(&span, &wanted, with_rest, Intent::Now);
        spend();
        // A request for the bytes vouches for the version by itself.
        let is_local = is_at_hand || self.parts.stored(&span, &part).is_some();
        let check = (!is_vouched && is_local).then(|| {
            let (name, want) = (&span.version.name, of_version(self.want));
            self.objects.begin(name, name.hash(), want, &self.parts.payer, || {})
        });
        let (version, purpose) = (span.version.clone(), purpose(&span, with_rest));
        let stream = Box::new(SpanStream::new(self.parts.clone(), span, wanted, purpose, begun));
        self.waiting(Target::Span { stream, version, check })
    }

    /// A version that is about to expire is renewed meanwhile, so that no later read waits for that.
    fn is_vouched(&self, version: &Version) -> bool {
        let versions = &self.parts.store.versions;
        if versions.is_vouched(version, self.ageing) {
            return true;
        }
        let is_vouched = versions.is_vouched(version, self.want.since);
        if is_vouched {
            self.objects.renew(&version.name, self.ageing, &self.parts.payer);
        }
        is_vouched
    }

    /// Joins the fills of the parts that are missing. For a read, gives the wanted parts by number.
    fn join(
        &mut self,
        span: &Span,
        wanted: &Range<u64>,
        with_rest: bool,
        intent: Intent,
    ) -> Vec<(u64, Pending)> {
        let purpose = purpose(span, with_rest);
        let wanted = span.parts_of(wanted);
        let all = span.parts_of(&span.range);
        let is_whole = span.decoding.is_some() || (with_rest && all.end <= BEGUN_AT_ONCE);
        let numbers = if is_whole { all } else { wanted.start..wanted.end.min(wanted.start + BEGUN_AT_ONCE) };
        let mut begun = Vec::new();
        for number in numbers {
            let part = span.part(number);
            let pending = match self.parts.store.at_hand(part.hash, &part.key) {
                Some(data) => Pending::Hit(data),
                None => {
                    let (fill, missing) = self.parts.join(span, &part, purpose, intent);
                    self.missing.extend(missing);
                    if intent == Intent::Ahead {
                        continue;
                    }
                    Pending::claim_part(fill)
                }
            };
            if wanted.contains(&number) {
                begun.push((number, pending));
            }
        }
        begun
    }

    fn waiting(&self, target: Target) -> Read {
        let (objects, payer) = (self.objects.clone(), self.parts.payer.clone());
        Read::Waiting(Box::new(Waiting { objects, payer, want: self.want, target }))
    }
}

impl Drop for Reads<'_> {
    fn drop(&mut self) {
        self.parts.start(std::mem::take(&mut self.missing));
    }
}

fn purpose(span: &Span, with_rest: bool) -> Purpose {
    let kind = if with_rest || span.decoding.is_some() { Kind::Group } else { Kind::Sample };
    Purpose { sample: span.sample, read_length: span.size(), kind }
}

impl Waiting {
    /// Waits for the first bytes. A span whose version is no longer current gives `ErrorKind::Changed`.
    pub async fn finish(self) -> Result<Delivery> {
        let Self { objects, payer, want, target } = self;
        match target {
            Target::Object(name, pending) => {
                match serve(&objects, &name, &Query::default(), &payer, want, pending).await? {
                    Served::Object(it) => {
                        Ok(Delivery { source: it.source, length: it.data.meta().size, body: it.body })
                    }
                    Served::Bypass(_) => Box::pin(past_the_cache(&objects, &name, &payer)).await,
                }
            }
            Target::Span { stream, version, check } => {
                let (source, length, body) = Box::pin(stream.open(Source::Hit)).await?;
                Box::pin(confirm(&objects, &version, want, &payer, check)).await?;
                Ok(Delivery { source, length, body })
            }
        }
    }
}

impl Read {
    pub async fn finish(self) -> Result<Delivery> {
        match self {
            Self::Waiting(waiting) => waiting.finish().await,
            Self::Hit(chunk) => {
                let length = bytes::Buf::remaining(&chunk) as u64;
                Ok(Delivery { source: Source::Hit, length, body: Body::Ready(Some(chunk)) })
            }
        }
    }
}

async fn past_the_cache(objects: &Objects, name: &ObjectName, payer: &Payer) -> Result<Delivery> {
    let (length, body) = match objects.origin.open(name, None).await? {
        Opened::Sized { meta, body } => (Meta::unpack(&meta).size, Body::from_origin(body)),
        Opened::Unsized(mut body) => {
            let mut bytes = Vec::new();
            while let Some(more) = body.try_next().await? {
                if bytes.len() + more.len() > LONGEST_UNSIZED {
                    return Err(Error::too_large(format!(
                        "The origin gives no length for {name}, and it is over 64 MiB. Read it with a GET."
                    )));
                }
                bytes.extend_from_slice(&more);
            }
            (bytes.len() as u64, Body::Ready(Some(bytes::Bytes::from(bytes).into())))
        }
        Opened::Unchanged => return Err(Error::bad_gateway(format!("The origin gave no bytes for {name}."))),
    };
    payer.charge(1, length);
    Ok(Delivery { source: Source::Miss, length, body })
}

/// The node remembers the answer, so it must not be a peer's: a write that is on its way there might never come here.
fn of_version(want: Want) -> Want {
    Want { need: Need::Headers, is_local: true, ..want }
}

/// Fails unless the origin has vouched for the version recently enough.
pub(crate) async fn confirm(
    objects: &Arc<Objects>,
    version: &Version,
    want: Want,
    payer: &Payer,
    begun: Option<Pending>,
) -> Result<()> {
    let versions = &objects.store.versions;
    if versions.is_vouched(version, want.since) {
        return Ok(());
    }
    let (name, want) = (&version.name, of_version(want));
    let pending = begun.unwrap_or_else(|| objects.begin(name, name.hash(), want, payer, || {}));
    match objects.finish(name, want, payer, pending).await? {
        Outcome::Found(found) if awning_core::same_etag(found.data.meta().etag, &version.etag) => {
            versions.vouch(version, found.data.checked());
            Ok(())
        }
        _ => Err(Error::precondition("If-Match")),
    }
}
