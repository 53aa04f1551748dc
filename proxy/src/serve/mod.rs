//! `awning serve`: wires the origin, the engine and the two ports together.

mod args;
mod config;
mod connection;
mod listeners;
mod tls;
mod workers;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub(crate) use args::Args;
use awning_admin::{Admin, Metrics};
use awning_engine::Engine;
use awning_origin::Origin;
use awning_s3::{Access, AccessLog, Service};
use config::Settings;
use listeners::Listener;
use tokio::signal::unix::{SignalKind, signal};
use workers::Workers;

use crate::{Usage, logging, output, policy};

const DEFAULT_ORIGIN: &str = "./awning-data";
const DRAIN: Duration = Duration::from_secs(25);

pub(crate) async fn run(flags: &Args, given: &clap::ArgMatches) -> Result<()> {
    let Settings { args, keys, admin_token } = config::settings(flags.config.as_deref(), given)?;
    check_exposure(&args, !keys.is_empty(), admin_token.is_some())?;
    let tls = match (&args.tls_cert, &args.tls_key) {
        (Some(certificate), Some(key)) => Some(tls::acceptor(certificate, key)?),
        (None, None) => None,
        _ => bail!(Usage("give both --tls-cert and --tls-key, or neither".into())),
    };
    let (data, data_address) = Listener::tcp(args.listen, "--listen")?;
    let (admin, admin_address) = Listener::tcp(args.admin_listen, "--admin-listen")?;
    let unix = Listener::unix(args.unix_socket.as_deref())?;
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
    let service: &'static Service = Box::leak(Box::new(Service::new(engine.clone(), access, log.clone())));
    let router =
        Admin { engine, metrics, token: admin_token, allow_anonymous: args.allow_anonymous }.router();

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let scheme = if tls.is_some() { "https" } else { "http" };
    output::line(format_args!(
        "Serving S3 at {scheme}://{data_address} and admin at {scheme}://{admin_address}"
    ));
    // Each connection holds a receiver, so the channel closes when the last one has ended.
    let stop = tokio::sync::watch::Sender::new(());
    let serve_data = |stream| {
        let (tls, stop) = (tls.clone(), stop.subscribe());
        workers.dispatch(stream, move |stream| async move {
            if let Some(stream) = stream.secure(tls).await {
                service.serve(stream, stop).await;
            }
        });
    };
    let serve_admin = |stream: connection::Stream| {
        let (tls, stop, router) = (tls.clone(), stop.subscribe(), router.clone());
        tokio::spawn(async move {
            if let Some(stream) = stream.secure(tls).await {
                stream.serve_admin(router, stop).await;
            }
        });
    };
    loop {
        tokio::select! {
            stream = data.accept() => serve_data(stream),
            stream = unix.accept() => serve_data(stream),
            stream = admin.accept() => serve_admin(stream),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    drop((data, unix, admin));
    stop.send_replace(());
    tokio::select! {
        () = stop.closed() => {}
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
    Ok(Origin::open(&awning_origin::Config { location, ca_file, keys: None, timeout: args.origin_timeout })
        .await?)
}
