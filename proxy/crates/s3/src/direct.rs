//! The direct path: plain, authorised reads and batches, from the connection's buffer to the socket.
//!
//! It never refuses anything. Whatever it doubts goes to hyper and the gate, which give the proper error.

use std::io;
use std::time::Instant;

use awning_core::{Error, MAX_KEY, ObjectName, Op, Result, is_bucket_name, is_local_host, without_port};
use awning_jobs::Placer;
use awning_tiers::Body;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;
use tracing::Instrument;

use crate::access::caller;
use crate::head::{self, Head};
use crate::log::Outcome;
use crate::read::{Found, ObjectRead, is_cacheable_header, is_range_or_condition};
use crate::reply::{self, Reply};
use crate::request_id::{self, RequestId};
use crate::route::{Endpoint, Route};
use crate::wire::Wire;
use crate::{Access, Key, Service, Transport, send, sigv4, training};

/// A longer body is left to hyper, which counts it against the memory for bodies.
const LONGEST_BATCH: u64 = 64 << 10;

/// A request for `/batch` whose head is in order.
pub(crate) struct Batch<'a> {
    key: Option<&'a Key>,
    /// Its `x-amz-content-sha256`, if it has one.
    digest: Option<Vec<u8>>,
    /// Its `x-awning-buffer`.
    buffer: Option<String>,
}

impl Batch<'_> {
    pub(crate) fn allows(&self, body: &[u8]) -> bool {
        self.digest.as_ref().is_none_or(|digest| sigv4::covers(digest, body))
    }
}

fn is_doubtful(name: &str) -> bool {
    matches!(name, "origin" | "sec-fetch-site" | "expect") || !is_cacheable_header(name)
}

/// For a port without keys.
fn is_open_to(access: &Access, host: &str) -> bool {
    access.allow_anonymous || is_local_host(host, access.domain.as_deref())
}

pub(crate) fn recognise_read(access: &Access, head: &Head<'_>) -> Option<ObjectRead> {
    let op = match (head.method, head.query, head.body_length) {
        ("GET", "" | "x-id=GetObject", 0) => Op::GetObject,
        ("HEAD", "", 0) => Op::HeadObject,
        _ => return None,
    };
    let mut headers = HeaderMap::new();
    let mut wants_checksum = false;
    let mut covers_no_body = false;
    for (name, value) in head.headers() {
        match name {
            "x-amz-checksum-mode" => wants_checksum = value == b"ENABLED",
            "x-amz-content-sha256" => covers_no_body = sigv4::covers(value, &[]),
            _ if is_range_or_condition(name) => {
                headers.append(HeaderName::try_from(name).ok()?, HeaderValue::from_bytes(value).ok()?);
            }
            _ if is_doubtful(name) => return None,
            _ => {}
        }
    }
    let host = without_port(head.only("host")?);
    let path = percent_decode_str(head.path.strip_prefix('/')?).decode_utf8().ok()?;
    let name = match access.bucket_in_host(host) {
        Some(bucket) => ObjectName::new(bucket, &path),
        None => ObjectName::from_path(path.into_owned())?,
    };
    let is_allowed = if access.keys.is_empty() {
        is_open_to(access, host)
    } else {
        covers_no_body
            && access.authorize(Some(sigv4::verify(access, head)?), op, name.bucket(), name.key()).is_ok()
    };
    let is_plain = is_bucket_name(name.bucket()) && (1..=MAX_KEY).contains(&name.key().len());
    (is_allowed && is_plain).then_some(ObjectRead { op, name, headers, wants_checksum })
}

pub(crate) fn recognise_batch<'a>(service: &'a Service, head: &Head<'_>) -> Option<Batch<'a>> {
    if (head.method, head.path, head.query) != ("POST", "/batch", "")
        || head.body_length > LONGEST_BATCH.min(service.limits.body)
    {
        return None;
    }
    let mut digest = None;
    for (name, value) in head.headers() {
        match name {
            "x-amz-content-sha256" if digest.is_none() => digest = Some(value.to_vec()),
            "x-amz-content-sha256" | "content-md5" | "content-encoding" => return None,
            "content-type" if value.to_ascii_lowercase().starts_with(b"multipart/") => return None,
            _ if is_doubtful(name) => return None,
            _ => {}
        }
    }
    let (access, buffer) = (&service.access, head.only("x-awning-buffer").map(str::to_owned));
    if access.keys.is_empty() {
        return is_open_to(access, without_port(head.only("host")?)).then_some(Batch {
            key: None,
            digest,
            buffer,
        });
    }
    Some(Batch { key: Some(sigv4::verify(access, head)?), digest, buffer })
}

/// `head` is scratch space. After an error the connection must be closed.
pub(crate) async fn answer_read(
    service: &Service,
    read: ObjectRead,
    head: &mut Vec<u8>,
    wire: &mut Wire<impl Transport>,
) -> io::Result<()> {
    let began = Instant::now();
    let id = RequestId::next();
    let route = Route::S3(read.op);
    let reply = match read.find(&service.node, wire.transport.socket().is_some()).instrument(id.span()).await
    {
        Ok(Found::Object(object)) => {
            let (status, length) = (reply::status(&object), object.length());
            head::begin(head, status);
            reply::object_headers(&object, read.wants_checksum, |name, value| {
                head::add(head, name.as_str(), value)
            });
            head::add(head, request_id::HEADER.as_str(), id.as_bytes());
            head.extend_from_slice(b"\r\n");
            let range = service.log.as_ref().and_then(|_| reply::content_range(&object));
            let outcome = Outcome {
                status,
                bytes: length,
                range: range.as_deref(),
                source: Some(object.source.name()),
            };
            service.record(&id, route, Some(&read.name), &outcome, began);
            let length = length.filter(|_| read.op == Op::GetObject).unwrap_or(0);
            return match object.passing {
                Some(passing) => Box::pin(send::passing(wire, head, *passing)).await,
                None => send::with_length(wire, head, object.body, length).await,
            };
        }
        Ok(Found::Uncached(response)) => reply::uncached(*response),
        Err(error) => reply::error(&error, &id),
    };
    service.record(&id, route, Some(&read.name), &Outcome::of(&reply), began);
    Box::pin(send_reply(reply, &id, read.op == Op::HeadObject, head, wire)).await
}

pub(crate) async fn answer_batch(
    service: &Service,
    batch: Batch<'_>,
    body: Bytes,
    head: &mut Vec<u8>,
    wire: &mut Wire<impl Transport>,
) -> io::Result<()> {
    let began = Instant::now();
    let id = RequestId::next();
    let outcome = match batch.buffer.map(|header| claim_buffer(&mut wire.transport, &header)).transpose() {
        Ok(placer) => training::batch(service, &caller(batch.key), body, placer).instrument(id.span()).await,
        Err(error) => Err(error),
    };
    let reply = outcome.unwrap_or_else(|error| reply::json_error(&error));
    service.record(&id, Route::Training(Endpoint::Batch), None, &Outcome::of(&reply), began);
    send_reply(reply, &id, false, head, wire).await
}

fn claim_buffer(transport: &mut impl Transport, header: &str) -> Result<Placer> {
    let memory = transport.shared_memory().map_err(|why| Error::invalid(format!("the buffer {why}")))?;
    let placer = Placer::claim(memory, header)?;
    // A client hangs up before it tries again, and that second try may be over by now.
    if transport.has_hung_up() { Err(Error::invalid("the client has hung up")) } else { Ok(placer) }
}

async fn send_reply(
    reply: Reply,
    id: &RequestId,
    is_head: bool,
    head: &mut Vec<u8>,
    wire: &mut Wire<impl Transport>,
) -> io::Result<()> {
    head::begin(head, reply.status());
    for (name, value) in reply.headers() {
        head::add(head, name.as_str(), value.as_bytes());
    }
    head::add(head, request_id::HEADER.as_str(), id.as_bytes());
    let (body, length) = match Outcome::of(&reply).bytes {
        _ if is_head || reply.status() == StatusCode::NOT_MODIFIED => (Body::EMPTY, 0),
        Some(length) => (reply.into_body().body, length),
        None => return send::chunked(wire, head, reply.into_body().body).await,
    };
    head.extend_from_slice(b"\r\n");
    send::with_length(wire, head, body, length).await
}
