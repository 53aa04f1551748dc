//! Makes the node's configuration of the settings: its tiers, and where it keeps its state.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use awning_cluster::{Cluster, Member};
use awning_disk::{Folder, Kind, Logs};
use awning_node::{Config, Store};
use awning_numa::{Node, Topology};
use awning_tiers::DiskConfig;
use bytesize::ByteSize;

use super::config::Settings;
use super::origins::{Opened, ca_file};
use crate::usage::Usage;

const LEAST_DRIVE: u64 = 1 << 20;

/// What the flags' own parsers cannot see.
pub(super) fn check(Settings { args, keys, cluster_secret, .. }: &Settings) -> Result<(), Usage> {
    let (disk, cluster) = (&args.disk, &args.cluster);
    let is_open = !keys.is_empty() || !args.listen.ip().is_loopback();
    let problem = match disk.disk {
        _ if args.origin.len() > 1 => {
            "--origin is given more than once; give each further origin as --bucket NAME=URL"
        }
        None if !disk.disk_dir.is_empty() => "--disk-dir needs --disk, the most that it may hold",
        Some(_) if disk.disk_dir.is_empty() => "--disk needs --disk-dir, a folder for it",
        Some(size) if size / (disk.disk_dir.len() as u64) < LEAST_DRIVE => {
            "--disk must give each drive at least 1MiB"
        }
        None if disk.direct_reads => "--direct-reads needs a disk tier; give --disk-dir and --disk",
        _ if cluster.cluster.is_none() && cluster.advertise.is_some() => "--advertise needs --cluster",
        _ if cluster.cluster.is_none() => return Ok(()),
        _ if args.admin_socket.is_some() => {
            "--admin-socket adds origins to one node alone; in a cluster, give every node --bucket"
        }
        _ if cluster.advertise.is_none() && args.listen.ip().is_unspecified() => {
            "other nodes cannot reach the --listen address; give --advertise HOST:PORT"
        }
        _ if cluster_secret.is_none() && is_open => {
            "set AWNING_CLUSTER_SECRET, the same on all nodes, so that peers know each other"
        }
        _ => return Ok(()),
    };
    Err(Usage(problem.into()))
}

/// `address` is the data port's.
pub(super) fn config(
    settings: &Settings,
    policy: awning_wasm::Policy,
    opened: &Opened,
    address: SocketAddr,
) -> Result<Config> {
    let (args, limit) = (&settings.args, awning_numa::memory_limit());
    let share = |given: Option<u64>, part: u64| {
        given
            .or(limit.map(|limit| limit / part))
            .context("cannot tell the machine's memory; give --memory and --job-memory")
    };
    let (memory, nodes) = (share(args.memory, 4)?, awning_numa::usable_nodes());
    let partitions: Vec<_> =
        nodes.iter().cycle().take(args.partitions.map_or(nodes.len(), usize::from)).cloned().collect();
    let job_memory = share(args.job_memory, 8)?;
    warn_of_shortage(memory, limit, &partitions);
    let folders = args.disk.disk_dir.iter().map(|path| Folder::open(path, Kind::Disk, &opened.name));
    let disk = DiskConfig {
        folders: folders.collect::<Result<_, _>>()?,
        capacity: args.disk.disk.unwrap_or(0),
        write_rate: args.disk.disk_write_rate,
        is_shared: args.disk.direct_reads,
        index_memory: job_memory,
        // Twice what a job prefetches, which waits in the buffers that it was read into.
        buffer_memory: memory / 32,
    };
    let member = Member {
        id: Member::new_id(),
        address: args.cluster.advertise.clone().unwrap_or_else(|| address.to_string()),
        host: awning_numa::host_name(),
        is_tls: args.tls_cert.is_some(),
        capacity: memory.max(disk.capacity),
        partitions: partitions.iter().map(|node| node.id).collect(),
        lease: args.cluster.cluster_lease,
        protocol: awning_cluster::PROTOCOL,
        declares: true,
    };
    let limits = &args.limits;
    Ok(Config {
        origins: opened.origins.clone(),
        terms: opened.terms.clone(),
        identities: opened.identities.clone(),
        lease_time: args.disk.direct_reads.then_some(args.disk.lease_time),
        memory,
        partitions,
        serve_stale: args.serve_stale,
        jobs: awning_jobs::Limits {
            memory: job_memory,
            jobs: limits.max_jobs,
            samples: limits.max_samples,
            batch: limits.max_batch,
            expiry: limits.job_expiry,
        },
        disk,
        store: store(settings, opened, member)?,
        policy,
        policy_is_given: args.policy.is_some() || !args.policy_param.is_empty(),
    })
}

fn warn_of_shortage(memory: u64, limit: Option<u64>, partitions: &[Node]) {
    if let Some(limit) = limit.filter(|&limit| memory > limit) {
        let [memory, limit] = [memory, limit].map(ByteSize);
        return tracing::warn!(
            "--memory is {memory}, but this process may use only {limit}; it will be killed when the cache outgrows that"
        );
    }
    for node in Topology::read("/".as_ref()).nodes {
        let count = partitions.iter().filter(|home| home.id == Some(node.id)).count();
        let [share, own] = [memory / partitions.len() as u64 * count as u64, node.memory].map(ByteSize);
        if share > own {
            tracing::warn!(
                "node {} has {own}, but its share of --memory is {share}, so the rest will be remote memory; lower --memory",
                node.id
            );
        }
    }
}

fn store(Settings { args, cluster_secret, .. }: &Settings, opened: &Opened, member: Member) -> Result<Store> {
    let Some(url) = args.cluster.cluster.clone() else {
        let Some(path) = &args.disk.state_dir else { return Ok(Store::None) };
        return Ok(Store::Folder(Arc::new(Logs::open(Folder::open(path, Kind::State, &opened.name)?)?)));
    };
    if args.disk.state_dir.is_some() {
        tracing::warn!("--state-dir is not used: in a cluster, Valkey and the nodes hold the state");
    }
    let ca_file = ca_file(&args.cluster.cluster_ca);
    // Nodes often share one self-signed certificate.
    let tls = Arc::new(awning_origin::tls_client(ca_file.as_deref().or(args.tls_cert.as_deref()))?);
    let (secret, origin) = (cluster_secret.clone().unwrap_or_default(), opened.name.clone());
    let buckets: Vec<_> = opened.identities.iter().map(|(name, origin)| format!("{name}={origin}")).collect();
    match Cluster::new(awning_cluster::Config {
        url,
        ca_file,
        tls,
        secret,
        origin,
        buckets: buckets.join(" "),
        member,
    }) {
        Ok(cluster) => Ok(Store::Cluster(cluster)),
        Err(error) => bail!(Usage(error.to_string())),
    }
}
