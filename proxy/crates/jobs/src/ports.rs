//! What jobs need of the node around them. Where they are stored is `awning_core::log::Logs`.

use std::sync::Arc;

use async_trait::async_trait;
use awning_core::log::Stamp;
use awning_core::policy::{Fault, GroupId, Pace, Policy, SampleId, StoredPolicies};
use awning_core::{Result, Time};
use awning_reader::PeerAnswer;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Place;

pub trait Policies: Send + Sync {
    /// `None` while the native fallback is in force.
    fn active(&self) -> Option<Arc<dyn Policy>>;

    /// Blocks while it compiles, as `load` does.
    fn builtin(&self, name: &str) -> Result<Arc<dyn Policy>>;

    fn load(&self, stored: &StoredPolicies) -> Result<Arc<dyn Policy>>;

    /// `identity` is that of the policy in force if it was that one's sampler, and otherwise 0.
    fn report_fault(&self, identity: u64, fault: Fault);
}

pub struct Leader {
    pub address: String,
    pub is_me: bool,
}

/// Which node of a cluster may write each log.
#[async_trait]
pub trait Leadership: Send + Sync {
    fn is_leased(&self) -> bool;

    /// Whether the store came up empty so recently that other nodes may not have refilled it yet.
    fn is_young(&self) -> bool;

    /// Differs whenever a node has joined or left.
    fn view(&self) -> String;

    /// The node that was last seen to lead a log, if it is still a member.
    fn known_leader(&self, log: &str) -> Option<Leader>;

    /// If no node leads the log, one does from now on: its deputy, or this one if the log is new.
    async fn leader(&self, log: &str) -> Result<Leader>;

    /// As it is now. Its text is empty if there is no such log.
    async fn stamp(&self, log: &str) -> Result<Stamp>;

    /// Whether the last heartbeat showed the log with this stamp.
    fn is_current(&self, log: &str, stamp: &Stamp) -> bool;

    /// Has the other nodes read a log now. One that misses this does so at its next heartbeat.
    async fn announce(&self, log: &str);
}

/// What one node, or all, have cached of a job. Peers exchange it, so its fields' order is a format.
#[derive(Default, Serialize, Deserialize)]
pub struct Holdings {
    /// An id may come more than once.
    pub(crate) resident: Vec<SampleId>,
    /// How many of the job's samples would fit.
    pub(crate) room: u64,
    /// The groups in memory, and that memory's size.
    pub(crate) groups: Vec<GroupId>,
    pub(crate) memory: u64,
}

/// How a job's reads have fared on one node. Peers exchange it, so its fields' order is a format.
#[derive(Serialize, Deserialize)]
pub struct NodePace {
    pub(crate) pace: Pace,
    /// How many of the job's samples that node's memory holds.
    pub(crate) fit: u32,
}

/// Numbers the homes, so that a rank and a sample have the same number if they share one.
pub struct Homes {
    pub of_ranks: Vec<Option<u32>>,
    /// `None` if all homes are on this machine.
    pub roster: Option<Roster>,
    /// From the position of a sample's owner in the roster, and the hash that picks its partition.
    pub of_sample: Box<dyn Fn(usize, u64) -> Option<u32>>,
}

/// The nodes, as one view has them.
pub struct Roster {
    pub view: String,
    /// Their ids.
    pub nodes: Vec<String>,
    /// The position of the one that owns a hash.
    pub owner: Box<dyn Fn(u64) -> usize>,
}

/// What another node says to a question about a job.
pub enum Reply {
    Given(Bytes),
    /// It does not have that, or not yet.
    Lacking,
    /// As a node of the first release does.
    Refused,
    Silent,
}

/// The other nodes of a cluster. A group, or a loose object, has one owner.
#[async_trait]
pub trait Peers: Send + Sync {
    /// This node's.
    fn id(&self) -> String;

    fn roster(&self) -> Roster;

    /// The ids of the nodes that should hold a job whole: its leader, and then the deputy, which is to lead next.
    fn holders(&self, log: &str) -> Vec<String>;

    /// Those above this node in the tree that a log has, nearest first. No node is above one that is above it.
    fn ancestors(&self, log: &str) -> Vec<String>;

    /// Has another node call `Jobs::answer_peer`. With `is_long`, the answer holds no read up.
    async fn ask(&self, node: &str, log: &str, question: &[u8], is_long: bool) -> Reply;

    /// Whether another node owns the hash, whether or not it answers.
    fn is_owned_elsewhere(&self, hash: u64) -> bool;

    /// `None` if there is only one node.
    fn homes(&self, places: &[Place]) -> Option<Homes>;

    /// A piece of a sample, from an offset on. `None` unless another node owns its group, and answers.
    fn ask_for_sample(
        &self,
        group: u64,
        job: &str,
        fingerprint: &str,
        id: SampleId,
        offset: u64,
    ) -> Option<PeerAnswer>;

    /// Of the nodes that answer.
    async fn holdings(&self, job: &str) -> Vec<Holdings>;

    /// Of the nodes that answer, each with its id.
    async fn paces(&self, job: &str) -> Vec<(String, NodePace)>;

    /// Since the job was last used on any of them. `None` unless all answer.
    async fn idle_time(&self, job: &str) -> Option<Time>;

    /// Gives the scores of reports without a job to each sample's owner.
    async fn send_scores(&self, bucket: &str, scores: &[(u64, f32)]);
}
