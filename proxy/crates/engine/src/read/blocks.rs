//! Streams a range of a large object block by block, fetching missing ones ahead and in parallel.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use awning_core::{ObjectName, Result};
use futures::{StreamExt, stream};
use tokio::sync::OwnedSemaphorePermit;

use super::reader::Reader;
use super::{BLOCK, Filled, Part, Ticket};
use crate::{Answer, Body, Chunk, Data, Engine, Object, Source};

/// In blocks. It grows each time that the reader has to wait.
const READ_AHEAD: RangeInclusive<u64> = 6..=32;

struct Blocks {
    engine: Arc<Engine>,
    name: ObjectName,
    head: Data,
    /// The bytes still to send.
    left: Range<u64>,
    /// Of the whole read.
    length: u64,
    /// The farthest that any block has come from.
    source: Source,
    /// Blocks that have been asked for, in order.
    ahead: VecDeque<(u64, Ticket, Option<OwnedSemaphorePermit>)>,
    /// The first block that read-ahead has not looked at.
    unseen: u64,
    window: u64,
    /// A block that streams from the origin, because there was no memory to fetch it into.
    direct: Option<Reader>,
}

impl Engine {
    /// Waits for the first bytes, so that a failure so early is still a proper error.
    pub(crate) async fn serve_blocks(
        self: &Arc<Self>,
        name: &ObjectName,
        head: Filled,
        answer: Answer,
    ) -> Result<Object> {
        let Filled { data, mut source, first_blocks } = head;
        let left = if let Answer::Partial(range) = &answer { range.clone() } else { 0..data.meta().size };
        let numbers = left.start / BLOCK..left.end.div_ceil(BLOCK);
        let adopted = (0..).zip(first_blocks).filter(|(number, _)| numbers.contains(number));
        let mut blocks = Blocks {
            engine: self.clone(),
            name: name.clone(),
            head: data.clone(),
            length: left.end - left.start,
            source,
            left,
            ahead: adopted.map(|(number, flight)| (number, Ticket::claim(flight), None)).collect(),
            unseen: 0,
            window: *READ_AHEAD.start(),
            direct: None,
        };

        for number in numbers {
            if source == Source::Miss {
                break;
            }
            source = source.max(self.expected_source(&blocks.part(number)));
        }
        let first = blocks.next().await?;
        let source = if source == Source::Peer { source.max(blocks.source) } else { source };
        let rest = stream::try_unfold(blocks, |mut blocks| async move {
            Ok(blocks.next().await?.map(|it| (it, blocks)))
        });
        Ok(Object {
            data,
            source,
            answer,
            body: Body::Stream(stream::iter(first.map(Ok)).chain(rest).boxed()),
        })
    }

    /// Whether a peer has its block cached shows only when it is asked.
    fn expected_source(&self, part: &Part) -> Source {
        match () {
            () if self.owner(part.place()).is_some() => Source::Peer,
            () if self.cached_part(part).is_some() => Source::Hit,
            () if self.stored_part(part).is_some() => Source::Disk,
            () => Source::Miss,
        }
    }
}

impl Blocks {
    fn part(&self, number: u64) -> Part {
        Part::block(&self.name, self.head.meta(), number, self.length)
    }

    fn read_ahead(&mut self, current: u64) {
        let last_asked = self.ahead.back().map_or(current, |&(number, ..)| number);
        for number in
            self.unseen.max(last_asked + 1)..self.left.end.div_ceil(BLOCK).min(current + 1 + self.window)
        {
            let part = self.part(number);
            if self.engine.cached_part(&part).is_none() {
                let Ok(permit) = self.engine.reads.read_ahead.clone().try_acquire_owned() else { return };
                let ticket = self.engine.begin_block(&self.name, self.head.meta().etag, &part);
                self.ahead.push_back((number, ticket, Some(permit)));
            }
            self.unseen = number + 1;
        }
    }

    async fn next(&mut self) -> Result<Option<Chunk>> {
        if self.left.is_empty() {
            return Ok(None);
        }
        let number = self.left.start / BLOCK;
        let part = self.part(number);
        let wanted = self.left.start..self.left.end.min(part.range.end);
        let mut reader = match self.direct.take() {
            Some(reader) => reader,
            None => {
                let ticket = match self.ahead.pop_front_if(|(first, ..)| *first == number) {
                    Some((_, ticket, _)) => ticket,
                    None => self.engine.begin_block(&self.name, self.head.meta().etag, &part),
                };
                if !ticket.is_ready() {
                    self.window = (self.window * 3 / 2).min(*READ_AHEAD.end());
                }
                self.read_ahead(number);
                if let Some(Filled { data, source, .. }) = ticket.wait().await? {
                    self.engine.record_read(part.hash, part.key_len(), &data, source);
                    (self.left.start, self.source) = (wanted.end, self.source.max(source));
                    let offset = |at: u64| (at - part.range.start) as usize;
                    return Ok(Some(data.chunk(offset(wanted.start)..offset(wanted.end)).read_from(source)));
                }
                self.source = Source::Miss;
                Box::pin(self.engine.open_range(&self.name, self.head.meta().etag, wanted.clone())).await?
            }
        };
        let bytes = reader.next(wanted.clone()).await?;
        self.left.start += bytes.len() as u64;
        self.direct = (self.left.start < wanted.end).then_some(reader);
        Ok(Some(bytes.into()))
    }
}
