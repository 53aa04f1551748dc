//! Hands pages to a socket without copying them: from memory, or from another socket.
//!
//! The socket goes on referring to the pages until the peer has read them, which may be long after the
//! call. So their owner must never write to them again, and must swap them for fresh ones before reuse.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::pipe::{IoSliceRaw, PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice, vmsplice};

/// What a full socket leaves in the pipe has been lent in vain, so this is less than a block.
const SIZE: usize = 256 << 10;
/// Once an unprivileged user's pipes hold 64 MiB, all that user's programs get tiny ones. Further threads copy.
const MOST_PIPES: usize = (32 << 20) / SIZE;

static PIPES: AtomicUsize = AtomicUsize::new(0);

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

/// Takes at most `most` of the bytes that wait in one socket, and gives them to another. What that does not take now
/// is added to `rest`, for the caller to write next. Its errors are those of the socket that it reads.
pub fn pass_on(from: impl AsFd, to: impl AsFd, most: usize, rest: &mut Vec<u8>) -> io::Result<usize> {
    let most = most.min(SIZE);
    let Some(pipe) = PIPE.take().or_else(|| Pipe::open().ok()) else { return read_into(from, most, rest) };
    let taken = match splice(&from, None, &pipe.input, None, most, SpliceFlags::NONBLOCK) {
        Ok(taken) => taken,
        Err(error) => {
            PIPE.set(Some(pipe));
            return if error == Errno::AGAIN { Err(error.into()) } else { read_into(from, most, rest) };
        }
    };
    let left = taken - splice(&pipe.output, None, &to, None, taken, SpliceFlags::NONBLOCK).unwrap_or(0);
    // A pipe gives all that it holds. Were it not to, no later byte may follow the gap.
    let kept = if left > 0 { left - read_into(&pipe.output, left, rest).unwrap_or(0) } else { 0 };
    if kept == 0 {
        PIPE.set(Some(pipe));
    } else {
        rustix::net::shutdown(&to, rustix::net::Shutdown::Both)?;
    }
    Ok(taken)
}

/// After an error, `bytes` is as it was.
fn read_into(from: impl AsFd, most: usize, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let start = bytes.len();
    bytes.resize(start + most, 0);
    let count = rustix::io::read(from, &mut bytes[start..]);
    bytes.truncate(start + count.unwrap_or(0));
    Ok(count?)
}

struct Pipe {
    output: OwnedFd,
    input: OwnedFd,
    /// Takes what the socket did not.
    sink: File,
}

impl Pipe {
    fn open() -> io::Result<Self> {
        if PIPES.load(Relaxed) >= MOST_PIPES {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let (output, input) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&input, SIZE)?;
        let sink = File::options().write(true).open("/dev/null")?;
        PIPES.fetch_add(1, Relaxed);
        Ok(Self { output, input, sink })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES.fetch_sub(1, Relaxed);
    }
}

#[test]
fn bytes_that_are_passed_on_come_in_order_whether_or_not_the_socket_has_room() {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    let [(mut writer, from), (to, mut reader)] = [(); 2].map(|()| UnixStream::pair().unwrap());
    to.set_nonblocking(true).unwrap();
    let (mut sent, mut rest) = (Vec::new(), Vec::new());
    for round in 0..=255 {
        sent.extend([round; 5000]);
        writer.write_all(&[round; 5000]).unwrap();
        let mut left = 5000;
        while left > 0 {
            left -= pass_on(&from, &to, left.min(3000), &mut rest).unwrap();
        }
    }
    drop(to);
    let mut received = Vec::new();
    reader.read_to_end(&mut received).unwrap();
    assert!(!received.is_empty() && !rest.is_empty());
    assert!([received, rest].concat() == sent);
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
