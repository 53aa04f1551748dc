//! What happens between a front end and the origin.
//!
//! [`Engine::get`] is the read path, [`Engine::forward`] the write path, [`training`] the jobs, and
//! [`policy`] the policy in force. A hit touches only its partition's index: all that can wait, Wasm
//! included, runs in a flight's task or on a partition's keeper thread.

mod data;
pub mod json;
mod listings;
mod memory;
mod meters;
pub mod policy;
mod read;
mod status;
pub mod training;
mod warm;
mod write;

use std::sync::Arc;
use std::time::{Duration, Instant};

use awning_numa::Node;
use awning_origin::Origin;
use awning_wasm::Policy;
pub use data::{Body, Chunk, Data};
pub use meters::{Source, set_worker_node};
pub use read::{Answer, Object, Read};
pub use warm::WarmProgress;

pub struct Config {
    pub memory: u64,
    pub job_memory: u64,
    /// The node of each partition.
    pub partitions: Vec<Node>,
    /// `Duration::MAX` never revalidates.
    pub ttl: Duration,
    /// How far past the TTL an entry may be served while the origin is down.
    pub serve_stale: Duration,
}

pub struct Engine {
    origin: Origin,
    memory: memory::Memory,
    reads: read::State,
    listings: listings::Listings,
    policies: policy::Policies,
    jobs: Arc<training::Jobs>,
    meters: meters::Meters,
    clock: Clock,
}

impl Engine {
    pub async fn start(config: Config, origin: Origin, policy: Policy) -> awning_core::Result<Arc<Self>> {
        let jobs = Arc::new(training::Jobs::new(config.job_memory));
        let (policies, faults) = policy::Policies::new();
        let memory = memory::Memory::start(&config, jobs.clone(), &policies.faults).map_err(|error| {
            awning_core::Error::internal(format!(
                "cannot reserve the cache's memory: {error}; lower --memory"
            ))
        })?;
        let engine = Arc::new(Self {
            origin,
            memory,
            reads: read::State::new(&config),
            listings: listings::Listings::new(),
            policies,
            jobs,
            meters: meters::Meters::new(),
            clock: Clock { began: Instant::now(), ttl: nanos(config.ttl) },
        });
        engine.set_policy(policy).await?;
        tokio::spawn(engine.clone().handle_faults(faults));
        tokio::spawn(engine.clone().expire_jobs());
        Ok(engine)
    }
}

/// Nanoseconds since the start.
type Time = u64;

struct Clock {
    began: Instant,
    ttl: Time,
}

impl Clock {
    fn now(&self) -> Time {
        nanos(self.began.elapsed())
    }

    /// What the origin vouched for at this time or later may answer a read that begins now.
    fn fresh_since(&self) -> Time {
        self.now().saturating_sub(self.ttl)
    }
}

fn nanos(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

/// Runs work that may take long, or call Wasm, away from the threads that serve hits.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> awning_core::Result<T> + Send + 'static,
) -> awning_core::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(awning_core::Error::internal)?
}
