//! What the cache holds of a job's samples, and where each one's home is: in any tier, on any node.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_cache::Resident;
use awning_core::policy::{GroupId, SampleId};
use awning_core::{Result, blocking};
use awning_tiers::Tiers;

use crate::dataset::Shards;
use crate::job::Job;
use crate::{Holdings, Homes, Peers, Place};

/// With fewer cached samples than this, the dataset's own estimate of their size is the better one.
const ENOUGH_SIZES: usize = 100;
const DISK_PAGE: u64 = 4096;

pub(crate) async fn everywhere(job: &Arc<Job>, tiers: &Tiers, peers: Option<&dyn Peers>) -> Result<Holdings> {
    let of_peers = async {
        match peers {
            Some(peers) => peers.holdings(&job.name).await,
            None => Vec::new(),
        }
    };
    let (own, others) = tokio::join!(here(job.clone(), tiers), of_peers);
    let mut all = own?;
    for other in others {
        all.resident
            .extend(other.resident.into_iter().filter(|&id| (id as usize) < job.dataset.held.count()));
        all.groups.extend(other.groups.into_iter().filter(|&group| group < job.facts.shape.groups));
        all.room += other.room;
        all.memory += other.memory;
    }
    Ok(all)
}

pub(crate) async fn here(job: Arc<Job>, tiers: &Tiers) -> Result<Holdings> {
    let residents = tiers.residents().await?;
    let (memory, disk) = (tiers.memory_capacity(), tiers.disk_capacity());
    blocking(move || {
        let mut resident = Vec::new();
        if let Some(cost) = add_samples(&job, &residents.memory, &mut resident) {
            job.sample_cost.store(cost, Relaxed);
        }
        let cost = job.sample_cost.load(Relaxed);
        let cost_on_disk =
            add_samples(&job, &residents.disk, &mut resident).unwrap_or(cost.next_multiple_of(DISK_PAGE));
        let room = (memory / cost).max(disk / cost_on_disk);
        let group = |entry: &Resident| job.dataset.shards()?.index.find(entry.sample);
        Ok(Holdings { resident, room, groups: residents.memory.iter().filter_map(group).collect(), memory })
    })
    .await
}

/// 1 for each group that is worth reading first. Rows are decoded from the start of their row group, so they
/// count only if all of them are cached, and so is the rest of the row group.
pub(crate) fn resident_groups(shards: &Shards, holdings: &Holdings) -> Vec<u8> {
    let mut entries = vec![0; shards.groups.len()];
    holdings.groups.iter().for_each(|&group| entries[group as usize] += 1);
    let mut flags = vec![0; entries.len()];
    let mut is_needed_later = false;
    for group in (0..entries.len()).rev() {
        let is_whole = || {
            let span = shards.group(group as GroupId);
            entries[group] >= span.parts_of(&span.range).count()
        };
        let is_resident = entries[group] > 0 && (!shards.is_decoded() || (!is_needed_later && is_whole()));
        flags[group] = is_resident.into();
        is_needed_later = !is_resident && shards.groups.follows[group] == 1;
    }
    flags
}

/// Adds the samples that have entries of their own. Gives their mean cost, if enough are cached to tell.
fn add_samples(job: &Job, entries: &[Resident], resident: &mut Vec<SampleId>) -> Option<u64> {
    let dataset = Some(&job.dataset).filter(|dataset| dataset.has_index())?;
    let mut seen = vec![false; dataset.held.count()];
    let mut count = 0;
    let mut bytes = 0;
    for entry in entries {
        let Some(id) = dataset.find(entry.sample) else { continue };
        bytes += u64::from(entry.size);
        if !std::mem::replace(&mut seen[dataset.slot(id) as usize], true) {
            resident.push(id);
            count += 1;
        }
    }
    (count >= ENOUGH_SIZES.min(job.dataset.len())).then(|| bytes.div_ceil(count as u64))
}

/// `None` if the ranks have only one home between them.
pub(crate) fn homes(places: &[Place], tiers: &Arc<Tiers>, peers: Option<&dyn Peers>) -> Option<Homes> {
    let homes = match peers.and_then(|peers| peers.homes(places)) {
        Some(homes) => homes,
        None if tiers.partitions().len() == 1 => return None,
        None => {
            let tiers = tiers.clone();
            let of_sample = Box::new(move |_, hash| tiers.node_of(hash));
            Homes { of_ranks: local_nodes(places), roster: None, of_sample }
        }
    };
    Some(homes).filter(has_several)
}

/// The same, with each machine of a cluster as one home.
pub(crate) fn machines(places: &[Place], peers: Option<&dyn Peers>) -> Option<Homes> {
    let places: Vec<_> = places.iter().map(|it| Place { machine: it.machine.clone(), node: None }).collect();
    peers?.homes(&places).filter(has_several)
}

/// Gives the home of a sample, from its id and the hash that picks its partition. Finding its owner takes a draw
/// for each node, so the job's division is asked instead, if it has one for these nodes.
pub(crate) fn home_of<'a>(job: &'a Job, homes: &'a Homes) -> impl Fn(SampleId, u64) -> Option<u32> + 'a {
    let parts = homes.roster.as_ref().and_then(|roster| job.divided.for_roster(roster));
    move |id, hash| {
        let owner = match (&parts, &homes.roster) {
            (Some(parts), _) => parts.division.owner(id),
            (None, Some(roster)) => (roster.owner)(job.dataset.place(id)),
            (None, None) => 0,
        };
        (homes.of_sample)(owner, hash)
    }
}

fn has_several(homes: &Homes) -> bool {
    homes.of_ranks.iter().flatten().collect::<HashSet<_>>().len() > 1
}

/// The node of each rank that is on this machine. Ranks that all share one machine are taken to be on
/// this one, since a container has a host name of its own.
fn local_nodes(places: &[Place]) -> Vec<Option<u32>> {
    let here = places.iter().any(|place| place.machine != places[0].machine).then(awning_numa::host_name);
    places.iter().map(|place| place.node.filter(|_| here.is_none() || place.machine == here)).collect()
}
