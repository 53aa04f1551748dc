//! An S3 server as the origin: regions, retries and hedging.

mod address;
mod body;
mod client;
mod credentials;
mod hedge;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use awning_core::{Effect, Error, Op, Result};
use bytes::Bytes;
pub use client::{HttpClient, http_client, tls_client, tls_provider};
use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderValue, Method, StatusCode, Uri};
use hyper_util::client::legacy::connect::{Connected, capture_connection};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep};

use self::address::{Head, endpoint};
use self::body::Progress;
use self::credentials::Credentials;
use self::hedge::Hedger;
use crate::meters::Meters;
use crate::{Config, OpenError, Payload, Request, Response, xml};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// A server that refuses connections is down, not busy, so callers hear of it within a second.
const CONNECT_ATTEMPTS: u32 = 4;
/// A copy, or the joining of parts, may take this many timeouts before its reply.
const SLOW_WRITE: u32 = 60;
const MAX_REGIONS: usize = 10_000;

enum Failure {
    /// Nothing was sent.
    Connect(Error),
    Moved(String, Error),
    Other(Error),
}

pub(crate) struct Remote {
    /// `None` for AWS.
    endpoint: Option<String>,
    client: HttpClient,
    credentials: Credentials,
    default_region: String,
    regions: RwLock<HashMap<String, String>>,
    timeout: Duration,
    hedger: Hedger,
    meters: Arc<Meters>,
}

impl Remote {
    pub(crate) async fn open(config: &Config, meters: Arc<Meters>) -> Result<Self, OpenError> {
        let endpoint = endpoint(&config.location)?;
        let client = http_client(config.ca_file.as_deref(), config.timeout)?;
        let (credentials, default_region) = Credentials::load(client.clone(), config.keys.as_ref()).await;
        let (regions, hedger) = Default::default();
        Ok(Self {
            endpoint,
            client,
            credentials,
            default_region,
            regions,
            timeout: config.timeout,
            hedger,
            meters,
        })
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.credentials.exist()
    }

    pub(crate) async fn sign(&self, request: &mut http::request::Parts) -> Result<()> {
        self.credentials.sign(request, &self.default_region).await
    }

    pub(crate) async fn send(&self, mut request: Request) -> Result<Response> {
        match std::mem::replace(&mut request.body, Payload::Whole(Bytes::new())) {
            Payload::Whole(body) => self.send_with_retries(Head::of(&request), body).await,
            stream => {
                // A stream can be sent only once, so it cannot be the request that finds the region.
                if !self.regions.read().contains_key(&request.bucket) {
                    let probe = Request::new(Op::HeadBucket, &request.bucket, "");
                    let _ = self.send_with_retries(Head::of(&probe), Bytes::new()).await;
                    self.remember(&request.bucket, self.region(&request.bucket));
                }
                self.attempt(&Head::of(&request), stream).await.map_err(|failure| match failure {
                    Failure::Moved(region, error) => {
                        self.remember(&request.bucket, region);
                        error
                    }
                    Failure::Connect(error) | Failure::Other(error) => error,
                })
            }
        }
    }

    async fn send_with_retries(&self, head: Head, body: Bytes) -> Result<Response> {
        let (deadline, mut backoff, mut attempts) = (Instant::now() + self.timeout, FIRST_BACKOFF, 0);
        loop {
            attempts += 1;
            let attempt = || self.attempt(&head, Payload::Whole(body.clone()));
            let outcome =
                if head.op == Op::GetObject { self.hedger.run(attempt).await } else { attempt().await };
            let (error, again) = match outcome {
                Ok(response) => return Ok(response),
                Err(Failure::Moved(region, _)) if attempts <= 2 => {
                    self.remember(&head.bucket, region);
                    continue;
                }
                Err(Failure::Moved(_, error)) => (error, false),
                Err(Failure::Connect(error)) => (error, attempts < CONNECT_ATTEMPTS),
                Err(Failure::Other(error))
                    if matches!(error.code(), "ExpiredToken" | "TokenRefreshRequired") =>
                {
                    self.credentials.expire();
                    (error, attempts == 1)
                }
                // A write that failed in any other way may have happened.
                Err(Failure::Other(error)) => {
                    let again = error.code() == "SlowDown"
                        || (head.op.effect() == Effect::Reads && error.is_transient());
                    (error, again)
                }
            };
            let pause = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            if !again || Instant::now() + pause >= deadline {
                return Err(error);
            }
            sleep(pause).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    fn region(&self, bucket: &str) -> String {
        self.regions.read().get(bucket).unwrap_or(&self.default_region).clone()
    }

    fn remember(&self, bucket: &str, region: String) {
        let mut regions = self.regions.write();
        if regions.len() >= MAX_REGIONS {
            regions.clear();
        }
        regions.insert(bucket.to_owned(), region);
    }

    async fn attempt(&self, head: &Head, payload: Payload) -> Result<Response, Failure> {
        let region = self.region(&head.bucket);
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.method = head.op.method();
        parts.uri = Uri::try_from(head.url(self.endpoint.as_deref(), &region))
            .map_err(|error| Failure::Other(Error::new(400, "InvalidURI", error.to_string())))?;
        parts.headers = head.headers.clone();
        let host = parts.uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
        parts.headers.extend(host.map(|host| (HOST, host)));
        let progress = Arc::new(Progress::default());
        let (length, body) = body::outgoing(payload, &mut parts.headers, progress.clone());
        if parts.method == Method::PUT || parts.method == Method::POST {
            parts.headers.insert(CONTENT_LENGTH, length.into());
        }
        self.credentials.sign(&mut parts, &region).await.map_err(Failure::Connect)?;

        self.meters.requests(head.op).increment(1);
        let is_slow = matches!(head.op, Op::CopyObject | Op::UploadPartCopy | Op::CompleteMultipartUpload);
        let patience = if is_slow { self.timeout.saturating_mul(SLOW_WRITE) } else { self.timeout };
        let mut request = http::Request::from_parts(parts, body);
        let connection = (length > 0).then(|| capture_connection(&mut request));
        let outcome = tokio::select! {
            outcome = self.client.request(request) => outcome,
            () = progress.stalled(patience) => return Err(Failure::Other(body::silent(patience))),
        };
        let (parts, incoming) = match (outcome, progress.upload_error()) {
            (_, Some(error)) => return Err(Failure::Other(error)),
            (Ok(response), _) => response.into_parts(),
            (Err(error), _) if error.is_connect() => return Err(Failure::Connect(body::unreachable(&error))),
            (Err(error), _) => return Err(Failure::Other(body::unreachable(&error))),
        };
        let mut response = Response {
            status: parts.status,
            headers: parts.headers,
            body: body::incoming(incoming, patience),
        };
        if response.status.is_success() || response.status == StatusCode::NOT_MODIFIED {
            return Ok(response);
        }
        // MinIO closes the connection after a body that it refused, without saying so. A write that was sent
        // on it next would fail, and could not be repeated.
        connection.inspect(|it| it.connection_metadata().iter().for_each(Connected::poison));
        let document = response.bytes().await.unwrap_or_default();
        Err(refusal(xml::error(response.status, &response.headers, &document), &region))
    }
}

/// A client is never redirected, since it would then pass the cache by.
fn refusal(error: Error, region: &str) -> Failure {
    let in_body =
        error.details().iter().find(|(name, _)| name == "Region").map(|(_, region)| region.as_str());
    let named =
        error.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok()).or(in_body);
    // It becomes part of a host name.
    let is_region = |name: &&str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let moved = named.filter(is_region).filter(|&named| named != region).map(str::to_owned);
    match (error.status().as_u16(), moved) {
        (301 | 307 | 400, Some(region)) => {
            let error = Error::unavailable(format!("The origin moved the bucket to {region}. Try again."));
            Failure::Moved(region, error)
        }
        (..400, _) => Failure::Other(Error::new(
            424,
            "OriginRedirect",
            format!("The origin redirects without a region: {error}"),
        )),
        _ => Failure::Other(error),
    }
}
