//! What this node asks of the others. It keeps no copy of what another owns.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use awning_cluster::{Cluster, Lane, LongCall, Peer, RECEIVED, View, Writing};
use awning_core::log::{Stamp, encode};
use awning_core::policy::SampleId;
use awning_core::{ObjectName, Result, Time, Version};
use awning_jobs::{Holdings, Homes, Leader, Leadership, NodePace, Place, Reply, Roster};
use awning_reader::{Declared, Inflow, InflowAnswer, Need, PeerAnswer, PeerData, Take};
use awning_tiers::partition_of;
use futures::FutureExt;
use futures::future::join_all;
use serde::de::DeserializeOwned;

use crate::messages::{Call, Changed, Found, read_reply};

/// More NUMA nodes than any machine has.
const HOMES_PER_MACHINE: u32 = 1024;

fn roster_of(view: Arc<View>) -> Roster {
    let nodes = view.nodes.iter().map(|peer| peer.member.id.clone()).collect();
    Roster { view: view.token.clone(), nodes, owner: Box::new(move |hash| view.owner(hash)) }
}

pub(crate) struct Peers {
    pub(crate) cluster: Arc<Cluster>,
}

impl Peers {
    /// The node that owns a hash, if that is another one and it answers.
    fn owner(&self, hash: u64) -> Option<Arc<Peer>> {
        let view = self.cluster.view();
        view.nodes.get(view.owner(hash)).filter(|peer| !peer.is_me && !peer.is_down()).cloned()
    }

    fn read_from(peer: &Arc<Peer>, call: &Call<'_>) -> PeerAnswer {
        let answer = peer.call(Lane::Reads, encode(call));
        let read = |reply| match read_reply::<Option<Found>>(reply)? {
            Ok((found, bytes)) => {
                found.map(|Found { meta, source, age }| Ok(PeerData { meta, bytes, source, age }))
            }
            Err(error) => Some(Err(error)),
        };
        answer.map(move |reply| reply.and_then(read)).boxed()
    }

    pub(crate) async fn begin_write(&self, changed: &Changed) -> Option<Writing> {
        self.cluster.begin_write(&encode(&Call::Forget { changed: changed.clone(), relay: false })).await
    }

    /// Returns once no node with a lease can serve what changed.
    pub(crate) async fn tell_to_forget(&self, changed: &Changed, is_relayed: bool) -> Result<()> {
        let [notice, relayed] =
            [false, !is_relayed].map(|relay| encode(&Call::Forget { changed: changed.clone(), relay }));
        let paths = match changed {
            Changed::Objects { bucket, keys } => keys.iter().map(|key| format!("{bucket}/{key}")).collect(),
            Changed::Prefix { .. } => Vec::new(),
        };
        Ok(self.cluster.notify(&paths, &notice, &relayed).await?)
    }

    /// Asks all other nodes, and gives the answers that come within two leases.
    pub(crate) async fn ask_all<T: DeserializeOwned>(&self, call: &Call<'_>) -> Vec<(Arc<Peer>, T)> {
        let nodes = self.cluster.view().nodes.clone();
        let call = encode(call);
        let ask = |peer: Arc<Peer>| {
            let answer =
                tokio::time::timeout(2 * self.cluster.me().lease, peer.call(Lane::Bulk, call.clone()));
            async move { Some((peer, read_reply(answer.await.ok()??)?.ok()?.0)) }
        };
        join_all(nodes.into_iter().filter(|peer| !peer.is_me).map(ask)).await.into_iter().flatten().collect()
    }
}

fn call_for_block(Version { name, etag }: &Version, range: Range<u64>, read_length: u64) -> Call<'_> {
    Call::Part { bucket: name.bucket(), key: name.key(), etag, range, read_length: Some(read_length) }
}

struct Block(LongCall);

#[async_trait]
impl Inflow for Block {
    async fn take(&mut self, take: Take<'_>) -> Option<usize> {
        self.0.take(take).await
    }
}

#[async_trait]
impl awning_reader::Peers for Peers {
    fn count(&self) -> usize {
        self.cluster.view().nodes.len()
    }

    fn is_foreign(&self, hash: u64) -> bool {
        self.owner(hash).is_some()
    }

    fn ask_for_object(&self, name: &ObjectName, need: Need, max_age: Time) -> Option<PeerAnswer> {
        let owner = self.owner(name.hash())?;
        let call = Call::Object {
            bucket: name.bucket(),
            key: name.key(),
            wants_bytes: need == Need::Bytes,
            max_age,
        };
        Some(Self::read_from(&owner, &call))
    }

    fn ask_for_block(
        &self,
        place: u64,
        version: &Version,
        range: Range<u64>,
        read_length: u64,
    ) -> Option<PeerAnswer> {
        Some(Self::read_from(&self.owner(place)?, &call_for_block(version, range, read_length)))
    }

    fn ask_for_inflow(
        &self,
        place: u64,
        version: &Version,
        range: Range<u64>,
        read_length: u64,
    ) -> Option<InflowAnswer> {
        let length = (range.end - range.start) as usize;
        let mut call =
            LongCall::send(&self.owner(place)?, &encode(&call_for_block(version, range, read_length)))?;
        Some(Box::pin(async move {
            match read_reply::<Option<Found>>(call.answer(length).await?)? {
                Ok((Some(found), rest)) if rest.is_empty() && call.left() == length => {
                    Some(Ok((found.source, Box::new(Block(call)) as _)))
                }
                Ok(_) => None,
                Err(error) => Some(Err(error)),
            }
        }))
    }

    fn is_declared(&self, path: &str) -> bool {
        self.cluster.declared().covers(path)
    }

    async fn declare(&self, path: &str) {
        self.cluster.declare(path).await;
    }

    fn declared(&self) -> Declared {
        let declared = Arc::clone(&self.cluster.declared());
        Box::new(move |path| declared.covers(path))
    }

    async fn report_gone(&self, Version { name, etag }: &Version) {
        if let Some(owner) = self.owner(name.hash()) {
            owner
                .call(Lane::Reads, encode(&Call::Outdated { bucket: name.bucket(), key: name.key(), etag }))
                .await;
        }
    }
}

#[async_trait]
impl awning_jobs::Peers for Peers {
    fn id(&self) -> String {
        self.cluster.me().id.clone()
    }

    fn roster(&self) -> Roster {
        roster_of(Arc::clone(&self.cluster.view()))
    }

    fn holders(&self, log: &str) -> Vec<String> {
        let holders = [self.cluster.known_leader(log), self.cluster.view().deputy(log).cloned()];
        holders.into_iter().flatten().map(|peer| peer.member.id.clone()).collect()
    }

    fn ancestors(&self, log: &str) -> Vec<String> {
        self.cluster.view().ancestors(log).iter().map(|peer| peer.member.id.clone()).collect()
    }

    async fn ask(&self, node: &str, log: &str, question: &[u8], is_long: bool) -> Reply {
        let peer = self.cluster.view().others().find(|peer| peer.member.id == node).cloned();
        let Some(peer) = peer else { return Reply::Silent };
        let lane = if is_long { Lane::Bulk } else { Lane::Reads };
        match peer.call(lane, encode(&Call::Holder { log, question })).await.and_then(read_reply) {
            Some(Ok((true, answer))) => {
                metrics::counter!(RECEIVED, "from" => "peer").increment(answer.len() as u64);
                Reply::Given(answer)
            }
            Some(Ok((false, _))) => Reply::Lacking,
            Some(Err(_)) => Reply::Refused,
            None => Reply::Silent,
        }
    }

    fn is_owned_elsewhere(&self, hash: u64) -> bool {
        let view = self.cluster.view();
        view.nodes.get(view.owner(hash)).is_some_and(|peer| !peer.is_me)
    }

    fn homes(&self, places: &[Place]) -> Option<Homes> {
        let view = Some(Arc::clone(&self.cluster.view())).filter(|view| view.nodes.len() > 1)?;
        let by_node = places.iter().all(|place| place.node.is_some());
        let home = move |machine: usize, node: Option<u32>| {
            machine as u32 * HOMES_PER_MACHINE + node.filter(|_| by_node).unwrap_or(0) % HOMES_PER_MACHINE
        };
        let of_rank = |place: &Place| Some(home(view.find(place.machine.as_ref()?)?, place.node));
        let of_ranks = places.iter().map(of_rank).collect();
        let roster = Some(roster_of(view.clone()));
        let of_sample = move |machine: usize, hash| {
            let partitions = &view.nodes[machine].member.partitions;
            Some(home(machine, *partitions.get(partition_of(hash, partitions.len()))?))
        };
        Some(Homes { of_ranks, roster, of_sample: Box::new(of_sample) })
    }

    fn ask_for_sample(
        &self,
        group: u64,
        job: &str,
        fingerprint: &str,
        id: SampleId,
        offset: u64,
    ) -> Option<PeerAnswer> {
        Some(Self::read_from(&self.owner(group)?, &Call::Sample { job, fingerprint, id, offset }))
    }

    async fn holdings(&self, job: &str) -> Vec<Holdings> {
        self.ask_all(&Call::Holdings { job }).await.into_iter().map(|(_, holdings)| holdings).collect()
    }

    async fn paces(&self, job: &str) -> Vec<(String, NodePace)> {
        let answers = self.ask_all(&Call::Pace { job }).await;
        answers.into_iter().map(|(peer, pace)| (peer.member.id.clone(), pace)).collect()
    }

    async fn idle_time(&self, job: &str) -> Option<Time> {
        let others = self.cluster.view().nodes.len().saturating_sub(1);
        let answers: Vec<(_, Option<Time>)> = self.ask_all(&Call::Idle { job }).await;
        let least = answers.iter().filter_map(|(_, idle)| *idle).min();
        (answers.len() == others).then_some(least.unwrap_or(Time::MAX))
    }

    async fn send_scores(&self, bucket: &str, scores: &[(u64, f32)]) {
        let mut by_owner = BTreeMap::new();
        for &(hash, score) in scores {
            if let Some(owner) = self.owner(hash) {
                by_owner.entry(owner.member.id.clone()).or_insert((owner, Vec::new())).1.push((hash, score));
            }
        }
        let send = |(owner, scores): (Arc<Peer>, _)| {
            owner.call(Lane::Bulk, encode(&Call::Scores { bucket, scores }))
        };
        join_all(by_owner.into_values().map(send)).await;
    }
}

fn as_leader(peer: Arc<Peer>) -> Leader {
    Leader { address: peer.member.address.clone(), is_me: peer.is_me }
}

#[async_trait]
impl Leadership for Peers {
    fn is_leased(&self) -> bool {
        self.cluster.is_leased()
    }

    fn is_young(&self) -> bool {
        self.cluster.is_young()
    }

    fn view(&self) -> String {
        self.cluster.view().token.clone()
    }

    fn known_leader(&self, log: &str) -> Option<Leader> {
        self.cluster.known_leader(log).map(as_leader)
    }

    async fn leader(&self, log: &str) -> Result<Leader> {
        Ok(as_leader(self.cluster.leader(log).await?))
    }

    async fn stamp(&self, log: &str) -> Result<Stamp> {
        Ok(self.cluster.stamp(log).await?)
    }

    fn is_current(&self, log: &str, stamp: &Stamp) -> bool {
        self.cluster.is_current(log, stamp)
    }

    async fn announce(&self, log: &str) {
        self.cluster.refresh().await;
        self.ask_all::<()>(&Call::Sync { log }).await;
    }
}
