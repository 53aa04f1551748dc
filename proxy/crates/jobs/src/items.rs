//! The samples that a request names.

use std::sync::Arc;

use awning_core::policy::SampleId;
use awning_core::{Error, MAX_KEY, Result};

use crate::dataset::Dataset;
use crate::job::Job;
use crate::portion::Holders;
use crate::replica::Replicas;
use crate::{BatchRequest, Caller};

/// What a request's ids or keys belong to.
pub(crate) enum Scope {
    Job(Arc<Job>),
    Bucket(String),
}

pub(crate) async fn scope(
    replicas: &Arc<Replicas>,
    caller: &Caller<'_>,
    job: Option<String>,
    bucket: Option<String>,
    fingerprint: Option<String>,
) -> Result<Scope> {
    match (job, bucket) {
        (Some(name), bucket) => {
            let job = replicas.job(caller, &name, fingerprint.as_deref()).await?;
            match bucket.filter(|bucket| *bucket != job.dataset.bucket) {
                Some(bucket) => {
                    Err(Error::invalid(format!("the job {name:?} is not in the bucket {bucket:?}")))
                }
                None => Ok(Scope::Job(job)),
            }
        }
        (None, Some(_)) if fingerprint.is_some() => Err(Error::invalid("a fingerprint needs a job")),
        (None, Some(bucket)) => caller.check_bucket(&bucket).map(|()| Scope::Bucket(bucket)),
        (None, None) => Err(Error::invalid("give a job or a bucket")),
    }
}

pub(crate) enum Items {
    Samples {
        job: Arc<Job>,
        ids: Vec<SampleId>,
        by_key: bool,
        /// Locates those that are not in this node's portion.
        others: Option<Arc<Dataset>>,
    },
    Keys {
        bucket: String,
        keys: Vec<String>,
    },
}

impl Items {
    pub(crate) async fn of(
        replicas: &Arc<Replicas>,
        caller: &Caller<'_>,
        request: BatchRequest,
    ) -> Result<Self> {
        let BatchRequest { job, bucket, fingerprint, ids, keys } = request;
        let count = ids.as_ref().map(Vec::len).or(keys.as_ref().map(Vec::len)).unwrap_or(0);
        let most = replicas.table.limits.batch;
        if count > most {
            return Err(Error::too_large(format!(
                "a request may name at most {most} items; see --max-batch"
            )));
        }
        match (scope(replicas, caller, job, bucket, fingerprint).await?, ids, keys) {
            (Scope::Job(job), Some(ids), None) => {
                job.dataset.check_ids(&ids)?;
                if job.portion.is_none() {
                    return Ok(Self::Samples { job, ids, by_key: false, others: None });
                }
                Box::pin(Self::of_job(replicas, job, &ids, None)).await
            }
            (Scope::Job(job), None, Some(keys)) => {
                Box::pin(Self::of_job(replicas, job, &[], Some(&keys))).await
            }
            (Scope::Bucket(bucket), None, Some(keys)) => {
                if keys.iter().any(|key| key.is_empty() || key.len() > MAX_KEY) {
                    return Err(Error::invalid(format!("each key must be 1 to {MAX_KEY} bytes long")));
                }
                if caller.buckets.is_some() {
                    keys.iter().try_for_each(|key| awning_core::check_confined(key))?;
                }
                Ok(Self::Keys { bucket, keys })
            }
            _ => Err(Error::invalid("give either ids with a job, or keys")),
        }
    }

    /// The samples that have these keys if any are given, and otherwise these ids.
    async fn of_job(
        replicas: &Arc<Replicas>,
        job: Arc<Job>,
        ids: &[SampleId],
        keys: Option<&[String]>,
    ) -> Result<Self> {
        match Self::locate(&replicas.holders, job.clone(), ids, keys).await {
            Err(error) if error.code() == "ClusterUnavailable" => {
                Self::locate(&replicas.holders, replicas.hold_whole(&job).await.ok_or(error)?, ids, keys)
                    .await
            }
            located => located,
        }
    }

    async fn locate(
        holders: &Holders,
        job: Arc<Job>,
        ids: &[SampleId],
        keys: Option<&[String]>,
    ) -> Result<Self> {
        let ids = match keys {
            Some(keys) => holders.ids_of(&job, keys).await?,
            None => ids.to_vec(),
        };
        Ok(Self::Samples { others: holders.locate(&job, &ids).await?, job, ids, by_key: keys.is_some() })
    }

    /// For an item of a job: its id, and a dataset that locates it.
    #[inline]
    pub(crate) fn sample(&self, at: usize) -> Option<(SampleId, &Arc<Dataset>)> {
        let Self::Samples { job, ids, others, .. } = self else { return None };
        Some((ids[at], others.as_ref().filter(|others| others.locates(ids[at])).unwrap_or(&job.dataset)))
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Samples { ids, .. } => ids.len(),
            Self::Keys { keys, .. } => keys.len(),
        }
    }

    pub(crate) fn job(&self) -> Option<&Arc<Job>> {
        if let Self::Samples { job, .. } = self { Some(job) } else { None }
    }

    pub(crate) fn bucket(&self) -> &str {
        match self {
            Self::Samples { job, .. } => &job.dataset.bucket,
            Self::Keys { bucket, .. } => bucket,
        }
    }

    pub(crate) fn key(&self, at: usize) -> String {
        match self {
            Self::Samples { .. } => self.sample(at).map(|(id, dataset)| dataset.key(id)).unwrap_or_default(),
            Self::Keys { keys, .. } => keys[at].clone(),
        }
    }
}
