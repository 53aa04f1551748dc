//! A large object for a client on a plain socket. The blocks of other nodes go from their connections to the
//! client's, and are never in this node's memory.

use awning_core::Result;
use awning_tiers::Chunk;

use crate::Take;
use crate::stream::{Piece, SpanStream};

pub enum Passed {
    /// Bytes for the caller to send.
    Chunk(Chunk),
    /// The next bytes wait in a peer's connection, for the caller to `take`.
    Waiting,
}

pub struct Passing {
    stream: SpanStream,
    /// What comes next, if it has arrived.
    piece: Option<Piece>,
}

impl Passing {
    pub(crate) fn new(stream: SpanStream, first: Piece) -> Self {
        Self { stream, piece: Some(first) }
    }

    /// `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Passed>> {
        let piece = match self.piece.take() {
            Some(piece) => piece,
            None if self.stream.is_finished() => return Ok(None),
            None => self.stream.next_piece().await?,
        };
        Ok(Some(match piece {
            Piece::Chunk(chunk) => Passed::Chunk(chunk),
            inflow => {
                self.piece = Some(inflow);
                Passed::Waiting
            }
        }))
    }

    /// Takes some of the bytes that wait. If their peer fails, `next` goes on with the rest from another source.
    pub async fn take(&mut self, take: Take<'_>) {
        let Some(Piece::Inflow(inflow, left)) = &mut self.piece else { return };
        match inflow.take(take).await {
            Some(count) => {
                self.stream.skip(count as u64);
                *left = left.saturating_sub(count as u64);
            }
            None => {
                self.stream.refuse_inflows();
                *left = 0;
            }
        }
        if *left == 0 {
            self.piece = None;
        }
    }
}
