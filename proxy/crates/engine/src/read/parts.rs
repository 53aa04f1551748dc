//! Fetches parts of one version of an object: the blocks of a large one, or samples within a tar shard.
//!
//! A part's key holds the ETag, and its request carries `If-Match`, so two versions never mix. Parts that
//! lie near each other share one request.

use std::ops::Range;
use std::sync::Arc;

use awning_cache::Shared;
use awning_core::{Error, Meta, ObjectName, Op, RangeSpec, Result, key_hash, same_etag};
use awning_disk::Record;
use awning_origin::{ByteStream, Request};
use bytes::Bytes;
use http::header::{CONTENT_RANGE, ETAG, IF_MATCH, RANGE};
use http::{HeaderValue, StatusCode};
use tokio::sync::OwnedSemaphorePermit;

use super::flight::{Flight, Pilot};
use super::landing::Landing;
use super::reader::Reader;
use super::{BLOCK, Filled, Ticket};
use crate::data::{Held, Loose};
use crate::{Data, Engine, Source};

/// Tries at a body that breaks off. The origin's client retries all that comes before the body.
pub(super) const ATTEMPTS: u32 = 3;
/// Reading over a gap this small costs less than another request.
const MERGE_GAP: u64 = 32 << 10;
const MERGE_SPAN: u64 = 4 * BLOCK;
/// An object of up to this many blocks is read whole from the reply that revealed its size. Of a larger
/// one that reply gives only the first block, and parallel requests are quicker for the rest.
const ADOPTED_BLOCKS: u64 = 4;

pub(crate) struct Part {
    key: Vec<u8>,
    pub(crate) hash: u64,
    pub(crate) range: Range<u64>,
    landing: Landing,
}

impl Part {
    /// A sample of its own.
    pub(crate) fn span(name: &ObjectName, etag: &[u8], range: Range<u64>) -> Self {
        let key = name.part_key(etag, &range);
        let hash = key_hash(&key);
        Self { key, hash, range, landing: Landing { sample: hash, length: 0 } }
    }

    /// `length` is that of the whole read.
    pub(crate) fn block(name: &ObjectName, meta: Meta<'_>, number: u64, length: u64) -> Self {
        Self::span(name, meta.etag, number * BLOCK..meta.size.min((number + 1).saturating_mul(BLOCK)))
            .of_read(name, length)
    }

    pub(crate) fn of_read(self, name: &ObjectName, length: u64) -> Self {
        Self { landing: Landing { sample: name.hash(), length }, ..self }
    }

    /// The length of the read that a block belongs to. `None` for a sample of its own.
    pub(crate) fn read_length(&self) -> Option<u64> {
        (self.landing.sample != self.hash).then_some(self.landing.length)
    }

    /// The hash that picks its node. The blocks that come with an object's headers stay with those.
    pub(crate) fn place(&self) -> u64 {
        if self.range.start < ADOPTED_BLOCKS * BLOCK { self.landing.sample } else { self.hash }
    }

    pub(crate) fn key_len(&self) -> usize {
        self.key.len()
    }

    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Whether the version that was asked for no longer exists.
pub(crate) fn is_gone(error: &Error) -> bool {
    matches!(error.status().as_u16(), 404 | 412 | 416)
}

struct Leg {
    range: Range<u64>,
    landing: Landing,
    pilot: Pilot,
    transit: Option<OwnedSemaphorePermit>,
}

impl Leg {
    fn new(part: &Part, pilot: Pilot, transit: Option<OwnedSemaphorePermit>) -> Self {
        Self { range: part.range.clone(), landing: part.landing, pilot, transit }
    }
}

impl Engine {
    pub(crate) fn cached_part(&self, part: &Part) -> Option<Data> {
        self.memory.get(part.hash, &part.key).map(|entry| Data(Held::Cached(entry)))
    }

    pub(crate) fn stored_part(&self, part: &Part) -> Option<Shared<Record>> {
        self.disk.get(part.hash, &part.key).filter(|record| record.data_len() as u64 == part.len())
    }

    pub(super) fn begin_block(self: &Arc<Self>, name: &ObjectName, etag: &[u8], part: &Part) -> Ticket {
        self.ask_for_part(name, etag, part)
            .map_or_else(|| self.begin_own_block(name, etag, part), Ticket::Asked)
    }

    pub(crate) fn begin_own_block(self: &Arc<Self>, name: &ObjectName, etag: &[u8], part: &Part) -> Ticket {
        if let Some(data) = self.cached_part(part) {
            return Ticket::Hit(data);
        }
        let (flight, pilot) = self.reads.flights.board(&part.key, self.clock.now(), false);
        if let Some(pilot) = pilot {
            if let Some(data) = self.cached_part(part) {
                pilot.finish(Ok(Some(Filled::new(data, Source::Hit))));
            } else if let Some(transit) = self.reads.reserve_block(part.len()) {
                self.fly_alone(name, etag, Leg::new(part, pilot, Some(transit)), self.stored_part(part));
            }
        }
        Ticket::claim(flight)
    }

    /// Starts fetching spans of one shard, and gives a ticket for each unless it is a prefetch.
    pub(crate) fn begin_spans(
        self: &Arc<Self>,
        name: &ObjectName,
        etag: &[u8],
        parts: &[&Part],
        prefetch: bool,
    ) -> Vec<Ticket> {
        let (mut legs, mut tickets) = (Vec::new(), Vec::new());
        for part in parts {
            let (flight, pilot) = self.reads.flights.board(&part.key, self.clock.now(), prefetch);
            match (pilot.map(|pilot| Leg::new(part, pilot, None)), self.stored_part(part)) {
                (Some(leg), Some(record)) => self.fly_alone(name, etag, leg, Some(record)),
                (leg, _) => legs.extend(leg),
            }
            tickets.extend((!prefetch).then(|| Ticket::claim(flight)));
        }
        legs.sort_unstable_by_key(|leg| leg.range.start);
        let mut run: Vec<Leg> = Vec::new();
        for leg in legs {
            let joins = |(first, last): (&Leg, &Leg)| {
                leg.range.start <= last.range.end + MERGE_GAP
                    && leg.range.end <= first.range.start + MERGE_SPAN
            };
            if run.first().zip(run.last()).is_some_and(|ends| !joins(ends)) {
                self.fly_legs(name, etag, std::mem::take(&mut run), None);
            }
            run.push(leg);
        }
        self.fly_legs(name, etag, run, None);
        tickets
    }

    pub(super) fn adopt_first_blocks(
        self: &Arc<Self>,
        name: &ObjectName,
        meta: Meta<'_>,
        body: ByteStream,
    ) -> Vec<Arc<Flight>> {
        let blocks = meta.size.div_ceil(BLOCK);
        let adopt = |number| {
            let part = Part::block(name, meta, number, meta.size);
            let transit =
                self.reads.reserve_block(part.len()).filter(|_| self.cached_part(&part).is_none())?;
            let (flight, pilot) = self.reads.flights.board(&part.key, self.clock.now(), false);
            Some((flight, Leg::new(&part, pilot?, Some(transit))))
        };
        let (flights, legs) = (0..if blocks <= ADOPTED_BLOCKS { blocks } else { 1 }).map_while(adopt).unzip();
        self.fly_legs(name, meta.etag, legs, Some(Reader::new(body, 0..meta.size)));
        flights
    }

    /// From its record if it has one that is sound, and otherwise from the origin.
    fn fly_alone(
        self: &Arc<Self>,
        name: &ObjectName,
        etag: &[u8],
        mut leg: Leg,
        record: Option<Shared<Record>>,
    ) {
        let Some(record) = record else { return self.fly_legs(name, etag, vec![leg], None) };
        let (this, name, etag) = (self.clone(), name.clone(), etag.to_vec());
        tokio::spawn(async move {
            let Some(transit) = this.transit_for(&mut leg).await else { return };
            match this.load(record, transit).await {
                Ok(loose) => this.land(leg.pilot, leg.landing, loose, Source::Disk).await,
                Err(transit) => {
                    this.fly_legs(&name, &etag, vec![Leg { transit: Some(transit), ..leg }], None)
                }
            }
        });
    }

    async fn transit_for(&self, leg: &mut Leg) -> Option<OwnedSemaphorePermit> {
        match leg.transit.take() {
            None => self.reads.reserve(leg.range.end - leg.range.start).await,
            reserved => reserved,
        }
    }

    /// The legs are in order, and don't overlap.
    fn fly_legs(
        self: &Arc<Self>,
        name: &ObjectName,
        etag: &[u8],
        legs: Vec<Leg>,
        mut reader: Option<Reader>,
    ) {
        let Some(end) = legs.last().map(|leg| leg.range.end) else { return };
        let (this, name, etag) = (self.clone(), name.clone(), etag.to_vec());
        tokio::spawn(async move {
            let _turn = this.prefetch_turn(&legs[0].pilot).await;
            let mut failure = None;
            for mut leg in legs {
                let Some(transit) = this.transit_for(&mut leg).await else { continue };
                let read = match failure.clone() {
                    Some(error) => Err(error),
                    None => this.read_leg(&name, &etag, leg.range.clone(), end, &mut reader).await,
                };
                match read {
                    Ok(bytes) => {
                        let (this, loose) = (this.clone(), Loose::new(Vec::new(), bytes, 0, Some(transit)));
                        tokio::spawn(
                            async move { this.land(leg.pilot, leg.landing, loose, Source::Miss).await },
                        );
                    }
                    Err(error) => leg.pilot.finish(Err(failure.insert(error).clone())),
                }
            }
        });
    }

    async fn read_leg(
        &self,
        name: &ObjectName,
        etag: &[u8],
        range: Range<u64>,
        end: u64,
        reader: &mut Option<Reader>,
    ) -> Result<Bytes> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let mut open = match reader.take() {
                Some(open) => open,
                None => self.open_range(name, etag, range.start..end).await?,
            };
            match open.take(range.clone()).await {
                Ok(bytes) => {
                    *reader = Some(open);
                    return Ok(bytes);
                }
                Err(error) if attempt == ATTEMPTS => return Err(error),
                Err(_) => {}
            }
        }
    }

    /// Asks the origin for exactly these bytes of exactly this version, and checks that it gives them.
    pub(crate) async fn open_range(
        &self,
        name: &ObjectName,
        etag: &[u8],
        range: Range<u64>,
    ) -> Result<Reader> {
        let mut request = Request::new(Op::GetObject, name.bucket(), name.key());
        let spec = RangeSpec::From { first: range.start, last: Some(range.end - 1) }.to_string();
        request.headers.insert(RANGE, HeaderValue::try_from(spec).map_err(Error::internal)?);
        request.headers.insert(IF_MATCH, HeaderValue::from_bytes(etag).map_err(Error::internal)?);
        let opened = self.origin.send(request).await.and_then(|response| {
            if !response.headers.get(ETAG).is_some_and(|given| same_etag(given.as_bytes(), etag)) {
                return Err(Error::precondition("If-Match"));
            }
            let expected = format!("bytes {}-{}/", range.start, range.end - 1);
            match (response.status, response.headers.get(CONTENT_RANGE), response.content_length()) {
                (StatusCode::PARTIAL_CONTENT, Some(given), _)
                    if given.as_bytes().starts_with(expected.as_bytes()) =>
                {
                    Ok(Reader::new(response.body, range))
                }
                (StatusCode::OK, _, Some(size)) if size >= range.end => {
                    Ok(Reader::new(response.body, 0..size))
                }
                _ => Err(Error::new(
                    502,
                    "BadGateway",
                    "The origin answered with another range than was asked for.",
                )),
            }
        });
        if opened.as_ref().is_err_and(is_gone) {
            tokio::join!(self.forget_version(name, etag), self.tell_owner_of_change(name, etag));
        }
        opened
    }

    /// For a version that the origin no longer has.
    pub(crate) async fn forget_version(&self, name: &ObjectName, etag: &[u8]) {
        if self.known(name).is_some_and(|known| known.meta().etag == etag) {
            let _ = self.forget(std::slice::from_ref(name)).await;
        }
    }
}
