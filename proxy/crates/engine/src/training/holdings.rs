//! What the cache holds of a job's samples, and where each one's home is: in any tier, on any node.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::Result;
use awning_core::policy::SampleId;
use serde::{Deserialize, Serialize};

use super::api::Place;
use super::job::Job;
use super::stored::log_name;
use super::unknown_job;
use crate::memory::partition_of;
use crate::peers::Call;
use crate::{Engine, blocking};

/// With fewer cached samples than this, the dataset's own estimate of their size is the better one.
const ENOUGH_SIZES: usize = 100;
const DISK_PAGE: u64 = 4096;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Holdings {
    /// An id may come more than once.
    pub(super) resident: Vec<SampleId>,
    /// How many of the job's samples would fit.
    pub(super) room: u64,
}

/// Numbers the homes, so that a rank and a sample have the same number if they share one.
pub(super) struct Homes<'a> {
    pub(super) of_ranks: Vec<Option<u32>>,
    pub(super) of_sample: Box<dyn Fn(u64) -> Option<u32> + 'a>,
}

impl Engine {
    pub(super) async fn holdings(self: &Arc<Self>, job: &Arc<Job>) -> Result<Holdings> {
        let call = Call::Holdings { job: &job.name };
        let (own, others) = tokio::join!(self.own_holdings(job.clone()), self.ask_peers::<Holdings>(&call));
        let mut all = own?;
        for (_, Holdings { resident, room }) in others {
            all.resident.extend(resident.into_iter().filter(|&id| (id as usize) < job.dataset.len()));
            all.room += room;
        }
        Ok(all)
    }

    pub(crate) async fn holdings_for_peer(self: &Arc<Self>, name: &str) -> Result<Holdings> {
        if self.jobs.find(name).is_none() {
            self.sync_job(&log_name(name)).await?;
        }
        self.own_holdings(self.jobs.find(name).ok_or_else(|| unknown_job(name))?).await
    }

    async fn own_holdings(&self, job: Arc<Job>) -> Result<Holdings> {
        let memory = (self.memory.capacity, self.memory.ask_all(|keeper| keeper.books.residents()).await?);
        let disk = (self.disk.capacity, self.disk.ask_all(|keeper| keeper.books.residents()).await?);
        blocking(move || {
            let mut resident = Vec::new();
            // The mean cost of a sample, if enough are cached to tell.
            let [in_memory, on_disk] = [memory.1, disk.1].map(|entries| {
                let (mut seen, mut bytes, before) = (vec![false; job.dataset.len()], 0, resident.len());
                for entry in entries.into_iter().flatten() {
                    if let Some(id) = job.dataset.index.find(entry.sample) {
                        resident.extend((!std::mem::replace(&mut seen[id as usize], true)).then_some(id));
                        bytes += u64::from(entry.size);
                    }
                }
                let count = resident.len() - before;
                (count >= ENOUGH_SIZES.min(job.dataset.len())).then(|| bytes.div_ceil(count as u64))
            });
            in_memory.inspect(|&cost| job.sample_cost.store(cost, Relaxed));
            let cost = job.sample_cost.load(Relaxed);
            let room = (memory.0 / cost).max(disk.0 / on_disk.unwrap_or(cost.next_multiple_of(DISK_PAGE)));
            Ok(Holdings { resident, room })
        })
        .await
    }

    /// `None` if the ranks have only one home between them.
    pub(super) fn homes(&self, places: &[Place]) -> Option<Homes<'_>> {
        let homes = match self
            .cluster()
            .map(|cluster| Arc::clone(&cluster.view()))
            .filter(|view| view.nodes.len() > 1)
        {
            Some(view) => {
                let by_node = places.iter().all(|place| place.node.is_some());
                let home = move |machine: usize, node: Option<u32>| {
                    machine as u32 * 1024 + node.filter(|_| by_node).unwrap_or(0) % 1024
                };
                let of_rank = |place: &Place| Some(home(view.find(place.machine.as_ref()?)?, place.node));
                let of_ranks = places.iter().map(of_rank).collect();
                let of_sample = move |hash| {
                    let machine = view.owner(hash);
                    let partitions = &view.nodes[machine].member.partitions;
                    Some(home(machine, *partitions.get(partition_of(hash, partitions.len()))?))
                };
                Homes { of_ranks, of_sample: Box::new(of_sample) }
            }
            None if self.memory.homes.len() == 1 => return None,
            None => Homes {
                of_ranks: local_nodes(places),
                of_sample: Box::new(|hash| self.memory.home(hash).node.id),
            },
        };
        (homes.of_ranks.iter().flatten().collect::<HashSet<_>>().len() > 1).then_some(homes)
    }

    /// By sample, whether another node owns it. Empty on a single machine.
    pub(super) fn foreign_samples(&self, job: &Job) -> Vec<bool> {
        let Some(view) = self.cluster().map(|cluster| Arc::clone(&cluster.view())) else { return Vec::new() };
        (0..job.dataset.len() as SampleId)
            .map(|id| !view.nodes[view.owner(job.dataset.index.hash(id))].is_me)
            .collect()
    }
}

/// The node of each rank that is on this machine. Ranks that all share one machine are taken to be on
/// this one, since a container has a host name of its own.
fn local_nodes(places: &[Place]) -> Vec<Option<u32>> {
    let here = places.iter().any(|place| place.machine != places[0].machine).then(awning_numa::host_name);
    places.iter().map(|place| place.node.filter(|_| here.is_none() || place.machine == here)).collect()
}
