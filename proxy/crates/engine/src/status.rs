//! The engine's state at one moment, as JSON and as gauges.

use metrics::{counter, describe_counter, describe_gauge, gauge};
use serde_json::{Value, json};

use crate::Engine;

/// Only the jobs used most recently get labels.
const JOB_LABELS: usize = 100;

impl Engine {
    pub fn status(&self) -> Value {
        let homes = &self.memory.homes;
        let partitions = homes.iter().enumerate().map(|(number, home)| {
            let partition = &home.partition;
            json!({
                "partition": number, "node": home.node.id, "cpus": home.node.cpus, "capacity": partition.capacity(),
                "bytes": partition.used(), "objects": partition.objects(), "evictions": partition.evictions(),
            })
        });
        let total = |of: fn(&awning_cache::Partition) -> u64| {
            homes.iter().map(|home| of(&home.partition)).sum::<u64>()
        };
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "tiers": [{
                "tier": "memory", "capacity": total(|it| it.capacity()), "bytes": total(|it| it.used()),
                "objects": total(|it| it.objects()),
            }],
            "partitions": partitions.collect::<Vec<_>>(),
            "policy": self.policy(),
            "shadow": self.shadow(),
            "jobs": self.job_statuses(),
            "peers": [],
        })
    }

    /// Records the metrics that are read off the state. Give it a fresh recorder each time, so that a
    /// policy or a job that is gone leaves no series behind.
    pub fn record_gauges(&self) {
        describe_gauge!("awning_cache_bytes", "Bytes of the budget in use");
        describe_gauge!("awning_cache_capacity_bytes", "The budget");
        describe_gauge!("awning_cache_objects", "Cached objects and blocks");
        describe_counter!("awning_evictions_total", "Entries that the policy evicted");
        for (number, home) in self.memory.homes.iter().enumerate() {
            let labels = [("tier", "memory".to_owned()), ("partition", number.to_string())];
            gauge!("awning_cache_bytes", &labels).set(home.partition.used() as f64);
            gauge!("awning_cache_capacity_bytes", &labels).set(home.partition.capacity() as f64);
            gauge!("awning_cache_objects", &labels).set(home.partition.objects() as f64);
            counter!("awning_evictions_total", &labels).absolute(home.partition.evictions());
        }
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
        gauge!("awning_cluster_nodes").set(1.0);
    }
}
