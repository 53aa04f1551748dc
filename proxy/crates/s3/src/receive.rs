//! Reads the start of a request. On plain TCP that skips libc, and the layers between here and the socket.

use std::io;
use std::mem::MaybeUninit;
use std::task::{Poll, ready};

use bytes::BytesMut;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncReadExt, Interest};

use crate::Transport;
use crate::wire::READ;

pub(crate) async fn receive(transport: &mut impl Transport, buffer: &mut BytesMut) -> io::Result<usize> {
    let Some(socket) = transport.socket() else {
        buffer.reserve(READ);
        return transport.read_buf(buffer).await;
    };
    std::future::poll_fn(|context| {
        loop {
            ready!(socket.poll_read_ready(context))?;
            let mut count = None;
            let attempt = socket.try_io(Interest::READABLE, || {
                let mut room = [MaybeUninit::uninit(); READ];
                let ((bytes, rest), _) = recv(socket, &mut room, RecvFlags::empty())?;
                buffer.extend_from_slice(bytes);
                count = Some(bytes.len());
                // A short read has emptied the socket. Saying so spares a call that would only find that out.
                if bytes.is_empty() || rest.is_empty() {
                    Ok(())
                } else {
                    Err(io::ErrorKind::WouldBlock.into())
                }
            });
            match (count, attempt) {
                (Some(count), _) => return Poll::Ready(Ok(count)),
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                (None, _) => {}
            }
        }
    })
    .await
}
