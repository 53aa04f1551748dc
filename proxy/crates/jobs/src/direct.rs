//! `/locate` and `/release`: where samples lie on disk, for a client that reads them itself.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::{Error, ObjectName, Result};
use awning_reader::Location;
use awning_tiers::{Data, Source};
use futures::{StreamExt, stream};
use serde::Serialize;

use crate::feed::Feeder;
use crate::items::Items;
use crate::leases::Leases;
use crate::{Caller, Document, ReleaseRequest};

/// Revalidations at once.
const AT_ONCE: usize = 64;
/// For each item that a request may name. A large sample has one for each block.
const EXTENTS_PER_ITEM: usize = 4;

#[derive(Serialize)]
struct Located {
    lease: String,
    seconds: f64,
    samples: Vec<Option<Sample>>,
}

#[derive(Serialize)]
struct Sample {
    length: usize,
    extents: Vec<Extent>,
}

#[derive(Serialize)]
struct Extent {
    file: PathBuf,
    offset: u64,
    length: usize,
    checksum: String,
}

pub(crate) struct DirectReads {
    pub(crate) feeder: Arc<Feeder>,
    /// How long a direct read may take. `None` allows none.
    pub(crate) lease_time: Option<Duration>,
    pub(crate) leases: Leases,
}

impl DirectReads {
    /// Gives the time of a lease.
    pub(crate) fn allow(&self, caller: &Caller<'_>) -> Result<Duration> {
        let time = self
            .lease_time
            .ok_or_else(|| Error::denied("direct reads are off; start the proxy with --direct-reads"))?;
        if caller.buckets.is_some() {
            return Err(Error::denied(
                "direct reads expose the whole disk tier, so a key that is limited to buckets may not use them",
            ));
        }
        Ok(time)
    }

    pub(crate) async fn locate(&self, items: &Items, time: Duration) -> Result<Document> {
        let feeder = &self.feeder;
        if let Some(job) = items.job() {
            job.reads_directly.store(true, Relaxed);
            feeder.note_reading(job, items.len());
        }
        let most = (EXTENTS_PER_ITEM * feeder.table.limits.batch).max(1 << 16);
        let mut lookups = stream::iter(0..items.len()).map(|at| self.entries_of(items, at)).buffered(AT_ONCE);
        let mut found = Vec::new();
        let mut count = 0;
        while let Some(entries) = lookups.next().await {
            count += entries.as_ref().map_or(0, Vec::len);
            if count > most {
                return Err(Error::too_large(format!(
                    "the samples have more than {most} extents; ask for fewer, or raise --max-batch"
                )));
            }
            found.push(entries);
        }
        let lease = self.leases.lend(found.iter().flatten().flatten().cloned().collect(), time)?;
        let schedule = items.job().and_then(|job| job.schedule());
        let describe = |(at, entries): (usize, &Option<Vec<Data>>)| {
            let entries = entries.as_ref()?;
            let length: usize = entries.iter().map(Data::len_on_disk).sum();
            feeder.tiers.counts().add(Source::Disk, length as u64);
            if let Items::Samples { job, ids, .. } = items {
                job.tally.add_reads(Source::Disk, 1, length as u64);
                feeder.spend(job, schedule.as_deref(), ids[at]);
            }
            let extents = entries.iter().filter(|entry| entry.len_on_disk() > 0);
            Some(Sample { length, extents: extents.filter_map(|entry| self.extent(entry)).collect() })
        };
        let samples: Vec<_> = found.iter().enumerate().map(describe).collect();
        if let Some(job) = items.job() {
            feeder.prefetch(job, schedule.as_deref());
        }
        Document::json(200, &Located { lease: format!("{lease:016x}"), seconds: time.as_secs_f64(), samples })
    }

    pub(crate) fn release(&self, caller: &Caller<'_>, request: &ReleaseRequest) -> Result<Document> {
        self.allow(caller)?;
        let held = u64::from_str_radix(&request.lease, 16).is_ok_and(|lease| self.leases.release(lease));
        Document::json(200, &serde_json::json!({ "held": held }))
    }

    fn extent(&self, entry: &Data) -> Option<Extent> {
        let place = self.feeder.tiers.place_on_disk(entry)?;
        let checksum = format!("{:016x}", place.checksum);
        Some(Extent { file: place.file, offset: place.offset, length: entry.len_on_disk(), checksum })
    }

    /// `None` unless all of the sample's current version is on disk, in entries of its own: a checksum
    /// covers a whole entry.
    async fn entries_of(&self, items: &Items, at: usize) -> Option<Vec<Data>> {
        let reader = &self.feeder.reader;
        if let Some((id, dataset)) = items.sample(at)
            && let Some(shards) = dataset.shards()
        {
            let (span, group) = (dataset.span(shards, id), shards.group(shards.groups.of(id)));
            return reader
                .on_disk(
                    Location::Within { wanted: span.range.clone(), span, with_rest: false },
                    Some(&group),
                )
                .await;
        }
        reader.on_disk(Location::Object(&ObjectName::new(items.bucket(), &items.key(at))), None).await
    }
}
