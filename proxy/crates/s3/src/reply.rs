//! Turns the node's answers into HTTP responses.

use std::pin::Pin;
use std::task::{Context, Poll};

use awning_core::Error;
use awning_origin::Response;
use awning_origin::xml::Writer;
use awning_reader::{Answer, Object};
use awning_tiers::{Body, Chunk, Source};
use bytes::Bytes;
use futures::StreamExt;
use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, EXPIRES, LAST_MODIFIED,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::Frame;

use crate::request_id::RequestId;

pub(crate) const CACHE: HeaderName = HeaderName::from_static("x-awning-cache");

pub(crate) type Reply = http::Response<ReplyBody>;

pub(crate) struct ReplyBody {
    pub(crate) body: Body,
    /// Dropped when hyper has taken the last of the body.
    pub(crate) on_drop: Option<Box<dyn Send>>,
}

/// Logs a failure that comes too late for an error reply.
pub(crate) fn broken(error: Error) -> Error {
    tracing::warn!(error = ?error.to_string(), "breaking a connection in mid-body");
    error
}

impl http_body::Body for ReplyBody {
    type Data = Chunk;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Error>>> {
        self.body.poll_next_unpin(context).map_ok(Frame::data).map_err(broken)
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.body, Body::Ready(None))
    }
}

pub(crate) fn new(status: StatusCode, headers: HeaderMap, body: Body) -> Reply {
    let mut reply = Reply::new(ReplyBody { body, on_drop: None });
    (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
    reply
}

pub(crate) fn document(
    status: StatusCode,
    mut headers: HeaderMap,
    kind: &'static str,
    document: impl Into<Bytes>,
) -> Reply {
    let document: Bytes = document.into();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    headers.insert(CONTENT_LENGTH, document.len().into());
    new(status, headers, Body::Ready(Some(document.into())))
}

pub(crate) fn object(object: Object, wants_checksum: bool) -> Reply {
    let mut headers = HeaderMap::new();
    object_headers(&object, wants_checksum, |name, value| {
        let _ = HeaderValue::from_bytes(value).map(|value| headers.append(name, value));
    });
    new(status(&object), headers, object.body)
}

pub(crate) fn status(object: &Object) -> StatusCode {
    match object.answer {
        Answer::Whole => StatusCode::OK,
        Answer::Partial(_) => StatusCode::PARTIAL_CONTENT,
        Answer::NotModified => StatusCode::NOT_MODIFIED,
    }
}

pub(crate) fn content_range(object: &Object) -> Option<String> {
    let Answer::Partial(range) = &object.answer else { return None };
    Some(format!("bytes {}-{}/{}", range.start, range.end - 1, object.data.meta().size))
}

pub(crate) fn object_headers(object: &Object, wants_checksum: bool, mut add: impl FnMut(&HeaderName, &[u8])) {
    let meta = object.data.meta();
    let is_sent = |name: &HeaderName| match object.answer {
        Answer::NotModified => name == CACHE_CONTROL || name == EXPIRES,
        // A checksum covers the whole object, and a client would hold a part against it.
        _ => {
            !name.as_str().starts_with("x-amz-checksum-")
                || (wants_checksum && object.answer == Answer::Whole)
        }
    };
    meta.headers().filter(|(name, _)| is_sent(name)).for_each(|(name, value)| add(&name, value));
    if !meta.etag.is_empty() {
        add(&ETAG, meta.etag);
    }
    if let Some(seconds) = meta.modified {
        add(&LAST_MODIFIED, &http_date(seconds));
    }
    add(&CACHE, object.source.name().as_bytes());
    if let Some(range) = content_range(object) {
        add(&CONTENT_RANGE, range.as_bytes());
    }
    if let Some(length) = object.length() {
        add(&ACCEPT_RANGES, b"bytes");
        add(&CONTENT_LENGTH, itoa::Buffer::new().format(length).as_bytes());
    }
}

/// As `Thu, 01 Jan 1970 00:00:00 GMT`, without the cost of `fmt`.
pub(crate) fn http_date(seconds: u64) -> [u8; 29] {
    let time = time::UtcDateTime::from_unix_timestamp(seconds as i64).unwrap_or(time::UtcDateTime::MAX);
    let ((year, month, day), (hour, minute, second)) = (time.to_calendar_date(), time.as_hms());
    let mut text = *b"Day, 00 Mon 0000 00:00:00 GMT";
    text[..3].copy_from_slice(&b"ThuFriSatSunMonTueWed"[(seconds / 86_400 % 7) as usize * 3..][..3]);
    text[8..11].copy_from_slice(&b"JanFebMarAprMayJunJulAugSepOctNovDec"[(month as usize - 1) * 3..][..3]);
    for (at, number) in
        [(5, day), (12, (year / 100) as u8), (14, (year % 100) as u8), (17, hour), (20, minute), (23, second)]
    {
        text[at..at + 2].copy_from_slice(&[b'0' + number / 10, b'0' + number % 10]);
    }
    text
}

/// An object read that went past the cache.
pub(crate) fn uncached(response: Response) -> Reply {
    let mut reply = passed(response);
    reply.headers_mut().insert(CACHE, HeaderValue::from_static(Source::Miss.name()));
    reply
}

/// The origin's reply, without the headers that belong to its own connection or address.
pub(crate) fn passed(Response { status, headers, body }: Response) -> Reply {
    let is_passed = |(name, value): &(&HeaderName, &HeaderValue)| match name.as_str() {
        "etag" | "last-modified" | "accept-ranges" | "cache-control" | "expires" => true,
        "location" => value.as_bytes().starts_with(b"/"),
        "content-security-policy" | "x-amz-request-id" => false,
        name => name.starts_with("content-") || name.starts_with("x-amz-"),
    };
    let headers = headers.iter().filter(is_passed).map(|(name, value)| (name.clone(), value.clone()));
    new(status, headers.collect(), Body::from_origin(body))
}

/// An error from the origin names the origin's request. The client is given this request's id in its place.
pub(crate) fn error(error: &Error, id: &RequestId) -> Reply {
    let xml = Writer::document("Error", |xml| {
        xml.text("Code", error.code()).text("Message", error.message());
        for (name, value) in error.details() {
            xml.text(name, if name == "RequestId" { id.as_str() } else { value });
        }
    });
    document(error.status(), error.headers().clone(), "application/xml", xml)
}

/// For the training routes.
pub(crate) fn json_error(error: &Error) -> Reply {
    document(error.status(), HeaderMap::new(), "application/json", awning_core::json::error(error))
}

#[test]
fn dates_are_written_as_httpdate_writes_them() {
    for seconds in (0..4_000_000_000).step_by(999_983) {
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        assert_eq!(http_date(seconds), httpdate::fmt_http_date(time).as_bytes());
    }
}
