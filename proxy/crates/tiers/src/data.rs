//! A handle on an entry's headers and bytes, wherever they are.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use awning_cache::{Entry, Shared};
use awning_core::{Meta, Time};
use awning_disk::Record;
use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

/// Bytes that no tier holds: just fetched, turned away by the policy, or only an object's headers.
struct OnHeap {
    meta: Vec<u8>,
    bytes: Bytes,
    checked: AtomicU64,
    /// Their share of the budget in transit, which is free again when the last reader lets go.
    _transit: Option<OwnedSemaphorePermit>,
}

#[derive(Clone)]
enum Place {
    Memory(Shared<Entry>),
    Heap(Arc<OnHeap>),
    /// Only the headers are at hand.
    Disk(Shared<Record>),
}

/// A small object, a part of a larger one, or an object's headers alone. Holding it keeps its bytes in
/// place, even after an eviction.
#[derive(Clone)]
pub struct Data(Place);

impl From<Shared<Entry>> for Data {
    #[inline]
    fn from(entry: Shared<Entry>) -> Self {
        Self(Place::Memory(entry))
    }
}

impl From<Shared<Record>> for Data {
    fn from(record: Shared<Record>) -> Self {
        Self(Place::Disk(record))
    }
}

/// Finds bytes that no tier holds, for as long as some read does.
pub struct WeakData(Weak<OnHeap>);

impl WeakData {
    pub fn upgrade(&self) -> Option<Data> {
        self.0.upgrade().map(|held| Data(Place::Heap(held)))
    }
}

impl Data {
    pub fn downgrade(&self) -> WeakData {
        WeakData(if let Place::Heap(held) = &self.0 { Arc::downgrade(held) } else { Weak::new() })
    }

    /// `meta` is a packed [`Meta`], or empty for a part.
    pub fn new(meta: Vec<u8>, bytes: Bytes, checked: Time, transit: Option<OwnedSemaphorePermit>) -> Self {
        Self(Place::Heap(Arc::new(OnHeap { meta, bytes, checked: checked.into(), _transit: transit })))
    }

    pub fn headers(meta: Vec<u8>, checked: Time) -> Self {
        Self::new(meta, Bytes::new(), checked, None)
    }

    #[inline]
    pub fn meta(&self) -> Meta<'_> {
        Meta::unpack(self.packed_meta())
    }

    #[inline]
    pub fn packed_meta(&self) -> &[u8] {
        match &self.0 {
            Place::Memory(entry) => entry.meta(),
            Place::Heap(held) => &held.meta,
            Place::Disk(record) => record.meta(),
        }
    }

    /// The bytes that are at hand, so 0 for an entry on disk.
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Place::Memory(entry) => entry.data_len(),
            Place::Heap(held) => held.bytes.len(),
            Place::Disk(_) => 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes that must be loaded from disk.
    pub fn len_on_disk(&self) -> usize {
        self.record().map_or(0, |record| record.data_len())
    }

    /// Whether all of the object's bytes are at hand.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.len() as u64 == self.meta().size
    }

    /// When the origin last vouched for it.
    #[inline]
    pub fn checked(&self) -> Time {
        match &self.0 {
            Place::Memory(entry) => entry.checked(),
            Place::Heap(held) => held.checked.load(Relaxed),
            Place::Disk(record) => record.checked(),
        }
    }

    pub fn renew(&self, checked: Time) {
        match &self.0 {
            Place::Memory(entry) => entry.renew(checked),
            Place::Heap(held) => _ = held.checked.fetch_max(checked, Relaxed),
            Place::Disk(record) => record.renew(checked),
        }
    }

    pub fn is_in_memory(&self) -> bool {
        self.entry().is_some()
    }

    /// Copies only what lies in the arena.
    pub fn to_bytes(&self, mut range: Range<usize>) -> Bytes {
        if let Place::Heap(held) = &self.0 {
            return held.bytes.slice(range);
        }
        let mut bytes = Vec::with_capacity(range.len());
        while let piece @ [_, ..] = self.contiguous(&range) {
            bytes.extend_from_slice(piece);
            range.start += piece.len();
        }
        bytes.into()
    }

    /// The first bytes of a range within it, as far as they lie together.
    #[inline]
    pub(crate) fn contiguous(&self, range: &Range<usize>) -> &[u8] {
        let rest = match &self.0 {
            Place::Memory(entry) => entry.data_from(range.start),
            Place::Heap(held) => &held.bytes[range.start..],
            Place::Disk(_) => &[],
        };
        &rest[..rest.len().min(range.len())]
    }

    #[inline]
    pub(crate) fn entry(&self) -> Option<&Shared<Entry>> {
        if let Place::Memory(entry) = &self.0 { Some(entry) } else { None }
    }

    pub(crate) fn record(&self) -> Option<&Shared<Record>> {
        if let Place::Disk(record) = &self.0 { Some(record) } else { None }
    }
}
