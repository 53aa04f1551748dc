//! The node's state at one moment, as JSON.

use std::sync::Arc;

use awning_cluster::Peer;
use awning_core::{Result, blocking};
use awning_tiers::{Source, Tiers, Usage};
use serde_json::{Value, json};

use crate::Node;
use crate::messages::{Call, NodeStatus};

/// Each partition's and each drive's, by tier.
pub(crate) fn usage(tiers: &Tiers) -> [(&'static str, Vec<Usage>); 2] {
    [
        ("memory", tiers.partitions().map(|(_, it)| it).collect()),
        ("disk", tiers.drives().map(|(_, it)| it).collect()),
    ]
}

fn total(parts: &[Usage]) -> Usage {
    let sum = |of: fn(&Usage) -> u64| parts.iter().map(of).sum();
    Usage {
        capacity: sum(|it| it.capacity),
        bytes: sum(|it| it.bytes),
        objects: sum(|it| it.objects),
        evictions: sum(|it| it.evictions),
    }
}

fn with_usage(usage: Usage, mut fields: Value) -> Value {
    if let (Value::Object(fields), Value::Object(own)) = (&mut fields, json!(usage)) {
        fields.extend(own);
    }
    fields
}

pub(crate) fn node_status(tiers: &Tiers) -> NodeStatus {
    let larger = usage(tiers).iter().map(|(_, parts)| total(parts)).max_by_key(|it| it.capacity);
    let reads = |is_counted: fn(Source) -> bool| {
        Source::ALL
            .into_iter()
            .filter(|&source| is_counted(source))
            .map(|source| tiers.counts().reads(source))
            .sum()
    };
    NodeStatus {
        usage: larger.unwrap_or_default(),
        cached_reads: reads(Source::is_cached),
        reads: reads(|_| true),
    }
}

async fn peer_statuses(node: &Node) -> Vec<Value> {
    let Some(peers) = &node.peers else { return Vec::new() };
    peers.cluster.refresh().await;
    let mut answers = peers.ask_all(&Call::Status).await;
    let nodes = peers.cluster.view().nodes.clone();
    let total: u64 = nodes.iter().map(|peer| peer.member.capacity).sum();
    let describe = |peer: &Arc<Peer>| {
        let answer = match answers.iter().position(|(other, _)| Arc::ptr_eq(other, peer)) {
            Some(at) => Some(answers.swap_remove(at).1),
            None => peer.is_me.then(|| node_status(&node.tiers)),
        };
        let reachable = answer.is_some();
        let NodeStatus { usage, reads, cached_reads } = answer.unwrap_or_default();
        let member = &peer.member;
        let fields = json!({
            "address": member.address, "host": member.host, "self": peer.is_me, "reachable": reachable,
            "share": member.capacity as f64 / total as f64, "reads": reads,
            "hit_ratio": cached_reads as f64 / reads.max(1) as f64,
        });
        with_usage(Usage { capacity: member.capacity, ..usage }, fields)
    };
    nodes.iter().map(describe).collect()
}

pub async fn status(node: &Arc<Node>) -> Result<Value> {
    let own = node.clone();
    let (peers, jobs) = tokio::join!(peer_statuses(node), blocking(move || Ok(own.jobs.statuses())));
    let tiers = usage(&node.tiers).into_iter().filter(|(_, parts)| !parts.is_empty());
    let tiers = tiers.map(|(tier, parts)| with_usage(total(&parts), json!({ "tier": tier })));
    let partitions = node.tiers.partitions().enumerate().map(|(number, (home, usage))| {
        with_usage(usage, json!({ "partition": number, "node": home.id, "cpus": home.cpus }))
    });
    let drives = node.tiers.drives().enumerate().map(|(number, (drive, usage))| {
        let path = drive.path.to_string_lossy();
        with_usage(
            usage,
            json!({ "drive": number, "path": path, "node": drive.node.id, "direct_io": drive.is_direct() }),
        )
    });
    let cluster = node.peers.as_ref().map(|peers| {
        let error = peers.cluster.check_lease().err().map(|error| error.to_string());
        json!({ "address": peers.cluster.me().address, "leased": error.is_none(), "error": error })
    });
    Ok(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "tiers": Value::from_iter(tiers),
        "partitions": Value::from_iter(partitions),
        "buckets": node.origins.statuses(),
        "drives": Value::from_iter(drives),
        "policy": node.policies.status(),
        "shadow": node.policies.shadow(),
        "jobs": jobs?,
        "cluster": cluster,
        "peers": peers,
    }))
}
