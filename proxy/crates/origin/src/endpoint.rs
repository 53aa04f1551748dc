//! A server or a directory behind one call: an S3 request goes in, and an S3 response comes out.

use std::sync::Arc;

use async_trait::async_trait;
use awning_core::{ErrorKind, Op, Result};

use crate::directory::Directory;
use crate::meters::Meters;
use crate::quirks::Quirks;
use crate::remote::Remote;
use crate::{Config, OpenError, PassThrough, Request, Response};

enum Kind {
    Remote(Box<Remote>),
    Directory(Arc<Directory>),
}

pub struct Endpoint {
    kind: Kind,
    meters: Arc<Meters>,
    pub(crate) quirks: Quirks,
}

impl Endpoint {
    pub async fn open(config: &Config) -> Result<Self, OpenError> {
        let meters = Arc::new(Meters::new());
        let kind = if config.location.contains("://") {
            Kind::Remote(Box::new(Remote::open(config, meters.clone()).await?))
        } else {
            Kind::Directory(Arc::new(Directory::open(config.location.as_ref())?))
        };
        Ok(Self { kind, meters, quirks: Quirks::default() })
    }

    /// Whether its requests are signed with the proxy's own credentials.
    pub fn has_credentials(&self) -> bool {
        matches!(&self.kind, Kind::Remote(remote) if remote.has_credentials())
    }

    /// Signs a request that the caller will send by itself.
    pub async fn sign(&self, request: &mut http::request::Parts) -> Result<()> {
        if let Kind::Remote(remote) = &self.kind { remote.sign(request).await } else { Ok(()) }
    }

    pub(crate) async fn exchange(&self, mut request: Request) -> Result<Response> {
        if matches!(request.op, Op::GetObject | Op::HeadObject) {
            self.quirks.adapt(&mut request);
        }
        let (op, sent) = (request.op, request.body.len());
        tracing::debug!(op = op.name(), bucket = request.bucket, key = request.key, "asking the origin");
        let outcome = match &self.kind {
            Kind::Remote(remote) => Box::pin(remote.send(request)).await,
            Kind::Directory(directory) => {
                self.meters.requests(op).increment(1);
                directory.send(request).await
            }
        };
        match outcome {
            Ok(response) => {
                tracing::debug!(status = response.status.as_u16(), "the origin answered");
                Ok(self.meters.count_bytes(op, sent, response))
            }
            // A directory's failing file system is the origin's trouble, not the proxy's.
            Err(error) if error.kind() == ErrorKind::Internal => Err(error.of_kind(ErrorKind::Transient)),
            Err(error) => {
                tracing::debug!(error = ?error.to_string(), details = ?error.details(), "the origin refused");
                Err(error)
            }
        }
    }
}

#[async_trait]
impl PassThrough for Endpoint {
    async fn send(&self, request: Request) -> Result<Response> {
        self.exchange(request).await
    }
}
