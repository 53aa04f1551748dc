//! Writes jobs to their logs: a definition or a plan before it is handed out, and reports every second.
//!
//! Changes are appended. A log is replaced by a snapshot when it has grown long, and after any failure,
//! since its end is then unknown.

use std::sync::Arc;

use awning_core::log::{Commit, Log, Logs, Stamp, Writer};
use awning_core::policy::Given;
use awning_core::{Error, Result, blocking, to_the_end};
use bytes::Bytes;
use futures::future::join_all;

use crate::job::{Job, Ownership, Settings, is_log_name};
use crate::saved::count_stretches;
use crate::stored::{Loader, plan_frame, reports_frame, snapshot_frames, status_frame, stretches_frame};
use crate::{JobTable, Leadership};

/// A log may grow to this many times its snapshot, and by at least `LEAST_ROOM` bytes.
const GROWTH: usize = 4;
const LEAST_ROOM: usize = 1 << 20;
/// However short its frames are, it has at most about this many, since one call to Valkey lists them all.
const MOST_FRAMES: usize = 4096;

fn length(frames: &[Bytes]) -> usize {
    frames.iter().map(Bytes::len).sum()
}

/// Notes that the job is now just what its log holds, and that these frames were the last of that.
pub(crate) fn mark_loaded(job: &Job, stamp: Stamp, frames: &[Bytes], is_whole: bool) {
    let (plans, kept) = job.facts.plans();
    let mut saved = job.saved.lock();
    saved.room =
        if is_whole { length(frames).max(LEAST_ROOM) } else { saved.room.saturating_sub(length(frames)) };
    saved.frames = frames.len() + if is_whole { 0 } else { saved.frames };
    saved.stamp = stamp;
    saved.is_sound = true;
    saved.plans = plans;
    saved.stretches = count_stretches(&kept);
    saved.status = status_frame(&job.settings());
}

struct Unsaved {
    frames: Vec<Bytes>,
    is_snapshot: bool,
    /// The count of plans that they bring the log to.
    plans: u64,
    stretches: Vec<(u32, usize)>,
}

/// Blocks.
fn unsaved(job: &Job, status: &Bytes) -> Unsaved {
    let (plans, kept) = job.facts.plans();
    let mut saved = job.saved.lock();
    let mut touched = std::mem::take(&mut saved.touched);
    let is_new_status = saved.status != status;
    let (stretches, stored) = (count_stretches(&kept), saved.stretches.clone());
    let has_changes = plans != saved.plans || stretches != stored || is_new_status || !touched.is_empty();
    let first_new = kept.len().checked_sub((plans - saved.plans) as usize);
    let first_new = first_new
        .filter(|_| saved.is_sound && ((saved.room > 0 && saved.frames < MOST_FRAMES) || !has_changes));
    drop(saved);
    let Some(first_new) = first_new else {
        let (mut frames, plans) = snapshot_frames(job);
        frames.push(status.clone());
        return Unsaved { frames, is_snapshot: true, plans, stretches };
    };
    touched.sort_unstable();
    touched.dedup();
    let mut frames = Vec::new();
    if !touched.is_empty() {
        frames.push(reports_frame(job, &touched));
    }
    for plan in &kept[..first_new] {
        let first = stored.iter().find(|(epoch, _)| *epoch == plan.epoch).map_or(0, |&(_, count)| count);
        frames.extend(stretches_frame(plan, first));
    }
    frames.extend(kept[first_new..].iter().map(|plan| plan_frame(job, plan, false)));
    if is_new_status {
        frames.push(status.clone());
    }
    Unsaved { frames, is_snapshot: false, plans, stretches }
}

pub(crate) struct Journal {
    pub(crate) table: Arc<JobTable>,
    /// `None` if jobs end with the process.
    pub(crate) logs: Option<Arc<dyn Logs>>,
    pub(crate) leadership: Option<Arc<dyn Leadership>>,
    pub(crate) loader: Arc<Loader>,
}

impl Journal {
    /// Fails if a write would be sure to.
    pub(crate) fn check(&self) -> Result<()> {
        self.logs.as_ref().map_or(Ok(()), |logs| logs.check())
    }

    /// Whether this node may write the job's log.
    pub(crate) fn has_lead(&self, job: &Job) -> bool {
        self.leadership.as_ref().is_none_or(|leadership| job.saved.lock().led_in == Some(leadership.view()))
    }

    pub(crate) async fn announce(&self, log: &str) {
        if let Some(leadership) = &self.leadership {
            leadership.announce(log).await;
        }
    }

    /// Loads the jobs of an earlier run. In a cluster they come as replicas instead.
    pub(crate) async fn restore(&self) -> Result<()> {
        let Some(logs) = self.logs.as_ref().filter(|_| self.leadership.is_none()) else { return Ok(()) };
        for name in logs.names().await?.into_iter().filter(|name| is_log_name(name)) {
            let Log::Replaced(stamp, frames) = logs.read(&name, &Stamp::default(), true).await? else {
                continue;
            };
            let (loader, ownership) = (self.loader.clone(), self.table.own(&name).await);
            let load = move || {
                Ok(loader.load(&ownership, &frames)?.inspect(|job| mark_loaded(job, stamp, &frames, true)))
            };
            match blocking(load).await {
                Ok(None) => self.remove(&self.table.own(&name).await, &name, Writer::Anyone).await?,
                Ok(Some(job)) => {
                    // The log may end in a torn frame, so nothing may be appended to it.
                    job.saved.lock().room = 0;
                    self.table.replace(&job.log.clone(), Some(Arc::new(job)));
                }
                Err(error) => logs.set_aside(&name, &error).await?,
            }
        }
        Ok(())
    }

    /// Writes what is unsaved, with these settings. Says whether a plan or the settings were among that.
    async fn write(&self, _: &Ownership, job: &Arc<Job>, settings: &Settings) -> Result<bool> {
        let Some(logs) = &self.logs else { return Ok(false) };
        logs.check()?;
        job.check_whole()?;
        let status = status_frame(settings);
        let (own, own_status) = (job.clone(), status.clone());
        let Unsaved { frames, is_snapshot, plans, stretches } =
            blocking(move || Ok(unsaved(&own, &own_status))).await?;
        if frames.is_empty() {
            return Ok(false);
        }
        let (stamp, bytes, count) = (job.saved.lock().stamp.clone(), length(&frames), frames.len());
        let commit = if is_snapshot { Commit::Replace } else { Commit::Append(&stamp) };
        let written = logs.write(&job.log, commit, Writer::Leader, frames).await;
        let mut saved = job.saved.lock();
        saved.is_sound = written.is_ok();
        if written.is_err() {
            saved.led_in = None;
        }
        saved.stamp = written?;
        saved.frames = count + if is_snapshot { 0 } else { saved.frames };
        saved.room = if is_snapshot {
            (bytes * (GROWTH - 1)).max(LEAST_ROOM)
        } else {
            saved.room.saturating_sub(bytes)
        };
        let is_news = saved.plans != plans || saved.status != status;
        saved.plans = plans;
        saved.stretches = stretches;
        saved.status = status;
        Ok(is_news)
    }

    /// Returns once all of the job is durable, and other nodes have heard of any new plan.
    pub(crate) async fn save(self: &Arc<Self>, job: &Arc<Job>) -> Result<()> {
        if self.logs.is_none() { Ok(()) } else { self.save_with(job, Given::new()).await }
    }

    /// The same, with changes to some parameters. They take effect only once they are durable.
    pub(crate) async fn save_with(self: &Arc<Self>, job: &Arc<Job>, params: Given) -> Result<()> {
        let (this, job) = (self.clone(), job.clone());
        to_the_end(async move {
            let ownership = this.table.own(&job.log).await;
            if !this.table.find(&job.name).is_some_and(|current| Arc::ptr_eq(&current, &job)) {
                return Err(Error::slow_down(format!("the job {:?} has just been replaced", job.name)));
            }
            let mut settings = Settings::clone(&job.settings());
            settings.params.extend(params);
            let is_news = this.write(&ownership, &job, &settings).await?;
            job.publish_settings(&ownership, settings);
            drop(ownership);
            if is_news {
                this.announce(&job.log).await;
            }
            Ok(())
        })
        .await
    }

    /// Stores a new job, and then lets `admit` put it in place of any old one.
    pub(crate) async fn store_new(&self, job: &Arc<Job>, admit: impl FnOnce() -> Result<()>) -> Result<()> {
        let ownership = self.table.own(&job.log).await;
        if let Err(error) = self.write(&ownership, job, &job.settings()).await.and_then(|_| admit()) {
            // The log may now be the new job's.
            match self.table.find(&job.name) {
                Some(old) => {
                    old.saved.lock().is_sound = false;
                    let _ = self.write(&ownership, &old, &old.settings()).await;
                }
                None => _ = self.remove(&ownership, &job.log, Writer::Leader).await,
            }
            return Err(error);
        }
        drop(ownership);
        self.announce(&job.log).await;
        Ok(())
    }

    pub(crate) async fn remove(&self, _: &Ownership, log: &str, writer: Writer) -> Result<()> {
        let Some(logs) = &self.logs else { return Ok(()) };
        logs.write(log, Commit::Remove, writer, Vec::new()).await.map(drop)
    }

    pub(crate) async fn save_all(self: &Arc<Self>) {
        if self.check().is_err() {
            return;
        }
        let orphans = self.table.orphans.lock().clone();
        for (log, _) in orphans {
            let ownership = self.table.own(&log).await;
            if self.table.with_log(&log).is_none() {
                let _ = self.remove(&ownership, &log, Writer::Anyone).await;
            }
            // Only now, or a request could have loaded the job from its log again.
            self.table.orphans.lock().retain(|(other, _)| *other != log);
        }
        let jobs = self.table.all().to_vec();
        let due = jobs.iter().filter(|job| self.logs.is_some() && job.has_unsaved() && self.has_lead(job));
        for error in join_all(due.map(|job| self.save(job))).await.into_iter().filter_map(Result::err) {
            tracing::warn!(error = error.message(), "a job's latest changes are not stored yet");
        }
    }
}
