//! Opens the origins that the settings name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use awning_node::{PerOrigin, Terms};
use awning_origin::{Config, Endpoint, Mount, Origins};
use futures::future::try_join_all;

use super::args::Addressing;
use super::buckets::Bucket;
use super::config::Settings;

const DEFAULT_ORIGIN: &str = "./awning-data";
/// The name of the default origin where there is none.
const NO_ORIGIN: &str = "none";

pub(super) struct Opened {
    pub(super) origins: Arc<Origins>,
    /// By which folders and clusters know the default origin.
    pub(super) name: String,
    /// By which they know each bucket's own.
    pub(super) identities: BTreeMap<String, String>,
    pub(super) terms: PerOrigin<Terms>,
    /// The default origin's, which those that are added later share.
    pub(super) config: Config,
}

pub(super) fn ca_file(given: &Option<PathBuf>) -> Option<PathBuf> {
    given.clone().or(std::env::var_os("AWS_CA_BUNDLE").filter(|file| !file.is_empty()).map(Into::into))
}

fn addressing(style: Addressing) -> awning_origin::Addressing {
    match style {
        Addressing::Auto => awning_origin::Addressing::Auto,
        Addressing::Path => awning_origin::Addressing::Path,
        Addressing::Virtual => awning_origin::Addressing::Host,
    }
}

fn default_config(Settings { args, buckets, .. }: &Settings) -> Config {
    // Clients may take half of the open files, and the tiers and the admin port need some.
    let allowed = awning_numa::file_limit().map_or(u64::MAX, |files| files / 4 / (1 + buckets.len() as u64));
    Config {
        location: args.origin.first().cloned().unwrap_or_else(|| DEFAULT_ORIGIN.to_owned()),
        ca_file: ca_file(&args.origin_ca),
        keys: None,
        timeout: args.origin_timeout,
        connections: args.origin_connections.map_or(allowed.clamp(1, 2048) as usize, usize::from),
        addressing: addressing(args.origin_addressing),
        requester_pays: args.origin_requester_pays,
    }
}

fn bucket_config(bucket: &Bucket, default: &Config) -> Config {
    Config {
        location: bucket.url.clone(),
        ca_file: bucket.ca.clone().or(default.ca_file.clone()),
        keys: None,
        timeout: bucket.timeout.unwrap_or(default.timeout),
        connections: bucket.connections.unwrap_or(default.connections),
        addressing: bucket.addressing.map_or(default.addressing, addressing),
        requester_pays: bucket.requester_pays.unwrap_or(default.requester_pays),
    }
}

pub(super) async fn open(settings: &Settings) -> Result<Opened> {
    let (args, config) = (&settings.args, default_config(settings));
    warn_of_endpoint(settings);
    let has_others = !settings.buckets.is_empty() || args.admin_socket.is_some();
    let is_unwanted = args.origin.is_empty() && has_others && !std::fs::exists(DEFAULT_ORIGIN)?;
    let (default, name) =
        if is_unwanted { (None, NO_ORIGIN.to_owned()) } else { open_default(&config).await? };
    let origins = Arc::new(Origins::new(default));

    let mount = async |(name, bucket): (&String, &Bucket)| {
        let own = bucket_config(bucket, &config);
        let unusable = |error| anyhow!("cannot serve the bucket {name:?}: {error}");
        let mount = Mount::open(name, &own, bucket.options.clone()).await.map_err(unusable)?;
        mount.check_credentials().await.map_err(unusable)?;
        anyhow::Ok((mount, Terms { ttl: bucket.ttl.unwrap_or(args.ttl), connections: own.connections }))
    };
    let mut terms = PerOrigin::from(Terms { ttl: args.ttl, connections: config.connections });
    let mut identities = BTreeMap::new();
    for (mount, own) in try_join_all(settings.buckets.iter().map(mount)).await? {
        terms.buckets.insert(mount.name.clone(), own);
        identities.insert(mount.name.clone(), mount.identity.clone());
        origins.add(mount);
    }
    Ok(Opened { origins, name, identities, terms, config })
}

async fn open_default(config: &Config) -> Result<(Option<Endpoint>, String)> {
    if config.location == DEFAULT_ORIGIN {
        std::fs::create_dir_all(DEFAULT_ORIGIN)
            .with_context(|| format!("cannot make {DEFAULT_ORIGIN}; give --origin"))?;
    }
    let endpoint = Endpoint::open(config).await?;
    let name = match config.location.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", rest.trim_end_matches('/')).to_lowercase(),
        None => std::fs::canonicalize(&config.location)?.to_string_lossy().into_owned(),
    };
    Ok((Some(endpoint), name))
}

/// It cannot be followed, since it often names this very proxy.
fn warn_of_endpoint(Settings { args, buckets, .. }: &Settings) {
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|url| !url.is_empty());
    if args.origin.iter().chain(buckets.values().map(|it| &it.url)).any(|url| url.starts_with("s3://"))
        && let Some(name) = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].into_iter().find(is_set)
    {
        tracing::warn!(
            "{name} is not used, and s3:// is AWS itself; for another server, give its URL as --origin"
        );
    }
}
