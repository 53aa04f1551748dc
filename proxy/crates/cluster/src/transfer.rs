//! Moves the pieces of logs: into Valkey, and out of it or from the nodes that relay them.

use std::sync::LazyLock;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use metrics::counter;
use redis::Script;

use crate::pieces::{LONGEST_PIECE, Stored};
use crate::relay::RECEIVED;
use crate::valkey::{invoke, script};
use crate::{Cluster, Error, Piece};

static STAGE: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/stage.lua")));
static UNSTAGE: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/unstage.lua")));
static PIECE: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/piece.lua")));

const AT_ONCE: usize = 4;

pub(crate) async fn stage(cluster: &Cluster, log: &str, piece: Piece, bytes: &[u8]) -> Result<(), Error> {
    let mut call = invoke(&STAGE);
    call.arg(log).arg(piece.name());
    if bytes.len() < LONGEST_PIECE || !cluster.run_long::<bool>(&call).await? {
        cluster.run_long::<bool>(call.arg(bytes)).await?;
    }
    Ok(())
}

/// After a write that failed, so that its pieces do not keep Valkey full.
pub(crate) async fn unstage(cluster: &Cluster, log: &str, names: &[String]) {
    if !names.is_empty() {
        let _ = cluster.run_long::<u64>(invoke(&UNSTAGE).arg(log).arg(names)).await;
    }
}

/// The frame that `split_frame` was given. `None` if a piece is gone.
pub(crate) async fn join_frame(
    cluster: &Cluster,
    log: &str,
    stored: Vec<u8>,
) -> Result<Option<Bytes>, Error> {
    let list = match Stored::parse(stored) {
        Some(Stored::Pieces(list)) => list,
        Some(Stored::Whole(frame)) => return Ok(Some(frame)),
        None => return Ok(None),
    };
    let mut frame = Vec::new();
    let mut pieces = stream::iter(list).map(|piece| load_piece(cluster, log, piece)).buffered(AT_ONCE);
    while let Some(bytes) = pieces.try_next().await? {
        let Some(bytes) = bytes else { return Ok(None) };
        frame.extend_from_slice(&bytes);
    }
    Ok(Some(frame.into()))
}

/// For this node, or for a child. `None` if Valkey does not have it.
pub async fn load_piece(cluster: &Cluster, log: &str, piece: Piece) -> Result<Option<Bytes>, Error> {
    // Logs that share a piece have different trees, so each must wait only for its own request.
    let slot = cluster.recent.slot(piece.within(log));
    let fetch = async || fetch_piece(cluster, log, piece).await.map_err(Some)?.ok_or(None);
    match slot.get_or_try_init(fetch).await {
        Ok(bytes) => Ok(Some(bytes.clone())),
        Err(error) => error.map_or(Ok(None), Err),
    }
}

async fn fetch_piece(cluster: &Cluster, log: &str, piece: Piece) -> Result<Option<Bytes>, Error> {
    let is_sound = |bytes: &Bytes| Piece::of(bytes) == piece;
    if let Some(cache) = cluster.cache.get() {
        let ancestors = cluster.view().ancestors(log);
        for ancestor in ancestors {
            if let Some(bytes) = cache.ask_for_piece(&ancestor, log, piece).await.filter(is_sound) {
                counter!(RECEIVED, "from" => "peer").increment(bytes.len() as u64);
                return Ok(Some(bytes));
            }
        }
    }
    let bytes: Option<Vec<u8>> = cluster.run_long(invoke(&PIECE).arg(log).arg(piece.name())).await?;
    counter!(RECEIVED, "from" => "valkey").increment(bytes.as_ref().map_or(0, |it| it.len() as u64));
    Ok(bytes.map(Bytes::from).filter(is_sound))
}
