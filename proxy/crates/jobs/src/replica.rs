//! Keeps this node's replica of each job in step with the job's log in the cluster.
//!
//! A node catches up with the log before it acts as leader. Where the two have parted, the log wins,
//! unless the store has lost it meanwhile: then the replica that has come furthest does. A node that
//! needs only a `portion` of a job gets that from the leader, and does not read the log.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use awning_core::log::{Commit, Log, Logs, Stamp, Writer};
use awning_core::{Error, ErrorKind, Result, blocking, to_the_end};
use bytes::Bytes;

use crate::follow::Follower;
use crate::job::{Job, Ownership, is_log_name, log_name};
use crate::journal::{Journal, mark_loaded};
use crate::portion::{Holders, Placed, Taker};
use crate::stored::{replay, snapshot_frames, status_frame};
use crate::table::unknown_job;
use crate::{Caller, JobTable, Leadership};

const PATIENCE: Duration = Duration::from_secs(15);
/// The link to that node has logged it already.
const SILENT_LEADER: &str = "the job's leader does not answer";

fn has_outlived(own: &Job, stored: &Job) -> bool {
    own.saved.lock().stamp.is_from_before(&stored.saved.lock().stamp)
        && own.identity == stored.identity
        && own.facts.epochs() > stored.facts.epochs()
}

/// Whether a node that does not lead a job holds as much of it as it should, and has no changes of its own.
fn is_placed(job: &Job, view: &str) -> bool {
    !job.has_unsaved() && job.saved.lock().placed_in.as_deref() == Some(view)
}

/// On a single machine there is nothing to keep in step, and its calls do nothing.
pub(crate) struct Replicas {
    pub(crate) table: Arc<JobTable>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) follower: Arc<Follower>,
    pub(crate) holders: Arc<Holders>,
    pub(crate) taker: Option<Arc<Taker>>,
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
                    && matches!(error.kind(), ErrorKind::Missing | ErrorKind::Conflict) =>
            {
                Box::pin(self.sync_patiently(&log_name(name))).await?;
                self.table.job(caller, name, fingerprint)
            }
            found => found,
        }
    }

    /// Waits for holders that are still loading the job.
    async fn sync_patiently(self: &Arc<Self>, log: &str) -> Result<()> {
        let began = self.table.clock.now();
        loop {
            match self.sync(log).await {
                Err(error) if error.code() == "SlowDown" && !self.table.clock.has_passed(PATIENCE, began) => {
                    tokio::time::sleep(PATIENCE / 100).await;
                }
                outcome => return outcome,
            }
        }
    }

    pub(crate) async fn keep_in_step(self: &Arc<Self>) {
        let Some((store, leadership)) = self.shared() else { return };
        let mut logs: BTreeSet<_> =
            store.names().await.into_iter().flatten().filter(|log| is_log_name(log)).collect();
        logs.extend(self.table.all().iter().map(|job| job.log.clone()));
        for log in logs {
            // Asked at every change, so that a takeover is prompt and a leader is known if the store goes.
            let Ok(leader) = leadership.leader(&log).await else { return };
            let is_in_step = self.table.with_log(&log).is_some_and(|job| {
                let is_current = leadership.is_current(&log, &job.saved.lock().stamp);
                is_current
                    && if leader.is_me {
                        self.journal.has_lead(&job)
                    } else {
                        is_placed(&job, &leadership.view())
                    }
            });
            if !is_in_step
                && let Err(error) = self.sync(&log).await
                && error.code() != "SlowDown"
                && error.message() != SILENT_LEADER
            {
                let job = self.table.with_log(&log).map(|job| job.name.clone());
                tracing::warn!(job, log, error = error.message(), "cannot bring a job up to date");
            }
        }
    }

    /// Prepares this node, which leads the log, to answer for it. Without a lease it goes on with what it
    /// has, and cannot store anything.
    pub(crate) async fn take_lead(self: &Arc<Self>, log: &str) -> Result<()> {
        let Some((_, leadership)) = self.shared() else { return Ok(()) };
        match self.table.with_log(log).filter(|job| job.portion.is_none()) {
            Some(job) if self.journal.has_lead(&job) || !leadership.is_leased() => return Ok(()),
            // Other nodes may hold the job, and not have given it back to the store yet.
            None if leadership.is_young() => leadership.announce(log).await,
            _ => {}
        }
        self.sync(log).await
    }

    pub(crate) async fn sync(self: &Arc<Self>, log: &str) -> Result<()> {
        let (this, log) = (self.clone(), log.to_owned());
        to_the_end(async move { this.bring_in_step(&Arc::new(this.table.own(&log).await), &log).await }).await
    }

    async fn bring_in_step(self: &Arc<Self>, ownership: &Arc<Ownership>, log: &str) -> Result<()> {
        let Some((logs, leadership)) = self.shared() else { return Ok(()) };
        let (view, stored) = (leadership.view(), leadership.stamp(log).await?);
        let job = self.table.with_log(log);
        let stamp = job.as_ref().map(|job| job.stamp()).unwrap_or_default();
        let (is_stored, is_whole) =
            (!stored.text.is_empty(), job.as_ref().is_some_and(|job| job.portion.is_none()));
        match &job {
            None if !is_stored || self.table.orphans.lock().contains(&(log.to_owned(), stored.clone())) => {
                return Ok(());
            }
            Some(portion) if !is_stored && !is_whole => {
                // If the store has lost it, a holder is about to give it back.
                if stamp.era == stored.era || !(leadership.is_young() || self.holders.have(portion).await) {
                    self.forget(log);
                }
                return Ok(());
            }
            _ => {}
        }
        let leads = leadership.leader(log).await?.is_me;
        let may_be_needed = is_whole && (!is_stored || stamp.is_from_before(&stored));
        let mut placed_in = None;
        if let Some(taker) = self.taker.as_ref().filter(|_| !leads && !may_be_needed) {
            if stamp == stored && job.as_ref().is_some_and(|job| is_placed(job, &view)) {
                return Ok(());
            }
            match taker.take(ownership, log).await? {
                Placed::Portion => return Ok(()),
                Placed::Whole => placed_in = Some(view.clone()),
                _ if is_whole => {}
                Placed::Unknown if job.is_none() => {}
                Placed::Unknown => {
                    return Err(Error::new(503, "ClusterUnavailable", SILENT_LEADER));
                }
                Placed::Later => return Err(Error::slow_down("the job's leader has not loaded it yet")),
            }
        }
        self.catch_up(logs, ownership, log, leads).await?;
        if let Some(job) = self.table.with_log(log).filter(|job| job.portion.is_none()) {
            let mut saved = job.saved.lock();
            (saved.led_in, saved.placed_in) = (leads.then_some(view), placed_in);
        }
        Ok(())
    }

    /// For a portion whose holders do not answer: takes all of the job from its log, until the leader is back.
    /// `None` if there is no room for that.
    pub(crate) async fn hold_whole(self: &Arc<Self>, portion: &Arc<Job>) -> Option<Arc<Job>> {
        if portion.summary().memory > self.table.room_beside(&portion.log, &self.follower.tiers) {
            return None;
        }
        let (this, log, own) = (self.clone(), portion.log.clone(), portion.clone());
        let take = async move {
            let ownership = Arc::new(this.table.own(&log).await);
            let is_lacked =
                this.table.with_log(&log).is_some_and(|job| job.portion.is_some() && job.is_copy_of(&own));
            match this.shared().filter(|_| is_lacked) {
                Some((logs, _)) => this.catch_up(logs, &ownership, &log, false).await,
                None => Ok(()),
            }
        };
        to_the_end(take).await.ok()?;
        self.table.find(&portion.name).filter(|job| job.portion.is_none() && job.is_copy_of(portion))
    }

    /// All of a job, for one request. Of a portion that is a copy from the log, which nothing keeps up to date.
    pub(crate) async fn read_whole(&self, job: Arc<Job>) -> Result<Arc<Job>> {
        let Some((logs, _)) = self.shared().filter(|_| job.portion.is_some()) else { return Ok(job) };
        let ownership = self.table.own(&job.log).await;
        let Log::Replaced(_, frames) = logs.read(&job.log, &Stamp::default(), true).await? else {
            return Err(unknown_job(&job.name));
        };
        let loader = self.journal.loader.clone();
        let whole = blocking(move || loader.load(&ownership, &frames)).await?;
        whole.filter(|whole| whole.owner == job.owner).map(Arc::new).ok_or_else(|| unknown_job(&job.name))
    }

    fn forget(&self, log: &str) {
        self.table.replace(log, None);
        self.follower.tiers.record_all_hints();
    }

    async fn catch_up(
        self: &Arc<Self>,
        logs: &dyn Logs,
        ownership: &Arc<Ownership>,
        log: &str,
        leads: bool,
    ) -> Result<()> {
        let old = self.table.with_log(log);
        let job = old.clone().filter(|job| job.portion.is_none());
        let stamp = job.as_ref().map(|job| job.stamp()).unwrap_or_default();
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
            (Log::Replaced(stamp, frames), whole) => {
                let load = move || {
                    Ok(this
                        .journal
                        .loader
                        .load(&owned, &frames)?
                        .inspect(|job| mark_loaded(job, stamp, &frames, true)))
                };
                let Some(mut job) = blocking(load).await? else {
                    return self.journal.remove(ownership, log, Writer::Anyone).await;
                };
                if whole.is_none() {
                    self.warn_if_cramped(&job);
                }
                if let Some(whole) = whole.filter(|whole| has_outlived(whole, &job)) {
                    return give_back(logs, &whole, Commit::Replace).await;
                }
                old.as_ref().inspect(|old| job.succeed(old));
                let (this, owned) = (self.clone(), ownership.clone());
                blocking(move || {
                    this.follower.adopt(&owned, old.as_deref(), Arc::new(job), None);
                    Ok(())
                })
                .await
            }
            (Log::Removed, Some(_)) => {
                self.forget(log);
                Ok(())
            }
            // If another replica is first, a leader must read that before it goes on.
            (Log::Missing, Some(job)) => give_back(logs, &job, Commit::Seed)
                .await
                .or_else(|error| if leads { Err(error) } else { Ok(()) }),
            _ => Ok(()),
        }
    }

    /// A job that must be whole here is held even without room, since the other choice is to stop it.
    fn warn_if_cramped(&self, job: &Job) {
        let (needs, room) = (job.summary().memory, self.table.room_beside(&job.log, &self.follower.tiers));
        if needs > room {
            tracing::warn!(job = job.name, needs, room, "this node passes --job-memory to hold a job whole");
        }
    }

    fn extend(&self, ownership: &Ownership, job: &Job, stamp: Stamp, frames: &[Bytes]) -> Result<()> {
        let before = job.followed();
        job.saved.lock().is_sound = false;
        replay(job, ownership, frames, |ids| self.follower.note_scores(job, ids))?;
        mark_loaded(job, stamp, frames, false);
        job.tally.touch(self.table.clock.now());
        self.follower.follow_leader(ownership, job, job.followed() != before, None);
        Ok(())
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
