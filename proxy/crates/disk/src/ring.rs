//! Reads through an io_uring of the calling thread's own, so that a disk hit wakes no other thread.
//!
//! It is only a short cut. Where a sandbox forbids rings, and after any failure, it gives nothing, and the
//! caller turns to the drive's readers.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use io_uring::{IoUring, opcode, types};
use slab::Slab;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, oneshot};

use crate::buffers::Buffer;

/// The most reads that one thread has in the kernel.
const DEPTH: usize = 128;

struct Read {
    file: Arc<File>,
    offset: u64,
    buffer: Buffer,
    reply: oneshot::Sender<Buffer>,
}

/// Fills the buffer from `offset` on. It needs a Tokio runtime.
pub(crate) async fn read(file: Arc<File>, offset: u64, buffer: Buffer) -> Option<Buffer> {
    thread_local! {
        static READS: mpsc::UnboundedSender<Read> = start();
    }
    let (reply, filled) = oneshot::channel();
    READS.with(|reads| reads.send(Read { file, offset, buffer, reply }).ok())?;
    filled.await.ok()
}

fn start() -> mpsc::UnboundedSender<Read> {
    let (reads, wanted) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        if let Err(error) = async { Ring::new()?.run(wanted).await }.await {
            static TOLD: std::sync::Once = std::sync::Once::new();
            TOLD.call_once(|| tracing::info!(%error, "cannot use io_uring, so disk hits cost more CPU"));
        }
    });
    reads
}

struct Ring {
    kernel: AsyncFd<IoUring>,
    /// Each stays here until the kernel reports that it has ended.
    running: Slab<Read>,
}

impl Ring {
    fn new() -> io::Result<Self> {
        // Since Linux 5.19, a read that ends need not interrupt a thread that is busy.
        let quiet = IoUring::builder().setup_coop_taskrun().build(DEPTH as u32);
        let kernel = quiet.or_else(|_| IoUring::new(DEPTH as u32))?;
        // SAFETY: a ring owns its descriptor and never changes it, and nothing here replaces the ring.
        let kernel = unsafe { AsyncFd::register_with_interest(kernel, Interest::READABLE) }?;
        Ok(Self { kernel, running: Slab::new() })
    }

    /// The reads that were asked for since its last turn share one system call.
    async fn run(mut self, mut wanted: mpsc::UnboundedReceiver<Read>) -> io::Result<()> {
        let mut new = Vec::new();
        loop {
            let room = DEPTH - self.running.len();
            tokio::select! {
                count = wanted.recv_many(&mut new, room), if room > 0 => if count == 0 {
                    return Ok(());
                },
                ready = self.kernel.readable() => ready?.clear_ready(),
            }
            new.drain(..).try_for_each(|read| self.push(read))?;
            while !self.kernel.get_mut().submission().is_empty() {
                self.kernel.get_ref().submit()?;
            }
            for ended in self.kernel.get_mut().completion() {
                let Read { mut buffer, reply, .. } = self.running.remove(ended.user_data() as usize);
                if usize::try_from(ended.result()) == Ok(buffer.pages().len()) {
                    let _ = reply.send(buffer);
                }
            }
        }
    }

    fn push(&mut self, read: Read) -> io::Result<()> {
        let number = self.running.insert(read);
        let Read { file, offset, buffer, .. } = &mut self.running[number];
        let pages = buffer.pages();
        let entry = opcode::Read::new(types::Fd(file.as_raw_fd()), pages.as_mut_ptr(), pages.len() as u32);
        let entry = entry.offset(*offset).build().user_data(number as u64);
        // SAFETY: `running` keeps the file open, and the pages allocated and untouched, until the read has
        // ended. The pages stay where they are when the slab grows.
        unsafe { self.kernel.get_mut().submission().push(&entry) }.map_err(io::Error::other)
    }
}

impl Drop for Ring {
    /// The kernel may still write to the buffers of reads that have not ended, so those are never freed.
    fn drop(&mut self) {
        self.running.drain().for_each(|read| std::mem::forget(read.buffer));
    }
}

#[tokio::test]
async fn more_reads_than_the_depth_each_get_their_own_page_and_a_short_one_gets_nothing() {
    use std::io::Write;

    use crate::space::PAGE;

    let (mut file, count) = (tempfile::tempfile().unwrap(), 2 * DEPTH - 1);
    (0..count).for_each(|page| file.write_all(&[page as u8; PAGE]).unwrap());
    let (file, buffers) = (Arc::new(file), crate::buffers::Buffers::new(0, None).unwrap());
    let reads = (0..=count).map(|page| read(file.clone(), (page * PAGE) as u64, buffers.take(1)));
    IoUring::new(1).expect("this test needs io_uring, which this machine forbids");
    for (page, filled) in futures::future::join_all(reads).await.into_iter().enumerate() {
        let expected = (page < count).then(|| vec![page as u8; PAGE]);
        assert_eq!(filled.map(|mut buffer| buffer.pages().to_vec()), expected, "{page}");
    }
}
