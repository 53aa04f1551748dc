//! Bodies on the wire to an S3 server, and the watch on their progress.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use awning_core::{Error, Result};
use bytes::{Bytes, BytesMut};
use futures::{StreamExt, TryStreamExt, stream};
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::turns::Connection;
use crate::{ByteStream, Payload, Trailer};

const CHUNK: u64 = 256 << 10;
/// After its last byte is handed over, an upload still drains from buffers and is made durable.
const COMMIT_PATIENCE: u32 = 6;

pub(super) fn silent(patience: Duration) -> Error {
    Error::unavailable(format!(
        "The origin was silent for {patience:?}. Check the origin, or raise --origin-timeout."
    ))
}

pub(super) fn unreachable(error: &(dyn std::error::Error + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    Error::unavailable(format!("The connection to the origin failed: {cause}"))
}

#[derive(Default)]
pub(super) struct Progress {
    /// When the origin last took bytes. In the future while it is the uploader who keeps us waiting.
    moved: Mutex<Option<Instant>>,
    error: OnceLock<Error>,
}

impl Progress {
    /// Returns once the origin has kept us waiting for `patience`.
    pub(super) async fn stalled(&self, patience: Duration) {
        sleep(patience).await;
        while self
            .moved
            .lock()
            .is_some_and(|moved| moved.elapsed() < patience.saturating_mul(COMMIT_PATIENCE))
        {
            sleep(patience).await;
        }
    }

    /// Why the upload itself broke off. That, and not the broken connection, is what its sender must hear.
    pub(super) fn upload_error(&self) -> Option<Error> {
        self.error.get().cloned()
    }
}

/// The body and its length. Adds the headers that describe its encoding.
pub(super) fn outgoing(
    payload: Payload,
    headers: &mut HeaderMap,
    progress: Arc<Progress>,
) -> (u64, UnsyncBoxBody<Bytes, Error>) {
    headers.insert("x-amz-content-sha256", HeaderValue::from_static("UNSIGNED-PAYLOAD"));
    let (length, mut bytes) = match payload {
        Payload::Whole(bytes) => {
            return (bytes.len() as u64, Full::new(bytes).map_err(|never| match never {}).boxed_unsync());
        }
        Payload::Stream { length, bytes, trailer: None } => (length, bytes.into_inner()),
        Payload::Stream { length, bytes, trailer: Some(trailer) } => {
            aws_chunked(length, bytes.into_inner(), trailer, headers)
        }
    };
    let watched = stream::poll_fn(move |context| {
        let next = bytes.poll_next_unpin(context);
        let waiting = if next.is_pending() { Duration::from_secs(86_400) } else { Duration::ZERO };
        *progress.moved.lock() = Some(Instant::now() + waiting);
        if let std::task::Poll::Ready(Some(Err(error))) = &next {
            let _ = progress.error.set(error.clone());
        }
        next
    });
    (length, StreamBody::new(watched.map_ok(Frame::data)).boxed_unsync())
}

/// A checksum that arrived after the body can only leave after it too. A multipart upload that was begun
/// with an algorithm needs each part's.
fn aws_chunked(
    length: u64,
    bytes: ByteStream,
    trailer: Trailer,
    headers: &mut HeaderMap,
) -> (u64, ByteStream) {
    let encoding = match headers.get(CONTENT_ENCODING) {
        Some(own) => [b"aws-chunked,", own.as_bytes()].concat(),
        None => b"aws-chunked".to_vec(),
    };
    headers.extend(HeaderValue::try_from(encoding).ok().map(|value| (CONTENT_ENCODING, value)));
    headers.insert("x-amz-content-sha256", HeaderValue::from_static("STREAMING-UNSIGNED-PAYLOAD-TRAILER"));
    headers.insert("x-amz-decoded-content-length", length.into());
    headers.insert("x-amz-trailer", trailer.name.clone().into());

    let framed = |size: u64| if size == 0 { 0 } else { format!("{size:x}").len() as u64 + size + 4 };
    let end = "0\r\n:\r\n\r\n".len() + trailer.name.as_str().len() + trailer.length;
    let total = length / CHUNK * framed(CHUNK) + framed(length % CHUNK) + end as u64;
    let mut sent = 0;
    let chunks = bytes.map_ok(move |mut data| {
        let mut wire = BytesMut::with_capacity(data.len() + 32);
        while !data.is_empty() {
            let size = CHUNK.min(length - sent / CHUNK * CHUNK);
            if sent % CHUNK == 0 {
                wire.extend_from_slice(format!("{size:x}\r\n").as_bytes());
            }
            let piece = data.split_to(data.len().min((CHUNK - sent % CHUNK) as usize));
            wire.extend_from_slice(&piece);
            sent += piece.len() as u64;
            if sent % CHUNK == 0 || sent == length {
                wire.extend_from_slice(b"\r\n");
            }
        }
        wire.freeze()
    });
    let end = stream::once(async move {
        let value =
            trailer.value.get().ok_or_else(|| Error::internal("the upload ended without its checksum"))?;
        Ok([b"0\r\n", trailer.name.as_str().as_bytes(), b":", value.as_bytes(), b"\r\n\r\n"].concat().into())
    });
    (total, chunks.chain(end).boxed())
}

/// `connection` is let go with the last byte, whether or not the caller looks for more.
pub(super) fn incoming(body: Incoming, patience: Duration, connection: Connection) -> ByteStream {
    let next = move |(mut body, mut connection): (Incoming, Option<Connection>)| async move {
        let frame = timeout(patience, body.frame()).await.map_err(|_| silent(patience))?;
        let frame = frame.transpose().map_err(|error| unreachable(&error))?;
        connection.iter().for_each(Connection::note_progress);
        connection.take_if(|_| body.is_end_stream());
        Result::Ok(frame.map(|frame| (frame.into_data().unwrap_or_default(), (body, connection))))
    };
    let connection = (!body.is_end_stream()).then_some(connection);
    stream::try_unfold((body, connection), next).boxed()
}

#[tokio::test]
async fn the_announced_length_of_a_chunked_body_is_its_length() {
    for length in [1, CHUNK, 2 * CHUNK + 17] {
        let pieces: Vec<_> =
            vec![7; length as usize].chunks(100_000).map(|it| Ok(Bytes::copy_from_slice(it))).collect();
        let value = Arc::new(OnceLock::from(HeaderValue::from_static("AAAAAA==")));
        let trailer = Trailer { name: "x-amz-checksum-crc32".parse().unwrap(), length: 8, value };
        let (total, wire) = aws_chunked(length, stream::iter(pieces).boxed(), trailer, &mut HeaderMap::new());
        let wire = wire.try_collect::<Vec<_>>().await.unwrap().concat();
        assert_eq!(wire.len() as u64, total);
        assert!(wire.ends_with(b"\x07\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n"));
    }
}
