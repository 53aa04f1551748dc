//! Millions of keys in one buffer.

use awning_core::policy::SampleId;

/// Its fields, in this order, are part of a stored format.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Keys {
    /// What every key starts with, once `shrink` has run.
    prefix: String,
    text: String,
    ends: Vec<u32>,
}

impl Keys {
    /// `None` once the keys pass 4 GiB.
    pub fn push(&mut self, key: &str) -> Option<()> {
        self.ends.push(u32::try_from(self.text.len() + key.len()).ok()?);
        self.text.push_str(key);
        Some(())
    }

    /// Call it once, after the last `push`.
    pub fn shrink(&mut self) {
        let Some(mut shared) = self.tails().next() else { return };
        for key in self.tails() {
            let same = shared.bytes().zip(key.bytes()).take_while(|(one, other)| one == other).count();
            shared = &shared[..shared.floor_char_boundary(same)];
        }
        let mut short = Self { prefix: shared.to_owned(), ..Self::default() };
        short.text.reserve_exact(self.text.len() - shared.len() * self.len());
        short.ends.reserve_exact(self.len());
        self.tails().for_each(|key| _ = short.push(&key[shared.len()..]));
        *self = short;
    }

    /// Some of them, none twice.
    pub fn select(&self, ids: &[SampleId]) -> Self {
        let mut some = Self { prefix: self.prefix.clone(), ..Self::default() };
        ids.iter().for_each(|&id| _ = some.push(self.tail(id as usize)));
        some
    }

    /// For keys that were read back.
    pub fn is_sound(&self) -> bool {
        self.ends.is_sorted() && self.ends.iter().all(|&end| self.text.is_char_boundary(end as usize))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.text.len() + 4 * self.len()
    }

    fn tail(&self, at: usize) -> &str {
        &self.text[at.checked_sub(1).map_or(0, |before| self.ends[before] as usize)..self.ends[at] as usize]
    }

    fn tails(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|at| self.tail(at))
    }

    pub fn parts(&self, id: SampleId) -> [&str; 2] {
        [&self.prefix, self.tail(id as usize)]
    }

    pub fn get(&self, id: SampleId) -> String {
        self.parts(id).concat()
    }
}

#[test]
fn shrinking_keeps_every_key_even_if_they_part_inside_a_character() {
    let (mut keys, given) = (Keys::default(), ["train/고", "train/곡x", "train/"]);
    for count in [2, 3] {
        given[..count].iter().for_each(|key| keys.push(key).unwrap());
        keys.shrink();
        assert_eq!((0..count as u32).map(|id| keys.get(id)).collect::<Vec<_>>(), given[..count]);
        assert_eq!(std::mem::take(&mut keys).prefix, "train/");
    }
}
