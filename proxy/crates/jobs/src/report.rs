//! `/importance`. The whole request is checked before any of it is applied.

use std::sync::Arc;

use awning_core::policy::{Given, Report, SampleId};
use awning_core::{Error, ObjectName, Result, blocking};
use awning_tiers::Tiers;

use crate::api::{Minibatch, ReportReply, ReportRequest};
use crate::follow::Follower;
use crate::implicit::Implicit;
use crate::items::{Scope, scope};
use crate::job::{Job, Sampling};
use crate::replica::Replicas;
use crate::sampler::Samplers;
use crate::{Caller, JobTable, Peers};

const MAX_MINIBATCH: usize = 1 << 20;

pub(crate) fn count_losses(accepted: usize, ignored: usize) -> ReportReply {
    metrics::counter!("awning_importance_samples_total", "outcome" => "accepted").increment(accepted as u64);
    metrics::counter!("awning_importance_samples_total", "outcome" => "ignored").increment(ignored as u64);
    ReportReply { accepted, ignored }
}

/// Appends a minibatch's finite losses.
fn append(report: &mut Report, ids: impl Iterator<Item = SampleId>, losses: &[Option<f32>]) {
    let before = report.ids.len();
    for (id, loss) in ids.zip(losses) {
        if let Some(loss) = loss.filter(|loss| loss.is_finite()) {
            report.ids.push(id);
            report.losses.push(loss);
        }
    }
    if report.ids.len() > before {
        report.lengths.push((report.ids.len() - before) as u32);
    }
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

pub(crate) struct Reporter {
    pub(crate) table: Arc<JobTable>,
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) samplers: Arc<Samplers>,
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) follower: Arc<Follower>,
    pub(crate) peers: Option<Arc<dyn Peers>>,
    /// Whether jobs have logs, which must then hear of each reported sample.
    pub(crate) is_stored: bool,
}

impl Reporter {
    pub(crate) async fn report(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        mut request: ReportRequest,
    ) -> Result<ReportReply> {
        let batches = minibatches(&mut request)?;
        let given: usize = batches.iter().map(|batch| batch.losses.len()).sum();
        let this = self.clone();
        let accepted =
            match scope(&self.replicas, caller, request.job, request.bucket, request.fingerprint).await? {
                Scope::Job(job) => blocking(move || this.report_to_job(&job, batches)).await?,
                Scope::Bucket(bucket) => {
                    let job = self.implicit(&bucket);
                    let scores = blocking(move || Ok(this.report_without_job(&job, &batches))).await?;
                    if let Some(peers) = &self.peers {
                        peers.send_scores(&bucket, &scores).await;
                    }
                    scores.len()
                }
            };
        Ok(count_losses(accepted, given - accepted))
    }

    /// Counts the losses that it accepted.
    fn report_to_job(&self, job: &Job, batches: Vec<Minibatch>) -> Result<usize> {
        job.check_whole()?;
        let dataset = &job.dataset;
        let mut report = Report::default();
        for Minibatch { ids, keys, losses } in batches {
            let ids = ids.map_or_else(|| dataset.ids_of(&keys.unwrap_or_default()), Ok)?;
            dataset.check_ids(&ids)?;
            append(&mut report, ids.into_iter(), &losses);
        }
        if !dataset.is_scored {
            return Ok(0);
        }
        if !job.tally.is_closed() {
            self.table.wake(job, &self.tiers);
        }
        if job.facts.report(&report, &self.samplers.of_job(job)) {
            self.follower.note_scores(job, &report.ids);
        }
        if self.is_stored {
            job.saved.lock().touch(&report.ids, dataset.len());
        }
        Ok(report.ids.len())
    }

    /// Gives each accepted sample's hash and score.
    fn report_without_job(&self, job: &Implicit, batches: &[Minibatch]) -> Vec<(u64, f32)> {
        let _turn = job.reporting.lock();
        let mut report = Report::default();
        let mut changed = Vec::new();
        for Minibatch { keys, losses, .. } in batches {
            let id = |key: &String| job.id_of(ObjectName::new(&job.bucket, key).hash(), &mut changed);
            append(&mut report, keys.iter().flatten().map(id), losses);
        }
        job.facts.report(&report, &self.samplers.choice(&Sampling::Follow, &Given::new(), job.facts.shape));
        changed.into_iter().for_each(|sample| self.tiers.record_hint(sample));
        let index = job.index.read();
        report.ids.iter().map(|&id| (index.hash(id), job.facts.scores.get(id))).collect()
    }

    /// Scores that another node's sampler gave.
    pub(crate) async fn take_scores(&self, bucket: &str, scores: Vec<(u64, f32)>) -> Result<()> {
        let (job, tiers) = (self.implicit(bucket), self.tiers.clone());
        blocking(move || {
            let _turn = job.reporting.lock();
            let mut changed = Vec::new();
            for (hash, score) in scores {
                job.facts.scores.set(job.id_of(hash, &mut changed), score);
            }
            changed.into_iter().for_each(|sample| tiers.record_hint(sample));
            Ok(())
        })
        .await
    }

    fn implicit(&self, bucket: &str) -> Arc<Implicit> {
        self.table.implicit_job(bucket, || self.tiers.record_all_hints())
    }
}
