//! One running cache: how its parts are wired, and the calls that need more than one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use awning_core::{Clock, Error, ObjectName, Op, Result};
use awning_jobs::{Caller, Document, JobTable, Jobs, Limits, Request, Route};
use awning_origin::{Origins, Response};
use awning_reader::{PerOrigin, Query, Reader, Served, Terms};
use awning_tiers::{DiskConfig, Source, Tiers};
use awning_wasm::Policy;
use bytes::Bytes;

use crate::peers::Peers;
use crate::policy::Policies;
use crate::write::Forwarder;
use crate::{Store, leader};

/// How often reports are stored, and idle jobs and leases looked for.
const UPKEEP: Duration = Duration::from_secs(1);
/// In rounds of upkeep.
const TRIM_EVERY: u64 = 20;

pub struct Config {
    pub origins: Arc<Origins>,
    pub terms: PerOrigin<Terms>,
    /// Of the buckets that have origins of their own.
    pub identities: BTreeMap<String, String>,
    pub memory: u64,
    /// The NUMA node of each partition.
    pub partitions: Vec<awning_numa::Node>,
    pub disk: DiskConfig,
    /// How long a direct read of the disk tier may take. `None` allows none.
    pub lease_time: Option<Duration>,
    /// How far past the TTL an entry may be served while the origin is down.
    pub serve_stale: Duration,
    pub jobs: Limits,
    pub store: Store,
    pub policy: Policy,
    /// Whether the operator asked for that policy. If so, and it is not what they asked for at the last
    /// start, it beats a stored one.
    pub policy_is_given: bool,
}

pub struct Node {
    pub jobs: Jobs,
    pub policies: Arc<Policies>,
    pub(crate) origins: Arc<Origins>,
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) forwarder: Arc<Forwarder>,
    /// `None` on a single machine.
    pub(crate) peers: Option<Arc<Peers>>,
}

impl Node {
    pub async fn start(config: Config) -> Result<Arc<Self>> {
        awning_cluster::describe_metrics();
        let clock = Clock::start();
        let table = JobTable::new(config.jobs, clock);
        let (faults, heard_faults) = tokio::sync::mpsc::unbounded_channel();
        let (tiers, keepers) = Tiers::open(awning_tiers::Config {
            memory: config.memory,
            partitions: config.partitions,
            disk: config.disk,
            hints: table.clone(),
            faults: faults.clone(),
        })
        .await?;
        for keeper in keepers {
            keeper.spawn().map_err(Error::internal)?;
        }

        let logs = config.store.logs();
        let peers = config.store.cluster().map(|cluster| Arc::new(Peers { cluster }));
        let reader = Arc::new(Reader::new(awning_reader::Config {
            origin: config.origins.clone(),
            terms: config.terms,
            tiers: tiers.clone(),
            peers: peers.clone().map(|peers| peers as _),
            clock,
            serve_stale: config.serve_stale,
        }));
        let policies = Arc::new(Policies::new(tiers.clone(), logs.clone(), peers.clone(), faults));
        // Before the policy starts, since it is told each entry's score as it is installed.
        let jobs = Jobs::open(awning_jobs::Config {
            table: table.clone(),
            tiers: tiers.clone(),
            reader: reader.clone(),
            policies: policies.clone(),
            logs,
            leadership: peers.clone().map(|peers| peers as _),
            peers: peers.clone().map(|peers| peers as _),
            lease_time: config.lease_time,
        })
        .await?;
        policies.start(config.policy, config.policy_is_given).await?;

        let forwarder = Forwarder::new(
            config.origins.clone(),
            reader.clone(),
            tiers.clone(),
            peers.clone(),
            table.clone(),
        );
        let node =
            Arc::new(Self { jobs, policies, origins: config.origins, tiers, reader, forwarder, peers });
        let drives: Vec<_> = node.tiers.drives().map(|(drive, _)| drive.path.clone()).collect();
        for drive in drives {
            node.drop_moved_buckets(&drive, &config.identities).await?;
        }
        node.join_cluster().await?;
        tokio::spawn(node.policies.clone().fall_back_after(heard_faults));
        tokio::spawn(node.clone().keep_up());
        Ok(node)
    }

    /// Forgets what a drive holds of the buckets whose names stood for other origins in its last run.
    async fn drop_moved_buckets(&self, drive: &Path, now: &BTreeMap<String, String>) -> Result<()> {
        let before = awning_disk::read_buckets(drive).map_err(Error::internal)?;
        if before == *now {
            return Ok(());
        }
        let names: BTreeSet<_> = before.keys().chain(now.keys()).collect();
        for name in names.into_iter().filter(|&name| before.get(name) != now.get(name)) {
            let entries = self.reader.forget_prefix(&format!("{name}/")).await?;
            if entries > 0 {
                tracing::warn!(
                    bucket = name,
                    entries,
                    "entries are dropped, since their bucket has another origin now"
                );
            }
        }
        awning_disk::write_buckets(drive, now.clone()).map_err(Error::internal)
    }

    async fn join_cluster(self: &Arc<Self>) -> Result<()> {
        let Some(cluster) = self.peers.as_ref().map(|peers| peers.cluster.clone()) else { return Ok(()) };
        cluster.join(self.clone()).await.map_err(Error::internal)?;
        let _ = self.policies.sync().await;
        let this = self.clone();
        tokio::spawn(async move {
            loop {
                if cluster.is_leased() {
                    tokio::join!(this.policies.keep_in_step(), this.jobs.keep_in_step());
                }
                cluster.beaten().await;
            }
        });
        Ok(())
    }

    async fn keep_up(self: Arc<Self>) {
        for round in 1u64.. {
            tokio::time::sleep(UPKEEP).await;
            if round.is_multiple_of(TRIM_EVERY) {
                tokio::task::spawn_blocking(awning_numa::trim_heap);
            }
            self.jobs.keep_up().await;
        }
    }

    /// Fails once a keeper has died, which only a restart mends.
    pub fn check_health(&self) -> Result<()> {
        self.tiers.check()
    }

    /// A client's read of an object. A GET counts for the job whose plan was about to read it.
    #[inline]
    pub async fn get(&self, name: &ObjectName, query: &Query) -> Result<Served> {
        let spend = |hash| {
            if !query.is_head {
                self.jobs.note_read(hash);
            }
        };
        let served = self.reader.get(name, query, spend).await?;
        if let Served::Object(object) = &served
            && let Some(length) = object.length().filter(|_| !query.is_head)
        {
            self.tiers.counts().add(object.source, length);
        }
        Ok(served)
    }

    /// Any S3 request, past the cache. A write that this has answered, in any way, is seen by every later read.
    pub async fn forward(&self, request: awning_origin::Request) -> Result<Response> {
        let is_read = request.op == Op::GetObject;
        let response = self.forwarder.forward(request).await?;
        if is_read && response.status.is_success() {
            self.tiers.counts().add(Source::Miss, response.content_length().unwrap_or(0));
        }
        Ok(response)
    }

    /// Forgets the objects and listings under a prefix, and counts this node's entries among them.
    pub async fn invalidate(&self, bucket: String, prefix: String) -> Result<usize> {
        self.forwarder.invalidate(bucket, prefix).await
    }

    /// A request that changes a job. In a cluster the job's leader answers it.
    pub async fn train(&self, caller: &Caller<'_>, route: Route, body: Bytes) -> Result<Document> {
        match &self.peers {
            Some(peers) => leader::ask(&self.jobs, &peers.cluster, caller, route, body).await,
            None => self.jobs.answer(caller, Request::parse(route, body).await?, None).await,
        }
    }

    /// Stores the last reports and leaves the cluster. Requests in flight can still finish.
    pub async fn leave(&self) {
        self.jobs.save().await;
        if let Some(peers) = &self.peers {
            peers.cluster.leave().await;
        }
    }

    /// Stores all that a restart can use.
    pub async fn save(&self) {
        self.jobs.save().await;
        self.tiers.save_for_restart().await;
    }
}
