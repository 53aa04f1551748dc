//! The origin, behind one call: an S3 request goes in, and an S3 response comes out.
//!
//! An S3 server gets the request signed and sent. A directory answers it in this process. So the engine
//! has one way to read, write and pass requests on.

mod directory;
mod message;
mod meters;
mod remote;
pub mod xml;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use awning_core::{Op, Result};
pub use message::{ByteStream, Payload, Request, Response, Trailer, copy_source};
pub use remote::{HttpClient, http_client, tls_client, tls_provider};

use crate::directory::Directory;
use crate::meters::Meters;
use crate::remote::Remote;

pub struct Config {
    /// A directory, `s3://`, or an HTTP or HTTPS endpoint.
    pub location: String,
    pub ca_file: Option<PathBuf>,
    /// An access key and its secret, in place of the AWS credential chain.
    pub keys: Option<(String, String)>,
    /// How long the origin may be silent, and how long a request is retried.
    pub timeout: Duration,
}

/// Why an origin cannot be used, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OpenError(String);

enum Kind {
    Remote(Box<Remote>),
    Directory(Arc<Directory>),
}

pub struct Origin {
    kind: Kind,
    meters: Arc<Meters>,
}

impl Origin {
    pub async fn open(config: &Config) -> Result<Self, OpenError> {
        let meters = Arc::new(Meters::new());
        let kind = if config.location.contains("://") {
            Kind::Remote(Box::new(Remote::open(config, meters.clone()).await?))
        } else {
            Kind::Directory(Arc::new(Directory::open(config.location.as_ref())?))
        };
        Ok(Self { kind, meters })
    }

    /// Whether its requests are signed with the proxy's own credentials.
    pub fn has_credentials(&self) -> bool {
        matches!(&self.kind, Kind::Remote(remote) if remote.has_credentials())
    }

    /// Signs a request that the caller will send by itself.
    pub async fn sign(&self, request: &mut http::request::Parts) -> Result<()> {
        if let Kind::Remote(remote) = &self.kind { remote.sign(request).await } else { Ok(()) }
    }

    /// Any answer but a 2xx or a 304 is an error.
    pub async fn send(&self, request: Request) -> Result<Response> {
        let (op, sent) = (request.op, request.body.len());
        let response = match &self.kind {
            Kind::Remote(remote) => Box::pin(remote.send(request)).await?,
            Kind::Directory(directory) => {
                self.meters.requests(op).increment(1);
                directory.send(request).await?
            }
        };
        Ok(self.meters.count_bytes(op, sent, response))
    }

    /// The page of keys under `prefix` that follows `after`, or the page that `token` names.
    pub async fn list(
        &self,
        bucket: &str,
        prefix: &str,
        after: &str,
        token: Option<&str>,
    ) -> Result<xml::Page> {
        let mut request = Request::new(Op::ListObjectsV2, bucket, "");
        let place = token.map_or(("start-after", after), |token| ("continuation-token", token));
        let query = [("list-type", "2"), ("encoding-type", "url"), ("prefix", prefix), place];
        let query = query.into_iter().filter(|(_, value)| !value.is_empty());
        request.query = query.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        xml::Page::parse(&self.send(request).await?.bytes().await?)
    }
}
