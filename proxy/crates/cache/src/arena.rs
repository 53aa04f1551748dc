//! The partition's memory: a TLSF allocator over one node-bound region.
//!
//! An allocation is one extent where there is room for it, and several otherwise. So holes left by small
//! objects serve large ones, and no memory is stranded when sizes change. Allocations are written once,
//! before anyone can see them, and freed on drop, so a slow reader's bytes are never reused under it.
//! Pages that were lent to a socket outlive even that, so they are swapped for fresh ones when freed.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use awning_numa::{Region, whole_pages};
use parking_lot::Mutex;

type Tlsf = rlsf::Tlsf<'static, u64, u64, 40, 64>;

/// TLSF keeps this much before each extent.
const HEADER: usize = rlsf::GRANULARITY / 2;
/// Holes smaller than this wait to merge with a neighbour.
const SMALLEST_SPLIT: usize = 256;
/// An entry's share of the heap: its handle, its index slot and its ledger slot.
const BOOKKEEPING: u64 = 112;
/// One page in this many bytes is asked which node it is on.
const SPOT_CHECKS: usize = 8 << 20;

/// The block that holds `len` bytes. It is rounded up to a TLSF size class, at most 1.6% more, because
/// TLSF looks only in classes that surely fit: any other size would never find its own kind of hole.
fn block_size(len: usize) -> usize {
    let size = (len + HEADER).next_multiple_of(rlsf::GRANULARITY);
    size.next_multiple_of(1 << size.ilog2().saturating_sub(6))
}

/// What `len` bytes cost the budget as one extent.
pub(crate) fn cost(len: usize) -> u64 {
    block_size(len) as u64 + BOOKKEEPING
}

pub(crate) struct Arena {
    tlsf: Mutex<Box<Tlsf>>,
    capacity: u64,
    /// The cost of all live allocations, evicted or not. Never above `capacity`.
    used: AtomicU64,
    region: Region,
}

impl Arena {
    pub(crate) fn new(capacity: u64, node: Option<u32>) -> io::Result<Arc<Self>> {
        // The page covers the marks that TLSF puts at the end of its pool.
        let region =
            Region::new(usize::try_from(capacity).map_err(io::Error::other)?.saturating_add(4096), node)?;
        let mut tlsf = Box::new(Tlsf::new());
        // SAFETY: the allocator is the region's only user, and both live exactly as long as the arena.
        unsafe { tlsf.insert_free_block_ptr(region.bytes()) };
        Ok(Arc::new(Self { tlsf: Mutex::new(tlsf), capacity, used: AtomicU64::new(0), region }))
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(crate) fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Copies the pieces in, end to end. The first `whole` bytes land in one extent.
    pub(crate) fn store(self: &Arc<Self>, pieces: &[&[u8]], whole: usize) -> Option<Allocation> {
        let len: usize = pieces.iter().map(|piece| piece.len()).sum();
        u32::try_from(len).ok()?;
        let allocation = self.allocate(len, whole)?;
        let mut offset = 0;
        for mut piece in pieces.iter().copied() {
            while !piece.is_empty() {
                let (target, room) = allocation.locate(offset)?;
                let part = piece.split_off(..room.min(piece.len()))?;
                // SAFETY: `locate` gives `room` bytes of an extent that nothing else refers to yet.
                unsafe { target.as_ptr().copy_from_nonoverlapping(part.as_ptr(), part.len()) };
                offset += part.len();
                if target.addr().get() % SPOT_CHECKS + part.len() >= SPOT_CHECKS {
                    self.region.warn_if_remote(target);
                }
            }
        }
        Some(allocation)
    }

    /// The same, in one extent or not at all.
    pub(crate) fn store_together(self: &Arc<Self>, pieces: &[&[u8]]) -> Option<Allocation> {
        self.store(pieces, pieces.iter().map(|piece| piece.len()).sum())
    }

    fn allocate(self: &Arc<Self>, len: usize, whole: usize) -> Option<Allocation> {
        let mut allocation: Option<Allocation> = None;
        let (mut placed, mut attempt) = (0, len);
        while allocation.is_none() || placed < len {
            attempt = attempt.min(len - placed);
            let price = if allocation.is_none() { cost(attempt) } else { block_size(attempt) as u64 };
            let layout = Layout::from_size_align(block_size(attempt) - HEADER, 1).ok()?;
            // Under the lock, since workers allocate beside the keeper.
            let mut tlsf = self.tlsf.lock();
            if self.used() + price > self.capacity {
                return None;
            }
            let Some(start) = tlsf.allocate(layout) else {
                let smallest = if allocation.is_none() { whole.max(SMALLEST_SPLIT) } else { SMALLEST_SPLIT };
                if attempt <= smallest {
                    return None;
                }
                attempt = (attempt / 2).max(smallest);
                continue;
            };
            self.used.fetch_add(price, Relaxed);
            placed += attempt;
            let extent = Extent { start, end: placed as u32 };
            match &mut allocation {
                Some(allocation) => allocation.rest.get_or_insert_default().0.push(extent),
                None => {
                    allocation = Some(Allocation {
                        arena: self.clone(),
                        start,
                        first_end: extent.end,
                        rest: None,
                        lent: AtomicBool::new(false),
                    })
                }
            }
        }
        allocation
    }
}

#[derive(Clone, Copy)]
struct Extent {
    start: NonNull<u8>,
    /// The offset within the allocation at which this extent ends.
    end: u32,
}

#[derive(Default)]
struct Extents(Vec<Extent>);

pub(crate) struct Allocation {
    arena: Arc<Arena>,
    /// The first extent, in two fields so that `lent` fits beside them.
    start: NonNull<u8>,
    first_end: u32,
    /// Boxed, since nearly every allocation has none.
    rest: Option<Box<Extents>>,
    lent: AtomicBool,
}

// SAFETY: an allocation owns its extents, and frees them under the allocator's lock.
unsafe impl Send for Allocation {}
// SAFETY: the bytes never change once `store` has returned.
unsafe impl Sync for Allocation {}

impl Allocation {
    #[inline]
    fn first(&self) -> Extent {
        Extent { start: self.start, end: self.first_end }
    }

    #[inline]
    fn rest(&self) -> &[Extent] {
        self.rest.as_ref().map_or(&[], |rest| &rest.0)
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.rest().last().map_or(self.first_end, |last| last.end) as usize
    }

    pub(crate) fn mark_lent(&self) {
        if !self.lent.load(Relaxed) {
            self.lent.store(true, Relaxed);
        }
    }

    #[inline]
    fn locate(&self, offset: usize) -> Option<(NonNull<u8>, usize)> {
        let (extent, begins) = if offset < self.first_end as usize {
            (self.first(), 0)
        } else {
            let rest = self.rest();
            let at = rest.partition_point(|extent| extent.end as usize <= offset);
            (*rest.get(at)?, at.checked_sub(1).map_or(self.first_end, |before| rest[before].end) as usize)
        };
        // SAFETY: `begins <= offset < extent.end`, so the pointer stays inside the extent.
        Some((unsafe { extent.start.add(offset - begins) }, extent.end as usize - offset))
    }

    /// The bytes from `offset` to the end of their extent. Empty only at the end.
    #[inline]
    pub(crate) fn slice_from(&self, offset: usize) -> &[u8] {
        // SAFETY: `store` wrote every byte, and the extent is ours until `self` is dropped.
        self.locate(offset)
            .map_or(&[], |(start, len)| unsafe { std::slice::from_raw_parts(start.as_ptr(), len) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut offset = if *self.lent.get_mut() { 0 } else { self.len() };
        while let Some((start, len)) = self.locate(offset) {
            let pages = whole_pages(self.slice_from(offset));
            // SAFETY: the pages lie within our extent, and no borrow of them outlives `self`.
            if unsafe { self.arena.region.replace_pages(start.add(pages.start), pages.len()) }.is_err() {
                // Losing this memory is better than handing a reader another object's bytes.
                return;
            }
            offset += len;
        }
        let (mut tlsf, mut begins, mut freed) = (self.arena.tlsf.lock(), 0, BOOKKEEPING);
        for extent in std::iter::once(&self.first()).chain(self.rest()) {
            // SAFETY: this allocator gave the extent with this alignment, and no borrow outlives `self`.
            unsafe { tlsf.deallocate(extent.start, 1) };
            freed += block_size((extent.end - begins) as usize) as u64;
            begins = extent.end;
        }
        self.arena.used.fetch_sub(freed, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(allocation: &Allocation) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < allocation.len() {
            bytes.extend(allocation.slice_from(bytes.len()));
        }
        bytes
    }

    #[test]
    fn holes_left_by_small_objects_hold_a_large_one() {
        let arena = Arena::new(1 << 20, None).unwrap();
        let mut small: Vec<_> = std::iter::from_fn(|| arena.store(&[&[7; 1000]], 10)).collect();
        small = small.into_iter().step_by(2).collect();
        let large: Vec<u8> = (0..450_000u32).map(|at| (at % 251) as u8).collect();
        let stored = arena.store(&[&large[..99], &large[99..]], 99).unwrap();
        assert!(stored.rest().len() > 100);
        assert_eq!(contents(&stored), large);
        assert!(small.iter().all(|allocation| contents(allocation) == [7; 1000]));
    }

    #[test]
    fn lent_pages_keep_their_bytes_after_the_memory_is_used_again() {
        use std::io::Read;
        let arena = Arena::new(150_000, None).unwrap();
        let (socket, mut reader) = std::os::unix::net::UnixStream::pair().unwrap();
        let first = arena.store(&[&[1; 100_000]], 0).unwrap();
        first.mark_lent();
        let pages = whole_pages(first.slice_from(0));
        let lent = awning_numa::lend_pages(&first.slice_from(0)[pages], socket).unwrap();
        drop(first);
        let _second = arena.store(&[&[2; 100_000]], 0).unwrap();
        let mut bytes = vec![0; lent];
        reader.read_exact(&mut bytes).unwrap();
        assert!(lent > 90_000 && bytes.iter().all(|&byte| byte == 1));
    }

    #[test]
    fn random_churn_keeps_every_byte_and_the_budget() {
        let (arena, mut rng) = (Arena::new(1 << 20, None).unwrap(), fastrand::Rng::with_seed(1));
        let mut live = Vec::new();
        for _ in 0..5000 {
            let bound = 1 << rng.u32(1..18);
            let mut bytes = vec![0; rng.usize(..bound)];
            rng.fill(&mut bytes);
            match arena.store(&[&bytes], 0) {
                Some(allocation) => live.push((allocation, bytes)),
                None => {
                    let (allocation, bytes) = live.swap_remove(rng.usize(..live.len()));
                    assert_eq!(contents(&allocation), bytes);
                }
            }
            assert!(arena.used() <= arena.capacity());
        }
        live.clear();
        assert_eq!(arena.used(), 0);
    }
}
