//! Keeps this node's replica of each job in step with the job's log in the cluster.
//!
//! A node catches up with the log before it acts as leader. Where the two have parted, the log wins,
//! unless Valkey has lost it meanwhile: then the replica that has come furthest does.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_cluster::{Cluster, Commit, Log, Stamp};
use awning_core::Result;
use bytes::Bytes;

use super::Caller;
use super::job::Job;
use super::stored::{is_log_name, log_name};
use crate::{Engine, blocking, to_the_end};

impl Job {
    fn outlived(&self, stored: &Self) -> bool {
        self.saved.lock().stamp.is_from_before(&stored.saved.lock().stamp)
            && self.identity == stored.identity
            && self.facts.epochs() > stored.facts.epochs()
    }
}

impl Engine {
    /// Whether this node may write the job's log.
    pub(super) fn has_lead(&self, job: &Job) -> bool {
        self.cluster().is_none_or(|cluster| job.saved.lock().led_in.as_ref() == Some(&cluster.view().token))
    }

    /// The job, even if this node has not heard of it yet, or of its new samples.
    pub(super) async fn job_or_replica(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        name: &str,
        fingerprint: Option<&str>,
    ) -> Result<Arc<Job>> {
        match self.job(caller, name, fingerprint) {
            Err(error) if self.cluster().is_some() && matches!(error.status().as_u16(), 404 | 409) => {
                Box::pin(self.sync_job(&log_name(name))).await?;
                self.job(caller, name, fingerprint)
            }
            found => found,
        }
    }

    pub(crate) async fn keep_jobs_in_step(self: &Arc<Self>, cluster: &Cluster) {
        let mut logs: BTreeSet<_> = cluster.log_names().into_iter().filter(|log| is_log_name(log)).collect();
        logs.extend(self.jobs.named.load().iter().map(|job| job.log.clone()));
        logs.retain(|log| !self.jobs.orphans.lock().contains(log));
        for log in logs {
            // Asked at every change, so that a takeover is prompt and a leader is known if Valkey goes.
            let Ok(leader) = cluster.leader(&log).await else { return };
            let is_in_step = self.jobs.with_log(&log).is_some_and(|job| {
                let is_current = cluster.is_current(&log, &job.saved.lock().stamp);
                is_current && if leader.is_me { self.has_lead(&job) } else { !job.has_unsaved() }
            });
            if !is_in_step && let Err(error) = self.sync_job(&log).await {
                tracing::warn!(log, error = error.message(), "cannot bring a job up to date");
            }
        }
    }

    pub(crate) async fn sync_job(self: &Arc<Self>, log: &str) -> Result<()> {
        let Some(cluster) = self.cluster().cloned() else { return Ok(()) };
        let (this, log) = (self.clone(), log.to_owned());
        to_the_end(async move {
            let _turn = this.jobs.turn(&log).await;
            let view = cluster.view().token.clone();
            let is_known = this.jobs.with_log(&log).is_some();
            let leads = match cluster.known_leader(&log) {
                None if is_known => Some(cluster.leader(&log).await?),
                known => known,
            }
            .is_some_and(|leader| leader.is_me);
            this.catch_up(&cluster, &log, leads).await?;
            this.jobs.with_log(&log).inspect(|job| job.saved.lock().led_in = leads.then_some(view));
            if !is_known && this.jobs.with_log(&log).is_some() {
                cluster.leader(&log).await?;
            }
            Ok(())
        })
        .await
    }

    async fn catch_up(self: &Arc<Self>, cluster: &Cluster, log: &str, leads: bool) -> Result<()> {
        let job = self.jobs.with_log(log);
        let stamp = job.as_ref().map(|job| job.saved.lock().stamp.clone()).unwrap_or_default();
        let mut found = cluster.read_log(log, &stamp, false).await?;
        if let (Log::Grown(_, frames), Some(job)) = (&found, &job) {
            if frames.is_empty() && leads {
                return Ok(());
            }
            if job.has_unsaved() {
                found = cluster.read_log(log, &stamp, true).await?;
            }
        }
        let this = self.clone();
        match (found, job) {
            (Log::Grown(_, frames), _) if frames.is_empty() => {}
            (Log::Grown(stamp, frames), Some(job)) => {
                blocking(move || this.extend_replica(&job, stamp, &frames)).await?
            }
            (Log::Replaced(stamp, frames), old) => {
                let (jobs, now) = (self.jobs.clone(), self.clock.now());
                let load = move || {
                    Job::load(&frames, &jobs, now).inspect(|job| job.mark_loaded(stamp, &frames, true))
                };
                let job = blocking(load).await?;
                match old {
                    Some(old) if old.outlived(&job) => self.publish_job(&old, Commit::Replace).await?,
                    old => {
                        blocking(move || {
                            this.adopt_replica(old.as_deref(), Arc::new(job));
                            Ok(())
                        })
                        .await?
                    }
                }
            }
            (Log::Removed, Some(_)) => {
                self.jobs.replace(log, None);
                self.record_all_hints();
            }
            // If another replica is first, a leader must read that before it goes on.
            (Log::Missing, Some(job)) => self
                .publish_job(&job, Commit::Seed)
                .await
                .or_else(|error| if leads { Err(error) } else { Ok(()) })?,
            _ => {}
        }
        Ok(())
    }

    fn extend_replica(&self, job: &Job, stamp: Stamp, frames: &[Bytes]) -> Result<()> {
        let before = *job.followed.lock();
        job.saved.lock().is_sound = false;
        job.replay(frames, |id| self.record_hint(job.dataset.index.hash(id)))?;
        job.mark_loaded(stamp, frames, false);
        job.used.store(self.clock.now(), Relaxed);
        if *job.followed.lock() != before {
            self.follow_leader(job);
        }
        Ok(())
    }

    /// Gives Valkey a job that it has lost.
    async fn publish_job(&self, job: &Arc<Job>, commit: Commit<'_>) -> Result<()> {
        let own = job.clone();
        let frames =
            blocking(move || Ok([own.snapshot_frames().0, vec![own.status_frame()]].concat())).await?;
        let stamp = self.store.write(&job.log, commit, false, frames.clone()).await?;
        job.mark_loaded(stamp, &frames, true);
        Ok(())
    }

    fn adopt_replica(&self, old: Option<&Job>, job: Arc<Job>) {
        // A node that joins in mid-epoch cannot tell how far the ranks have come, and waits for the next.
        match old {
            Some(old) if *old.followed.lock() == *job.followed.lock() => {
                *job.schedule.lock() = old.schedule.lock().take()
            }
            Some(_) => self.follow_leader(&job),
            None => {}
        }
        self.jobs.replace(&job.log.clone(), Some(job));
        self.record_all_hints();
    }
}
