//! The paths that this node may hold something of. Valkey has each node's, so a write calls only those that it
//! concerns.
//!
//! A path is `bucket/key`, and one that ends with a slash stands for all under it. A node declares a path before it
//! asks the origin about it. So a write that has not found the node among the interested had committed by then.
//! Interests only grow: many paths in a folder give way to the folder, which keeps the list short.

use std::collections::BTreeSet;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use awning_core::key_hash;
use parking_lot::Mutex;

pub(crate) const NOTIFIED: &str = "awning_peer_notices_total";

/// The most paths in all. A bucket may have half as many, a folder in it half again, and so on down to the least.
const PATHS: (usize, usize) = (256, 8);

/// From the top. The first, which is empty, stands for everything.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    std::iter::once("").chain(path.match_indices('/').map(|(at, _)| &path[..=at]))
}

/// How Valkey knows a path. Two that share a code only cause a needless call.
fn code(path: &str) -> String {
    format!("{:08x}", key_hash(path.as_bytes()) as u32)
}

/// The codes of all paths that cover any of these.
pub(crate) fn codes_covering(paths: &[String]) -> BTreeSet<String> {
    paths.iter().flat_map(|path| folders(path).chain([path.as_str()])).map(code).collect()
}

#[derive(Clone, Default)]
pub struct Paths {
    /// Counts its changes.
    pub(crate) version: u64,
    paths: BTreeSet<String>,
    /// False while nothing needs to be declared, because the node does not trust what it fetches.
    is_binding: bool,
}

impl Paths {
    fn holds(&self, path: &str) -> bool {
        folders(path).chain([path]).any(|it| self.paths.contains(it))
    }

    pub fn covers(&self, path: &str) -> bool {
        !self.is_binding || self.holds(path)
    }

    fn add(&mut self, path: &str) {
        if self.holds(path) {
            return;
        }
        let is_crowded = |&(depth, folder): &(usize, &str)| {
            let most = (PATHS.0 >> depth.min(8)).max(PATHS.1);
            self.paths.iter().filter(|it| it.starts_with(folder)).count() >= most
        };
        let added = folders(path).enumerate().filter(is_crowded).last().map_or(path, |(_, folder)| folder);
        if added.is_empty() || added.ends_with('/') {
            self.paths.retain(|it| !it.starts_with(added));
        }
        self.paths.insert(added.to_owned());
        self.version += 1;
    }

    pub(crate) fn codes(&self) -> String {
        self.paths.iter().map(|path| code(path)).collect()
    }
}

/// Only a heartbeat changes what is declared.
#[derive(Default)]
pub(crate) struct Interests {
    wanted: Mutex<Paths>,
    declared: ArcSwap<Paths>,
}

impl Interests {
    pub(crate) fn declared(&self) -> Guard<Arc<Paths>> {
        self.declared.load()
    }

    /// The next heartbeat declares it.
    pub(crate) fn want(&self, path: &str) {
        self.wanted.lock().add(path);
    }

    pub(crate) fn wanted(&self) -> Paths {
        self.wanted.lock().clone()
    }

    /// Notes that Valkey has these. Says whether they had been waived.
    pub(crate) fn confirm(&self, paths: Paths) -> bool {
        !self.declared.swap(Arc::new(Paths { is_binding: true, ..paths })).is_binding
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.wanted.lock().version != self.declared().version
    }

    /// Lets reads go on without Valkey. The node must have stopped trusting its cache.
    pub(crate) fn waive(&self) {
        self.declared.store(Arc::new(Paths { is_binding: false, ..Paths::clone(&self.declared()) }));
    }
}

#[test]
fn what_was_added_stays_covered_by_a_short_list_that_spares_other_folders() {
    let (mut paths, mut random) =
        (Paths { is_binding: true, ..Paths::default() }, fastrand::Rng::with_seed(1));
    let mut sample = |part| format!("data/{part}/{}/{}.jpg", random.u32(..1000), random.u32(..));
    let mut added: Vec<_> =
        ["train", "val"].into_iter().flat_map(|part| [part; 500]).map(&mut sample).collect();
    added.push("data/ckpt/step-1/rank-0".into());
    added.iter().for_each(|path| paths.add(path));
    assert_eq!(Vec::from_iter(&paths.paths), ["data/ckpt/step-1/rank-0", "data/train/", "data/val/"]);
    assert!(!paths.covers("data/ckpt/step-1/rank-01") && !paths.covers("data/ckpt/step-1/"));

    for _ in 0..5000 {
        added.push((0..random.usize(1..40)).map(|_| random.choice(['a', 'b', '고', '/']).unwrap()).collect());
        paths.add(&added[added.len() - 1]);
        assert!(paths.paths.len() <= PATHS.0);
    }
    let codes: Vec<_> = paths.paths.iter().map(|path| code(path)).collect();
    for path in added {
        assert!(paths.covers(&path) && codes_covering(&[path]).iter().any(|code| codes.contains(code)));
    }
}
