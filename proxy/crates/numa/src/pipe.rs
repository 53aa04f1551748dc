//! Hands pages of memory to a socket without copying them.
//!
//! The socket goes on referring to the pages until the peer has read them, which may be long after the
//! call. So their owner must never write to them again, and must swap them for fresh ones before reuse.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{IoSliceRaw, PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice, vmsplice};

/// An unprivileged user's pipes may hold 64 MiB in all. Past that, callers copy.
const SIZE: usize = 512 << 10;
const PER_THREAD: usize = 64;

thread_local! {
    static IDLE: RefCell<Vec<(OwnedFd, OwnedFd)>> = const { RefCell::new(Vec::new()) };
    static TAKEN: Cell<usize> = const { Cell::new(0) };
}

/// The part of `bytes` that covers whole pages, which nothing else can share.
pub fn whole_pages(bytes: &[u8]) -> Range<usize> {
    let page = rustix::param::page_size();
    let start = bytes.as_ptr().align_offset(page).min(bytes.len());
    start..start + (bytes.len() - start) / page * page
}

/// Goes back to its thread's pool when it is dropped empty.
pub struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipe {
    /// `None` while slow readers hold all of this thread's.
    pub fn take() -> Option<Self> {
        let open = || {
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            fcntl_setpipe_size(&ends.1, SIZE).ok().map(|_| ends)
        };
        let ends = IDLE.with_borrow_mut(Vec::pop).or_else(|| (TAKEN.get() < PER_THREAD).then(open)?)?;
        TAKEN.set(TAKEN.get() + 1);
        Some(Self { ends: Some(ends), held: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Takes as many of the bytes as fit, by reference.
    pub fn lend(&mut self, pages: &[u8]) -> io::Result<usize> {
        let (_, input) = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        // SAFETY: this is the pipe's writing end, so the kernel only reads the slice, and it takes its own
        // reference to each page.
        let taken = unsafe { vmsplice(input, &[IoSliceRaw::from_slice(pages)], SpliceFlags::NONBLOCK) }?;
        self.held += taken;
        Ok(taken)
    }

    /// Moves on what the socket takes, and tells it that more follows.
    pub fn drain_into(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let (output, _) = self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        match splice(output, None, socket, None, self.held, SpliceFlags::NONBLOCK | SpliceFlags::MORE)? {
            0 => Err(io::ErrorKind::WriteZero.into()),
            moved => {
                self.held -= moved;
                Ok(moved)
            }
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        TAKEN.set(TAKEN.get().saturating_sub(1));
        let reusable = self.ends.take().filter(|_| self.held == 0);
        IDLE.with_borrow_mut(|idle| idle.extend(reusable));
    }
}
