//! A long frame of a log lies in Valkey in pieces, and the log holds only their list.
//!
//! A piece is named by its hash. So it never changes, is stored once however many snapshots repeat it, and can be
//! taken from any node. Pieces are staged one by one, and nothing refers to them before the commit.

use std::sync::LazyLock;

use awning_core::log::{decode, encode};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use redis::Script;
use serde::{Deserialize, Serialize};

use crate::valkey::{invoke, script};
use crate::{Cluster, Error};

static STAGE: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/stage.lua")));
static UNSTAGE: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/unstage.lua")));

/// A longer frame is stored in pieces, of at most `LONGEST_PIECE`.
const LONGEST_INLINE: usize = 256;
pub(crate) const LONGEST_PIECE: usize = 2 << 20;
const AT_ONCE: usize = 4;
/// Begins a list of pieces. No frame does, since postcard never writes a number in this way.
const LIST: &[u8] = b"\xff\x00pieces";

/// It is stored, so its fields' order is a format.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    hash: u128,
    pub(crate) length: u32,
}

impl Piece {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self { hash: twox_hash::XxHash3_128::oneshot(bytes), length: bytes.len() as u32 }
    }

    /// Differs between logs.
    pub(crate) fn within(self, log: &str) -> Self {
        Self { hash: self.hash ^ twox_hash::XxHash3_128::oneshot(log.as_bytes()), ..self }
    }

    pub(crate) fn name(self) -> String {
        format!("{:032x}", self.hash)
    }
}

/// A frame as the log holds it, and the pieces that this refers to.
pub fn split_frame(frame: &Bytes) -> (Bytes, Vec<(Piece, Bytes)>) {
    if frame.len() <= LONGEST_INLINE {
        return (frame.clone(), Vec::new());
    }
    let pieces: Vec<_> =
        frame.chunks(LONGEST_PIECE).map(|bytes| (Piece::of(bytes), frame.slice_ref(bytes))).collect();
    let list: Vec<Piece> = pieces.iter().map(|(piece, _)| *piece).collect();
    ([LIST, &encode(&list)].concat().into(), pieces)
}

impl Cluster {
    pub(crate) async fn stage(&self, log: &str, piece: Piece, bytes: &[u8]) -> Result<(), Error> {
        let mut call = invoke(&STAGE);
        call.arg(log).arg(piece.name());
        if bytes.len() < LONGEST_PIECE || !self.run_long::<bool>(&call).await? {
            self.run_long::<bool>(call.arg(bytes)).await?;
        }
        Ok(())
    }

    /// After a write that failed, so that its pieces do not keep Valkey full.
    pub(crate) async fn unstage(&self, log: &str, names: &[String]) {
        if !names.is_empty() {
            let _ = self.run_long::<u64>(invoke(&UNSTAGE).arg(log).arg(names)).await;
        }
    }

    /// The frame that `split_frame` was given. `None` if a piece is gone.
    pub(crate) async fn join_frame(&self, log: &str, stored: Vec<u8>) -> Result<Option<Bytes>, Error> {
        let Some(list) = stored.strip_prefix(LIST) else { return Ok(Some(stored.into())) };
        let Ok(list) = decode::<Vec<Piece>>(list) else { return Ok(None) };
        let mut frame = Vec::new();
        let mut pieces = stream::iter(list).map(|piece| self.piece(log, piece)).buffered(AT_ONCE);
        while let Some(bytes) = pieces.try_next().await? {
            let Some(bytes) = bytes else { return Ok(None) };
            frame.extend_from_slice(&bytes);
        }
        Ok(Some(frame.into()))
    }
}
