//! The file `index`: which entries a drive holds, as a log. Numbers are little-endian.
//!
//! It starts with a frame of seed 0 that holds two `u64`s: a seed, and the length of
//! the file when an invalidation was last synced. Damage within that length may hide an invalidation, so
//! it makes every entry stale. Damage past it is a torn tail. Each further frame has that seed XOR its own
//! offset, so a stray copy of one is damage too. It is one of:
//!
//! - 1, `u32` first page, `u32` length, `u64` checksum, `u64` sample, `u64` time of validation, `u16`
//!   length of the key, the key, the packed headers.
//! - 2, the `u64` hash of a key whose entry is gone.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use awning_core::key_hash;
use bytes::{Buf, BufMut};
use hashbrown::HashMap;

use crate::{folder, frames};

const HEADER: usize = frames::HEAD + 16;
const PUT: u8 = 1;
const REMOVE: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stored<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) meta: &'a [u8],
    pub(crate) sample: u64,
    pub(crate) page: u32,
    pub(crate) len: u32,
    pub(crate) checksum: u64,
    pub(crate) checked: u64,
}

impl<'a> Stored<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(PUT);
        [self.page, self.len].into_iter().for_each(|number| out.put_u32_le(number));
        [self.checksum, self.sample, self.checked].into_iter().for_each(|number| out.put_u64_le(number));
        out.put_u16_le(self.key.len() as u16);
        out.put_slice(self.key);
        out.put_slice(self.meta);
    }

    fn decode(payload: &'a [u8]) -> Option<Self> {
        let (mut fixed, text) = payload.strip_prefix(&[PUT])?.split_at_checked(34)?;
        let (page, len) = (fixed.get_u32_le(), fixed.get_u32_le());
        let (checksum, sample, checked) = (fixed.get_u64_le(), fixed.get_u64_le(), fixed.get_u64_le());
        let (key, meta) = text.split_at_checked(fixed.get_u16_le().into())?;
        Some(Self { key, meta, sample, page, len, checksum, checked })
    }
}

/// The entries that a file's bytes leave standing, newest first, and whether an invalidation may be lost.
pub(crate) fn replay(file: &[u8]) -> (Vec<Stored<'_>>, bool) {
    let Some(mut header) = frames::payload(file, 0).filter(|header| header.len() == 16) else {
        return (Vec::new(), true);
    };
    let (seed, synced) = (header.get_u64_le(), header.get_u64_le());
    let (mut entries, mut at, mut is_damaged) = (HashMap::new(), HEADER, (file.len() as u64) < synced);
    while at < file.len() {
        let payload = frames::payload(&file[at..], seed ^ at as u64);
        match (payload.and_then(Stored::decode), payload) {
            (Some(stored), _) => _ = entries.insert(key_hash(stored.key), (at, stored)),
            (_, Some([REMOVE, hash @ ..])) if hash.len() == 8 => _ = entries.remove(&{ hash }.get_u64_le()),
            _ => is_damaged |= (at as u64) < synced,
        }
        at += payload.map_or_else(|| frames::damage(&file[at..]), |payload| frames::HEAD + payload.len());
    }
    let mut entries: Vec<_> = entries.into_values().collect();
    entries.sort_unstable_by_key(|&(at, _)| std::cmp::Reverse(at));
    (entries.into_iter().map(|(_, stored)| stored).collect(), is_damaged)
}

pub(crate) struct Journal {
    pub(crate) path: PathBuf,
    /// `None` after a failure, until it is written anew.
    file: Option<File>,
    seed: u64,
    length: u64,
    unwritten: Vec<u8>,
    /// Frames in the file, and in `unwritten`.
    frames: u64,
    /// Whether a restart could still find an entry that has been removed.
    owes_removals: bool,
    /// Whether the file has been deleted, so that a restart finds nothing.
    is_deleted: bool,
}

fn frame(out: &mut Vec<u8>, seed: u64, encode: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_bytes(0, frames::HEAD);
    encode(out);
    let (head, payload) = out[start..].split_at_mut(frames::HEAD);
    head.copy_from_slice(&frames::head(payload, seed));
}

fn header(seed: u64, synced: u64) -> Vec<u8> {
    let mut header = Vec::new();
    frame(&mut header, 0, |out| [seed, synced].into_iter().for_each(|number| out.put_u64_le(number)));
    header
}

impl Journal {
    /// Whatever file is there counts as outdated until `rewrite`.
    pub(crate) fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            seed: 0,
            length: 0,
            unwritten: Vec::new(),
            frames: 0,
            owes_removals: true,
            is_deleted: false,
        }
    }

    pub(crate) fn put(&mut self, stored: &Stored<'_>) {
        self.add(|out| stored.encode(out));
    }

    pub(crate) fn remove(&mut self, hash: u64) {
        self.add(|out| {
            out.put_u8(REMOVE);
            out.put_u64_le(hash);
        });
        self.owes_removals = !self.is_deleted;
    }

    fn add(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        let offset = self.length + self.unwritten.len() as u64;
        frame(&mut self.unwritten, self.seed ^ offset, encode);
        self.frames += 1;
    }

    /// Hands the new frames to the kernel, which is enough to outlive the process.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let unwritten = std::mem::take(&mut self.unwritten);
        if let Some(file) = self.file.take() {
            file.write_all_at(&unwritten, self.length)?;
            self.length += unwritten.len() as u64;
            self.file = Some(file);
        }
        Ok(())
    }

    /// Makes every removal so far durable. If the file cannot be written, deleting it does that too.
    pub(crate) fn sync_removals(&mut self, on_error: impl FnOnce(io::Error)) -> io::Result<()> {
        if !self.owes_removals {
            return Ok(());
        }
        let synced = self.flush().and_then(|()| {
            let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
            file.write_all_at(&header(self.seed, self.length), 0).and_then(|()| file.sync_data())
        });
        if let Err(error) = synced {
            on_error(error);
            self.file = None;
            folder::remove(&self.path)?;
            self.is_deleted = true;
        }
        self.owes_removals = false;
        Ok(())
    }

    pub(crate) fn needs_rewrite(&self, entries: u64) -> bool {
        self.file.is_none() || self.frames > 3 * entries + 100_000
    }

    pub(crate) fn rewrite<'a>(&mut self, entries: impl Iterator<Item = Stored<'a>>) -> io::Result<()> {
        let (seed, mut length, mut frames) = (fastrand::u64(..), HEADER as u64, 0);
        // A failure may come after the rename, when the old file is no longer the one that a restart reads.
        (self.file, self.owes_removals, self.is_deleted) = (None, true, false);
        self.file = Some(folder::replace(&self.path, |file| {
            let (mut out, mut one) = (BufWriter::with_capacity(1 << 20, &*file), Vec::new());
            out.write_all(&[0; HEADER])?;
            for stored in entries {
                one.clear();
                frame(&mut one, seed ^ length, |out| stored.encode(out));
                out.write_all(&one)?;
                (length, frames) = (length + one.len() as u64, frames + 1);
            }
            out.flush().and_then(|()| file.write_all_at(&header(seed, length), 0))
        })?);
        (self.seed, self.length, self.frames, self.owes_removals) = (seed, length, frames, false);
        self.unwritten.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(key: &[u8]) -> Stored<'_> {
        Stored { key, meta: b"meta", sample: 1, page: 2, len: 3, checksum: 4, checked: 5 }
    }

    /// `a` and `b` are put, `a` is invalidated, and `c` is put.
    fn file() -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::new(folder.path().join("index"));
        journal.rewrite([stored(b"a"), stored(b"b")].into_iter()).unwrap();
        journal.remove(key_hash(b"a"));
        journal.sync_removals(|error| panic!("{error}")).unwrap();
        journal.put(&stored(b"c"));
        journal.flush().unwrap();
        std::fs::read(&journal.path).unwrap()
    }

    #[test]
    fn a_torn_tail_loses_only_itself() {
        let file = file();
        assert_eq!(replay(&file), (vec![stored(b"c"), stored(b"b")], false));
        assert_eq!(replay(&file[..file.len() - 1]), (vec![stored(b"b")], false));
    }

    #[test]
    fn a_stray_copy_of_a_frame_brings_no_entry_back() {
        let mut file = file();
        file.extend_from_within(HEADER..HEADER + frames::HEAD + 40);
        assert_eq!(replay(&file).0, [stored(b"c"), stored(b"b")]);
    }

    #[test]
    fn fuzz_no_damage_brings_an_invalidated_entry_back_unnoticed() {
        awning_testing::fuzz!(&[&file()], |bytes| {
            let (entries, is_damaged) = replay(bytes);
            assert!(entries.iter().all(|it| *it == stored(it.key) && (is_damaged || it.key != b"a")));
            let _ = Stored::decode(bytes.get(HEADER + frames::HEAD..).unwrap_or_default());
        });
    }
}
