//! Memory that a client has lent to the proxy.
//!
//! The client may change any byte of it at any time, so the proxy only ever writes there, and through raw
//! pointers. The client cannot take the memory away: the file is sealed against shrinking, and tmpfs fills a
//! hole when it is touched.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::{NonNull, null_mut};

use rustix::fs::{SealFlags, fcntl_get_seals, fstat, fstatfs};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct SharedMemory {
    bytes: NonNull<[u8]>,
    identity: u64,
}

// SAFETY: it owns its mapping, which any thread may unmap.
unsafe impl Send for SharedMemory {}
// SAFETY: no reference to the bytes is ever made, and nothing in this process reads them.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// The error completes "the buffer ...".
    pub fn map(file: &OwnedFd) -> io::Result<Self> {
        if !fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(io::Error::other("must be a memfd that is sealed against shrinking"));
        }
        // In a file of huge pages, touching a hole can raise SIGBUS.
        if fstatfs(file)?.f_type != libc::TMPFS_MAGIC {
            return Err(io::Error::other("must not be made with MFD_HUGETLB"));
        }
        let stat = fstat(file)?;
        // A page is charged to whoever touches it first.
        if stat.st_size == 0 || stat.st_blocks.saturating_mul(512) < stat.st_size {
            return Err(io::Error::other("must have all its pages allocated, as by posix_fallocate"));
        }
        let (size, access) = (stat.st_size as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so no existing mapping is replaced.
        let start = unsafe { mmap(null_mut(), size, access, MapFlags::SHARED, file, 0) }
            .map_err(|error| io::Error::other(format!("cannot be mapped for writing: {error}")))?;
        let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { bytes: NonNull::slice_from_raw_parts(start, size), identity: stat.st_ino })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The same for all mappings of one file.
    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// Writes nothing, and gives `None`, if the bytes would pass its end.
    pub fn write(&self, at: usize, bytes: &[u8]) -> Option<()> {
        at.checked_add(bytes.len()).filter(|&end| end <= self.size())?;
        // SAFETY: the range lies within the mapping, which no slice of this process overlaps.
        unsafe {
            self.bytes.cast::<u8>().add(at).as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        Some(())
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no pointer to it outlives `self`.
        let _ = unsafe { munmap(self.bytes.as_ptr().cast(), self.size()) };
    }
}
