//! `awning policy`.

mod build;
mod check;
mod load;
mod new;
mod remote;

use std::path::PathBuf;

use anyhow::Result;
pub(crate) use load::load;
pub(crate) use remote::{print_policy, print_shadow};

use crate::admin_client::Args;
use crate::values;

#[derive(clap::Args)]
pub(crate) struct Params {
    /// A parameter of the policy
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::param)]
    param: Vec<(String, String)>,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start a policy in Rust
    New { dir: PathBuf },
    /// Build a Rust policy, and print the path of its .wasm file
    Build {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Run the conformance workload, and print what the policy costs
    Check {
        #[arg(value_name = "NAME|FILE")]
        policy: String,
        #[command(flatten)]
        params: Params,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List a proxy's built-in policies
    List(Args),
    /// Show the policy in force
    Show(Args),
    /// Put a policy in force, or change parameters
    Set {
        /// Leave it out to change only parameters
        #[arg(value_name = "NAME|FILE", required_unless_present = "param")]
        policy: Option<String>,
        #[command(flatten)]
        params: Params,
        /// Change the parameters of this job alone
        #[arg(long, conflicts_with = "policy")]
        job: Option<String>,
        #[command(flatten)]
        admin: Args,
    },
    /// Go back to the policy before
    Rollback(Args),
    /// Try a policy on live reads without putting it in force. `awning status` shows its hit ratio
    Shadow {
        #[arg(value_name = "NAME|FILE", required_unless_present = "stop")]
        policy: Option<String>,
        #[command(flatten)]
        params: Params,
        /// End the trial
        #[arg(long, conflicts_with_all = ["policy", "param"])]
        stop: bool,
        #[command(flatten)]
        admin: Args,
    },
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::New { dir } => new::run(&dir),
        Command::Build { dir } => build::run(&dir),
        Command::Check { policy, params, json } => check::run(&policy, &params.param, json),
        Command::List(admin) => remote::list(&admin).await,
        Command::Show(admin) => remote::show(&admin).await,
        Command::Set { job: Some(job), params, admin, .. } => {
            remote::set_job(&admin, &job, &params.param).await
        }
        Command::Set { policy, params, admin, .. } => {
            remote::set(&admin, policy.as_deref(), &params.param).await
        }
        Command::Rollback(admin) => remote::roll_back(&admin).await,
        Command::Shadow { policy, params, admin, .. } => {
            remote::shadow(&admin, policy.as_deref(), &params.param).await
        }
    }
}
