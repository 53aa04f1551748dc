//! Hands pages of memory to a socket without copying them.
//!
//! The socket goes on referring to the pages until the peer has read them, which may be long after the
//! call. So their owner must never write to them again, and must swap them for fresh ones before reuse.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_queue::SegQueue;
use rustix::pipe::{IoSliceRaw, PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice, vmsplice};

/// A block fits.
const SIZE: usize = 1 << 20;
/// Once an unprivileged user's pipes hold 64 MiB, all that user's programs get tiny ones. This stays below.
const MOST: usize = 48;

static IDLE: SegQueue<(OwnedFd, OwnedFd)> = SegQueue::new();
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// The part of `bytes` that covers whole pages, which nothing else can share.
pub fn whole_pages(bytes: &[u8]) -> Range<usize> {
    let page = rustix::param::page_size();
    let start = bytes.as_ptr().align_offset(page).min(bytes.len());
    start..start + (bytes.len() - start) / page * page
}

/// Goes back to the pool when it is dropped empty.
pub struct Pipe {
    ends: Option<(OwnedFd, OwnedFd)>,
    held: usize,
}

impl Pipe {
    /// `None` while slow readers hold them all.
    pub fn take() -> Option<Self> {
        let ends = IDLE.pop();
        if ends.is_some() {
            return Some(Self { ends, held: 0 });
        }
        OPEN.fetch_update(Relaxed, Relaxed, |open| (open < MOST).then_some(open + 1)).ok()?;
        let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok();
        let pipe = Self { ends: ends.filter(|(_, input)| fcntl_setpipe_size(input, SIZE).is_ok()), held: 0 };
        pipe.ends.is_some().then_some(pipe)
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
        match self.ends.take().filter(|_| self.held == 0) {
            Some(ends) => IDLE.push(ends),
            None => _ = OPEN.fetch_sub(1, Relaxed),
        }
    }
}
