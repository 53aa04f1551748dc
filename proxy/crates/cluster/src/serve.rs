//! Answers one peer's calls, each as soon as it is ready.

use std::io;
use std::task::Poll;

use bytes::{Buf, Bytes};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Cluster;
use crate::wire::{PING, Wire};

impl Cluster {
    /// Checks that a connection, whose preface has been read, is a peer's.
    pub async fn admit(&self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
        tokio::time::timeout(self.dialer.patience, self.dialer.welcome(stream, &self.me.id)).await?
    }

    /// An answer is a few bytes and then any data. It runs until the peer hangs up.
    pub async fn serve<B: Buf, F: Future<Output = (Vec<u8>, Option<B>)>>(
        stream: impl AsyncRead + AsyncWrite + Unpin,
        answer: impl Fn(Bytes) -> F,
    ) -> io::Result<()> {
        let (mut wire, mut running) = (Wire::new(stream), FuturesUnordered::new());
        std::future::poll_fn(|context| {
            while let Poll::Ready((id, call)) = wire.poll_frame(context)? {
                match id {
                    PING if wire.has_room() => wire.push(PING, &[], None),
                    PING => {}
                    id => running.push(answer(call).map(move |answer| (id, answer))),
                }
            }
            loop {
                while wire.has_room()
                    && let Poll::Ready(Some((id, (head, data)))) = running.poll_next_unpin(context)
                {
                    wire.push(id, &head, data);
                }
                let was_full = !wire.has_room();
                if wire.poll_flush(context)?.is_pending() && !wire.has_room() || !was_full {
                    return Poll::Pending;
                }
            }
        })
        .await
    }
}
