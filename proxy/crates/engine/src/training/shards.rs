//! WebDataset shards. A sample is a run of members whose paths agree up to the first dot of the file name.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use awning_core::{Error, ObjectName, Op, Result};
use awning_origin::{ByteStream, Request};
use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream};
use http::header::ETAG;
use tokio::sync::mpsc;

use super::dataset::Span;
use super::gather::Builder;
use crate::read::{Filled, Need, Part};
use crate::{Engine, blocking};

const AT_ONCE: usize = 4;
const RECORD: u64 = 512;

/// The version of a shard that was indexed.
pub(super) struct Shard {
    pub(super) name: ObjectName,
    pub(super) etag: Vec<u8>,
}

impl Shard {
    pub(super) fn part(&self, range: &Range<u64>) -> Part {
        Part::span(&self.name, &self.etag, range.clone())
    }

    pub(super) fn changed(&self) -> Error {
        Error::new(
            409,
            "ShardChanged",
            format!("the shard {} was rewritten after the job indexed it", self.name),
        )
    }
}

impl Engine {
    pub(super) async fn index_shards(&self, builder: &mut Builder, from_listing: bool) -> Result<()> {
        let mut names = builder.take_shard_names();
        // Shards often lie beside index and statistics files.
        let is_tar = |name: &ObjectName| name.key().to_lowercase().ends_with(".tar");
        if from_listing && names.iter().any(is_tar) {
            names.retain(is_tar);
        }
        let mut scans = stream::iter(names).map(|name| self.scan_shard(name)).buffered(AT_ONCE);
        while let Some((shard, samples)) = scans.try_next().await? {
            builder.fingerprint(&shard.etag);
            for (sample, range) in samples {
                builder.add(
                    &format!("{}#{sample}", shard.name.key()),
                    shard.part(&range).hash,
                    Some(range.end - range.start),
                )?;
                builder.spans.push(Span { shard: builder.shards.len() as u32, range });
            }
            builder.shards.push(shard);
        }
        Ok(())
    }

    async fn scan_shard(&self, name: ObjectName) -> Result<(Shard, Vec<(String, Range<u64>)>)> {
        let scan = async {
            let response = self.origin.send(Request::new(Op::GetObject, name.bucket(), name.key())).await?;
            let etag = response
                .headers
                .get(ETAG)
                .ok_or_else(|| Error::invalid("the origin gave no ETag"))?
                .as_bytes()
                .to_vec();
            // The library's own message quotes the bytes that it could not read.
            let not_tar = |_| Error::invalid("it is not an uncompressed tar file, or is cut short");
            Ok((etag, read_blocking(response.body, move |shard| samples(shard).map_err(not_tar)).await?))
        };
        let (etag, samples) =
            scan.await.map_err(|error: Error| error.about(format_args!("the shard {name}")))?;
        // Its cached headers may be of an earlier version, which would look like a rewrite.
        let want = self.want(Need::Headers);
        if self.known(&name).is_some_and(|known| known.checked() >= want.since && known.meta().etag != etag) {
            self.forget(std::slice::from_ref(&name)).await?;
        }
        Ok((Shard { name, etag }, samples))
    }

    /// The shard's headers, if it is still the version that was indexed.
    pub(super) async fn check_shard(self: &Arc<Self>, shard: &Shard) -> Result<Filled> {
        let want = self.want(Need::Headers);
        let head = self.finish_object(&shard.name, want, self.begin_object(&shard.name, want)).await?;
        head.filter(|head| head.data.meta().etag == shard.etag).ok_or_else(|| shard.changed())
    }
}

/// Each sample's name, and its members' place with their headers.
fn samples(shard: impl Read) -> io::Result<Vec<(String, Range<u64>)>> {
    let (mut samples, mut start) = (Vec::<(String, Range<u64>)>::new(), 0);
    for member in tar::Archive::new(shard).entries()? {
        let member = member?;
        // From the end of the one before, which takes in any headers that carry a long name.
        let end = member
            .raw_file_position()
            .saturating_add(member.size().checked_next_multiple_of(RECORD).unwrap_or(u64::MAX));
        let range = std::mem::replace(&mut start, end)..end;
        let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        let file = path.rfind('/').map_or(0, |slash| slash + 1);
        let Some(dot @ 1..) = path[file..].find('.').filter(|_| member.header().entry_type().is_file())
        else {
            continue;
        };
        match samples.last_mut() {
            Some((sample, place)) if *sample == path[..file + dot] => place.end = end,
            _ => samples.push((path[..file + dot].to_owned(), range)),
        }
    }
    Ok(samples)
}

struct Piped {
    chunks: mpsc::Receiver<Bytes>,
    rest: Bytes,
}

impl Read for Piped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.rest.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.rest = chunk;
        }
        let count = buffer.len().min(self.rest.len());
        self.rest.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

/// Gives a body to a parser that blocks. If the body breaks off, that is the error, whatever the parser made of it.
pub(super) async fn read_blocking<T: Send + 'static>(
    mut body: ByteStream,
    parse: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, chunks) = mpsc::channel(4);
    let pump = async move {
        while let Some(chunk) = body.try_next().await? {
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
        Result::Ok(())
    };
    let (pumped, parsed) =
        tokio::join!(pump, blocking(move || parse(&mut Piped { chunks, rest: Bytes::new() })));
    pumped.and(parsed)
}

#[test]
fn fuzz_samples_span_their_members_with_long_name_headers() {
    let (mut shard, long) = (tar::Builder::new(Vec::new()), format!("{}.seg.png", "x".repeat(150)));
    for path in ["a.b/1.png", "a.b/1.cls", "README", "a.b/.hidden", &long] {
        let mut header = tar::Header::new_gnu();
        header.set_size(3);
        shard.append_data(&mut header, path, &b"abc"[..]).unwrap();
    }
    let shard = shard.into_inner().unwrap();
    assert_eq!(samples(&shard[..]).unwrap(), [("a.b/1".to_owned(), 0..2048), ("x".repeat(150), 4096..6144)]);
    assert!(samples(&shard[..1600]).is_err());
    awning_fuzz::run(&[&shard], |bytes| {
        // With the checksums mended, so that the parser gets past them.
        let mut bytes = bytes.to_vec();
        for record in bytes.chunks_exact_mut(512).filter(|record| record[257..].starts_with(b"ustar")) {
            let mut header = tar::Header::from_byte_slice(record).clone();
            header.set_cksum();
            record.copy_from_slice(header.as_bytes());
        }
        let found = samples(&bytes[..]).unwrap_or_default();
        assert!(found.iter().all(|(_, range)| !range.is_empty() && range.end <= bytes.len() as u64));
        assert!(found.windows(2).all(|pair| pair[0].1.end <= pair[1].1.start));
    });
}
