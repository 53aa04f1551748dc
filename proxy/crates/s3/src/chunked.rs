//! Decodes `aws-chunked`. Data is passed on as it comes, so no chunk is buffered, however large. That is
//! safe because the upload is complete only after the last signature and the trailer are verified.

use awning_core::{Error, Result};
use awning_origin::ByteStream;
use bytes::Bytes;
use futures::TryStreamExt;
use http::{HeaderMap, HeaderName, HeaderValue};
use ring::digest::{Context, SHA256};

use crate::body::incomplete;
use crate::sigv4::ChunkSigner;

const MAX_LINE: usize = 1024;
const MAX_TRAILER_LINES: usize = 16;

pub(crate) struct Decoder {
    wire: ByteStream,
    rest: Bytes,
    /// The bytes left in this chunk.
    left: u64,
    signer: Option<ChunkSigner>,
    /// This chunk's signature, and the hash of its data so far. `None` between chunks.
    chunk: Option<(String, Context)>,
    trailers: HeaderMap,
}

fn malformed() -> Error {
    Error::new(400, "IncompleteBody", "The body is not valid aws-chunked encoding.")
}

fn forged() -> Error {
    Error::new(403, "SignatureDoesNotMatch", "The signature of a chunk does not match.")
}

impl Decoder {
    pub(crate) fn new(wire: ByteStream, signer: Option<ChunkSigner>) -> Self {
        Self { wire, rest: Bytes::new(), left: 0, signer, chunk: None, trailers: HeaderMap::new() }
    }

    pub(crate) fn trailers(&self) -> &HeaderMap {
        &self.trailers
    }

    /// Don't call it again after `None`.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>> {
        if self.left == 0 {
            if self.chunk.is_some() {
                self.line().await?.ok_or_else(incomplete)?.is_empty().then_some(()).ok_or_else(malformed)?;
                self.end_chunk()?;
            }
            let line = self.line().await?.ok_or_else(incomplete)?;
            let (size, signature) = line.split_once(";chunk-signature=").unwrap_or((&line, ""));
            self.left = u64::from_str_radix(size, 16).map_err(|_| malformed())?;
            self.chunk = Some((signature.to_owned(), Context::new(&SHA256)));
            if self.left == 0 {
                self.end_chunk()?;
                return self.read_trailers().await.map(|()| None);
            }
        }
        self.fill().await?.then_some(()).ok_or_else(incomplete)?;
        let data = self.rest.split_to(self.left.min(self.rest.len() as u64) as usize);
        self.left -= data.len() as u64;
        if let (Some((_, hash)), Some(_)) = (&mut self.chunk, &self.signer) {
            hash.update(&data);
        }
        Ok(Some(data))
    }

    fn end_chunk(&mut self) -> Result<()> {
        match (self.chunk.take(), &mut self.signer) {
            (Some((signature, hash)), Some(signer)) => {
                signer.verify_chunk(hash, &signature).then_some(()).ok_or_else(forged)
            }
            _ => Ok(()),
        }
    }

    async fn read_trailers(&mut self) -> Result<()> {
        let (mut canonical, mut signature) = (String::new(), String::new());
        for _ in 0..MAX_TRAILER_LINES {
            let Some(line) = self.line().await? else {
                let is_forged = !canonical.is_empty()
                    && self.signer.as_mut().is_some_and(|it| !it.verify_trailer(&canonical, &signature));
                return if is_forged { Err(forged()) } else { Ok(()) };
            };
            match line.split_once(':').map(|(name, value)| (name, value.trim())) {
                None if line.is_empty() => {}
                None => return Err(malformed()),
                Some(("x-amz-trailer-signature", value)) => value.clone_into(&mut signature),
                Some((name, value)) => {
                    let name = HeaderName::try_from(name).map_err(|_| malformed())?;
                    canonical.extend([name.as_str(), ":", value, "\n"]);
                    self.trailers.insert(name, HeaderValue::try_from(value).map_err(|_| malformed())?);
                }
            }
        }
        Err(malformed())
    }

    /// False at the end of the body.
    async fn fill(&mut self) -> Result<bool> {
        while self.rest.is_empty() {
            let Some(bytes) = self.wire.try_next().await? else { return Ok(false) };
            self.rest = bytes;
        }
        Ok(true)
    }

    /// `None` at the end of the body. A line that the end cuts short is an error.
    async fn line(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            if !self.fill().await? {
                return if line.is_empty() { Ok(None) } else { Err(incomplete()) };
            }
            let end = self
                .rest
                .iter()
                .take(MAX_LINE)
                .position(|&byte| byte == b'\n')
                .map_or(self.rest.len(), |at| at + 1);
            if line.len() + end > MAX_LINE {
                return Err(malformed());
            }
            line.extend_from_slice(&self.rest.split_to(end));
        }
        Ok(Some(str::from_utf8(&line).map_err(|_| malformed())?.trim_end_matches(['\r', '\n']).to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt, stream};

    use super::*;

    const BODY: &[u8] = b"3\r\na\nc\r\n2;chunk-signature=x\r\nde\r\n0\r\nX-Amz-Checksum-Crc32: sum\r\n\r\n";

    async fn decode(wire: &[u8], piece: usize) -> Result<(Vec<u8>, HeaderMap)> {
        let pieces: Vec<_> = wire.chunks(piece).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
        let (mut decoder, mut data) = (Decoder::new(stream::iter(pieces).boxed(), None), Vec::new());
        while let Some(bytes) = decoder.next().await? {
            data.extend(bytes);
        }
        Ok((data, decoder.trailers))
    }

    #[tokio::test]
    async fn any_split_of_the_wire_gives_the_same_data() {
        for piece in 1..=BODY.len() {
            let (data, trailers) = decode(BODY, piece).await.unwrap();
            assert_eq!(
                (&data[..], trailers["x-amz-checksum-crc32"].as_bytes()),
                (&b"a\ncde"[..], &b"sum"[..])
            );
        }
    }

    #[test]
    fn fuzz_the_outcome_does_not_depend_on_how_the_wire_is_split() {
        awning_testing::fuzz!(&[BODY], |wire| {
            let [whole, split] = [4096, 3].map(|piece| decode(wire, piece).now_or_never().unwrap().ok());
            assert_eq!(whole, split);
            assert!(whole.is_none_or(|(data, _)| data.len() < wire.len()));
        });
    }

    #[tokio::test]
    async fn a_body_cut_before_its_last_chunk_or_with_a_wrong_size_fails() {
        for length in 0..36 {
            assert!(decode(&BODY[..length], 7).await.is_err(), "{length}");
        }
        assert!(decode(b"2\r\nabc\r\n0\r\n\r\n", 7).await.is_err());
        assert!(decode(&[b'1'; 5000], 7).await.is_err());
    }
}
