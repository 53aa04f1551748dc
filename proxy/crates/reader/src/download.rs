//! Reads ranges of one version from the origin. Every request for a part goes through here.

use std::ops::Range;
use std::sync::Arc;

use awning_core::origin::{ByteStream, Origin};
use awning_core::{Error, Result, Version};
use bytes::{Buf, Bytes, BytesMut};
use futures::TryStreamExt;
use tokio::time::Instant;

use crate::account::Payer;
use crate::store::Store;

/// Tries at a body that breaks off. The origin retries all that comes before the body.
pub(crate) const ATTEMPTS: u32 = 3;

/// Cuts ranges, in order, out of the body of one reply.
pub(crate) struct Download {
    body: ByteStream,
    /// What the body has still to give, `rest` included.
    left: Range<u64>,
    rest: Bytes,
    payer: Payer,
}

impl Download {
    pub(crate) fn new(body: ByteStream, covers: Range<u64>, payer: Payer) -> Self {
        Self { body, left: covers, rest: Bytes::new(), payer }
    }

    /// The first bytes of a range that is not empty.
    pub(crate) async fn next(&mut self, range: Range<u64>) -> Result<Bytes> {
        loop {
            let skipped = range.start.saturating_sub(self.left.start).min(self.rest.len() as u64);
            self.rest.advance(skipped as usize);
            self.left.start += skipped;
            if !self.rest.is_empty() {
                let bytes =
                    self.rest.split_to((range.end - range.start).min(self.rest.len() as u64) as usize);
                self.left.start += bytes.len() as u64;
                // A connection goes back to the pool only once its body has been read to the end.
                if self.left.is_empty() {
                    let _ = self.body.try_next().await;
                }
                return Ok(bytes);
            }
            let cut_short = || Error::unavailable("The origin's reply ended before its last byte.");
            self.rest = self.body.try_next().await?.ok_or_else(cut_short)?;
            self.payer.charge(0, self.rest.len() as u64);
        }
    }

    /// A copy, since a piece of the connection's buffer would keep all of that alive.
    pub(crate) async fn take(&mut self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = BytesMut::with_capacity((range.end - range.start) as usize);
        while range.start + (bytes.len() as u64) < range.end {
            bytes.extend_from_slice(&self.next(range.start + bytes.len() as u64..range.end).await?);
        }
        Ok(bytes.freeze())
    }
}

/// One version at the origin, past the cache.
#[derive(Clone)]
pub struct RangeSource {
    pub(crate) origin: Arc<dyn Origin>,
    pub(crate) store: Arc<Store>,
    pub(crate) version: Arc<Version>,
    pub(crate) payer: Payer,
}

impl RangeSource {
    pub fn version(&self) -> &Version {
        &self.version
    }

    /// A range that is not empty, in one request unless its body breaks off.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.read_on(&mut None, range.clone(), range.end).await
    }

    /// Reads a range from `download`, or from a new one that runs to `end` and is left for the next call.
    pub(crate) async fn read_on(
        &self,
        download: &mut Option<Download>,
        range: Range<u64>,
        end: u64,
    ) -> Result<Bytes> {
        let mut attempt = 1;
        loop {
            let mut open = match download.take() {
                Some(open) => open,
                None => self.open(range.start..end).await?,
            };
            match open.take(range.clone()).await {
                Ok(bytes) => {
                    *download = Some(open);
                    return Ok(bytes);
                }
                Err(error) if attempt == ATTEMPTS => return Err(error),
                Err(_) => attempt += 1,
            }
        }
    }

    /// If the version is gone, it is forgotten here and by its owner before the error is returned.
    pub(crate) async fn open(&self, range: Range<u64>) -> Result<Download> {
        let (asked, began) = (self.store.freshness.now(), Instant::now());
        self.payer.charge(1, 0);
        match self.origin.get(&self.version, range.clone()).await {
            Ok(body) => {
                self.store.pacing(self.version.name.bucket()).note_reply(began);
                self.store.versions.vouch(&self.version, asked);
                Ok(Download::new(body, range, self.payer.clone()))
            }
            Err(error) if error.is_version_gone() => {
                let tell_owner = async {
                    if let Some(peers) = &self.store.peers {
                        peers.report_gone(&self.version).await;
                    }
                };
                tokio::join!(self.store.forget_version(&self.version), tell_owner);
                Err(error)
            }
            Err(error) => Err(error),
        }
    }
}
