//! The connections to one origin, and plain HTTP over them.

use std::time::Duration;

use awning_core::{Error, Result};
use bytes::Bytes;
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnector;
use parking_lot::RwLock;

use super::connect::{Connector, NoPlace};
use super::failure::Failure;
use super::turns::Turns;
use super::{HttpClient, body, client};
use crate::{Config, OpenError, Response};

/// An upload is given a second more for each this many bytes.
const SLOWEST_UPLOAD: u64 = 256 << 10;

pub(crate) type Outgoing = http::Request<UnsyncBoxBody<Bytes, Error>>;

pub(crate) struct Line {
    connector: HttpsConnector<Connector>,
    client: RwLock<HttpClient>,
    pub(super) turns: Turns,
    timeout: Duration,
}

impl Line {
    pub(crate) fn open(config: &Config) -> Result<Self, OpenError> {
        let connector = client::connector(config)?;
        Ok(Self {
            client: RwLock::new(client::pooled(&connector)),
            connector,
            turns: Turns::new(config.connections, config.timeout),
            timeout: config.timeout,
        })
    }

    /// The caller has a turn.
    pub(super) async fn request(&self, request: Outgoing) -> Result<http::Response<Incoming>, Failure> {
        let sent = self.client.read().request(request);
        sent.await.map_err(|error| {
            if !error.is_connect() {
                return Failure::Other(body::unreachable(&error));
            }
            // It had its turn, so the places are held by idle connections to other hosts.
            if std::error::Error::source(&error).is_some_and(|cause| cause.is::<NoPlace>()) {
                *self.client.write() = client::pooled(&self.connector);
            }
            Failure::Connect(body::unreachable(&error))
        })
    }

    /// One attempt, whose reply may have any status.
    pub(crate) async fn send(&self, request: Outgoing) -> Result<Response> {
        let (turn, connection) = self.turns.take().await?;
        let patience =
            self.timeout + Duration::from_secs(request.body().size_hint().lower() / SLOWEST_UPLOAD);
        let reply = tokio::time::timeout(patience, self.request(request))
            .await
            .map_err(|_| body::silent(patience))?;
        let (parts, incoming) = reply.map_err(Failure::into_error)?.into_parts();
        match parts.status.as_u16() {
            429 | 503 => turn.throttled().await,
            _ => turn.answered(),
        }
        Ok(Response {
            status: parts.status,
            headers: parts.headers,
            body: body::incoming(incoming, self.timeout, connection),
        })
    }
}
