//! Writes jobs to the store: a definition or a plan before it is handed out, and reports every second.
//!
//! Changes are appended to the job's log. It is replaced by a snapshot when it has grown long, and after
//! any failure, since its end is then unknown.

use std::sync::Arc;

use awning_cluster::{Commit, Stamp};
use awning_core::policy::SampleId;
use awning_core::{Error, Result};
use bytes::Bytes;
use futures::future::join_all;

use super::job::Job;
use super::stored::{is_log_name, plan_frame};
use crate::{Engine, blocking, to_the_end};

/// A log may grow to this many times its snapshot, or by this many bytes.
const GROWTH: (usize, usize) = (4, 1 << 20);

/// How far the log has come. Only `touched` changes outside the log's turn.
#[derive(Default)]
pub(super) struct Saved {
    pub(super) stamp: Stamp,
    /// Whether the log is known to hold all but the changes that the other fields show.
    pub(super) is_sound: bool,
    /// The count of frozen plans that it covers.
    plans: u64,
    status: Bytes,
    /// Bytes that may still be appended.
    room: usize,
    /// Samples with newer reports.
    pub(super) touched: Vec<SampleId>,
    /// In a cluster, the view in which this node leads the job and has caught up with its log.
    pub(super) led_in: Option<String>,
}

fn length(frames: &[Bytes]) -> usize {
    frames.iter().map(Bytes::len).sum()
}

impl Job {
    pub(super) fn has_unsaved(&self) -> bool {
        let saved = self.saved.lock();
        !saved.is_sound || !saved.touched.is_empty() || saved.plans != self.facts.plans().0
    }

    pub(super) fn has_stored(&self, epoch: u32) -> bool {
        let (count, kept) = self.facts.plans();
        let unsaved = count.saturating_sub(self.saved.lock().plans) as usize;
        kept.iter().rev().skip(unsaved).any(|plan| plan.epoch == epoch)
    }

    /// Notes that the job is now just what its log holds, and that these frames were the last of that.
    pub(super) fn mark_loaded(&self, stamp: Stamp, frames: &[Bytes], is_whole: bool) {
        let (plans, status, mut saved) = (self.facts.plans().0, self.status_frame(), self.saved.lock());
        saved.room =
            if is_whole { length(frames).max(GROWTH.1) } else { saved.room.saturating_sub(length(frames)) };
        (saved.stamp, saved.is_sound, saved.plans, saved.status) = (stamp, true, plans, status);
    }

    /// The frames to write, whether they are a snapshot, and the count of plans that they bring the log to.
    fn unsaved_frames(&self, status: &Bytes) -> (Vec<Bytes>, bool, u64) {
        let ((count, kept), mut saved) = (self.facts.plans(), self.saved.lock());
        let (mut touched, is_new_status) = (std::mem::take(&mut saved.touched), saved.status != status);
        let first_new = kept.len().checked_sub((count - saved.plans) as usize);
        let has_changes = count != saved.plans || is_new_status || !touched.is_empty();
        let first_new = first_new.filter(|_| saved.is_sound && (saved.room > 0 || !has_changes));
        drop(saved);
        let Some(first_new) = first_new else {
            let (mut frames, count) = self.snapshot_frames();
            frames.push(status.clone());
            return (frames, true, count);
        };
        touched.sort_unstable();
        touched.dedup();
        let mut frames = Vec::from_iter((!touched.is_empty()).then(|| self.reports_frame(&touched)));
        frames.extend(kept[first_new..].iter().map(|plan| plan_frame(plan)));
        frames.extend(is_new_status.then(|| status.clone()));
        (frames, false, count)
    }
}

impl Engine {
    pub(crate) async fn restore_jobs(&self) -> Result<()> {
        let (jobs, now) = (self.jobs.clone(), self.clock.now());
        let restore = move |frames: &[Bytes]| {
            let job = Arc::new(Job::load(frames, &jobs, now)?);
            job.mark_loaded(Stamp::default(), frames, true);
            // The log may end in a torn frame, so nothing may be appended to it.
            job.saved.lock().room = 0;
            Ok(jobs.replace(&job.log.clone(), Some(job)))
        };
        self.store.restore(is_log_name, restore).await.map(drop)
    }

    pub(super) fn note_reports(&self, job: &Job, ids: &[SampleId]) {
        if !self.store.is_none() {
            let touched = &mut job.saved.lock().touched;
            touched.extend(ids);
            if touched.len() > 2 * job.dataset.len() {
                touched.sort_unstable();
                touched.dedup();
            }
        }
    }

    /// The caller has the log's turn. Says whether a plan or the status was among what it wrote.
    pub(super) async fn write_job(&self, job: &Arc<Job>) -> Result<bool> {
        if self.store.is_none() {
            return Ok(false);
        }
        self.store.check()?;
        let (status, own) = (job.status_frame(), job.clone());
        let own_status = status.clone();
        let (frames, is_snapshot, plans) = blocking(move || Ok(own.unsaved_frames(&own_status))).await?;
        if frames.is_empty() {
            return Ok(false);
        }
        let (stamp, bytes) = (job.saved.lock().stamp.clone(), length(&frames));
        let commit = if is_snapshot { Commit::Replace } else { Commit::Append(&stamp) };
        let written = self.store.write(&job.log, commit, true, frames).await;
        let mut saved = job.saved.lock();
        saved.stamp = written.inspect_err(|_| (saved.is_sound, saved.led_in) = (false, None))?;
        saved.room = if is_snapshot {
            (bytes * (GROWTH.0 - 1)).max(GROWTH.1)
        } else {
            saved.room.saturating_sub(bytes)
        };
        let is_news = saved.plans != plans || saved.status != status;
        (saved.is_sound, saved.plans, saved.status) = (true, plans, status);
        Ok(is_news)
    }

    /// Returns once all of the job is durable, and other nodes have heard of any new plan.
    pub(super) async fn save_job(self: &Arc<Self>, job: &Arc<Job>) -> Result<()> {
        if self.store.is_none() {
            return Ok(());
        }
        let (this, job) = (self.clone(), job.clone());
        to_the_end(async move {
            let turn = this.jobs.turn(&job.log).await;
            if !this.jobs.find(&job.name).is_some_and(|current| Arc::ptr_eq(&current, &job)) {
                return Err(Error::slow_down(format!("the job {:?} has just been replaced", job.name)));
            }
            let is_news = this.write_job(&job).await?;
            drop(turn);
            if is_news {
                this.tell_peers_to_sync(&job.log).await;
            }
            Ok(())
        })
        .await
    }

    /// Stores a new job, and then lets `admit` put it in place of any old one.
    pub(super) async fn store_and_admit(
        &self,
        job: Arc<Job>,
        admit: impl FnOnce(&Arc<Job>) -> Result<()>,
    ) -> Result<Arc<Job>> {
        let turn = self.jobs.turn(&job.log).await;
        if let Err(error) = self.write_job(&job).await.and_then(|_| admit(&job)) {
            // The log may now be the new job's.
            match self.jobs.find(&job.name) {
                Some(old) => {
                    old.saved.lock().is_sound = false;
                    let _ = self.write_job(&old).await;
                }
                None => _ = self.store.write(&job.log, Commit::Remove, true, Vec::new()).await,
            }
            return Err(error);
        }
        drop(turn);
        self.tell_peers_to_sync(&job.log).await;
        Ok(job)
    }

    pub(crate) async fn save_jobs(self: &Arc<Self>) {
        if self.store.check().is_err() {
            return;
        }
        let orphans = std::mem::take(&mut *self.jobs.orphans.lock());
        for log in orphans {
            let _turn = self.jobs.turn(&log).await;
            if self.jobs.with_log(&log).is_none() {
                let _ = self.store.write(&log, Commit::Remove, false, Vec::new()).await;
            }
        }
        let jobs = self.jobs.named.load_full();
        let due = jobs.iter().filter(|job| !self.store.is_none() && job.has_unsaved() && self.has_lead(job));
        for error in join_all(due.map(|job| self.save_job(job))).await.into_iter().filter_map(Result::err) {
            tracing::warn!(error = error.message(), "a job's latest changes are not stored yet");
        }
    }
}
