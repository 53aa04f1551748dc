//! Logs go to standard error, filtered by `RUST_LOG`.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

pub(crate) fn start(format: Format) {
    let given = std::env::var("RUST_LOG").ok().and_then(|filter| filter.parse().ok());
    let filter = given.unwrap_or_else(|| {
        Targets::new().with_default(LevelFilter::WARN).with_target("awning", LevelFilter::INFO)
    });
    // s3s logs an error for each request that the gate stops on purpose, and secrets at lower levels.
    let logs = tracing_subscriber::registry().with(filter.with_target("s3s", LevelFilter::OFF));
    let layer = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    match format {
        Format::Text => logs.with(layer.with_ansi(stderr().is_terminal())).init(),
        Format::Json => logs.with(layer.json().flatten_event(true)).init(),
    }
}
