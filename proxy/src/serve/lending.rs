//! Takes the buffer that a client on the Unix socket passes along with its bytes.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use awning_numa::SharedMemory;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recv, recvmsg};
use tokio::io::{Interest, ReadBuf};
use tokio::net::UnixStream;

/// The last buffer that came, or what is wrong with it. Its descriptor is closed at once, so that a connection
/// never holds more than its socket's.
#[derive(Default)]
pub(super) struct Lent(Option<Result<Arc<SharedMemory>, String>>);

impl Lent {
    pub(super) fn memory(&self) -> io::Result<Arc<SharedMemory>> {
        let missing = "has not been passed on this connection, which must be to the Unix socket";
        self.0.clone().unwrap_or_else(|| Err(missing.to_owned())).map_err(io::Error::other)
    }

    pub(super) fn poll_read(
        &mut self,
        socket: &UnixStream,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(socket.poll_read_ready(context))?;
            match socket.try_io(Interest::READABLE, || self.receive(socket, buffer)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                done => return Poll::Ready(done),
            }
        }
    }

    fn receive(&mut self, socket: &UnixStream, buffer: &mut ReadBuf<'_>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut passed = RecvAncillaryBuffer::new(&mut space);
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(64 << 10));
        let count =
            recvmsg(socket, &mut [IoSliceMut::new(room)], &mut passed, RecvFlags::CMSG_CLOEXEC)?.bytes;
        buffer.advance(count);
        for message in passed.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message
                && let Some(file) = files.last()
            {
                self.0 = Some(SharedMemory::map(&file).map(Arc::new).map_err(|error| error.to_string()));
            }
        }
        Ok(())
    }
}

pub(super) fn has_hung_up(socket: &UnixStream) -> bool {
    match recv(socket, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
        Ok((count, _)) => count == 0,
        Err(error) => error != rustix::io::Errno::WOULDBLOCK,
    }
}
