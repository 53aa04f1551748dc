//! One drive of the disk tier, and its threads, all pinned to its node: a keeper, and readers.
//!
//! The keeper takes orders before queued writes, so an invalidation never waits for the throttle.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use awning_cache::{Cached, Index, Shared};
use awning_core::policy::Fault;
use awning_numa::Node;
use bytes::Bytes;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use futures::channel::oneshot;

use crate::fill::{Fill, QUEUED};
use crate::meters::{Trouble, count_dropped};
use crate::reads::Reads;
use crate::segments::{Segments, offset};
use crate::{Config, Folder, Keeper, OpenError, Record};

const READERS: usize = 32;
const QUEUE: u64 = 64 << 20;
/// How long hits and hints wait for the policy when nothing is written.
const CATCH_UP: Duration = Duration::from_millis(20);
const AFTER_FAILURE: Duration = Duration::from_millis(200);

type Order = Box<dyn FnOnce(&mut Keeper) + Send>;

pub struct Drive {
    pub path: PathBuf,
    pub node: Node,
    pub capacity: u64,
    pub index: Arc<Index<Record>>,
    segments: Arc<Segments>,
    queued: Arc<AtomicU64>,
    orders: Sender<Order>,
    reads: Arc<Reads>,
    /// The keeper's thread holds the other end.
    keeper: Weak<()>,
}

impl Drive {
    /// Blocks while it reads the index. `on_fault` hears the identity of a policy that failed.
    pub fn open(
        folder: Folder,
        config: &Config,
        on_fault: impl Fn((u64, Fault)) + Send + 'static,
    ) -> Result<Self, OpenError> {
        let (path, no_thread) =
            (folder.path.clone(), folder.error(std::io::Error::other("cannot start its threads")));
        let keeper = Keeper::open(folder, config)?;
        let ((orders, queue), reads) = (unbounded(), Arc::<Reads>::default());
        let (index, segments) = (keeper.books.index().clone(), keeper.segments.clone());
        let spawn = |name: &str, work: Box<dyn FnOnce() + Send>| {
            let node = config.node.clone();
            let started = std::thread::Builder::new().name(name.into()).spawn(move || {
                node.pin_thread();
                work();
            });
            started.is_ok()
        };
        let start_reader = |_| {
            let (wanted, segments, index, orders) =
                (reads.clone(), segments.clone(), index.clone(), orders.clone());
            spawn("disk-reader", Box::new(move || read(&wanted, &segments, &index, &orders)))
        };
        let rate = config.write_rate;
        let running = Arc::new(());
        let watched = Arc::downgrade(&running);
        let run_keeper = move || {
            keep(keeper, &queue, rate, on_fault);
            drop(running);
        };
        if !(0..READERS).all(start_reader) || !spawn("disk-keeper", Box::new(run_keeper)) {
            return Err(no_thread);
        }
        let (node, capacity) = (config.node.clone(), config.capacity);
        Ok(Self {
            path,
            node,
            capacity,
            index,
            segments,
            queued: Arc::default(),
            orders,
            reads,
            keeper: watched,
        })
    }

    /// False once its keeper has died.
    pub fn is_running(&self) -> bool {
        self.keeper.strong_count() > 0
    }

    pub fn is_direct(&self) -> bool {
        self.segments.is_direct
    }

    /// The file and the offset of a record's data.
    pub fn place(&self, record: &Record) -> (PathBuf, u64) {
        (self.segments.path(record.extent.pages.start), offset(record.extent.pages.start))
    }

    /// Gives `None` if the data is damaged, and the entry is then gone. A caller on the drive's `node` reads
    /// for itself. The drive's readers serve the others, and have the last word on any trouble.
    pub async fn read(&self, record: Shared<Record>, node: Option<u32>) -> Option<Bytes> {
        self.index.record_hit(&record);
        if self.node.id.is_none_or(|own| Some(own) == node)
            && let Some(data) = self.segments.read_by_ring(record.extent.pages.start, record.data_len()).await
            && record.vouches_for(&data)
        {
            return Some(data);
        }
        let (reply, answer) = oneshot::channel();
        self.reads.add((record, reply));
        answer.await.ok()
    }

    /// Whether a caller that can wait should do so before its next `write`.
    pub fn is_busy(&self) -> bool {
        self.queued.load(Relaxed) > QUEUE / 4
    }

    /// Queues an entry, unless the queue is full.
    pub fn write(&self, key: Arc<[u8]>, sample: u64, meta: Vec<u8>, data: Bytes, checked: u64) {
        let is_full = self.queued.fetch_add(data.len() as u64 + QUEUED, Relaxed) > QUEUE;
        let fill = Fill { key, meta, data, sample, checked, queued: self.queued.clone() };
        if is_full {
            return count_dropped(1);
        }
        let _ = self.orders.send(Box::new(move |keeper| keeper.queue.push_back(fill)));
    }

    /// The order is queued at once, whether or not the answer is awaited.
    pub fn ask<T: Send + 'static, F: FnOnce(&mut Keeper) -> T + Send + 'static>(
        &self,
        order: F,
    ) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.orders.send(Box::new(move |keeper| _ = reply.send(order(keeper))));
        answer
    }
}

fn read(wanted: &Reads, segments: &Segments, index: &Index<Record>, orders: &Sender<Order>) {
    loop {
        let (record, reply) = wanted.next();
        let page = record.extent.pages.start;
        let (trouble, cause) = match segments.read(page, record.data_len()) {
            Ok(data) if record.vouches_for(&data) => {
                let _ = reply.send(data);
                continue;
            }
            Ok(_) => (Trouble::Checksum, format!("\"{}\" has changed", record.key().escape_ascii())),
            Err(error) => (Trouble::Read, error.to_string()),
        };
        trouble.report(&segments.path(page), cause);
        index.withdraw(&record);
        let _ = orders.send(Box::new(move |keeper| keeper.discard(&record)));
    }
}

fn keep(mut keeper: Keeper, orders: &Receiver<Order>, rate: u64, on_fault: impl Fn((u64, Fault))) {
    let mut next_write = Instant::now();
    loop {
        let pause =
            if keeper.queue.is_empty() { CATCH_UP } else { CATCH_UP.min(next_write - Instant::now()) };
        let first = match orders.recv_timeout(pause) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        keeper.books.catch_up();
        for order in first.into_iter().chain(orders.try_iter().take(orders.len())) {
            keeper.books.take_fault().map(&on_fault);
            order(&mut keeper);
        }
        let now = Instant::now();
        if keeper.queue.is_empty() {
            keeper.tend_journal();
        } else if now >= next_write {
            let took = |bytes| Duration::from_secs_f64(bytes as f64 / rate as f64);
            next_write = now + keeper.write_batch().map_or(AFTER_FAILURE, took);
        }
        keeper.books.take_fault().map(&on_fault);
    }
}
