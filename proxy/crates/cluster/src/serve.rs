//! Answers one peer's calls, each as soon as it is ready.

use std::io;
use std::task::{Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::wire::{PING, Wire};

/// Longer data is sent from where it lies.
const COPIED: usize = 16 << 10;

/// A connection from a peer.
pub trait Outlet<B>: AsyncRead + AsyncWrite + Unpin {
    /// Sends `start` and then `data`, in whichever way is cheapest for them.
    fn send(&mut self, start: Vec<u8>, data: B) -> impl Future<Output = io::Result<()>> + Send;
}

/// An answer is a few bytes and then any data. It runs until the peer hangs up.
pub async fn serve<B: Buf, F: Future<Output = (Vec<u8>, Option<B>)>>(
    stream: impl Outlet<B>,
    answer: impl Fn(Bytes) -> F,
) -> io::Result<()> {
    let (mut wire, mut running) = (Wire::new(stream), FuturesUnordered::new());
    loop {
        let long = std::future::poll_fn(|context| {
            while let Poll::Ready((id, call)) = wire.poll_frame(context)? {
                match id {
                    PING if wire.has_room() => wire.push(PING, &[], 0),
                    PING => {}
                    id => running.push(answer(call).map(move |answer| (id, answer))),
                }
            }
            loop {
                while wire.has_room()
                    && let Poll::Ready(Some((id, (start, data)))) = running.poll_next_unpin(context)
                {
                    wire.push(id, &start, data.as_ref().map_or(0, Buf::remaining));
                    match data {
                        Some(long) if long.remaining() > COPIED => {
                            return Poll::Ready(io::Result::Ok(long));
                        }
                        short => short.into_iter().for_each(|data| wire.output.put(data)),
                    }
                }
                ready!(wire.poll_send(context))?;
            }
        });
        let long = long.await?;
        wire.stream.send(wire.output.split().to_vec(), long).await?;
    }
}
