//! An S3 server as the origin: regions, retries and hedging.

mod address;
mod body;
mod client;
mod connect;
mod credentials;
mod failure;
mod hedge;
mod line;
mod settings;
mod system;
mod turns;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use awning_core::{Effect, Error, Op, Result};
use bytes::Bytes;
pub use client::{HttpClient, http_client, tls_client, tls_provider};
use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderValue, Method, StatusCode, Uri};
use hyper_util::client::legacy::connect::{Connected, capture_connection};
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep};

use self::address::{Address, Head};
use self::body::Progress;
use self::credentials::Credentials;
use self::failure::{Failure, refusal};
use self::hedge::Hedger;
pub(crate) use self::line::Line;
use self::settings::Settings;
use crate::meters::Meters;
use crate::{Config, OpenError, Payload, Request, Response, xml};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// A server that refuses connections is down, not busy, so callers hear of it within a second.
const FEW_ATTEMPTS: u32 = 4;
/// A copy, or the joining of parts, may take this many timeouts before its reply.
const SLOW_WRITE: u32 = 60;
const WARNING_PAUSE: Duration = Duration::from_secs(10);
const MAX_REGIONS: usize = 10_000;

pub(crate) struct Remote {
    address: Address,
    line: Line,
    credentials: Credentials,
    requester_pays: bool,
    default_region: String,
    regions: RwLock<HashMap<String, String>>,
    timeout: Duration,
    hedger: Hedger,
    /// When a retry was last logged.
    warned_at: Mutex<Option<Instant>>,
    meters: Arc<Meters>,
}

impl Remote {
    pub(crate) async fn open(config: &Config, meters: Arc<Meters>) -> Result<Self, OpenError> {
        // The providers have a client of their own, so that a busy origin cannot keep them from a refresh.
        let context = system::context(client::pooled(&client::connector(config)?));
        let settings = Settings::load(&context).await;
        Ok(Self {
            address: Address::new(config, &settings)?,
            line: Line::open(config)?,
            credentials: Credentials::load(context, config.keys.as_ref()).await,
            requester_pays: config.requester_pays,
            default_region: settings.region,
            regions: RwLock::default(),
            timeout: config.timeout,
            hedger: Hedger::default(),
            warned_at: Mutex::default(),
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
        match request.take_body() {
            Payload::Whole(body) => self.send_with_retries(Head::of(&request), body).await,
            stream => {
                // A stream can be sent only once, so it cannot be the request that finds the region.
                if !self.regions.read().contains_key(&request.bucket) {
                    let probe = Request::new(Op::HeadBucket, &request.bucket, "");
                    let _ = self.send_with_retries(Head::of(&probe), Bytes::new()).await;
                    self.remember(&request.bucket, self.region(&request.bucket));
                }
                let outcome = self.attempt(&Head::of(&request), stream).await;
                if let Err(Failure::Moved(region, _)) = &outcome {
                    self.remember(&request.bucket, region.clone());
                }
                outcome.map_err(Failure::into_error)
            }
        }
    }

    async fn send_with_retries(&self, head: Head, body: Bytes) -> Result<Response> {
        let mut deadline = None;
        let mut backoff = FIRST_BACKOFF;
        let mut has_refreshed = false;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let began = Instant::now();
            let attempt = || self.attempt(&head, Payload::Whole(body.clone()));
            let outcome =
                if head.op == Op::GetObject { self.hedger.run(attempt).await } else { attempt().await };
            let failure = match outcome {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            // The first attempt may have waited long for its turn, behind others that were throttled too.
            let since = if matches!(failure, Failure::Throttled(_)) { Instant::now() } else { began };
            let deadline = *deadline.get_or_insert(since + self.timeout);
            let again = match &failure {
                Failure::Moved(region, _) if attempts <= 2 => {
                    self.remember(&head.bucket, region.clone());
                    continue;
                }
                Failure::Silent(error) if attempts == 1 && head.op.effect() == Effect::Reads => {
                    self.note_retry(error);
                    continue;
                }
                Failure::Moved(..) | Failure::Silent(_) => false,
                Failure::Connect(_) | Failure::Stale(_) => attempts < FEW_ATTEMPTS,
                Failure::Throttled(_) => true,
                Failure::Other(error)
                    if !has_refreshed
                        && self.credentials.may_mend(error, head.op.method() == Method::HEAD) =>
                {
                    has_refreshed = true;
                    true
                }
                // A write that failed in any other way may have happened.
                Failure::Other(error) => head.op.effect() == Effect::Reads && error.is_transient(),
            };
            let error = failure.into_error();
            let pause = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            if !again || Instant::now() + pause >= deadline {
                return Err(self.with_cause(error));
            }
            self.note_retry(&error);
            sleep(pause).await;
            backoff = LONGEST_BACKOFF.min(backoff * 2);
        }
    }

    /// A refusal while the credential provider is failing is most likely due to that, and may pass.
    fn with_cause(&self, error: Error) -> Error {
        let is_refusal = error.status() == StatusCode::FORBIDDEN || error.code() == "ExpiredToken";
        match self.credentials.failure().filter(|_| is_refusal) {
            Some(cause) => Error::unavailable(format!(
                "The origin says {error} The proxy has no fresh credentials, since {cause}"
            )),
            None => error,
        }
    }

    fn note_retry(&self, error: &Error) {
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| at.elapsed() > WARNING_PAUSE) {
            *warned_at = Some(Instant::now());
            tracing::warn!(error = ?error.to_string(), "a request to the origin failed; trying again");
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
        let outcome = self.exchange(head, payload).await;
        if !matches!(outcome, Err(Failure::Moved(..))) {
            self.meters.note(outcome.as_ref().err().map(Failure::error));
        }
        outcome
    }

    async fn exchange(&self, head: &Head, payload: Payload) -> Result<Response, Failure> {
        let region = self.region(&head.bucket);
        let (mut parts, ()) = http::Request::new(()).into_parts();
        parts.method = head.op.method();
        parts.uri = Uri::try_from(self.address.url(head, &region).map_err(Failure::Other)?)
            .map_err(|error| Failure::Other(Error::new(400, "InvalidURI", error.to_string())))?;
        parts.headers = head.headers.clone();
        let host = parts.uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
        parts.headers.extend(host.map(|host| (HOST, host)));
        if self.requester_pays {
            parts.headers.insert("x-amz-request-payer", HeaderValue::from_static("requester"));
        }
        let progress = Arc::new(Progress::default());
        let (length, body) = body::outgoing(payload, &mut parts.headers, progress.clone());
        if parts.method == Method::PUT || parts.method == Method::POST {
            parts.headers.insert(CONTENT_LENGTH, length.into());
        }
        // Before the signature, which must not grow old in the queue.
        let (turn, connection) = self.line.turns.take().await.map_err(Failure::Other)?;
        self.credentials.sign(&mut parts, &region).await.map_err(Failure::Other)?;

        self.meters.count_request(head.op);
        let is_slow = matches!(head.op, Op::CopyObject | Op::UploadPartCopy | Op::CompleteMultipartUpload);
        let patience = if is_slow { self.timeout.saturating_mul(SLOW_WRITE) } else { self.timeout };
        let mut request = http::Request::from_parts(parts, body);
        let captured = (length > 0).then(|| capture_connection(&mut request));
        let outcome = tokio::select! {
            outcome = self.line.request(request) => outcome,
            () = progress.stalled(patience) => return Err(Failure::Silent(body::silent(patience))),
        };
        if let Some(error) = progress.upload_error() {
            return Err(Failure::Other(error));
        }
        let (parts, incoming) = outcome?.into_parts();
        let mut response = Response {
            status: parts.status,
            headers: parts.headers,
            body: body::incoming(incoming, patience, connection),
        };
        if response.status.is_success() || response.status == StatusCode::NOT_MODIFIED {
            turn.answered();
            return Ok(response);
        }
        // MinIO closes the connection after a body that it refused, without saying so. A write that was sent
        // on it next would fail, and could not be repeated.
        if let Some(captured) = captured {
            captured.connection_metadata().iter().for_each(Connected::poison);
        }
        let document = response.bytes().await.unwrap_or_default();
        let failure = refusal(xml::error(response.status, &response.headers, &document), &region);
        match failure {
            Failure::Throttled(_) => turn.throttled().await,
            _ => turn.answered(),
        }
        Err(failure)
    }
}
