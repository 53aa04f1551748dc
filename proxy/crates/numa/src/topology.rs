//! The machine as sysfs shows it: nodes, the PCI devices that move training data, and the paths between them.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use crate::nodes::parse_list;

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;

pub struct NodeInfo {
    pub id: u32,
    pub cpus: Vec<usize>,
    pub memory: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Gpu,
    Nic,
    Nvme,
}

pub struct Device {
    pub kind: Kind,
    /// `GPU0`, or the kernel's name for it.
    pub name: String,
    pub address: String,
    /// `None` where the firmware does not say.
    pub node: Option<u32>,
    pub uuid: Option<String>,
    /// The host bridge, then each bridge down to the device.
    bridges: Vec<String>,
}

pub struct Topology {
    pub nodes: Vec<NodeInfo>,
    /// By kind, and then by PCI address, which is how `nvidia-smi` numbers GPUs.
    pub devices: Vec<Device>,
    pub gpudirect_storage: bool,
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn children(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut children: Vec<_> =
        entries.filter_map(|it| Some((it.file_name().into_string().ok()?, it.path()))).collect();
    children.sort();
    children
}

/// The first word after `label` in a text of labelled lines.
fn field<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.split_once(label)?.1.split_whitespace().next())
}

impl Topology {
    /// `root` holds `sys`, `proc` and `dev`. What is missing there is left out.
    pub fn read(root: &Path) -> Self {
        let node = |(name, path): (String, PathBuf)| {
            let kib = field(&read(path.join("meminfo")), "MemTotal:").and_then(|kib| kib.parse::<u64>().ok());
            let id = name.strip_prefix("node")?.parse().ok()?;
            Some(NodeInfo {
                id,
                cpus: parse_list(&read(path.join("cpulist"))),
                memory: kib.unwrap_or(0) << 10,
            })
        };
        let mut nodes: Vec<_> =
            children(root.join("sys/devices/system/node")).into_iter().filter_map(node).collect();
        nodes.sort_by_key(|node| node.id);

        let found = children(root.join("sys/bus/pci/devices")).into_iter();
        let mut devices: Vec<_> =
            found.filter_map(|(address, path)| Device::read(root, address, &path)).collect();
        devices.sort_by_key(|device| device.kind as u8);
        for (number, gpu) in devices.iter_mut().filter(|device| device.kind == Kind::Gpu).enumerate() {
            gpu.name = format!("GPU{number}");
        }
        let gpudirect_storage =
            ["proc/driver/nvidia-fs", "sys/module/nvidia_fs"].iter().any(|path| root.join(path).exists());
        Self { nodes, devices, gpudirect_storage }
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(move |device| device.kind == kind)
    }

    /// In the terms of `nvidia-smi topo -m`.
    pub fn path(&self, one: &Device, other: &Device) -> &'static str {
        let shared = one.bridges.iter().zip(&other.bridges).take_while(|(one, other)| one == other).count();
        match shared {
            _ if one.address == other.address => "X",
            0 if self.nodes.len() <= 1 || (one.node.is_some() && one.node == other.node) => "NODE",
            0 => "SYS",
            1 => "PHB",
            // A switch is two bridges: the shared one, and a port for each device.
            _ if one.bridges.len().max(other.bridges.len()) <= shared + 1 => "PIX",
            _ => "PXB",
        }
    }

    /// Wherever data would cross sockets, and what to do about it.
    pub fn warnings(&self) -> Vec<String> {
        if self.nodes.len() <= 1 {
            return Vec::new();
        }
        let names =
            |devices: Vec<&Device>| devices.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ");
        let (mut warnings, unplaced) =
            (Vec::new(), names(self.devices.iter().filter(|it| it.node.is_none()).collect()));
        if !unplaced.is_empty() {
            warnings.push(format!(
                "The firmware gives no node for {unplaced}. Turn NUMA on in the BIOS or the hypervisor."
            ));
        }
        for NodeInfo { id, cpus, memory } in &self.nodes {
            let gpus = names(self.of_kind(Kind::Gpu).filter(|gpu| gpu.node == Some(*id)).collect());
            if gpus.is_empty() {
                continue;
            }
            if *memory == 0 || cpus.is_empty() {
                warnings.push(format!(
                    "Node {id} ({gpus}) lacks memory or CPUs, so all its data crosses sockets. Fit both."
                ));
            }
            for (kind, what) in [(Kind::Nic, "network card"), (Kind::Nvme, "NVMe drive")] {
                let places: Vec<_> = self.of_kind(kind).filter_map(|device| device.node).collect();
                if !places.is_empty() && !places.contains(id) {
                    warnings.push(format!("Node {id} ({gpus}) has no {what}, so data from one crosses sockets. Move or add one there."));
                }
            }
        }
        if self.of_kind(Kind::Gpu).next().is_some() {
            warnings.push(
                "An unbound trainer may run on another socket than its GPU. Start it with `awning run`."
                    .to_owned(),
            );
        }
        warnings
    }
}

impl Device {
    fn read(root: &Path, address: String, path: &Path) -> Option<Self> {
        let number =
            |file: &str| u32::from_str_radix(read(path.join(file)).trim_start_matches("0x"), 16).ok();
        // A server's management chip is a display controller too, so the vendor counts.
        let kind = match (number("class")? >> 8, number("vendor")?) {
            (0x0300 | 0x0302 | 0x0380 | 0x1200, NVIDIA | AMD) => Kind::Gpu,
            (0x0200 | 0x0207, _) if !path.join("physfn").exists() => Kind::Nic,
            (0x0108, _) => Kind::Nvme,
            _ => return None,
        };
        // A container sees every GPU in sysfs, but the driver's files and the device files only of its own.
        // Slurm leaves the others' device files in place, and denies access to them.
        let known = root.join("proc/driver/nvidia/gpus");
        let driver = read(known.join(&address).join("information"));
        let is_hidden = driver.is_empty() && !children(known).is_empty();
        if (is_hidden && kind == Kind::Gpu && number("vendor") == Some(NVIDIA))
            || field(&driver, "Device Minor:").is_some_and(|minor| {
                access(root.join(format!("dev/nvidia{minor}")), Access::READ_OK).is_err()
            })
        {
            return None;
        }
        let places = ["net", "infiniband", "nvme"].map(|folder| path.join(folder)).into_iter();
        let virtio = children(path)
            .into_iter()
            .filter(|(name, _)| name.starts_with("virtio"))
            .map(|(_, it)| it.join("net"));
        let name = places.chain(virtio).find_map(|folder| children(folder).into_iter().next());
        let real = path.canonicalize().ok()?;
        let above = real.parent()?.iter().map(|part| part.to_string_lossy().into_owned());
        Some(Self {
            kind,
            name: name.map_or_else(|| address.clone(), |(name, _)| name),
            node: read(path.join("numa_node")).parse().ok(),
            uuid: field(&driver, "GPU UUID:").map(str::to_owned),
            bridges: above.skip_while(|part| !(part.starts_with("pci") && part.contains(':'))).collect(),
            address,
        })
    }
}
