//! The hit path: plain, authorised reads of objects, from the connection's buffer to the socket.
//!
//! It never refuses anything. Whatever it doubts goes to hyper and the gate, which give the proper error.

mod head;
mod receive;
mod send;

use std::io;
use std::time::Instant;

use awning_core::{MAX_KEY, ObjectName, Op, is_bucket_name, is_local_host, without_port};
use awning_engine::Read;
pub(crate) use head::Head;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
pub(crate) use receive::receive;
pub use send::STALLED_WRITE;
pub(crate) use send::with_length;

use crate::log::Outcome;
use crate::meters::Route;
use crate::operation::is_cacheable_header;
use crate::request_id::{self, RequestId};
use crate::wire::Wire;
use crate::{Service, Transport, reply, sigv4};

pub(crate) struct PlainRead {
    op: Op,
    name: ObjectName,
    /// Only those that change the answer.
    headers: HeaderMap,
    wants_checksum: bool,
}

impl Service {
    pub(crate) fn recognise(&self, head: &Head<'_>) -> Option<PlainRead> {
        let op = match (head.method, head.query) {
            ("GET", "" | "x-id=GetObject") => Op::GetObject,
            ("HEAD", "") => Op::HeadObject,
            _ => return None,
        };
        let (mut headers, mut wants_checksum) = (HeaderMap::new(), false);
        for (name, value) in head.headers() {
            match name {
                "origin" | "sec-fetch-site" | "expect" => return None,
                "x-amz-checksum-mode" => wants_checksum = value == b"ENABLED",
                _ if name == "range" || name.starts_with("if-") => {
                    headers.append(HeaderName::try_from(name).ok()?, HeaderValue::from_bytes(value).ok()?);
                }
                _ if !is_cacheable_header(name) => return None,
                _ => {}
            }
        }
        let (access, host) = (&self.access, without_port(head.only("host")?));
        let path = percent_decode_str(head.path.strip_prefix('/')?).decode_utf8().ok()?;
        let name = match access.bucket_in_host(host) {
            Some(bucket) => ObjectName::new(bucket, &path),
            None => ObjectName::from_path(path.into_owned())?,
        };
        let is_allowed = if access.keys.is_empty() {
            access.allow_anonymous || is_local_host(host, access.domain.as_deref())
        } else {
            access.authorize(Some(sigv4::verify(access, head)?), op, name.bucket(), name.key()).is_ok()
        };
        let is_plain = is_bucket_name(name.bucket()) && (1..=MAX_KEY).contains(&name.key().len());
        (is_allowed && is_plain).then_some(PlainRead { op, name, headers, wants_checksum })
    }

    /// `head` is scratch space. After an error the connection must be closed.
    pub(crate) async fn answer(
        &self,
        read: PlainRead,
        head: &mut Vec<u8>,
        wire: &mut Wire<impl Transport>,
    ) -> io::Result<()> {
        let (began, PlainRead { op, name, headers, wants_checksum }) = (Instant::now(), read);
        let outcome = match op {
            Op::HeadObject => Box::pin(self.engine.head(&name, &headers)).await,
            _ => self.engine.get(&name, &headers).await,
        };
        let id = RequestId::next();
        let finish = |outcome: Outcome<'_>| self.finish(&id, Route::S3(op), Some(&name), &outcome, began);
        head.clear();
        let (body, length) = match outcome {
            Ok(Read::Object(object)) => {
                let (status, length) = (reply::status(&object), object.length());
                head::begin(head, status);
                reply::object_headers(&object, wants_checksum, |name, value| {
                    head::add(head, name.as_str(), value)
                });
                let range = self.log.as_ref().and_then(|_| reply::content_range(&object));
                finish(Outcome {
                    status,
                    bytes: length,
                    range: range.as_deref(),
                    source: Some(object.source.name()),
                });
                (object.body, length.or(Some(0)))
            }
            other => {
                let reply =
                    other.map_or_else(|error| reply::error(&error), |read| reply::read(read, wants_checksum));
                let outcome = Outcome::of(&reply);
                let length = outcome.bytes.or((op == Op::HeadObject || outcome.status == 304).then_some(0));
                head::begin(head, outcome.status);
                reply
                    .headers()
                    .iter()
                    .for_each(|(name, value)| head::add(head, name.as_str(), value.as_bytes()));
                finish(outcome);
                (reply.into_body().body, length)
            }
        };
        head::add(head, request_id::HEADER.as_str(), id.as_bytes());
        if op == Op::HeadObject || length.is_some() {
            head.extend_from_slice(b"\r\n");
        }
        match length {
            _ if op == Op::HeadObject => send::with_length(wire, head, awning_engine::Body::EMPTY, 0).await,
            Some(length) => send::with_length(wire, head, body, length).await,
            None => Box::pin(send::chunked(wire, head, body)).await,
        }
    }
}
