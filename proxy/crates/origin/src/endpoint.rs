//! Any kind of store behind one call: an S3 request goes in, and an S3 response comes out.

use std::sync::Arc;

use async_trait::async_trait;
use awning_core::{ErrorKind, Op, Result};

use crate::cloud::Cloud;
use crate::directory::Directory;
use crate::hub::Hub;
use crate::meters::Meters;
use crate::quirks::Quirks;
use crate::remote::Remote;
use crate::scope::{Scope, Unscoped};
use crate::{Config, OpenError, PassThrough, Request, Response};

pub(crate) enum Kind {
    Remote(Box<Remote>),
    Directory(Arc<Directory>),
    Cloud(Cloud),
    Hub(Box<Hub>),
}

pub struct Endpoint {
    pub(crate) kind: Kind,
    pub(crate) meters: Arc<Meters>,
    /// Given if it serves one bucket under another name.
    scope: Option<Scope>,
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
        Ok(Self::new(kind, meters, None))
    }

    pub(crate) fn new(kind: Kind, meters: Arc<Meters>, scope: Option<Scope>) -> Self {
        Self { kind, meters, scope, quirks: Quirks::default() }
    }

    /// Whether its requests are signed with the proxy's own credentials.
    pub fn has_credentials(&self) -> bool {
        match &self.kind {
            Kind::Remote(remote) => remote.has_credentials(),
            Kind::Directory(_) => false,
            Kind::Cloud(cloud) => cloud.has_credentials(),
            Kind::Hub(hub) => hub.has_credentials(),
        }
    }

    /// Signs a request that the caller will send by itself.
    pub async fn sign(&self, request: &mut http::request::Parts) -> Result<()> {
        if let Kind::Remote(remote) = &self.kind { remote.sign(request).await } else { Ok(()) }
    }

    pub(crate) async fn exchange(&self, request: Request) -> Result<Response> {
        match &self.scope {
            Some(scope) => Box::pin(scope.send(self, request)).await,
            None => self.send_as_is(request).await,
        }
    }

    /// For a store that does not count its own attempts.
    async fn counted(&self, op: Op, exchange: impl Future<Output = Result<Response>>) -> Result<Response> {
        self.meters.count_request(op);
        let outcome = exchange.await;
        self.meters.note(outcome.as_ref().err());
        outcome
    }
}

impl Unscoped for Endpoint {
    async fn send_as_is(&self, mut request: Request) -> Result<Response> {
        if matches!(request.op, Op::GetObject | Op::HeadObject) {
            self.quirks.adapt(&mut request);
        }
        let (op, sent) = (request.op, request.body.len());
        tracing::debug!(op = op.name(), bucket = request.bucket, key = request.key, "asking the origin");
        let outcome = match &self.kind {
            Kind::Remote(remote) => Box::pin(remote.send(request)).await,
            Kind::Directory(directory) => self.counted(op, directory.send(request)).await,
            Kind::Cloud(cloud) => self.counted(op, Box::pin(cloud.send(request))).await,
            Kind::Hub(hub) => Box::pin(hub.send(request)).await,
        };
        match outcome {
            Ok(response) => {
                tracing::debug!(status = response.status.as_u16(), "the origin answered");
                Ok(self.meters.watch(op, sent, response))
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
