//! `/job`. Indexing runs in a task that every rank's request shares, and a job that it would replace
//! stays until it has succeeded.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::{Error, Result, blocking, spawn, to_the_end};
use awning_reader::Reader;
use awning_tiers::Tiers;
use futures::future::join_all;

use crate::api::{Format, JobReply, JobRequest};
use crate::dataset::{Dataset, KeyList};
use crate::index::{Budget, Indexer};
use crate::job::{Definition, Identity, Job, Sampling, names_holder};
use crate::journal::Journal;
use crate::listed::Wanted;
use crate::replica::Replicas;
use crate::room::note_use_elsewhere;
use crate::sampler::Samplers;
use crate::table::{Existing, Pending};
use crate::{Caller, JobTable, Peers};

const MAX_NAME: usize = 200;

pub(crate) struct Definer {
    pub(crate) table: Arc<JobTable>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) samplers: Arc<Samplers>,
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) peers: Option<Arc<dyn Peers>>,
    pub(crate) indexer: Indexer,
}

impl Definer {
    /// `machine` is the node that the client asked, in a cluster.
    pub(crate) async fn define(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: JobRequest,
        machine: Option<&str>,
    ) -> Result<JobReply> {
        validate(caller, &request)?;
        let name = request.job.clone();
        let (wait, return_keys) = (request.wait != Some(false), request.return_keys);
        let (request, identity) = blocking(move || {
            let definition =
                twox_hash::XxHash3_128::oneshot(&serde_json::to_vec(&request).map_err(Error::internal)?);
            let identity = Identity { definition, run: request.run.clone() };
            Ok((request, identity))
        })
        .await?;

        let existing = match self.table.find_defined(caller, &name, &identity, request.replace)? {
            Some(existing) => existing,
            None => self.begin(caller, request, identity).await?,
        };
        let job = match existing {
            Existing::Ready(job) => job,
            Existing::Pending(pending) if !wait && pending.is_running() => {
                return Ok(JobReply::Indexing {
                    job: name,
                    state: "indexing",
                    indexed: pending.progress.samples.load(Relaxed),
                    shards: pending.progress.shards.load(Relaxed),
                    shards_done: pending.progress.shards_done.load(Relaxed),
                });
            }
            Existing::Pending(pending) => self.table.wait_for(&pending).await?,
        };
        job.check_whole()?;
        job.tally.touch(self.table.clock.now());
        let dataset = &job.dataset;
        if return_keys && !dataset.is_scored {
            return Err(Error::too_large(format!(
                "the job has {} samples, too many for return_keys",
                dataset.len()
            )));
        }
        Ok(JobReply::Ready {
            job: name,
            samples: dataset.len(),
            fingerprint: dataset.fingerprint.clone(),
            scored: dataset.is_scored,
            format: dataset.describe(),
            keys: return_keys.then(|| KeyList { dataset: dataset.clone(), ids: None }),
            machine: machine.map(str::to_owned),
        })
    }

    async fn begin(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: JobRequest,
        identity: Identity,
    ) -> Result<Existing> {
        self.journal.check()?;
        let sampling = self.samplers.choose(&request.sampling, &request.params).await?;
        let parent = match &request.samples_of {
            Some(other) => Some(self.replicas.job(caller, other, None).await?),
            None => None,
        };
        let (name, replace, is_confined) = (request.job.clone(), request.replace, caller.buckets.is_some());
        self.table.begin_pending(caller, &name, identity, replace, |pending, indexing| {
            let (this, own) = (self.clone(), pending.clone());
            let work = async move {
                let job = Arc::new(this.make(request, sampling, parent, &own, is_confined).await?);
                this.find_out_which_are_used(&job).await;
                this.journal.store_new(&job, || this.table.admit(&job, &own, &this.tiers)).await.map(|()| job)
            };
            // The inner task turns a panic into an outcome, or the job would be pending for ever.
            spawn(async move {
                pending.finish(to_the_end(work).await);
                drop(indexing);
            });
        })
    }

    /// Before one of them has to give way to the new job.
    async fn find_out_which_are_used(&self, new: &Arc<Job>) {
        let Some(peers) = self.peers.as_deref() else { return };
        if !self.table.has_room_for(new, &self.tiers) {
            let jobs = self.table.all().to_vec();
            join_all(jobs.iter().map(|job| note_use_elsewhere(job, peers, &self.table.clock))).await;
        }
    }

    async fn make(
        &self,
        mut request: JobRequest,
        sampling: Sampling,
        parent: Option<Arc<Job>>,
        pending: &Pending,
        is_confined: bool,
    ) -> Result<Job> {
        let budget = Budget {
            limits: self.table.limits,
            facts_per_sample: sampling.memory_per_sample(),
            is_confined,
            progress: pending.progress.clone(),
        };
        let dataset = match (parent, request.subset.take()) {
            (Some(parent), None) => self.replicas.read_whole(parent).await?.dataset.clone(),
            (Some(parent), Some(subset)) => {
                let (parent, most_scored) = (self.replicas.read_whole(parent).await?, budget.most_scored());
                Arc::new(blocking(move || parent.dataset.subset(&subset, most_scored)).await?)
            }
            (None, _) => self.index(&mut request, budget).await?,
        };
        let JobRequest { job: name, epochs, seed, params, .. } = request;
        if !dataset.is_scored {
            tracing::info!(
                job = name,
                samples = dataset.len(),
                "the job is too large to score each sample, so its losses are ignored"
            );
        }
        let (owner, identity) = (pending.owner.clone(), pending.identity.clone());
        let origin = self.reader.origin().identity(&dataset.bucket);
        let definition = Definition { name, owner, origin, identity, epochs, seed, sampling };
        let now = self.table.clock.now();
        blocking(move || Ok(Job::new(definition, dataset, params, now))).await
    }

    /// Only a holder takes an earlier listing. Any other job gets the samples that the origin has now.
    async fn index(&self, request: &mut JobRequest, budget: Budget) -> Result<Arc<Dataset>> {
        if !names_holder(&request.job) || request.keys.is_some() {
            return self.indexer.index(request, budget).await.map(Arc::new);
        }
        let JobRequest {
            bucket,
            prefix,
            manifest,
            suffixes,
            format,
            columns,
            length,
            dtype,
            stride,
            index,
            rules,
            ..
        } = &*request;
        let fields =
            (bucket, prefix, manifest, suffixes, format, columns, length, dtype, stride, index, rules);
        let fields = serde_json::to_vec(&(fields, budget.is_confined)).map_err(Error::internal)?;
        let wanted = Wanted {
            hash: twox_hash::XxHash3_128::oneshot(&fields),
            bucket: bucket.clone().unwrap_or_default(),
            prefix: prefix.clone().unwrap_or_default(),
        };
        let freshness = self.reader.freshness();
        let times = (freshness.since(&wanted.bucket), freshness.now());
        self.reader.declare(&wanted.bucket, &wanted.prefix).await;
        self.table.listed.get_or_index(wanted, times, self.indexer.index(request, budget)).await
    }
}

fn check_format(request: &JobRequest) -> Result<()> {
    let JobRequest { format, columns, length, dtype, stride, index, subset, samples_of, rules, .. } = request;
    let mut seen = HashSet::new();
    if let Some(column) = columns.iter().flatten().find(|&column| !seen.insert(column)) {
        return Err(Error::invalid(format!("columns names {column:?} twice")));
    }
    let is_own = |of: Format| *format == of && samples_of.is_none();
    let problem = if columns.is_some() && !is_own(Format::Parquet) {
        "columns needs the format \"parquet\""
    } else if (length.is_some() || dtype.is_some() || stride.is_some()) && !is_own(Format::Tokens) {
        "length, dtype and stride need the format \"tokens\""
    } else if index.is_some() && !is_own(Format::Tar) {
        "index needs the format \"tar\""
    } else if subset.is_some() && samples_of.is_none() {
        "subset needs samples_of"
    } else if is_own(Format::Tokens) && (length.unwrap_or(0) == 0 || *stride == Some(0)) {
        "the format \"tokens\" needs a length, and length and stride must be at least 1"
    } else if columns.as_ref().is_some_and(Vec::is_empty) {
        "columns must name at least one column"
    } else if rules.is_some_and(|rules| rules != 1) {
        "rules can only be 1"
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

fn validate(caller: &Caller<'_>, request: &JobRequest) -> Result<()> {
    let JobRequest { job, bucket, prefix, keys, manifest, samples_of, .. } = request;
    if job.is_empty() || job.len() > MAX_NAME || job.contains(char::is_control) {
        return Err(Error::invalid(format!("job must be 1 to {MAX_NAME} bytes, without control characters")));
    }
    if request.epochs == Some(0) {
        return Err(Error::invalid("epochs must be at least 1"));
    }
    let has_prefix = prefix.as_ref().is_some_and(|prefix| !prefix.is_empty());
    if [has_prefix, keys.is_some(), manifest.is_some(), samples_of.is_some()]
        .iter()
        .filter(|&&given| given)
        .count()
        > 1
    {
        return Err(Error::invalid("give only one of prefix, keys, manifest and samples_of"));
    }
    check_format(request)?;
    if let Some(manifest) = manifest.as_ref().filter(|_| caller.buckets.is_some()) {
        awning_core::check_confined(manifest)?;
    }
    if let Some((bucket, prefix)) = request.index_place()? {
        caller.check_bucket(bucket)?;
        if caller.buckets.is_some() {
            awning_core::check_confined(prefix)?;
        }
    }
    match (bucket, samples_of) {
        (_, Some(_)) if !request.suffixes.is_empty() => {
            Err(Error::invalid("suffixes cannot narrow samples_of"))
        }
        (Some(bucket), _) => caller.check_bucket(bucket),
        (None, Some(_)) => Ok(()),
        (None, None) => Err(Error::invalid("missing field `bucket`")),
    }
}
