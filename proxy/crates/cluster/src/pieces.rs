//! A long frame of a log lies in Valkey in pieces, and the log holds only their list.
//!
//! A piece is named by its hash. So it never changes, is stored once however many snapshots repeat it, and can be
//! taken from any node. Pieces are staged one by one, and nothing refers to them before the commit.

use awning_core::log::{decode, encode};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// A longer frame is stored in pieces, of at most `LONGEST_PIECE`.
const LONGEST_INLINE: usize = 256;
pub(crate) const LONGEST_PIECE: usize = 2 << 20;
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

/// What a log holds for a frame.
pub(crate) enum Stored {
    Whole(Bytes),
    Pieces(Vec<Piece>),
}

impl Stored {
    /// `None` if its list is damaged.
    pub(crate) fn parse(stored: Vec<u8>) -> Option<Self> {
        match stored.strip_prefix(LIST) {
            Some(list) => decode(list).ok().map(Self::Pieces),
            None => Some(Self::Whole(stored.into())),
        }
    }
}
