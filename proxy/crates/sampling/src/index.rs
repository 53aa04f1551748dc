//! Finds a sample's id by the hash of its cache key, which is all that the cache knows of it.

use awning_core::policy::SampleId;
use hashbrown::HashTable;

#[derive(Default)]
pub struct SampleIndex {
    hashes: Vec<u64>,
    table: HashTable<SampleId>,
    /// The id that `find_or_add` reuses next.
    oldest: usize,
}

impl SampleIndex {
    /// Fails with the id of the first sample that repeats an earlier one.
    pub fn new(mut hashes: Vec<u64>) -> Result<Self, SampleId> {
        hashes.shrink_to_fit();
        let mut index = Self { table: HashTable::with_capacity(hashes.len()), hashes, oldest: 0 };
        for id in 0..index.hashes.len() as SampleId {
            if index.find(index.hash(id)).is_some() {
                return Err(id);
            }
            index.link(id);
        }
        Ok(index)
    }

    /// `find` gives any one of the samples that share a hash.
    pub fn with_repeats(hashes: Vec<u64>) -> Self {
        let mut index = Self { table: HashTable::with_capacity(hashes.len()), hashes, oldest: 0 };
        (0..index.hashes.len() as SampleId).for_each(|id| index.link(id));
        index
    }

    #[inline]
    pub fn hash(&self, id: SampleId) -> u64 {
        self.hashes[id as usize]
    }

    #[inline]
    pub fn find(&self, hash: u64) -> Option<SampleId> {
        self.table.find(hash, |&id| self.hash(id) == hash).copied()
    }

    /// For a job that learns its samples from reports. Past `limit`, a new sample takes the id of the
    /// oldest one, whose hash is returned too.
    pub fn find_or_add(&mut self, hash: u64, limit: usize) -> (SampleId, Option<u64>) {
        if let Some(id) = self.find(hash) {
            return (id, None);
        }
        let (at, replaced) = if self.hashes.len() < limit {
            self.hashes.push(hash);
            (self.hashes.len() - 1, None)
        } else {
            let at = self.oldest;
            self.oldest = (at + 1) % limit;
            let replaced = std::mem::replace(&mut self.hashes[at], hash);
            if let Ok(found) = self.table.find_entry(replaced, |&id| id as usize == at) {
                found.remove();
            }
            (at, Some(replaced))
        };
        self.link(at as SampleId);
        (at as SampleId, replaced)
    }

    fn link(&mut self, id: SampleId) {
        self.table.insert_unique(self.hashes[id as usize], id, |&id| self.hashes[id as usize]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_sample_is_named() {
        assert_eq!(SampleIndex::new(vec![7, 8, 7]).err(), Some(2));
    }

    #[test]
    fn a_full_index_forgets_its_oldest_sample() {
        let mut index = SampleIndex::default();
        let added = [10, 11, 10, 12].map(|hash| index.find_or_add(hash, 2));
        assert_eq!(added, [(0, None), (1, None), (0, None), (0, Some(10))]);
        assert_eq!([10, 11, 12].map(|hash| index.find(hash)), [None, Some(1), Some(0)]);
    }
}
