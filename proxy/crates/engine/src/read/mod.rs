//! The read path, from a name to bytes.
//!
//! 1. [`object`] finds the current version: the whole object if it is small, else its headers.
//! 2. This file applies the conditions and the range.
//! 3. [`blocks`] streams a large object, and [`parts`] fetches the blocks that are missing.
//!
//! Each fetch, from disk or from the origin, is a [`flight`], which concurrent readers share. What another
//! node owns is asked of that node.

mod blocks;
mod flight;
mod forget;
mod landing;
mod object;
mod parts;
mod reader;
mod revalidate;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use awning_core::{Conditions, ObjectName, Op, RangeSpec, Result, Verdict};
use awning_origin::{Request, Response};
pub(crate) use flight::{Filled, Outcome, Ticket};
use http::HeaderMap;
pub(crate) use object::{Need, Want};
pub(crate) use parts::{Part, is_gone};
use quick_cache::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::data::{Held, Loose};
use crate::{Body, Config, Data, Engine, Source, Time, nanos};

/// Objects up to this size are cached whole, and larger ones in blocks of it.
pub(crate) const BLOCK: u64 = 1 << 20;
const LEAST_TRANSIT: u64 = 48 << 20;
const LEAST_HEADS: u64 = 4 << 20;
/// How long a fill waits for transit memory before its readers go to the origin themselves.
const TRANSIT_WAIT: Duration = Duration::from_millis(250);
/// How often a read starts again because the object changed under it.
const RESTARTS: usize = 4;
/// An `If-Match` that fails on an entry older than this may come from a newer listing, so the origin is asked.
const DOUBT: Duration = Duration::from_secs(1);

pub enum Read {
    Object(Object),
    /// The origin's own reply, for a read that the cache could not take.
    Origin(Response),
}

pub struct Object {
    /// Holds its headers.
    pub data: Data,
    pub source: Source,
    pub answer: Answer,
    pub body: Body,
}

impl Object {
    /// The length of the body that a GET has. `None` for a 304.
    pub fn length(&self) -> Option<u64> {
        match &self.answer {
            Answer::Whole => Some(self.data.meta().size),
            Answer::Partial(range) => Some(range.end - range.start),
            Answer::NotModified => None,
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Answer {
    Whole,
    Partial(Range<u64>),
    NotModified,
}

#[derive(Clone)]
pub(crate) struct HeadWeight;

impl quick_cache::Weighter<ObjectName, Arc<Loose>> for HeadWeight {
    fn weight(&self, name: &ObjectName, head: &Arc<Loose>) -> u64 {
        (name.as_bytes().len() + head.meta.capacity() + 200) as u64
    }
}

pub(crate) struct State {
    flights: Arc<flight::Flights>,
    /// The headers of large objects, and of those that only a HEAD asked for. No policy ranks them: a
    /// cached block is useless without them.
    pub(crate) heads: Cache<ObjectName, Arc<Loose>, HeadWeight>,
    /// Bytes that are fetched but not cached, in KiB.
    transit: Arc<Semaphore>,
    transit_size: usize,
    /// Blocks that readers may hold beyond the one that each is sending.
    read_ahead: Arc<Semaphore>,
    prefetching: Semaphore,
    revalidation: revalidate::Revalidation,
    serve_stale: Time,
    origin_failed: AtomicU64,
}

impl State {
    pub(crate) fn new(config: &Config) -> Self {
        let (transit, heads) = (LEAST_TRANSIT.max(config.memory / 16), LEAST_HEADS.max(config.memory / 256));
        Self {
            flights: Arc::default(),
            heads: Cache::with_weighter(1024, heads, HeadWeight),
            transit: Arc::new(Semaphore::new((transit >> 10) as usize)),
            transit_size: (transit >> 10) as usize,
            read_ahead: Arc::new(Semaphore::new((transit / 2 / BLOCK) as usize)),
            prefetching: Semaphore::new(256),
            revalidation: revalidate::Revalidation::default(),
            serve_stale: nanos(config.serve_stale),
            origin_failed: AtomicU64::new(0),
        }
    }

    async fn reserve(&self, bytes: u64) -> Option<OwnedSemaphorePermit> {
        let kib = bytes.div_ceil(1024) as u32;
        if let Ok(permit) = self.transit.clone().try_acquire_many_owned(kib) {
            return Some(permit);
        }
        tokio::time::timeout(TRANSIT_WAIT, self.transit.clone().acquire_many_owned(kib)).await.ok()?.ok()
    }

    /// Blocks leave the last quarter alone, so that slow readers of large objects cannot starve small ones.
    fn reserve_block(&self, bytes: u64) -> Option<OwnedSemaphorePermit> {
        let has_room = self.transit.available_permits() > self.transit_size / 4;
        has_room.then(|| self.transit.clone().try_acquire_many_owned(bytes.div_ceil(1024) as u32).ok())?
    }

    fn in_transit(&self) -> u64 {
        ((self.transit_size - self.transit.available_permits()) as u64) << 10
    }

    /// The bytes that one job may fetch ahead just now.
    pub(crate) fn prefetch_room(&self) -> u64 {
        if self.transit.available_permits() > self.transit_size / 2 {
            (self.transit_size as u64 / 4) << 10
        } else {
            0
        }
    }
}

impl Engine {
    /// `GetObject`, with the range and the conditions in `headers`.
    pub async fn get(self: &Arc<Self>, name: &ObjectName, headers: &HeaderMap) -> Result<Read> {
        let need = match RangeSpec::from_headers(headers) {
            Some(RangeSpec::Suffix(_) | RangeSpec::From { first: BLOCK.., .. }) => Need::Headers,
            _ => Need::Bytes,
        };
        let want = self.want(need);
        let ticket = self.begin_read(name, want, || self.note_read(name.hash()));
        let read = match ticket {
            // The usual hit, which needs none of the steps that can wait.
            Ticket::Hit(data) if headers.is_empty() && data.is_whole() => {
                Read::Object(self.serve_whole(name, Filled::new(data, Source::Hit), Answer::Whole))
            }
            ticket => Box::pin(self.finish_read(name, Op::GetObject, headers, want, ticket)).await?,
        };
        match &read {
            Read::Object(object) => {
                object.length().into_iter().for_each(|length| self.meters.count_read(object.source, length))
            }
            Read::Origin(response) => self.count_uncached(response),
        }
        Ok(read)
    }

    /// `HeadObject`.
    pub async fn head(self: &Arc<Self>, name: &ObjectName, headers: &HeaderMap) -> Result<Read> {
        let want = self.want(Need::Headers);
        self.finish_read(name, Op::HeadObject, headers, want, self.begin_object(name, want)).await
    }

    pub(crate) fn count_uncached(&self, response: &Response) {
        if response.status.is_success() {
            self.meters.count_read(Source::Miss, response.content_length().unwrap_or(0));
        }
    }

    pub(crate) async fn finish_read(
        self: &Arc<Self>,
        name: &ObjectName,
        op: Op,
        headers: &HeaderMap,
        mut want: Want,
        mut ticket: Ticket,
    ) -> Result<Read> {
        let mut earlier_source = Source::Hit;
        for _ in 0..RESTARTS {
            let Some(mut filled) = self.finish_object(name, want, ticket).await? else { break };
            filled.source = filled.source.max(earlier_source);
            earlier_source = filled.source;
            let doubt = self.clock.now().saturating_sub(nanos(DOUBT));
            match decide(&filled.data, headers) {
                Err(error)
                    if error.status() == 412
                        && filled.source.is_cached()
                        && filled.data.checked() < doubt =>
                {
                    want = Want { need: Need::Headers, since: doubt.max(want.since), ..want };
                }
                Err(error) => return Err(error),
                Ok(answer) if op == Op::HeadObject || answer == Answer::NotModified => {
                    let Filled { data, source, .. } = filled;
                    return Ok(Read::Object(Object { data, source, answer, body: Body::EMPTY }));
                }
                Ok(answer) if filled.data.is_whole() => {
                    return Ok(Read::Object(self.serve_whole(name, filled, answer)));
                }
                Ok(_) if filled.data.meta().size <= BLOCK => want.need = Need::Bytes,
                Ok(answer) => match Box::pin(self.serve_blocks(name, filled, answer)).await {
                    // The version is gone, and has been forgotten. Nothing was sent yet.
                    Err(error) if is_gone(&error) => want = self.want(Need::Headers),
                    served => return served.map(Read::Object),
                },
            }
            ticket = self.begin_object(name, want);
        }
        let mut request = Request::new(op, name.bucket(), name.key());
        let relevant = headers.iter().filter(|(name, _)| {
            matches!(name.as_str(), "range" | "x-amz-checksum-mode") || name.as_str().starts_with("if-")
        });
        request.headers = relevant.map(|(name, value)| (name.clone(), value.clone())).collect();
        Box::pin(self.origin.send(request)).await.map(Read::Origin)
    }

    fn serve_whole(&self, name: &ObjectName, Filled { data, source, .. }: Filled, answer: Answer) -> Object {
        self.record_read(name.hash(), name.as_bytes().len(), &data, source);
        let range = match &answer {
            Answer::Partial(range) => range.start as usize..range.end as usize,
            _ => 0..data.len(),
        };
        Object {
            body: Body::Ready((!range.is_empty()).then(|| data.chunk(range).read_from(source))),
            data,
            source,
            answer,
        }
    }

    /// Tells the policy of a hit. It hears of a miss when the bytes are offered, but its shadow hears here.
    pub(crate) fn record_read(&self, hash: u64, key_len: usize, data: &Data, source: Source) {
        match (&data.0, source) {
            (Held::Cached(entry), Source::Hit) => self.record_hit(hash, entry),
            (_, Source::Peer) => {}
            _ => self.policies.shadow_read(hash, || key_len + data.packed_meta().len() + data.len(), false),
        }
    }
}

fn decide(data: &Data, headers: &HeaderMap) -> Result<Answer> {
    let meta = data.meta();
    Ok(
        match (
            Conditions::from_headers(headers).evaluate(meta.etag, meta.modified)?,
            RangeSpec::from_headers(headers),
        ) {
            (Verdict::NotModified, _) => Answer::NotModified,
            (Verdict::Serve, Some(range)) => range.resolve(meta.size)?.map_or(Answer::Whole, Answer::Partial),
            _ => Answer::Whole,
        },
    )
}
