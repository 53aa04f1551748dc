//! From a request to its dataset. This is the one place that chooses by format.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::log::Logs;
use awning_core::policy::SampleId;
use awning_core::{Error, ErrorKind, ObjectName, Result, blocking};
use awning_formats::tar::{Rules, choose_shards};
use awning_formats::{Layout, choose_files, group_aim};
use awning_reader::{Query, Reader, Served};
use awning_sampling::Keys;
use awning_tiers::Tiers;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::files::Files;
use super::keys::Gathered;
use super::tar::{Scanning, TarIndexes};
use super::{Budget, manifest, parquet, tokens};
use crate::api::{Format, JobRequest};
use crate::dataset::{Dataset, Fingerprint, Shard, Shards};

/// A usual entry's key and headers.
const OVERHEAD: u64 = 128;
/// How many objects are asked for their size when no listing gave it.
const SIZE_PROBES: usize = 4;
const FILES_AT_ONCE: usize = 64;
/// Plans and checkpoints take memory for each group, so those of a huge job grow past the usual aim.
const MOST_GROUPS: u64 = 1 << 20;

pub(crate) struct Indexer {
    reader: Arc<Reader>,
    tiers: Arc<Tiers>,
    tar: TarIndexes,
}

impl Indexer {
    /// Indexes of tar shards are kept in `memory` bytes, and in `logs`.
    pub(crate) fn new(
        reader: Arc<Reader>,
        tiers: Arc<Tiers>,
        memory: u64,
        logs: Option<Arc<dyn Logs>>,
    ) -> Self {
        Self { reader, tiers, tar: TarIndexes::new(memory, logs) }
    }

    pub(crate) async fn index(&self, request: &mut JobRequest, budget: Budget) -> Result<Dataset> {
        let bucket = request.bucket.clone().unwrap_or_default();
        let listed_at = self.reader.freshness().now();
        let index = async {
            let gathered = self.gather(&bucket, request, budget).await?;
            if gathered.keys.is_empty() {
                return Err(Error::invalid("the job has no samples; check its bucket, prefix and suffixes"));
            }
            if request.format == Format::Objects {
                return self.of_objects(&bucket, gathered).await;
            }
            let Gathered { budget, keys, listed, .. } = gathered;
            let files = Files { reader: &self.reader, bucket: &bucket, listed, listed_at };
            self.of_shards(files, &keys, request, &budget).await
        };
        index.await.map_err(|error| {
            let is_origins = error.kind() != ErrorKind::Internal
                && (error.status().is_server_error() || error.code() == "OriginRedirect");
            if is_origins && error.code() != "SlowDown" {
                Error::new(503, "OriginUnavailable", error.message())
            } else {
                error
            }
        })
    }

    async fn gather(&self, bucket: &str, request: &mut JobRequest, budget: Budget) -> Result<Gathered> {
        let origin = self.reader.origin();
        let mut gathered = Gathered::new(budget.clone(), &request.suffixes);
        if let Some(keys) = request.keys.take() {
            return blocking(move || {
                keys.iter().try_for_each(|key| gathered.add(key, None)).map(|()| gathered)
            })
            .await;
        }
        if let Some(manifest) = &request.manifest {
            return manifest::gather(&**origin, &ObjectName::new(bucket, manifest), || {
                Gathered::new(budget.clone(), &request.suffixes)
            })
            .await;
        }
        gathered.listed = (request.format != Format::Objects).then(Default::default);
        let prefix = request.prefix.as_deref().unwrap_or_default();
        gathered.add_listing(&**origin, bucket, prefix, request.rules.is_some()).await?;
        Ok(gathered)
    }

    async fn of_objects(&self, bucket: &str, Gathered { mut keys, bytes, .. }: Gathered) -> Result<Dataset> {
        let usual = if bytes > 0 { bytes / keys.len() as u64 } else { self.probe_size(bucket, &keys).await };
        let bucket = bucket.to_owned();
        blocking(move || {
            keys.shrink();
            Dataset::of_objects(bucket, Fingerprint::of_keys(&keys), sample_cost(usual), keys)
        })
        .await
    }

    async fn probe_size(&self, bucket: &str, keys: &Keys) -> u64 {
        let probe = async |id: usize| {
            let name = ObjectName::new(bucket, &keys.get(id as SampleId));
            match self.reader.get(&name, &Query { is_head: true, ..Query::default() }, |_| {}).await {
                Ok(Served::Object(object)) => Some(object.data.meta().size),
                _ => None,
            }
        };
        let probes: Vec<_> = (0..keys.len()).step_by(keys.len().div_ceil(SIZE_PROBES)).map(probe).collect();
        let sizes: Vec<u64> = future::join_all(probes).await.into_iter().flatten().collect();
        sizes.iter().map(|size| size / sizes.len() as u64).sum()
    }

    async fn of_shards(
        &self,
        mut files: Files<'_>,
        keys: &Keys,
        request: &JobRequest,
        budget: &Budget,
    ) -> Result<Dataset> {
        let rules = if request.rules.is_some() { Rules::First } else { Rules::Current };
        let mut keys: Vec<String> = (0..keys.len() as SampleId).map(|id| keys.get(id)).collect();
        if let Some(file) =
            request.prefix.as_ref().filter(|prefix| keys.contains(prefix) && rules == Rules::Current)
        {
            keys = vec![file.clone()];
            files.listed = None;
        }
        if files.listed.is_some() {
            let prefix = request.prefix.as_deref().unwrap_or_default();
            match request.format {
                Format::Parquet => {
                    choose_files(&mut keys, String::as_str, prefix, awning_formats::parquet::SUFFIXES)
                }
                Format::Tokens => {
                    choose_files(&mut keys, String::as_str, prefix, awning_formats::tokens::SUFFIXES)
                }
                _ => choose_shards(&mut keys, String::as_str, rules)?,
            }
        }
        budget.progress.shards.store(keys.len() as u64, Relaxed);
        let aim = group_aim(self.tiers.memory_capacity());
        let room = Arc::new(self.tiers.memory_capacity().max(self.tiers.disk_capacity()).into());
        let scanning = &Scanning { rules, elsewhere: request.index_place()?, aim, room };
        let files = &files;
        let open = |key: String| async move {
            let opened = match request.format {
                Format::Parquet => parquet::open(files, &key, request.columns.clone())
                    .await
                    .map(|(it, columns)| (it, Some(columns))),
                Format::Tokens => tokens::open(files, &key, request).await.map(|it| (it, None)),
                _ => self.tar.open(files, &key, scanning).await.map(|it| (it, None)),
            };
            opened.map_err(|error| {
                error.about(format_args!("the shard {}", ObjectName::new(files.bucket, &key)))
            })
        };

        let mut opened = stream::iter(keys).map(open).buffered(FILES_AT_ONCE);
        let mut shards: Vec<Shard> = Vec::new();
        let mut first_columns = None;
        let mut reordered = Vec::new();
        let mut samples = 0u64;
        let mut memory = 0;
        while let Some((shard, columns)) = opened.try_next().await? {
            if let Some(columns) = columns {
                let first = first_columns.get_or_insert_with(|| columns.clone());
                let (name, first_key) =
                    (shard.version.name.clone(), shards.first().unwrap_or(&shard).version.name.key());
                first
                    .check_alike(&columns, first_key)
                    .map_err(|error| error.about(format_args!("the shard {name}")))?;
                if first.names() != columns.names() {
                    reordered.push(shards.len());
                }
            }
            samples = samples.saturating_add(shard.layout.samples());
            memory += shard.layout.memory();
            budget.check(if shard.layout.has_names() { samples } else { 0 }, memory)?;
            budget.progress.samples.store(samples, Relaxed);
            budget.progress.shards_done.fetch_add(1, Relaxed);
            shards.push(shard);
        }
        // Not before now, since files that were opened ahead would hold connections while nothing polled them.
        for at in reordered {
            let names = first_columns.as_ref().map(|first| first.names());
            shards[at] = parquet::open(files, shards[at].version.name.key(), names).await?.0;
        }
        tokens::check_alike(&shards)?;
        let schema = first_columns.map(|columns| columns.to_ipc()).transpose()?;
        let is_scored = request.format == Format::Tar || samples <= budget.most_scored();
        let bucket = files.bucket.to_owned();
        blocking(move || {
            let size = shards.iter().fold(0u64, |size, shard| size.saturating_add(shard.layout.size()));
            let shards = Shards::new(shards.into(), aim.max(size / MOST_GROUPS), schema, None)?;
            let usual = shards.groups.sizes.iter().map(|&size| u64::from(size)).sum::<u64>() / samples;
            Ok(Dataset::of_shards(bucket, fingerprint(&shards.shards), sample_cost(usual), is_scored, shards))
        })
        .await
    }
}

fn sample_cost(usual_size: u64) -> u64 {
    awning_cache::cost((usual_size.min(1 << 40) + OVERHEAD) as usize)
}

fn fingerprint(shards: &[Shard]) -> String {
    let mut fingerprint = Fingerprint::default();
    for Shard { version, layout } in shards {
        let key = version.name.key();
        fingerprint.add(&version.etag);
        match layout {
            Layout::Tar(index) => {
                for sample in 0..index.ranges.len() as u32 {
                    fingerprint.add(format!("{key}#{}", index.name(sample)).as_bytes());
                }
            }
            Layout::Tokens(tokens) => {
                fingerprint.add(
                    format!("{key}#{},{},{}", tokens.dtype.name(), tokens.length, tokens.stride).as_bytes(),
                );
            }
            Layout::Parquet(parquet) => fingerprint.add(&[key.as_bytes(), &parquet.variant()].concat()),
        }
    }
    fingerprint.finish()
}
