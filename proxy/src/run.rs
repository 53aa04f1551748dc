//! `awning run`: binds this process to a node, and becomes the command.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use awning_numa::{Device, Kind, Topology};

use crate::usage::Usage;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The GPU, as the command will number it under CUDA_VISIBLE_DEVICES [default: $LOCAL_RANK]
    #[arg(long, value_name = "N")]
    gpu: Option<usize>,
    /// The NUMA node, in place of a GPU's
    #[arg(long, value_name = "N", conflicts_with = "gpu")]
    node: Option<u32>,
    /// A folder with a copy of another machine's sys, proc and dev
    #[arg(long, default_value = "/", hide = true)]
    root: PathBuf,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    if let Err(reason) = choose_node(args)?.and_then(bind) {
        eprintln!("awning: {reason}");
    }
    let program = &args.command[0];
    Err(Command::new(program).args(&args.command[1..]).exec())
        .with_context(|| format!("cannot run {program:?}"))
}

/// The inner error says why the command runs unbound.
fn choose_node(args: &Args) -> Result<Result<u32, String>, Usage> {
    let gpu = args.gpu.or_else(|| std::env::var("LOCAL_RANK").ok()?.parse().ok());
    let machine = Topology::read(&args.root);
    match (args.node, gpu) {
        (None, None) => {
            Err(Usage("give --gpu N or --node N, or start it under torchrun, which sets LOCAL_RANK".into()))
        }
        _ if machine.nodes.is_empty() => {
            Ok(Err("sysfs shows no NUMA nodes, so the command runs unbound".into()))
        }
        (Some(node), _) if machine.nodes.iter().any(|it| it.id == node) => Ok(Ok(node)),
        (Some(node), _) => {
            let nodes: Vec<_> = machine.nodes.iter().map(|it| it.id.to_string()).collect();
            Err(Usage(format!("there is no node {node}; the nodes are {}", nodes.join(", "))))
        }
        (None, Some(_))
            if std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|listed| listed.contains("MIG-")) =>
        {
            Ok(Err(
                "sysfs does not show which GPU a MIG device is on, so the command runs unbound; give --node"
                    .into(),
            ))
        }
        (None, Some(number)) => {
            let gpus =
                visible(machine.of_kind(Kind::Gpu).collect(), std::env::var("CUDA_VISIBLE_DEVICES").ok());
            let Some(gpu) = gpus.get(number) else {
                let gpus: Vec<_> = gpus
                    .iter()
                    .enumerate()
                    .map(|(number, it)| format!("{number} ({})", it.address))
                    .collect();
                let known = if gpus.is_empty() {
                    "none is visible".to_owned()
                } else {
                    format!("the visible ones are {}", gpus.join(", "))
                };
                return Err(Usage(format!("there is no GPU {number}; {known}")));
            };
            Ok(gpu.node.ok_or_else(|| {
                format!("the firmware gives no node for GPU {number}, so the command runs unbound")
            }))
        }
    }
}

/// As CUDA reads the variable: numbers or starts of UUIDs, up to the first that names no GPU.
fn visible(gpus: Vec<&Device>, listed: Option<String>) -> Vec<&Device> {
    let Some(listed) = listed else { return gpus };
    let find = |name: &str| match name.parse::<usize>() {
        Ok(number) => gpus.get(number),
        Err(_) => gpus
            .iter()
            .find(|gpu| !name.is_empty() && gpu.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name))),
    };
    listed.split(',').map(str::trim).map_while(find).copied().collect()
}

fn bind(id: u32) -> Result<(), String> {
    let node = awning_numa::usable_nodes().into_iter().find(|node| node.id == Some(id));
    node.ok_or_else(|| {
        format!(
            "node {id} has no CPU or no memory that this process may use, so the command is not bound to it"
        )
    })?
    .pin_thread();
    awning_numa::bind_memory(id)
        .map_err(|error| format!("the kernel refuses to bind memory ({error}), so only CPUs are bound"))
}
