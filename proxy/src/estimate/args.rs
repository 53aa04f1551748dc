//! The flags of `awning estimate`.

use std::path::PathBuf;

use clap::value_parser;

use super::report::Prices;
use crate::{s3_client, values};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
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
    pub(super) place: (String, String),
    /// The cache's size
    #[arg(long, value_name = "SIZE", value_parser = values::budget)]
    pub(super) memory: u64,
    /// The length of the run
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub(super) epochs: u32,
    /// The samples a second that all ranks together take, when they need not wait
    #[arg(long, value_name = "N", value_parser = values::positive)]
    pub(super) pace: Option<f64>,
    /// Awning, or any other S3 server that takes path-style requests
    #[arg(long, env = "AWNING_ENDPOINT", default_value = "http://127.0.0.1:8640", value_name = "URL")]
    pub(super) endpoint: String,
    /// What the objects are [default: tar or parquet if most bytes have that suffix, or else objects]
    #[arg(long)]
    pub(super) format: Option<Format>,
    /// The samples in a minibatch
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 20))]
    pub(super) batch: u32,
    /// For Parquet, the columns that are read [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub(super) columns: Option<Vec<String>>,
    /// For tokens, how many make a sample
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(super) length: Option<u32>,
    /// For tokens, the bytes of one
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = value_parser!(u32).range(1..=8))]
    pub(super) token_bytes: u32,
    /// How many objects the prefix holds, so that only its start is listed
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 32))]
    pub(super) objects: Option<u64>,
    /// The bytes a second that the origin gives [default: as the timed reads show]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub(super) bandwidth: Option<u64>,
    /// Built-in names, .wasm files, or uniform
    #[arg(
        long,
        value_name = "NAME|FILE",
        value_delimiter = ',',
        default_value = "uniform,stream,auto,shade,carousel"
    )]
    pub(super) sampling: Vec<String>,
    #[command(flatten)]
    pub(super) prices: Prices,
    /// Write the table as an SVG chart too
    #[arg(long, value_name = "FILE")]
    pub(super) chart: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}
