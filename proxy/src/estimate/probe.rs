//! Reads small parts of the data past the cache, and times the origin by them.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use awning_core::origin::Listed;
use awning_core::{Op, RangeSpec};
use awning_origin::{Endpoint, PassThrough, Request};
use awning_sim::Link;
use futures::{TryStreamExt, future};
use http::header::RANGE;
use http::{HeaderValue, StatusCode};

use super::listing::Listing;

/// It reads a fiftieth of the data, within these bounds.
const BUDGET: (u64, u64) = (256 << 10, 96 << 20);
/// The proxy forwards a read that has an `x-amz-` header which it does not know, and origins ignore this one.
const PAST_THE_CACHE: &str = "x-amz-meta-awning-estimate";
const DELAYS: usize = 4;
/// The most requests at once, and the fewest bytes that one is worth making for.
const AT_ONCE: usize = 256;
const SMALLEST_READ: u64 = 64 << 10;

pub(super) struct Probe<'a> {
    server: &'a Endpoint,
    bucket: &'a str,
    listing: &'a Listing,
    /// The most bytes that it reads. A third is for the heads of shards, and the rest for the timing.
    pub(super) budget: u64,
}

impl<'a> Probe<'a> {
    pub(super) fn new(server: &'a Endpoint, bucket: &'a str, listing: &'a Listing) -> Self {
        Self { server, bucket, listing, budget: (listing.bytes() / 50).clamp(BUDGET.0, BUDGET.1) }
    }

    /// The range is within the object, and not empty.
    pub(super) async fn read(&self, object: &Listed, range: Range<u64>) -> Result<Vec<u8>> {
        let mut request = Request::new(Op::GetObject, self.bucket, &object.key);
        let spec = RangeSpec::From { first: range.start, last: Some(range.end - 1) };
        request.headers.insert(RANGE, spec.to_string().try_into()?);
        request.headers.insert(PAST_THE_CACHE, HeaderValue::from_static("1"));
        let read = async {
            let response = self.server.send(request).await?;
            let is_part = response.status == StatusCode::PARTIAL_CONTENT;
            ensure!(is_part || range == (0..object.size), "the server does not answer with ranges");
            let bytes = response.body.try_collect::<Vec<_>>().await?.concat();
            ensure!(bytes.len() as u64 == range.end - range.start, "it has changed since it was listed");
            Ok(bytes)
        };
        read.await.with_context(|| format!("cannot read {:?}", object.key))
    }

    pub(super) async fn link(&self) -> Result<Link> {
        let objects = self.listing.spread(AT_ONCE);
        let mut delay = Duration::MAX;
        for object in objects.iter().cycle().take(DELAYS) {
            let began = Instant::now();
            self.read(object, 0..1).await?;
            delay = delay.min(began.elapsed());
        }
        let round = self.budget / 3 - DELAYS as u64;
        let usual = (self.listing.bytes() / self.listing.count()).max(1);
        let count = (round / usual.min(SMALLEST_READ.max(round / 32))).clamp(1, AT_ONCE as u64);
        let reads = || {
            let chosen = objects.iter().cycle().take(count as usize);
            future::try_join_all(chosen.map(|object| self.read(object, 0..object.size.min(round / count))))
        };
        // The first round only opens the connections.
        reads().await?;
        let began = Instant::now();
        let bytes: usize = reads().await?.iter().map(Vec::len).sum();
        let sending = began.elapsed().saturating_sub(delay).max(began.elapsed() / 4);
        Ok(Link { delay: delay.as_secs_f64(), rate: bytes as f64 / sending.as_secs_f64() })
    }
}
