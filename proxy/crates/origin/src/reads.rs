//! The [`Origin`] trait, in S3's requests. Headers, status numbers and XML end here.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use awning_core::origin::{ByteStream, Opened, Origin, Page, PageStart};
use awning_core::{Error, Meta, ObjectName, Op, RangeSpec, Result, Version, same_etag};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future};
use http::header::{CONTENT_RANGE, ETAG, IF_MATCH, IF_NONE_MATCH, RANGE};
use http::{HeaderValue, StatusCode};

use crate::quirks::CHECKSUM_MODE;
use crate::{Endpoint, Request, Response, xml};

/// Tries at a page of a listing whose body breaks off.
const PAGE_ATTEMPTS: u32 = 3;

impl Endpoint {
    /// Asks for the checksums too, since they are among the headers that a hit repeats.
    async fn read_current(&self, op: Op, name: &ObjectName, unless: Option<HeaderValue>) -> Result<Response> {
        let read = |with_checksums: bool| {
            let mut request = Request::new(op, name.bucket(), name.key());
            if with_checksums {
                request.headers.insert(CHECKSUM_MODE, HeaderValue::from_static("ENABLED"));
            }
            request.headers.extend(unless.clone().map(|etag| (IF_NONE_MATCH, etag)));
            self.exchange(request)
        };
        let is_asking = !self.quirks.refuses_checksums.load(Relaxed);
        let outcome = match read(true).await {
            Ok(response) if self.quirks.note_unpacking(&response) => {
                drop(response);
                Box::pin(read(true)).await
            }
            Err(error) if is_asking && matches!(error.status().as_u16(), 400 | 501) => {
                Box::pin(read(false)).await.inspect(|_| self.quirks.refuses_checksums.store(true, Relaxed))
            }
            outcome => outcome,
        };
        outcome.map_err(|error| match error.code() {
            // A reply to HEAD has no document to name the error.
            "NotFound" => Error::no_such_key(name.key()).with_headers(error.headers().clone()),
            _ => error,
        })
    }
}

fn packed_meta(response: &Response) -> Option<Vec<u8>> {
    let size = response.content_length().filter(|_| response.status == StatusCode::OK)?;
    Some(Meta::pack(size, &response.headers))
}

#[async_trait]
impl Origin for Endpoint {
    async fn stat(&self, name: &ObjectName) -> Result<Option<Vec<u8>>> {
        Ok(packed_meta(&self.read_current(Op::HeadObject, name, None).await?))
    }

    async fn open(&self, name: &ObjectName, known: Option<Meta<'_>>) -> Result<Opened> {
        let etag = known.and_then(|it| HeaderValue::from_bytes(it.etag).ok()).filter(|etag| !etag.is_empty());
        let mut response = self.read_current(Op::GetObject, name, etag).await?;
        if let Some(known) = known.filter(|_| response.status == StatusCode::NOT_MODIFIED) {
            let modified = Meta::unpack(&Meta::pack(0, &response.headers)).modified;
            if known.is_version(known.etag, modified) {
                return Ok(Opened::Unchanged);
            }
            // It was copied onto itself, which can change its headers and keep its ETag.
            response = self.read_current(Op::GetObject, name, None).await?;
        }
        Ok(match packed_meta(&response) {
            Some(meta) => Opened::Sized { meta, body: response.body },
            None => Opened::Unsized(response.body),
        })
    }

    async fn get(&self, version: &Version, range: Range<u64>) -> Result<ByteStream> {
        let mut request = Request::new(Op::GetObject, version.name.bucket(), version.name.key());
        let spec = RangeSpec::From { first: range.start, last: Some(range.end - 1) }.to_string();
        request.headers.insert(RANGE, HeaderValue::try_from(spec).map_err(Error::internal)?);
        request.headers.insert(IF_MATCH, HeaderValue::from_bytes(&version.etag).map_err(Error::internal)?);
        let response = self.exchange(request).await?;
        // Some servers ignore the condition, and some the range.
        if !response.headers.get(ETAG).is_some_and(|given| same_etag(given.as_bytes(), &version.etag)) {
            return Err(Error::precondition("If-Match"));
        }
        let expected = format!("bytes {}-{}/", range.start, range.end - 1);
        let is_expected = |given: &HeaderValue| given.as_bytes().starts_with(expected.as_bytes());
        match response.status {
            StatusCode::PARTIAL_CONTENT if response.headers.get(CONTENT_RANGE).is_some_and(is_expected) => {
                Ok(response.body)
            }
            StatusCode::OK if response.content_length().is_some_and(|size| size >= range.end) => {
                Ok(cut(response.body, range))
            }
            _ => Err(Error::bad_gateway("The origin answered with another range than was asked for.")),
        }
    }

    async fn list(&self, bucket: &str, prefix: &str, start: PageStart<'_>) -> Result<Page> {
        let start = match start {
            PageStart::After(key) => ("start-after", key),
            PageStart::Token(token) => ("continuation-token", token),
        };
        let query = [("list-type", "2"), ("encoding-type", "url"), ("prefix", prefix), start];
        let query = query.into_iter().filter(|(_, value)| !value.is_empty());
        let query: Vec<_> = query.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let mut attempt = 1;
        loop {
            let request = Request { query: query.clone(), ..Request::new(Op::ListObjectsV2, bucket, "") };
            let error = match self.exchange(request).await?.bytes().await {
                Ok(document) => return xml::page(&document),
                Err(error) => error,
            };
            if attempt == PAGE_ATTEMPTS {
                return Err(error);
            }
            tracing::warn!(bucket, error = error.message(), "a page of a listing did not come; trying again");
            attempt += 1;
        }
    }
}

/// A range of a whole object's body.
pub(crate) fn cut(body: ByteStream, range: Range<u64>) -> ByteStream {
    let mut offset = 0;
    let placed = body.map_ok(move |bytes: Bytes| {
        let start = offset;
        offset += bytes.len() as u64;
        (start, bytes)
    });
    let reached = placed.try_take_while(move |&(start, _)| future::ok(start < range.end));
    let clipped = reached.map_ok(move |(start, bytes)| {
        let within = |at: u64| at.saturating_sub(start).min(bytes.len() as u64) as usize;
        bytes.slice(within(range.start)..within(range.end))
    });
    clipped.boxed()
}
