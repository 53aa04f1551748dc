//! Parts that memory did not take, kept a little longer for the reads that are sure to follow.
//!
//! Without it, a group that the policy turns away would be fetched again for each of its samples, and
//! readers who follow each other through a large object would each fetch all of it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use awning_tiers::{Data, WeakData};
use parking_lot::Mutex;

const CAPACITY: usize = 16 << 20;
/// What an entry costs beside its key and its bytes.
const OVERHEAD: usize = 200;

#[derive(Default)]
struct Inner {
    /// Those in `kept`, and those that a stream has fetched and not yet sent.
    known: HashMap<Arc<[u8]>, WeakData>,
    /// Oldest first.
    kept: VecDeque<(usize, Data)>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Spill(Mutex<Inner>);

impl Spill {
    pub(crate) fn get(&self, key: &[u8]) -> Option<Data> {
        self.0.lock().known.get(key)?.upgrade()
    }

    /// Lets other reads find the bytes for as long as anyone holds them.
    pub(crate) fn share(&self, key: Arc<[u8]>, data: &Data) {
        let known = &mut self.0.lock().known;
        if known.len() == known.capacity() {
            known.retain(|_, data| data.upgrade().is_some());
            known.reserve(known.len());
        }
        known.insert(key, data.downgrade());
    }

    /// Gives the bytes back without their share of the budget in transit, since the spill has its own bound.
    pub(crate) fn keep(&self, key: Arc<[u8]>, data: &Data) -> Data {
        let data = Data::new(Vec::new(), data.to_bytes(0..data.len()), 0, None);
        let cost = key.len() + data.len() + OVERHEAD;
        self.share(key, &data);
        let mut inner = self.0.lock();
        inner.kept.push_back((cost, data.clone()));
        inner.bytes += cost;
        while inner.bytes > CAPACITY.max(cost) {
            inner.bytes -= inner.kept.pop_front().map_or(0, |(cost, _)| cost);
        }
        data
    }

    pub(crate) fn forget_prefix(&self, prefix: &[u8]) {
        self.0.lock().known.retain(|key, _| !key.starts_with(prefix));
    }
}
