//! `/batch`: many samples in one reply, in order. A window of reads runs ahead of the one being sent.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::{ErrorKind, ObjectName, Result, spawn};
use awning_reader::{Delivery, Location, Read};
use awning_tiers::{Body, Source};
use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::BoxFuture;
use metrics::{counter, describe_counter};
use tokio::sync::OwnedSemaphorePermit;

use crate::feed::{Begun, Feeder};
use crate::frames::{Frames, Stop};
use crate::items::Items;
use crate::{Peers, Placer, remote};

/// The window holds about this many bytes, judging by the items so far, and at most this many items.
const WINDOW_BYTES: u64 = 8 << 20;
const WINDOW_ITEMS: u64 = 256;

/// Hears of each item that is read: its job, bucket, key, source and length.
pub type ItemLog = Box<dyn Fn(Option<&str>, &str, &str, Source, u64) + Send + Sync>;

const FAILURES: &str = "awning_batch_failures_total";
const OF_PEERS: &str = "awning_peer_samples_total";

pub(crate) fn register_metrics() {
    describe_counter!(OF_PEERS, "Samples in shards that were asked of the node that owns their group");
    counter!(OF_PEERS).increment(0);
    describe_counter!(FAILURES, "Items of /batch that were answered with an error");
    counter!(FAILURES).increment(0);
}

enum Item {
    Here(Begun),
    Elsewhere(BoxFuture<'static, Result<Delivery>>),
}

/// Each item that is not at hand has a turn, except perhaps the last.
type Window = VecDeque<(Item, Option<OwnedSemaphorePermit>)>;

impl Item {
    fn is_at_hand(&self) -> bool {
        matches!(self, Self::Here(Begun { read: Read::Hit(_), .. }))
    }

    async fn finish(self) -> Result<Delivery> {
        match self {
            Self::Elsewhere(delivery) => delivery.await,
            Self::Here(Begun { read, is_first }) => {
                let delivery = read.finish().await?;
                Ok(Delivery { source: Begun::source(is_first, delivery.source), ..delivery })
            }
        }
    }
}

pub(crate) struct Batch {
    feeder: Arc<Feeder>,
    peers: Option<Arc<dyn Peers>>,
    items: Items,
    log: Option<ItemLog>,
    item_size: u64,
    frames: Frames,
    /// The reads and their bytes, by source, that the job has not been told of yet.
    reads: [u64; 5],
    bytes: [u64; 5],
}

impl Batch {
    /// Its task ends when the body is dropped.
    pub(crate) fn start(
        feeder: Arc<Feeder>,
        peers: Option<Arc<dyn Peers>>,
        items: Items,
        log: Option<ItemLog>,
        placer: Option<Placer>,
    ) -> Body {
        let item_size = items.job().map_or(WINDOW_BYTES / 64, |job| job.sample_cost.load(Relaxed));
        let (frames, body) = Frames::new(placer);
        let mut batch = Self { feeder, peers, items, log, item_size, frames, reads: [0; 5], bytes: [0; 5] };
        spawn(async move {
            let sent = batch.send_all().await;
            // Before the reply ends, so that a client that asks for the job's counts next finds these.
            batch.tell_job();
            if sent.is_ok() {
                let _ = batch.frames.flush().await;
            }
        });
        body
    }

    async fn send_all(&mut self) -> Result<(), Stop> {
        let count = self.items.len();
        let mut window = Window::new();
        for position in 0..count {
            let width = (WINDOW_BYTES / self.item_size.max(1)).clamp(2, WINDOW_ITEMS) as usize;
            let begun = position + window.len();
            // An item that was begun without a turn must be sent before another is.
            let is_held_up = window.back().is_some_and(|(item, turn)| turn.is_none() && !item.is_at_hand());
            if window.len() <= width / 2 && begun < count && !is_held_up {
                self.begin(begun..count.min(position + width), &mut window);
            }
            let label = match &self.items {
                Items::Samples { ids, by_key: false, .. } => ids[position],
                _ => position as u32,
            };
            match window.pop_front() {
                Some((Item::Here(Begun { read: Read::Hit(chunk), is_first }), _)) => {
                    self.note(position, Begun::source(is_first, Source::Hit), chunk.remaining() as u64);
                    if self.frames.add_whole(label, chunk)? {
                        self.frames.flush().await?;
                    }
                }
                Some((item, _turn)) => Box::pin(self.send_when_ready(position, label, item)).await?,
                None => break,
            }
            self.keep_for_direct_reads(position);
        }
        Ok(())
    }

    /// Adds an item to the window, and says whether another may follow it.
    fn add(&self, window: &mut Window, item: Item) -> bool {
        let is_at_hand = item.is_at_hand();
        let turn = if is_at_hand {
            None
        } else {
            self.feeder.reader.window_turn(self.items.bucket(), self.item_size)
        };
        let has_room = is_at_hand || turn.is_some();
        window.push_back((item, turn));
        has_room
    }

    /// Begins these items, or as many as there is memory for and at least one.
    fn begin(&self, positions: Range<usize>, window: &mut Window) {
        let feeder = &self.feeder;
        let mut name = ObjectName::new(self.items.bucket(), "");
        window.reserve(positions.len());
        match &self.items {
            Items::Keys { keys, .. } => {
                let mut reads = feeder.reader.reads(self.items.bucket(), None);
                for key in &keys[positions] {
                    name.set_key(["", key]);
                    let read = reads.now(Location::Object(&name), || feeder.note_read(name.hash()));
                    if !self.add(window, Item::Here(Begun { read, is_first: false })) {
                        break;
                    }
                }
            }
            Items::Samples { job, .. } => {
                let before = window.len();
                let mut of_peers = 0;
                feeder.table.wake(job, &feeder.tiers);
                let schedule = job.schedule();
                let mut reads = feeder.reads(job);
                for (id, dataset) in positions.filter_map(|at| self.items.sample(at)) {
                    let asked = self
                        .peers
                        .as_ref()
                        .and_then(|peers| Some((peers, remote::ask(&**peers, job, id, 0)?)));
                    of_peers += u64::from(asked.is_some());
                    let item = match asked {
                        Some((peers, answer)) => Item::Elsewhere(
                            remote::finish(
                                feeder.clone(),
                                peers.clone(),
                                job.clone(),
                                dataset.clone(),
                                id,
                                answer,
                            )
                            .boxed(),
                        ),
                        None => Item::Here(feeder.begin(
                            &mut reads,
                            job,
                            dataset,
                            schedule.as_deref(),
                            id,
                            &mut name,
                        )),
                    };
                    if !self.add(window, item) {
                        break;
                    }
                }
                // These go to the origin before any prefetch.
                drop(reads);
                if of_peers > 0 {
                    counter!(OF_PEERS).increment(of_peers);
                }
                feeder.note_reading(job, window.len() - before);
                feeder.prefetch(job, schedule.as_deref());
            }
        }
    }

    /// Direct reads need a sample to be an entry of its own on disk.
    fn keep_for_direct_reads(&self, position: usize) {
        if self.items.job().is_some_and(|job| job.reads_directly.load(Relaxed))
            && let Some((id, dataset)) = self.items.sample(position)
            && let Some(shards) = dataset.shards().filter(|it| !it.is_decoded())
        {
            self.feeder
                .reader
                .keep_alone_on_disk(&dataset.span(shards, id), &shards.group(shards.groups.of(id)));
        }
    }

    async fn send_when_ready(&mut self, position: usize, label: u32, item: Item) -> Result<(), Stop> {
        let mut finish = std::pin::pin!(item.finish());
        let delivery = match finish.as_mut().now_or_never() {
            Some(delivery) => delivery,
            None => {
                self.frames.flush_if_worthwhile().await?;
                let began = self.feeder.table.clock.now();
                let delivery = finish.await;
                if let Some(job) =
                    self.items.job().filter(|_| !delivery.as_ref().is_ok_and(|it| it.source.is_cached()))
                {
                    job.tally.add_wait(began, self.feeder.table.clock.now());
                }
                delivery
            }
        };
        let error = match (delivery, &self.items) {
            (Ok(Delivery { source, length, body }), _) => {
                self.note(position, source, length);
                return self.frames.send(label, 200, length, body).await;
            }
            (Err(error), Items::Samples { job, ids, .. })
                if let Some(shards) = job.dataset.shards()
                    && matches!(error.kind(), ErrorKind::Changed | ErrorKind::OutOfRange) =>
            {
                self.feeder.table.forget_listings(&job.dataset.bucket, |_| true);
                shards.changed(ids[position])
            }
            (Err(error), _) => error,
        };
        counter!(FAILURES).increment(1);
        let text = Bytes::from(error.to_string());
        self.frames
            .send(label, error.status().as_u16(), text.len() as u64, Body::Ready(Some(text.into())))
            .await
    }

    #[inline]
    fn note(&mut self, position: usize, source: Source, length: u64) {
        self.feeder.tiers.counts().add(source, length);
        self.reads[source as usize] += 1;
        self.bytes[source as usize] += length;
        if let Some(log) = &self.log {
            log(
                self.items.job().map(|job| job.name.as_str()),
                self.items.bucket(),
                &self.items.key(position),
                source,
                length,
            );
        }
        self.item_size = (self.item_size * 7 + length.min(WINDOW_BYTES)) / 8;
    }

    fn tell_job(&self) {
        let Some(job) = self.items.job() else { return };
        for (source, count) in Source::ALL.into_iter().zip(self.reads).filter(|&(_, count)| count > 0) {
            job.tally.add_reads(source, count, self.bytes[source as usize]);
        }
    }
}
