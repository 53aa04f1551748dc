//! `awning topology`.

use std::path::PathBuf;

use awning_numa::{Device, Kind, Topology};
use serde_json::json;

use crate::output::{self, line, plain, size, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A folder with a copy of another machine's sys, proc and dev
    #[arg(long, default_value = "/", value_name = "DIR")]
    root: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn kind(device: &Device) -> &'static str {
    match device.kind {
        Kind::Gpu => "gpu",
        Kind::Nic => "nic",
        Kind::Nvme => "nvme",
    }
}

/// As the kernel writes them: `0-3,8`.
fn ranges(cpus: &[usize]) -> String {
    let range = |run: &[usize]| {
        if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() }
    };
    cpus.chunk_by(|one, next| one + 1 == *next).map(range).collect::<Vec<_>>().join(",")
}

pub(crate) fn run(args: &Args) {
    let machine = Topology::read(&args.root);
    let Topology { nodes, devices, gpudirect_storage } = &machine;
    if args.json {
        let nodes: Vec<_> =
            nodes.iter().map(|it| json!({"node": it.id, "cpus": it.cpus, "memory": it.memory})).collect();
        let device = |it: &Device| {
            let paths: serde_json::Map<_, _> =
                devices.iter().map(|other| (other.name.clone(), machine.path(it, other).into())).collect();
            json!({"name": it.name, "kind": kind(it), "address": it.address, "node": it.node, "paths": paths})
        };
        let devices: Vec<_> = devices.iter().map(device).collect();
        return output::json(
            &json!({"nodes": nodes, "devices": devices, "gpudirect_storage": gpudirect_storage, "warnings": machine.warnings()}),
        );
    }
    if nodes.is_empty() {
        line("sysfs shows no NUMA nodes, so Awning binds nothing here.");
    } else {
        table(
            &["NODE", "CPUS", "MEMORY"],
            nodes.iter().map(|it| vec![it.id.to_string(), ranges(&it.cpus), size(&it.memory.into())]),
        );
    }
    line("");
    if devices.is_empty() {
        line("sysfs shows no GPU, network card or NVMe drive.");
    } else {
        let header = ["DEVICE", "KIND", "ADDRESS", "NODE"]
            .into_iter()
            .chain(devices.iter().map(|it| it.name.as_str()));
        let row = |it: &Device| {
            let own = [it.name.clone(), kind(it).to_owned(), it.address.clone(), plain(&json!(it.node))];
            own.into_iter().chain(devices.iter().map(|other| machine.path(it, other).to_owned())).collect()
        };
        table(&header.collect::<Vec<_>>(), devices.iter().map(row));
        line(
            "\nPIX: one switch. PXB: several switches. PHB: a host bridge. NODE: within a node. SYS: across sockets.",
        );
    }
    let storage =
        if *gpudirect_storage { "available" } else { "not available (the nvidia-fs module is not loaded)" };
    line(format_args!("\nGPUDirect Storage: {storage}"));
    machine.warnings().iter().for_each(|warning| line(format_args!("Warning: {warning}")));
}
