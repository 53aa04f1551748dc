//! `awning index`: scans tar shards, and writes each one's index where every proxy will look for it.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use awning_core::origin::{Opened, Origin, PageStart};
use awning_core::{Meta, ObjectName, Op, on_own_thread};
use awning_formats::tar::{Rules, TarIndex, choose_shards, index_key, scan};
use awning_origin::{Endpoint, PassThrough, Payload, Request};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::output::line;
use crate::{s3_client, values};

const AT_ONCE: usize = 16;

#[derive(clap::Args)]
#[command(after_help = s3_client::SIGNING)]
pub(crate) struct Args {
    /// The shards whose keys start so
    #[arg(value_name = "s3://BUCKET/PREFIX", value_parser = values::place)]
    place: (String, String),
    /// Awning, or any other S3 server that takes path-style requests
    #[arg(long, env = "AWNING_ENDPOINT", default_value = "http://127.0.0.1:8640", value_name = "URL")]
    endpoint: String,
    /// Write the indexes here, for shards that are read-only. A job names this place as its index
    #[arg(long, value_name = "s3://BUCKET/PREFIX", value_parser = values::place)]
    to: Option<(String, String)>,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let server = &Endpoint::open(&s3_client::config(&args.endpoint)?).await?;
    let (bucket, prefix) = &args.place;
    let place = ObjectName::new(bucket, prefix);
    let keys =
        list_shards(server, bucket, prefix).await.with_context(|| format!("cannot index s3://{place}"))?;

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} shards")?;
    let bar = ProgressBar::new(keys.len() as u64).with_style(style);
    let index_one = async |key: &String| {
        let name = ObjectName::new(bucket, key);
        let (index, etag) = scan_shard(server, &name).await.with_context(|| format!("cannot scan {name}"))?;
        write_index(server, args, key, index.to_file(&etag)).await?;
        bar.inc(1);
        anyhow::Ok(index.ranges.len())
    };
    let counts: Result<Vec<_>> =
        stream::iter(&keys).map(index_one).buffer_unordered(AT_ONCE).try_collect().await;
    bar.finish_and_clear();
    line(format_args!("Indexed {} samples in {} shards.", counts?.iter().sum::<usize>(), keys.len()));
    Ok(())
}

async fn list_shards(server: &Endpoint, bucket: &str, prefix: &str) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    let mut token = None;
    loop {
        let page = server.list(bucket, prefix, PageStart::first_or(token.as_deref())).await?;
        keys.extend(page.objects.into_iter().map(|listed| listed.key));
        token = page.next_token;
        if token.is_none() {
            break;
        }
    }
    keys.retain(|key| !key.ends_with('/') && !awning_formats::is_litter(key));
    choose_shards(&mut keys, String::as_str, Rules::Current)?;
    ensure!(!keys.is_empty(), "it holds no shards");
    Ok(keys)
}

/// Also gives the ETag of the version that it read.
async fn scan_shard(server: &Endpoint, name: &ObjectName) -> Result<(TarIndex, Vec<u8>)> {
    let Opened::Sized { meta, body } = server.open(name, None).await? else {
        bail!("the server does not give its size")
    };
    let body = SyncIoBridge::new(StreamReader::new(body.map_err(io::Error::other)));
    let index = on_own_thread(move || scan(body, Rules::Current, |_| {})).await?;
    Ok((index, Meta::unpack(&meta).etag.to_vec()))
}

async fn write_index(server: &Endpoint, args: &Args, shard: &str, file: Vec<u8>) -> Result<()> {
    let (bucket, folder) = args.to.as_ref().map_or((&args.place.0, ""), |(bucket, folder)| (bucket, folder));
    let key = index_key(folder, shard);
    let request = Request { body: Payload::Whole(file.into()), ..Request::new(Op::PutObject, bucket, &key) };
    let advice = || format!("cannot write {bucket}/{key} (--to names another place for the indexes)");
    server.send(request).await.map(drop).with_context(advice)
}
