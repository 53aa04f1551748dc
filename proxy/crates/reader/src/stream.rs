//! Delivers the wanted bytes of a span part by part, fetching missing ones ahead and in parallel.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use awning_core::{Error, Result};
use awning_tiers::{BLOCK, Body, Chunk, Data, Source};
use bytes::Buf;
use futures::future::maybe_done;
use futures::{StreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

use crate::download::Download;
use crate::location::Part;
use crate::parts::{HEAD_BLOCKS, Parts, RUN};
use crate::pending::{Arrived, Awaited, Pending};
use crate::store::{Kind, Purpose};
use crate::{Bypass, Found, Inflow, Intent, Outcome, Span};

/// In parts. It grows each time that the stream has to wait.
const READ_AHEAD: RangeInclusive<u64> = 2 * RUN..=8 * RUN;

/// A shorter block is not worth a connection of its own.
const SHORTEST_INFLOW: u64 = BLOCK / 4;

pub(crate) enum Piece {
    Chunk(Chunk),
    /// With its length. Its bytes count as sent only as they are skipped.
    Inflow(Box<dyn Inflow>, u64),
}

impl Piece {
    fn into_chunk(self) -> Result<Chunk> {
        match self {
            Self::Chunk(chunk) => Ok(chunk),
            Self::Inflow(..) => Err(Error::internal("the reader takes no inflows")),
        }
    }
}

struct Begun {
    number: u64,
    awaited: Awaited,
    _turn: Option<OwnedSemaphorePermit>,
}

pub(crate) struct SpanStream {
    parts: Parts,
    span: Span,
    purpose: Purpose,
    /// Whether its parts are spread over the cluster, as an object's are.
    is_spread: bool,
    /// Whether its reader can take a block from a peer's connection.
    pub(crate) takes_inflows: bool,
    /// What is still to be sent.
    left: Range<u64>,
    /// The farthest that any part has come from.
    source: Source,
    /// In order.
    begun: VecDeque<Begun>,
    /// The first part that read-ahead has not looked at.
    unseen: u64,
    window: u64,
    /// The blocks at either end of which only the wanted piece is fetched.
    clipped: Vec<(u64, Range<u64>)>,
    /// The blocks in a request for a reader who is expected to go on past the wanted bytes. 0 for others.
    onward: u64,
    /// Bytes up to an offset that come straight from the origin, because no memory was free for them.
    direct: Option<(Download, u64)>,
}

impl SpanStream {
    /// `begun` holds parts that have been asked for already, by number and in order.
    pub(crate) fn new(
        parts: Parts,
        span: Span,
        wanted: Range<u64>,
        purpose: Purpose,
        begun: Vec<(u64, Pending)>,
    ) -> Self {
        Self {
            is_spread: parts.store.peers.is_some() && span.sample == span.version.name.hash(),
            takes_inflows: false,
            parts,
            span,
            purpose,
            left: wanted,
            source: Source::Hit,
            begun: begun
                .into_iter()
                .map(|(number, pending)| Begun { number, awaited: Awaited::Entry(pending), _turn: None })
                .collect(),
            unseen: 0,
            window: *READ_AHEAD.start(),
            clipped: Vec::new(),
            onward: 0,
            direct: None,
        }
    }

    /// For a range of an object. Fetches about what was asked for, unless the reader is going through the
    /// object in order or keeps coming back to a block.
    pub(crate) fn fit_to_reader(&mut self) {
        let history = &self.parts.store.history;
        if let Some(streak) = history.note_range(self.span.sample, &self.left) {
            self.onward = (streak / 2 / BLOCK).clamp(1, RUN);
            return;
        }
        let numbers = self.span.parts_of(&self.left);
        let slack = (self.left.end - self.left.start) / 32;
        for number in [numbers.start, numbers.end - 1].into_iter().take(numbers.count()) {
            let block = self.span.part(number);
            let piece =
                self.span.piece(block.range.start.max(self.left.start)..block.range.end.min(self.left.end));
            let is_begun = self.begun.iter().any(|begun| begun.number == number)
                || self.parts.store.fills.intent_of(block.hash, &block.key).is_some();
            if block.len() - piece.len() <= slack || is_begun || self.expected_source(&block) != Source::Miss
            {
                continue;
            }
            let is_cached = self.parts.store.at_hand(piece.hash, &piece.key).is_some()
                || self.parts.stored(&self.span, &piece).is_some();
            if is_cached || !history.note_piece(block.hash, piece.len()) {
                self.clipped.push((number, piece.range));
            }
        }
    }

    /// Waits for the first bytes, so that a failure so early is still a proper error. Also gives where the bytes
    /// come from, as far as that can be told yet. `source` is that of the headers.
    pub(crate) async fn first_piece(&mut self, mut source: Source) -> Result<(Source, Piece)> {
        for number in self.span.parts_of(&self.left).skip(1) {
            if source == Source::Miss {
                break;
            }
            source = source.max(self.expected_source(&self.part(number)));
        }
        let first = self.next_piece().await?;
        Ok((source.max(self.source), first))
    }

    /// The same for a reader who takes no inflows, with how many bytes there are.
    pub(crate) async fn open(mut self, source: Source) -> Result<(Source, u64, Body)> {
        let length = self.left.end - self.left.start;
        let (source, first) = self.first_piece(source).await?;
        let first = first.into_chunk()?;
        if self.left.is_empty() {
            // Rows always end here, and only now is their length in bytes known.
            return Ok((source, first.remaining() as u64, Body::Ready(Some(first))));
        }
        let rest = stream::try_unfold(self, |mut this| async move {
            if this.left.is_empty() {
                Ok(None)
            } else {
                Ok(Some((this.next_piece().await?.into_chunk()?, this)))
            }
        });
        Ok((source, length, Body::Stream(stream::iter([Ok(first)]).chain(rest).boxed())))
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.left.is_empty()
    }

    /// After one has failed, the others that were begun may too, each only after a long wait.
    pub(crate) fn refuse_inflows(&mut self) {
        self.takes_inflows = false;
        self.begun.retain(|begun| matches!(begun.awaited, Awaited::Entry(_)));
        self.unseen = 0;
    }

    pub(crate) fn skip(&mut self, count: u64) {
        self.left.start += count;
    }

    fn part(&self, number: u64) -> Part {
        match self.clipped.iter().find(|(clipped, _)| *clipped == number) {
            Some((_, range)) => self.span.piece(range.clone()),
            None => self.span.part(number),
        }
    }

    /// The hash that picks a block's node. A piece is this node's, and the first blocks lie with the headers.
    fn place(&self, part: &Part) -> Option<u64> {
        let is_whole = self.clipped.iter().all(|(_, range)| *range != part.range);
        let place = if part.range.start < HEAD_BLOCKS * BLOCK { self.span.sample } else { part.hash };
        (self.is_spread && is_whole).then_some(place)
    }

    fn is_foreign(&self, part: &Part) -> bool {
        self.parts
            .store
            .peers
            .as_ref()
            .zip(self.place(part))
            .is_some_and(|(peers, place)| peers.is_foreign(place))
    }

    /// Whether a peer has its block cached shows only when it is asked.
    fn expected_source(&self, part: &Part) -> Source {
        let store = &self.parts.store;
        if self.is_foreign(part) {
            Source::Peer
        } else if store.at_hand(part.hash, &part.key).is_some() {
            Source::Hit
        } else if self.parts.stored(&self.span, part).is_some() {
            Source::Disk
        } else if store.fills.intent_of(part.hash, &part.key) == Some(Intent::Ahead) {
            Source::Prefetched
        } else {
            Source::Miss
        }
    }

    fn ask_owner(&self, part: &Part) -> Option<Awaited> {
        let (peers, place) = (self.parts.store.peers.as_ref()?, self.place(part)?);
        let (version, length) = (&self.span.version, self.purpose.read_length);
        let is_wanted_whole = self.left.start <= part.range.start && part.range.end <= self.left.end;
        if self.takes_inflows
            && is_wanted_whole
            && part.len() >= SHORTEST_INFLOW
            && let Some(answer) = peers.ask_for_inflow(place, version, part.range.clone(), length)
        {
            return Some(Awaited::Inflow(maybe_done(answer)));
        }
        let answer = peers.ask_for_block(place, version, part.range.clone(), length)?;
        Some(Awaited::Entry(Pending::asked(answer, 0, Some(part.len()))))
    }

    /// Begins the parts that memory lacks, for as long as there is room for them in transit. Neighbours share
    /// a request. Gives the number of the first that it could not begin.
    fn begin(&mut self, numbers: Range<u64>, mut turns: Option<OwnedSemaphorePermit>) -> u64 {
        let mut missing = Vec::new();
        let mut end = numbers.end;
        for number in numbers.clone() {
            if self.begun.iter().any(|begun| begun.number == number) {
                continue;
            }
            let part = self.part(number);
            let awaited = match (self.ask_owner(&part), self.parts.store.at_hand(part.hash, &part.key)) {
                (Some(asked), _) => asked,
                (None, Some(data)) if data.is_in_memory() && number > numbers.start => continue,
                (None, Some(data)) => Awaited::Entry(Pending::Hit(data)),
                (None, None) => {
                    match self.parts.join_at_once(&self.span, &part, self.purpose, Intent::Now, &mut missing)
                    {
                        Some(fill) => Awaited::Entry(Pending::claim_part(fill)),
                        None => {
                            end = number;
                            break;
                        }
                    }
                }
            };
            let at = self.begun.partition_point(|begun| begun.number < number);
            self.begun.insert(
                at,
                Begun { number, awaited, _turn: turns.as_mut().and_then(|turns| turns.split(1)) },
            );
        }
        if !missing.is_empty() && end == self.span.parts_of(&self.left).end {
            let onward = end..self.span.parts_of(&self.span.range).end.min(numbers.start + self.onward);
            for part in onward
                .map(|number| self.span.part(number))
                .filter(|part| self.expected_source(part) == Source::Miss)
            {
                self.parts.join_at_once(&self.span, &part, self.purpose, Intent::Ahead, &mut missing);
            }
        }
        self.parts.start(missing);
        end
    }

    /// In whole runs, so that each request is worth making.
    fn read_ahead(&mut self, current: u64) {
        let wanted_end = self.span.parts_of(&self.left).end;
        self.unseen = self.unseen.max(current + 1);
        while self.unseen < wanted_end {
            let run = self.unseen..wanted_end.min(self.unseen + RUN);
            if run.end > current + 1 + self.window {
                return;
            }
            let Some(turns) = self.parts.store.transit.read_ahead_turns((run.end - run.start) as u32) else {
                return;
            };
            self.unseen = self.begin(run.clone(), Some(turns));
            if self.unseen < run.end {
                return;
            }
        }
    }

    /// The next bytes. Some must be left.
    pub(crate) async fn next_piece(&mut self) -> Result<Piece> {
        let (mut download, end) = match self.direct.take() {
            Some(direct) => direct,
            None => {
                let number = self.span.parts_of(&self.left).start;
                let part = self.part(number);
                let arrived = loop {
                    match self.wait_for(number, &part).await? {
                        Some(arrived) => break arrived,
                        // Only its own connection may have failed.
                        None => self.refuse_inflows(),
                    }
                };
                match arrived {
                    Arrived::Inflow(source, inflow) => {
                        self.source = self.source.max(source).max(Source::Peer);
                        return Ok(Piece::Inflow(inflow, part.len()));
                    }
                    Arrived::Entry(Outcome::Found(Found { data, source, .. })) => {
                        return self.take(part, data, source).map(Piece::Chunk);
                    }
                    Arrived::Entry(Outcome::Bypass(reason)) => {
                        Box::pin(self.go_direct(number, reason)).await?
                    }
                }
            }
        };
        let bytes = download.next(self.left.start..end).await?;
        self.left.start += bytes.len() as u64;
        self.direct = (self.left.start < end).then_some((download, end));
        Ok(Piece::Chunk(bytes.into()))
    }

    fn take(&mut self, part: Part, mut data: Data, source: Source) -> Result<Chunk> {
        let store = &self.parts.store;
        store.tiers.record_read(part.hash, part.key.len(), &data, source);
        let range = self.span.cut(&part, &data, &self.left)?;
        self.left.start = self.left.end.min(part.range.end);
        self.source = self.source.max(source);
        if matches!(self.purpose.kind, Kind::Block(_)) && !source.is_cached() && !data.is_in_memory() {
            data = store.spill.keep(part.key.into(), &data);
        }
        Ok(Chunk::of(data, range).read_from(source))
    }

    /// Asks the origin for a part, and for those after it that nobody has or is fetching.
    async fn go_direct(&mut self, number: u64, reason: Bypass) -> Result<(Download, u64)> {
        if self.span.decoding.is_some() {
            return Err(Error::slow_down(format!("the rows could not be decoded just now ({reason:?})")));
        }
        self.source = Source::Miss;
        let is_untouched = |later: &u64| {
            self.begun.iter().all(|begun| begun.number != *later)
                && self.expected_source(&self.part(*later)) == Source::Miss
        };
        let later = number + 1..self.span.parts_of(&self.left).end.min(number + RUN);
        let last = later.take_while(is_untouched).last().unwrap_or(number);
        let end = self.left.end.min(self.span.part(last).range.end);
        Ok((self.parts.source(&self.span.version).open(self.left.start..end).await?, end))
    }

    /// `None` if an inflow did not come.
    async fn wait_for(&mut self, number: u64, part: &Part) -> Result<Option<Arrived>> {
        let is_begun = self.begun.front().is_some_and(|first| first.number == number);
        let at_hand = if is_begun || self.is_foreign(part) {
            None
        } else {
            self.parts.store.at_hand(part.hash, &part.key)
        };
        if !is_begun && at_hand.is_none() {
            let end = self.begin(number..self.span.parts_of(&self.left).end.min(number + RUN), None);
            self.unseen = self.unseen.max(end);
        }
        let begun = self.begun.pop_front_if(|first| first.number == number).map(|begun| begun.awaited);
        let Some(mut awaited) = at_hand.map(|data| Awaited::Entry(Pending::Hit(data))).or(begun) else {
            return Ok(Some(Arrived::Entry(Outcome::Bypass(Bypass::NoMemory))));
        };
        if !awaited.poll_ready() {
            self.window = (self.window + RUN).min(*READ_AHEAD.end());
        }
        self.read_ahead(number);
        awaited.wait().await
    }
}
