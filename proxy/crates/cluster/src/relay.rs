//! Pieces of logs travel down a tree of the nodes, so Valkey sends each once, and no node sends it more than
//! `CHILDREN` times.
//!
//! Each log orders the nodes in its own way, and a node asks only those before it. That order does not depend on
//! who else is a member, so nodes whose views differ still never wait for each other in a ring.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use awning_core::key_hash;
use bytes::Bytes;
use metrics::counter;
use parking_lot::Mutex;
use redis::Script;
use tokio::sync::OnceCell;

use crate::valkey::{invoke, script};
use crate::{Cluster, Error, Piece};

static PIECE: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/piece.lua")));

const CHILDREN: usize = 4;
/// The latest pieces are kept for the children, up to this many bytes and this many pieces.
const KEPT: (u64, usize) = (64 << 20, 1024);

pub(crate) const RECEIVED: &str = "awning_log_bytes_total";
pub const RELAYED: &str = "awning_log_relayed_bytes_total";

/// The positions of the nodes that `me` asks for a log's pieces, in turn. Valkey comes after them.
pub fn ancestors(ids: &[&str], me: usize, log: &str) -> Vec<usize> {
    let mut order: Vec<usize> = (0..ids.len()).collect();
    order.sort_by_cached_key(|&at| (key_hash([ids[at], log].concat().as_bytes()), ids[at]));
    let parent = |place: &usize| place.checked_sub(1).map(|place| place / CHILDREN);
    let places = std::iter::successors(order.iter().position(|&at| at == me), parent);
    places.skip(1).map(|place| order[place]).collect()
}

type Slot = Arc<OnceCell<Bytes>>;

#[derive(Default)]
pub(crate) struct Recent(Mutex<VecDeque<(Piece, Slot)>>);

impl Recent {
    fn slot(&self, piece: Piece) -> Slot {
        let mut recent = self.0.lock();
        if let Some((_, slot)) = recent.iter().rfind(|(known, _)| *known == piece) {
            return slot.clone();
        }
        while recent.len() >= KEPT.1
            || recent.iter().map(|(it, _)| u64::from(it.length)).sum::<u64>() > KEPT.0
        {
            recent.pop_front();
        }
        let slot = Slot::default();
        recent.push_back((piece, slot.clone()));
        slot
    }
}

impl Cluster {
    /// For this node, or for a child. `None` if Valkey does not have it.
    pub async fn piece(&self, log: &str, piece: Piece) -> Result<Option<Bytes>, Error> {
        // Logs that share a piece have different trees, so each must wait only for its own request.
        let slot = self.recent.slot(piece.within(log));
        let fetch = async || self.fetch_piece(log, piece).await.map_err(Some)?.ok_or(None);
        match slot.get_or_try_init(fetch).await {
            Ok(bytes) => Ok(Some(bytes.clone())),
            Err(error) => error.map_or(Ok(None), Err),
        }
    }

    async fn fetch_piece(&self, log: &str, piece: Piece) -> Result<Option<Bytes>, Error> {
        let view = self.view.load_full();
        let ids: Vec<_> = view.nodes.iter().map(|peer| peer.member.id.as_str()).collect();
        let is_sound = |bytes: &Bytes| Piece::of(bytes) == piece;
        if let Some((me, cache)) = view.nodes.iter().position(|peer| peer.is_me).zip(self.cache.get()) {
            for ancestor in ancestors(&ids, me, log) {
                if let Some(bytes) =
                    cache.ask_for_piece(&view.nodes[ancestor], log, piece).await.filter(is_sound)
                {
                    counter!(RECEIVED, "from" => "peer").increment(bytes.len() as u64);
                    return Ok(Some(bytes));
                }
            }
        }
        let bytes: Option<Vec<u8>> = self.run_long(invoke(&PIECE).arg(log).arg(piece.name())).await?;
        counter!(RECEIVED, "from" => "valkey").increment(bytes.as_ref().map_or(0, |it| it.len() as u64));
        Ok(bytes.map(Bytes::from).filter(is_sound))
    }
}

#[test]
fn no_node_has_more_than_four_children_and_none_asks_one_that_could_ask_it() {
    let ids: Vec<_> = (0..200).map(|number| format!("node-{number}")).collect();
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    let parents: Vec<_> = (0..200).map(|me| ancestors(&ids, me, "log").first().copied()).collect();
    assert_eq!(parents.iter().filter(|parent| parent.is_none()).count(), 1);
    for (me, parent) in parents.iter().enumerate() {
        assert!(parents.iter().filter(|&&it| it == Some(me)).count() <= CHILDREN);
        if let &Some(parent) = parent {
            assert!(ancestors(&[ids[parent], ids[me]], 0, "log").is_empty());
        }
    }
}
