//! Fetches the missing parts of spans, from disk or from the origin.
//!
//! A part's key holds the ETag and its request names that version, so two versions never mix. Parts that
//! are asked for together, and lie near each other, share one request.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use awning_core::origin::Origin;
use awning_core::{Error, Result, Version, spawn};
use awning_tiers::{BLOCK, Data, Source};
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::account::Payer;
use crate::download::Download;
use crate::fills::{Fill, FillPermit};
use crate::location::Part;
use crate::store::{Kind, Purpose, Store};
use crate::{Bypass, Decoding, Found, Intent, Outcome, RangeSource, Span};

/// Reading over a gap this small costs less than another request.
const MERGE_GAP: u64 = 32 << 10;
/// The parts of one group share a request however long that gets.
const MERGE_SPAN: u64 = RUN * BLOCK;
/// How long a sample or a group waits for memory in transit. A group that gave up would cost a request for
/// each of its samples.
const SPAN_WAIT: Duration = Duration::from_secs(5);
/// Rows cannot be read past the cache, so they wait far longer.
const DECODE_WAIT: Duration = Duration::from_secs(60);
/// The blocks in one request for a reader who goes through an object in order.
pub(crate) const RUN: u64 = 8;
/// The most parts of one span that are begun at once. A stream fetches any others as it goes.
pub(crate) const BEGUN_AT_ONCE: u64 = 16;
/// In a cluster, this many of an object's blocks lie with its headers.
pub(crate) const HEAD_BLOCKS: u64 = 4;

/// A part whose fill is ours to run.
pub(crate) struct Missing {
    span: Span,
    range: Range<u64>,
    purpose: Purpose,
    permit: FillPermit,
    /// Where it is on disk.
    stored: Option<Data>,
    /// A stream reserves its memory before it asks. Other parts wait for theirs in turn.
    transit: Option<OwnedSemaphorePermit>,
}

#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) origin: Arc<dyn Origin>,
    pub(crate) store: Arc<Store>,
    pub(crate) payer: Payer,
}

impl Parts {
    pub(crate) fn source(&self, version: &Arc<Version>) -> RangeSource {
        let Self { origin, store, payer } = self.clone();
        RangeSource { origin, store, version: version.clone(), payer }
    }

    pub(crate) fn stored(&self, span: &Span, part: &Part) -> Option<Data> {
        let is_complete = |data: &Data| span.decoding.is_some() || data.len_on_disk() as u64 == part.len();
        self.store.tiers.on_disk(part.hash, &part.key).filter(is_complete)
    }

    /// Joins the fill of a part that was not at hand. If that is a new one, it must be given to `start`.
    pub(crate) fn join(
        &self,
        span: &Span,
        part: &Part,
        purpose: Purpose,
        intent: Intent,
    ) -> (Arc<Fill>, Option<Missing>) {
        let (fill, permit) = self.store.join(part.hash, &part.key, intent, &self.payer);
        let Some(permit) = permit else { return (fill, None) };
        // Another fill may have ended since the caller looked.
        if let Some(data) = self.store.at_hand(part.hash, &part.key) {
            permit.finish(Ok(Outcome::Found(Found::new(data, Source::Hit))));
            return (fill, None);
        }
        let stored = self.stored(span, part);
        let range = part.range.clone();
        (fill, Some(Missing { span: span.clone(), range, purpose, permit, stored, transit: None }))
    }

    /// For a large object of which `read_length` bytes are wanted.
    pub(crate) fn purpose_of_blocks(&self, object: &Span, read_length: u64) -> Purpose {
        let kind = if self.payer.0.is_some() { Kind::Sample } else { Kind::Block(object.range.end) };
        Purpose { sample: object.sample, read_length, kind }
    }

    /// Joins a part's fill for a stream, which never waits for memory. A new fill is added to `missing`.
    /// `None` if there is no memory for it just now.
    pub(crate) fn join_at_once(
        &self,
        span: &Span,
        part: &Part,
        purpose: Purpose,
        intent: Intent,
        missing: &mut Vec<Missing>,
    ) -> Option<Arc<Fill>> {
        let (fill, new) = self.join(span, part, purpose, intent);
        let Some(new) = new else { return Some(fill) };
        let Some(transit) = self.store.transit.reserve_for_stream(part.len()) else {
            new.permit.bypass(Bypass::NoMemory);
            return None;
        };
        missing.push(Missing { transit: Some(transit), ..new });
        Some(fill)
    }

    /// Feeds a large object's first blocks from the reply that revealed its size. Gives their fills.
    pub(crate) fn adopt(
        &self,
        span: &Span,
        blocks: u64,
        purpose: Purpose,
        intent: Intent,
        download: Download,
    ) -> Vec<Arc<Fill>> {
        let mut fills = Vec::new();
        let mut run = Vec::new();
        for part in span.parts().take(blocks as usize) {
            fills.extend(self.join_at_once(span, &part, purpose, intent, &mut run));
            if run.last().is_none_or(|last| last.range != part.range) {
                break;
            }
        }
        if !run.is_empty() {
            spawn(self.clone().download(run, Some(download)));
        }
        fills
    }

    /// Prefetches those of a large object's first blocks that this node owns and lacks.
    pub(crate) fn prefetch_blocks(&self, object: &Span) {
        let purpose = Purpose { sample: object.sample, read_length: object.size(), kind: Kind::Sample };
        let most = if self.store.peers.is_some() { HEAD_BLOCKS } else { BEGUN_AT_ONCE };
        let lacked = object
            .parts()
            .take(most as usize)
            .filter(|part| self.store.at_hand(part.hash, &part.key).is_none());
        self.start(lacked.filter_map(|part| self.join(object, &part, purpose, Intent::Ahead).1).collect());
    }

    /// Runs the fills, with as few requests as is worthwhile. The earliest part's starts first.
    pub(crate) fn start(&self, missing: Vec<Missing>) {
        let mut remote = Vec::new();
        for (turn, mut part) in missing.into_iter().enumerate() {
            match part.stored.take() {
                Some(stored) => drop(spawn(self.clone().load(part, stored))),
                None => remote.push((turn, part)),
            }
        }
        remote.sort_by_key(|(_, part)| (Arc::as_ptr(&part.span.version), part.range.start));
        let mut runs: Vec<(usize, Vec<Missing>)> = Vec::new();
        for (turn, part) in remote {
            match runs.last_mut() {
                Some((earliest, run)) if extends(run, &part) => {
                    *earliest = turn.min(*earliest);
                    run.push(part);
                }
                _ => runs.push((turn, vec![part])),
            }
        }
        // Rows stay in the file's order, since each piece may be decoded from where the last ended.
        runs.sort_by_key(|(earliest, run)| if run[0].span.decoding.is_some() { 0 } else { *earliest });
        for (_, run) in runs {
            match run[0].span.decoding.clone() {
                Some(decoding) => self.start_decoding(run, &decoding),
                None => drop(spawn(self.clone().download(run, None))),
            }
        }
    }

    async fn reserve(&self, part: &mut Missing, bytes: u64) -> Option<OwnedSemaphorePermit> {
        let transit = match part.transit.take() {
            None => self.store.transit.reserve(bytes, SPAN_WAIT).await,
            reserved => reserved,
        };
        if transit.is_none() {
            part.permit.bypass(Bypass::NoMemory);
        }
        transit
    }

    /// From disk if the entry is sound, and otherwise from the origin.
    async fn load(self, mut part: Missing, stored: Data) {
        let Some(transit) = self.reserve(&mut part, stored.len_on_disk() as u64).await else { return };
        match self.store.load(&stored, transit).await {
            Ok(data) => self.store.keep(part.permit, part.purpose, data, Source::Disk).await,
            Err(transit) => self.start(vec![Missing { transit: Some(transit), ..part }]),
        }
    }

    /// The parts are of one version, in order, and don't overlap.
    async fn download(self, run: Vec<Missing>, mut download: Option<Download>) {
        let end = run.last().map_or(0, |part| part.range.end);
        let source = self.source(&run[0].span.version);
        // A reply that is open holds a connection, which those who have a turn may be waiting for.
        let _turn = if download.is_none() {
            self.store.prefetch_turn(run[0].span.version.name.bucket(), &run[0].permit).await
        } else {
            None
        };
        tracing::debug!(object = %source.version.name, start = run[0].range.start, end, "a fill of parts begins");
        let mut failure: Option<Error> = None;
        for mut part in run.into_iter().filter(|part| !part.permit.is_unwanted()) {
            if let Some(error) = &failure {
                part.permit.finish(Err(error.clone()));
                continue;
            }
            let range = part.range.clone();
            let Some(transit) = self.reserve(&mut part, range.end - range.start).await else { continue };
            match source.read_on(&mut download, range, end).await {
                Ok(bytes) => self.keep(part, bytes, Some(transit)),
                Err(error) => part.permit.finish(Err(failure.insert(error).clone())),
            }
        }
    }

    /// The parts are of one span, all of which is decoded.
    fn start_decoding(&self, run: Vec<Missing>, decoding: &Decoding) {
        let span = run[0].span.clone();
        let decode =
            decoding.decoder.decode(self.source(&span.version), span.range.clone(), decoding.rows_per_part);
        let this = self.clone();
        spawn(async move {
            let _turn = this.store.prefetch_turn(run[0].span.version.name.bucket(), &run[0].permit).await;
            if run.iter().all(|part| part.permit.is_unwanted()) {
                return;
            }
            tracing::debug!(object = %span.version.name, rows = ?span.range, "a fill of rows begins");
            let decoded: Result<_> = async {
                let is_awaited = || run.iter().any(|part| !part.permit.is_unclaimed());
                let transit = this.store.insist_on_transit(span.size(), DECODE_WAIT, is_awaited).await;
                let transit = transit
                    .ok_or_else(|| Error::slow_down("no memory is free to decode rows; raise --memory"))?;
                Ok((transit, decode.await?))
            }
            .await;
            let (mut transit, decoded) = match decoded {
                Ok(decoded) => decoded,
                Err(error) => return run.iter().for_each(|part| part.permit.finish(Err(error.clone()))),
            };
            let share = transit.num_permits() / decoded.len().max(1);
            for part in run {
                if let Some(bytes) = decoded.get(span.parts_of(&part.range).start as usize) {
                    this.keep(part, bytes.clone(), transit.split(share));
                }
            }
        });
    }

    /// In a task of its own, since a prefetch waits there for its first read.
    fn keep(&self, part: Missing, bytes: Bytes, transit: Option<OwnedSemaphorePermit>) {
        let store = self.store.clone();
        let data = Data::new(Vec::new(), bytes, 0, transit);
        spawn(async move { store.keep(part.permit, part.purpose, data, Source::Miss).await });
    }
}

/// Whether one request should bring the part too.
fn extends(run: &[Missing], part: &Missing) -> bool {
    let (Some(first), Some(last)) = (run.first(), run.last()) else { return false };
    if !Arc::ptr_eq(&last.span.version, &part.span.version) || part.range.start < last.range.end {
        return false;
    }
    let is_same_span = first.span.sample == part.span.sample;
    if part.span.decoding.is_some() {
        return is_same_span;
    }
    // What lies between two groups is another, which would then be fetched twice.
    let gap = if part.purpose.kind == Kind::Group { 0 } else { MERGE_GAP };
    let is_near = part.range.start <= last.range.end + gap;
    is_near
        && ((is_same_span && part.purpose.kind == Kind::Group)
            || part.range.end <= first.range.start + MERGE_SPAN)
}
