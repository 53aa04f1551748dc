//! Reads of files. One that changes while it is read gives an error, never a mix.

use std::fs::File;
use std::io::IoSliceMut;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use awning_core::{Error, Result};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::StatusCode;
use rustix::fs::{OFlags, ResolveFlags};
use rustix::io::{ReadWriteFlags, preadv2};

use super::errors::failed;
use super::metadata;
use super::stamp::Stamp;
use super::tree::{Tree, check_key};
use crate::answer::answer_read;
use crate::{Request, Response};

const PIECE: u64 = 128 << 10;

impl Tree {
    /// Answers on the calling thread if the kernel has the name and the bytes in memory. For a small
    /// file that costs a third of a trip to the blocking pool.
    pub(super) fn read_without_waiting(&self, request: &Request) -> Option<Response> {
        let Request { bucket, key, .. } = request;
        check_key(key).ok().filter(|()| self.may_be_bucket(bucket))?;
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
    let (mut response, range) = answer_read(request, stamp.size, &stamp.etag(), stamp.modified())?;
    if response.status != StatusCode::NOT_MODIFIED {
        let with_checksum =
            response.status == StatusCode::OK && request.headers.contains_key("x-amz-checksum-mode");
        let kept = metadata::load(file, stamp)?;
        response.headers.extend(metadata::only(&kept, |name| with_checksum || !metadata::is_checksum(name)));
    }
    Ok((response, range))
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
