//! Makes the node's configuration of the settings: its origin, its tiers, and where it keeps its state.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use awning_cluster::{Cluster, Member};
use awning_disk::{Folder, Kind, Logs};
use awning_node::{Config, Store};
use awning_numa::{Node, Topology};
use awning_origin::Endpoint;
use awning_tiers::DiskConfig;
use bytesize::ByteSize;

use super::args::{Addressing, Args};
use super::config::Settings;
use crate::usage::Usage;

const DEFAULT_ORIGIN: &str = "./awning-data";
const LEAST_DRIVE: u64 = 1 << 20;

fn ca_file(given: &Option<PathBuf>) -> Option<PathBuf> {
    given.clone().or(std::env::var_os("AWS_CA_BUNDLE").filter(|file| !file.is_empty()).map(Into::into))
}

/// Clients may take half of the open files, and the tiers and the admin port need some.
fn origin_connections(args: &Args) -> usize {
    let allowed = awning_numa::file_limit().map_or(u64::MAX, |files| files / 4);
    args.origin_connections.map_or(allowed.clamp(1, 2048) as usize, usize::from)
}

/// Also gives the name by which folders and clusters know the origin.
pub(super) async fn open_origin(args: &Args) -> Result<(Arc<Endpoint>, String)> {
    let location = args.origin.first().cloned().unwrap_or_else(|| DEFAULT_ORIGIN.to_owned());
    if location == DEFAULT_ORIGIN {
        std::fs::create_dir_all(DEFAULT_ORIGIN)
            .with_context(|| format!("cannot make {DEFAULT_ORIGIN}; give --origin"))?;
    }
    // It cannot be followed, since it often names this very proxy.
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|url| !url.is_empty());
    if location == "s3://"
        && let Some(name) = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].into_iter().find(is_set)
    {
        tracing::warn!(
            "{name} is not used, and s3:// is AWS itself; for another server, give its URL as --origin"
        );
    }
    let config = awning_origin::Config {
        location,
        ca_file: ca_file(&args.origin_ca),
        keys: None,
        timeout: args.origin_timeout,
        connections: origin_connections(args),
        addressing: match args.origin_addressing {
            Addressing::Auto => awning_origin::Addressing::Auto,
            Addressing::Path => awning_origin::Addressing::Path,
            Addressing::Virtual => awning_origin::Addressing::Host,
        },
        requester_pays: args.origin_requester_pays,
    };
    let origin = Arc::new(Endpoint::open(&config).await?);
    let name = match config.location.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", rest.trim_end_matches('/')).to_lowercase(),
        None => std::fs::canonicalize(&config.location)?.to_string_lossy().into_owned(),
    };
    Ok((origin, name))
}

/// What the flags' own parsers cannot see.
pub(super) fn check(Settings { args, keys, cluster_secret, .. }: &Settings) -> Result<(), Usage> {
    let (disk, cluster) = (&args.disk, &args.cluster);
    let is_open = !keys.is_empty() || !args.listen.ip().is_loopback();
    let problem = match disk.disk {
        _ if args.origin.len() > 1 => {
            "--origin is given more than once, but a proxy has one origin; start a proxy for each"
        }
        None if !disk.disk_dir.is_empty() => "--disk-dir needs --disk, the most that it may hold",
        Some(_) if disk.disk_dir.is_empty() => "--disk needs --disk-dir, a folder for it",
        Some(size) if size / (disk.disk_dir.len() as u64) < LEAST_DRIVE => {
            "--disk must give each drive at least 1MiB"
        }
        None if disk.direct_reads => "--direct-reads needs a disk tier; give --disk-dir and --disk",
        _ if cluster.cluster.is_none() && cluster.advertise.is_some() => "--advertise needs --cluster",
        _ if cluster.cluster.is_none() => return Ok(()),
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
    endpoint: Arc<Endpoint>,
    origin: &str,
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
    let folders = args.disk.disk_dir.iter().map(|path| Folder::open(path, Kind::Disk, origin));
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
    };
    let limits = &args.limits;
    Ok(Config {
        origin: endpoint.clone(),
        pass_through: Some(endpoint),
        origin_connections: origin_connections(args),
        lease_time: args.disk.direct_reads.then_some(args.disk.lease_time),
        memory,
        partitions,
        ttl: args.ttl,
        serve_stale: args.serve_stale,
        jobs: awning_jobs::Limits {
            memory: job_memory,
            jobs: limits.max_jobs,
            samples: limits.max_samples,
            batch: limits.max_batch,
            expiry: limits.job_expiry,
        },
        disk,
        store: store(settings, origin, member)?,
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
                "node {} has {own}, but its share of --memory is {share}; lower --memory",
                node.id
            );
        }
    }
}

fn store(Settings { args, cluster_secret, .. }: &Settings, origin: &str, member: Member) -> Result<Store> {
    let Some(url) = args.cluster.cluster.clone() else {
        let Some(path) = &args.disk.state_dir else { return Ok(Store::None) };
        return Ok(Store::Folder(Arc::new(Logs::open(Folder::open(path, Kind::State, origin)?)?)));
    };
    if args.disk.state_dir.is_some() {
        tracing::warn!("--state-dir is not used: in a cluster, Valkey and the nodes hold the state");
    }
    let ca_file = ca_file(&args.cluster.cluster_ca);
    // Nodes often share one self-signed certificate.
    let tls = Arc::new(awning_origin::tls_client(ca_file.as_deref().or(args.tls_cert.as_deref()))?);
    let (secret, origin) = (cluster_secret.clone().unwrap_or_default(), origin.to_owned());
    match Cluster::new(awning_cluster::Config { url, ca_file, tls, secret, origin, member }) {
        Ok(cluster) => Ok(Store::Cluster(cluster)),
        Err(error) => bail!(Usage(error.to_string())),
    }
}
