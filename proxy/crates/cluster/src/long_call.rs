//! A call on one of a peer's `lines`. The caller reads the end of its answer from the socket itself.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use crate::wire::{HEAD, LARGE, frame};
use crate::{Lane, Peer};

pub(crate) const PASSED: &str = "awning_peer_passed_bytes_total";

/// The most bytes that come before the data in an answer.
const LONGEST_START: usize = 64;
/// A line that is silent for this long is given up, even if its peer is alive.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub struct LongCall {
    peer: Arc<Peer>,
    /// Given until it is dropped.
    line: Option<(TcpStream, OwnedSemaphorePermit)>,
    /// The bytes of the answer that have not been read, once that is known.
    left: Option<usize>,
}

impl LongCall {
    /// Sends a short call. `None` if no line is free, and one is then opened for the next.
    pub fn send(peer: &Arc<Peer>, payload: &[u8]) -> Option<Self> {
        if peer.member.is_tls {
            return None;
        }
        let Some((socket, permit)) = peer.lines.take() else {
            let (peer, permit) = (peer.clone(), peer.lines.reserve()?);
            tokio::spawn(async move { peer.lines.keep(peer.open_line().await?, permit) });
            return None;
        };
        // The socket has room, but the runtime does not know that yet.
        let call = frame(1, payload);
        let sent = rustix::net::send(&socket, &call, rustix::net::SendFlags::NOSIGNAL);
        metrics::counter!("awning_peer_requests_total").increment(1);
        (sent == Ok(call.len())).then(|| Self {
            peer: peer.clone(),
            line: Some((socket, permit)),
            left: None,
        })
    }

    /// Reads the answer, except for its data if that has the expected length. `None` if the line has failed.
    pub async fn answer(&mut self, expected: usize) -> Option<Bytes> {
        let mut head = self.read(HEAD).await?;
        let (_, length) = (head.get_u32_le(), head.get_u32_le() as usize);
        let start = length.checked_sub(expected).filter(|&start| start <= LONGEST_START).unwrap_or(length);
        let bytes = self.read(Some(start).filter(|&start| start < LARGE.end)?).await?;
        self.left = Some(length - start);
        Some(bytes)
    }

    pub fn left(&self) -> usize {
        self.left.unwrap_or(0)
    }

    /// Waits for more of the data, and has `take` read at most so many bytes from the socket. Gives how many it read,
    /// or `None` if the line has failed.
    pub async fn take(
        &mut self,
        mut take: impl FnMut(&TcpStream, usize) -> io::Result<usize>,
    ) -> Option<usize> {
        let left = self.left.take()?;
        let count = self.when_ready(|socket| take(socket, left)).await?;
        self.left = left.checked_sub(count);
        metrics::counter!(PASSED).increment(count as u64);
        Some(count)
    }

    async fn read(&self, length: usize) -> Option<Bytes> {
        let (mut bytes, mut filled) = (vec![0; length], 0);
        while filled < length {
            filled += self.when_ready(|socket| Ok(rustix::io::read(socket, &mut bytes[filled..])?)).await?;
        }
        Some(bytes.into())
    }

    async fn when_ready(&self, mut read: impl FnMut(&TcpStream) -> io::Result<usize>) -> Option<usize> {
        let (socket, _) = self.line.as_ref()?;
        let count = match read(socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let read = socket.async_io(tokio::io::Interest::READABLE, || read(socket));
                tokio::select! {
                    biased;
                    count = read => count,
                    _ = tokio::time::timeout(LONGEST_SILENCE, self.until_down()) => return None,
                }
            }
            count => count,
        };
        count.ok().filter(|&count| count > 0)
    }

    /// The peer may rightly take long, so it is its ordinary connection that tells whether it is alive.
    async fn until_down(&self) {
        while !self.peer.is_down() {
            tokio::time::sleep(self.peer.member.lease / 10).await;
            self.peer.call(Lane::Reads, Vec::new()).await;
        }
    }
}

impl Drop for LongCall {
    fn drop(&mut self) {
        if let Some((socket, permit)) = self.line.take().filter(|_| self.left == Some(0)) {
            let _ = self.peer.lines.keep(socket, permit);
        }
    }
}
