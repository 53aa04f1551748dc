//! Gathers a job's samples from a listing, a manifest or a list.

use std::io::{BufRead, BufReader, Read};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use awning_core::policy::SampleId;
use awning_core::{Error, MAX_KEY, ObjectName, Op, Result};
use awning_origin::Request;
use awning_sampling::{Keys, SampleIndex};
use futures::{StreamExt, stream};
use twox_hash::XxHash3_128;

use super::JobRequest;
use super::api::Format;
use super::dataset::{Dataset, Span, memory};
use super::define::Pending;
use super::job::{Job, Sampling};
use super::shards::{Shard, read_blocking};
use crate::read::Need;
use crate::{Engine, blocking};

/// A usual object's key and headers.
const OVERHEAD: u64 = 128;
/// How many objects are asked for their size when no listing gave it.
const SIZE_PROBES: usize = 4;

/// Gathers samples, and stops as soon as they outgrow the budget.
pub(super) struct Builder {
    jobs: Arc<super::Jobs>,
    sampling: Sampling,
    pending: Arc<Pending>,
    bucket: String,
    suffixes: Vec<String>,
    keys: Keys,
    hashes: Vec<u64>,
    /// The sum and the number of the sizes that are known.
    sizes: (u64, u64),
    fingerprint: XxHash3_128,
    pub(super) shards: Vec<Shard>,
    pub(super) spans: Vec<Span>,
}

impl Builder {
    fn add_object(&mut self, key: &str, size: Option<u64>) -> Result<()> {
        if key.is_empty() || key.len() > MAX_KEY {
            return Err(Error::invalid(format!(
                "key {} is not 1 to {MAX_KEY} bytes long",
                self.keys.len() + 1
            )));
        }
        if self.pending.is_confined {
            awning_core::check_confined(key)?;
        }
        if !self.suffixes.is_empty() {
            let lower = key.to_lowercase();
            if !self.suffixes.iter().any(|suffix| lower.ends_with(suffix)) {
                return Ok(());
            }
        }
        self.add(key, ObjectName::new(&self.bucket, key).hash(), size)
    }

    pub(super) fn add(&mut self, key: &str, hash: u64, size: Option<u64>) -> Result<()> {
        let needed = memory(&self.keys, &self.spans) + Job::memory(self.keys.len(), &self.sampling);
        if needed > self.jobs.limits.memory {
            return Err(self.jobs.over_budget(needed));
        }
        if self.keys.len() == self.jobs.limits.samples {
            return Err(Error::too_large(format!(
                "the job has more than {} samples; raise --max-samples",
                self.keys.len()
            )));
        }
        self.keys.push(key).ok_or_else(|| Error::too_large("a job's keys may take at most 4 GiB"))?;
        self.hashes.push(hash);
        self.sizes = size.map_or(self.sizes, |size| (self.sizes.0.saturating_add(size), self.sizes.1 + 1));
        self.fingerprint(key.as_bytes());
        self.pending.indexed.store(self.keys.len() as u64, Relaxed);
        Ok(())
    }

    pub(super) fn fingerprint(&mut self, text: &[u8]) {
        self.fingerprint.write(&(text.len() as u32).to_le_bytes());
        self.fingerprint.write(text);
    }

    /// A key on each line, or a JSON array of them.
    fn add_manifest(&mut self, manifest: impl Read) -> Result<()> {
        let bad = |why: &dyn std::fmt::Display| Error::invalid(format!("cannot read the manifest: {why}"));
        let mut manifest = BufReader::with_capacity(1 << 16, manifest);
        if manifest.fill_buf().map_err(|error| bad(&error))?.starts_with("\u{feff}".as_bytes()) {
            manifest.consume(3);
        }
        let start = manifest.fill_buf().map_err(|error| bad(&error))?.trim_ascii_start();
        if start
            .strip_prefix(b"[")
            .is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'"' | b']')))
        {
            let keys: Vec<String> = serde_json::from_reader(manifest.take(self.jobs.limits.memory / 2))
                .map_err(|error| bad(&error))?;
            return keys.iter().try_for_each(|key| self.add_object(key, None));
        }
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            if manifest
                .by_ref()
                .take(MAX_KEY as u64 + 3)
                .read_until(b'\n', &mut line)
                .map_err(|error| bad(&error))?
                == 0
            {
                break;
            }
            let text = std::str::from_utf8(&line).ok().filter(|text| !text.contains('\0'));
            let key = text
                .ok_or_else(|| bad(&format_args!("line {number} is not UTF-8 text")))?
                .trim_end_matches(['\r', '\n']);
            if key.contains('\r') || key.len() > MAX_KEY {
                return Err(bad(&format_args!(
                    "line {number} is not one key; end each line with LF or CRLF"
                )));
            }
            if !key.trim().is_empty() {
                self.add_object(key, None)?;
            }
        }
        Ok(())
    }

    /// Takes out the keys gathered so far, which name shards, and starts again for their samples.
    pub(super) fn take_shard_names(&mut self) -> Vec<ObjectName> {
        let keys = std::mem::take(&mut self.keys);
        (self.hashes, self.sizes, self.fingerprint) = Default::default();
        self.pending.indexed.store(0, Relaxed);
        (0..keys.len() as SampleId).map(|id| ObjectName::new(&self.bucket, &keys.get(id))).collect()
    }

    fn finish(self) -> Result<Dataset> {
        let Self { bucket, mut keys, hashes, sizes, fingerprint, shards, spans, .. } = self;
        let index = SampleIndex::new(hashes)
            .map_err(|id| Error::invalid(format!("the key {:?} is listed twice", keys.get(id))))?;
        keys.shrink();
        let sample_cost = awning_cache::cost(((sizes.0 / sizes.1.max(1)).min(1 << 40) + OVERHEAD) as usize);
        let fingerprint = format!("{:032x}", fingerprint.finish_128());
        Ok(Dataset { bucket, fingerprint, index, sample_cost, shards, spans, keys, by_key: OnceLock::new() })
    }
}

impl Engine {
    pub(super) async fn index(
        self: &Arc<Self>,
        request: &mut JobRequest,
        sampling: &Sampling,
        pending: Arc<Pending>,
    ) -> Result<Dataset> {
        let bucket = request.bucket.clone().unwrap_or_default();
        let (keys, hashes, sizes, fingerprint, shards, spans) = Default::default();
        let mut builder = Builder {
            jobs: self.jobs.clone(),
            sampling: sampling.clone(),
            pending,
            bucket: bucket.clone(),
            suffixes: request.suffixes.iter().map(|suffix| suffix.to_lowercase()).collect(),
            keys,
            hashes,
            sizes,
            fingerprint,
            shards,
            spans,
        };
        let is_listing = request.keys.is_none() && request.manifest.is_none();
        if let Some(keys) = request.keys.take() {
            builder = blocking(move || {
                keys.iter().try_for_each(|key| builder.add_object(key, None)).map(|()| builder)
            })
            .await?;
        } else if let Some(manifest) = &request.manifest {
            let missing = |error: Error| error.about(format_args!("the manifest {manifest:?}"));
            if manifest.is_empty() {
                return Err(Error::invalid("manifest must be the key of an object"));
            }
            let body =
                self.origin.send(Request::new(Op::GetObject, &bucket, manifest)).await.map_err(missing)?.body;
            builder =
                read_blocking(body, move |manifest| builder.add_manifest(manifest).map(|()| builder)).await?;
        } else {
            self.add_listing(&mut builder, request.prefix.as_deref().unwrap_or_default()).await?;
        }
        if request.format == Format::Tar {
            self.index_shards(&mut builder, is_listing).await?;
        }
        if builder.keys.is_empty() {
            return Err(Error::invalid("the job has no samples; check its bucket, prefix and suffixes"));
        }
        if builder.sizes.1 == 0 {
            builder.sizes = self.probe_sizes(&bucket, &builder.keys).await;
        }
        blocking(move || builder.finish()).await
    }

    async fn add_listing(&self, builder: &mut Builder, prefix: &str) -> Result<()> {
        let (mut token, mut last) = (None, String::new());
        loop {
            let page = self.origin.list(&builder.bucket, prefix, "", token.as_deref()).await;
            let page = page.map_err(|error| error.about(format_args!("the bucket {:?}", builder.bucket)))?;
            for listed in page.objects.into_iter().filter(|listed| !listed.key.ends_with('/')) {
                // Ids are positions in byte order, which some origins don't list in.
                if listed.key <= last {
                    return Err(Error::invalid(
                        "the origin does not list keys in byte order; give keys or a manifest",
                    ));
                }
                builder.add_object(&listed.key, Some(listed.size))?;
                last = listed.key;
            }
            token = page.next_token;
            if token.is_none() {
                return Ok(());
            }
        }
    }

    async fn probe_sizes(self: &Arc<Self>, bucket: &str, keys: &Keys) -> (u64, u64) {
        let probe = |id: usize| async move {
            let (name, want) = (ObjectName::new(bucket, &keys.get(id as SampleId)), self.want(Need::Headers));
            Some(
                self.finish_object(&name, want, self.begin_object(&name, want)).await.ok()??.data.meta().size,
            )
        };
        let sizes = stream::iter((0..keys.len()).step_by(keys.len().div_ceil(SIZE_PROBES)))
            .map(probe)
            .buffered(SIZE_PROBES);
        sizes
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .flatten()
            .fold((0, 0), |(sum, count), size| (sum + size, count + 1))
    }
}
