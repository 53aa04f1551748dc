//! Anonymous memory whose pages come from one node, while that has any.
#![allow(unsafe_code)]

use std::io;
use std::ptr::{NonNull, null_mut};
use std::sync::Once;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::bind::{MPOL_PREFERRED, node_mask, node_of_page};

/// A private mapping. Pages are taken on first touch.
pub struct Region {
    bytes: NonNull<[u8]>,
    node: Option<u32>,
}

// SAFETY: a region owns its mapping, and only hands out a raw pointer to it.
unsafe impl Send for Region {}
// SAFETY: as above; `&Region` gives no access to the bytes.
unsafe impl Sync for Region {}

impl Region {
    /// Where the kernel refuses to bind, as in many containers, this says so once and goes on.
    pub fn new(len: usize, node: Option<u32>) -> io::Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let start = unsafe { mmap_anonymous(null_mut(), len, access, flags) }?;
        // SAFETY: the range is the mapping just made, and this advice leaves its contents alone.
        let _ = unsafe { madvise(start, len, Advice::LinuxHugepage) };
        if let Some(node) = node {
            let mask = node_mask(node);
            // SAFETY: the range is ours, and the kernel reads no more bits than `mask` holds.
            let result = unsafe {
                libc::syscall(
                    libc::SYS_mbind,
                    start,
                    len,
                    MPOL_PREFERRED,
                    mask.as_ptr(),
                    mask.len() * 64,
                    0usize,
                )
            };
            if result != 0 {
                let error = io::Error::last_os_error();
                static WARNED: Once = Once::new();
                WARNED.call_once(
                    || tracing::warn!(%error, "the kernel refuses mbind; memory is not bound to nodes"),
                );
            }
        }
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { bytes: NonNull::slice_from_raw_parts(start, len), node })
    }

    /// Says so once if the page of this byte, which has been written, had to come from another node.
    pub fn warn_if_remote(&self, byte: NonNull<u8>) {
        static WARNED: Once = Once::new();
        if let Some(node) = self.node.filter(|_| !WARNED.is_completed())
            && node_of_page(byte).is_some_and(|found| found != node)
        {
            WARNED.call_once(|| {
                tracing::warn!("node {node} is full, so part of its cache is remote memory; lower --memory")
            });
        }
    }

    /// Lets go of these pages, so that the next touch gets fresh ones. Whoever else holds them keeps them.
    ///
    /// # Safety
    /// They must be whole pages of this region, to which no reference exists.
    pub unsafe fn replace_pages(&self, start: NonNull<u8>, len: usize) -> io::Result<()> {
        if len > 0 {
            // This splits a huge page. Otherwise all of it would stay in use, and no longer show as resident.
            // SAFETY: the advice leaves the contents alone.
            let _ = unsafe { madvise(start.as_ptr().cast(), len, Advice::LinuxCold) };
            // SAFETY: the caller's promise; the mapping and its binding to a node stay.
            unsafe { madvise(start.as_ptr().cast(), len, Advice::LinuxDontNeed) }?;
        }
        Ok(())
    }

    /// Valid for reads and writes until the region is dropped.
    pub fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and `bytes` promises nothing past this point.
        let _ = unsafe { munmap(self.bytes.as_ptr().cast(), self.bytes.len()) };
    }
}
