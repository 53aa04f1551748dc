//! `awning simulate`.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use awning_core::policy::Fault;
use awning_formats::group_aim;
use awning_sim::{Dataset, Link, Outcome, Sharding, Trace, Training, Workload};
use awning_wasm::Policy;
use clap::value_parser;
use serde_json::json;

use crate::output::{self, line, percent, size};
use crate::usage::Usage;
use crate::{logging, values};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Synthetic {
    /// Shuffled epochs
    Epochs,
    /// A few objects get most reads
    Zipf,
    /// Popular objects, and a scan that passes through the rest
    Scan,
    /// Three jobs' shuffled epochs at once
    Jobs,
    /// A job on loose objects, in the order that each policy's sampler chooses
    Training,
    /// The same, with the objects packed into shards
    Shards,
}

#[derive(Clone, Copy)]
enum Capacity {
    Bytes(u64),
    Share(f64),
}

fn capacity(text: &str) -> Result<Capacity, String> {
    match text.trim().strip_suffix('%').map(|share| share.trim().parse::<f64>()) {
        Some(Ok(share)) if share > 0.0 && share <= 100.0 => Ok(Capacity::Share(share / 100.0)),
        Some(_) => Err("give a share above 0% and up to 100%".to_owned()),
        None => values::size(text).map(Capacity::Bytes),
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An access log of the proxy, or CSV with a key column and perhaps a size column
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workload", "objects", "reads"])]
    trace: Option<PathBuf>,
    /// The synthetic workload, if there is no trace
    #[arg(long, default_value = "epochs")]
    workload: Synthetic,
    /// The synthetic workload's objects
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..=1_000_000_000))]
    objects: u32,
    /// The synthetic workload's reads
    #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1..=1_000_000_000))]
    reads: u32,
    /// The size of each object, unless the trace gives it
    #[arg(long, default_value = "110KiB", value_name = "SIZE", value_parser = values::size)]
    object_size: u64,
    /// Built-in names or .wasm files [default: every built-in]
    #[arg(long, value_name = "NAME|FILE", value_delimiter = ',')]
    policy: Vec<String>,
    /// A parameter, for each policy that has it
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::param)]
    param: Vec<(String, String)>,
    /// Cache sizes, in bytes or as shares of the data
    #[arg(long, default_value = "1%,5%,10%,20%,50%", value_delimiter = ',', value_parser = capacity)]
    sizes: Vec<Capacity>,
    /// Seeds the workload and the policies
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Write hit ratio against size as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Write the reads as CSV
    #[arg(long, value_name = "FILE")]
    save_trace: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    fn trains(&self) -> bool {
        matches!(self.workload, Synthetic::Training | Synthetic::Shards)
    }

    fn trace(&self) -> Result<Trace> {
        let size =
            u32::try_from(self.object_size).map_err(|_| Usage("--object-size must be below 4 GiB".into()))?;
        if let Some(path) = &self.trace {
            let read = || anyhow::Ok(Trace::parse(&fs::read(path)?, size)?);
            return read().with_context(|| format!("cannot read the trace {path:?}"));
        }
        let workload = match self.workload {
            Synthetic::Epochs | Synthetic::Training | Synthetic::Shards => Workload::Epochs,
            Synthetic::Zipf => Workload::Zipf,
            Synthetic::Scan => Workload::Scan,
            Synthetic::Jobs => Workload::Jobs,
        };
        let reads = if self.trains() { self.reads.next_multiple_of(self.objects) } else { self.reads };
        Ok(workload.generate(self.objects, reads as usize, size, self.seed))
    }

    /// With only whole epochs, and an origin that always keeps up.
    fn train(&self, policy: &Policy, capacity: u64) -> Result<Outcome, Fault> {
        let samples = u64::from(self.objects);
        let bytes = samples * self.object_size;
        let groups = (bytes / group_aim(capacity)).clamp(1, samples);
        let sharding = Sharding { groups, decoded: bytes, pieces: None, is_scanned: false };
        let sharding = matches!(self.workload, Synthetic::Shards).then_some(sharding);
        let training = Training {
            dataset: Dataset { samples, bytes, sharding },
            memory: capacity,
            epochs: self.reads.div_ceil(self.objects),
            batch: 64,
            pace: 1000.0,
            link: Link { delay: 0.0, rate: f64::INFINITY },
            seed: self.seed,
        };
        training.outcome(policy)
    }

    fn policies(&self) -> Result<Vec<Policy>> {
        let names = if self.policy.is_empty() {
            awning_wasm::builtin_names().map(str::to_owned).to_vec()
        } else {
            self.policy.clone()
        };
        let mut policies =
            names.iter().map(|name| crate::policy::load(name, &[])).collect::<Result<Vec<_>>>()?;
        for param in &self.param {
            let has_it = |policy: &Policy| policy.module.parameters.iter().any(|it| it.name == param.0);
            // If none has it, the first one's error lists what is valid.
            let is_known = policies.iter().any(has_it);
            for policy in policies.iter_mut().filter(|policy| !is_known || has_it(policy)) {
                *policy = policy
                    .clone()
                    .with(&values::given(std::slice::from_ref(param)))
                    .map_err(|error| Usage(error.to_string()))?;
            }
        }
        Ok(policies)
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    logging::start(logging::Format::Text);
    let (policies, trace) = (args.policies()?, args.trace()?);
    let trains = args.trains();
    if let Some(path) = &args.save_trace {
        if trains {
            return Err(Usage(
                "each policy has its own order in this workload, so leave --save-trace out".into(),
            )
            .into());
        }
        File::create(path)
            .and_then(|file| trace.write_csv(BufWriter::new(file)))
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    let (objects, footprint) = trace.footprint();
    let bytes = |capacity: &Capacity| match *capacity {
        Capacity::Bytes(bytes) => bytes,
        Capacity::Share(share) => (share * footprint as f64).round() as u64,
    };
    let mut capacities: Vec<u64> = args.sizes.iter().map(bytes).collect();
    capacities.sort_unstable();
    capacities.dedup();

    let mut outcomes = Vec::new();
    for policy in &policies {
        for &capacity in &capacities {
            let outcome =
                if trains { args.train(policy, capacity) } else { trace.replay(policy, capacity, args.seed) };
            outcomes.push(outcome.with_context(|| format!("{} failed", policy.name()))?);
        }
    }
    if !trains {
        outcomes.extend(capacities.iter().map(|&capacity| trace.belady(capacity)));
    }

    if let Some(path) = &args.chart {
        let svg = awning_sim::chart(&outcomes, footprint).map_err(|error| anyhow!(error))?;
        fs::write(path, svg).with_context(|| format!("cannot write {path:?}"))?;
    }
    if args.json {
        output::json(
            &json!({"reads": trace.reads(), "objects": objects, "bytes": footprint, "results": outcomes}),
        );
        return Ok(());
    }
    line(format_args!(
        "Hit ratios of {} reads of {objects} objects ({}), by cache size:\n",
        trace.reads(),
        size(&footprint.into())
    ));
    let header: Vec<_> =
        ["POLICY".to_owned()].into_iter().chain(capacities.iter().map(|&it| size(&it.into()))).collect();
    let row = |row: &[Outcome]| {
        [row[0].policy.clone()]
            .into_iter()
            .chain(row.iter().map(|it| percent(&it.hit_ratio.into())))
            .collect()
    };
    output::table(&header, outcomes.chunks(capacities.len()).map(row));
    Ok(())
}
