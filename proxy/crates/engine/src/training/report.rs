//! `/importance`. The whole request is checked before any of it is applied.

use std::collections::BTreeMap;
use std::sync::Arc;

use awning_cluster::Lane;
use awning_core::policy::{Hint, Report, SampleId};
use awning_core::{Error, ObjectName, Result};
use awning_sampling::SampleIndex;
use awning_wasm::{Given, JobShape};
use parking_lot::{Mutex, RwLock};

use super::api::Minibatch;
use super::job::Sampling;
use super::{Caller, ReportReply, ReportRequest, Scope};
use crate::peers::Call;
use crate::store::encode;
use crate::{Engine, blocking};

const MAX_IMPLICIT_JOBS: usize = 8;
const MAX_IMPLICIT_SAMPLES: u64 = 2_000_000;
const IMPLICIT_SAMPLE_COST: u64 = 40;
const MAX_MINIBATCH: usize = 1 << 20;

/// The scores of a bucket's readers that have no job. Past its size, the oldest samples are forgotten.
pub(super) struct Implicit {
    bucket: String,
    size: usize,
    index: RwLock<SampleIndex>,
    facts: awning_sampling::Job,
    /// Held through a report, so that no id passes to another sample meanwhile.
    reporting: Mutex<()>,
}

impl Implicit {
    pub(super) fn hint(&self, sample: u64) -> Hint {
        let id = self.index.read().find(sample);
        id.map_or(Hint::NONE, |id| Hint { score: self.facts.score(id), ..Hint::NONE })
    }

    /// Adds the sample to `changed`, and any other whose id it takes.
    fn id_of(&self, hash: u64, changed: &mut Vec<u64>) -> SampleId {
        let (id, replaced) = self.index.write().find_or_add(hash, self.size);
        replaced.inspect(|_| self.facts.set_score(id, f32::NAN));
        changed.extend(replaced.into_iter().chain([hash]));
        id
    }

    pub(super) fn memory(&self) -> u64 {
        self.size as u64 * IMPLICIT_SAMPLE_COST
    }
}

pub(super) fn count_losses(accepted: usize, ignored: usize) -> ReportReply {
    metrics::counter!("awning_importance_samples_total", "outcome" => "accepted").increment(accepted as u64);
    metrics::counter!("awning_importance_samples_total", "outcome" => "ignored").increment(ignored as u64);
    ReportReply { accepted, ignored }
}

/// Appends a minibatch's finite losses.
fn append(report: &mut Report, ids: impl Iterator<Item = SampleId>, losses: &[Option<f32>]) {
    let before = report.ids.len();
    for (id, loss) in
        ids.zip(losses).filter_map(|(id, loss)| Some((id, loss.filter(|loss| loss.is_finite())?)))
    {
        report.ids.push(id);
        report.losses.push(loss);
    }
    report.lengths.extend(Some((report.ids.len() - before) as u32).filter(|&length| length > 0));
}

fn minibatches(request: &mut ReportRequest) -> Result<Vec<Minibatch>> {
    let (ids, keys) = (request.ids.take(), request.keys.take());
    let batches = match (request.losses.take(), request.batches.take()) {
        (Some(losses), None) => vec![Minibatch { ids, keys, losses }],
        (None, Some(batches)) if ids.is_none() && keys.is_none() => batches,
        _ => return Err(Error::invalid("give either losses with their ids or keys, or batches")),
    };
    for Minibatch { ids, keys, losses } in &batches {
        let (field, count) = match (ids, keys) {
            (Some(_), None) if request.job.is_none() => {
                return Err(Error::invalid("ids need a job; without one, give keys"));
            }
            (Some(ids), None) => ("ids", ids.len()),
            (None, Some(keys)) => ("keys", keys.len()),
            _ => return Err(Error::invalid("give either ids or keys with the losses")),
        };
        if count != losses.len() {
            return Err(Error::invalid(format!("there are {count} {field} but {} losses", losses.len())));
        }
        if count > MAX_MINIBATCH {
            return Err(Error::too_large(format!("a minibatch holds at most {MAX_MINIBATCH} losses")));
        }
    }
    Ok(batches)
}

impl Engine {
    pub(super) async fn report(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        mut request: ReportRequest,
    ) -> Result<ReportReply> {
        let (this, batches) = (self.clone(), minibatches(&mut request)?);
        let given: usize = batches.iter().map(|batch| batch.losses.len()).sum();
        let accepted = match self.scope(caller, request.job, request.bucket, request.fingerprint).await? {
            Scope::Bucket(bucket) => {
                let own = bucket.clone();
                let scores = blocking(move || Ok(this.report_implicit(&own, &batches))).await?;
                self.send_scores(&bucket, &scores).await;
                scores.len()
            }
            Scope::Job(job) => {
                let apply = move || {
                    let mut report = Report::default();
                    for Minibatch { ids, keys, losses } in batches {
                        let ids = ids.map_or_else(|| job.dataset.ids_of(&keys.unwrap_or_default()), Ok)?;
                        job.dataset.check_ids(&ids)?;
                        append(&mut report, ids.into_iter(), &losses);
                    }
                    if job.facts.report(&report, &this.source_of(&job)) {
                        report.ids.iter().for_each(|&id| this.record_hint(job.dataset.index.hash(id)));
                    }
                    this.note_reports(&job, &report.ids);
                    Ok(report.ids.len())
                };
                blocking(apply).await?
            }
        };
        Ok(count_losses(accepted, given - accepted))
    }

    /// Gives each accepted sample's hash and score.
    fn report_implicit(&self, bucket: &str, batches: &[Minibatch]) -> Vec<(u64, f32)> {
        let (job, mut report) = (self.implicit_job(bucket), Report::default());
        let _turn = job.reporting.lock();
        let mut changed = Vec::new();
        for Minibatch { keys, losses, .. } in batches {
            let id = |key: &String| job.id_of(ObjectName::new(bucket, key).hash(), &mut changed);
            append(&mut report, keys.iter().flatten().map(id), losses);
        }
        let shape = JobShape { samples: job.size as u32, epochs: None, seed: 0 };
        job.facts.report(&report, &self.source(&Sampling::Follow, &Given::new(), shape));
        changed.into_iter().for_each(|sample| self.record_hint(sample));
        let index = job.index.read();
        report.ids.iter().map(|&id| (index.hash(id), job.facts.score(id))).collect()
    }

    async fn send_scores(&self, bucket: &str, scores: &[(u64, f32)]) {
        let mut by_owner = BTreeMap::new();
        for &(hash, score) in scores {
            if let Some(owner) = self.owner(hash) {
                by_owner.entry(owner.member.id.clone()).or_insert((owner, Vec::new())).1.push((hash, score));
            }
        }
        let calls = by_owner
            .into_values()
            .map(|(owner, scores)| owner.call(Lane::Bulk, encode(&Call::Scores { bucket, scores })));
        futures::future::join_all(calls).await;
    }

    pub(crate) async fn take_scores(self: &Arc<Self>, bucket: String, scores: Vec<(u64, f32)>) -> Result<()> {
        let this = self.clone();
        blocking(move || {
            let (job, mut changed) = (this.implicit_job(&bucket), Vec::new());
            let _turn = job.reporting.lock();
            scores
                .into_iter()
                .for_each(|(hash, score)| job.facts.set_score(job.id_of(hash, &mut changed), score));
            changed.into_iter().for_each(|sample| this.record_hint(sample));
            Ok(())
        })
        .await
    }

    /// Together they take at most a quarter of `--job-memory`. A new bucket pushes the oldest out.
    fn implicit_job(&self, bucket: &str) -> Arc<Implicit> {
        let _turn = self.jobs.pending.lock();
        let mut jobs = self.jobs.implicit.load().to_vec();
        if let Some(job) = jobs.iter().find(|job| job.bucket == bucket) {
            return job.clone();
        }
        let size = (self.jobs.limits.memory / 4 / MAX_IMPLICIT_JOBS as u64 / IMPLICIT_SAMPLE_COST)
            .clamp(1, MAX_IMPLICIT_SAMPLES) as usize;
        let (index, reporting) = Default::default();
        let job = Arc::new(Implicit {
            bucket: bucket.to_owned(),
            size,
            index,
            facts: awning_sampling::Job::new(size, 0),
            reporting,
        });
        jobs.insert(0, job.clone());
        let pushed_out = jobs.split_off(jobs.len().min(MAX_IMPLICIT_JOBS));
        self.jobs.implicit.store(Arc::new(jobs));
        if !pushed_out.is_empty() {
            self.record_all_hints();
        }
        job
    }
}
