//! `awning estimate`: what each sampler would cost on a dataset, before any training.

mod args;
mod listing;
mod probe;
mod report;
mod shape;

use anyhow::{Context, Result};
use awning_origin::Endpoint;
use awning_sim::{Link, Training};
use bytesize::ByteSize;

pub(crate) use self::args::Args;
use self::args::Format;
use self::listing::Listing;
use self::probe::Probe;
use self::report::Report;
use crate::output::printable;
use crate::s3_client;
use crate::usage::Usage;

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
