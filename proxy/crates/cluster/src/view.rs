//! The nodes, as one heartbeat showed them.

use std::collections::HashMap;
use std::sync::Arc;

use awning_core::Placement;
use parking_lot::Mutex;

use crate::handshake::Dialer;
use crate::relay::standing;
use crate::{Member, Peer, ancestors};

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

    /// The node that is to lead a log next: the first in the log's tree that does not lead it now.
    pub fn deputy(&self, log: &str) -> Option<&Arc<Peer>> {
        let leader = self.leaders.lock().get(log).cloned();
        let others = self.nodes.iter().filter(|peer| leader.as_ref() != Some(&peer.member.id));
        others.min_by_key(|peer| standing(&peer.member.id, log))
    }

    /// The nodes above this one in a log's tree, nearest first.
    pub fn ancestors(&self, log: &str) -> Vec<Arc<Peer>> {
        let Some(me) = self.nodes.iter().position(|peer| peer.is_me) else { return Vec::new() };
        let ids: Vec<_> = self.nodes.iter().map(|peer| peer.member.id.as_str()).collect();
        ancestors(&ids, me, log).into_iter().map(|at| self.nodes[at].clone()).collect()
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
