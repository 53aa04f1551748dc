//! The nodes, as one heartbeat showed them.

use std::collections::HashMap;
use std::sync::Arc;

use awning_core::Placement;
use parking_lot::Mutex;

use crate::handshake::Dialer;
use crate::{Member, Peer};

pub struct View {
    /// Changes whenever a node joins or leaves.
    pub token: String,
    /// By address, this node included. Of two at one address, only the newer.
    pub nodes: Vec<Arc<Peer>>,
    /// Those that a newer node at their address hides, until their leases lapse.
    pub(crate) hidden: Vec<Arc<Peer>>,
    /// The id of each log's leader, as far as it has been asked for.
    pub(crate) leaders: Mutex<HashMap<String, String>>,
    placement: Placement,
}

impl View {
    /// Nodes that `known` holds keep their connections.
    pub(crate) fn new(
        token: String,
        mut members: Vec<Member>,
        me: &Member,
        known: &[Arc<Peer>],
        dialer: &Arc<Dialer>,
    ) -> Self {
        members.sort_by(|one, other| (&one.address, &other.id).cmp(&(&other.address, &one.id)));
        let known: HashMap<_, _> = known.iter().map(|peer| (&peer.member.id, peer)).collect();
        let (count, mut nodes, mut hidden) = (members.len(), Vec::<Arc<Peer>>::new(), Vec::new());
        for member in members {
            let is_hidden = nodes.last().is_some_and(|last| last.member.address == member.address);
            let peer = match known.get(&member.id) {
                Some(&peer) => peer.clone(),
                None => Peer::new(member.id == me.id, member, count, dialer.clone()),
            };
            if is_hidden && peer.is_me {
                tracing::warn!(
                    address = me.address,
                    "a newer node has this address too; give each its own --advertise"
                );
            }
            if is_hidden { &mut hidden } else { &mut nodes }.push(peer);
        }
        let placement =
            Placement::new(nodes.iter().map(|peer| (peer.member.address.as_str(), peer.member.capacity)));
        Self { token, nodes, hidden, leaders: Mutex::default(), placement }
    }

    /// A leader stays one for as long as it is a member.
    pub(crate) fn keep_leaders(&self, old: &Self) {
        let mut leaders = old.leaders.lock().clone();
        leaders.retain(|_, id| self.nodes.iter().any(|peer| peer.member.id == *id));
        *self.leaders.lock() = leaders;
    }

    /// The position in `nodes` of the node that owns a key.
    pub fn owner(&self, key: u64) -> usize {
        self.placement.owner(key)
    }

    /// Every other node that has a lease.
    pub fn others(&self) -> impl Iterator<Item = &Arc<Peer>> {
        self.nodes.iter().chain(&self.hidden).filter(|peer| !peer.is_me)
    }

    /// The node at this address, or else the only one that has this host name.
    pub fn find(&self, machine: &str) -> Option<usize> {
        let by_address = self.nodes.binary_search_by(|peer| peer.member.address.as_str().cmp(machine));
        by_address.ok().or_else(|| {
            let mut named = (0..self.nodes.len()).filter(|&at| self.nodes[at].member.host == machine);
            named.next().filter(|_| named.next().is_none())
        })
    }
}
