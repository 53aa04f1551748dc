//! What the machine and the cgroup allow this process.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The machine's memory in bytes, or the tightest cgroup limit above this process.
pub fn memory_limit() -> Option<u64> {
    limit_under(Path::new("/"))
}

fn limit_under(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let meminfo = read("proc/meminfo".as_ref());
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next());
    let mut limits: Vec<u64> =
        total.and_then(|kib| kib.parse::<u64>().ok()).map(|kib| kib << 10).into_iter().collect();
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            limits.extend(read(&Path::new(mount).join(group).join(file)).trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}

/// As by `ulimit -v`.
pub fn is_address_space_limited() -> bool {
    getrlimit(Resource::As).current.is_some()
}

/// The most descriptors that the process may have open.
pub fn file_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

pub fn host_name() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}

/// The usual soft limit of 1,024 descriptors is less than one training job's connections.
pub fn raise_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

#[test]
fn a_parent_cgroup_limits_its_children() {
    let root = tempfile::tempdir().unwrap();
    let files = [
        ("proc/meminfo", "MemTotal:  1000 kB\n"),
        ("proc/self/cgroup", "0::/pod/app\n"),
        ("sys/fs/cgroup/pod/memory.max", "4096\n"),
        ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
    ];
    for (count, (path, text)) in files.into_iter().enumerate() {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        assert_eq!(limit_under(root.path()), Some(if count < 2 { 1_024_000 } else { 4096 }));
    }
}
