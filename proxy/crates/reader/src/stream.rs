//! Delivers the wanted bytes of a span part by part, fetching missing ones ahead and in parallel.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use awning_core::{Error, Result};
use awning_tiers::{BLOCK, Body, Chunk, Source};
use bytes::Buf;
use futures::{StreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

use crate::download::Download;
use crate::location::Part;
use crate::parts::{ADOPTED_BLOCKS, Parts};
use crate::pending::Pending;
use crate::store::Purpose;
use crate::{Found, Outcome, Span};

/// In parts. It grows each time that the stream has to wait.
const READ_AHEAD: RangeInclusive<u64> = 6..=32;

struct Begun {
    number: u64,
    pending: Pending,
    _turn: Option<OwnedSemaphorePermit>,
}

pub(crate) struct SpanStream {
    parts: Parts,
    span: Span,
    purpose: Purpose,
    /// Whether its parts are spread over the cluster, as an object's are.
    is_spread: bool,
    /// What is still to be sent.
    left: Range<u64>,
    /// The farthest that any part has come from.
    source: Source,
    /// In order.
    begun: VecDeque<Begun>,
    /// The first part that read-ahead has not looked at.
    unseen: u64,
    window: u64,
    /// A part that comes straight from the origin, because there was no memory to fetch it into.
    direct: Option<Download>,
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
            parts,
            span,
            purpose,
            left: wanted,
            source: Source::Hit,
            begun: begun
                .into_iter()
                .map(|(number, pending)| Begun { number, pending, _turn: None })
                .collect(),
            unseen: 0,
            window: *READ_AHEAD.start(),
            direct: None,
        }
    }

    /// Waits for the first bytes, so that a failure so early is still a proper error. Gives where the bytes
    /// come from, as far as that can be told yet, and how many there are. `source` is that of the headers.
    pub(crate) async fn open(mut self, mut source: Source) -> Result<(Source, u64, Body)> {
        let length = self.left.end - self.left.start;
        let prefetched = |it: &&Begun| matches!(it.pending, Pending::Filling { was_prefetched: true, .. });
        let prefetched: Vec<u64> = self.begun.iter().filter(prefetched).map(|it| it.number).collect();
        for number in self.span.parts_of(&self.left).skip(1) {
            if source == Source::Miss {
                break;
            }
            source = source.max(match self.expected_source(&self.span.part(number)) {
                Source::Miss if prefetched.contains(&number) => Source::Prefetched,
                expected => expected,
            });
        }
        let first = self.next().await?;
        let source = source.max(self.source);
        if self.left.is_empty() {
            // Rows always end here, and only now is their length in bytes known.
            return Ok((source, first.remaining() as u64, Body::Ready(Some(first))));
        }
        let rest = stream::try_unfold(self, |mut this| async move {
            if this.left.is_empty() { Ok(None) } else { Ok(Some((this.next().await?, this))) }
        });
        Ok((source, length, Body::Stream(stream::iter([Ok(first)]).chain(rest).boxed())))
    }

    /// The hash that picks a block's node. The blocks that come with an object's headers stay with those.
    fn place(&self, part: &Part) -> u64 {
        if part.range.start < ADOPTED_BLOCKS * BLOCK { self.span.sample } else { part.hash }
    }

    /// Whether a peer has its block cached shows only when it is asked.
    fn expected_source(&self, part: &Part) -> Source {
        let store = &self.parts.store;
        if self.is_spread && store.peers.as_ref().is_some_and(|peers| peers.is_foreign(self.place(part))) {
            Source::Peer
        } else if store.at_hand(part.hash, &part.key).is_some() {
            Source::Hit
        } else if self.parts.stored(&self.span, part).is_some() {
            Source::Disk
        } else {
            Source::Miss
        }
    }

    fn begin(&self, part: &Part) -> Pending {
        let peers = self.parts.store.peers.as_ref().filter(|_| self.is_spread);
        let answer = peers.and_then(|peers| {
            peers.ask_for_block(
                self.place(part),
                &self.span.version,
                part.range.clone(),
                self.purpose.read_length,
            )
        });
        match answer {
            Some(answer) => Pending::asked(answer, 0, Some(part.len())),
            None => self.parts.begin_alone(&self.span, part, self.purpose),
        }
    }

    fn read_ahead(&mut self, current: u64) {
        let last_begun = self.begun.back().map_or(current, |it| it.number);
        let end = self.span.parts_of(&self.left).end.min(current + 1 + self.window);
        for number in self.unseen.max(last_begun + 1)..end {
            let part = self.span.part(number);
            if self.parts.store.at_hand(part.hash, &part.key).is_none() {
                let Some(turn) = self.parts.store.transit.read_ahead_turn() else { return };
                self.begun.push_back(Begun { number, pending: self.begin(&part), _turn: Some(turn) });
            }
            self.unseen = number + 1;
        }
    }

    /// The next bytes. Some must be left.
    async fn next(&mut self) -> Result<Chunk> {
        let number = self.span.parts_of(&self.left).start;
        let part = self.span.part(number);
        let wanted = self.left.start..self.left.end.min(part.range.end);
        let mut download = match self.direct.take() {
            Some(download) => download,
            None => match self.wait_for(number, &part).await? {
                Outcome::Found(Found { data, source, .. }) => {
                    self.parts.store.tiers.record_read(part.hash, part.key.len(), &data, source);
                    self.left.start = wanted.end;
                    self.source = self.source.max(source);
                    let range = self.span.cut(&part, &data, &wanted)?;
                    return Ok(Chunk::of(data, range).read_from(source));
                }
                Outcome::Bypass(reason) if self.span.decoding.is_some() => {
                    return Err(Error::slow_down(format!(
                        "the rows could not be decoded just now ({reason:?})"
                    )));
                }
                Outcome::Bypass(_) => {
                    self.source = Source::Miss;
                    Box::pin(self.parts.source(&self.span.version).open(wanted.clone())).await?
                }
            },
        };
        let bytes = download.next(wanted.clone()).await?;
        self.left.start += bytes.len() as u64;
        self.direct = (self.left.start < wanted.end).then_some(download);
        Ok(bytes.into())
    }

    async fn wait_for(&mut self, number: u64, part: &Part) -> Result<Outcome> {
        let mut pending = match self.begun.pop_front_if(|first| first.number == number) {
            Some(begun) => begun.pending,
            None => self.begin(part),
        };
        if !pending.poll_ready() {
            self.window = (self.window * 3 / 2).min(*READ_AHEAD.end());
        }
        self.read_ahead(number);
        pending.wait().await
    }
}
