//! Reads of files. One that changes while it is read gives an error, never a mix.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use awning_core::{Conditions, Error, Op, RangeSpec, Result, Verdict, is_bucket_name};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, LAST_MODIFIED};
use http::{HeaderValue, StatusCode};
use rustix::fs::{OFlags, ResolveFlags};
use rustix::io::{ReadWriteFlags, preadv2};

use super::errors::failed;
use super::metadata;
use super::stamp::Stamp;
use super::tree::{Tree, check_key};
use crate::{Request, Response};

const PIECE: u64 = 128 << 10;

impl Tree {
    /// Answers on the calling thread if the kernel has the name and the bytes in memory. For a small
    /// file that costs a third of a trip to the blocking pool.
    pub(super) fn read_without_waiting(&self, request: &Request) -> Option<Response> {
        let Request { bucket, key, .. } = request;
        check_key(key).ok().filter(|()| is_bucket_name(bucket))?;
        let file = self.open_at(&format!("{bucket}/{key}"), OFlags::empty(), ResolveFlags::CACHED).ok()?;
        let stamp = Stamp::of(&file.metadata().ok().filter(std::fs::Metadata::is_file)?);
        let (response, range) = respond(request, &file, &stamp).ok()?;
        let mut bytes = vec![0; Some(range.end - range.start).filter(|&length| length <= PIECE)? as usize];
        let read =
            preadv2(&file, &mut [IoSliceMut::new(&mut bytes)], range.start, ReadWriteFlags::NOWAIT).ok()?;
        (read == bytes.len() && check_unchanged(&file, &stamp).is_ok())
            .then(|| Response::new(response.status, response.headers, bytes.into()))
    }

    pub(super) fn read(&self, request: &Request) -> Result<Response> {
        let (file, stamp) = self.object(&request.bucket, &request.key)?;
        let (response, range) = respond(request, &file, &stamp)?;
        if range.end - range.start <= PIECE {
            return Ok(Response::new(response.status, response.headers, read_piece(&file, &stamp, range)?));
        }
        let file = Arc::new(file);
        let pieces = stream::iter(range.clone().step_by(PIECE as usize)).then(move |start| {
            let (file, piece) = (file.clone(), start..range.end.min(start + PIECE));
            async move {
                tokio::task::spawn_blocking(move || read_piece(&file, &stamp, piece))
                    .await
                    .map_err(Error::internal)?
            }
        });
        Ok(Response { body: pieces.boxed(), ..response })
    }
}

/// The response without its body, and the bytes that belong in it.
fn respond(request: &Request, file: &File, stamp: &Stamp) -> Result<(Response, Range<u64>)> {
    let etag = stamp.etag();
    let verdict =
        Conditions::from_headers(&request.headers).evaluate(etag.as_bytes(), Some(stamp.modified()))?;
    let date = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(stamp.modified()));
    let mut response = Response::empty(StatusCode::OK).with(ETAG, etag).with(LAST_MODIFIED, date);
    let wanted = match (verdict, request.param("partNumber")) {
        (Verdict::NotModified, _) => {
            return Ok((Response { status: StatusCode::NOT_MODIFIED, ..response }, 0..0));
        }
        (_, Some("1")) => Some(RangeSpec::Suffix(u64::MAX)),
        (_, Some(_)) => return Err(Error::new(416, "InvalidPartNumber", "A file has only part 1.")),
        (Verdict::ServeWhole, None) => None,
        (Verdict::Serve, None) => RangeSpec::from_headers(&request.headers),
    };
    let partial = wanted.map(|range| range.resolve(stamp.size)).transpose()?.flatten();
    let with_checksum = partial.is_none() && request.headers.contains_key("x-amz-checksum-mode");
    response.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
    response.headers.extend(metadata::only(&metadata::load(file, stamp)?, |name| {
        with_checksum || !metadata::is_checksum(name)
    }));
    if let Some(range) = &partial {
        response.status = StatusCode::PARTIAL_CONTENT;
        response.headers.extend(RangeSpec::content_range(range, stamp.size));
    }
    let range = partial.unwrap_or(0..stamp.size);
    Ok((
        response.with(CONTENT_LENGTH, range.end - range.start),
        if request.op == Op::HeadObject { 0..0 } else { range },
    ))
}

fn read_piece(file: &File, stamp: &Stamp, range: Range<u64>) -> Result<Bytes> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let read = file.read_exact_at(&mut bytes, range.start);
    check_unchanged(file, stamp)?;
    read.map(|()| bytes.into()).map_err(failed)
}

/// A file that was only renamed or replaced still holds the bytes that were asked for.
pub(super) fn check_unchanged(file: &File, before: &Stamp) -> Result<()> {
    let now = Stamp::of_file(file)?;
    if (now.size, now.written) == (before.size, before.written) {
        return Ok(());
    }
    Err(Error::unavailable("The file changed while it was read."))
}
