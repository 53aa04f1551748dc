//! A bucket that has an origin of its own.

use std::sync::Arc;

use awning_core::check_confined;

use crate::cloud::Cloud;
use crate::directory::Directory;
use crate::endpoint::Kind;
use crate::hub::Hub;
use crate::location::Location;
use crate::meters::Meters;
use crate::remote::Remote;
use crate::scope::Scope;
use crate::{Config, Endpoint, OpenError, Options};

pub struct Mount {
    pub name: String,
    /// It names the same data whenever it is opened: a path is absolute, and a revision is a commit.
    pub url: String,
    /// The URL, and the account or server if the URL does not say which.
    pub identity: String,
    pub(crate) endpoint: Endpoint,
}

impl Mount {
    /// `config.location` is the URL.
    pub async fn open(name: &str, config: &Config, options: Options) -> Result<Self, OpenError> {
        Self::open_named(config, options, |_, _| name.to_owned()).await
    }

    /// `name` makes the bucket's name of its `url` and its `identity`.
    pub async fn open_named(
        config: &Config,
        mut options: Options,
        name: impl FnOnce(&str, &str) -> String,
    ) -> Result<Self, OpenError> {
        let (mut location, path) = Location::parse(&config.location)?;
        check_confined(path).map_err(|_| OpenError("its prefix has '..'".into()))?;
        let prefix =
            if path.is_empty() || path.ends_with('/') { path.to_owned() } else { format!("{path}/") };
        let meters = Arc::new(Meters::new());
        // A copy's source needs a bucket, even in a store that has no use for one.
        let mut bucket = Directory::OWN_BUCKET.to_owned();
        let kind = match &mut location {
            Location::S3 { server, bucket: own } => {
                let keys = match (options.remove("access_key"), options.remove("secret_key")) {
                    (Some(access), Some(secret)) => Some((access, secret)),
                    (None, None) => None,
                    _ => return Err(OpenError("give both access_key and secret_key, or neither".into())),
                };
                bucket.clone_from(own);
                let config = Config { location: server.clone(), keys, ..config.clone() };
                Kind::Remote(Box::new(Remote::open(&config, meters.clone()).await?))
            }
            Location::Gcs(bucket) => Kind::Cloud(Cloud::gcs(bucket, config, std::mem::take(&mut options))?),
            Location::Azure(container) => {
                Kind::Cloud(Cloud::azure(container, config, std::mem::take(&mut options))?)
            }
            Location::Hub(repository) => Kind::Hub(Box::new(
                Hub::open(repository, &prefix, config, &mut options, meters.clone()).await?,
            )),
            Location::Folder(path) => {
                let directory = Directory::open_as_bucket(path)?;
                *path = directory.path();
                Kind::Directory(Arc::new(directory))
            }
        };
        if let Some(option) = options.keys().next() {
            return Err(OpenError::unknown_option(option));
        }
        let url = if prefix.is_empty() { location.to_string() } else { format!("{location}/{prefix}") };
        let identity = match &kind {
            Kind::Cloud(Cloud { account: Some(account), .. }) => format!("{url} at {account}"),
            _ => url.clone(),
        };
        let name = name(&url, &identity);
        meters.count_apart(&name);
        let scope = Scope { name: name.clone(), bucket, prefix };
        Ok(Self { name, url, identity, endpoint: Endpoint::new(kind, meters, Some(scope)) })
    }

    /// Fails if it needs credentials, and none can be had.
    pub async fn check_credentials(&self) -> Result<(), OpenError> {
        if let Kind::Cloud(cloud) = &self.endpoint.kind { cloud.check_credentials().await } else { Ok(()) }
    }

    /// Splits a URL into that of its store's bucket, repository or folder, and the path within that.
    pub fn split(url: &str) -> Result<(&str, &str), OpenError> {
        let path = Location::parse(url)?.1;
        Ok((&url[..url.len() - path.len()], path))
    }
}
