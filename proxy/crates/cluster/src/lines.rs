//! Connections to a peer that carry one call at a time, so that a long answer can wait in the socket until the
//! caller passes it on to a client. They are opened as calls find none free, and are never used with TLS.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A node's lines, to all peers together.
const LINES: usize = 256;
/// A line that has been idle for this long is closed.
const IDLE: Duration = Duration::from_secs(10);

pub(crate) struct Lines {
    /// The one that was used last is at the end.
    idle: Mutex<Vec<(TcpStream, OwnedSemaphorePermit, Instant)>>,
    room: Arc<Semaphore>,
}

impl Lines {
    pub(crate) fn new(nodes: usize) -> Self {
        Self { idle: Mutex::default(), room: Arc::new(Semaphore::new(LINES.div_ceil(nodes.max(1)))) }
    }

    pub(crate) fn take(&self) -> Option<(tokio::net::TcpStream, OwnedSemaphorePermit)> {
        let (socket, permit, _) = self.idle.lock().pop()?;
        Some((tokio::net::TcpStream::from_std(socket).ok()?, permit))
    }

    /// The right to open another.
    pub(crate) fn reserve(&self) -> Option<OwnedSemaphorePermit> {
        self.room.clone().try_acquire_owned().ok()
    }

    /// It leaves its worker's runtime, since any worker may take it next.
    pub(crate) fn keep(&self, socket: tokio::net::TcpStream, permit: OwnedSemaphorePermit) -> io::Result<()> {
        let socket = socket.into_std()?;
        self.idle.lock().push((socket, permit, Instant::now()));
        Ok(())
    }

    pub(crate) fn close_idle(&self) {
        self.idle.lock().retain(|(.., since)| since.elapsed() < IDLE);
    }
}
