//! `awning serve`: wires the origin, the node and the two ports together.

mod args;
mod buckets;
mod config;
mod connection;
mod crowd;
mod lending;
mod listeners;
mod node;
mod origins;
mod tls;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub(crate) use args::Args;
use awning_admin::{Admin, Metrics};
use awning_node::{AddedOrigins, Node};
use awning_s3::{Access, AccessLog, Activity, Service};
use config::Settings;
use crowd::Crowd;
use listeners::Listener;
use tokio::signal::unix::{SignalKind, signal};
use workers::Workers;

use crate::usage::Usage;
use crate::{logging, output, policy};

/// So that a flood of them cannot use up the data port's files.
static ADMIN_CONNECTIONS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(1024);
const DRAIN: Duration = Duration::from_secs(25);

pub(crate) async fn run(flags: &Args, given: &clap::ArgMatches) -> Result<()> {
    let settings = config::settings(flags.config.as_deref(), given)?;
    let Settings { args, keys, admin_token, .. } = &settings;
    check_exposure(args, !keys.is_empty(), admin_token.is_some())?;
    node::check(&settings)?;
    // Caught, so that a file-size limit fails a write and does not kill the process.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let tls = match (&args.tls_cert, &args.tls_key) {
        (Some(certificate), Some(key)) => Some(tls::acceptor(certificate, key)?),
        (None, None) => None,
        _ => bail!(Usage("give both --tls-cert and --tls-key, or neither".into())),
    };
    let (data, data_address) = Listener::tcp(args.listen, "--listen")?;
    let (admin, admin_address) = Listener::tcp(args.admin_listen, "--admin-listen")?;
    let unix = Listener::unix(args.unix_socket.as_deref(), "--unix-socket")?;
    let admin_socket = Listener::private(args.admin_socket.as_deref(), "--admin-socket")?;
    let policy = policy::load(args.policy.as_deref().unwrap_or("shade"), &args.policy_param)?;
    awning_numa::raise_file_limit();
    // Once glibc has freed a block this large, it keeps twice as much free heap. Otherwise it hands the buffers
    // of misses back to the kernel, and faults them in again.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
    logging::start(args.log_format);
    let metrics = Metrics::install()?;
    let log = args
        .access_log
        .as_ref()
        .map(|path| AccessLog::open(path).with_context(|| format!("cannot open --access-log {path:?}")));
    let (log, opened) = (log.transpose()?, origins::open(&settings).await?);
    let config = node::config(&settings, policy, &opened, data_address)?;
    let state_dir = args.disk.state_dir.clone().filter(|_| args.admin_socket.is_some());
    let added = AddedOrigins::restore(opened.origins.clone(), opened.config, state_dir).await?;
    if keys.is_empty() && opened.origins.has_credentials() {
        let who = if args.listen.ip().is_loopback() {
            "every user of this machine"
        } else {
            "anyone who can reach the port"
        };
        tracing::warn!(
            "the proxy has no keys, so {who} can use the origin's credentials; set AWNING_ACCESS_KEY and AWNING_SECRET_KEY"
        );
    }

    let workers = Workers::start()?;
    let node = Node::start(config).await.map_err(|error| anyhow!("{}", error.message()))?;
    let domain = args
        .domain
        .as_ref()
        .and_then(|domain| domain.split(':').next())
        .map(|name| name.trim_matches('.').to_lowercase());
    let access = Access {
        keys: keys.clone(),
        read_only: args.read_only,
        allow_anonymous: args.allow_anonymous,
        domain,
    };
    let limits = awning_s3::Limits { job_body: args.limits.max_job_body, body: args.limits.max_body };
    // It lives as long as the process, and a plain reference spares each request a shared count.
    let service: &'static Service =
        Box::leak(Box::new(Service::new(node.clone(), access, log.clone(), limits)));
    let scheme = if tls.is_some() { "https" } else { "http" };
    let (port_routes, socket_routes) = Admin {
        node: node.clone(),
        added,
        metrics,
        endpoint: format!("{scheme}://{data_address}"),
        origin: opened.name,
        token: admin_token.clone(),
        allow_anonymous: args.allow_anonymous,
        max_module: args.limits.max_module,
    }
    .routers();

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    output::line(format_args!(
        "Serving S3 at {scheme}://{data_address} and admin at {scheme}://{admin_address}"
    ));
    // Each connection holds a receiver, so the channel closes when the last one has ended.
    let stop = tokio::sync::watch::Sender::new(());
    let (mut crowd, mut sweeps) = (Crowd::new(&args.limits), tokio::time::interval(crowd::SWEEP));
    let serve_data = |crowd: &mut Crowd<'_>, stream: connection::Stream| {
        if !crowd.make_room() {
            return stream.refuse(tls.clone());
        }
        let (tls, stop, activity) = (tls.clone(), stop.subscribe(), Arc::new(Activity::default()));
        let own = activity.clone();
        let task = workers.dispatch(stream, move |stream| async move {
            if let Some(stream) = stream.secure(tls).await {
                awning_s3::serve(service, stream, own, stop).await;
            }
        });
        task.into_iter().for_each(|task| crowd.add(activity.clone(), task));
    };
    let patience = args.limits.header_timeout;
    let serve_admin = |stream: connection::Stream, router: &awning_admin::Router| {
        let Ok(place) = ADMIN_CONNECTIONS.try_acquire() else { return };
        let (tls, stop, router) = (tls.clone(), stop.subscribe(), router.clone());
        tokio::spawn(async move {
            if let Ok(Some(stream)) = tokio::time::timeout(patience, stream.secure(tls)).await {
                stream.serve_admin(router, patience, stop).await;
            }
            drop(place);
        });
    };
    loop {
        tokio::select! {
            stream = data.accept() => serve_data(&mut crowd, stream),
            stream = unix.accept() => serve_data(&mut crowd, stream),
            _ = sweeps.tick() => crowd.sweep(),
            stream = admin.accept() => serve_admin(stream, &port_routes),
            stream = admin_socket.accept() => serve_admin(stream, &socket_routes),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    drop((data, unix, admin, admin_socket));
    let finish = async {
        node.leave().await;
        stop.send_replace(());
        if tokio::time::timeout(DRAIN, futures::future::join(crowd.close(), stop.closed())).await.is_err() {
            tracing::warn!("requests are still running after {DRAIN:?}; stopping anyway");
        }
        node.save().await;
    };
    tokio::select! {
        () = finish => {}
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
