//! Hands pages of memory to a socket without copying them.
//!
//! The socket goes on referring to the pages until the peer has read them, which may be long after the
//! call. So their owner must never write to them again, and must swap them for fresh ones before reuse.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{IoSliceRaw, PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice, vmsplice};

/// What a full socket leaves in the pipe has been lent in vain, so this is less than a block.
/// Also, once an unprivileged user's pipes hold 64 MiB, all that user's programs get tiny ones.
const SIZE: usize = 256 << 10;

thread_local! {
    /// It is empty between calls, so a slow reader keeps no pipe from the others.
    static PIPE: Cell<Option<Pipe>> = const { Cell::new(None) };
}

/// The part of `bytes` that covers whole pages, which nothing else can share.
pub fn whole_pages(bytes: &[u8]) -> Range<usize> {
    let page = rustix::param::page_size();
    let start = bytes.as_ptr().align_offset(page).min(bytes.len());
    start..start + (bytes.len() - start) / page * page
}

/// Gives the socket as many of the bytes as it takes now, by reference, and tells it that more follows.
///
/// It gives 0 where pages cannot be lent, as in a sandbox that forbids the call.
pub fn lend_pages(pages: &[u8], socket: impl AsFd) -> io::Result<usize> {
    let Some(pipe) = PIPE.take().or_else(|| Pipe::open().ok()) else { return Ok(0) };
    // SAFETY: this is the pipe's writing end, so the kernel only reads the slice, and it takes its own
    // reference to each page.
    let taken = unsafe { vmsplice(&pipe.input, &[IoSliceRaw::from_slice(pages)], SpliceFlags::NONBLOCK) };
    let taken = taken.unwrap_or(0);
    let sent = splice(&pipe.output, None, socket, None, taken, SpliceFlags::NONBLOCK | SpliceFlags::MORE);
    let left = taken - sent.unwrap_or(0);
    if left == 0 || splice(&pipe.output, None, &pipe.sink, None, left, SpliceFlags::NONBLOCK) == Ok(left) {
        PIPE.set(Some(pipe));
    }
    Ok(sent?)
}

struct Pipe {
    output: OwnedFd,
    input: OwnedFd,
    /// Takes what the socket did not.
    sink: File,
}

impl Pipe {
    fn open() -> io::Result<Self> {
        let (output, input) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&input, SIZE)?;
        Ok(Self { output, input, sink: File::options().write(true).open("/dev/null")? })
    }
}

#[test]
fn what_a_full_socket_did_not_take_never_reaches_another() {
    use std::io::Read;
    use std::os::unix::net::UnixStream;
    let [(full, _unread), (other, mut reader)] = [(); 2].map(|()| UnixStream::pair().unwrap());
    full.set_nonblocking(true).unwrap();
    let (first, second) = (vec![1; SIZE], vec![2; 8192]);
    let refusal = std::iter::repeat_with(|| lend_pages(&first, &full)).take(1000).find_map(Result::err);
    assert_eq!(refusal.unwrap().kind(), io::ErrorKind::WouldBlock);
    assert_eq!(lend_pages(&second, other).unwrap(), second.len());
    let mut received = Vec::new();
    reader.read_to_end(&mut received).unwrap();
    assert_eq!(received, second);
}
