//! The memory tier: its partitions, each with one keeper.
//!
//! A keeper runs its orders one at a time, in the order given. That is what keeps a fill that a write
//! overtook from being cached after the write's removal.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use awning_cache::{Keeper, Partition};
use awning_core::policy::{Fault, Hints};
use awning_core::{Error, Result};
use awning_numa::Node;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use futures::future::try_join_all;
use tokio::sync::{mpsc, oneshot};

/// How long hits and hints wait for the policy when no miss comes.
const CATCH_UP: Duration = Duration::from_millis(20);

type Order = Box<dyn FnOnce(&mut Keeper) + Send>;

/// The readers' end of a partition.
pub(crate) struct PartitionHandle {
    pub(crate) node: Node,
    pub(crate) partition: Partition,
    orders: Sender<Order>,
    keeper: Weak<()>,
}

impl PartitionHandle {
    /// If the keeper has died, the order is dropped unrun.
    pub(crate) fn order(&self, order: impl FnOnce(&mut Keeper) + Send + 'static) {
        let _ = self.orders.send(Box::new(order));
    }

    /// The order is queued at once, whether or not the answer is awaited.
    fn ask<T: Send + 'static, F: FnOnce(&mut Keeper) -> T + Send + 'static>(
        &self,
        order: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        self.order(move |keeper| _ = reply.send(order(keeper)));
        async move { answer.await.map_err(|_| stopped()) }
    }
}

fn stopped() -> Error {
    Error::internal("the keeper of a partition has stopped; restart the proxy")
}

/// The one writer of a partition. Nothing is admitted or removed until it runs.
pub struct PartitionKeeper {
    keeper: Keeper,
    number: usize,
    node: Node,
    orders: Receiver<Order>,
    faults: mpsc::UnboundedSender<(u64, Fault)>,
    _running: Arc<()>,
}

impl PartitionKeeper {
    /// Runs it on a thread of its own, pinned to its node, until the tiers are dropped.
    pub fn spawn(mut self) -> io::Result<()> {
        let thread = std::thread::Builder::new().name(format!("keeper-{}", self.number));
        let run = move || {
            self.node.pin_thread();
            loop {
                match self.orders.recv_timeout(CATCH_UP) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    order => self.run(order.ok()),
                }
            }
        };
        thread.spawn(run).map(drop)
    }

    /// Runs the next order on this thread, and says whether there was one. Tests choose interleavings so.
    pub fn step(&mut self) -> bool {
        let order = self.orders.try_recv().ok();
        let has_order = order.is_some();
        self.run(order);
        has_order
    }

    fn run(&mut self, order: Option<Order>) {
        self.keeper.books.catch_up();
        self.report_fault();
        if let Some(order) = order {
            order(&mut self.keeper);
            self.report_fault();
        }
    }

    fn report_fault(&mut self) {
        if let Some(fault) = self.keeper.books.take_fault() {
            let _ = self.faults.send(fault);
        }
    }
}

pub(crate) struct Memory {
    pub(crate) partitions: Vec<PartitionHandle>,
    pub(crate) capacity: u64,
}

impl Memory {
    pub(crate) fn new(
        capacity: u64,
        nodes: &[Node],
        hints: &Arc<dyn Hints>,
        faults: &mpsc::UnboundedSender<(u64, Fault)>,
    ) -> io::Result<(Self, Vec<PartitionKeeper>)> {
        let mut partitions = Vec::new();
        let mut keepers = Vec::new();
        for (number, node) in nodes.iter().enumerate() {
            let keeper = Keeper::new(capacity / nodes.len() as u64, node.id, hints.clone())?;
            let (orders, queue) = unbounded();
            let running = Arc::new(());
            partitions.push(PartitionHandle {
                node: node.clone(),
                partition: keeper.partition.clone(),
                orders,
                keeper: Arc::downgrade(&running),
            });
            let (node, faults) = (node.clone(), faults.clone());
            keepers.push(PartitionKeeper { keeper, number, node, orders: queue, faults, _running: running });
        }
        Ok((Self { partitions, capacity }, keepers))
    }

    #[inline]
    pub(crate) fn home(&self, hash: u64) -> &PartitionHandle {
        &self.partitions[partition_of(hash, self.partitions.len())]
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.partitions.iter().all(|it| it.keeper.strong_count() > 0) { Ok(()) } else { Err(stopped()) }
    }

    pub(crate) async fn ask_all<T: Send + 'static>(
        &self,
        order: impl FnOnce(&mut Keeper) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        try_join_all(self.partitions.iter().map(|it| it.ask(order.clone())).collect::<Vec<_>>()).await
    }

    /// Tells the sample's own partition, and any that may hold blocks of it.
    #[inline]
    pub(crate) fn record_hint(&self, sample: u64) {
        let home = self.home(sample);
        for other in &self.partitions {
            if std::ptr::eq(other, home) || other.partition.index.holds_blocks() {
                other.partition.index.record_hint(sample);
            }
        }
    }
}

#[inline]
pub fn partition_of(hash: u64, count: usize) -> usize {
    ((hash >> 40) as u16 as usize * count) >> 16
}
