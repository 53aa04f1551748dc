//! What happens between a front end and the origin.
//!
//! [`Engine::get`] is the read path, [`Engine::forward`] the write path, [`training`] the jobs, and
//! [`policy`] the policy in force. A hit touches only its partition's index: all that can wait, Wasm
//! included, runs in a flight's task or on a partition's keeper thread.

mod clock;
mod data;
mod disk;
pub mod json;
mod leases;
mod listings;
mod memory;
mod meters;
mod peers;
pub mod policy;
mod read;
mod status;
mod store;
pub mod training;
mod warm;
mod write;

use std::sync::Arc;
use std::time::Duration;

use awning_cluster::Cluster;
pub use awning_cluster::{Outlet as PeerOutlet, PREFACE as PEER_PREFACE};
use awning_core::{Error, Result};
use awning_numa::Node;
use awning_origin::Origin;
use awning_wasm::Policy;
use clock::{Clock, Time, nanos};
pub use data::{Body, Chunk, Data};
pub use disk::DiskConfig;
pub use meters::{Source, set_worker_node};

pub use read::{Answer, Object, Read};
pub use store::Store;
pub use warm::WarmProgress;

/// How often reports are stored, and idle jobs and leases looked for.
const UPKEEP: Duration = Duration::from_secs(1);

/// In rounds of upkeep.
const TRIM_EVERY: u64 = 20;

pub struct Config {
    pub memory: u64,
    /// The node of each partition.
    pub partitions: Vec<Node>,
    /// `Duration::MAX` never revalidates.
    pub ttl: Duration,
    /// How far past the TTL an entry may be served while the origin is down.
    pub serve_stale: Duration,
    pub jobs: training::Limits,
    pub disk: DiskConfig,
    pub store: Store,
    pub policy: Policy,
    /// Whether the operator asked for that policy. If so, and it is not what they asked for at the last
    /// start, it beats a stored one.
    pub policy_is_given: bool,
}

pub struct Engine {
    origin: Origin,
    memory: memory::Memory,
    disk: disk::Disk,
    store: Store,
    reads: read::State,
    listings: listings::Listings,
    policies: policy::Policies,
    jobs: Arc<training::Jobs>,
    meters: meters::Meters,
    clock: Clock,
}

impl Engine {
    pub async fn start(config: Config, origin: Origin) -> Result<Arc<Self>> {
        let jobs = Arc::new(training::Jobs::new(config.jobs));
        let (policies, faults) = policy::Policies::new();
        let memory = memory::Memory::start(&config, jobs.clone(), &policies.faults).map_err(|error| {
            Error::internal(format!("cannot reserve the cache's memory: {error}; lower --memory"))
        })?;
        awning_cluster::describe_metrics();
        // Twice what a job prefetches, which waits in the buffers that it was read into.
        let buffer_memory = config.memory / 32;
        let engine = Arc::new(Self {
            origin,
            memory,
            reads: read::State::new(&config),
            disk: disk::Disk::open(
                config.disk,
                jobs.clone(),
                config.jobs.memory,
                buffer_memory,
                &policies.faults,
            )
            .await?,
            listings: listings::Listings::new(),
            policies,
            jobs,
            meters: meters::Meters::new(),
            clock: Clock::new(config.ttl, matches!(config.store, Store::Cluster(_))),
            store: config.store,
        });
        // Before the policy, which is told each entry's score as it is installed.
        engine.restore_jobs().await?;
        engine.start_policy(config.policy, config.policy_is_given).await?;
        engine.join_cluster().await?;
        tokio::spawn(engine.clone().handle_faults(faults));
        tokio::spawn(engine.clone().keep_up());
        Ok(engine)
    }

    fn cluster(&self) -> Option<&Arc<Cluster>> {
        if let Store::Cluster(cluster) = &self.store { Some(cluster) } else { None }
    }

    async fn keep_up(self: Arc<Self>) {
        for round in 1u64.. {
            tokio::time::sleep(UPKEEP).await;
            self.disk.leases.end_lapsed();
            self.expire_jobs();
            if round.is_multiple_of(TRIM_EVERY) {
                tokio::task::spawn_blocking(awning_numa::trim_heap);
            }
            self.save_jobs().await;
        }
    }

    /// Stores the last reports and leaves the cluster. Requests in flight can still finish.
    pub async fn leave(self: &Arc<Self>) {
        self.save_jobs().await;
        if let Some(cluster) = self.cluster() {
            cluster.leave().await;
        }
    }

    /// Stores all that a restart can use.
    pub async fn save(self: &Arc<Self>) {
        self.save_jobs().await;
        self.save_memory().await;
    }
}

/// Runs work that may take long, or call Wasm, away from the threads that serve hits.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// Runs work that a caller who hangs up must not leave half done.
async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(Error::internal)?
}
