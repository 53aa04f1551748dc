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
use crate::pending::Pending;
use crate::store::{Purpose, Store};
use crate::{Bypass, Decoding, Found, Intent, Outcome, RangeSource, Span};

/// Reading over a gap this small costs less than another request.
const MERGE_GAP: u64 = 32 << 10;
/// The parts of one group share a request however long that gets.
const MERGE_SPAN: u64 = 4 * BLOCK;
/// How long a sample or a group waits for memory in transit. A group that gave up would cost a request for
/// each of its samples.
const SPAN_WAIT: Duration = Duration::from_secs(5);
/// Rows cannot be read past the cache, so they wait far longer.
const DECODE_WAIT: Duration = Duration::from_secs(60);
/// An object of up to this many blocks is read whole from the reply that revealed its size. Of a larger
/// one that reply gives only the first block, and parallel requests are quicker for the rest.
pub(crate) const ADOPTED_BLOCKS: u64 = 4;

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
        let (fill, permit) = self.store.join(part.hash, &part.key, intent);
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

    /// Begins one part for a stream, in a request of its own and only if there is memory for it now.
    pub(crate) fn begin_alone(&self, span: &Span, part: &Part, purpose: Purpose) -> Pending {
        if let Some(data) = self.store.at_hand(part.hash, &part.key) {
            return Pending::Hit(data);
        }
        let (fill, missing) = self.join(span, part, purpose, Intent::Now);
        if let Some(missing) = missing {
            match self.store.transit.reserve_for_stream(part.len()) {
                None => missing.permit.bypass(Bypass::NoMemory),
                transit => self.start(vec![Missing { transit, ..missing }]),
            }
        }
        Pending::claim_part(fill)
    }

    /// Feeds a large object's first blocks from the reply that revealed its size.
    pub(crate) fn adopt(&self, span: &Span, download: Download) -> Vec<Arc<Fill>> {
        let count = span.parts_of(&span.range).end;
        let purpose = Purpose { sample: span.sample, read_length: span.range.end, is_group: false };
        let mut fills = Vec::new();
        let mut run = Vec::new();
        for part in span.parts().take(if count <= ADOPTED_BLOCKS { count as usize } else { 1 }) {
            let Some(transit) = self.store.transit.reserve_for_stream(part.len()) else { break };
            let (fill, Some(missing)) = self.join(span, &part, purpose, Intent::Now) else { break };
            fills.push(fill);
            run.push(Missing { transit: Some(transit), ..missing });
        }
        if !run.is_empty() {
            spawn(self.clone().download(run, Some(download)));
        }
        fills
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
        runs.sort_by_key(|&(earliest, _)| earliest);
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
        let _turn = self.store.prefetch_turn(&run[0].permit).await;
        tracing::debug!(object = %source.version.name, start = run[0].range.start, end, "a fill of parts begins");
        let mut failure: Option<Error> = None;
        for mut part in run {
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
            let _turn = this.store.prefetch_turn(&run[0].permit).await;
            tracing::debug!(object = %span.version.name, rows = ?span.range, "a fill of rows begins");
            let decoded: Result<_> = async {
                let transit = this.store.transit.reserve(span.size(), DECODE_WAIT).await;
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
    let gap = if part.purpose.is_group { 0 } else { MERGE_GAP };
    let is_near = part.range.start <= last.range.end + gap;
    is_near && ((is_same_span && part.purpose.is_group) || part.range.end <= first.range.start + MERGE_SPAN)
}
