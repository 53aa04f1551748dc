//! Jobs with all that they need, and a trainer's calls.

use std::sync::Arc;
use std::time::Duration;

use awning_core::policy::{Fault, Policy, StoredPolicies};
use awning_core::{Clock, Result};
use awning_numa::Node;
use awning_reader::Reader;
use awning_testing::{FifoPolicy, MemoryLogs, ScriptedOrigin};
use awning_tiers::{Body, DiskConfig, Tiers};
use bytes::{Buf, BufMut};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::{Caller, Config, JobTable, Jobs, Limits, Policies, Request, Route};

pub(super) const ANYONE: &Caller<'static> = &Caller { id: "", buckets: None };
pub(super) const EXPIRY: Duration = Duration::from_secs(30);

struct OnlyFifo;

impl Policies for OnlyFifo {
    fn active(&self) -> Option<Arc<dyn Policy>> {
        Some(Arc::new(FifoPolicy::default()))
    }

    fn builtin(&self, _: &str) -> Result<Arc<dyn Policy>> {
        Ok(Arc::new(FifoPolicy::default()))
    }

    fn load(&self, _: &StoredPolicies) -> Result<Arc<dyn Policy>> {
        Ok(Arc::new(FifoPolicy::default()))
    }

    fn report_fault(&self, _: u64, fault: Fault) {
        panic!("{fault}");
    }
}

pub(super) struct Rig {
    pub(super) origin: Arc<ScriptedOrigin>,
    pub(super) logs: Arc<MemoryLogs>,
    pub(super) tiers: Arc<Tiers>,
    pub(super) jobs: Jobs,
}

impl Rig {
    pub(super) async fn new() -> Self {
        Self::start(Arc::default(), Arc::default()).await
    }

    /// As after a crash: only the origin and the logs are the same.
    pub(super) async fn restarted(&self) -> Self {
        Self::start(self.origin.clone(), self.logs.clone()).await
    }

    async fn start(origin: Arc<ScriptedOrigin>, logs: Arc<MemoryLogs>) -> Self {
        let clock = Clock::start();
        let table = JobTable::new(
            Limits { memory: 64 << 20, jobs: 100, samples: 10_000, batch: 1000, expiry: EXPIRY },
            clock,
        );
        let config = awning_tiers::Config {
            memory: 256 << 10,
            partitions: vec![Node { id: None, cpus: Vec::new() }],
            disk: DiskConfig::default(),
            hints: table.clone(),
            faults: tokio::sync::mpsc::unbounded_channel().0,
        };
        let (tiers, mut keepers) = Tiers::open(config).await.unwrap();
        let is_used = Arc::downgrade(&tiers);
        tokio::spawn(async move {
            while is_used.strong_count() > 0 {
                while keepers[0].step() {}
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        tiers.install(OnlyFifo.active()).await.unwrap().unwrap();
        let reader = Arc::new(Reader::new(awning_reader::Config {
            origin: origin.clone(),
            terms: awning_reader::Terms { ttl: Duration::MAX, connections: 100 }.into(),
            tiers: tiers.clone(),
            peers: None,
            clock,
            serve_stale: Duration::ZERO,
        }));
        let config = Config {
            table,
            tiers: tiers.clone(),
            reader,
            policies: Arc::new(OnlyFifo),
            logs: Some(logs.clone()),
            leadership: None,
            peers: None,
            lease_time: None,
        };
        Self { origin, logs, tiers, jobs: Jobs::open(config).await.unwrap() }
    }

    pub(super) async fn call(&self, route: Route, body: Value) -> Result<Value> {
        let request = Request::parse(route, body.to_string().into()).await?;
        Ok(serde_json::from_slice(&self.jobs.answer(ANYONE, request, None).await?.body).unwrap())
    }

    pub(super) async fn plan(&self, job: &str, epoch: u32) -> Result<Vec<u32>> {
        let plan = self.call(Route::Plan { is_binary: false }, json!({ "job": job, "epoch": epoch })).await?;
        Ok(serde_json::from_value(plan["ids"].clone()).unwrap())
    }

    pub(super) async fn begin_batch(&self, job: &str, ids: &[u32]) -> Body {
        let request = serde_json::from_value(json!({ "job": job, "ids": ids })).unwrap();
        self.jobs.batch(ANYONE, request, None, None).await.unwrap()
    }

    /// Each frame's label, status and bytes.
    pub(super) async fn batch(&self, job: &str, ids: &[u32]) -> Vec<(u32, u32, Vec<u8>)> {
        let mut body = self.begin_batch(job, ids).await;
        let mut reply = Vec::new();
        while let Some(chunk) = body.try_next().await.unwrap() {
            reply.put(chunk);
        }
        let mut rest = reply.as_slice();
        let mut frames = Vec::new();
        while rest.has_remaining() {
            let (label, status, length) = (rest.get_u32_le(), rest.get_u32_le(), rest.get_u64_le());
            frames.push((label, status, rest.copy_to_bytes(length as usize).to_vec()));
        }
        frames
    }
}
