//! Belady's rule: evict what is needed last, which may be the newcomer itself.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use crate::trace::Read;

/// Whether each read hits.
pub(crate) fn hits(reads: &[Read], capacity: u64) -> impl Iterator<Item = bool> {
    let mut later = HashMap::new();
    let mut next_reads: Vec<_> =
        reads.iter().enumerate().rev().map(|(at, read)| later.insert(read.key, at)).collect();
    next_reads.reverse();
    // Sizes, by the position of the entry's next read. An entry with none is not worth keeping.
    let (mut cached, mut used) = (BTreeMap::new(), 0);
    reads.iter().zip(next_reads).enumerate().map(move |(at, (read, next))| {
        let hit = cached.remove(&at).inspect(|size| used -= size).is_some();
        if let Some(next) = next.filter(|_| u64::from(read.size) <= capacity) {
            cached.insert(next, u64::from(read.size));
            used += u64::from(read.size);
        }
        while used > capacity {
            used -= cached.pop_last().map_or(used, |(_, size)| size);
        }
        hit
    })
}

#[test]
fn a_loop_longer_than_the_cache_still_hits_a_full_cache_each_round() {
    let reads: Vec<_> = (0..40).map(|at| Read { key: at % 10, size: 1 }).collect();
    assert_eq!(hits(&reads, 3).filter(|&hit| hit).count(), 9);
}
