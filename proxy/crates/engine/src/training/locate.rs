//! `/locate` and `/release`: where samples lie on disk, for a client that reads them itself.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_cache::{Cached, Shared};
use awning_core::{Error, ObjectName, Result};
use awning_disk::Record;
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::items::Items;
use super::routes::to_json;
use super::{BatchRequest, Caller, Document, ReleaseRequest};
use crate::read::{BLOCK, Need, Part, Want};
use crate::{Engine, Source};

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

impl Engine {
    fn check_direct_reads(&self, caller: &Caller<'_>) -> Result<std::time::Duration> {
        let lease = self
            .disk
            .lease
            .ok_or_else(|| Error::denied("direct reads are off; start the proxy with --direct-reads"))?;
        let confined = || {
            Error::denied(
                "direct reads expose the whole disk tier, so a key that is limited to buckets may not use them",
            )
        };
        caller.buckets.is_none().then_some(lease).ok_or_else(confined)
    }

    pub async fn locate(self: &Arc<Self>, caller: &Caller<'_>, request: BatchRequest) -> Result<Document> {
        let (time, items) = (self.check_direct_reads(caller)?, self.items(caller, request).await?);
        if let Items::Job(job, ..) = &items {
            job.reads_directly.store(true, Relaxed);
        }
        let want = Want { is_local: true, ..self.want(Need::Headers) };
        let mut lookups =
            stream::iter(0..items.len()).map(|at| self.records_of(&items, at, want)).buffered(AT_ONCE);
        let (mut found, mut count, most) =
            (Vec::new(), 0, (EXTENTS_PER_ITEM * self.jobs.limits.batch).max(1 << 16));
        while let Some(records) = lookups.next().await {
            count += records.as_ref().map_or(0, Vec::len);
            if count > most {
                return Err(Error::too_large(format!(
                    "the samples have more than {most} extents; ask for fewer, or raise --max-batch"
                )));
            }
            found.push(records);
        }
        let lease = self.disk.leases.lend(found.iter().flatten().flatten().cloned().collect(), time)?;
        let describe = |(at, records): (usize, &Option<Vec<Shared<Record>>>)| {
            let length: usize = records.as_ref()?.iter().map(|record| record.data_len()).sum();
            self.meters.count_read(Source::Disk, length as u64);
            if let Items::Job(job, ids, _) = &items {
                self.spend(job, ids[at]);
            }
            let extents = records.iter().flatten().filter(|record| record.data_len() > 0);
            Some(Sample { length, extents: extents.filter_map(|record| self.extent(record)).collect() })
        };
        let samples: Vec<_> = found.iter().enumerate().map(describe).collect();
        if let Items::Job(job, ..) = &items {
            self.prefetch(job);
        }
        to_json(200, &Located { lease: format!("{lease:016x}"), seconds: time.as_secs_f64(), samples })
    }

    pub fn release(&self, caller: &Caller<'_>, request: &ReleaseRequest) -> Result<Document> {
        self.check_direct_reads(caller)?;
        let held = u64::from_str_radix(&request.lease, 16).is_ok_and(|lease| self.disk.leases.release(lease));
        to_json(200, &json!({ "held": held }))
    }

    fn extent(&self, record: &Record) -> Option<Extent> {
        let drive = self.disk.drive(record.hash())?;
        drive.index.record_hit(record);
        let ((file, offset), checksum) = (drive.place(record), format!("{:016x}", record.checksum()));
        Some(Extent { file, offset, length: record.data_len(), checksum })
    }

    /// `None` unless all of the sample's current version is on disk.
    async fn records_of(
        self: &Arc<Self>,
        items: &Items,
        at: usize,
        want: Want,
    ) -> Option<Vec<Shared<Record>>> {
        let name = match items {
            Items::Job(job, ids, _) if let Some(span) = job.dataset.spans.get(ids[at] as usize) => {
                let shard = &job.dataset.shards[span.shard as usize];
                let part = shard.part(&span.range);
                let record = self.part_on_disk(&part, part.hash)?;
                return self.check_shard(shard).await.ok().map(|_| vec![record]);
            }
            Items::Job(job, ids, _) => job.dataset.name(ids[at]),
            Items::Keys(bucket, keys) => ObjectName::new(bucket, &keys[at]),
        };
        self.known(&name)?;
        let head = self.finish_object(&name, want, self.begin_object(&name, want)).await.ok()??.data;
        let meta = head.meta();
        if meta.size > self.disk.capacity {
            return None;
        }
        if meta.size > BLOCK {
            let blocks = (0..meta.size.div_ceil(BLOCK))
                .map(|number| self.part_on_disk(&Part::block(&name, meta, number, 0), name.hash()));
            return blocks.collect::<Vec<_>>().into_iter().collect();
        }
        let record =
            self.disk.get(name.hash(), name.as_bytes()).filter(|record| record.meta() == head.packed_meta());
        record.is_none().then(|| self.offer_to_disk(name.hash(), name.hash()));
        record.map(|record| vec![record])
    }

    /// A hit in memory writes nothing, so what only memory holds is offered to the disk here.
    fn part_on_disk(&self, part: &Part, sample: u64) -> Option<Shared<Record>> {
        let record = self.stored_part(part);
        record.is_none().then(|| self.offer_to_disk(part.hash, sample));
        record
    }
}
