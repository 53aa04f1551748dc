//! `awning serve`: wires the origin, the engine and the two ports together.

mod args;
mod config;
mod connection;
mod tls;
mod workers;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub(crate) use args::Args;
use awning_admin::{Admin, Metrics};
use awning_engine::Engine;
use awning_origin::Origin;
use awning_s3::{Access, AccessLog, Service};
use config::Settings;
use connection::Connections;
use hyper::service::service_fn;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use workers::Workers;

use crate::{Usage, logging, output, policy};

const DEFAULT_ORIGIN: &str = "./awning-data";
const BACKLOG: u32 = 4096;
const DRAIN: Duration = Duration::from_secs(25);

pub(crate) async fn run(flags: &Args, given: &clap::ArgMatches) -> Result<()> {
    let Settings { args, keys, admin_token } = config::settings(flags.config.as_deref(), given)?;
    check_exposure(&args, !keys.is_empty(), admin_token.is_some())?;
    let tls = match (&args.tls_cert, &args.tls_key) {
        (Some(certificate), Some(key)) => Some(tls::acceptor(certificate, key)?),
        (None, None) => None,
        _ => bail!(Usage("give both --tls-cert and --tls-key, or neither".into())),
    };
    let (data, admin) = (listen(args.listen, "--listen")?, listen(args.admin_listen, "--admin-listen")?);
    let policy = policy::load(&args.policy, &args.policy_param)?;
    awning_numa::raise_file_limit();
    logging::start(args.log_format);
    let metrics = Metrics::install()?;
    let log = args
        .access_log
        .as_ref()
        .map(|path| AccessLog::open(path).with_context(|| format!("cannot open --access-log {path:?}")));
    let (log, config, origin) = (log.transpose()?, engine_config(&args)?, open_origin(&args).await?);
    if keys.is_empty() && origin.has_credentials() {
        let who = if args.listen.ip().is_loopback() {
            "every user of this machine"
        } else {
            "anyone who can reach the port"
        };
        tracing::warn!(
            "the proxy has no keys, so {who} can use the origin's credentials; set AWNING_ACCESS_KEY and AWNING_SECRET_KEY"
        );
    }

    let workers = Workers::start(&config.partitions)?;
    let engine =
        Engine::start(config, origin, policy).await.map_err(|error| anyhow!("{}", error.message()))?;
    let domain = args
        .domain
        .as_ref()
        .and_then(|domain| domain.split(':').next())
        .map(|name| name.trim_matches('.').to_lowercase());
    let access = Access { keys, read_only: args.read_only, allow_anonymous: args.allow_anonymous, domain };
    // It lives as long as the process, and a plain reference spares each request a shared count.
    let service: &Service = Box::leak(Box::new(Service::new(engine.clone(), access, log.clone())));
    let router =
        Admin { engine, metrics, token: admin_token, allow_anonymous: args.allow_anonymous }.router();

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let scheme = if tls.is_some() { "https" } else { "http" };
    output::line(format_args!(
        "Serving S3 at {scheme}://{} and admin at {scheme}://{}",
        data.local_addr()?,
        admin.local_addr()?
    ));
    let connections = Connections::new(tls);
    loop {
        tokio::select! {
            stream = accept(&data) => {
                let handle = service_fn(move |request| async move { Ok::<_, std::convert::Infallible>(service.handle(request).await) });
                let connection = connections.prepare(handle);
                workers.dispatch(stream, move |stream| connection.serve(stream));
            }
            stream = accept(&admin) => {
                tokio::spawn(connections.prepare(TowerToHyperService::new(router.clone())).serve(stream));
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    drop((data, admin));
    tokio::select! {
        () = connections.drain() => {}
        () = tokio::time::sleep(DRAIN) => tracing::warn!("requests are still running after {DRAIN:?}; stopping anyway"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    log.inspect(AccessLog::flush);
    Ok(())
}

fn check_exposure(args: &Args, has_keys: bool, has_token: bool) -> Result<(), Usage> {
    let ports = [
        ("--listen", args.listen, has_keys, "AWNING_ACCESS_KEY and AWNING_SECRET_KEY"),
        ("--admin-listen", args.admin_listen, has_token, "AWNING_ADMIN_TOKEN"),
    ];
    match ports
        .iter()
        .find(|(_, address, guarded, _)| !guarded && !args.allow_anonymous && !address.ip().is_loopback())
    {
        Some((flag, address, _, secret)) => Err(Usage(format!(
            "{flag} {address} is open to other machines; set {secret}, or pass --allow-anonymous"
        ))),
        None => Ok(()),
    }
}

fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().map_err(|error| anyhow!("cannot listen on {address}: {error}; give {flag} another address"))
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn engine_config(args: &Args) -> Result<awning_engine::Config> {
    let (limit, nodes) = (awning_numa::memory_limit(), awning_numa::usable_nodes());
    let share = |given: Option<u64>, part: u64| {
        given
            .or(limit.map(|limit| limit / part))
            .context("cannot tell the machine's memory; give --memory and --job-memory")
    };
    let memory = share(args.memory, 4)?;
    if let Some(limit) = limit.filter(|&limit| memory > limit) {
        let [memory, limit] = [memory, limit].map(bytesize::ByteSize);
        tracing::warn!(
            "--memory is {memory}, but this process may use only {limit}; it will be killed when the cache outgrows that"
        );
    }
    let partitions =
        nodes.iter().cycle().take(args.partitions.map_or(nodes.len(), usize::from)).cloned().collect();
    Ok(awning_engine::Config {
        memory,
        job_memory: share(args.job_memory, 8)?,
        partitions,
        ttl: args.ttl,
        serve_stale: args.serve_stale,
    })
}

async fn open_origin(args: &Args) -> Result<Origin> {
    let location = args.origin.clone().unwrap_or_else(|| DEFAULT_ORIGIN.to_owned());
    if location == DEFAULT_ORIGIN {
        std::fs::create_dir_all(DEFAULT_ORIGIN)
            .with_context(|| format!("cannot make {DEFAULT_ORIGIN}; give --origin"))?;
    }
    let bundle = std::env::var_os("AWS_CA_BUNDLE").filter(|file| !file.is_empty());
    let ca_file = args.origin_ca.clone().or(bundle.map(Into::into));
    Ok(Origin::open(&awning_origin::Config { location, ca_file, timeout: args.origin_timeout }).await?)
}
