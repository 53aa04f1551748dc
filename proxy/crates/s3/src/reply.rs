//! Turns the engine's answers into HTTP responses.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, UNIX_EPOCH};

use awning_core::{Error, RangeSpec};
use awning_engine::{Answer, Body, Chunk, Object, Read, Source};
use awning_origin::Response;
use awning_origin::xml::Writer;
use bytes::Bytes;
use futures::StreamExt;
use http::header::{
    ACCEPT_RANGES, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ETAG, EXPIRES, LAST_MODIFIED,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::Frame;

pub(crate) const CACHE: HeaderName = HeaderName::from_static("x-awning-cache");

pub(crate) type Reply = http::Response<ReplyBody>;

pub struct ReplyBody(Body);

impl ReplyBody {
    pub(crate) const EMPTY: Self = Self(Body::EMPTY);
}

impl http_body::Body for ReplyBody {
    type Data = Chunk;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, Error>>> {
        let log = |error: Error| {
            tracing::warn!(error = ?error.to_string(), "breaking a connection in mid-body");
            error
        };
        self.0.poll_next_unpin(context).map_ok(Frame::data).map_err(log)
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.0, Body::Ready(None))
    }
}

pub(crate) fn new(status: StatusCode, headers: HeaderMap, body: Body) -> Reply {
    let mut reply = Reply::new(ReplyBody(body));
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

/// Takes the request's headers, whose memory it uses again.
pub(crate) fn read(read: Read, mut headers: HeaderMap) -> Reply {
    let Object { data, source, answer, body } = match read {
        Read::Object(object) => object,
        Read::Origin(response) => return uncached(response),
    };
    let (meta, wants_checksum) =
        (data.meta(), headers.get("x-amz-checksum-mode").is_some_and(|mode| mode == "ENABLED"));
    headers.clear();
    let is_sent = |name: &HeaderName| match answer {
        Answer::NotModified => name == CACHE_CONTROL || name == EXPIRES,
        // A checksum covers the whole object, and a client would hold a part against it.
        _ => !name.as_str().starts_with("x-amz-checksum-") || (wants_checksum && answer == Answer::Whole),
    };
    let etag = Some((ETAG, meta.etag)).filter(|(_, etag)| !etag.is_empty());
    for (name, value) in meta.headers().filter(|(name, _)| is_sent(name)).chain(etag) {
        let _ = HeaderValue::from_bytes(value).map(|value| headers.append(name, value));
    }
    let date =
        meta.modified.map(|seconds| httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(seconds)));
    let _ = date
        .and_then(|date| HeaderValue::try_from(date).ok())
        .map(|date| headers.insert(LAST_MODIFIED, date));
    headers.insert(CACHE, HeaderValue::from_static(source.name()));
    let (status, length) = match &answer {
        Answer::NotModified => return new(StatusCode::NOT_MODIFIED, headers, body),
        Answer::Whole => (StatusCode::OK, meta.size),
        Answer::Partial(range) => {
            headers.extend(RangeSpec::content_range(range, meta.size));
            (StatusCode::PARTIAL_CONTENT, range.end - range.start)
        }
    };
    headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    headers.insert(CONTENT_LENGTH, length.into());
    new(status, headers, body)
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
        "content-security-policy" => false,
        name => name.starts_with("content-") || name.starts_with("x-amz-"),
    };
    let headers = headers.iter().filter(is_passed).map(|(name, value)| (name.clone(), value.clone()));
    new(status, headers.collect(), Body::from_origin(body))
}

pub(crate) fn error(error: &Error) -> Reply {
    let xml = Writer::document("Error", |xml| {
        xml.text("Code", error.code()).text("Message", error.message());
        error.details().iter().for_each(|(name, value)| _ = xml.text(name, value));
    });
    document(error.status(), error.headers().clone(), "application/xml", xml)
}
