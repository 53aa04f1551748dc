//! The jobs' calls. Each hands over to the part that does the work.

use std::sync::Arc;
use std::time::Duration;

use awning_core::log::{Logs, Writer};
use awning_core::policy::SampleId;
use awning_core::{Error, Result, Time, blocking, to_the_end};
use awning_formats::group_aim;
use awning_reader::Reader;
use awning_tiers::{Body, Chunk, Source, Tiers};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::api::{self, JobReply};
use crate::batch::{self, Batch};
use crate::define::Definer;
use crate::direct::DirectReads;
use crate::feed::Feeder;
use crate::follow::Follower;
use crate::index::Indexer;
use crate::items::Items;
use crate::job::{Job, log_name};
use crate::journal::Journal;
use crate::leases::Leases;
use crate::pace::Pacer;
use crate::plan::{Planner, deal_to_follow};
use crate::portion::{Giver, Holders, Taker};
use crate::replica::Replicas;
use crate::report::{Reporter, count_losses};
use crate::room::note_use_elsewhere;
use crate::sampler::Samplers;
use crate::status::Details;
use crate::stored::Loader;
use crate::table::unknown_job;
use crate::{
    BatchRequest, Caller, Document, Holdings, ItemLog, JobName, JobStatus, JobTable, Leadership, NodePace,
    Peers, Policies, ReleaseRequest, Request, holdings, ranking, remote,
};

pub struct Config {
    pub table: Arc<JobTable>,
    pub tiers: Arc<Tiers>,
    pub reader: Arc<Reader>,
    pub policies: Arc<dyn Policies>,
    /// `None` if jobs end with the process.
    pub logs: Option<Arc<dyn Logs>>,
    /// These two are given in a cluster.
    pub leadership: Option<Arc<dyn Leadership>>,
    pub peers: Option<Arc<dyn Peers>>,
    /// How long a direct read may take. `None` allows none.
    pub lease_time: Option<Duration>,
}

pub struct Jobs {
    table: Arc<JobTable>,
    tiers: Arc<Tiers>,
    peers: Option<Arc<dyn Peers>>,
    samplers: Arc<Samplers>,
    journal: Arc<Journal>,
    replicas: Arc<Replicas>,
    definer: Arc<Definer>,
    planner: Arc<Planner>,
    reporter: Arc<Reporter>,
    feeder: Arc<Feeder>,
    direct: DirectReads,
    giver: Option<Arc<Giver>>,
}

impl Jobs {
    /// Also loads the jobs of an earlier run.
    pub async fn open(config: Config) -> Result<Self> {
        let Config { table, tiers, reader, policies, logs, leadership, peers, lease_time } = config;
        count_losses(0, 0);
        batch::register_metrics();
        let index_logs = logs.clone();
        let samplers = Arc::new(Samplers { policies: policies.clone(), table: table.clone() });
        let loader = Arc::new(Loader {
            table: table.clone(),
            policies,
            origin: reader.origin().clone(),
            aim: group_aim(tiers.memory_capacity()),
        });
        let journal = Arc::new(Journal { table: table.clone(), logs, leadership, loader: loader.clone() });
        let follower = Arc::new(Follower {
            table: table.clone(),
            reader: reader.clone(),
            tiers: tiers.clone(),
            peers: peers.clone(),
        });
        let holders = Arc::new(Holders { peers: peers.clone(), clock: table.clock });
        let giver = peers
            .clone()
            .map(|peers| Arc::new(Giver { table: table.clone(), peers, holders: holders.clone() }));
        let taker = peers
            .clone()
            .map(|peers| Arc::new(Taker { table: table.clone(), peers, loader, follower: follower.clone() }));
        let replicas = Arc::new(Replicas {
            table: table.clone(),
            journal: journal.clone(),
            follower: follower.clone(),
            holders: holders.clone(),
            taker,
        });
        let feeder = Arc::new(Feeder { table: table.clone(), reader: reader.clone(), tiers: tiers.clone() });
        let definer = Arc::new(Definer {
            table: table.clone(),
            journal: journal.clone(),
            replicas: replicas.clone(),
            samplers: samplers.clone(),
            tiers: tiers.clone(),
            reader: reader.clone(),
            peers: peers.clone(),
            indexer: Indexer::new(reader.clone(), tiers.clone(), table.limits.memory / 4, index_logs),
        });
        let pacer = Arc::new(Pacer {
            table: table.clone(),
            samplers: samplers.clone(),
            reader: reader.clone(),
            tiers: tiers.clone(),
            peers: peers.clone(),
        });
        let planner = Arc::new(Planner {
            table: table.clone(),
            journal: journal.clone(),
            follower: follower.clone(),
            pacer,
            holders,
            samplers: samplers.clone(),
            tiers: tiers.clone(),
            peers: peers.clone(),
            turns: Default::default(),
        });
        let reporter = Arc::new(Reporter {
            table: table.clone(),
            replicas: replicas.clone(),
            samplers: samplers.clone(),
            tiers: tiers.clone(),
            follower,
            peers: peers.clone(),
            is_stored: journal.logs.is_some(),
        });
        let direct = DirectReads { feeder: feeder.clone(), lease_time, leases: Leases::default() };
        journal.restore().await?;
        Ok(Self {
            table,
            tiers,
            peers,
            samplers,
            journal,
            replicas,
            definer,
            planner,
            reporter,
            feeder,
            direct,
            giver,
        })
    }

    /// In a cluster the caller has made sure that this node may. `machine` is the node that the client asked.
    pub async fn answer(
        &self,
        caller: &Caller<'_>,
        request: Request,
        machine: Option<&str>,
    ) -> Result<Document> {
        match request.0 {
            api::Body::Job(request) => {
                let reply = self.definer.define(caller, *request, machine).await?;
                let status = if matches!(reply, JobReply::Indexing { .. }) { 202 } else { 200 };
                blocking(move || Document::json(status, &reply)).await
            }
            api::Body::Plan { request, is_binary } => self.planner.answer(caller, *request, is_binary).await,
            api::Body::Importance(request) => {
                Document::json(200, &self.reporter.report(caller, request).await?)
            }
            api::Body::Params { job, params } => {
                let job = self.find(&job)?;
                self.samplers.check_params(&job.sampling, &params)?;
                self.journal.save_with(&job, params).await?;
                Document::json(200, &self.status(&job))
            }
        }
    }

    pub async fn batch(
        &self,
        caller: &Caller<'_>,
        request: BatchRequest,
        log: Option<ItemLog>,
        placer: Option<crate::Placer>,
    ) -> Result<Body> {
        let items = Items::of(&self.replicas, caller, request).await?;
        Ok(Batch::start(self.feeder.clone(), self.peers.clone(), items, log, placer))
    }

    pub async fn keys(&self, caller: &Caller<'_>, request: BatchRequest) -> Result<Document> {
        let items = Items::of(&self.replicas, caller, request).await?;
        Document::json(200, &json!({ "keys": (0..items.len()).map(|at| items.key(at)).collect::<Vec<_>>() }))
    }

    pub async fn locate(&self, caller: &Caller<'_>, request: BatchRequest) -> Result<Document> {
        let time = self.direct.allow(caller)?;
        self.direct.locate(&Items::of(&self.replicas, caller, request).await?, time).await
    }

    pub fn release(&self, caller: &Caller<'_>, request: &ReleaseRequest) -> Result<Document> {
        self.direct.release(caller, request)
    }

    pub async fn stats(&self, caller: &Caller<'_>, request: &JobName) -> Result<Document> {
        let job = self.replicas.look_at(caller, &request.job, None).await?;
        Document::json(200, &job.tally.counts(&self.table.clock))
    }

    /// The job's planned uses stop counting until it plans or reads again, and its prefetches are dropped.
    pub async fn close(&self, caller: &Caller<'_>, request: &JobName) -> Result<Document> {
        let job = self.replicas.job(caller, &request.job, None).await?;
        if job.tally.close() {
            self.feeder.recall_prefetches(&job);
            self.table.renew_claims(&self.tiers);
        }
        Document::json(200, &job.tally.counts(&self.table.clock))
    }

    /// Counts a read of an object, by the hash of its name, against the plan that was about to read it.
    #[inline]
    pub fn note_read(&self, hash: u64) {
        self.feeder.note_read(hash);
    }

    pub async fn delete(&self, name: String) -> Result<()> {
        let (replicas, tiers) = (self.replicas.clone(), self.tiers.clone());
        to_the_end(async move {
            let (table, journal, log) = (&replicas.table, &replicas.journal, log_name(&name));
            // A log that cannot be read can still be removed.
            let is_unreadable = replicas.sync(&log).await.is_err();
            let ownership = table.own(&log).await;
            if !table.cancel_pending(&name) && table.find(&name).is_none() && !is_unreadable {
                return Err(unknown_job(&name));
            }
            journal.remove(&ownership, &log, Writer::Anyone).await?;
            table.replace(&log, None);
            drop(ownership);
            tiers.record_all_hints();
            journal.announce(&log).await;
            Ok(())
        })
        .await
    }

    /// Ends lapsed leases and idle jobs, and stores the latest reports. Call it about once a second.
    pub async fn keep_up(&self) {
        self.direct.leases.end_lapsed();
        self.table.all().iter().for_each(|job| self.replicas.holders.give_back(job));
        let claims = &self.table.claims;
        claims.take_paces(&self.table.clock);
        if self.expire().await | self.table.put_idle_to_sleep() | self.feeder.fade() || claims.have_drifted()
        {
            self.table.renew_claims(&self.tiers);
        }
        self.save().await;
    }

    /// Forgets the jobs that no node has used for long, and says whether there were any.
    async fn expire(&self) -> bool {
        let (table, mut changed) = (&self.table, false);
        let is_overdue = |job: &Job| table.clock.has_passed(table.limits.expiry, job.tally.used_at());
        let overdue: Vec<_> = table.all().iter().filter(|job| is_overdue(job)).cloned().collect();
        for job in overdue {
            if let Some((peers, leadership)) = self.peers.as_ref().zip(self.journal.leadership.as_ref()) {
                if !leadership.is_leased() || !leadership.known_leader(&job.log).is_some_and(|it| it.is_me) {
                    continue;
                }
                if !note_use_elsewhere(&job, &**peers, &table.clock).await {
                    continue;
                }
            }
            if is_overdue(&job) && table.find(&job.name).is_some_and(|current| Arc::ptr_eq(&current, &job)) {
                tracing::info!(job = job.name, "forgetting a job that has been idle for --job-expiry");
                table.replace(&job.log, None);
                table.orphans.lock().push((job.log.clone(), job.stamp()));
                changed = true;
            }
        }
        changed
    }

    pub async fn save(&self) {
        self.journal.save_all().await;
    }

    fn find(&self, name: &str) -> Result<Arc<Job>> {
        self.table.find(name).ok_or_else(|| unknown_job(name))
    }

    fn status(&self, job: &Job) -> JobStatus {
        JobStatus::of(job, self.samplers.of_job(job), self.journal.leadership.as_deref(), &self.table.clock)
    }

    /// Most recently used first, without those that only hold a dataset. Blocks.
    pub fn statuses(&self) -> Vec<JobStatus> {
        let mut jobs: Vec<_> = self.table.all().iter().filter(|job| !job.is_holder()).cloned().collect();
        jobs.sort_by_cached_key(|job| std::cmp::Reverse(job.tally.used_at()));
        jobs.iter().map(|job| self.status(job)).collect()
    }

    /// A job's status, with how its scores are spread and its hardest samples.
    pub async fn details(&self, name: &str) -> Result<Value> {
        let job = self.find(name)?;
        Ok(json!(Details { status: self.status(&job), spread: self.replicas.holders.spread(job).await? }))
    }

    /// The pieces of a CSV file of the job's samples, hardest first.
    pub async fn scores(&self, name: &str) -> Result<impl Iterator<Item = Result<Vec<u8>>> + Send + use<>> {
        let job = self.replicas.read_whole(self.find(name)?).await?;
        blocking(move || Ok(ranking::as_csv(job))).await
    }
}

/// For a node of a cluster.
impl Jobs {
    /// The log whose leader must answer a request. `None` if any node may.
    pub fn log_of(request: &Request) -> Option<String> {
        request.job().map(log_name)
    }

    /// Whether this node's copy can deal the plan, which spares the leader all ranks but the first.
    pub async fn can_deal(&self, caller: &Caller<'_>, request: &Request) -> bool {
        let api::Body::Plan { request, .. } = &request.0 else { return false };
        let followed = || {
            let job = self.table.job(caller, &request.job, None).ok().filter(|_| !request.installs())?;
            let plan =
                job.followed_plan().filter(|_| job.follows(request.epoch, deal_to_follow(request, &job)))?;
            let is_stored = job.portion.is_some() || job.has_stored(request.epoch);
            (is_stored && request.until(plan.size()) <= plan.made()).then_some(job)
        };
        if followed().is_none()
            || (self.journal.check().is_ok() && self.sync(&log_name(&request.job)).await.is_err())
        {
            return false;
        }
        match followed() {
            Some(job) if job.portion.is_some() => {
                self.replicas.holders.plan_to_deal(&job, request).await.is_some()
            }
            job => job.is_some(),
        }
    }

    /// For a node that has a portion of the job with this log. `None` if this one does not have the answer.
    pub async fn answer_peer(&self, log: &str, question: &[u8]) -> Result<Option<Bytes>> {
        match &self.giver {
            Some(giver) => giver.answer(log, question).await,
            None => Ok(None),
        }
    }

    pub async fn take_lead(&self, log: &str) -> Result<()> {
        self.replicas.take_lead(log).await
    }

    /// Brings a job up to date with its log.
    pub async fn sync(&self, log: &str) -> Result<()> {
        self.replicas.sync(log).await
    }

    /// Call it after each heartbeat.
    pub async fn keep_in_step(&self) {
        self.replicas.keep_in_step().await;
    }

    async fn replica(&self, name: &str) -> Result<Arc<Job>> {
        if self.table.find(name).is_none() {
            self.sync(&log_name(name)).await?;
        }
        self.find(name)
    }

    pub fn idle_time(&self, name: &str) -> Option<Time> {
        self.table.find(name).map(|job| self.table.clock.now().saturating_sub(job.tally.used_at()))
    }

    pub fn pace_for_peer(&self, name: &str) -> Result<NodePace> {
        Ok(self.planner.pacer.here(&*self.find(name)?))
    }

    pub async fn holdings_for_peer(&self, name: &str) -> Result<Holdings> {
        holdings::here(self.replica(name).await?, &self.tiers).await
    }

    pub async fn sample_for_peer(
        &self,
        name: &str,
        fingerprint: &str,
        id: SampleId,
        offset: u64,
    ) -> Result<(Source, Chunk)> {
        let job = self.replica(name).await?;
        if job.dataset.fingerprint != fingerprint {
            return Err(Error::invalid("this node has other samples under that job's name"));
        }
        job.dataset.check_ids(&[id])?;
        let other = self.replicas.holders.locate(&job, &[id]).await?;
        remote::piece(&self.feeder, &job, other.as_ref().unwrap_or(&job.dataset), id, offset).await
    }

    pub async fn take_scores(&self, bucket: &str, scores: Vec<(u64, f32)>) -> Result<()> {
        self.reporter.take_scores(bucket, scores).await
    }
}
