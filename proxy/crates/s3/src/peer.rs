//! A connection that another node of the cluster has opened on the data port.

use std::io;

use awning_node::{PEER_PREFACE, PeerOutlet, admit_peer, serve_peer};
use awning_tiers::{Body, Chunk};
use bytes::Buf;

use crate::wire::Wire;
use crate::{Service, Transport, send};

impl<T: Transport> PeerOutlet<Chunk> for Wire<T> {
    async fn send(&mut self, mut start: Vec<u8>, data: Chunk) -> io::Result<()> {
        let length = data.remaining() as u64;
        send::with_length(self, &mut start, Body::Ready(Some(data)), length).await
    }
}

/// The wire's buffer starts with the preface. A peer that is cut off goes to the origin, so a stop need not
/// wait for it.
pub(crate) async fn serve(
    service: &Service,
    mut wire: Wire<impl Transport>,
    stopped: impl Future,
) -> io::Result<()> {
    wire.buffer.advance(PEER_PREFACE.len());
    wire.allowance = u64::MAX;
    admit_peer(&service.node, &mut wire).await?;
    wire.activity.begin();
    tokio::select! {
        ended = serve_peer(service.node.clone(), wire) => ended,
        _ = stopped => Ok(()),
    }
}
