//! The memory that a drive reads into and writes from, at addresses that `O_DIRECT` accepts.
//!
//! It is on huge pages of the drive's node. A buffer is then one piece for the kernel to pin and for the drive
//! to fill, instead of one for each 4 KiB.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use awning_core::Pooled;
use awning_numa::Region;
use bytes::Bytes;

use crate::space::{Extent, PAGE, Space};

const HUGE_PAGE: usize = 2 << 20;
const LEAST: u64 = 16 << 20;

/// When its pages are all in use, buffers come from the heap.
pub(crate) struct Buffers {
    region: Arc<Region>,
    space: Arc<Space>,
}

impl Buffers {
    /// Memory is taken only as far as it is ever needed at once.
    pub(crate) fn new(bytes: u64, node: Option<u32>) -> io::Result<Self> {
        let pages = u32::try_from(bytes.max(LEAST) / PAGE as u64).map_err(io::Error::other)?;
        let region = Region::new(pages as usize * PAGE + HUGE_PAGE, node)?;
        Ok(Self { region: region.into(), space: Space::new(pages) })
    }

    /// It may hold an earlier user's bytes, so give out only what has been written.
    pub(crate) fn take(&self, pages: u32) -> Buffer {
        if let Some(extent) = self.space.allocate(pages) {
            return Buffer(Memory::Huge(self.region.clone(), extent));
        }
        let bytes = Pooled::new((pages as usize + 1) * PAGE);
        let start = bytes.as_ptr().align_offset(PAGE);
        Buffer(Memory::Heap(bytes, start..start + pages as usize * PAGE))
    }
}

/// Its pages stay where they are when it moves.
pub(crate) struct Buffer(Memory);

enum Memory {
    Huge(Arc<Region>, Extent),
    Heap(Pooled, Range<usize>),
}

fn pages_of(region: &Region, extent: &Extent) -> NonNull<[u8]> {
    let first = region.bytes().cast::<u8>();
    // Some kernels start a mapping off the boundary of a huge page, and the lowest pages are the busiest.
    let skipped = first.addr().get().wrapping_neg() % HUGE_PAGE;
    // SAFETY: the region is a huge page longer than the space that the extent is from.
    let start = unsafe { first.add(skipped + extent.pages.start as usize * PAGE) };
    NonNull::slice_from_raw_parts(start, extent.pages.len() * PAGE)
}

impl Buffer {
    pub(crate) fn pages(&mut self) -> &mut [u8] {
        match &mut self.0 {
            // SAFETY: the buffer keeps the region mapped, and no other has these pages until it is dropped.
            Memory::Huge(region, extent) => unsafe { pages_of(region, extent).as_mut() },
            Memory::Heap(bytes, pages) => &mut bytes[pages.clone()],
        }
    }

    pub(crate) fn first(self, len: usize) -> Bytes {
        Bytes::from_owner(self).slice(..len)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        match &self.0 {
            // SAFETY: as in `pages`.
            Memory::Huge(region, extent) => unsafe { pages_of(region, extent).as_ref() },
            Memory::Heap(bytes, pages) => &bytes[pages.clone()],
        }
    }
}

#[test]
fn buffers_are_aligned_and_keep_their_bytes_under_churn_past_the_huge_pages() {
    let (buffers, mut rng) = (Buffers::new(LEAST, None).unwrap(), fastrand::Rng::with_seed(1));
    let (mut live, mut from_heap) = (Vec::new(), 0);
    for mark in (0..=u8::MAX).cycle().take(600) {
        let pages = rng.u32(..200);
        let mut buffer = buffers.take(pages);
        from_heap += usize::from(matches!(buffer.0, Memory::Heap(..)));
        assert_eq!(buffer.pages().as_ptr().align_offset(PAGE), 0);
        buffer.pages().fill(mark);
        live.push((buffer.first(pages as usize * PAGE), mark));
        if live.len() > 60 {
            let (bytes, mark) = live.swap_remove(rng.usize(..live.len()));
            assert!(bytes == vec![mark; bytes.len()]);
        }
    }
    assert!((1..300).contains(&from_heap), "{from_heap}");
    drop(live);
    let mut all = buffers.take(LEAST as u32 / PAGE as u32);
    all.pages().fill(0);
    assert!(matches!(all.0, Memory::Huge(..)) && all.pages().as_ptr().align_offset(HUGE_PAGE) == 0);
}
