//! A request's body, checked against every length and digest that its head promises.
//!
//! The last bytes are held back until all checks have passed. So the origin never sees a complete body
//! that is wrong, and stores nothing.

use std::sync::{Arc, OnceLock};

use awning_core::{Error, Op, Result};
use awning_origin::{ByteStream, Payload, Request, Trailer};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderName, HeaderValue};
use s3s::crypto::Sha256;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::body::{RequestBody, incomplete};
use crate::chunked::Decoder;
use crate::digest::{Hasher, decode_digest, hasher};
use crate::gate::Admitted;
use crate::sigv4::{CONTENT_SHA256, ChunkSigner};

/// An object up to this size is read whole, so that its request to the origin can be retried.
const SMALL: u64 = 256 << 10;
/// Ten thousand parts with checksums take about 2 MiB.
const MAX_DOCUMENT: u64 = 8 << 20;

struct Digest {
    name: HeaderName,
    hasher: Box<dyn Hasher>,
    /// `None` if it comes in the trailer.
    expected: Option<Vec<u8>>,
}

enum Source {
    Plain(ByteStream),
    Chunked(Box<Decoder>),
}

pub(crate) struct Upload {
    source: Source,
    length: Option<u64>,
    received: u64,
    digests: Vec<Digest>,
    trailer: Option<Trailer>,
    trailer_value: Arc<OnceLock<HeaderValue>>,
    is_verified: bool,
}

impl Upload {
    /// `checksums_apply` is false where `x-amz-checksum-` headers describe an object, not this body.
    pub(crate) fn new(
        admitted: &Admitted<'_>,
        headers: &HeaderMap,
        body: RequestBody,
        checksums_apply: bool,
    ) -> Result<Self> {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let (payload, mut digests) =
            (text(CONTENT_SHA256.as_str()).unwrap_or("UNSIGNED-PAYLOAD"), Vec::new());
        if payload != "UNSIGNED-PAYLOAD" && !payload.starts_with("STREAMING-") {
            let invalid =
                |_| Error::new(400, "InvalidArgument", "x-amz-content-sha256 is not a SHA-256 in hex.");
            let expected = Some(hex_simd::decode_to_vec(payload).map_err(invalid)?);
            digests.push(Digest { name: CONTENT_SHA256, hasher: Box::new(Sha256::default()), expected });
        }
        for (name, value) in headers.iter().filter(|(name, _)| checksums_apply || *name == "content-md5") {
            if let Some((hasher, length)) = hasher(name) {
                digests.push(Digest {
                    name: name.clone(),
                    hasher,
                    expected: Some(decode_digest(name, value, length)?),
                });
            }
        }

        let (wire_length, wire) = (body.length(), body.into_stream());
        let decoded_length = text("x-amz-decoded-content-length").and_then(|length| length.parse().ok());
        let says_chunked = decoded_length.is_some()
            && text(CONTENT_ENCODING.as_str()).is_some_and(|it| it.contains("aws-chunked"));
        let (trailer_value, mut trailer) = (Arc::<OnceLock<_>>::default(), None);
        let (source, length) = if payload.starts_with("STREAMING-") || says_chunked {
            if let Some(name) = text("x-amz-trailer") {
                let known = name.trim().parse().ok().and_then(|name| Some((hasher(&name)?, name)));
                let ((hasher, length), name) =
                    known.ok_or_else(|| Error::invalid("x-amz-trailer must name one checksum header."))?;
                trailer = Some(Trailer {
                    name: HeaderName::clone(&name),
                    length: length.div_ceil(3) * 4,
                    value: trailer_value.clone(),
                });
                digests.push(Digest { name, hasher, expected: None });
            }
            let signer = match admitted.key.filter(|_| payload.starts_with("STREAMING-AWS4")) {
                Some(key) => {
                    Some(ChunkSigner::new(key, headers).filter(|_| !admitted.is_presigned).ok_or_else(
                        || Error::invalid("Signed chunks need a signature in the Authorization header."),
                    )?)
                }
                None => None,
            };
            (Source::Chunked(Box::new(Decoder::new(wire, signer))), decoded_length)
        } else {
            (Source::Plain(wire), wire_length)
        };
        Ok(Self { source, length, received: 0, digests, trailer, trailer_value, is_verified: false })
    }

    /// Makes this the body of a request to the origin.
    pub(crate) async fn attach(mut self, request: &mut Request, buffers: &Semaphore) -> Result<()> {
        let (trailer, is_object) =
            (self.trailer.take(), matches!(request.op, Op::PutObject | Op::UploadPart));
        request.body = match self.length {
            None if is_object => {
                return Err(Error::new(
                    411,
                    "MissingContentLength",
                    "You must provide the Content-Length header.",
                ));
            }
            Some(length) if is_object && length > SMALL => {
                let bytes = stream::try_unfold(self, |mut upload| async move {
                    Ok(upload.next().await?.map(|it| (it, upload)))
                });
                Payload::Stream { length, bytes: bytes.boxed().into(), trailer }
            }
            _ => {
                let (whole, _) = self
                    .whole((MAX_DOCUMENT, "the limit for a document"), buffers)
                    .await
                    .map_err(|error| match error.status().as_u16() {
                        413 => Error::new(400, "MaxMessageLengthExceeded", error.message()),
                        _ => error,
                    })?;
                request
                    .headers
                    .extend(trailer.and_then(|trailer| Some((trailer.name, trailer.value.get()?.clone()))));
                Payload::Whole(whole)
            }
        };
        Ok(())
    }

    /// A body that says it is too long is refused unread. What it has past a small size takes from `buffers`,
    /// in KiB, as it arrives, so a client that only promises a long body holds nothing.
    pub(crate) async fn whole<'a>(
        mut self,
        (limit, name): (u64, &str),
        buffers: &'a Semaphore,
    ) -> Result<(Bytes, Vec<SemaphorePermit<'a>>)> {
        let (mut whole, mut room) = (BytesMut::new(), Vec::new());
        while self.length.unwrap_or(self.received) <= limit {
            let Some(bytes) = self.next().await? else { return Ok((whole.freeze(), room)) };
            let [before, after] = [0, bytes.len()]
                .map(|more| ((whole.len() + more) as u64).saturating_sub(SMALL).div_ceil(1024));
            if after > before {
                let full = |_| Error::slow_down("too many long bodies are in flight; see --max-job-body");
                room.push(buffers.try_acquire_many((after - before) as u32).map_err(full)?);
            }
            whole.extend_from_slice(&bytes);
        }
        Err(Error::too_large(format!("the body is longer than {name}, which is {limit} bytes")))
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut last = None;
        while !self.is_verified {
            let next = match &mut self.source {
                Source::Plain(bytes) => bytes.try_next().await?,
                Source::Chunked(decoder) => decoder.next().await?,
            };
            let Some(bytes) = next else {
                self.verify()?;
                break;
            };
            self.received += bytes.len() as u64;
            self.digests.iter_mut().for_each(|digest| digest.hasher.update(&bytes));
            match self.length {
                _ if bytes.is_empty() => {}
                Some(length) if self.received > length => return Err(incomplete()),
                Some(length) if self.received == length => last = Some(bytes),
                _ => return Ok(Some(bytes)),
            }
        }
        Ok(last)
    }

    fn verify(&mut self) -> Result<()> {
        if self.length.is_some_and(|length| length != self.received) {
            return Err(incomplete());
        }
        for Digest { name, hasher, expected } in std::mem::take(&mut self.digests) {
            let actual = hasher.finish();
            let expected = match (expected, &self.source) {
                (Some(expected), _) => expected,
                (None, Source::Chunked(decoder)) if let Some(value) = decoder.trailers().get(&name) => {
                    decode_digest(&name, self.trailer_value.get_or_init(|| value.clone()), actual.len())?
                }
                (None, _) => {
                    return Err(Error::new(
                        400,
                        "MalformedTrailerError",
                        format!("The trailer lacks {name}."),
                    ));
                }
            };
            if actual != expected {
                let code = if name == CONTENT_SHA256 { "XAmzContentSHA256Mismatch" } else { "BadDigest" };
                return Err(Error::new(
                    400,
                    code,
                    format!("The {name} that you gave does not match the body."),
                ));
            }
        }
        self.is_verified = true;
        Ok(())
    }
}
