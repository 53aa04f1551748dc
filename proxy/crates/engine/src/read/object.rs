//! Finds an object's current version: in the cache, by revalidating it, or with one request to the origin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::{Meta, ObjectName, Op, Result};
use awning_origin::{Request, Response};
use bytes::Bytes;
use http::header::IF_NONE_MATCH;
use http::{HeaderValue, StatusCode};

use super::flight::{Flight, Pilot};
use super::landing::Landing;
use super::parts::ATTEMPTS;
use super::reader::Reader;
use super::{BLOCK, Filled, Outcome, Ticket};
use crate::data::{Held, Loose};
use crate::{Data, Engine, Source, Time, nanos};

/// After the origin fails, stale entries that may be served are served without asking it for this long.
const OUTAGE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Headers,
    /// The whole of a small object, or the headers of a large one.
    Bytes,
}

#[derive(Clone, Copy)]
pub(crate) struct Want {
    pub(crate) need: Need,
    /// The origin must have vouched for it at this time or later.
    pub(crate) since: Time,
    /// Whether to pass over the node that owns it.
    pub(crate) is_local: bool,
}

impl Need {
    fn is_met_by(self, data: &Data) -> bool {
        self == Self::Headers || data.is_whole() || data.meta().size > BLOCK
    }
}

enum Fetched {
    Unchanged(Data),
    Whole(Loose, Source),
    Headers(Loose, Vec<Arc<Flight>>),
    Uncacheable,
}

impl Engine {
    pub(crate) fn want(&self, need: Need) -> Want {
        Want { need, since: self.clock.fresh_since(), is_local: false }
    }

    /// What is cached of the object, however old.
    pub(crate) fn known(&self, name: &ObjectName) -> Option<Data> {
        let hash = name.hash();
        let in_memory = self.memory.get(hash, name.as_bytes()).map(Held::Cached);
        let on_disk = || self.disk.get(hash, name.as_bytes()).map(Held::Disk);
        in_memory.or_else(on_disk).or_else(|| self.reads.heads.get(name).map(Held::Loose)).map(Data)
    }

    fn fresh(&self, name: &ObjectName, want: Want) -> Option<Data> {
        self.known(name).filter(|data| data.checked() >= want.since && want.need.is_met_by(data))
    }

    pub(crate) fn begin_object(self: &Arc<Self>, name: &ObjectName, want: Want) -> Ticket {
        self.begin_read(name, want, || {})
    }

    /// `spend` counts the read against a plan. It runs once a hit is held, since its last use frees it
    /// for eviction, and before a miss is offered, since the policy must hear of the uses that are left.
    pub(crate) fn begin_read(
        self: &Arc<Self>,
        name: &ObjectName,
        want: Want,
        spend: impl FnOnce(),
    ) -> Ticket {
        if let Some(asked) = self.ask_for_object(name, want) {
            return Ticket::Asked(asked);
        }
        let fresh = self.fresh(name, want);
        spend();
        fresh.map_or_else(|| Ticket::claim(self.fly_object(name, want, false)), Ticket::Hit)
    }

    /// The usual item of a batch: this node's, fresh in memory, and so whole. The policy is told of the read.
    pub(crate) fn take_hit(&self, name: &ObjectName, hash: u64, want: Want) -> Option<Data> {
        let entry = self
            .memory
            .get(hash, name.as_bytes())
            .filter(|entry| entry.checked() >= want.since && self.owner(hash).is_none())?;
        self.record_hit(hash, &entry);
        Some(Data(Held::Cached(entry)))
    }

    pub(crate) fn prefetch_object(self: &Arc<Self>, name: &ObjectName) {
        let want = self.want(Need::Bytes);
        if self.fresh(name, want).is_none() {
            self.fly_object(name, want, true);
        }
    }

    pub(crate) async fn finish_object(
        self: &Arc<Self>,
        name: &ObjectName,
        mut want: Want,
        mut ticket: Ticket,
    ) -> Outcome {
        loop {
            let is_asked = matches!(ticket, Ticket::Asked(_));
            // A flight that was already under way may be too old, or a HEAD, or an abandoned prefetch.
            let (began, may_retry) = match &ticket {
                Ticket::Hit(_) => (want.since, false),
                Ticket::Asked(_) => {
                    want.is_local = true;
                    (want.since, true)
                }
                Ticket::Waiting { flight, was_prefetched } => (flight.began, *was_prefetched),
            };
            match ticket.wait().await {
                Ok(Some(filled)) if !want.need.is_met_by(&filled.data) => {}
                Ok(None) if may_retry => {}
                Err(_) if may_retry && !is_asked => {}
                outcome if began >= want.since => return outcome,
                _ => {}
            }
            ticket = self.begin_object(name, want);
        }
    }

    fn fly_object(self: &Arc<Self>, name: &ObjectName, want: Want, prefetch: bool) -> Arc<Flight> {
        let (flight, pilot) = self.reads.flights.board(name.as_bytes(), self.clock.now(), prefetch);
        if let Some(pilot) = pilot {
            tokio::spawn(self.clone().fill_object(name.clone(), want, pilot));
        }
        flight
    }

    async fn fill_object(self: Arc<Self>, name: ObjectName, want: Want, pilot: Pilot) {
        let turn = self.prefetch_turn(&pilot).await;
        let fetched = self.fetch(&name, want, pilot.flight.began).await;
        drop(turn);
        match fetched {
            Ok(Fetched::Unchanged(data)) => pilot.finish(Ok(Some(Filled::new(data, Source::Hit)))),
            Ok(Fetched::Whole(loose, source)) => {
                self.land(pilot, Landing { sample: name.hash(), length: 0 }, loose, source).await
            }
            Ok(Fetched::Headers(head, first_blocks)) if pilot.claimed().await => {
                let head = Arc::new(head);
                pilot.unless_cancelled(|| {
                    if Meta::unpack(&head.meta).size > BLOCK {
                        self.disk.write(&pilot.key, name.hash(), &head.meta, &head.bytes, pilot.flight.began);
                    }
                    self.reads.heads.insert(name, head.clone());
                });
                pilot.finish(Ok(Some(Filled {
                    data: Data(Held::Loose(head)),
                    source: Source::Miss,
                    first_blocks,
                })));
            }
            Ok(Fetched::Headers(..) | Fetched::Uncacheable) => {}
            Err(error) => pilot.finish(Err(error)),
        }
    }

    /// Validates the object, and reads it from disk if that is where it is.
    async fn fetch(self: &Arc<Self>, name: &ObjectName, want: Want, began: Time) -> Result<Fetched> {
        for _ in 0..ATTEMPTS {
            let fetched = self.validate(name, want, began).await?;
            let record = match &fetched {
                Fetched::Unchanged(data) if want.need == Need::Bytes => data.on_disk(),
                _ => None,
            };
            let Some(record) = record else { return Ok(fetched) };
            let Some(transit) = self.reads.reserve(record.data_len() as u64).await else { break };
            if let Ok(loose) = self.load(record.clone(), transit).await {
                return Ok(Fetched::Whole(loose, Source::Disk));
            }
        }
        Ok(Fetched::Uncacheable)
    }

    /// Decides what becomes of the version that is cached.
    async fn validate(self: &Arc<Self>, name: &ObjectName, want: Want, began: Time) -> Result<Fetched> {
        let known = self.known(name);
        let stale = known.clone().filter(|data| want.need.is_met_by(data) || data.on_disk().is_some());
        let may_serve_stale = |data: &Data| {
            self.reads.serve_stale > 0
                && data.checked() >= self.clock.floor()
                && data.checked().saturating_add(self.reads.serve_stale) >= want.since
        };
        if let Some(data) = &stale {
            let failed = self.reads.origin_failed.load(Relaxed);
            let in_outage = failed > 0 && began < failed + nanos(OUTAGE) && may_serve_stale(data);
            // Another flight may have landed since the reader looked.
            if data.checked() >= want.since
                || in_outage
                || Box::pin(self.revalidate_by_listing(name, data, want)).await
            {
                return Ok(Fetched::Unchanged(data.clone()));
            }
        }
        let mut attempt = 0;
        loop {
            attempt += 1;
            let error = match self.request_object(name, want.need, stale.as_ref()).await {
                Ok(None) => {
                    let data = stale.inspect(|data| data.renew(began));
                    return Ok(data.map_or(Fetched::Uncacheable, Fetched::Unchanged));
                }
                Ok(Some(response)) => {
                    if known.is_some() {
                        self.discard(std::slice::from_ref(name), || {}).await?;
                    }
                    match self.receive(name, want.need, response, began).await {
                        Err(_) if attempt < ATTEMPTS => continue,
                        received => return received,
                    }
                }
                Err(error) => error,
            };
            if error.is_transient() {
                self.reads.origin_failed.store(self.clock.now(), Relaxed);
                return stale.filter(may_serve_stale).map(Fetched::Unchanged).ok_or(error);
            }
            if known.is_some() {
                self.discard(std::slice::from_ref(name), || {}).await?;
            }
            return Err(error);
        }
    }

    /// `None` if the origin still has the stale version.
    async fn request_object(
        &self,
        name: &ObjectName,
        need: Need,
        mut stale: Option<&Data>,
    ) -> Result<Option<Response>> {
        loop {
            let op = if need == Need::Headers { Op::HeadObject } else { Op::GetObject };
            let mut request = Request::new(op, name.bucket(), name.key());
            request.headers.insert("x-amz-checksum-mode", HeaderValue::from_static("ENABLED"));
            let etag = stale
                .filter(|_| op == Op::GetObject)
                .and_then(|it| HeaderValue::from_bytes(it.meta().etag).ok());
            request.headers.extend(etag.filter(|etag| !etag.is_empty()).map(|etag| (IF_NONE_MATCH, etag)));
            let response = self.origin.send(request).await.map_err(|error| match error.code() {
                "NotFound" => {
                    awning_core::Error::no_such_key(name.key()).with_headers(error.headers().clone())
                }
                _ => error,
            })?;
            let not_modified = response.status == StatusCode::NOT_MODIFIED;
            let Some(known) = stale.take().map(Data::meta) else { return Ok(Some(response)) };
            let packed = Meta::pack(response.content_length().unwrap_or(0), &response.headers);
            let seen = Meta::unpack(&packed);
            if not_modified && known.is_version(known.etag, seen.modified) {
                return Ok(None);
            }
            if !not_modified {
                let same = op == Op::HeadObject
                    && seen.size == known.size
                    && known.is_version(seen.etag, seen.modified);
                return Ok((!same).then_some(response));
            }
        }
    }

    async fn receive(
        self: &Arc<Self>,
        name: &ObjectName,
        need: Need,
        response: Response,
        began: Time,
    ) -> Result<Fetched> {
        let Some(size) = response.content_length().filter(|_| response.status == StatusCode::OK) else {
            return Ok(Fetched::Uncacheable);
        };
        let meta = Meta::pack(size, &response.headers);
        let mut loose = Loose::new(meta, Bytes::new(), began, None);
        let etag = Meta::unpack(&loose.meta).etag;
        if size > BLOCK && (etag.is_empty() || etag.starts_with(b"W/")) {
            // Nothing could keep its blocks to one version.
            return Ok(Fetched::Uncacheable);
        }
        if need == Need::Headers {
            return Ok(Fetched::Headers(loose, Vec::new()));
        }
        if size > BLOCK {
            let first_blocks = self.adopt_first_blocks(name, Meta::unpack(&loose.meta), response.body);
            return Ok(Fetched::Headers(loose, first_blocks));
        }
        let Some(transit) = self.reads.reserve(size).await else { return Ok(Fetched::Uncacheable) };
        loose.bytes = Reader::new(response.body, 0..size).take(0..size).await?;
        loose._transit = Some(transit);
        Ok(Fetched::Whole(loose, Source::Miss))
    }
}
