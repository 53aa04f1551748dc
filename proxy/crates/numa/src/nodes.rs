//! Reads the nodes from sysfs, and narrows them to what this process may use.

use std::cell::Cell;
use std::fs;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The kernel's number for it. `None` where sysfs shows no usable node, so that nothing is bound.
    pub id: Option<u32>,
    pub cpus: Vec<usize>,
}

thread_local! {
    static PINNED: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The node that the calling thread pinned itself to.
#[inline]
pub fn pinned_node() -> Option<u32> {
    PINNED.get()
}

impl Node {
    /// Keeps the calling thread, and the threads it starts, on this node's CPUs.
    pub fn pin_thread(&self) {
        PINNED.set(self.id);
        let mut set = CpuSet::new();
        self.cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
        if let Err(error) = sched_setaffinity(None, &set) {
            tracing::warn!(%error, node = self.id, "cannot pin a thread to its node");
        }
    }
}

/// The nodes that have both CPUs and memory for this process. There is always at least one.
pub fn usable_nodes() -> Vec<Node> {
    let cpus: Vec<usize> = match sched_getaffinity(None) {
        Ok(set) => (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect(),
        Err(_) => (0..std::thread::available_parallelism().map_or(1, usize::from)).collect(),
    };
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let memories = status.lines().find_map(|line| line.strip_prefix("Mems_allowed_list:")).map(parse_list);
    narrow(Path::new("/sys/devices/system/node"), cpus, memories.as_deref())
}

/// The node of the drive that holds a file. If that is unknown, all CPUs that this process may use.
pub fn node_of_file(path: &Path) -> Node {
    let of_device = || {
        let device = rustix::fs::stat(path).ok()?.st_dev;
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        let place = fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")).ok()?;
        // A drive with native multipath hangs under its subsystem, and its controller is a link there.
        let links =
            place.parent().and_then(|parent| fs::read_dir(parent).ok()).into_iter().flatten().flatten();
        let controllers =
            links.filter(|it| it.file_name().to_string_lossy().starts_with("nvme")).map(|it| it.path());
        let mut places = place.ancestors().map(Path::to_owned).chain(controllers);
        places.find_map(|place| fs::read_to_string(place.join("numa_node")).ok()?.trim().parse::<u32>().ok())
    };
    let (id, nodes) = (of_device(), usable_nodes());
    let anywhere = Node { id: None, cpus: nodes.iter().flat_map(|node| node.cpus.clone()).collect() };
    nodes.into_iter().find(|node| node.id == id).unwrap_or(anywhere)
}

fn narrow(folder: &Path, cpus: Vec<usize>, memories: Option<&[usize]>) -> Vec<Node> {
    let list = |file: String| parse_list(&fs::read_to_string(folder.join(file)).unwrap_or_default());
    let node = |id: usize| {
        let mut own = list(format!("node{id}/cpulist"));
        own.retain(|cpu| cpus.contains(cpu));
        let usable = !own.is_empty() && memories.is_none_or(|allowed| allowed.contains(&id));
        usable.then_some(Node { id: Some(id as u32), cpus: own })
    };
    let nodes: Vec<Node> = list("has_memory".into()).into_iter().filter_map(node).collect();
    if nodes.is_empty() { vec![Node { id: None, cpus }] } else { nodes }
}

/// Reads the kernel's `0-3,8`.
pub(crate) fn parse_list(text: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().map(usize::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Node 0 and 2 are whole, 5 has no CPUs, and 7 has no memory.
    fn machine() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("has_memory"), "0,2,5\n").unwrap();
        for (id, cpus) in [(0, "0-1,8"), (2, "2-3"), (5, ""), (7, "4-5")] {
            fs::create_dir(root.path().join(format!("node{id}"))).unwrap();
            fs::write(root.path().join(format!("node{id}/cpulist")), format!("{cpus}\n")).unwrap();
        }
        root
    }

    #[test]
    fn only_nodes_with_allowed_cpus_and_memory_are_used() {
        let root = machine();
        let all = narrow(root.path(), (0..9).collect(), None);
        assert_eq!(all, [Node { id: Some(0), cpus: vec![0, 1, 8] }, Node { id: Some(2), cpus: vec![2, 3] }]);
        assert_eq!(narrow(root.path(), vec![1, 3], Some(&[2])), [Node { id: Some(2), cpus: vec![3] }]);
    }

    #[test]
    fn without_a_usable_node_there_is_one_unbound() {
        assert_eq!(narrow(machine().path(), vec![4], None), [Node { id: None, cpus: vec![4] }]);
        assert_eq!(narrow(Path::new("/nonexistent"), vec![0], None), [Node { id: None, cpus: vec![0] }]);
    }
}
