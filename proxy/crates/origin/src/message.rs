//! Requests and responses, in S3's terms but without a URL, since URL types normalise keys.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use awning_core::origin::ByteStream;
use awning_core::{Error, ObjectName, Op, RangeSpec, Result, encode_path, encode_query};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, IntoHeaderName};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

/// The most that is read of a reply that is not an object. A page of the longest keys is under half.
const MAX_DOCUMENT: usize = 16 << 20;

/// The ability to take any S3 operation as a client sent it. An origin without it can only be read.
#[async_trait]
pub trait PassThrough: Send + Sync {
    /// Any answer but a 2xx or a 304 is an error.
    async fn send(&self, request: Request) -> Result<Response>;
}

/// A checksum that follows the body.
pub struct Trailer {
    pub name: HeaderName,
    pub length: usize,
    /// Set before the stream yields its last bytes.
    pub value: Arc<OnceLock<HeaderValue>>,
}

pub enum Payload {
    /// Can be sent again.
    Whole(Bytes),
    /// Yields its last bytes only once the whole upload is verified, so a failed one is never complete.
    /// The lock only lets threads share a reference to the request.
    Stream { length: u64, bytes: Mutex<ByteStream>, trailer: Option<Trailer> },
}

impl Payload {
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Whole(bytes) => bytes.len() as u64,
            Self::Stream { length, .. } => *length,
        }
    }
}

pub struct Request {
    pub op: Op,
    /// Empty for the service itself.
    pub bucket: String,
    /// Empty for a bucket.
    pub key: String,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Payload,
}

impl Request {
    pub fn new(op: Op, bucket: &str, key: &str) -> Self {
        let (bucket, key, body) = (bucket.to_owned(), key.to_owned(), Payload::Whole(Bytes::new()));
        Self { op, bucket, key, query: Vec::new(), headers: HeaderMap::new(), body }
    }

    pub fn param(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn take_body(&mut self) -> Payload {
        std::mem::replace(&mut self.body, Payload::Whole(Bytes::new()))
    }

    /// Its body, if that is not an object.
    pub(crate) fn document(&self) -> &[u8] {
        match &self.body {
            Payload::Whole(bytes) => bytes,
            Payload::Stream { .. } => &[],
        }
    }

    pub(crate) fn part_number(&self) -> Result<u32> {
        let number = self.param("partNumber").and_then(|number| number.parse().ok());
        number
            .filter(|number| (1..=10_000).contains(number))
            .ok_or_else(|| Error::new(400, "InvalidArgument", "partNumber must be from 1 to 10000."))
    }

    pub fn set_copy_source(&mut self, bucket: &str, key: &str, version: Option<&str>) -> Result<()> {
        let version = version.map(|id| format!("?versionId={}", encode_query(id))).unwrap_or_default();
        let value = format!("{bucket}/{}{version}", encode_path(key));
        self.headers.insert("x-amz-copy-source", HeaderValue::try_from(value).map_err(Error::internal)?);
        Ok(())
    }

    pub(crate) fn copy_source_range(&self, size: u64) -> Result<Range<u64>> {
        match self
            .headers
            .get("x-amz-copy-source-range")
            .map(|it| it.to_str().ok().and_then(RangeSpec::parse))
        {
            None => Ok(0..size),
            Some(Some(RangeSpec::From { first, last: Some(last) })) if last < size => Ok(first..last + 1),
            Some(_) => Err(Error::new(
                400,
                "InvalidArgument",
                "The range must be bytes=first-last within the source.",
            )),
        }
    }
}

/// The object and the version that `x-amz-copy-source` names.
pub fn copy_source(headers: &HeaderMap) -> Result<(ObjectName, Option<String>)> {
    let parse = || {
        let source = std::str::from_utf8(headers.get("x-amz-copy-source")?.as_bytes()).ok()?;
        let (path, version) =
            source.split_once("?versionId=").map_or((source, None), |(path, id)| (path, Some(id)));
        let decode = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
        let path = decode(path)?;
        Some((
            ObjectName::from_path(path.strip_prefix('/').unwrap_or(&path).to_owned())?,
            version.and_then(decode),
        ))
    };
    parse().ok_or_else(|| {
        Error::new(400, "InvalidArgument", "x-amz-copy-source must be a URL-encoded bucket/key")
    })
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: ByteStream,
}

impl Response {
    pub fn new(status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        Self { status, headers, body: stream::iter((!body.is_empty()).then_some(Ok(body))).boxed() }
    }

    pub(crate) fn empty(status: StatusCode) -> Self {
        Self::new(status, HeaderMap::new(), Bytes::new())
    }

    pub fn xml(document: String) -> Self {
        let length = document.len();
        Self::new(StatusCode::OK, HeaderMap::new(), document.into())
            .with(CONTENT_TYPE, HeaderValue::from_static("application/xml"))
            .with(CONTENT_LENGTH, length)
    }

    /// Sets a header, if the value is a valid one.
    pub(crate) fn with(mut self, name: impl IntoHeaderName, value: impl TryInto<HeaderValue>) -> Self {
        if let Ok(value) = value.try_into() {
            self.headers.insert(name, value);
        }
        self
    }

    pub fn content_length(&self) -> Option<u64> {
        self.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }

    /// Reads a body that is a document, not an object.
    pub async fn bytes(&mut self) -> Result<Bytes> {
        let mut document = BytesMut::new();
        while let Some(chunk) = self.body.try_next().await? {
            if document.len() + chunk.len() > MAX_DOCUMENT {
                return Err(Error::new(502, "BadGateway", "The origin's reply is longer than 16 MiB."));
            }
            document.extend_from_slice(&chunk);
        }
        Ok(document.freeze())
    }
}
