//! An entry of the disk tier. All of it but its data is in memory, so only a read touches the drive.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awning_cache::Cached;
use awning_core::policy::EntryId;

use crate::journal::Stored;
use crate::space::Extent;

/// Whoever holds it keeps its extent from being used again.
pub struct Record {
    /// The key, then the packed headers.
    text: Box<[u8]>,
    key_len: u16,
    id: EntryId,
    hash: u64,
    sample: u64,
    len: u32,
    checksum: u64,
    checked: AtomicU64,
    pub(crate) extent: Extent,
}

impl Record {
    pub(crate) fn new(stored: &Stored<'_>, id: EntryId, extent: Extent) -> Self {
        let &Stored { key, meta, sample, len, checksum, checked, .. } = stored;
        let (text, hash) = ([key, meta].concat().into(), awning_core::key_hash(key));
        Self {
            text,
            key_len: key.len() as u16,
            id,
            hash,
            sample,
            len,
            checksum,
            checked: checked.into(),
            extent,
        }
    }

    pub(crate) fn stored(&self) -> Stored<'_> {
        let Self { sample, len, checksum, .. } = *self;
        let (key, meta, page) = (self.key(), self.meta(), self.extent.pages.start);
        Stored { key, meta, sample, page, len, checksum, checked: self.checked() }
    }

    pub fn meta(&self) -> &[u8] {
        &self.text[self.key_len.into()..]
    }

    /// 0 for the headers of a large object.
    pub fn data_len(&self) -> usize {
        self.len as usize
    }

    /// The XXH3-64 of its data.
    pub fn checksum(&self) -> u64 {
        self.checksum
    }

    pub(crate) fn vouches_for(&self, data: &[u8]) -> bool {
        twox_hash::XxHash3_64::oneshot(data) == self.checksum
    }

    /// When the origin last vouched for it, in nanoseconds since 1970. 0 if it must be revalidated.
    pub fn checked(&self) -> u64 {
        self.checked.load(Relaxed)
    }

    pub fn renew(&self, checked: u64) {
        self.checked.fetch_max(checked, Relaxed);
    }
}

impl Cached for Record {
    fn id(&self) -> EntryId {
        self.id
    }

    fn hash(&self) -> u64 {
        self.hash
    }

    fn key(&self) -> &[u8] {
        &self.text[..self.key_len.into()]
    }
}
