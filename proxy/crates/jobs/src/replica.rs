//! Keeps this node's replica of each job in step with the job's log in the cluster.
//!
//! A node catches up with the log before it acts as leader. Where the two have parted, the log wins,
//! unless the store has lost it meanwhile: then the replica that has come furthest does.

use std::collections::BTreeSet;
use std::sync::Arc;

use awning_core::log::{Commit, Log, Logs, Stamp, Writer};
use awning_core::{ErrorKind, Result, blocking, to_the_end};
use bytes::Bytes;

use crate::follow::Follower;
use crate::job::{Job, Ownership, is_log_name, log_name};
use crate::journal::{Journal, mark_loaded};
use crate::stored::{replay, snapshot_frames, status_frame};
use crate::{Caller, JobTable, Leadership};

fn has_outlived(own: &Job, stored: &Job) -> bool {
    own.saved.lock().stamp.is_from_before(&stored.saved.lock().stamp)
        && own.identity == stored.identity
        && own.facts.epochs() > stored.facts.epochs()
}

/// On a single machine there is nothing to keep in step, and its calls do nothing.
pub(crate) struct Replicas {
    pub(crate) table: Arc<JobTable>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) follower: Arc<Follower>,
}

impl Replicas {
    fn shared(&self) -> Option<(&dyn Logs, &dyn Leadership)> {
        self.journal.logs.as_deref().zip(self.journal.leadership.as_deref())
    }

    /// The caller's job, even if this node has not heard of it yet, or of its new samples.
    pub(crate) async fn job(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        name: &str,
        fingerprint: Option<&str>,
    ) -> Result<Arc<Job>> {
        let job = self.look_at(caller, name, fingerprint).await?;
        job.tally.touch(self.table.clock.now());
        Ok(job)
    }

    /// The same, but it is no sign that the job's trainer is alive.
    pub(crate) async fn look_at(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        name: &str,
        fingerprint: Option<&str>,
    ) -> Result<Arc<Job>> {
        match self.table.job(caller, name, fingerprint) {
            Err(error)
                if self.shared().is_some()
                    && matches!(error.kind(), ErrorKind::Missing | ErrorKind::Conflict)
                    && !self.table.orphans.lock().contains(&log_name(name)) =>
            {
                Box::pin(self.sync(&log_name(name))).await?;
                self.table.job(caller, name, fingerprint)
            }
            found => found,
        }
    }

    pub(crate) async fn keep_in_step(self: &Arc<Self>) {
        let Some((store, leadership)) = self.shared() else { return };
        let mut logs: BTreeSet<_> =
            store.names().await.into_iter().flatten().filter(|log| is_log_name(log)).collect();
        logs.extend(self.table.all().iter().map(|job| job.log.clone()));
        logs.retain(|log| !self.table.orphans.lock().contains(log));
        for log in logs {
            // Asked at every change, so that a takeover is prompt and a leader is known if the store goes.
            let Ok(leader) = leadership.leader(&log).await else { return };
            let is_in_step = self.table.with_log(&log).is_some_and(|job| {
                let is_current = leadership.is_current(&log, &job.saved.lock().stamp);
                is_current && if leader.is_me { self.journal.has_lead(&job) } else { !job.has_unsaved() }
            });
            if !is_in_step && let Err(error) = self.sync(&log).await {
                tracing::warn!(log, error = error.message(), "cannot bring a job up to date");
            }
        }
    }

    /// Prepares this node, which leads the log, to answer for it. Without a lease it goes on with what it
    /// has, and cannot store anything.
    pub(crate) async fn take_lead(self: &Arc<Self>, log: &str) -> Result<()> {
        let Some((_, leadership)) = self.shared() else { return Ok(()) };
        match self.table.with_log(log) {
            Some(job) if self.journal.has_lead(&job) || !leadership.is_leased() => return Ok(()),
            // Other nodes may hold the job, and not have given it back to the store yet.
            None if leadership.is_young() => leadership.announce(log).await,
            _ => {}
        }
        self.sync(log).await
    }

    pub(crate) async fn sync(self: &Arc<Self>, log: &str) -> Result<()> {
        let (this, log) = (self.clone(), log.to_owned());
        to_the_end(async move {
            let Some((logs, leadership)) = this.shared() else { return Ok(()) };
            let ownership = Arc::new(this.table.own(&log).await);
            let view = leadership.view();
            let is_known = this.table.with_log(&log).is_some();
            let leader = match leadership.known_leader(&log) {
                None if is_known => Some(leadership.leader(&log).await?),
                known => known,
            };
            let leads = leader.is_some_and(|leader| leader.is_me);
            this.catch_up(logs, &ownership, &log, leads).await?;
            if let Some(job) = this.table.with_log(&log) {
                job.saved.lock().led_in = leads.then_some(view);
                if !is_known {
                    leadership.leader(&log).await?;
                }
            }
            Ok(())
        })
        .await
    }

    async fn catch_up(
        self: &Arc<Self>,
        logs: &dyn Logs,
        ownership: &Arc<Ownership>,
        log: &str,
        leads: bool,
    ) -> Result<()> {
        let job = self.table.with_log(log);
        let stamp = job.as_ref().map(|job| job.saved.lock().stamp.clone()).unwrap_or_default();
        let mut found = logs.read(log, &stamp, false).await?;
        if let (Log::Grown(_, frames), Some(job)) = (&found, &job) {
            if frames.is_empty() && leads {
                return Ok(());
            }
            if job.has_unsaved() {
                found = logs.read(log, &stamp, true).await?;
            }
        }
        let (this, owned) = (self.clone(), ownership.clone());
        match (found, job) {
            (Log::Grown(stamp, frames), Some(job)) if !frames.is_empty() => {
                blocking(move || this.extend(&owned, &job, stamp, &frames)).await
            }
            (Log::Replaced(stamp, frames), old) => {
                let load = move || {
                    Ok(this
                        .journal
                        .loader
                        .load(&owned, &frames)?
                        .inspect(|job| mark_loaded(job, stamp, &frames, true)))
                };
                let Some(job) = blocking(load).await? else {
                    return self.journal.remove(ownership, log, Writer::Anyone).await;
                };
                if let Some(old) = old.as_ref().filter(|old| has_outlived(old, &job)) {
                    return give_back(logs, old, Commit::Replace).await;
                }
                let (this, owned) = (self.clone(), ownership.clone());
                blocking(move || {
                    this.adopt(&owned, old.as_deref(), Arc::new(job));
                    Ok(())
                })
                .await
            }
            (Log::Removed, Some(_)) => {
                self.table.replace(log, None);
                self.follower.tiers.record_all_hints();
                Ok(())
            }
            // If another replica is first, a leader must read that before it goes on.
            (Log::Missing, Some(job)) => give_back(logs, &job, Commit::Seed)
                .await
                .or_else(|error| if leads { Err(error) } else { Ok(()) }),
            _ => Ok(()),
        }
    }

    fn extend(&self, ownership: &Ownership, job: &Job, stamp: Stamp, frames: &[Bytes]) -> Result<()> {
        let before = job.followed();
        job.saved.lock().is_sound = false;
        replay(job, ownership, frames, |hash| self.follower.tiers.record_hint(hash))?;
        mark_loaded(job, stamp, frames, false);
        job.tally.touch(self.table.clock.now());
        if job.followed() != before {
            self.follower.follow_leader(ownership, job);
        }
        Ok(())
    }

    fn adopt(&self, ownership: &Ownership, old: Option<&Job>, job: Arc<Job>) {
        // A node that joins in mid-epoch cannot tell how far the ranks have come, and waits for the next.
        match old {
            Some(old) if old.followed() == job.followed() && Arc::ptr_eq(&old.dataset, &job.dataset) => {
                job.publish_schedule(ownership, old.schedule());
            }
            Some(_) => self.follower.follow_leader(ownership, &job),
            None => {}
        }
        self.table.replace(&job.log.clone(), Some(job));
        self.follower.tiers.record_all_hints();
    }
}

/// Gives the store a job that it has lost.
async fn give_back(logs: &dyn Logs, job: &Arc<Job>, commit: Commit<'_>) -> Result<()> {
    let own = job.clone();
    let frames =
        blocking(move || Ok([snapshot_frames(&own).0, vec![status_frame(&own.settings())]].concat())).await?;
    let stamp = logs.write(&job.log, commit, Writer::Anyone, frames.clone()).await?;
    mark_loaded(job, stamp, &frames, true);
    Ok(())
}
