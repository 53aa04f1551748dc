//! The `awning` command. Each subcommand has a module of its own.

mod admin_client;
mod bench;
mod cache;
mod logging;
mod output;
mod policy;
mod run;
mod serve;
mod simulate;
mod status;
mod topology;
mod values;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser};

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
    /// Write, check and swap policies
    #[command(subcommand)]
    Policy(policy::Command),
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

/// A mistake in what was typed or configured, which exits with 2.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

impl From<clap::Error> for Usage {
    /// The cause and clap's tip, on one line.
    fn from(error: clap::Error) -> Self {
        let text = error.render().to_string();
        let lines = text
            .lines()
            .map(str::trim)
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let line = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
        Self(format!("{}; see --help", line.trim_start_matches("error: ").replace(" tip:", ";")))
    }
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
            Command::Policy(command) => policy::run(command).await,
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
