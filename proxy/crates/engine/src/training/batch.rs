//! `/batch`: many samples in one reply, in order. A window of reads runs ahead of the one being sent.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use awning_core::policy::SampleId;
use awning_core::{Error, ObjectName, Op, Result};
use http::HeaderMap;

use super::frames::{Frames, Stop};
use super::items::Items;
use super::job::Job;
use super::{BatchRequest, Caller};
use crate::read::{BLOCK, Filled, Need, Part, Ticket, Want};
use crate::{Answer, Body, Data, Engine, Read, Source};

/// The window holds about this many bytes, judging by the items so far, and at most this many items.
const WINDOW_BYTES: u64 = 8 << 20;
const WINDOW_ITEMS: u64 = 256;

/// Hears of each item that is read: its bucket, key, source and length.
pub type ItemLog = Box<dyn Fn(&str, &str, Source, u64) + Send + Sync>;

enum Begun {
    Hit(Data),
    Waiting(Waiting),
}

enum Waiting {
    Object(ObjectName, Ticket),
    /// No ticket for a sample that is larger than a block.
    Span(SampleId, Part, Option<Ticket>),
}

impl Engine {
    pub async fn batch(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: BatchRequest,
        log: Option<ItemLog>,
    ) -> Result<Body> {
        let items = self.items(caller, request).await?;

        let item_size = match &items {
            Items::Job(job, ..) => job.sample_cost.load(std::sync::atomic::Ordering::Relaxed),
            Items::Keys(..) => WINDOW_BYTES / 64,
        };
        let (want, shards, (frames, body)) = (self.want(Need::Bytes), BTreeMap::new(), Frames::new());
        tokio::spawn(Batch { engine: self.clone(), items, want, item_size, shards, frames, log }.run());
        Ok(body)
    }
}

struct Batch {
    engine: Arc<Engine>,
    items: Items,
    want: Want,
    item_size: u64,
    /// Whether each shard met so far is still the version that was indexed.
    shards: BTreeMap<u32, Result<Filled>>,
    frames: Frames,
    log: Option<ItemLog>,
}

impl Batch {
    async fn run(mut self) -> Result<(), Stop> {
        let (count, mut window) = (self.items.len(), VecDeque::new());
        for position in 0..count {
            let (width, begun) = (
                (WINDOW_BYTES / self.item_size.max(1)).clamp(2, WINDOW_ITEMS) as usize,
                position + window.len(),
            );
            if window.len() <= width / 2 && begun < count {
                window.extend(self.begin(begun..count.min(position + width)));
            }
            let Some(item) = window.pop_front() else { break };
            let label = match &self.items {
                Items::Job(_, ids, false) => ids[position],
                _ => position as u32,
            };
            match item {
                Begun::Hit(data) => {
                    self.note(position, Source::Hit, data.len() as u64);
                    if self.frames.add_whole(label, data.into_chunk()) {
                        self.frames.flush().await?;
                    }
                }
                Begun::Waiting(item) => self.send_when_ready(position, label, item).await?,
            }
        }
        self.frames.flush().await
    }

    async fn send_when_ready(&mut self, position: usize, label: u32, item: Waiting) -> Result<(), Stop> {
        if !matches!(&item, Waiting::Object(_, ticket) | Waiting::Span(_, _, Some(ticket)) if ticket.is_ready())
        {
            self.frames.flush_if_worthwhile().await?;
        }
        match self.finish(item).await {
            Ok((source, length, body)) => {
                self.note(position, source, length);
                self.frames.send(label, 200, length, body).await
            }
            Err(error) => {
                let (status, text) = (error.status().as_u16(), bytes::Bytes::from(error.to_string()));
                self.frames.send(label, status, text.len() as u64, Body::Ready(Some(text.into()))).await
            }
        }
    }

    fn note(&mut self, position: usize, source: Source, length: u64) {
        self.engine.meters.count_read(source, length);
        match (&self.log, &self.items) {
            (Some(log), Items::Job(job, ids, _)) => {
                log(&job.dataset.bucket, &job.dataset.keys.get(ids[position]), source, length)
            }
            (Some(log), Items::Keys(bucket, keys)) => log(bucket, &keys[position], source, length),
            (None, _) => {}
        }
        self.item_size = (self.item_size * 7 + length.min(WINDOW_BYTES)) / 8;
    }

    fn begin(&self, positions: std::ops::Range<usize>) -> Vec<Begun> {
        let engine = &self.engine;
        let begin_object = |name: &mut ObjectName, key: [&str; 2], spend: &dyn Fn(u64)| {
            name.set_key(key);
            let hash = name.hash();
            match engine.take_hit(name, hash, self.want).inspect(|_| spend(hash)) {
                Some(data) => Begun::Hit(data),
                None => Begun::Waiting(Waiting::Object(
                    name.clone(),
                    engine.begin_read(name, self.want, || spend(hash)),
                )),
            }
        };
        let (job, ids) = match &self.items {
            Items::Job(job, ids, _) => (job, &ids[positions]),
            Items::Keys(bucket, keys) => {
                let name = &mut ObjectName::new(bucket, "");
                return keys[positions]
                    .iter()
                    .map(|key| begin_object(name, ["", key], &|hash| engine.note_read(hash)))
                    .collect();
            }
        };
        let begun = if job.dataset.spans.is_empty() {
            let name = &mut ObjectName::new(&job.dataset.bucket, "");
            ids.iter()
                .map(|&id| begin_object(name, job.dataset.keys.parts(id), &|_| engine.spend(job, id)))
                .collect()
        } else {
            self.begin_spans(job, ids)
        };
        engine.prefetch(job);
        begun
    }

    fn begin_spans(&self, job: &Job, ids: &[SampleId]) -> Vec<Begun> {
        let (dataset, mut missing) = (&job.dataset, BTreeMap::<u32, Vec<usize>>::new());
        let mut begun = Vec::with_capacity(ids.len());
        for (at, &id) in ids.iter().enumerate() {
            let span = &dataset.spans[id as usize];
            let shard = &dataset.shards[span.shard as usize];
            let (part, is_small) = (shard.part(&span.range), span.range.end - span.range.start <= BLOCK);
            let asked = is_small.then(|| self.engine.ask_for_part(&shard.name, &shard.etag, &part)).flatten();
            let hit = asked.map(Ticket::Asked).or_else(|| self.engine.cached_part(&part).map(Ticket::Hit));
            self.engine.spend(job, id);
            if hit.is_none() && is_small {
                missing.entry(span.shard).or_default().push(at);
            }
            begun.push((id, part, hit));
        }
        for (shard, places) in missing {
            let (shard, parts) = (&dataset.shards[shard as usize], places.iter().map(|&at| &begun[at].1));
            let tickets =
                self.engine.begin_spans(&shard.name, &shard.etag, &parts.collect::<Vec<_>>(), false);
            places.into_iter().zip(tickets).for_each(|(at, ticket)| begun[at].2 = Some(ticket));
        }
        begun.into_iter().map(|(id, part, ticket)| Begun::Waiting(Waiting::Span(id, part, ticket))).collect()
    }

    async fn finish(&mut self, item: Waiting) -> Result<(Source, u64, Body)> {
        match item {
            Waiting::Span(id, part, ticket) => Box::pin(self.finish_span(id, part, ticket)).await,
            Waiting::Object(name, ticket) => {
                match self
                    .engine
                    .finish_read(&name, Op::GetObject, &HeaderMap::new(), self.want, ticket)
                    .await?
                {
                    Read::Object(object) => Ok((object.source, object.data.meta().size, object.body)),
                    Read::Origin(response) => match response.content_length() {
                        Some(length) => Ok((Source::Miss, length, Body::from_origin(response.body))),
                        None => Err(Error::new(
                            502,
                            "BadGateway",
                            format!("The origin gave no length for {name}."),
                        )),
                    },
                }
            }
        }
    }

    async fn finish_span(
        &mut self,
        id: SampleId,
        part: Part,
        ticket: Option<Ticket>,
    ) -> Result<(Source, u64, Body)> {
        let Items::Job(job, ..) = &self.items else { return Err(Error::internal("a span without a job")) };
        let (engine, number) = (&self.engine, job.dataset.spans[id as usize].shard);
        let (shard, length) = (&job.dataset.shards[number as usize], part.range.end - part.range.start);
        let head = match self.shards.get(&number) {
            Some(head) => head.clone(),
            None => self.shards.entry(number).or_insert(engine.check_shard(shard).await).clone(),
        }?;
        let read = async {
            let Some(ticket) = ticket else {
                let head = Filled::new(head.data, Source::Hit);
                if head.data.meta().size < part.range.end {
                    return Err(shard.changed());
                }
                let object =
                    engine.serve_blocks(&shard.name, head, Answer::Partial(part.range.clone())).await?;
                return Ok((object.source, object.body));
            };
            let (source, chunk) = match ticket.wait().await? {
                Some(Filled { data, source, .. }) => {
                    engine.record_read(part.hash, part.key_len(), &data, source);
                    (source, data.chunk(0..data.len()))
                }
                None => {
                    let mut reader = engine.open_range(&shard.name, &shard.etag, part.range.clone()).await?;
                    (Source::Miss, reader.take(part.range.clone()).await?.into())
                }
            };
            Ok((source, Body::Ready(Some(chunk))))
        };
        let (source, body) = read.await.map_err(|error| {
            if matches!(error.status().as_u16(), 412 | 416) { shard.changed() } else { error }
        })?;
        Ok((source, length, body))
    }
}
