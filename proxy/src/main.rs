//! The `awning` command. Each subcommand has a module of its own.

mod admin_client;
mod bench;
mod cache;
mod estimate;
mod index;
mod job;
mod logging;
mod output;
mod policy;
mod run;
mod s3_client;
mod serve;
mod simulate;
mod status;
mod topology;
mod usage;
mod values;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::usage::Usage;

/// An S3-compatible caching proxy for training data
#[derive(Parser)]
#[command(name = "awning", version, args_override_self = true)]
enum Command {
    /// Run the proxy
    Serve(Box<serve::Args>),
    /// Show a running proxy's cache, policy and jobs
    Status(admin_client::Args),
    /// Read a prefix into the cache
    Warm(cache::Args),
    /// Drop a prefix from the cache
    Invalidate(cache::Args),
    /// Scan tar shards once, and write their index beside them
    Index(index::Args),
    /// List, show and delete jobs
    #[command(subcommand)]
    Job(job::Command),
    /// Write, check and swap policies
    #[command(subcommand)]
    Policy(policy::Command),
    /// Before any training, show what each sampler would fetch and cost
    Estimate(estimate::Args),
    /// Replay a trace or a synthetic workload against policies
    Simulate(simulate::Args),
    /// Show NUMA nodes, GPUs, network cards and drives, and the paths between them
    Topology(topology::Args),
    /// Start a command bound to a GPU's NUMA node
    Run(run::Args),
    /// Load any S3 endpoint, and report throughput and latency
    Bench(bench::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn run() -> anyhow::Result<()> {
    let matches = Command::command().try_get_matches().map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayVersion
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        _ => Usage::from(error),
    })?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match Command::from_arg_matches(&matches)? {
            Command::Serve(args) => {
                serve::run(&args, matches.subcommand_matches("serve").unwrap_or(&matches)).await
            }
            Command::Status(args) => status::run(&args).await,
            Command::Warm(args) => cache::warm(&args).await,
            Command::Invalidate(args) => cache::invalidate(&args).await,
            Command::Index(args) => index::run(&args).await,
            Command::Job(command) => job::run(command).await,
            Command::Policy(command) => policy::run(command).await,
            Command::Estimate(args) => estimate::run(&args).await,
            Command::Simulate(args) => simulate::run(&args),
            Command::Topology(args) => {
                topology::run(&args);
                Ok(())
            }
            Command::Run(args) => run::run(&args),
            Command::Bench(args) => bench::run(&args).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Command::command(), "awning", &mut script);
                output::line(String::from_utf8_lossy(&script));
                Ok(())
            }
        }
    });
    runtime.shutdown_background();
    outcome
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {}", output::printable(&format!("{error:#}")));
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}
