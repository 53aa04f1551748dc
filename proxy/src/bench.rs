//! `awning bench`: a closed loop of signed reads against any S3 endpoint.
//!
//! Each request is signed once and sent many times, so that the client's own cost stays small.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use awning_core::origin::{Origin, PageStart};
use awning_core::{ObjectName, Op, encode_path};
use awning_origin::{Endpoint, HttpClient, PassThrough, Payload, Request};
use bytes::{Buf, Bytes};
use clap::value_parser;
use futures::{StreamExt, TryStreamExt, stream};
use http::request::Parts;
use http_body_util::{BodyExt, Full};
use serde_json::json;

use crate::output::{self, line, size};
use crate::s3_client::{self, TIMEOUT};
use crate::usage::Usage;
use crate::values;

/// A signature is valid for 15 minutes.
const LONGEST: Duration = Duration::from_secs(600);
const FRAME_HEADER: usize = 16;

#[derive(clap::Args)]
#[command(after_help = s3_client::SIGNING)]
pub(crate) struct Args {
    /// The objects to read
    #[arg(value_name = "s3://BUCKET/PREFIX", value_parser = values::place)]
    place: (String, String),
    /// Awning, or any other S3 server that takes path-style requests
    #[arg(long, env = "AWNING_ENDPOINT", default_value = "http://127.0.0.1:8640", value_name = "URL")]
    endpoint: String,
    /// First write objects of this size under PREFIX/awning-bench/, and read those. They are left there
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    size: Option<u64>,
    /// How many objects to write, or the most to read
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    objects: u32,
    /// Requests in flight, each on its own connection
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..=512))]
    concurrency: u16,
    /// How long to measure, after one pass that warms the cache
    #[arg(long, default_value = "10s", value_parser = values::timeout)]
    duration: Duration,
    /// Measure only the first pass, which reads each object once
    #[arg(long, conflicts_with = "duration")]
    cold: bool,
    /// Read this many objects a request, through Awning's /batch
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    batch: Option<u16>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    objects: u64,
    bytes: u64,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let config = s3_client::config(&args.endpoint)?;
    let endpoint = &config.location;
    ensure!(args.duration <= LONGEST, Usage("--duration is at most 10m, since signatures expire".into()));
    let server = Endpoint::open(&config).await?;
    let client = awning_origin::http_client(config.ca_file.as_deref(), TIMEOUT)?;
    let mut keys =
        args.keys(&server).await.with_context(|| format!("cannot prepare the objects at {endpoint}"))?;
    fastrand::Rng::with_seed(0).shuffle(&mut keys);

    let mut requests = Vec::new();
    for keys in keys.chunks(args.batch.unwrap_or(1).into()) {
        let (request, body) = match args.batch {
            Some(_) => (
                http::Request::post(format!("{endpoint}/batch")),
                json!({"bucket": args.place.0, "keys": keys}).to_string(),
            ),
            None => (
                http::Request::get(format!("{endpoint}/{}/{}", args.place.0, encode_path(&keys[0]))),
                String::new(),
            ),
        };
        let mut head = request.header("x-amz-content-sha256", "UNSIGNED-PAYLOAD").body(())?.into_parts().0;
        server.sign(&mut head).await?;
        requests.push((head, Bytes::from(body)));
    }
    let mut measured = args.load(&client, &requests, None).await?;
    if !args.cold {
        measured = args.load(&client, &requests, Some(args.duration)).await?;
    }
    args.report(measured.0, measured.1.as_secs_f64());
    Ok(())
}

impl Args {
    async fn keys(&self, server: &Endpoint) -> Result<Vec<String>> {
        let ((bucket, prefix), count) = (&self.place, self.objects as usize);
        if let Some(size) = self.size {
            ensure!(size <= 1 << 30, Usage("--size is at most 1GiB".into()));
            let mut bytes = vec![0; size as usize];
            fastrand::fill(&mut bytes);
            let (bytes, folder) =
                (Bytes::from(bytes), if prefix.is_empty() || prefix.ends_with('/') { "" } else { "/" });
            let keys: Vec<_> =
                (0..count).map(|number| format!("{prefix}{folder}awning-bench/{size}/{number}")).collect();
            let put = |key: &String| {
                server.send(Request {
                    body: Payload::Whole(bytes.clone()),
                    ..Request::new(Op::PutObject, bucket, key)
                })
            };
            stream::iter(&keys)
                .map(put)
                .buffer_unordered(self.concurrency.into())
                .try_for_each(async |_| Ok(()))
                .await?;
            return Ok(keys);
        }
        let (mut keys, mut token) = (Vec::new(), None);
        loop {
            let page = server.list(bucket, prefix, PageStart::first_or(token.as_deref())).await?;
            keys.extend(page.objects.into_iter().map(|listed| listed.key).filter(|key| !key.ends_with('/')));
            token = page.next_token.filter(|_| keys.len() < count);
            if token.is_none() {
                keys.truncate(count);
                ensure!(
                    !keys.is_empty(),
                    "{} holds none; give --size to write some",
                    ObjectName::new(bucket, prefix)
                );
                return Ok(keys);
            }
        }
    }

    /// Goes round the requests for `duration`, or once.
    async fn load(
        &self,
        client: &HttpClient,
        requests: &[(Parts, Bytes)],
        duration: Option<Duration>,
    ) -> Result<(Tally, Duration)> {
        let (began, next, tally) = (Instant::now(), Cell::new(0), RefCell::new(Tally::default()));
        let worker = async || {
            while duration.map_or(next.get() < requests.len(), |duration| began.elapsed() < duration) {
                let (sent, request) =
                    (Instant::now(), &requests[next.replace(next.get() + 1) % requests.len()]);
                let read = tokio::time::timeout(TIMEOUT, self.read(client, request))
                    .await
                    .context("no reply in 30 s");
                let (objects, bytes) = read
                    .flatten()
                    .with_context(|| format!("{} {} failed", request.0.method, request.0.uri))?;
                let mut tally = tally.borrow_mut();
                tally.latencies.push(sent.elapsed());
                (tally.objects, tally.bytes) = (tally.objects + objects, tally.bytes + bytes);
            }
            anyhow::Ok(())
        };
        stream::iter(0..self.concurrency).map(Ok).try_for_each_concurrent(None, |_| worker()).await?;
        Ok((tally.take(), began.elapsed()))
    }

    /// Counts the objects in the reply, and their bytes.
    async fn read(&self, client: &HttpClient, (head, body): &(Parts, Bytes)) -> Result<(u64, u64)> {
        let body = Full::new(body.clone()).map_err(|never| match never {}).boxed_unsync();
        let reply = client.request(http::Request::from_parts(head.clone(), body)).await?;
        ensure!(reply.status() == 200, "the server answered {}", reply.status());
        let (mut chunks, mut header, mut left) = (reply.into_body().into_data_stream(), Vec::new(), 0);
        let (mut objects, mut bytes) = (u64::from(self.batch.is_none()), 0);
        while let Some(mut chunk) = chunks.try_next().await? {
            while !chunk.is_empty() {
                if self.batch.is_none() || left > 0 {
                    let count = if left > 0 { left.min(chunk.len() as u64) } else { chunk.len() as u64 };
                    chunk.advance(count as usize);
                    (bytes, left) = (bytes + count, left.saturating_sub(count));
                    continue;
                }
                header.extend(chunk.split_to(chunk.len().min(FRAME_HEADER - header.len())));
                if header.len() == FRAME_HEADER {
                    let mut fields = &header[4..];
                    match (fields.get_u32_le(), fields.get_u64_le()) {
                        (200, length) => (objects, left) = (objects + 1, length),
                        (status, _) => bail!("an item has the status {status}"),
                    }
                    header.clear();
                }
            }
        }
        Ok((objects, bytes))
    }

    fn report(&self, Tally { mut latencies, objects, bytes }: Tally, seconds: f64) {
        latencies.sort_unstable();
        let millis = |share: f64| {
            latencies
                .get(((latencies.len() as f64 * share).ceil() as usize).max(1) - 1)
                .map_or(0.0, |it| it.as_secs_f64() * 1e3)
        };
        let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0].map(millis);
        let (rate, throughput, requests) =
            (objects as f64 / seconds, bytes as f64 / seconds, latencies.len());
        if self.json {
            return output::json(&json!({
                "requests": requests, "objects": objects, "bytes": bytes, "seconds": seconds, "objects_per_second": rate,
                "bytes_per_second": throughput, "latency_ms": {"p50": p50, "p90": p90, "p99": p99, "max": max},
            }));
        }
        line(format_args!(
            "{objects} objects in {requests} requests and {seconds:.2} s: {rate:.0} objects/s, {}/s",
            size(&(throughput as u64).into())
        ));
        line(format_args!(
            "Latency of a request: p50 {p50:.2} ms, p90 {p90:.2} ms, p99 {p99:.2} ms, max {max:.2} ms"
        ));
    }
}
