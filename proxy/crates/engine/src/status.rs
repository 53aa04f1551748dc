//! The engine's state at one moment, as JSON and as gauges.

use std::sync::Arc;

use awning_core::Result;
use metrics::{counter, describe_counter, describe_gauge, gauge};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::peers::Call;
use crate::{Engine, blocking};

/// Only the jobs used most recently get labels.
const JOB_LABELS: usize = 100;

/// How full a partition, a drive or a tier is.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Usage {
    capacity: u64,
    bytes: u64,
    objects: u64,
    evictions: u64,
}

impl Usage {
    fn total(parts: &[Self]) -> Self {
        let sum = |of: fn(&Self) -> u64| parts.iter().map(of).sum();
        let (capacity, bytes) = (sum(|it| it.capacity), sum(|it| it.bytes));
        Self { capacity, bytes, objects: sum(|it| it.objects), evictions: sum(|it| it.evictions) }
    }

    fn with(self, mut fields: Value) -> Value {
        if let (Value::Object(fields), Value::Object(own)) = (&mut fields, json!(self)) {
            fields.extend(own);
        }
        fields
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    /// Of its larger tier.
    usage: Usage,
    reads: u64,
    cached_reads: u64,
}

impl Engine {
    /// Each partition's and each drive's.
    fn usage(&self) -> [(&'static str, Vec<Usage>); 2] {
        let partitions = self.memory.homes.iter().map(|home| {
            let (capacity, bytes, index) =
                (home.partition.capacity(), home.partition.used(), &home.partition.index);
            Usage { capacity, bytes, objects: index.objects(), evictions: index.evictions() }
        });
        let drives = self.disk.drives.iter().map(|drive| {
            let index = &drive.index;
            Usage {
                capacity: drive.capacity,
                bytes: index.bytes(),
                objects: index.objects(),
                evictions: index.evictions(),
            }
        });
        [("memory", partitions.collect()), ("disk", drives.collect())]
    }

    pub(crate) fn node_status(&self) -> NodeStatus {
        let usage =
            self.usage().map(|(_, parts)| Usage::total(&parts)).into_iter().max_by_key(|it| it.capacity);
        let (reads, cached_reads) = self.meters.reads();
        NodeStatus { usage: usage.unwrap_or_default(), reads, cached_reads }
    }

    async fn peer_statuses(&self) -> Vec<Value> {
        let Some(cluster) = self.cluster() else { return Vec::new() };
        cluster.refresh().await;
        let (mut answers, nodes) = (self.ask_peers(&Call::Status).await, cluster.view().nodes.clone());
        let total: u64 = nodes.iter().map(|node| node.member.capacity).sum();
        let describe = |node: &Arc<awning_cluster::Peer>| {
            let answer = answers
                .iter()
                .position(|(peer, _)| Arc::ptr_eq(peer, node))
                .map(|at| answers.swap_remove(at).1);
            let (member, answer) = (&node.member, answer.or_else(|| node.is_me.then(|| self.node_status())));
            let (reachable, NodeStatus { usage, reads, cached_reads }) =
                (answer.is_some(), answer.unwrap_or_default());
            Usage { capacity: member.capacity, ..usage }.with(json!({
                "address": member.address, "host": member.host, "self": node.is_me, "reachable": reachable,
                "share": member.capacity as f64 / total as f64, "reads": reads,
                "hit_ratio": cached_reads as f64 / reads.max(1) as f64,
            }))
        };
        nodes.iter().map(describe).collect()
    }

    pub async fn status(self: &Arc<Self>) -> Result<Value> {
        let this = self.clone();
        let (peers, jobs) = tokio::join!(self.peer_statuses(), blocking(move || Ok(this.job_statuses())));
        let usage @ [(_, partitions), (_, drives)] = &self.usage();
        let tiers = usage.iter().filter(|(_, parts)| !parts.is_empty());
        let tiers = tiers.map(|(tier, parts)| Usage::total(parts).with(json!({ "tier": tier })));
        let partitions =
            self.memory.homes.iter().zip(partitions).enumerate().map(|(number, (home, usage))| {
                usage.with(json!({ "partition": number, "node": home.node.id, "cpus": home.node.cpus }))
            });
        let drives = self.disk.drives.iter().zip(drives).enumerate().map(|(number, (drive, usage))| {
            let path = drive.path.to_string_lossy();
            usage.with(json!({ "drive": number, "path": path, "node": drive.node.id, "direct_io": drive.is_direct() }))
        });
        let cluster = self.cluster().map(|cluster| {
            let error = cluster.check_lease().err().map(|error| error.to_string());
            json!({ "address": cluster.me().address, "leased": error.is_none(), "error": error })
        });
        Ok(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "tiers": Value::from_iter(tiers),
            "partitions": Value::from_iter(partitions),
            "drives": Value::from_iter(drives),
            "policy": self.policy(),
            "shadow": self.shadow(),
            "jobs": jobs?,
            "cluster": cluster,
            "peers": peers,
        }))
    }

    /// Records the metrics that are read off the state. Give it a fresh recorder each time, so that a
    /// policy or a job that is gone leaves no series behind.
    pub fn record_gauges(&self) {
        describe_gauge!("awning_cache_bytes", "Bytes of the budget in use");
        describe_gauge!("awning_cache_capacity_bytes", "The budget");
        describe_gauge!("awning_cache_objects", "Cached objects and blocks");
        describe_counter!("awning_evictions_total", "Entries that the policy evicted");
        for (tier, parts) in self.usage() {
            for (number, usage) in parts.iter().enumerate() {
                let labels = [("tier", tier.to_owned()), ("partition", number.to_string())];
                gauge!("awning_cache_bytes", &labels).set(usage.bytes as f64);
                gauge!("awning_cache_capacity_bytes", &labels).set(usage.capacity as f64);
                gauge!("awning_cache_objects", &labels).set(usage.objects as f64);
                counter!("awning_evictions_total", &labels).absolute(usage.evictions);
            }
        }
        self.meters.record();
        describe_gauge!("awning_policy_info", "The policy in force");
        let policy = self.policy();
        gauge!("awning_policy_info", "name" => policy.name, "sha256" => policy.sha256).set(1.0);
        if let Some(shadow) = self.shadow().filter(|shadow| shadow.fault.is_none()) {
            describe_gauge!("awning_shadow_hit_ratio", "Hit ratio on the shadow's sample of reads");
            gauge!("awning_shadow_hit_ratio", "role" => "shadow").set(shadow.hit_ratio);
            gauge!("awning_shadow_hit_ratio", "role" => "active").set(shadow.active_hit_ratio);
        }
        describe_gauge!("awning_job_epoch", "The epoch whose plan the job asked for last");
        describe_gauge!("awning_job_coverage_ratio", "The share of the job's samples drawn at least once");
        let jobs = self.job_statuses().into_iter().take(JOB_LABELS);
        let jobs: Vec<_> = jobs.map(|job| (job.job, job.epoch.unwrap_or(0), job.coverage)).collect();
        for (job, epoch, coverage) in if jobs.is_empty() { vec![Default::default()] } else { jobs } {
            gauge!("awning_job_epoch", "job" => job.clone()).set(epoch);
            gauge!("awning_job_coverage_ratio", "job" => job).set(coverage);
        }
        describe_gauge!("awning_cluster_nodes", "Nodes that serve this cache");
        gauge!("awning_cluster_nodes").set(self.nodes() as f64);
        describe_gauge!("awning_cluster_leased", "0 while this node has no lease in its cluster");
        gauge!("awning_cluster_leased").set(u8::from(self.store.check().is_ok()));
    }
}
