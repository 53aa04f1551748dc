//! `awning estimate`: what each sampler would cost on a dataset, before any training.

mod listing;
mod probe;
mod report;
mod shape;

use std::path::PathBuf;

use anyhow::{Context, Result};
use awning_origin::Endpoint;
use awning_sim::{Link, Training};
use bytesize::ByteSize;
use clap::value_parser;

use self::listing::Listing;
use self::probe::Probe;
use self::report::{Prices, Report};
use crate::output::printable;
use crate::usage::Usage;
use crate::{s3_client, values};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Each object is a sample
    Objects,
    /// WebDataset shards
    Tar,
    Parquet,
    /// Files of tokens; give --length
    Tokens,
}

#[derive(clap::Args)]
#[command(after_help = s3_client::SIGNING)]
pub(crate) struct Args {
    /// The objects or shards whose keys start so
    #[arg(value_name = "s3://BUCKET/PREFIX", value_parser = values::place)]
    place: (String, String),
    /// The cache's size
    #[arg(long, value_name = "SIZE", value_parser = values::budget)]
    memory: u64,
    /// The length of the run
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    epochs: u32,
    /// The samples a second that all ranks together take, when they need not wait
    #[arg(long, value_name = "N", value_parser = values::positive)]
    pace: Option<f64>,
    /// Awning, or any other S3 server that takes path-style requests
    #[arg(long, env = "AWNING_ENDPOINT", default_value = "http://127.0.0.1:8640", value_name = "URL")]
    endpoint: String,
    /// What the objects are [default: tar or parquet if most bytes have that suffix, or else objects]
    #[arg(long)]
    format: Option<Format>,
    /// The samples in a minibatch
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 20))]
    batch: u32,
    /// For Parquet, the columns that are read [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// For tokens, how many make a sample
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    length: Option<u32>,
    /// For tokens, the bytes of one
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = value_parser!(u32).range(1..=8))]
    token_bytes: u32,
    /// How many objects the prefix holds, so that only its start is listed
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 32))]
    objects: Option<u64>,
    /// The bytes a second that the origin gives [default: as the timed reads show]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    bandwidth: Option<u64>,
    /// Built-in names, .wasm files, or uniform
    #[arg(
        long,
        value_name = "NAME|FILE",
        value_delimiter = ',',
        default_value = "uniform,stream,auto,shade,carousel"
    )]
    sampling: Vec<String>,
    #[command(flatten)]
    prices: Prices,
    /// Write the table as an SVG chart too
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let no_pace = "give --pace, the samples a second that your trainer takes when its data is local";
    let pace = args.pace.ok_or_else(|| Usage(no_pace.into()))?;
    if args.format == Some(Format::Tokens) && args.length.is_none() {
        return Err(Usage("give --length, the tokens in a sample".into()).into());
    }
    let load = |name: &String| (name != "uniform").then(|| crate::policy::load(name, &[])).transpose();
    let samplers = args.sampling.iter().map(load).collect::<Result<Vec<_>>>()?;

    let server = &Endpoint::open(&s3_client::config(&args.endpoint)?).await?;
    let place = format!("s3://{}/{}", args.place.0, args.place.1);
    let failure = || format!("cannot estimate {place} through --endpoint {}", args.endpoint);
    let listing = Listing::of(server, args).await.with_context(failure)?;
    let probe = Probe::new(server, &args.place.0, &listing);
    eprintln!(
        "{} holds {} objects of {} in all. Reading at most {} of that{}.",
        printable(&place),
        listing.count(),
        ByteSize(listing.bytes()),
        ByteSize(probe.budget),
        if listing.format == Format::Parquet { ", and a few footers" } else { "" },
    );
    let dataset = shape::of(&probe, &listing, args).await.with_context(failure)?;
    let link = probe.link().await.with_context(failure)?;
    let link = Link { rate: args.bandwidth.map_or(link.rate, |rate| rate as f64), ..link };

    let training = Training {
        dataset,
        memory: args.memory,
        epochs: args.epochs,
        batch: args.batch,
        pace,
        link,
        seed: 0,
    };
    // A job's sampler is its own choice, and eviction is the proxy's.
    let eviction = crate::policy::load("shade", &[])?;
    let mut costs = Vec::new();
    for (name, sampler) in args.sampling.iter().zip(&samplers) {
        let cost = training.run(sampler.as_ref().map(|it| it as _), &eviction);
        costs.push((name.clone(), cost.with_context(|| format!("{name} failed"))?));
    }
    let report = Report { training, costs, prices: args.prices };
    if let Some(path) = &args.chart {
        std::fs::write(path, report.chart()?).with_context(|| format!("cannot write {path:?}"))?;
    }
    if args.json {
        report.print_json()
    } else {
        report.print_table()
    }
    Ok(())
}
