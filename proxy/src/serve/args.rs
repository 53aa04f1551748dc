//! The flags of `awning serve`. Each is also `AWNING_<FLAG>` and a key of the config file.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::{logging, values};

#[derive(clap::Parser)]
#[command(args_override_self = true)]
#[command(
    after_help = "Secrets have no flags: set AWNING_ACCESS_KEY, AWNING_SECRET_KEY, AWNING_ADMIN_TOKEN and AWNING_CLUSTER_SECRET, or use --config."
)]
pub(crate) struct Args {
    /// A TOML file of these settings, and of keys. Flags and the environment beat it
    #[arg(long, env = "AWNING_CONFIG", value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// A directory whose subfolders are buckets, s3:// for AWS, or http(s)://host:port [default: ./awning-data]
    #[arg(long, env = "AWNING_ORIGIN")]
    pub(super) origin: Vec<String>,
    /// Serve URL as the bucket NAME: s3://, http(s)://, gs://, az://, hf:// or a folder. Other names go to --origin
    #[arg(long, env = "AWNING_BUCKET", hide_env_values = true, value_name = "NAME=URL")]
    pub(super) bucket: Vec<String>,
    /// PEM certificates to trust for the origin, beside the system's [default: $AWS_CA_BUNDLE]
    #[arg(long, env = "AWNING_ORIGIN_CA", value_name = "FILE")]
    pub(super) origin_ca: Option<PathBuf>,
    /// How long the origin may be silent, and how long a request to it is retried
    #[arg(long, env = "AWNING_ORIGIN_TIMEOUT", default_value = "10s", value_name = "DURATION", value_parser = values::timeout)]
    pub(super) origin_timeout: Duration,
    /// The most connections to one origin [default: 2048, or its share of a quarter of the limit on open files]
    #[arg(long, env = "AWNING_ORIGIN_CONNECTIONS", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) origin_connections: Option<u16>,
    /// Where the origin's URLs name the bucket
    #[arg(long, env = "AWNING_ORIGIN_ADDRESSING", default_value = "auto", value_name = "STYLE")]
    pub(super) origin_addressing: Addressing,
    /// Agree to pay for the requests to requester-pays buckets
    #[arg(long, env = "AWNING_ORIGIN_REQUESTER_PAYS", value_parser = BoolishValueParser::new())]
    pub(super) origin_requester_pays: bool,
    /// The address of the S3 and training routes
    #[arg(long, env = "AWNING_LISTEN", default_value = "127.0.0.1:8640", value_name = "ADDRESS", value_parser = values::address)]
    pub(super) listen: SocketAddr,
    /// Also serve the S3 and training routes on this Unix socket, without TLS
    #[arg(long, env = "AWNING_UNIX_SOCKET", value_name = "PATH")]
    pub(super) unix_socket: Option<PathBuf>,
    /// The address of the admin routes and the metrics
    #[arg(long, env = "AWNING_ADMIN_LISTEN", default_value = "127.0.0.1:8641", value_name = "ADDRESS", value_parser = values::address)]
    pub(super) admin_listen: SocketAddr,
    /// Also serve the admin routes on this Unix socket, where the proxy's own user can add origins
    #[arg(long, env = "AWNING_ADMIN_SOCKET", value_name = "PATH")]
    pub(super) admin_socket: Option<PathBuf>,
    /// Also serve virtual-host style, as BUCKET.DOMAIN
    #[arg(long, env = "AWNING_DOMAIN")]
    pub(super) domain: Option<String>,
    /// The budget for cached objects, with their keys and headers [default: a quarter of the machine's or cgroup's]
    #[arg(long, env = "AWNING_MEMORY", value_name = "SIZE", value_parser = values::budget)]
    pub(super) memory: Option<u64>,
    /// The budget for jobs, scores, plans and policy instances [default: an eighth of the machine's or cgroup's]
    #[arg(long, env = "AWNING_JOB_MEMORY", value_name = "SIZE", value_parser = values::budget)]
    pub(super) job_memory: Option<u64>,
    /// How many parts the cache has. They are dealt round the NUMA nodes [default: one per node]
    #[arg(long, env = "AWNING_PARTITIONS", value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(super) partitions: Option<u16>,
    /// A built-in policy or a .wasm file [default: shade]
    #[arg(long, env = "AWNING_POLICY", value_name = "NAME|FILE")]
    pub(super) policy: Option<String>,
    /// A parameter of the policy
    #[arg(long, env = "AWNING_POLICY_PARAM", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = values::param)]
    pub(super) policy_param: Vec<(String, String)>,
    /// How long a change made behind the proxy may go unseen. 0 checks on every read; forever never does
    #[arg(long, env = "AWNING_TTL", default_value = "10m", value_name = "DURATION", value_parser = values::duration_or_forever)]
    pub(super) ttl: Duration,
    /// How far past the TTL an object may be served while the origin is down
    #[arg(long, env = "AWNING_SERVE_STALE", default_value = "0", value_name = "DURATION", value_parser = values::duration_or_forever)]
    pub(super) serve_stale: Duration,
    /// A PEM certificate chain for both ports. It is read again when it changes
    #[arg(long, env = "AWNING_TLS_CERT", value_name = "FILE")]
    pub(super) tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, env = "AWNING_TLS_KEY", value_name = "FILE")]
    pub(super) tls_key: Option<PathBuf>,
    /// Refuse every write
    #[arg(long, env = "AWNING_READ_ONLY", value_parser = BoolishValueParser::new())]
    pub(super) read_only: bool,
    /// Let anyone who can reach a port without keys or a token use it
    #[arg(long, env = "AWNING_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new())]
    pub(super) allow_anonymous: bool,
    /// Append a line of JSON for each request
    #[arg(long, env = "AWNING_ACCESS_LOG", value_name = "FILE")]
    pub(super) access_log: Option<PathBuf>,
    /// The form of the log on standard error
    #[arg(long, env = "AWNING_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub(super) log_format: logging::Format,
    #[command(flatten)]
    pub(super) disk: Disk,
    #[command(flatten)]
    pub(super) cluster: Cluster,
    #[command(flatten)]
    pub(super) limits: Limits,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Addressing {
    Auto,
    Path,
    Virtual,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Disk")]
pub(super) struct Disk {
    /// Keep jobs, scores, plans and the policy here, so that they survive a restart
    #[arg(long, env = "AWNING_STATE_DIR", value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// A folder for the disk tier. Give one on each drive
    #[arg(long, env = "AWNING_DISK_DIR", value_name = "DIR", value_delimiter = ',')]
    pub(super) disk_dir: Vec<PathBuf>,
    /// The disk tier's budget, for all drives together
    #[arg(long, env = "AWNING_DISK", value_name = "SIZE", value_parser = values::budget)]
    pub(super) disk: Option<u64>,
    /// The most that is written to a drive in a second
    #[arg(long, env = "AWNING_DISK_WRITE_RATE", default_value = "512MiB", value_name = "SIZE", value_parser = values::budget)]
    pub(super) disk_write_rate: u64,
    /// Let clients on this host read the disk tier's files, and so all that it holds
    #[arg(long, env = "AWNING_DIRECT_READS", value_parser = BoolishValueParser::new())]
    pub(super) direct_reads: bool,
    /// How long a direct read may take
    #[arg(long, env = "AWNING_LEASE_TIME", default_value = "30s", value_name = "DURATION", value_parser = values::timeout)]
    pub(super) lease_time: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct Cluster {
    /// Pool with other nodes through Valkey or Redis: redis://, redis+sentinel:// or redis+cluster://, or rediss for TLS
    #[arg(long, env = "AWNING_CLUSTER", hide_env_values = true, value_name = "URL")]
    pub(super) cluster: Option<String>,
    /// Where other nodes reach this one's data port [default: the --listen address]
    #[arg(long, env = "AWNING_ADVERTISE", value_name = "HOST:PORT", value_parser = values::host_and_port)]
    pub(super) advertise: Option<String>,
    /// How long a silent node still counts as a member
    #[arg(long, env = "AWNING_CLUSTER_LEASE", default_value = "5s", value_name = "DURATION", value_parser = values::lease)]
    pub(super) cluster_lease: Duration,
    /// PEM certificates to trust for Valkey and for other nodes [default: $AWS_CA_BUNDLE]
    #[arg(long, env = "AWNING_CLUSTER_CA", value_name = "FILE")]
    pub(super) cluster_ca: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(super) struct Limits {
    /// The longest body of /job or /plan
    #[arg(long, env = "AWNING_MAX_JOB_BODY", default_value = "512MiB", value_name = "SIZE", value_parser = values::size)]
    pub(super) max_job_body: u64,
    /// The longest body of the other training routes
    #[arg(long, env = "AWNING_MAX_BODY", default_value = "64MiB", value_name = "SIZE", value_parser = values::size)]
    pub(super) max_body: u64,
    /// The largest policy that may be uploaded
    #[arg(long, env = "AWNING_MAX_MODULE", default_value = "64MiB", value_name = "SIZE", value_parser = values::size)]
    pub(super) max_module: u64,
    /// The most samples in a job
    #[arg(long, env = "AWNING_MAX_SAMPLES", default_value = "200000000", value_name = "COUNT", value_parser = values::count)]
    pub(super) max_samples: usize,
    /// The most jobs
    #[arg(long, env = "AWNING_MAX_JOBS", default_value = "1000", value_name = "COUNT", value_parser = values::count)]
    pub(super) max_jobs: usize,
    /// The most items in a request to /batch or /locate
    #[arg(long, env = "AWNING_MAX_BATCH", default_value = "65536", value_name = "COUNT", value_parser = values::count)]
    pub(super) max_batch: usize,
    /// The most connections to the data port
    #[arg(long, env = "AWNING_MAX_CONNECTIONS", default_value = "10000", value_name = "COUNT", value_parser = values::count)]
    pub(super) max_connections: usize,
    /// How long a client has for a request's head, and a new connection for its first
    #[arg(long, env = "AWNING_HEADER_TIMEOUT", default_value = "30s", value_name = "DURATION", value_parser = values::timeout)]
    pub(super) header_timeout: Duration,
    /// How long a connection may be idle between requests
    #[arg(long, env = "AWNING_IDLE_TIMEOUT", default_value = "10m", value_name = "DURATION", value_parser = values::timeout)]
    pub(super) idle_timeout: Duration,
    /// How long a job may be idle before it is forgotten
    #[arg(long, env = "AWNING_JOB_EXPIRY", default_value = "24h", value_name = "DURATION", value_parser = values::expiry)]
    pub(super) job_expiry: Duration,
}
