//! Pieces of logs travel down a tree of the nodes, so Valkey sends each once, and no node sends it more than
//! `CHILDREN` times.
//!
//! Each log orders the nodes in its own way, and a node asks only those before it. That order does not depend on
//! who else is a member, so nodes whose views differ still never wait for each other in a ring.

use std::collections::VecDeque;
use std::sync::Arc;

use awning_core::key_hash;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::Piece;

const CHILDREN: usize = 4;
/// The latest pieces are kept for the children, up to this many bytes and this many pieces.
const KEPT: (u64, usize) = (64 << 20, 1024);

pub const RECEIVED: &str = "awning_log_bytes_total";
pub const RELAYED: &str = "awning_log_relayed_bytes_total";

/// Sorts a node among the others for a log.
pub(crate) fn standing<'a>(id: &'a str, log: &str) -> (u64, &'a str) {
    (key_hash([id, log].concat().as_bytes()), id)
}

/// The positions of the nodes that `me` asks for a log's pieces, in turn. Valkey comes after them.
pub fn ancestors(ids: &[&str], me: usize, log: &str) -> Vec<usize> {
    let mut order: Vec<usize> = (0..ids.len()).collect();
    order.sort_by_cached_key(|&at| standing(ids[at], log));
    let parent = |place: &usize| place.checked_sub(1).map(|place| place / CHILDREN);
    let places = std::iter::successors(order.iter().position(|&at| at == me), parent);
    places.skip(1).map(|place| order[place]).collect()
}

type Slot = Arc<OnceCell<Bytes>>;

#[derive(Default)]
pub(crate) struct Recent(Mutex<VecDeque<(Piece, Slot)>>);

impl Recent {
    pub(crate) fn slot(&self, piece: Piece) -> Slot {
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
