//! The metrics that are read off the node's state at a scrape.

use awning_jobs::{Counts, JobStatus};
use awning_tiers::{Source, Tiers};
use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::Node;
use crate::policy::Policies;
use crate::status::usage;

/// Only the jobs used most recently get labels.
const JOB_LABELS: usize = 100;

/// Give it a fresh recorder each time, so that a policy or a job that is gone leaves no series behind. Blocks.
pub fn record_gauges(node: &Node) {
    record_tiers(&node.tiers);
    record_reads(&node.tiers);
    record_policy(&node.policies);
    record_jobs(node.jobs.statuses());

    let cluster = node.peers.as_ref().map(|peers| &peers.cluster);
    describe_gauge!("awning_cluster_nodes", "Nodes that serve this cache");
    gauge!("awning_cluster_nodes").set(cluster.map_or(1, |cluster| cluster.view().nodes.len()) as f64);
    describe_gauge!("awning_cluster_leased", "0 while this node has no lease in its cluster");
    gauge!("awning_cluster_leased").set(u8::from(cluster.is_none_or(|cluster| cluster.is_leased())));
}

fn record_jobs(jobs: Vec<JobStatus>) {
    describe_gauge!("awning_job_epoch", "The epoch whose plan the job asked for last");
    describe_gauge!("awning_job_coverage_ratio", "The share of the job's samples drawn at least once");
    describe_counter!("awning_job_reads_total", "The job's batch items, by where their bytes came from");
    describe_counter!("awning_job_origin_bytes_total", "Bytes fetched for the job");
    describe_counter!("awning_job_origin_requests_total", "Requests to the origin for the job");
    describe_gauge!("awning_job_wait_seconds", "How long the job's batches have waited for the origin");
    if jobs.is_empty() {
        record_job(String::new(), 0, 0.0, &Counts::default());
    }
    for JobStatus { job, epoch, coverage, counts, .. } in jobs.into_iter().take(JOB_LABELS) {
        record_job(job, epoch.unwrap_or(0), coverage, &counts);
    }
}

fn record_job(job: String, epoch: u32, coverage: f64, counts: &Counts) {
    for source in Source::ALL.map(Source::name) {
        let reads = counts.reads.get(source).copied().unwrap_or(0);
        counter!("awning_job_reads_total", "job" => job.clone(), "source" => source).absolute(reads);
    }
    let labels = [("job", job)];
    gauge!("awning_job_epoch", &labels).set(epoch);
    gauge!("awning_job_coverage_ratio", &labels).set(coverage);
    counter!("awning_job_origin_bytes_total", &labels).absolute(counts.origin_bytes);
    counter!("awning_job_origin_requests_total", &labels).absolute(counts.origin_requests);
    gauge!("awning_job_wait_seconds", &labels).set(counts.wait_seconds);
}

fn record_tiers(tiers: &Tiers) {
    describe_gauge!("awning_cache_bytes", "Bytes of the budget in use");
    describe_gauge!("awning_cache_capacity_bytes", "The budget");
    describe_gauge!("awning_cache_objects", "Cached objects and blocks");
    describe_counter!("awning_evictions_total", "Entries that the policy evicted");
    for (tier, parts) in usage(tiers) {
        for (number, usage) in parts.iter().enumerate() {
            let labels = [("tier", tier.to_owned()), ("partition", number.to_string())];
            gauge!("awning_cache_bytes", &labels).set(usage.bytes as f64);
            gauge!("awning_cache_capacity_bytes", &labels).set(usage.capacity as f64);
            gauge!("awning_cache_objects", &labels).set(usage.objects as f64);
            counter!("awning_evictions_total", &labels).absolute(usage.evictions);
        }
    }
}

fn record_reads(tiers: &Tiers) {
    describe_counter!("awning_reads_total", "Object reads and batch items, by where their bytes came from");
    describe_counter!("awning_read_bytes_total", "Bytes of those reads");
    describe_counter!("awning_numa_reads_total", "Hits, by whether the worker and the memory share a node");
    let counts = tiers.counts();
    for source in Source::ALL {
        counter!("awning_reads_total", "source" => source.name()).absolute(counts.reads(source));
        counter!("awning_read_bytes_total", "source" => source.name()).absolute(counts.bytes(source));
    }
    for (locality, hits) in ["local", "remote"].into_iter().zip(counts.localities()) {
        counter!("awning_numa_reads_total", "locality" => locality).absolute(hits);
    }
}

fn record_policy(policies: &Policies) {
    describe_gauge!("awning_policy_info", "The policy in force");
    let policy = policies.status();
    gauge!("awning_policy_info", "name" => policy.name, "sha256" => policy.sha256).set(1.0);
    if let Some(shadow) =
        policies.shadow().map(|shadow| shadow.counts).filter(|counts| counts.fault.is_none())
    {
        describe_gauge!("awning_shadow_hit_ratio", "Hit ratio on the shadow's sample of reads");
        gauge!("awning_shadow_hit_ratio", "role" => "shadow").set(shadow.hit_ratio);
        gauge!("awning_shadow_hit_ratio", "role" => "active").set(shadow.active_hit_ratio);
    }
}
