//! A cached entry: its key, its packed headers and its data, end to end in the arena.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::EntryId;

use crate::arena::{self, Allocation};

/// What an entry with this many bytes of key, headers and data costs the budget.
pub fn cost(len: usize) -> u64 {
    arena::cost(len)
}

/// Bytes that ask to be cached.
pub struct Item<'a> {
    pub key: &'a [u8],
    /// The hash of `key`.
    pub hash: u64,
    /// The hash that jobs know it by: its own, or its object's if it is a block.
    pub sample: u64,
    pub meta: &'a [u8],
    pub data: &'a [u8],
    /// When the origin last vouched for it, on the caller's clock.
    pub checked: u64,
}

/// Immutable but for its time of validation. Its memory counts until the last holder lets go.
pub struct Entry {
    pub(crate) bytes: Allocation,

    pub(crate) checked: AtomicU64,
    pub(crate) id: EntryId,
    pub(crate) meta_at: u16,
    pub(crate) data_at: u16,
}

impl crate::Cached for Entry {
    fn id(&self) -> EntryId {
        self.id
    }

    fn hash(&self) -> u64 {
        awning_core::key_hash(self.key())
    }

    #[inline]
    fn key(&self) -> &[u8] {
        &self.bytes.slice_from(0)[..self.meta_at.into()]
    }
}

impl Entry {
    #[inline]
    pub fn meta(&self) -> &[u8] {
        &self.bytes.slice_from(0)[self.meta_at.into()..self.data_at.into()]
    }

    #[inline]
    pub fn data_len(&self) -> usize {
        self.bytes.len() - usize::from(self.data_at)
    }

    /// Data from `offset` on, as far as it is contiguous. Empty only at the end.
    #[inline]
    pub fn data_from(&self, offset: usize) -> &[u8] {
        self.bytes.slice_from(usize::from(self.data_at) + offset)
    }

    /// From now on the kernel may refer to its whole pages, even after the entry is gone.
    pub fn mark_lent(&self) {
        self.bytes.mark_lent();
    }

    pub fn checked(&self) -> u64 {
        self.checked.load(Relaxed)
    }

    pub fn renew(&self, checked: u64) {
        self.checked.fetch_max(checked, Relaxed);
    }
}
