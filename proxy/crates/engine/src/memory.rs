//! The memory tier: its partitions, each with a keeper thread pinned to its node.
//!
//! A keeper runs its orders one at a time, in the order given. That is what keeps a fill that a write
//! overtook from landing after the write's removal.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use awning_cache::{Entry, Keeper, Partition, Shared};
use awning_core::policy::Hints;
use awning_core::{Error, Result};
use awning_numa::Node;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use futures::future::try_join_all;
use tokio::sync::oneshot;

use crate::Config;
use crate::policy::FaultSender;

/// How long hits and hints wait for the policy when no miss comes.
const CATCH_UP: Duration = Duration::from_millis(20);

type Order = Box<dyn FnOnce(&mut Keeper) + Send>;

pub(crate) struct Home {
    pub(crate) node: Node,
    pub(crate) partition: Partition,
    orders: Sender<Order>,
}

impl Home {
    pub(crate) fn order(&self, order: impl FnOnce(&mut Keeper) + Send + 'static) {
        let _ = self.orders.send(Box::new(order));
    }

    /// The order is queued at once, whether or not the answer is awaited.
    pub(crate) fn ask<T: Send + 'static, F: FnOnce(&mut Keeper) -> T + Send + 'static>(
        &self,
        order: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let (reply, answer) = oneshot::channel();
        self.order(move |keeper| _ = reply.send(order(keeper)));
        async move { answer.await.map_err(|_| Error::internal("a partition has stopped")) }
    }
}

pub(crate) struct Memory {
    pub(crate) homes: Vec<Home>,
    pub(crate) capacity: u64,
}

impl Memory {
    pub(crate) fn start(config: &Config, hints: Arc<dyn Hints>, faults: &FaultSender) -> io::Result<Self> {
        let start = |(number, node): (usize, &Node)| {
            let keeper = Keeper::new(config.memory / config.partitions.len() as u64, node.id, hints.clone())?;
            let (orders, queue) = unbounded();
            let home = Home { node: node.clone(), partition: keeper.partition.clone(), orders };
            let (node, faults) = (node.clone(), faults.clone());
            std::thread::Builder::new().name(format!("keeper-{number}")).spawn(move || {
                node.pin_thread();
                keep(keeper, &queue, &faults);
            })?;
            Ok(home)
        };
        let homes = config.partitions.iter().enumerate().map(start).collect::<io::Result<_>>()?;
        Ok(Self { homes, capacity: config.memory })
    }

    pub(crate) fn home(&self, hash: u64) -> &Home {
        &self.homes[partition_of(hash, self.homes.len())]
    }

    pub(crate) fn get(&self, hash: u64, key: &[u8]) -> Option<Shared<Entry>> {
        self.home(hash).partition.index.get(hash, key)
    }

    pub(crate) async fn ask_all<T: Send + 'static>(
        &self,
        order: impl FnOnce(&mut Keeper) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        try_join_all(self.homes.iter().map(|home| home.ask(order.clone())).collect::<Vec<_>>()).await
    }

    /// A sample's score or planned uses changed.
    pub(crate) fn record_hint(&self, sample: u64) {
        let home = self.home(sample);
        let concerned = self
            .homes
            .iter()
            .filter(|other| std::ptr::eq(*other, home) || other.partition.index.holds_blocks());
        concerned.for_each(|home| home.partition.index.record_hint(sample));
    }
}

pub(crate) fn partition_of(hash: u64, count: usize) -> usize {
    ((hash >> 40) as u16 as usize * count) >> 16
}

fn keep(mut keeper: Keeper, orders: &Receiver<Order>, faults: &FaultSender) {
    loop {
        let order = match orders.recv_timeout(CATCH_UP) {
            Err(RecvTimeoutError::Disconnected) => return,
            order => order.ok(),
        };
        let report = |keeper: &mut Keeper| keeper.books.take_fault().map(|fault| faults.send(fault));
        keeper.books.catch_up();
        report(&mut keeper);
        if let Some(order) = order {
            order(&mut keeper);
            report(&mut keeper);
        }
    }
}
