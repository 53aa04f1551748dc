//! The samples that a request to `/batch` or `/locate` names.

use std::sync::Arc;

use awning_core::policy::SampleId;
use awning_core::{Error, MAX_KEY, Result};

use super::job::Job;
use super::{BatchRequest, Caller, Scope};
use crate::Engine;

pub(super) enum Items {
    /// The samples, and whether they were given by key.
    Job(Arc<Job>, Vec<SampleId>, bool),
    Keys(String, Vec<String>),
}

impl Items {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Job(_, ids, _) => ids.len(),
            Self::Keys(_, keys) => keys.len(),
        }
    }
}

impl Engine {
    pub(super) async fn items(self: &Arc<Self>, caller: &Caller<'_>, request: BatchRequest) -> Result<Items> {
        let BatchRequest { job, bucket, fingerprint, ids, keys } = request;
        let count = ids.as_ref().map(Vec::len).or(keys.as_ref().map(Vec::len)).unwrap_or(0);
        let most = self.jobs.limits.batch;
        if count > most {
            return Err(Error::too_large(format!(
                "a request may name at most {most} items; see --max-batch"
            )));
        }
        let items = match (self.scope(caller, job, bucket, fingerprint).await?, ids, keys) {
            (Scope::Job(job), Some(ids), None) => {
                job.dataset.check_ids(&ids).map(|()| Items::Job(job, ids, false))?
            }
            (Scope::Job(job), None, Some(keys)) => {
                job.dataset.ids_of(&keys).map(|ids| Items::Job(job, ids, true))?
            }
            (Scope::Bucket(_), None, Some(keys))
                if keys.iter().any(|key| key.is_empty() || key.len() > MAX_KEY) =>
            {
                return Err(Error::invalid(format!("each key must be 1 to {MAX_KEY} bytes long")));
            }
            (Scope::Bucket(bucket), None, Some(keys)) => {
                keys.iter()
                    .filter(|_| caller.buckets.is_some())
                    .try_for_each(|key| awning_core::check_confined(key))?;
                Items::Keys(bucket, keys)
            }
            _ => return Err(Error::invalid("give either ids with a job, or keys")),
        };
        Ok(items)
    }
}
